/* Prints the result of a sweep as text, TSV or a page. sweep/results.h describes it. */
#include <math.h>
#include <string.h>

#include "weir/report/chart.h"
#include "weir/report/html.h"
#include "weir/report/mix.h"
#include "weir/report/paragraph.h"
#include "weir/report/report.h"
#include "weir/report/summary.h"
#include "weir/run/metric.h"

/* Up to a NULL. */
static const char *const *beside_the_rank(const json_t *result)
{
    static const char *const of_streams[] = { "throughput", "ack_p50", "p99", "at_risk", NULL };
    static const char *const of_mixes[] = { "ops", "throughput", "p50", "p99", NULL };
    return result_is_of_mix(result) ? of_mixes : of_streams;
}

static const json_t *figure_of(const json_t *point, const struct metric *metric, const char *part)
{
    return json_find(json_object_get(json_find(point, "figures"), metric->column), part);
}

static double median_of(const json_t *point, const struct metric *metric)
{
    return json_number_value(figure_of(point, metric, "median"));
}

static const struct metric *rank_of(const json_t *result)
{
    const char *name = json_find_text(result, "ranked_by");
    return strcmp(name, metric_rate.name) == 0 ? &metric_rate : metric_named(name);
}

static bool is_ranked(const json_t *point)
{
    return json_find_count(point, "rank") > 0;
}

/* A star marks one that missed a requirement. */
static void row_add_rank(json_t *row, const json_t *point)
{
    row_add(row, "%" PRIu64 "%s", json_find_count(point, "rank"),
            strcmp(json_find_text(point, "status"), "ok") == 0 ? "" : "*");
}

/* Beside a paced rate, the throughput would only say the same again. */
static bool is_shown_beside(const struct metric *metric, const struct metric *rank)
{
    return metric != rank && !(metric_is_better_high(metric) && rank == &metric_rate);
}

static void add_figures(json_t *row, const json_t *point, const json_t *result)
{
    const struct metric *rank = rank_of(result);
    double best = median_of(json_array_get(json_find(result, "points"), 0), rank);
    double median = median_of(point, rank);
    double range = json_number_value(figure_of(point, rank, "max")) -
                   json_number_value(figure_of(point, rank, "min"));
    row_add_figure(row, rank->unit, figure_of(point, rank, "median"));
    if (json_find_count(point, "runs") > 1 && median > 0)
        row_add(row, "%.0f%%", 100 * range / median);
    else
        row_add(row, "-");
    if (best > 0 && json_is_number(figure_of(point, rank, "median")))
        row_add(row, "%.2f", median / best);
    else
        row_add(row, "-");
    for (const char *const *name = beside_the_rank(result); *name != NULL; name++) {
        const struct metric *metric = metric_named(*name);
        if (is_shown_beside(metric, rank))
            row_add_figure(row, metric->unit, figure_of(point, metric, "median"));
    }
    row_add(row, "%s",
            json_is_string(json_find(point, "bottleneck")) ? json_find_text(point, "bottleneck")
                                                           : "-");
}

static const char *last_word(const json_t *key)
{
    const char *dot = strrchr(json_string_value(key), '.');
    return dot != NULL ? dot + 1 : json_string_value(key);
}

/* Keys are long, so a column has only the last word where that is enough. */
static void add_axis_titles(json_t *heading, const json_t *axes)
{
    JSON_EACH(axis, axes) {
        bool is_ambiguous = false;
        JSON_EACH(other, axes)
            is_ambiguous |= other != axis && strcmp(last_word(other), last_word(axis)) == 0;
        row_add(heading, "%s", is_ambiguous ? json_string_value(axis) : last_word(axis));
    }
}

static json_t *ranked_table(const json_t *result)
{
    const struct metric *rank = rank_of(result);
    const json_t *points = json_find(result, "points");
    json_t *table = json_pack("[[s]]", "#");
    json_t *heading = json_array_get(table, 0);
    add_axis_titles(heading, json_find(result, "axes"));
    row_add(heading, "%s", rank->name);
    row_add(heading, "spread");
    row_add(heading, "ratio");
    for (const char *const *name = beside_the_rank(result); *name != NULL; name++) {
        const struct metric *metric = metric_named(*name);
        if (is_shown_beside(metric, rank))
            row_add(heading, "%s", metric->name);
    }
    row_add(heading, "bottleneck");
    JSON_EACH(point, points) {
        if (!is_ranked(point))
            continue;
        json_t *row = table_add_row(table);
        row_add_rank(row, point);
        json_array_extend(row, json_find(point, "choices"));
        add_figures(row, point, result);
    }
    return table;
}

