#include "weir/report/mix.h"

#include <string.h>

#include "weir/report/summary.h"

bool result_is_of_mix(const json_t *result)
{
    bool is_mix = json_find_text(result, "config.workload.mix")[0] != '\0';
    JSON_EACH(key, json_find(result, "keys"))
        is_mix |= strcmp(json_string_value(key), "workload.mix") == 0;
    return is_mix;
}

static struct quantity figure_at(const json_t *value, const char *path, enum unit unit)
{
    return unit_format_json(unit, json_find(value, path));
}

json_t *mix_parameters(const json_t *result)
{
    json_t *table = json_array();
    const json_t *workload = json_find(result, "config.workload");
    uint64_t brokers = json_find_count(result, "broker.daemons");
    summary_add_hosts(table, json_find(result, "hosts"));
    table_add_fact(table, "mix", "%s", json_find_text(workload, "mix"));
    table_add_fact(table, "object size", "%s", json_find_text(workload, "object_size"));
    table_add_fact(table, "concurrency", "%" PRIu64 " on each host",
                   json_find_count(workload, "concurrency"));
    if (brokers > 0)
        table_add_fact(table, "target", "%" PRIu64 " broker%s over %s, on %s", brokers,
                       plural(brokers), json_find_text(result, "transport"),
                       json_find_text(result, "file_system"));
    else
        table_add_fact(table, "target", "%s, on %s", json_find_text(result, "target"),
                       json_find_text(result, "file_system"));
    return table;
}

static void add_kept_objects(json_t *table, const json_t *result)
{
    JSON_EACH(folder, json_find(result, "broker.log_dirs"))
        table_add_fact(table, "log kept in", "%s", json_string_value(folder));
    JSON_EACH(host, json_find(result, "hosts"))
        if (json_is_string(json_find(host, "folder")))
            table_add_fact(table, "objects kept in", "%s", json_find_text(host, "folder"));
}

json_t *mix_totals(const json_t *result)
{
    json_t *table = json_array();
    const json_t *cpu = json_find(result, "cpu_ns_per_operation");
    table_add_fact(table, "operations", "%s: %" PRIu64 " in %s",
                   figure_at(result, "operations_per_second", UNIT_PER_SECOND).text,
                   json_find_count(result, "operation_count"),
                   figure_at(result, "seconds", UNIT_SECONDS).text);
    table_add_fact(table, "throughput", "%s; every put was durable, and every get verified",
                   figure_at(result, "bytes_per_second", UNIT_BYTES_PER_SECOND).text);
    table_add_fact(table, "not counted", "%" PRIu64 " prepared, %" PRIu64 " made on demand",
                   json_find_count(result, "prepared"), json_find_count(result, "refills"));
    table_add_fact(table, "CPU per operation", "%s: clients %s, brokers %s",
                   figure_at(cpu, "total", UNIT_NANOSECONDS).text,
                   figure_at(cpu, "clients", UNIT_NANOSECONDS).text,
                   figure_at(cpu, "brokers", UNIT_NANOSECONDS).text);
    if (json_array_size(json_find(result, "hosts")) > 1)
        table_add_fact(table, "start skew", "%s",
                       figure_at(result, "start_skew_ns", UNIT_NANOSECONDS).text);
    if (json_is_true(json_find(result, "objects_kept")))
        add_kept_objects(table, result);
    summary_add_requirements(table, result);
    return table;
}

static void add_row(json_t *table, const char *name, const json_t *figures, const char *count,
                    const char *rate)
{
    static const char *const latencies[] = { "latency_ns.mean", "latency_ns.p50", "latency_ns.p99",
                                             "latency_ns.max" };
    json_t *row = table_add_row(table);
    row_add(row, "%s", name);
    row_add_value(row, json_find(figures, count));
    row_add_figure(row, UNIT_PER_SECOND, json_find(figures, rate));
    row_add_figure(row, UNIT_BYTES,
                   json_find_count(figures, "bytes") > 0 ? json_find(figures, "bytes") : NULL);
    for (size_t i = 0; i < COUNT_OF(latencies); i++)
        row_add_figure(row, UNIT_NANOSECONDS, json_find(figures, latencies[i]));
}

static json_t *table_of(const char *title)
{
    return json_pack("[[ssssssss]]", title, "count", "rate", "data", "mean", "p50", "p99", "max");
}

json_t *mix_operations(const json_t *result)
{
    json_t *table = table_of("Operation");
    const char *name = NULL;
    const json_t *operation = NULL;
    json_object_foreach(json_find(result, "operations"), name, operation)
        if (json_find_count(operation, "weight") > 0)
            add_row(table, name, operation, "count", "per_second");
    add_row(table, "all", result, "operation_count", "operations_per_second");
    return table;
}

json_t *mix_hosts(const json_t *result)
{
    json_t *table = table_of("Host");
    JSON_EACH(host, json_find(result, "hosts"))
        add_row(table, json_find_text(host, "label"), host, "operation_count",
                "operations_per_second");
    return table;
}
