#include "weir/report/digest.h"

#include <string.h>

#include "weir/run/metric.h"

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

void digest_add_hosts(json_t *sheet, const json_t *hosts)
{
    JSON_EACH(host, hosts)
        sheet_add_fact(sheet, "host", "%s: Weir %s, Linux %s, glibc %s, %" PRIu64 " x %s",
                       json_find_text(host, "name"), json_find_text(host, "weir"),
                       json_find_text(host, "kernel"), json_find_text(host, "libc"),
                       json_find_count(host, "cpus"), json_find_text(host, "cpu"));
}

static void add_hop(json_t *sheet, const char *label, const json_t *hop, const char *mode)
{
    char channels[32] = "";
    if (json_find_count(hop, "channels") > 1)
        text_format(channels, sizeof(channels), ", %" PRIu64 " channels",
                    json_find_count(hop, "channels"));
    sheet_add_fact(sheet, label, "%s x %" PRIu64 " per batch, window %" PRIu64 ", %s%s",
                   size_at(hop, "message_size").text, json_find_count(hop, "messages_per_batch"),
                   json_find_count(hop, "max_concurrent_batches"), mode, channels);
}

static void add_load(json_t *sheet, const json_t *sender)
{
    const char *sizes = json_find_text(sender, "size_distribution");
    char pace[96] = "as fast as it goes";
    if (json_find_count(sender, "rate") > 0)
        text_format(pace, sizeof(pace), "%s", format_rate(json_find_count(sender, "rate")).text);
    else if (strcmp(sizes, "fixed") == 0)
        return;
    if (json_find_count(sender, "burst") > 0)
        text_append(pace, sizeof(pace), " in bursts of %s", size_at(sender, "burst").text);
    sheet_add_fact(sheet, "load", "%s, %s sizes", pace, sizes);
}

json_t *digest_parameters(const json_t *result)
{
    json_t *sheet = json_array();
    const json_t *config = json_find(result, "config");
    const char *device = json_find_text(result, "device");
    const char *first_mode = json_find_text(config, "sender_to_broker.transfer_mode");
    const char *strategy = json_find_text(config, "broker.forward_strategy");
    bool passes_through = strcmp(strategy, "passthrough") == 0;
    digest_add_hosts(sheet, json_find(result, "hosts"));
    sheet_add_fact(sheet, "transport", "%s%s%s", json_find_text(result, "transport"),
                   device[0] != '\0' ? " on " : "", device);
    sheet_add_fact(sheet, "input > output", "%s > %s", json_find_text(config, "sender.input"),
                   json_find_text(config, "receiver.output"));
    add_load(sheet, json_find(config, "sender"));
    add_hop(sheet, "sender > broker", json_find(config, "sender_to_broker"), first_mode);
    add_hop(sheet, "broker > receiver", json_find(config, "broker_to_receiver"),
            passes_through ? first_mode
                           : json_find_text(config, "broker_to_receiver.transfer_mode"));
    sheet_add_fact(sheet, "strategy", "%s, %s, lag %s", strategy,
                   !passes_through   ? json_find_text(config, "broker.ack_timing")
                   : has_log(result) ? "persist"
                                     : "no persist",
                   json_find_text(config, "receiver.lag"));
    if (has_log(result))
        sheet_add_fact(sheet, "log", "%s, %s, %s, up to %" PRIu64 " pulls and %" PRIu64 " writes",
                       json_find_text(result, "broker.file_system"),
                       json_find_text(result, "broker.io_engine"),
                       json_is_true(json_find(result, "broker.direct_io")) ? "O_DIRECT"
                                                                           : "page cache",
                       json_find_count(result, "broker.pulls_max"),
                       json_find_count(config, "broker.concurrent_writes"));
    sheet_add_fact(sheet, "checksums", "%sverified",
                   json_is_true(json_find(config, "pipeline.verify_checksums")) ? "" : "not ");
    return sheet;
}

