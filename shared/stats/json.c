#include "stats/json.h"

#include <stdlib.h>
#include <string.h>

#include "stats/view.h"

static json_t *label(const char *text, size_t size)
{
    return json_stringn(text, strnlen(text, size));
}

/* Gives null if it lies among the `untimed` samples, which come after all others. */
static json_t *percentile_of(const struct histogram *histogram, uint64_t untimed,
                             unsigned per_mille)
{
    uint64_t count = cell_get(&histogram->count);
    uint64_t rank = divide_up((count + untimed) * per_mille, 1000);
    return count == 0 || rank > count
               ? json_null()
               : json_count(histogram_percentile(histogram, ((double)rank - 0.5) / (double)count));
}

json_t *histogram_summarize(const struct histogram *histogram, uint64_t untimed)
{
    uint64_t count = cell_get(&histogram->count);
    bool has_all = count > 0 && untimed == 0;
    return json_pack(
        "{so so? so? so so so so so?}", "count", json_count(count), "min",
        count > 0 ? json_count(cell_get(&histogram->min)) : NULL, "mean",
        has_all ? json_count((uint64_t)(histogram_sum(histogram) / (double)count)) : NULL, "p50",
        percentile_of(histogram, untimed, 500), "p95", percentile_of(histogram, untimed, 950),
        "p99", percentile_of(histogram, untimed, 990), "p999",
        percentile_of(histogram, untimed, 999), "max",
        has_all ? json_count(cell_get(&histogram->max)) : NULL);
}

json_t *histogram_to_json(const struct histogram *histogram)
{
    return histogram_summarize(histogram, 0);
}

json_t *histogram_to_full_json(const struct histogram *histogram)
{
    json_t *whole = histogram_to_json(histogram);
    json_t *buckets = json_object();
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char middle[24];
        uint64_t count = cell_get(&histogram->buckets[i]);
        if (count > 0)
            json_object_set_new(
                buckets, text_format(middle, sizeof(middle), "%" PRIu64, histogram_middle_of(i)),
                json_count(count));
    }
    json_object_set_new(whole, "sum", json_count(cell_get(&histogram->sum)));
    json_object_set_new(whole, "buckets", buckets);
    return whole;
}

void histogram_add_json(struct histogram *total, const json_t *whole)
{
    struct histogram part = { 0 };
    const char *middle = NULL;
    const json_t *count = NULL;
    json_object_foreach(json_find(whole, "buckets"), middle, count)
        histogram_record_many(&part, strtoull(middle, NULL, 10),
                              (uint64_t)json_integer_value(count));
    cell_set(&part.sum, json_find_count(whole, "sum"));
    cell_set(&part.min, json_find_count(whole, "min"));
    cell_set(&part.max, json_find_count(whole, "max"));
    histogram_merge(total, &part);
}

static json_t *number_if_known(uint64_t value)
{
    return value != COUNTER_ABSENT ? json_count(value) : NULL;
}

static json_t *label_or_null(const char *text, size_t size)
{
    return text[0] != '\0' ? label(text, size) : NULL;
}

static json_t *with_figures(json_t *entry, const struct traffic *totals)
{
    json_object_set_new(entry, "bytes_in", json_count(cell_get(&totals->bytes_in)));
    json_object_set_new(entry, "bytes_out", json_count(cell_get(&totals->bytes_out)));
    json_object_set_new(entry, "errors", json_count(cell_get(&totals->errors)));
    return entry;
}

static json_t *rails_to_json(const struct stats_traffic *traffic)
{
    json_t *rails = json_array();
    for (uint32_t i = 0; i < traffic_rail_count(traffic); i++) {
        const struct stats_rail *rail = &traffic->rails[i];
        struct traffic sum;
        unsigned open_count = traffic_sum_rail(traffic, i, &sum);
        json_t *entry =
            json_pack("{so? so* so* so}", "address", label(rail->address, STATS_HOST_BYTES),
                      "device", label_or_null(rail->device, STATS_HOST_BYTES), "port",
                      rail->port != 0 ? json_count(rail->port) : NULL, "open_channels",
                      json_count(open_count));
        json_array_append_new(rails, with_figures(entry, &sum));
    }
    return rails;
}

static json_t *channels_to_json(const struct stats_traffic *traffic)
{
    json_t *channels = json_array();
    for (uint32_t i = 0; i < traffic_channel_count(traffic); i++) {
        const struct stats_channel *channel = &traffic->channels[i];
        json_t *entry = json_pack(
            "{so? so* so? so? so sb}", "stream", label(channel->stream, NAME_BYTES), "receiver",
            label_or_null(channel->receiver, NAME_BYTES), "rail",
            label(traffic->rails[channel->rail % STATS_RAILS_MAX].address, STATS_HOST_BYTES),
            "peer", label(channel->remote, STATS_HOST_BYTES), "number", json_count(channel->number),
            "is_open", atomic_load(&channel->is_open) != 0);
        json_array_append_new(channels, with_figures(entry, &channel->totals));
    }
    return channels;
}

