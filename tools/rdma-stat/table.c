#include "rdma-stat/table.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

void cell_text(char out[CELL_BYTES], const json_t *value)
{
    text_format(out, CELL_BYTES, "%s", json_find_text(value, ""));
}

void cell_count(char out[CELL_BYTES], const json_t *value)
{
    double count = json_number_value(value);
    const char *prefix = " kMGTP";
    while (count >= (*prefix == ' ' ? 100000 : 10000) && prefix[1] != '\0') {
        count /= 1000;
        prefix++;
    }
    text_format(out, CELL_BYTES, "%" PRIu64 "%.*s", (uint64_t)count, *prefix != ' ', prefix);
}

/* "1.50 GiB" becomes "1.50G", and "12.3 ms" "12.3ms". */
static void shorten(char out[CELL_BYTES], const char *text, int unit_length)
{
    int digits = (int)strcspn(text, " ");
    text_format(out, CELL_BYTES, "%.*s%.*s", digits, text, unit_length, text + digits + 1);
}

void cell_size(char out[CELL_BYTES], const json_t *value)
{
    shorten(out, format_size((uint64_t)json_number_value(value)).text, 1);
}

void cell_time(char out[CELL_BYTES], const json_t *value)
{
    shorten(out, format_duration((uint64_t)json_number_value(value)).text, 2);
}

void cell_share(char out[CELL_BYTES], const json_t *value)
{
    text_format(out, CELL_BYTES, "%.0f%%", 100 * json_number_value(value));
}

static int width_of(const struct column *columns, const struct column *column)
{
    int rest = TABLE_WIDTH + 1;
    if (column->width != 0)
        return column->width;
    for (; columns->title != NULL; columns++)
        rest -= abs(columns->width) + 1;
    return -rest;
}

static void append_cell(char line[CELL_BYTES], char text[CELL_BYTES], int width)
{
    size_t room = (size_t)abs(width);
    size_t length = strlen(text);
    for (char *at = text; *at != '\0'; at++)
        *at = isprint((unsigned char)*at) ? *at : '?';
    if (length > room) {
        size_t head = (room - 1) / 2;
        size_t tail = room - 1 - head;
        text[head] = '~';
        memmove(text + head + 1, text + length - tail, tail + 1);
    }
    text_append(line, CELL_BYTES, "%*s ", width, text);
}

static void print_line(const struct column *columns, const json_t *row)
{
    char line[CELL_BYTES] = "";
    for (const struct column *column = columns; column->title != NULL; column++) {
        char text[CELL_BYTES];
        const json_t *value = json_find(row, column->path);
        text_format(text, sizeof(text), "%s", row == NULL ? column->title : "-");
        if (value != NULL && !json_is_null(value))
            column->format(text, value);
        append_cell(line, text, width_of(columns, column));
    }
    size_t length = strlen(line);
    while (length > 0 && line[length - 1] == ' ')
        length--;
    printf("%.*s\n", (int)length, line);
}

void table_print_heading(const struct column *columns)
{
    print_line(columns, NULL);
}

void table_print_row(const struct column *columns, const json_t *row)
{
    print_line(columns, row);
}
