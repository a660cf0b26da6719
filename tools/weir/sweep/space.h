/* The settings that a sweep may try: axes, each a list of choices. A point takes one from each. */
#pragma once

#include "base/error.h"
#include "base/json.h"

#define AXES_MAX 32
#define CHOICES_MAX 256
#define POINTS_MAX 10000

struct point {
    uint8_t choices[AXES_MAX];
};

/* A space is [{ "title", "choices": [{ "label", "settings": { KEY: TEXT } }] }]. */

int space_add(json_t *space, const char *title, json_t *choices, struct error *err);
/* Takes KEY=a,b,c. A value with a comma goes in double quotes. */
int space_add_axis(json_t *space, const char *text, struct error *err);
/* Every ack timing with every strategy that heeds it, and passthrough with and without a log. */
int space_add_strategies(json_t *space, struct error *err);

size_t space_axis_size(const json_t *space, size_t axis);
double space_size(const json_t *space);
/* The keys that it sets, as an array. */
json_t *space_keys(const json_t *space);
/* Moves on through the grid, and returns false after its last point. */
bool space_step(const json_t *space, struct point *point);
/* { "name", "choices": [LABEL], "settings" } */
json_t *space_describe(const json_t *space, struct point point);
