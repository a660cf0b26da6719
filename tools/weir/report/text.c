#include "weir/report/text.h"

#include <string.h>

#include "base/units.h"

#define LABEL "  %-18s"

/* Follows a path such as "sender.bytes". */
static const json_t *find(const json_t *value, const char *path)
{
    for (size_t length = 0; *path != '\0'; path += length + (path[length] == '.')) {
        char key[64];
        length = strcspn(path, ".");
        value = json_object_get(value, text_format(key, sizeof(key), "%.*s", (int)length, path));
    }
    return value;
}

static const char *text_at(const json_t *value, const char *path)
{
    return json_string_value(find(value, path));
}

static uint64_t count_at(const json_t *value, const char *path)
{
    return (uint64_t)json_integer_value(find(value, path));
}

static double real_at(const json_t *value, const char *path)
{
    return json_number_value(find(value, path));
}

static struct quantity time_at(const json_t *value, const char *path)
{
    return format_duration((uint64_t)(real_at(value, path) * (double)SECOND));
}

static bool passes_through(const json_t *result)
{
    return strcmp(text_at(result, "config.broker.forward_strategy"), "passthrough") == 0;
}

static bool has_log(const json_t *result)
{
    return text_at(result, "log_dir")[0] != '\0';
}

static void print_hop(FILE *out, const char *label, const json_t *hop, const char *mode)
{
    fprintf(out, LABEL "%s x %" PRIu64 " per batch, window %" PRIu64 ", %s", label,
            format_size(count_at(hop, "message_size")).text, count_at(hop, "messages_per_batch"),
            count_at(hop, "max_concurrent_batches"), mode);
    if (count_at(hop, "channels") > 1)
        fprintf(out, ", %" PRIu64 " channels", count_at(hop, "channels"));
    fputc('\n', out);
}

static void print_parameters(const json_t *result, FILE *out)
{
    const json_t *config = find(result, "config");
    const char *device = text_at(result, "device");
    const char *first_mode = text_at(config, "sender_to_broker.transfer_mode");
    fprintf(out, "Parameters\n" LABEL "%s%s%s\n", "transport", text_at(result, "transport"),
            device != NULL ? " on " : "", device != NULL ? device : "");
    fprintf(out, LABEL "%s > %s\n", "input > output", text_at(config, "sender.input"),
            text_at(config, "receiver.output"));
    print_hop(out, "sender > broker", find(config, "sender_to_broker"), first_mode);
    print_hop(out, "broker > receiver", find(config, "broker_to_receiver"),
              passes_through(result) ? first_mode
                                     : text_at(config, "broker_to_receiver.transfer_mode"));
    fprintf(out, LABEL "%s, %s, lag %s\n", "strategy", text_at(config, "broker.forward_strategy"),
            !passes_through(result) ? text_at(config, "broker.ack_timing")
            : has_log(result)       ? "persist"
                                    : "no persist",
            text_at(config, "receiver.lag"));
    if (has_log(result))
        fprintf(out, LABEL "%s, %s, up to %" PRIu64 " pulls and %" PRIu64 " writes at once\n",
                "log", text_at(result, "broker.io_engine"),
                json_is_true(find(result, "broker.direct_io")) ? "O_DIRECT" : "page cache",
                count_at(result, "broker.pulls_max"), count_at(config, "broker.concurrent_writes"));
    fprintf(out, LABEL "%s\n", "checksums",
            json_is_true(find(config, "pipeline.verify_checksums")) ? "verified" : "not verified");
}

static void print_rails(const json_t *result, FILE *out)
{
    const json_t *rails = find(result, "broker.rails");
    for (size_t i = 0; json_array_size(rails) > 1 && i < json_array_size(rails); i++) {
        const json_t *rail = json_array_get(rails, i);
        fprintf(out, LABEL "%s: %s in, %s out, %" PRIu64 " errors\n", "broker's rail",
                text_at(rail, "address"), format_size(count_at(rail, "bytes_in")).text,
                format_size(count_at(rail, "bytes_out")).text, count_at(rail, "errors"));
    }
}

static void print_totals(const json_t *result, FILE *out)
{
    fprintf(out, "\nResult\n" LABEL "%.3f GiB/s\n", "throughput",
            real_at(result, "bytes_per_second") / (double)GIB);
    fprintf(out, LABEL "%s in %" PRIu64 " messages; sent%s and received agree\n", "data",
            format_size(count_at(result, "bytes")).text, count_at(result, "messages"),
            has_log(result) ? ", logged" : "");
    fprintf(out, LABEL "total %s, sender %s, receiver %s\n", "time",
            time_at(result, "seconds").text, time_at(result, "sender.seconds").text,
            time_at(result, "receiver.seconds").text);
    fprintf(out, LABEL "%" PRIu64 " sent, %" PRIu64 " received\n", "batches",
            count_at(result, "sender.batches"), count_at(result, "receiver.batches"));
    fprintf(out, LABEL "%" PRIu64 "\n", "checksum errors", count_at(result, "checksum_errors"));
    if (count_at(result, "broker.bytes_reloaded") > 0)
        fprintf(out, LABEL "%s\n", "read from the log",
                format_size(count_at(result, "broker.bytes_reloaded")).text);
    print_rails(result, out);
    if (json_is_true(find(result, "log_kept")))
        fprintf(out, LABEL "%s\n", "log kept in", text_at(result, "log_dir"));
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
        const json_t *histogram = find(result, rows[row].histogram);
        bool is_empty = count_at(histogram, "count") == 0;
        fprintf(out, "  %-15s", rows[row].label);
        for (size_t column = 0; column < COUNT_OF(columns); column++)
            fprintf(out, "%9s",
                    is_empty ? "-" : format_duration(count_at(histogram, columns[column])).text);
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
