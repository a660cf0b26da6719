#include "weir/report/summary.h"

#include <stdlib.h>
#include <string.h>

#include "base/roles.h"
#include "weir/common/provenance.h"
#include "weir/run/metric.h"
#include "weir/run/period.h"

static struct quantity time_at(const json_t *value, const char *path)
{
    return unit_format_json(UNIT_SECONDS, json_find(value, path));
}

static struct quantity size_at(const json_t *value, const char *path)
{
    return unit_format_json(UNIT_BYTES, json_find(value, path));
}

static bool has_log(const json_t *result)
{
    return json_find_text(result, "log_dir")[0] != '\0';
}

static bool has_cluster(const json_t *result)
{
    return json_is_object(json_find(result, "cluster"));
}

static bool are_alike(const json_t *one, const json_t *other)
{
    static const char *const keys[] = { "build", "kernel", "libc", "cpus", "cpu" };
    bool is_alike = true;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        is_alike &= json_equal(json_find(one, keys[i]), json_find(other, keys[i])) ||
                    (other != NULL && json_find(one, keys[i]) == json_find(other, keys[i]));
    return is_alike;
}

void summary_add_hosts(json_t *table, const json_t *hosts)
{
    for (size_t i = 0, alike = 1; i < json_array_size(hosts); i += alike) {
        const json_t *host = json_array_get(hosts, i);
        json_t *build = build_describe(json_find_text(host, "weir"), json_find(host, "build"));
        char more[48] = "";
        for (alike = 1; are_alike(host, json_array_get(hosts, i + alike));)
            text_format(more, sizeof(more), " and %zu more", alike++);
        table_add_fact(table, alike > 1 ? "hosts" : "host",
                       "%s%s: Weir %s, Linux %s, glibc %s, %" PRIu64 " x %s",
                       json_find_text(host, "name"), more, json_string_value(build),
                       json_find_text(host, "kernel"), json_find_text(host, "libc"),
                       json_find_count(host, "cpus"), json_find_text(host, "cpu"));
        json_decref(build);
    }
}

json_t *summary_provenance(const json_t *result)
{
    return json_pack("[[ss] [ss] [so]]", "date", json_find_text(result, "date"), "command",
                     json_find_text(result, "command"), "build",
                     build_describe(json_find_text(result, "version"), json_find(result, "build")));
}

static size_t stream_count(const json_t *result)
{
    return json_array_size(json_find(result, "streams"));
}

static void add_hop(json_t *table, const char *label, const json_t *hop, const char *mode)
{
    char channels[32] = "";
    if (json_find_count(hop, "channels") > 1)
        text_format(channels, sizeof(channels), ", %" PRIu64 " channels",
                    json_find_count(hop, "channels"));
    table_add_fact(table, label, "%s x %" PRIu64 " per batch, window %" PRIu64 ", %s%s",
                   size_at(hop, "message_size").text, json_find_count(hop, "messages_per_batch"),
                   json_find_count(hop, "max_concurrent_batches"), mode, channels);
}

static void add_load(json_t *table, const json_t *sender, size_t streams)
{
    const char *sizes = json_find_text(sender, "size_distribution");
    char pace[96] = "as fast as it goes";
    if (json_find_count(sender, "rate") > 0)
        text_format(pace, sizeof(pace), "%s%s", format_rate(json_find_count(sender, "rate")).text,
                    streams > 1 ? " from each sender" : "");
    else if (strcmp(sizes, "fixed") == 0)
        return;
    if (json_find_count(sender, "burst") > 0)
        text_append(pace, sizeof(pace), " in bursts of %s", size_at(sender, "burst").text);
    table_add_fact(table, "load", "%s, %s sizes", pace, sizes);
}

