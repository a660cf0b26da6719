/* A side is one half of a comparison: all the results in one file, which are repeats of one
 * another. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/moment.h"

struct side {
    json_t *name;
    enum side_kind {
        SIDE_EMPTY,
        SIDE_RUNS,
        SIDE_SWEEPS,
        SIDE_RATES, /* sweeps with --max-rate */
    } kind;
    /*
     * { SETTINGS: { "name", "failure", "values": { COLUMN: [a number, or null] } } }. Runs make one
     * point, whose name is empty.
     */
    json_t *points;
    json_t *facts; /* see facts_add() */
    json_t *seen;  /* the digests of its results */
    size_t result_count;
    size_t copy_count; /* results that were there twice, and count once */
    /* Both are empty if no result has a date. */
    struct time_text first_date;
    struct time_text last_date;
    bool lacks_settings;
    bool lacks_values; /* a sweep kept only the least, the median and the most of its repeats */
};

/* `path` may also be a sweep's folder. The side needs destroying either way. */
int side_load(struct side *side, const char *path, struct error *err);
void side_destroy(struct side *side);
