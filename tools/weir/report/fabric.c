/* The inspection of a fabric, for a terminal and as a page with heat maps. */
#include <math.h>
#include <string.h>

#include "weir/report/html.h"
#include "weir/report/paragraph.h"
#include "weir/report/report.h"
#include "weir/report/summary.h"
#include "weir/run/metric.h"

#define TEXT_HOSTS_MAX 6 /* whose tables fit 80 columns */
#define LABELLED_HOSTS_MAX 12

struct view {
    const char *title;
    const char *key;
    enum unit unit;
};

static const struct view views[] = {
    { "Pull bandwidth", "bytes_per_second", UNIT_BYTES_PER_SECOND },
    { "Latency", "latency_ns", UNIT_NANOSECONDS },
};

static size_t host_count(const json_t *result)
{
    return json_array_size(json_find(result, "hosts"));
}

static const char *host_name(const json_t *result, size_t host)
{
    return json_find_text(json_array_get(json_find(result, "hosts"), host), "label");
}

/* NULL from a host to itself. */
static const json_t *link_at(const json_t *result, size_t from, size_t to)
{
    size_t index = from * (host_count(result) - 1) + to - (to > from);
    return from != to ? json_array_get(json_find(result, "links"), index) : NULL;
}

static struct quantity figure_of(const json_t *link, const struct view *view)
{
    return unit_format_json(view->unit, json_find(link, view->key));
}

static void add_provider(json_t *table, const json_t *provider)
{
    char names[ERROR_TEXT_BYTES] = "";
    JSON_EACH(name, json_find(provider, "has"))
        text_append(names, sizeof(names), "%s%s", name_index > 0 ? ", " : "",
                    json_string_value(name));
    if (json_find(provider, "name") != NULL)
        table_add_fact(table, "provider", "%s has %s", json_find_text(provider, "name"),
                       names[0] != '\0' ? names : "no collectives of its own");
}

static json_t *facts_of(const json_t *result)
{
    json_t *table = json_array();
    const json_t *normal = json_find(result, "normal");
    summary_add_hosts(table, json_find(result, "hosts"));
    table_add_fact(table, "transport", "%s", json_find_text(result, "transport"));
    add_provider(table, json_find(result, "provider"));
    table_add_fact(table, "a good link", "%s, %s", figure_of(normal, &views[0]).text,
                   figure_of(normal, &views[1]).text);
    JSON_EACH(requirement, json_find(result, "requirements"))
        table_add_fact(table, json_is_true(json_find(requirement, "is_met")) ? "meets" : "MISSES",
                       "%s, with %s", json_find_text(requirement, "text"),
                       json_find_text(requirement, "measured"));
    return table;
}

/* The provider's are listed in the order of Weir's own, less those that it lacks. */
static json_t *collectives_of(const json_t *result)
{
    const json_t *provided = json_find(result, "provider.collectives");
    bool has_both = json_array_size(provided) > 0;
    size_t next = 0;
    json_t *table = has_both ? json_pack("[[sssss]]", "Collective", "size", "Weir's own",
                                         "the provider's", "in calls")
                             : json_pack("[[sss]]", "Collective", "size", "Weir's own");
    JSON_EACH(collective, json_find(result, "collectives")) {
        const char *name = json_find_text(collective, "name");
        json_t *row = table_add_row(table);
        row_add(row, "%s", name);
        row_add_figure(row, UNIT_BYTES, json_find(collective, "bytes"));
        row_add_figure(row, UNIT_NANOSECONDS, json_find(collective, "ns"));
        const json_t *twin = json_array_get(provided, next);
        if (strcmp(json_find_text(twin, "name"), name) == 0) {
            row_add_figure(row, UNIT_NANOSECONDS, json_find(twin, "ns"));
            row_add_value(row, json_find(twin, "calls"));
            next++;
        } else if (has_both) {
            row_add(row, "-");
            row_add(row, "-");
        }
    }
    return table;
}