json_t *summary_parameters(const json_t *result)
{
    json_t *table = json_array();
    const json_t *config = json_find(result, "config");
    const char *device = json_find_text(result, "device");
    const char *manifest = json_find_text(config, "sender.manifest");
    const char *first_mode = json_find_text(config, "sender_to_broker.transfer_mode");
    const char *strategy = json_find_text(config, "broker.forward_strategy");
    bool passes_through = strcmp(strategy, "passthrough") == 0;
    summary_add_hosts(table, json_find(result, "hosts"));
    table_add_fact(table, "transport", "%s%s%s", json_find_text(result, "transport"),
                   device[0] != '\0' ? " on " : "", device);
    table_add_fact(table, "input > output", "%s > %s",
                   manifest[0] != '\0' ? manifest : json_find_text(config, "sender.input"),
                   json_find_text(config, "receiver.output"));
    if (stream_count(result) > 1 || json_find_count(result, "receiver.daemons") > 1 ||
        json_find_count(result, "broker.daemons") > 1)
        table_add_fact(
            table, "daemons", "%" PRIu64 " sending, %" PRIu64 " brokering, %" PRIu64 " receiving",
            json_find_count(result, "sender.daemons"), json_find_count(result, "broker.daemons"),
            json_find_count(result, "receiver.daemons"));
    add_load(table, json_find(config, "sender"), stream_count(result));
    char auto_mode[64];
    uint64_t inlined = json_find_count(result, "sender.batches_inlined");
    if (strcmp(first_mode, "auto") == 0)
        first_mode = inlined == 0 ? "auto (all pulled)"
                                  : text_format(auto_mode, sizeof(auto_mode),
                                                "auto (%" PRIu64 " of %" PRIu64 " inline)", inlined,
                                                json_find_count(result, "sender.batches"));
    add_hop(table, "sender > broker", json_find(config, "sender_to_broker"), first_mode);
    add_hop(table, "broker > receiver", json_find(config, "broker_to_receiver"),
            passes_through ? first_mode
                           : json_find_text(config, "broker_to_receiver.transfer_mode"));
    table_add_fact(table, "strategy", "%s, %s, lag %s", strategy,
                   !passes_through   ? json_find_text(config, "broker.ack_timing")
                   : has_log(result) ? "persist"
                                     : "no persist",
                   json_find_text(config, "receiver.lag"));
    if (has_log(result))
        table_add_fact(
            table, "log", "%s, %s, %s, up to %" PRIu64 " pulls and %" PRIu64 " writes",
            json_find_text(result, "broker.file_system"),
            json_find_text(result, "broker.io_engine"),
            json_is_true(json_find(result, "broker.direct_io")) ? "O_DIRECT" : "page cache",
            json_find_count(result, "broker.pulls_max") / max_u64(stream_count(result), 1),
            json_find_count(config, "broker.concurrent_writes"));
    if (has_cluster(result))
        table_add_fact(table, "cluster", "replicas %" PRIu64 ", at least %" PRIu64 " in sync, %s",
                       json_find_count(config, "cluster.replicas"),
                       json_find_count(config, "cluster.min_replicas"),
                       json_is_true(json_find(result, "cluster.has_own_etcd"))
                           ? "the run's own etcd"
                           : json_find_text(config, "cluster.etcd"));
    table_add_fact(table, "checksums", "%sverified",
                   json_is_true(json_find(config, "pipeline.verify_checksums")) ? "" : "not ");
    return table;
}

static void add_replicas(json_t *table, const json_t *cluster)
{
    uint64_t takeovers = json_find_count(cluster, "takeovers");
    char in_sync[64] = "";
    if (json_find_count(cluster, "in_sync") > 0)
        text_format(in_sync, sizeof(in_sync), "%" PRIu64 " in sync throughout, ",
                    json_find_count(cluster, "in_sync"));
    table_add_fact(table, "replicas", "%" PRIu64 " whole, %s%" PRIu64 " takeover%s",
                   json_find_count(cluster, "replicas"), in_sync, takeovers, plural(takeovers));
}

/* Brokers that stand alone have one of the first streams each. */
static void add_kept_logs(json_t *table, const json_t *result)
{
    bool has_hosts = json_array_size(json_find(result, "hosts")) > 1;
    JSON_EACH(log, json_find(result, has_cluster(result) ? "cluster.brokers" : "streams"))
        if (log_index < json_find_count(result, "broker.daemons"))
            table_add_fact(table, "log kept in", "%s%s%s", json_find_text(log, "log_dir"),
                           has_hosts ? " on " : "",
                           has_hosts ? json_find_text(log, has_cluster(result) ? "host" : "broker")
                                     : "");
}

