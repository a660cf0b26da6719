/* Tables of 80 columns, whose rows are JSON objects. */
#pragma once

#include "base/json.h"

#define TABLE_WIDTH 80
#define CELL_BYTES 256

/* It is not called for a value that is missing or null, which shows as "-". */
typedef void cell_fn(char out[CELL_BYTES], const json_t *value);

/* A table's columns end with one that has no title. */
struct column {
    const char *title;
    int width; /* negative for left-aligned; 0 for the one that takes the rest */
    const char *path;
    cell_fn *format;
};

cell_fn cell_text, cell_count, cell_size, cell_time, cell_share;

void table_print_heading(const struct column *columns);
/* A text that is too long loses its middle. */
void table_print_row(const struct column *columns, const json_t *row);
