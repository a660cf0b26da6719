/* The figures of a mix, from those of its hosts' loads. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "conf/workload.h"
#include "daemon/allocate.h"
#include "stats/json.h"
#include "weir/run/mix.h"

#define TIMELINE_STEP_NS (100 * MILLISECOND)
#define TIMELINE_STEPS_MAX 400
#define REFILLS_WORTH_A_WARNING 0.01

/* By the coordinator's clock. */
struct span_of_loads {
    uint64_t started_ns;
    uint64_t last_started_ns;
    uint64_t measured_from_ns;
    uint64_t finished_ns;
};

static uint64_t sum_over(const json_t *loads, const char *operation, const char *field)
{
    char path[64];
    uint64_t sum = 0;
    if (operation != NULL)
        field = text_format(path, sizeof(path), "operations.%s.%s", operation, field);
    JSON_EACH(load, loads)
        sum += json_find_count(load, field);
    return sum;
}

static struct span_of_loads span_of(const json_t *loads)
{
    struct span_of_loads span = { .started_ns = FOREVER, .measured_from_ns = FOREVER };
    JSON_EACH(load, loads) {
        if (!json_is_object(load))
            continue;
        span.started_ns = min_u64(span.started_ns, json_find_count(load, "started_ns"));
        span.last_started_ns = max_u64(span.last_started_ns, json_find_count(load, "started_ns"));
        span.measured_from_ns =
            min_u64(span.measured_from_ns, json_find_count(load, "measured_from_ns"));
        span.finished_ns = max_u64(span.finished_ns, json_find_count(load, "finished_ns"));
    }
    return span;
}

static uint64_t weight_of(const struct mix *mix, enum operation operation)
{
    uint64_t weight = 0;
    for (size_t i = 0; i < mix->weighted.count; i++)
        weight += mix->weighted.items[i].operation == operation ? mix->weighted.items[i].amount : 0;
    return weight;
}

static json_t *rate_of(uint64_t amount, uint64_t ns)
{
    return json_real(ns > 0 ? (double)amount / clock_seconds(ns) : 0);
}

/* Adds its samples to `all` too. */
static json_t *operation_to_json(const json_t *loads, const char *name, uint64_t ns,
                                 struct histogram *all)
{
    struct histogram *latency = allocate(1, sizeof(*latency));
    uint64_t count = sum_over(loads, name, "count");
    uint64_t bytes = sum_over(loads, name, "bytes");
    JSON_EACH(load, loads) {
        const json_t *own = json_find(json_find(load, "operations"), name);
        if (json_find_count(own, "count") > 0)
            histogram_add_json(latency, json_find(own, "latency_ns"));
    }
    histogram_merge(all, latency);
    json_t *figures = json_pack(
        "{so so so so so so}", "count", json_count(count), "bytes", json_count(bytes), "errors",
        json_count(sum_over(loads, name, "errors")), "per_second", rate_of(count, ns),
        "bytes_per_second", rate_of(bytes, ns), "latency_ns", histogram_to_full_json(latency));
    free(latency);
    return figures;
}

static json_t *figures_of(const json_t *loads, const struct mix *mix)
{
    const struct span_of_loads span = span_of(loads);
    uint64_t ns = span.finished_ns - min_u64(span.finished_ns, span.measured_from_ns);
    struct histogram *all = allocate(1, sizeof(*all));
    json_t *operations = json_object();
    uint64_t bytes = 0;
    for (enum operation i = 0; i < OPERATION_COUNT; i++) {
        json_t *one = operation_to_json(loads, operation_names[i], ns, all);
        json_object_set_new(one, "weight", json_count(weight_of(mix, i)));
        json_object_set_new(operations, operation_names[i], one);
        bytes += json_find_count(one, "bytes");
    }
    json_t *figures = json_pack(
        "{so so so so sf so so}", "operation_count", json_count(cell_get(&all->count)),
        "operations_per_second", rate_of(cell_get(&all->count), ns), "bytes", json_count(bytes),
        "bytes_per_second", rate_of(bytes, ns), "seconds", clock_seconds(ns), "latency_ns",
        histogram_to_full_json(all), "operations", operations);
    json_merge(figures,
               json_pack("{so so}", "prepared", json_count(sum_over(loads, NULL, "prepared")),
                         "refills", json_count(sum_over(loads, NULL, "refills"))));
    free(all);
    return figures;
}