/* Why points cannot win, with a line for each reason. */
static json_t *reasons_table(const json_t *result)
{
    json_t *table = json_array();
    json_t *groups = json_object();
    const char *reason = NULL;
    const json_t *group = NULL;
    JSON_EACH(point, json_find(result, "points")) {
        reason = json_string_value(json_find(point, "reason"));
        if (reason != NULL && json_object_get(groups, reason) == NULL)
            json_object_set_new(groups, reason, json_array());
        json_array_append(json_object_get(groups, reason), point);
    }
    json_object_foreach(groups, reason, group) {
        const json_t *first = json_array_get(group, 0);
        char more[32] = "";
        if (json_array_size(group) > 1)
            text_format(more, sizeof(more), " and %zu more", json_array_size(group) - 1);
        table_add_fact(table, is_ranked(first) ? "* missed" : json_find_text(first, "status"),
                       "%s%s: %s", json_find_text(first, "name"), more, reason);
    }
    json_decref(groups);
    return table;
}

static json_t *method_table(const json_t *result)
{
    json_t *table = json_array();
    uint64_t repeats = json_find_count(result, "repeats");
    summary_add_hosts(table, json_find(result, "hosts"));
    if (json_is_string(json_find(result, "transport")))
        table_add_fact(table, "transport", "%s", json_find_text(result, "transport"));
    table_add_fact(table, "points", "%zu of %.0f", json_array_size(json_find(result, "points")),
                   json_find_number(result, "grid_points"));
    JSON_EACH(requirement, json_find(result, "requirements"))
        table_add_fact(table, "required", "%s", json_string_value(requirement));
    if (rank_of(result) == &metric_rate)
        table_add_fact(table, "figures",
                       "at the lowest rate that %" PRIu64 " search%s found, in shuffled order. The "
                       "spread is their range over that rate, and the ratio is to the first row.",
                       repeats, repeats == 1 ? "" : "es");
    else
        table_add_fact(table, "figures",
                       "medians of %" PRIu64 ", in shuffled order. The spread is the range over "
                       "the median, and the ratio is to the first row.",
                       repeats);
    return table;
}

void sweep_print_text(const json_t *result, FILE *out)
{
    json_t *reasons = reasons_table(result);
    table_print_facts(method_table(result), "Parameters", out);
    if (is_ranked(json_array_get(json_find(result, "points"), 0))) {
        fputc('\n', out);
        table_print_columns(ranked_table(result), 1 + json_array_size(json_find(result, "axes")),
                            out);
    }
    if (json_array_size(reasons) > 0)
        table_print_facts(json_incref(reasons), "\nOut of the running", out);
    json_decref(reasons);
    fputc('\n', out);
    JSON_EACH(warning, json_find(result, "warnings"))
        paragraph_print(out, fprintf(out, "Warning: "), json_string_value(warning));
    paragraph_print(out, 0, json_find_text(result, "verdict.text"));
}

/* Adds a cell, and with the first row its heading. */
static void add_cell(json_t *table, const char *title, const char *suffix, const json_t *value)
{
    if (json_array_size(table) == 2)
        row_add(json_array_get(table, 0), "%s%s", title, suffix);
    row_add_value(json_array_get(table, json_array_size(table) - 1), value);
}

static void add_spread(json_t *table, const json_t *point, const struct metric *metric)
{
    add_cell(table, metric->column, "", figure_of(point, metric, "median"));
    add_cell(table, metric->column, "_min", figure_of(point, metric, "min"));
    add_cell(table, metric->column, "_max", figure_of(point, metric, "max"));
}

