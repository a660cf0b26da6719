/* How a sweep's points compare, and its result. */
#pragma once

#include "weir/sweep/sweep.h"

struct score {
    enum score_status {
        SCORE_OK,
        SCORE_MISSED, /* a requirement, in any repeat */
        SCORE_PENDING,
        SCORE_FAILED,
        SCORE_SKIPPED,
    } status;
    double cost;         /* the median of what is ranked by, such that lower is better */
    const json_t *trial; /* the one to blame, or else the first */
};

struct score score_of(const struct sweep *sweep, const struct candidate *candidate);
/* Negative if the first is better. */
int score_compare(struct score one, struct score other);

/*
 * { "schema", "ok", "version", "ranked_by", "requirements", "repeats", "grid_points", "axes",
 * "keys", "hosts", "transport", "warnings", "best", "verdict", "points", "date", "command",
 * "build", "config", "duration_ns", "warmup_ns" }. The points are in order of merit, each as {
 * "name", "choices", "settings", "status", "reason", "rank", "runs", "bottleneck", "figures": {
 * COLUMN: { "median", "min", "max", "values" } } }. "best" is the winner's settings, or null.
 */
json_t *results_to_json(const struct sweep *sweep, bool is_complete);
/* A sentence on how one of its "points" can lose acknowledged data, or NULL if it cannot. */
const char *results_risk(const json_t *point);
