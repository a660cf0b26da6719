#include "weir/run/timeline.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"

static const char *const names[] = { "bytes_sent", "bytes_durable", "bytes_delivered" };

void timeline_add(struct timeline *timeline, struct timeline_point point)
{
    if (timeline->count == timeline->capacity) {
        timeline->capacity = max_u64(64, 2 * timeline->capacity);
        timeline->points = reallocate(timeline->points, timeline->capacity, sizeof(point));
    }
    timeline->points[timeline->count++] = point;
}

void timeline_destroy(struct timeline *timeline)
{
    free(timeline->points);
}

static struct timeline_point interpolate(struct timeline_point before, struct timeline_point after,
                                         uint64_t at_ns)
{
    double instance = (double)(at_ns - before.at_ns) / (double)(after.at_ns - before.at_ns);
    for (enum series i = 0; i < SERIES_COUNT; i++)
        before.bytes[i] += (uint64_t)(instance * (double)(after.bytes[i] - before.bytes[i]));
    before.at_ns = at_ns;
    return before;
}

json_t *timeline_to_json(const struct timeline *timeline, uint64_t start_ns, uint64_t end_ns,
                         uint64_t step_ns)
{
    json_t *steps = json_array();
    struct timeline_point last = timeline->points[timeline->count - 1];
    struct timeline_point known = { .at_ns = start_ns };
    size_t next = 0;
    last.at_ns = end_ns;
    for (struct timeline_point from = known, to; from.at_ns < end_ns; from = to) {
        uint64_t at_ns = min_u64(from.at_ns + step_ns, end_ns);
        for (; next < timeline->count && timeline->points[next].at_ns <= at_ns; next++)
            known = timeline->points[next].at_ns > start_ns ? timeline->points[next] : known;
        bool has_next = next < timeline->count && timeline->points[next].at_ns < end_ns;
        to = at_ns == end_ns ? last
                             : interpolate(known, has_next ? timeline->points[next] : last, at_ns);
        json_t *step = json_pack("{sf sf}", "start_seconds", clock_seconds(from.at_ns - start_ns),
                                 "seconds", clock_seconds(to.at_ns - from.at_ns));
        for (enum series i = 0; i < SERIES_COUNT; i++)
            json_object_set_new(step, names[i], json_count(to.bytes[i] - from.bytes[i]));
        json_array_append_new(steps, step);
    }
    return steps;
}

json_t *timeline_sum(json_t *total, json_t *more)
{
    JSON_EACH(step, total) {
        json_t *other = json_array_get(more, step_index);
        for (enum series i = 0; i < SERIES_COUNT; i++)
            json_object_set_new(
                other, names[i],
                json_count(json_find_count(step, names[i]) + json_find_count(other, names[i])));
    }
    json_decref(total);
    return more;
}