/* Of the hosts from `first` up to `end`, on the steps of the whole run. */
static json_t *series_of(const struct record *record, size_t first, size_t end)
{
    const struct span_of_loads span = span_of(record->latest.loads);
    const uint64_t steps_ns[] = {
        SECOND, align_up(max_u64((span.finished_ns - span.started_ns) / TIMELINE_STEPS_MAX, 1),
                         TIMELINE_STEP_NS)
    };
    json_t *totals[COUNT_OF(steps_ns)] = { NULL };
    for (size_t i = 0; i < COUNT_OF(steps_ns); i++)
        for (size_t host = first; host < end; host++)
            totals[i] =
                timeline_sum(totals[i], timeline_to_json(&record->timelines[host], span.started_ns,
                                                         span.finished_ns, steps_ns[i]));
    return json_pack("{so so}", "series", totals[0], "timeline", totals[1]);
}

static json_t *host_to_json(const struct record *record, const struct mix *mix, size_t index)
{
    const struct host *host = &record->hosts->items[index];
    const json_t *load = json_array_get(record->latest.loads, index);
    json_t *alone = json_pack("[O]", load);
    json_t *entry = json_deep_copy(json_find(host->hello, "host"));
    json_merge(entry, json_pack("{ss sI so sO? sO?}", "label", host->name, "clock_offset_ns",
                                (json_int_t)host->clock_lead_ns, "clock_error_ns",
                                json_count(host->clock_error_ns), "prefix",
                                json_find(load, "prefix"), "folder", json_find(load, "folder")));
    json_merge(entry, figures_of(alone, mix));
    json_merge(entry, series_of(record, index, index + 1));
    json_decref(alone);
    return entry;
}

/* From the start, so with the warm-up and its operations. */
static json_t *cpu_of(const struct record *record)
{
    uint64_t count = max_u64(sum_over(record->latest.loads, NULL, "performed"), 1);
    uint64_t clients_ns = sum_over(record->latest.loads, NULL, "cpu_ns");
    uint64_t moved = sum_over(record->latest.loads, NULL, "bytes_put") +
                     sum_over(record->latest.loads, NULL, "bytes_got");
    uint64_t after_ns = sum_over(record->latest.daemons, NULL, "cpu_ns");
    uint64_t brokers_ns =
        after_ns - min_u64(after_ns, sum_over(record->warm.daemons, NULL, "cpu_ns"));
    double seconds = clock_seconds(clients_ns + brokers_ns);
    return json_pack("{s{so so so} s{so}}", "cpu_ns_per_operation", "total",
                     json_count((clients_ns + brokers_ns) / count), "clients",
                     json_count(clients_ns / count), "brokers", json_count(brokers_ns / count),
                     "cpu_seconds_per_gib", "total",
                     moved > 0 ? json_real(seconds * (double)GIB / (double)moved) : json_null());
}

/* What was really used. */
static json_t *target_of(const struct run *run)
{
    const struct record *record = &run->record;
    json_t *file_system = record->file_system;
    json_t *log_dirs = json_array();
    for (size_t i = 0; i < record->layout.brokers; i++)
        json_array_append_new(log_dirs,
                              json_string(record_own_setting(record, i, "broker.log_dir")));
    JSON_EACH(load, record->latest.loads)
        file_system = file_system != NULL ? file_system : json_find(load, "file_system");
    return json_pack("{ss sO? sb s{so so ss? sO?}}", "target", run->conf->workload.target,
                     "file_system", file_system, "objects_kept", run->plan->keeps_log, "broker",
                     "daemons", json_count(record->layout.brokers), "log_dirs", log_dirs,
                     "io_engine", record_fact(record, 0, FACT_io_engine), "file_system",
                     record->file_system);
}

