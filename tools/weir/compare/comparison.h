/* This file compares the figures of two sides, and says what that shows. */
#pragma once

#include "weir/compare/side.h"
#include "weir/run/metric.h"

#define COMPARISON_SCHEMA 1
#define COMPARISON_RISK 0.05 /* of any false alarm, however many figures there are */
#define NO_LIMIT (-1.0)

struct question {
    uint64_t figures; /* a bit for each of `metrics`; 0 for the usual ones */
    double limit;     /* the largest change for the worse that is no regression, or NO_LIMIT */
};

/*
 * { "schema", "ok", "version", "date", "command", "build", "a", "b", "confidence",
 * "max_regression", "figures", "differences", "warnings", "verdict" }.
 * docs/comparing.md describes them. It fails if the two have nothing to compare.
 */
int comparison_make(json_t **result, const struct side *a, const struct side *b,
                    const struct question *question, struct error *err);
