/* The figures of a result that can be required, ranked by and put in a table. */
#pragma once

#include "base/json.h"
#include "base/units.h"

enum unit {
    UNIT_BYTES,
    UNIT_BYTES_PER_SECOND,
    UNIT_NANOSECONDS,
    UNIT_SECONDS,
    UNIT_PER_SECOND,
};

struct metric {
    const char *name;
    const char *path;   /* in a result */
    const char *column; /* in TSV and in a sweep's JSON */
    enum unit unit;
};

extern const struct metric metrics[];
extern const size_t metric_count;
/* Those after these are a mix's alone. */
extern const size_t stream_metric_count;
/* What `weir sweep --max-rate` finds. No single run has it. */
extern const struct metric metric_rate;

int metric_find(const struct metric **metric, const char *name, struct error *err);
const struct metric *metric_named(const char *name);

static inline bool metric_is_better_high(const struct metric *metric)
{
    return metric->unit == UNIT_BYTES_PER_SECOND || metric->unit == UNIT_PER_SECOND;
}

/* { COLUMN: a number or null }, without those of a mix unless it is one. */
json_t *metrics_of(const json_t *result);

struct quantity unit_format(enum unit unit, double value);
/* "-" for what is no number. */
struct quantity unit_format_json(enum unit unit, const json_t *value);

/* A condition such as "p99<=20ms". */
struct requirement {
    const char *text;
    const struct metric *metric;
    bool is_floor;
    bool is_strict;
    double limit;
};

typedef int metric_finder_fn(const struct metric **metric, const char *name, struct error *err);

int requirement_parse(struct requirement *requirement, const char *text, metric_finder_fn *find,
                      struct error *err);
/* Takes metrics_of(). A figure that was not measured meets nothing. */
bool requirement_is_met(const struct requirement *requirement, const json_t *figures);