static void add_broker(json_t *sheet, const json_t *result)
{
    const json_t *rails = json_find(result, "broker.rails");
    if (has_log(result))
        sheet_add_fact(sheet, "at risk", "at most %s acknowledged and not yet durable",
                       size_at(result, "at_risk_peak_bytes").text);
    if (json_find_count(result, "broker.bytes_reloaded") > 0)
        sheet_add_fact(sheet, "read from the log", "%s",
                       size_at(result, "broker.bytes_reloaded").text);
    JSON_EACH(rail, json_array_size(rails) > 1 ? rails : NULL)
        sheet_add_fact(sheet, "broker's rail", "%s: %s in, %s out, %" PRIu64 " errors",
                       json_find_text(rail, "address"), size_at(rail, "bytes_in").text,
                       size_at(rail, "bytes_out").text, json_find_count(rail, "errors"));
    if (json_is_true(json_find(result, "log_kept")))
        sheet_add_fact(sheet, "log kept in", "%s", json_find_text(result, "log_dir"));
}

json_t *digest_totals(const json_t *result)
{
    json_t *sheet = json_array();
    const json_t *cpu = json_find(result, "cpu_seconds_per_gib");
    sheet_add_fact(
        sheet, "throughput", "%s",
        unit_format_json(UNIT_BYTES_PER_SECOND, json_find(result, "bytes_per_second")).text);
    sheet_add_fact(sheet, "data", "%s in %" PRIu64 " messages; sent%s and received agree",
                   size_at(result, "bytes").text, json_find_count(result, "messages"),
                   has_log(result) ? ", logged" : "");
    if (json_find_number(result, "warmup_seconds") > 0)
        sheet_add_fact(sheet, "measured", "the %s after a warm-up of %s",
                       size_at(result, "measured_bytes").text,
                       time_at(result, "warmup_seconds").text);
    sheet_add_fact(sheet, "time", "total %s, sender %s, receiver %s",
                   time_at(result, "seconds").text, time_at(result, "sender.seconds").text,
                   time_at(result, "receiver.seconds").text);
    sheet_add_fact(sheet, "CPU per GiB", "%s: sender %s, broker %s, receiver %s",
                   time_at(cpu, "total").text, time_at(cpu, "sender").text,
                   time_at(cpu, "broker").text, time_at(cpu, "receiver").text);
    sheet_add_fact(sheet, "batches", "%" PRIu64 " sent, %" PRIu64 " received",
                   json_find_count(result, "sender.batches"),
                   json_find_count(result, "receiver.batches"));
    sheet_add_fact(sheet, "checksum errors", "%" PRIu64,
                   json_find_count(result, "checksum_errors"));
    add_broker(sheet, result);
    JSON_EACH(requirement, json_find(result, "requirements"))
        sheet_add_fact(sheet, json_is_true(json_find(requirement, "is_met")) ? "meets" : "MISSES",
                       "%s, with %s", json_find_text(requirement, "text"),
                       json_find_text(requirement, "measured"));
    return sheet;
}

json_t *digest_latencies(const json_t *result)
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
    json_t *sheet =
        json_pack("[[ssssssss]]", "Latency", "min", "mean", "p50", "p95", "p99", "p99.9", "max");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *histogram = json_find(result, rows[i][1]);
        json_t *row = sheet_add_row(sheet);
        row_add(row, "%s", rows[i][0]);
        for (size_t k = 0; k < COUNT_OF(columns); k++)
            row_add(row, "%s",
                    unit_format_json(UNIT_NANOSECONDS, json_find(histogram, columns[k])).text);
    }
    return sheet;
}

json_t *digest_stages(const json_t *result, json_t *shares)
{
    json_t *sheet = json_pack("[[sss]]", "Stage", "per batch", "share");
    json_t *stages = json_find(result, "stages_ns");
    const char *name = NULL;
    const json_t *ns = NULL;
    double total_ns = 1;
    json_object_foreach(stages, name, ns)
        total_ns += json_number_value(ns);
    json_object_foreach(stages, name, ns) {
        double share = json_number_value(ns) / total_ns;
        json_t *row = sheet_add_row(sheet);
        row_add(row, "%s", strcmp(name, "credit_wait") == 0 ? "credit wait" : name);
        row_add(row, "%s", unit_format_json(UNIT_NANOSECONDS, ns).text);
        if (json_is_null(ns))
            row_add(row, "-");
        else
            row_add(row, "%.0f%%", 100 * share);
        json_array_append_new(shares, json_pack("[f]", share));
    }
    return sheet;
}
