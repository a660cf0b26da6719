#include "weir/report/html.h"

#include <string.h>

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:80em;"
    "margin:2em auto;padding:0 1em}\n"
    "h1{font-size:1.6em}h2{font-size:1.15em;margin:1.8em 0 .5em}\n"
    "p,td{overflow-wrap:anywhere}\n"
    ".verdict,.warning{padding:.6em .9em;border-left:4px solid #0072b2;background:#eef5fa}\n"
    ".warning{border-color:#d55e00;background:#fdf3ea}\n"
    ".scroll{overflow-x:auto;white-space:nowrap}table{border-collapse:collapse}\n"
    "th,td{padding:.25em .7em;text-align:left;border-bottom:1px solid #e2e6ec}\n"
    "th{color:#555f70;font-weight:600;white-space:nowrap}\n"
    ".number{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}\n"
    ".bar{position:relative;width:10em;height:1em}\n"
    ".bar *{position:absolute;height:100%;background:#56a5d8}\n"
    ".bar i{top:40%;height:20%;background:#1c2330}\n"
    "svg{width:100%;max-width:900px;font-size:13px}svg text{fill:#555f70}\n";

void html_text(const char *text, FILE *out)
{
    for (; *text != '\0'; text++)
        if (strchr("<>&\"'", *text) != NULL)
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
}

void html_element(const char *tag, const char *text, FILE *out)
{
    fprintf(out, "<%s>", tag);
    html_text(text, out);
    fprintf(out, "</%.*s>\n", (int)strcspn(tag, " "), tag);
}

void html_begin(const char *title, FILE *out)
{
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<style>\n%s</style>\n",
            style);
    html_element("title", title, out);
    fputs("</head>\n<body>\n", out);
    html_element("h1", title, out);
}

void html_end(json_t *provenance, FILE *out)
{
    html_element("h2", "Where this came from", out);
    html_facts(provenance, out);
    fputs("</body>\n</html>\n", out);
}

void html_warnings(const json_t *warnings, FILE *out)
{
    JSON_EACH(warning, warnings)
        html_element("p class=\"warning\"", json_string_value(warning), out);
}

void html_facts(json_t *table, FILE *out)
{
    fputs("<table>\n", out);
    JSON_EACH(row, table) {
        fputs("<tr>", out);
        JSON_EACH(cell, row)
            html_element(cell_index == 0 ? "th" : "td", json_string_value(cell), out);
        fputs("</tr>\n", out);
    }
    fputs("</table>\n", out);
    json_decref(table);
}

static void print_bar(const json_t *bar, FILE *out)
{
    double least = json_number_value(json_array_get(bar, 1));
    double most = json_number_value(json_array_get(bar, 2));
    fprintf(out,
            "<td><div class=\"bar\"><b style=\"width:%.1f%%\"></b>"
            "<i style=\"left:%.1f%%;width:%.1f%%\"></i></div></td>",
            100 * json_number_value(json_array_get(bar, 0)), 100 * least, 100 * (most - least));
}

void html_columns(json_t *table, size_t left_count, json_t *bars, FILE *out)
{
    static const char *const tags[2][2] = { { "th", "th class=\"number\"" },
                                            { "td", "td class=\"number\"" } };
    fputs("<div class=\"scroll\"><table>\n", out);
    JSON_EACH(row, table) {
        fputs("<tr>", out);
        JSON_EACH(cell, row) {
            if (bars != NULL && cell_index == left_count && row_index == 0)
                fputs("<th></th>", out);
            else if (bars != NULL && cell_index == left_count)
                print_bar(json_array_get(bars, row_index - 1), out);
            html_element(tags[row_index > 0][cell_index >= left_count], json_string_value(cell),
                         out);
        }
        fputs("</tr>\n", out);
    }
    fputs("</table></div>\n", out);
    json_decref(table);
    json_decref(bars);
}
