/* A plot of lines or dots, as inline SVG. */
#pragma once

#include <stdio.h>

#include "base/json.h"

enum scale {
    SCALE_SECONDS,
    SCALE_RATE,       /* bytes a second */
    SCALE_LATENCY,    /* nanoseconds, logarithmic */
    SCALE_PERCENTILE, /* the fraction of samples that are above, with a step for each nine */
};

struct chart {
    const char *x_title;
    enum scale x_scale;
    const char *y_title;
    enum scale y_scale;
    json_t *lines; /* [{ "name", "points": [[X, Y]] }] */
    bool has_dots; /* each is one point, and is numbered instead of being in a legend */
};

/* Returns the line's points, to add to. */
json_t *chart_add_line(struct chart *chart, const char *name);
void chart_add_point(json_t *points, double x, double y);
/* Releases the lines. */
void chart_print(struct chart *chart, FILE *out);
