/* The part of a run that is measured: from its first offer, or the end of its warm-up, to its end. */
#pragma once

#include "conf/conf.h"
#include "weir/run/sample.h"

struct span {
    const struct conf *conf;
    struct sample *counts;
    uint64_t start_ns;
    uint64_t ns;
    uint64_t role_ns[ROLE_COUNT]; /* until each had done its part */
    uint64_t bytes;               /* that became both durable and delivered */
    uint64_t streams;
};

/* Without a warm-up, `warm` is all zeros. */
void span_init(struct span *span, const struct conf *conf, const struct sample *warm,
               const struct sample *last);
void span_destroy(struct span *span);

/* In bytes a second. */
double span_throughput(const struct span *span);
/* Each stage's mean time for one batch, in nanoseconds. One that no batch went through is null. */
json_t *span_stages(const struct span *span);
json_t *span_cpu(const struct span *span);