static json_t *matrix_of(const json_t *result, const struct view *view)
{
    json_t *table = json_pack("[[s]]", view->title);
    for (size_t from = 0; from < host_count(result); from++) {
        json_t *row = table_add_row(table);
        row_add(json_array_get(table, 0), "to %zu", from);
        row_add(row, "%zu %s", from, host_name(result, from));
        for (size_t to = 0; to < host_count(result); to++)
            row_add(row, "%s", figure_of(link_at(result, from, to), view).text);
    }
    return table;
}

static json_t *slow_links_of(const json_t *result)
{
    json_t *table = json_pack("[[ssss]]", "Slow from", "to", "bandwidth", "latency");
    JSON_EACH(link, json_find(result, "links")) {
        if (!json_is_true(json_find(link, "is_slow")))
            continue;
        json_t *row = table_add_row(table);
        row_add(row, "%s", json_find_text(link, "from"));
        row_add(row, "%s", json_find_text(link, "to"));
        for (size_t i = 0; i < COUNT_OF(views); i++)
            row_add(row, "%s", figure_of(link, &views[i]).text);
    }
    return table;
}

void fabric_print_text(const json_t *result, FILE *out)
{
    table_print_facts(facts_of(result), "Fabric", out);
    fputc('\n', out);
    table_print_columns(collectives_of(result), 1, out);
    for (size_t i = 0; i < COUNT_OF(views) && host_count(result) <= TEXT_HOSTS_MAX; i++) {
        fputc('\n', out);
        table_print_columns(matrix_of(result, &views[i]), 1, out);
    }
    if (json_array_size(json_find(result, "slow_hosts")) > 0 ||
        json_array_size(json_find(result, "slow_links")) > 0) {
        fputc('\n', out);
        table_print_columns(slow_links_of(result), 2, out);
    }
    fputc('\n', out);
    paragraph_print(out, 0, json_find_text(result, "verdict.text"));
}

/* From white at a good link's figure to full orange at a quarter of that, or four times it. */
static void print_cell(const json_t *result, const json_t *link, const struct view *view, FILE *out)
{
    double ratio = json_find_number(link, view->key) /
                   json_find_number(json_find(result, "normal"), view->key);
    double heat =
        fmin(1, fmax(0, (view->unit == UNIT_NANOSECONDS ? log2(ratio) : -log2(ratio)) / 2));
    const struct quantity figure = figure_of(link, view);
    if (link == NULL) {
        fputs("<td style=\"background:#e2e6ec\"></td>", out);
        return;
    }
    fprintf(out, "<td class=\"number\" style=\"background:rgba(230,110,0,%.2f)\" title=\"", heat);
    html_text(json_find_text(link, "from"), out);
    fputs(" to ", out);
    html_text(json_find_text(link, "to"), out);
    fprintf(out, ": %s\">%s</td>", figure.text,
            host_count(result) <= LABELLED_HOSTS_MAX ? figure.text : "");
}

static void print_heat_map(const json_t *result, const struct view *view, FILE *out)
{
    html_element("h2", view->title, out);
    fputs("<div class=\"scroll\"><table>\n<tr><th></th><th>from \\ to</th>", out);
    for (size_t to = 0; to < host_count(result); to++)
        fprintf(out, "<th class=\"number\">%zu</th>", to);
    for (size_t from = 0; from < host_count(result); from++) {
        fprintf(out, "</tr>\n<tr><th>%zu</th>", from);
        html_element("th", host_name(result, from), out);
        for (size_t to = 0; to < host_count(result); to++)
            print_cell(result, link_at(result, from, to), view, out);
    }
    fputs("</tr>\n</table></div>\n", out);
}

void fabric_print_page(const json_t *result, FILE *out)
{
    bool has_figures = json_find(result, "error") == NULL;
    html_begin(has_figures ? "Weir fabric" : "Weir fabric: failed", out);
    html_element(json_is_true(json_find(result, "ok")) ? "p class=\"verdict\""
                                                       : "p class=\"warning\"",
                 json_find_text(result, has_figures ? "verdict.text" : "error"), out);
    if (has_figures) {
        html_facts(facts_of(result), out);
        for (size_t i = 0; i < COUNT_OF(views); i++)
            print_heat_map(result, &views[i], out);
        html_element("h2", "Collectives", out);
        html_columns(collectives_of(result), 1, NULL, out);
    }
    html_end(summary_provenance(result), out);
}
