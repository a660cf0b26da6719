#include "stats/json.h"

#include <string.h>

#include "stats/view.h"

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *label(const char *text, size_t size)
{
    return json_stringn(text, strnlen(text, size));
}

/* With no samples there is no minimum or percentile, so each is null. */
static json_t *histogram_to_json(const struct stats_file *file, enum histogram_id id)
{
    static const char *const names[] = { "min", "mean", "p50", "p95", "p99", "max" };
    struct histogram all = { 0 };
    stats_merge_histogram(file, id, &all);
    uint64_t count = cell_get(&all.count);
    const uint64_t values[] = {
        cell_get(&all.min),
        cell_get(&all.sum) / max_u64(count, 1),
        histogram_percentile(&all, 0.50),
        histogram_percentile(&all, 0.95),
        histogram_percentile(&all, 0.99),
        cell_get(&all.max),
    };
    json_t *summary = json_pack("{so}", "count", number(count));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set_new(summary, names[i], count == 0 ? json_null() : number(values[i]));
    return summary;
}

static json_t *label_or_null(const char *text, size_t size)
{
    return text[0] != '\0' ? label(text, size) : NULL;
}

static json_t *with_figures(json_t *entry, const struct wire *wire)
{
    json_object_set_new(entry, "bytes_in", number(cell_get(&wire->bytes_in)));
    json_object_set_new(entry, "bytes_out", number(cell_get(&wire->bytes_out)));
    json_object_set_new(entry, "errors", number(cell_get(&wire->errors)));
    return entry;
}

static json_t *rails_to_json(const struct stats_wires *wires)
{
    json_t *rails = json_array();
    for (uint32_t i = 0; i < wires_rail_count(wires); i++) {
        const struct stats_rail *rail = &wires->rails[i];
        struct wire sum;
        unsigned open_count = wires_sum_rail(wires, i, &sum);
        json_t *entry = json_pack("{so? so? so}", "address", label(rail->address, STATS_HOST_BYTES),
                                  "device", label_or_null(rail->device, STATS_HOST_BYTES),
                                  "open_channels", number(open_count));
        json_array_append_new(rails, with_figures(entry, &sum));
    }
    return rails;
}

static json_t *channels_to_json(const struct stats_wires *wires)
{
    json_t *channels = json_array();
    for (uint32_t i = 0; i < wires_channel_count(wires); i++) {
        const struct stats_channel *channel = &wires->channels[i];
        json_t *entry = json_pack(
            "{so? so? so? so? so sb}", "stream", label(channel->stream, NAME_BYTES), "receiver",
            label_or_null(channel->receiver, NAME_BYTES), "rail",
            label(wires->rails[channel->rail % STATS_RAILS_MAX].address, STATS_HOST_BYTES), "peer",
            label(channel->remote, STATS_HOST_BYTES), "number", number(channel->number), "is_open",
            atomic_load(&channel->is_open) != 0);
        json_array_append_new(channels, with_figures(entry, &channel->wire));
    }
    return channels;
}

static json_t *cores_to_json(const struct stats_file *file)
{
    json_t *cores = json_array();
    for (uint64_t i = 0; i < min_u64(atomic_load(&file->core_count), STATS_CORES_MAX); i++) {
        const struct stats_core *core = &file->cores[i];
        json_array_append_new(cores, json_pack("{so? so so so so so}", "cpus",
                                               label(core->cpus, STATS_CPUS_BYTES), "cpu",
                                               number(cell_get(&core->cpu)), "numa_node",
                                               number(cell_get(&core->numa_node)), "cpu_ns",
                                               number(cell_get(&core->cpu_ns)), "streams",
                                               number(cell_get(&core->streams)), "huge_page_bytes",
                                               number(cell_get(&core->huge_page_bytes))));
    }
    return cores;
}

json_t *stats_to_json(const struct stats_file *file)
{
    json_t *facts = json_object();
    json_t *counters = json_object();
    json_t *histograms = json_object();
    for (enum fact i = 0; i < FACT_COUNT; i++)
        if (file->facts[i][0] != '\0')
            json_object_set_new(facts, fact_names[i], label(file->facts[i], STATS_FACT_BYTES));
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (i != COUNTER_stall)
            json_object_set_new(counters, counter_defs[i].name, number(stats_total(file, i)));
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++)
        json_object_set_new(histograms, histogram_names[i], histogram_to_json(file, i));
    return json_pack("{so? so ss so so so so so so}", "program",
                     label(file->program, STATS_LABEL_BYTES), "pid", number(file->pid), "stall",
                     stall_defs[stats_stall(file)].name, "facts", facts, "counters", counters,
                     "histograms", histograms, "cores", cores_to_json(file), "rails",
                     rails_to_json(&file->wires), "channels", channels_to_json(&file->wires));
}