static json_t *cores_to_json(const struct stats_file *file)
{
    json_t *cores = json_array();
    for (uint64_t i = 0; i < min_u64(atomic_load(&file->core_count), STATS_CORES_MAX); i++) {
        const struct stats_core *core = &file->cores[i];
        json_array_append_new(
            cores, json_pack("{so? so so so so so so}", "cpus", label(core->cpus, STATS_CPUS_BYTES),
                             "cpu", json_count(cell_get(&core->cpu)), "numa_node",
                             json_count(cell_get(&core->numa_node)), "cpu_ns",
                             json_count(cell_get(&core->cpu_ns)), "busy_ns",
                             json_count(cell_get(&core->busy_ns)), "streams",
                             json_count(cell_get(&core->streams)), "huge_page_bytes",
                             json_count(cell_get(&core->huge_page_bytes))));
    }
    return cores;
}

static json_t *batches_to_json(const struct counters *counters)
{
    json_t *batches = json_object();
    uint64_t free_count = counter_get(counters, COUNTER_pool_buffers);
    json_object_set_new(batches, "free", json_count(0));
    for (unsigned i = 1; i < STATS_STATES_MAX && counters->state_names[i][0] != '\0'; i++) {
        char name[STATS_LABEL_BYTES];
        uint64_t count = cell_get(&counters->batches[i]);
        free_count -= min_u64(free_count, count);
        text_format(name, sizeof(name), "%.*s", STATS_LABEL_BYTES - 1, counters->state_names[i]);
        json_object_set_new(batches, name, json_count(count));
    }
    json_object_set_new(batches, "free", json_count(free_count));
    return batches;
}

static json_t *receivers_to_json(const struct receiver_table *table)
{
    json_t *receivers = json_array();
    for (uint64_t i = 0; i < min_u64(atomic_load(&table->count), STATS_RECEIVERS_MAX); i++) {
        const struct receiver_entry *entry = &table->entries[i];
        json_array_append_new(
            receivers,
            json_pack("{so sb so* so* so* so*}", "name", label(entry->name, NAME_BYTES),
                      "is_attached", cell_get(&entry->is_attached) != 0, "delivered_offset",
                      number_if_known(cell_get(&entry->delivered_offset)), "lag_bytes",
                      number_if_known(cell_get(&entry->lag_bytes)), "members",
                      number_if_known(cell_get(&entry->members)), "parked_messages",
                      number_if_known(cell_get(&entry->parked_messages))));
    }
    return receivers;
}

json_t *stats_stream_to_json(const struct stats_file *file, const struct stats_stream *stream)
{
    const struct counters *counters = &stream->counters;
    json_t *values = json_object();
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (counter_applies(&counter_defs[i], (enum role)file->role))
            json_object_set_new(values, counter_defs[i].name,
                                number_if_known(counter_get(counters, i)));
    return json_pack("{so? sb ss so so so*}", "name", label(stream->name, NAME_BYTES), "is_active",
                     atomic_load(&stream->is_open) != 0, "stall",
                     stall_defs[counter_stall(counters)].name, "counters", values, "batches",
                     batches_to_json(counters), "receivers",
                     file->role == ROLE_BROKER ? receivers_to_json(&counters->receivers) : NULL);
}

static json_t *histograms_to_json(const struct stats_file *file,
                                  json_t *(*convert)(const struct histogram *))
{
    json_t *histograms = json_object();
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++) {
        if (!counter_applies(&histogram_defs[i], (enum role)file->role))
            continue;
        struct histogram all = { 0 };
        stats_merge_histogram(file, i, &all);
        json_object_set_new(histograms, histogram_defs[i].name, convert(&all));
    }
    return histograms;
}

json_t *stats_to_json(const struct stats_file *file)
{
    json_t *facts = json_object();
    json_t *counters = json_object();
    for (enum fact i = 0; i < FACT_COUNT; i++)
        if (file->facts[i][0] != '\0')
            json_object_set_new(facts, fact_names[i], label(file->facts[i], STATS_FACT_BYTES));
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (counter_applies(&counter_defs[i], (enum role)file->role) &&
            counter_defs[i].kind != COUNTER_LEVEL)
            json_object_set_new(counters, counter_defs[i].name, json_count(stats_total(file, i)));
    return json_pack("{so? so ss so so so so so so}", "program",
                     label(file->program, STATS_LABEL_BYTES), "pid", json_count(file->pid), "stall",
                     stall_defs[stats_stall(file)].name, "facts", facts, "counters", counters,
                     "histograms", histograms_to_json(file, histogram_to_json), "cores",
                     cores_to_json(file), "rails", rails_to_json(&file->traffic), "channels",
                     channels_to_json(&file->traffic));
}

json_t *stats_to_full_json(const struct stats_file *file)
{
    json_t *whole = stats_to_json(file);
    uint64_t at_risk_bytes = 0;
    for (uint64_t i = 0; i < stats_stream_count(file); i++) {
        uint64_t peak = counter_get(&file->streams[i].counters, COUNTER_at_risk_peak_bytes);
        at_risk_bytes += peak != COUNTER_ABSENT ? peak : 0;
    }
    json_object_set_new(json_find(whole, "counters"), counter_defs[COUNTER_at_risk_peak_bytes].name,
                        json_count(at_risk_bytes));
    json_object_set_new(whole, "histograms", histograms_to_json(file, histogram_to_full_json));
    return whole;
}
