/* The result of a run, as a page with plots. */
#include <stdlib.h>

#include "weir/report/chart.h"
#include "weir/report/html.h"
#include "weir/report/report.h"
#include "weir/report/summary.h"

static void plot_throughput(const json_t *result, FILE *out)
{
    static const char *const tracks[][2] = { { "sent", "bytes_sent" },
                                             { "durable", "bytes_durable" },
                                             { "delivered", "bytes_delivered" } };
    struct chart chart = {
        "time since the first offer", SCALE_SECONDS, "throughput", SCALE_RATE, NULL, false
    };
    for (size_t i = 0; i < COUNT_OF(tracks); i++) {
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

static void plot_latency(const json_t *histogram, FILE *out)
{
    struct chart chart = {
        "percentile of messages", SCALE_PERCENTILE, "latency", SCALE_LATENCY, NULL, false
    };
    json_t *points = chart_add_line(&chart, "end to end");
    double count = json_find_number(histogram, "count") + json_find_number(histogram, "untimed");
    double above = count;
    const char *ns = NULL;
    const json_t *samples = NULL;
    json_object_foreach(json_find(histogram, "buckets"), ns, samples) {
        chart_add_point(points, above / count, strtod(ns, NULL));
        above -= json_number_value(samples);
        chart_add_point(points, (above > 0 ? above : 1) / count, strtod(ns, NULL));
    }
    chart_print(&chart, out);
}

static void print_measurements(const json_t *result, FILE *out)
{
    json_t *shares = json_array();
    html_element("p class=\"verdict\"", json_find_text(result, "verdict.text"), out);
    html_warnings(json_find(result, "warnings"), out);
    html_facts(summary_totals(result), out);
    html_element("h2", "Throughput over time", out);
    plot_throughput(result, out);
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
        print_measurements(result, out);
    else
        html_element("p class=\"warning\"", json_find_text(result, "error"), out);
    html_end(summary_provenance(result), out);
}
