/* The result of a run, as a page with plots. */
#include <stdlib.h>

#include "weir/report/chart.h"
#include "weir/report/html.h"
#include "weir/report/mix.h"
#include "weir/report/report.h"
#include "weir/report/summary.h"

/* Each track is a line's name and its field in the timeline, up to a NULL. */
static void plot_throughput(const json_t *result, const char *const tracks[][2],
                            const char *x_title, FILE *out)
{
    struct chart chart = { x_title, SCALE_SECONDS, "throughput", SCALE_RATE, NULL, false };
    for (size_t i = 0; tracks[i][0] != NULL; i++) {
        json_t *points = chart_add_line(&chart, tracks[i][0]);
        const json_t *steps = json_find(result, "timeline");
        JSON_EACH(step, steps) {
            double start = json_find_number(step, "start_seconds");
            double seconds = json_find_number(step, "seconds");
            /* A sliver at the end would show one batch as a spike. */
            if (seconds < json_find_number(json_array_get(steps, 0), "seconds") / 2)
                break;
            chart_add_point(points, start, json_find_number(step, tracks[i][1]) / seconds);
            chart_add_point(points, start + seconds,
                            json_find_number(step, tracks[i][1]) / seconds);
        }
    }
    chart_print(&chart, out);
}

static void add_percentiles(json_t *points, const json_t *histogram)
{
    double count = json_find_number(histogram, "count") + json_find_number(histogram, "untimed");
    double above = count;
    const char *ns = NULL;
    const json_t *samples = NULL;
    json_object_foreach(json_find(histogram, "buckets"), ns, samples) {
        chart_add_point(points, above / count, strtod(ns, NULL));
        above -= json_number_value(samples);
        chart_add_point(points, (above > 0 ? above : 1) / count, strtod(ns, NULL));
    }
}

static void plot_latency(const json_t *histogram, FILE *out)
{
    struct chart chart = {
        "percentile of messages", SCALE_PERCENTILE, "latency", SCALE_LATENCY, NULL, false
    };
    add_percentiles(chart_add_line(&chart, "end to end"), histogram);
    chart_print(&chart, out);
}

static void plot_operations(const json_t *result, FILE *out)
{
    struct chart chart = {
        "percentile of operations", SCALE_PERCENTILE, "latency", SCALE_LATENCY, NULL, false
    };
    const char *name = NULL;
    const json_t *operation = NULL;
    json_object_foreach(json_find(result, "operations"), name, operation)
        if (json_find_count(operation, "count") > 0)
            add_percentiles(chart_add_line(&chart, name), json_find(operation, "latency_ns"));
    chart_print(&chart, out);
}

static void print_mix(const json_t *result, FILE *out)
{
    static const char *const tracks[][2] = { { "put", "bytes_durable" },
                                             { "get", "bytes_delivered" },
                                             { NULL } };
    html_element("p class=\"verdict\"", json_find_text(result, "verdict.text"), out);
    html_warnings(json_find(result, "warnings"), out);
    html_facts(mix_totals(result), out);
    html_element("h2", "Operations", out);
    html_columns(mix_operations(result), 1, NULL, out);
    if (json_find_count(result, "operation_count") > 0)
        plot_operations(result, out);
    if (json_find_count(result, "bytes") > 0) {
        html_element("h2", "Throughput over time", out);
        plot_throughput(result, tracks, "time since the start", out);
    }
    if (json_array_size(json_find(result, "hosts")) > 1) {
        html_element("h2", "Hosts", out);
        html_columns(mix_hosts(result), 1, NULL, out);
    }
    html_element("h2", "Parameters", out);
    html_facts(mix_parameters(result), out);
}

static void print_measurements(const json_t *result, FILE *out)
{
    static const char *const tracks[][2] = { { "sent", "bytes_sent" },
                                             { "durable", "bytes_durable" },
                                             { "delivered", "bytes_delivered" },
                                             { NULL } };
    json_t *shares = json_array();
    html_element("p class=\"verdict\"", json_find_text(result, "verdict.text"), out);
    html_warnings(json_find(result, "warnings"), out);
    html_facts(summary_totals(result), out);
    html_element("h2", "Throughput over time", out);
    plot_throughput(result, tracks, "time since the first offer", out);
    if (json_array_size(json_find(result, "hosts")) > 1) {
        html_element("h2", "Hosts", out);
        html_columns(summary_hosts(result), 2, NULL, out);
    }
    html_element("h2", "Latency distribution", out);
    if (json_find_count(result, "latency_ns.count") > 0)
        plot_latency(json_find(result, "latency_ns"), out);
    html_columns(summary_latencies(result), 1, NULL, out);
    html_element("h2", "Where a batch spends its time", out);
    html_columns(summary_stages(result, shares), 1, shares, out);
    html_element("h2", "Parameters", out);
    html_facts(summary_parameters(result), out);
}

void report_print_page(const json_t *result, FILE *out)
{
    bool is_ok = json_is_true(json_find(result, "ok"));
    html_begin(is_ok ? "Weir run" : "Weir run: failed", out);
    if (is_ok)
        (result_is_of_mix(result) ? print_mix : print_measurements)(result, out);
    else
        html_element("p class=\"warning\"", json_find_text(result, "error"), out);
    html_end(summary_provenance(result), out);
}
