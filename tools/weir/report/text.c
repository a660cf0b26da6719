#include "weir/report/text.h"

#include <string.h>

#include "base/json.h"
#include "base/units.h"

#define LABEL "  %-18s"

static struct quantity time_at(const json_t *value, const char *path)
{
    return format_duration((uint64_t)(json_find_number(value, path) * (double)SECOND));
}

static bool passes_through(const json_t *result)
{
    return strcmp(json_find_text(result, "config.broker.forward_strategy"), "passthrough") == 0;
}

static bool has_log(const json_t *result)
{
    return json_find_text(result, "log_dir")[0] != '\0';
}

static void print_hop(FILE *out, const char *label, const json_t *hop, const char *mode)
{
    fprintf(out, LABEL "%s x %" PRIu64 " per batch, window %" PRIu64 ", %s", label,
            format_size(json_find_count(hop, "message_size")).text,
            json_find_count(hop, "messages_per_batch"),
            json_find_count(hop, "max_concurrent_batches"), mode);
    if (json_find_count(hop, "channels") > 1)
        fprintf(out, ", %" PRIu64 " channels", json_find_count(hop, "channels"));
    fputc('\n', out);
}

static void print_parameters(const json_t *result, FILE *out)
{
    const json_t *config = json_find(result, "config");
    const char *device = json_find_text(result, "device");
    const char *first_mode = json_find_text(config, "sender_to_broker.transfer_mode");
    fprintf(out, "Parameters\n" LABEL "%s%s%s\n", "transport", json_find_text(result, "transport"),
            device[0] != '\0' ? " on " : "", device);
    fprintf(out, LABEL "%s > %s\n", "input > output", json_find_text(config, "sender.input"),
            json_find_text(config, "receiver.output"));
    print_hop(out, "sender > broker", json_find(config, "sender_to_broker"), first_mode);
    print_hop(out, "broker > receiver", json_find(config, "broker_to_receiver"),
              passes_through(result) ? first_mode
                                     : json_find_text(config, "broker_to_receiver.transfer_mode"));
    fprintf(out, LABEL "%s, %s, lag %s\n", "strategy",
            json_find_text(config, "broker.forward_strategy"),
            !passes_through(result) ? json_find_text(config, "broker.ack_timing")
            : has_log(result)       ? "persist"
                                    : "no persist",
            json_find_text(config, "receiver.lag"));
    if (has_log(result))
        fprintf(out, LABEL "%s, %s, up to %" PRIu64 " pulls and %" PRIu64 " writes at once\n",
                "log", json_find_text(result, "broker.io_engine"),
                json_is_true(json_find(result, "broker.direct_io")) ? "O_DIRECT" : "page cache",
                json_find_count(result, "broker.pulls_max"),
                json_find_count(config, "broker.concurrent_writes"));
    fprintf(out, LABEL "%s\n", "checksums",
            json_is_true(json_find(config, "pipeline.verify_checksums")) ? "verified"
                                                                         : "not verified");
}

static void print_rails(const json_t *result, FILE *out)
{
    const json_t *rails = json_find(result, "broker.rails");
    for (size_t i = 0; json_array_size(rails) > 1 && i < json_array_size(rails); i++) {
        const json_t *rail = json_array_get(rails, i);
        fprintf(
            out, LABEL "%s: %s in, %s out, %" PRIu64 " errors\n", "broker's rail",
            json_find_text(rail, "address"), format_size(json_find_count(rail, "bytes_in")).text,
            format_size(json_find_count(rail, "bytes_out")).text, json_find_count(rail, "errors"));
    }
}

static void print_totals(const json_t *result, FILE *out)
{
    fprintf(out, "\nResult\n" LABEL "%.3f GiB/s\n", "throughput",
            json_find_number(result, "bytes_per_second") / (double)GIB);
    fprintf(out, LABEL "%s in %" PRIu64 " messages; sent%s and received agree\n", "data",
            format_size(json_find_count(result, "bytes")).text, json_find_count(result, "messages"),
            has_log(result) ? ", logged" : "");
    fprintf(out, LABEL "total %s, sender %s, receiver %s\n", "time",
            time_at(result, "seconds").text, time_at(result, "sender.seconds").text,
            time_at(result, "receiver.seconds").text);
    fprintf(out, LABEL "%" PRIu64 " sent, %" PRIu64 " received\n", "batches",
            json_find_count(result, "sender.batches"), json_find_count(result, "receiver.batches"));
    fprintf(out, LABEL "%" PRIu64 "\n", "checksum errors",
            json_find_count(result, "checksum_errors"));
    if (json_find_count(result, "broker.bytes_reloaded") > 0)
        fprintf(out, LABEL "%s\n", "read from the log",
                format_size(json_find_count(result, "broker.bytes_reloaded")).text);
    print_rails(result, out);
    if (json_is_true(json_find(result, "log_kept")))
        fprintf(out, LABEL "%s\n", "log kept in", json_find_text(result, "log_dir"));
}

static void print_latencies(const json_t *result, FILE *out)
{
    static const char *const columns[] = { "min", "mean", "p50", "p95", "p99", "max" };
    static const struct {
        const char *label;
        const char *histogram;
        const char *busy;
    } rows[] = {
        { "batch, to ack", "sender.ack_latency_ns", NULL },
        { "transfer, hop 1", "broker.transfer_latency_ns", "broker.transfer_seconds" },
        { "write", "broker.write_latency_ns", "broker.write_seconds" },
        { "sync", "broker.sync_latency_ns", "broker.sync_seconds" },
        { "transfer, hop 2", "receiver.transfer_latency_ns", "receiver.transfer_seconds" },
    };
    fprintf(out, "\n%-17s", "Latency");
    for (size_t column = 0; column < COUNT_OF(columns); column++)
        fprintf(out, "%9s", columns[column]);
    fprintf(out, "%9s\n", "spent");
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        const json_t *histogram = json_find(result, rows[row].histogram);
        bool is_empty = json_find_count(histogram, "count") == 0;
        fprintf(out, "  %-15s", rows[row].label);
        for (size_t column = 0; column < COUNT_OF(columns); column++)
            fprintf(out, "%9s",
                    is_empty ? "-"
                             : format_duration(json_find_count(histogram, columns[column])).text);
        fprintf(out, "%9s\n",
                is_empty || rows[row].busy == NULL ? "-" : time_at(result, rows[row].busy).text);
    }
}

void report_print(const json_t *result, FILE *out)
{
    print_parameters(result, out);
    print_totals(result, out);
    print_latencies(result, out);
}
