/* The result of a run, for other programs. */
#include "conf/options.h"
#include "conf/workload.h"
#include "weir/report/mix.h"
#include "weir/report/report.h"
#include "weir/report/table.h"
#include "weir/run/metric.h"

void report_print_json(const json_t *result, FILE *out)
{
    json_dumpf(result, out, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    fputc('\n', out);
}

static void add_column(json_t *table, const char *title, const json_t *value)
{
    row_add(json_array_get(table, 0), "%s", title);
    row_add_value(json_array_get(table, 1), value);
}

static void add_mix_columns(json_t *table, const json_t *result)
{
    static const char *const fields[] = { "count", "bytes", "errors" };
    for (size_t i = stream_metric_count; i < metric_count; i++)
        add_column(table, metrics[i].column, json_find(result, metrics[i].path));
    for (enum operation operation = 0; operation < OPERATION_COUNT; operation++) {
        const char *name = operation_names[operation];
        const json_t *figures = json_find(json_find(result, "operations"), name);
        char title[32];
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            add_column(table, text_format(title, sizeof(title), "%s_%s", name, fields[i]),
                       json_find(figures, fields[i]));
    }
}

/*
 * The columns are the same for every run, failed or not, so that rows can be joined. A mix has more
 * behind them.
 */
void report_print_tsv(const json_t *result, FILE *out)
{
    static const char *const columns[][2] = {
        { "bottleneck", "verdict.bottleneck" },
        { "bytes", "bytes" },
        { "messages", "messages" },
        { "files", "files" },
        { "senders", "sender.daemons" },
        { "brokers", "broker.daemons" },
        { "receivers", "receiver.daemons" },
        { "start_skew_ns", "start_skew_ns" },
        { "input_ns", "stages_ns.input" },
        { "credit_wait_ns", "stages_ns.credit_wait" },
        { "pull_ns", "stages_ns.pull" },
        { "write_ns", "stages_ns.write" },
        { "sync_ns", "stages_ns.sync" },
        { "reload_ns", "stages_ns.reload" },
        { "forward_ns", "stages_ns.forward" },
        { "output_ns", "stages_ns.output" },
        { "version", "version" },
        { "transport", "transport" },
        { "device", "device" },
        { "io_engine", "broker.io_engine" },
        { "file_system", "broker.file_system" },
        { "error", "error" },
        { "replicas", "cluster.replicas" },
        { "in_sync", "cluster.in_sync" },
        { "takeovers", "cluster.takeovers" },
        { "replicate_ns", "stages_ns.replicate" },
    };
    static const char *const provenance[] = { "date", "command", "build.commit", "build.compiler",
                                              "build.type" };
    json_t *table = json_pack("[[][]]");
    add_column(table, "ok", json_find(result, "ok"));
    for (size_t i = 0; i < stream_metric_count; i++)
        add_column(table, metrics[i].column, json_find(result, metrics[i].path));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        add_column(table, columns[i][0], json_find(result, columns[i][1]));
    add_column(table, "host", json_find(json_array_get(json_find(result, "hosts"), 0), "label"));
    for (size_t i = 0; i < option_count; i++)
        add_column(table, options[i].name, json_find(json_find(result, "config"), options[i].name));
    for (size_t i = 0; i < COUNT_OF(provenance); i++)
        add_column(table, provenance[i], json_find(result, provenance[i]));
    if (result_is_of_mix(result))
        add_mix_columns(table, result);
    table_print_tsv(table, out);
}

void report_print_series(const json_t *result, FILE *out)
{
    json_t *table = json_pack("[[sssss]]", "start_seconds", "seconds", "bytes_sent",
                              "bytes_durable", "bytes_delivered");
    JSON_EACH(step, json_find(result, "series")) {
        json_t *row = table_add_row(table);
        JSON_EACH(title, json_array_get(table, 0))
            row_add_value(row, json_find(step, json_string_value(title)));
    }
    table_print_tsv(table, out);
}
