/* A run's progress over time, from the polls that were made along the way. */
#pragma once

#include "base/json.h"

enum track {
    TRACK_SENT,
    TRACK_DURABLE,
    TRACK_DELIVERED,
    TRACK_COUNT,
};

struct moment {
    uint64_t at_ns;
    uint64_t bytes[TRACK_COUNT];
};

struct timeline {
    struct moment *moments;
    size_t count;
    size_t capacity;
};

void timeline_add(struct timeline *timeline, struct moment moment);
void timeline_destroy(struct timeline *timeline);

/*
 * The bytes of each step between two times, as [{ "start_seconds", "seconds", "bytes_sent",
 * "bytes_durable", "bytes_delivered" }]. They add up to those of the last moment.
 */
json_t *timeline_to_json(const struct timeline *timeline, uint64_t start_ns, uint64_t end_ns,
                         uint64_t step_ns);
/* Adds up two of those with the same steps, and takes over both. The first may be NULL. */
json_t *timeline_sum(json_t *total, json_t *more);
