/* A table is a table of text: a JSON array of rows, each an array of strings. */
#pragma once

#include <stdio.h>

#include "weir/run/metric.h"

json_t *table_add_row(json_t *table);
void row_add(json_t *row, const char *format, ...) PRINTF_LIKE(2, 3);
/* A number in full, a string as it is, and null as nothing. */
void row_add_value(json_t *row, const json_t *value);
/* Rounded for reading, or "-" for what is no number. */
void row_add_figure(json_t *row, enum unit unit, const json_t *value);
void table_add_fact(json_t *table, const char *label, const char *format, ...) PRINTF_LIKE(3, 4);

/* Each takes over the table. */
void table_print_facts(json_t *table, const char *title, FILE *out);
/* The first row is the heading. Columns after the first `left_count` align to the right. */
void table_print_columns(json_t *table, size_t left_count, FILE *out);
/* Tabs, line ends and backslashes are escaped, and ' goes before what a spreadsheet would run. */
void table_print_tsv(json_t *table, FILE *out);
