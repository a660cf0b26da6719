#include "weir/report/table.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/report/paragraph.h"

#define LABEL_WIDTH 18

json_t *table_add_row(json_t *table)
{
    json_t *row = json_array();
    json_array_append_new(table, row);
    return row;
}

void row_add(json_t *row, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(row, json_vsprintf(format, arguments));
    va_end(arguments);
}

void row_add_value(json_t *row, const json_t *value)
{
    if (json_is_integer(value))
        row_add(row, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        row_add(row, "%.12g", json_real_value(value));
    else if (json_is_boolean(value))
        row_add(row, "%s", json_is_true(value) ? "true" : "false");
    else
        row_add(row, "%s", json_find_text(value, ""));
}

void row_add_figure(json_t *row, enum unit unit, const json_t *value)
{
    row_add(row, "%s", unit_format_json(unit, value).text);
}

void table_add_fact(json_t *table, const char *label, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(table, json_pack("[so]", label, json_vsprintf(format, arguments)));
    va_end(arguments);
}

static const char *cell_at(const json_t *row, size_t column)
{
    return json_find_text(json_array_get(row, column), "");
}

void table_print_facts(json_t *table, const char *title, FILE *out)
{
    fprintf(out, "%s\n", title);
    JSON_EACH(row, table)
        paragraph_print(out, fprintf(out, "  %-*s", LABEL_WIDTH, cell_at(row, 0)), cell_at(row, 1));
    json_decref(table);
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text != '\0'; text++)
        width += ((unsigned char)*text & 0xc0) != 0x80;
    return width;
}

static void print_aligned(const json_t *row, const int *widths, size_t left_count, FILE *out)
{
    int gap = 0;
    JSON_EACH(cell, row) {
        const char *text = json_string_value(cell);
        int slack = widths[cell_index] - width_of(text);
        fprintf(out, "%*s", gap + 2 + (cell_index < left_count ? 0 : slack), "");
        for (; *text != '\0'; text++)
            fputc(iscntrl((unsigned char)*text) ? '?' : *text, out);
        gap = cell_index < left_count ? slack : 0;
    }
    fputc('\n', out);
}

void table_print_columns(json_t *table, size_t left_count, FILE *out)
{
    size_t count = json_array_size(json_array_get(table, 0));
    int *widths = allocate(count, sizeof(*widths));
    JSON_EACH(row, table)
        for (size_t i = 0; i < count; i++)
            if (width_of(cell_at(row, i)) > widths[i])
                widths[i] = width_of(cell_at(row, i));
    JSON_EACH(row, table)
        print_aligned(row, widths, left_count, out);
    free(widths);
    json_decref(table);
}

static void print_tsv_cell(const char *text, FILE *out)
{
    static const char special[] = "\t\n\r\\";
    if (text[0] != '\0' && strcmp(text, "-") != 0 && strchr("=+-@\"", text[0]) != NULL)
        fputc('\'', out);
    for (; *text != '\0'; text++) {
        const char *found = strchr(special, *text);
        if (found != NULL)
            fprintf(out, "\\%c", "tnr\\"[found - special]);
        else
            fputc(*text, out);
    }
}

void table_print_tsv(json_t *table, FILE *out)
{
    JSON_EACH(row, table)
        JSON_EACH(cell, row) {
            print_tsv_cell(json_string_value(cell), out);
            fputc(cell_index + 1 < json_array_size(row) ? '\t' : '\n', out);
        }
    json_decref(table);
}
