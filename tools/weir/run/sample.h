/* What a pipeline's daemons have counted up to one moment, added up for each role. */
#pragma once

#include "base/json.h"
#include "stats/counters.h"

struct role_sample {
    uint64_t values[COUNTER_COUNT];
    struct histogram histograms[HISTOGRAM_COUNT];
    uint64_t cpu_ns;  /* of all threads */
    uint64_t busy_ns; /* of the busiest core */
};

struct sample {
    uint64_t at_ns;
    struct role_sample roles[ROLE_COUNT];
};

/* Takes a daemon's entry in a detailed poll. */
void sample_add_daemon(struct sample *sample, enum role role, const json_t *daemon);
/* What has happened between two samples. Gauges keep their later value. The caller frees it. */
struct sample *sample_between(const struct sample *earlier, const struct sample *later);

static inline uint64_t sample_value(const struct sample *sample, enum role role,
                                    enum counter counter)
{
    return sample->roles[role].values[counter];
}

/* The bytes that a role has done its part for. A receiver has not for those that it skipped. */
static inline uint64_t sample_moved(const struct sample *sample, enum role role)
{
    static const enum counter counters[] = { COUNTER_bytes_sent, COUNTER_bytes_durable,
                                             COUNTER_bytes_delivered };
    return sample_value(sample, role, counters[role]);
}

static inline const struct histogram *sample_histogram(const struct sample *sample, enum role role,
                                                       enum histogram_id id)
{
    return &sample->roles[role].histograms[id];
}
