/* This file prints a comparison for a terminal. compare/comparison.h describes it. */
#include <string.h>

#include "weir/report/paragraph.h"
#include "weir/report/report.h"
#include "weir/report/table.h"

static void add_side(json_t *table, const char *letter, const json_t *side)
{
    uint64_t count = json_find_count(side, "results");
    const char *date = json_find_text(side, "first_date");
    table_add_fact(table, letter, "%s: %" PRIu64 " %s%s%s%s", json_find_text(side, "file"), count,
                   json_find_text(side, "kind"), plural(count), date[0] != '\0' ? ", from " : "",
                   date);
}

static json_t *sides_of(const json_t *result)
{
    json_t *table = json_array();
    add_side(table, "A", json_find(result, "a"));
    add_side(table, "B", json_find(result, "b"));
    JSON_EACH(difference, json_find(result, "differences"))
        table_add_fact(table, difference_index == 0 ? "they differ in" : "", "%s: %s > %s",
                       json_find_text(difference, "name"), json_find_text(difference, "a"),
                       json_find_text(difference, "b"));
    return table;
}

static struct quantity percent_at(const json_t *figure, const char *key)
{
    struct quantity percent = { "-" };
    double change = 100 * json_find_number(figure, key);
    if (json_is_number(json_find(figure, key)))
        text_format(percent.text, sizeof(percent.text), change < 1e5 ? "%+.1f%%" : "%+.1e%%",
                    change);
    return percent;
}

static const char *outcome_of(const json_t *figure)
{
    const char *outcome = json_find_text(figure, "outcome");
    if (json_is_true(json_find(figure, "is_regression")))
        return strcmp(outcome, "failed") == 0 ? "FAILED" : "REGRESSED";
    return strcmp(outcome, "unknown") == 0 ? "cannot tell" : outcome;
}

static void add_figure(json_t *table, const json_t *figure)
{
    const char *name = json_find_text(figure, "figure");
    enum unit unit =
        (strcmp(name, metric_rate.name) == 0 ? &metric_rate : metric_named(name))->unit;
    json_t *row = table_add_row(table);
    row_add(row, "%s", name);
    row_add_figure(row, unit, json_find(figure, "a.mean"));
    row_add_figure(row, unit, json_find(figure, "b.mean"));
    row_add(row, "%s", percent_at(figure, "change").text);
    if (json_is_number(json_find(figure, "change_low")))
        row_add(row, "%s to %s", percent_at(figure, "change_low").text,
                percent_at(figure, "change_high").text);
    else
        row_add(row, "%s",
                json_is_string(json_find(figure, "reason")) ? json_find_text(figure, "reason")
                                                            : "-");
    row_add(row, "%s", outcome_of(figure));
}

/* A table for each point, whose figures follow one another. */
static void print_figures(const json_t *figures, FILE *out)
{
    json_t *table = NULL;
    JSON_EACH(figure, figures) {
        const json_t *point = json_find(figure, "point");
        if (table == NULL)
            table = json_pack("[[ssssss]]", "Figure", "A", "B", "change", "lies within", "outcome");
        add_figure(table, figure);
        if (json_equal(point, json_find(json_array_get(figures, figure_index + 1), "point")))
            continue;
        fputc('\n', out);
        if (json_is_string(point))
            paragraph_print(out, 0, json_string_value(point));
        table_print_columns(table, 1, out);
        table = NULL;
    }
}

void comparison_print_text(const json_t *result, FILE *out)
{
    table_print_facts(sides_of(result), "Comparison", out);
    print_figures(json_find(result, "figures"), out);
    fputc('\n', out);
    JSON_EACH(warning, json_find(result, "warnings"))
        paragraph_print(out, fprintf(out, "Warning: "), json_string_value(warning));
    paragraph_print(out, 0, json_find_text(result, "verdict.text"));
}