static json_t *warnings_of(const json_t *result, const struct conf *conf)
{
    const char *file_system = json_find_text(result, "file_system");
    json_t *warnings = json_array();
    json_array_append_new(warnings, mix_unused_keys(conf));
    if (strcmp(file_system, "tmpfs") == 0 || strcmp(file_system, "ramfs") == 0)
        json_array_append_new(warnings,
                              json_sprintf("The objects were on %s, which is memory: nothing was "
                                           "durable, and no disk was measured.",
                                           file_system));
    if (json_find_number(result, "refills") >
        REFILLS_WORTH_A_WARNING * json_find_number(result, "operation_count"))
        json_array_append_new(warnings,
                              json_sprintf("%" PRIu64
                                           " operations found no free object, and first made one. "
                                           "Those puts are not counted, but took time. Raise "
                                           "workload.prepare, or the weight of put.",
                                           json_find_count(result, "refills")));
    return warnings;
}

static json_t *verdict_of_mix(const json_t *result)
{
    const char *name = NULL;
    const char *costliest = NULL;
    const json_t *operation = NULL;
    double most_ns = 0;
    json_object_foreach(json_find(result, "operations"), name, operation) {
        double ns = json_find_number(operation, "latency_ns.sum");
        costliest = ns > most_ns ? name : costliest;
        most_ns = ns > most_ns ? ns : most_ns;
    }
    return json_pack(
        "{ss? so}", "bottleneck", costliest, "text",
        costliest == NULL
            ? json_string("No operation was measured; run for longer.")
            : json_sprintf("Of the time in all operations, %s took the most: %.0f%%.", costliest,
                           100 * most_ns / json_find_number(result, "latency_ns.sum")));
}

void mix_add_figures(json_t *result, const struct run *run)
{
    const struct record *record = &run->record;
    const struct span_of_loads span = span_of(record->latest.loads);
    json_t *hosts = json_array();
    struct error checked_before;
    struct mix mix;
    int status = workload_read_mix(run->conf, &mix, &checked_before);
    ASSERT(status == 0);
    json_merge(result, figures_of(record->latest.loads, &mix));
    json_merge(result,
               json_pack("{sf so si}", "warmup_seconds", clock_seconds(run->plan->warmup_ns),
                         "start_skew_ns", json_count(span.last_started_ns - span.started_ns),
                         "at_risk_peak_bytes", 0));
    json_merge(result, cpu_of(record));
    json_merge(result, target_of(run));
    if (record->layout.brokers == 0)
        json_object_set_new(result, "transport", json_null());
    json_merge(result, series_of(record, 0, record->hosts->count));
    json_object_set_new(result, "verdict", verdict_of_mix(result));
    json_object_set_new(result, "warnings", warnings_of(result, run->conf));
    json_object_set_new(result, "requirements", plan_check_requirements(run->plan, result));
    for (size_t i = 0; i < record->hosts->count; i++)
        json_array_append_new(hosts, host_to_json(record, &mix, i));
    json_object_set_new(result, "hosts", hosts);
}

void mix_add_errors(json_t *result, const struct run *run)
{
    const json_t *loads = run->record.latest.loads;
    json_t *operations = json_object();
    uint64_t errors = 0;
    for (enum operation i = 0; i < OPERATION_COUNT; i++) {
        uint64_t own = sum_over(loads, operation_names[i], "errors");
        json_object_set_new(operations, operation_names[i],
                            json_pack("{so}", "errors", json_count(own)));
        errors += own;
    }
    if (errors > 0)
        json_object_set(result, "operations", operations);
    json_decref(operations);
}
