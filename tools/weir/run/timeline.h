/* A run's progress over time, from the polls that were made along the way. */
#pragma once

#include "base/json.h"

enum series {
    SERIES_SENT,
    SERIES_DURABLE,
    SERIES_DELIVERED,
    SERIES_COUNT,
};

struct timeline_point {
    uint64_t at_ns;
    uint64_t bytes[SERIES_COUNT];
};

struct timeline {
    struct timeline_point *points;
    size_t count;
    size_t capacity;
};

void timeline_add(struct timeline *timeline, struct timeline_point point);
void timeline_destroy(struct timeline *timeline);

/*
 * The bytes of each step between two times, as [{ "start_seconds", "seconds", "bytes_sent",
 * "bytes_durable", "bytes_delivered" }]. They add up to those of the last moment.
 */
json_t *timeline_to_json(const struct timeline *timeline, uint64_t start_ns, uint64_t end_ns,
                         uint64_t step_ns);
/* Adds up two of those with the same steps, and takes over both. The first may be NULL. */
json_t *timeline_sum(json_t *total, json_t *more);