static void add_broker(json_t *table, const json_t *result)
{
    const json_t *rails = json_find(result, "broker.rails");
    if (has_cluster(result))
        add_replicas(table, json_find(result, "cluster"));
    if (has_log(result))
        table_add_fact(table, "at risk", "at most %s acknowledged and not yet durable",
                       size_at(result, "at_risk_peak_bytes").text);
    if (json_find_count(result, "broker.bytes_reloaded") > 0)
        table_add_fact(table, "read from the log", "%s",
                       size_at(result, "broker.bytes_reloaded").text);
    if (json_array_size(rails) > json_find_count(result, "broker.daemons"))
        JSON_EACH(rail, rails)
            table_add_fact(table, "broker's rail", "%s: %s in, %s out, %" PRIu64 " errors",
                           json_find_text(rail, "address"), size_at(rail, "bytes_in").text,
                           size_at(rail, "bytes_out").text, json_find_count(rail, "errors"));
    if (json_is_true(json_find(result, "log_kept")))
        add_kept_logs(table, result);
}

static void add_gpus(json_t *table, const json_t *result)
{
    bool has_hosts = json_array_size(json_find(result, "hosts")) > 1;
    JSON_EACH(gpu, json_find(result, "gpus")) {
        bool sends = strcmp(json_find_text(gpu, "role"), role_defs[ROLE_SENDER].name) == 0;
        char rails[1024] = "";
        JSON_EACH(rail, json_find(gpu, "rails"))
            text_append(rails, sizeof(rails), "%s %s by %s", rail_index == 0 ? ";" : ",",
                        size_at(rail, "bytes").text, json_find_text(rail, "address"));
        table_add_fact(table, sends ? "from GPU" : "to GPU", "%" PRIu64 " (%s)%s%s: %s%s",
                       json_find_count(gpu, "gpu"), json_find_text(gpu, "pci_address"),
                       has_hosts ? " on " : "", has_hosts ? json_find_text(gpu, "host") : "",
                       size_at(gpu, "bytes").text, rails);
    }
}

static void add_stragglers(json_t *table, const json_t *result)
{
    const json_t *slowest = json_find(result, "slowest");
    if (stream_count(result) > 1)
        table_add_fact(table, "start skew", "%s",
                       format_duration(json_find_count(result, "start_skew_ns")).text);
    if (json_is_object(slowest))
        table_add_fact(table, "slowest host", "%s, as a %s: %s a stream, %.0f%% below the others",
                       json_find_text(slowest, "host"), json_find_text(slowest, "role"),
                       format_rate((uint64_t)json_find_number(slowest, "bytes_per_second")).text,
                       100 * json_find_number(slowest, "shortfall"));
}

static void add_data(json_t *table, const json_t *result)
{
    uint64_t messages = json_find_count(result, "messages");
    char outcome[96];
    if (json_find_count(result, "receiver.bytes_dropped") > 0)
        text_format(outcome, sizeof(outcome), "receivers skipped %s",
                    size_at(result, "receiver.bytes_dropped").text);
    else
        text_format(outcome, sizeof(outcome), "sent%s and received agree",
                    has_log(result) ? ", logged" : "");
    table_add_fact(table, "data", "%s in %" PRIu64 " message%s; %s", size_at(result, "bytes").text,
                   messages, plural(messages), outcome);
}

static void add_quota(json_t *table, const json_t *quota)
{
    if (json_is_object(quota))
        table_add_fact(table, "CPU quota",
                       "%.3g CPUs for %s on %s, throttled in %" PRIu64 " of %" PRIu64 " periods",
                       json_find_number(quota, "cpus"), json_find_text(quota, "cgroup"),
                       json_find_text(quota, "host"), json_find_count(quota, "throttled_periods"),
                       json_find_count(quota, "periods"));
}

void summary_add_requirements(json_t *table, const json_t *result)
{
    JSON_EACH(requirement, json_find(result, "requirements"))
        table_add_fact(table, json_is_true(json_find(requirement, "is_met")) ? "meets" : "MISSES",
                       "%s, with %s", json_find_text(requirement, "text"),
                       json_find_text(requirement, "measured"));
}