void sweep_print_tsv(const json_t *result, FILE *out)
{
    json_t *table = json_pack("[[]]");
    JSON_EACH(point, json_find(result, "points")) {
        table_add_row(table);
        add_cell(table, "rank", "", json_find(point, "rank"));
        add_cell(table, "status", "", json_find(point, "status"));
        JSON_EACH(key, json_find(result, "keys"))
            add_cell(table, json_string_value(key), "",
                     json_object_get(json_find(point, "settings"), json_string_value(key)));
        add_cell(table, "runs", "", json_find(point, "runs"));
        if (rank_of(result) == &metric_rate)
            add_spread(table, point, &metric_rate);
        for (size_t i = 0; i < (result_is_of_mix(result) ? metric_count : stream_metric_count); i++)
            add_spread(table, point, &metrics[i]);
        add_cell(table, "bottleneck", "", json_find(point, "bottleneck"));
        add_cell(table, "reason", "", json_find(point, "reason"));
    }
    table_print_tsv(table, out);
}

static json_t *bar_of(const json_t *point, const struct metric *rank, double full)
{
    return json_pack("[fff]", median_of(point, rank) / full,
                     json_number_value(figure_of(point, rank, "min")) / full,
                     json_number_value(figure_of(point, rank, "max")) / full);
}

static double longest_bar(const json_t *points, const struct metric *rank)
{
    double longest = 1e-9;
    JSON_EACH(point, points)
        longest = fmax(longest, json_number_value(figure_of(point, rank, "max")));
    return longest;
}

/* For each value on one axis, the best point that has it. */
static void plot_axis(const json_t *result, size_t axis, FILE *out)
{
    const struct metric *rank = rank_of(result);
    const json_t *points = json_find(result, "points");
    double longest = longest_bar(points, rank);
    json_t *table =
        json_pack("[[Oss]]", json_array_get(json_find(result, "axes"), axis), rank->name, "#");
    json_t *bars = json_array();
    json_t *seen = json_object();
    JSON_EACH(point, points) {
        const char *value = json_string_value(json_array_get(json_find(point, "choices"), axis));
        if (!is_ranked(point) || json_object_get(seen, value) != NULL)
            continue;
        json_object_set_new(seen, value, json_true());
        table_add_fact(table, value, "%s",
                       unit_format_json(rank->unit, figure_of(point, rank, "median")).text);
        row_add_rank(json_array_get(table, json_object_size(seen)), point);
        json_array_append_new(bars, bar_of(point, rank, longest));
    }
    json_decref(seen);
    html_columns(table, 1, bars, out);
    fputs("<br>\n", out);
}

static void print_plots(const json_t *result, FILE *out)
{
    const struct metric *rank = rank_of(result);
    const json_t *axes = json_find(result, "axes");
    double longest = longest_bar(json_find(result, "points"), rank);
    struct chart chart = { "throughput", SCALE_RATE, "p99, end to end", SCALE_LATENCY, NULL, true };
    json_t *bars = json_array();
    JSON_EACH(point, json_find(result, "points")) {
        if (!is_ranked(point))
            continue;
        json_t *dot = chart_add_line(&chart, json_find_text(point, "name"));
        if (json_is_number(figure_of(point, metric_named("p99"), "median")))
            chart_add_point(dot, median_of(point, metric_named("throughput")),
                            median_of(point, metric_named("p99")));
        json_array_append_new(bars, bar_of(point, rank, longest));
    }
    html_columns(ranked_table(result), 1 + json_array_size(axes), bars, out);
    html_element("h2", "Latency against throughput", out);
    chart_print(&chart, out);
    if (json_array_size(axes) > 1)
        html_element("h2", "The best that each value reached", out);
    for (size_t i = 0; json_array_size(axes) > 1 && i < json_array_size(axes); i++)
        plot_axis(result, i, out);
}

void sweep_print_page(const json_t *result, FILE *out)
{
    json_t *reasons = reasons_table(result);
    html_begin("Weir sweep", out);
    html_element("p class=\"verdict\"", json_find_text(result, "verdict.text"), out);
    html_warnings(json_find(result, "warnings"), out);
    if (is_ranked(json_array_get(json_find(result, "points"), 0)))
        print_plots(result, out);
    if (json_array_size(reasons) > 0)
        html_element("h2", "Out of the running", out);
    html_facts(reasons, out);
    html_element("h2", "Parameters", out);
    html_facts(method_table(result), out);
    html_end(summary_provenance(result), out);
}