json_t *summary_totals(const json_t *result)
{
    json_t *table = json_array();
    const json_t *cpu = json_find(result, "cpu_seconds_per_gib");
    table_add_fact(
        table, "throughput", "%s",
        unit_format_json(UNIT_BYTES_PER_SECOND, json_find(result, "bytes_per_second")).text);
    add_data(table, result);
    if (json_find_count(result, "files") > 0)
        table_add_fact(table, "files", "%" PRIu64, json_find_count(result, "files"));
    if (json_find_number(result, "warmup_seconds") > 0)
        table_add_fact(table, "measured", "the %s after a warm-up of %s",
                       size_at(result, "measured_bytes").text,
                       time_at(result, "warmup_seconds").text);
    table_add_fact(table, "time", "total %s, sender %s, receiver %s",
                   time_at(result, "seconds").text, time_at(result, "sender.seconds").text,
                   time_at(result, "receiver.seconds").text);
    table_add_fact(table, "CPU per GiB", "%s: sender %s, broker %s, receiver %s",
                   time_at(cpu, "total").text, time_at(cpu, "sender").text,
                   time_at(cpu, "broker").text, time_at(cpu, "receiver").text);
    add_quota(table, json_find(result, "cpu_quota"));
    table_add_fact(table, "batches", "%" PRIu64 " sent, %" PRIu64 " received",
                   json_find_count(result, "sender.batches"),
                   json_find_count(result, "receiver.batches"));
    table_add_fact(table, "checksum errors", "%" PRIu64,
                   json_find_count(result, "checksum_errors"));
    add_broker(table, result);
    add_gpus(table, result);
    add_stragglers(table, result);
    summary_add_requirements(table, result);
    return table;
}

json_t *summary_hosts(const json_t *result)
{
    json_t *table =
        json_pack("[[sssssss]]", "Host", "roles", "data", "throughput", "p99", "clock", "within");
    JSON_EACH(host, json_find(result, "hosts")) {
        json_t *row = table_add_row(table);
        json_int_t offset_ns = json_integer_value(json_find(host, "clock_offset_ns"));
        char roles[64] = "";
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            uint64_t count = json_find_count(json_find(host, role_defs[role].name), "daemons");
            if (count > 0)
                text_append(roles, sizeof(roles), "%s%s", roles[0] != '\0' ? ", " : "",
                            role_defs[role].name);
            if (count > 1)
                text_append(roles, sizeof(roles), " x %" PRIu64, count);
        }
        row_add(row, "%s", json_find_text(host, "label"));
        row_add(row, "%s", roles[0] != '\0' ? roles : "none");
        row_add(row, "%s", size_at(host, "bytes").text);
        row_add_figure(row, UNIT_BYTES_PER_SECOND, json_find(host, "bytes_per_second"));
        row_add_figure(row, UNIT_NANOSECONDS, json_find(host, "latency_ns.p99"));
        row_add(row, "%c%s", offset_ns < 0 ? '-' : '+',
                format_duration((uint64_t)llabs(offset_ns)).text);
        row_add(row, "%s", format_duration(json_find_count(host, "clock_error_ns")).text);
    }
    return table;
}

json_t *summary_latencies(const json_t *result)
{
    static const char *const columns[] = { "min", "mean", "p50", "p95", "p99", "p999", "max" };
    static const char *const rows[][2] = {
        { "end to end", "latency_ns" },
        { "to ack", "sender.ack_latency_ns" },
        { "hop 1", "broker.transfer_latency_ns" },
        { "write", "broker.write_latency_ns" },
        { "sync", "broker.sync_latency_ns" },
        { "hop 2", "receiver.transfer_latency_ns" },
    };
    json_t *table =
        json_pack("[[ssssssss]]", "Latency", "min", "mean", "p50", "p95", "p99", "p99.9", "max");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *histogram = json_find(result, rows[i][1]);
        json_t *row = table_add_row(table);
        row_add(row, "%s", rows[i][0]);
        for (size_t k = 0; k < COUNT_OF(columns); k++)
            row_add_figure(row, UNIT_NANOSECONDS, json_find(histogram, columns[k]));
    }
    return table;
}

json_t *summary_stages(const json_t *result, json_t *shares)
{
    json_t *table = json_pack("[[sss]]", "Stage", "per batch", "share");
    json_t *stages = json_find(result, "stages_ns");
    const char *name = NULL;
    const json_t *ns = NULL;
    json_object_foreach(stages, name, ns) {
        unsigned percent = stage_percent(stages, name);
        json_t *row = table_add_row(table);
        row_add(row, "%s", strcmp(name, "credit_wait") == 0 ? "credit wait" : name);
        row_add_figure(row, UNIT_NANOSECONDS, ns);
        if (json_is_null(ns))
            row_add(row, "-");
        else
            row_add(row, "%u%%", percent);
        json_array_append_new(shares, json_pack("[f]", percent / 100.0));
    }
    return table;
}
