/*
 * The timings of a stream's latest batches, which outlast the batches themselves. The log holds
 * none of these, so a receiver that is further behind than these reach gets no end-to-end latency.
 */
#pragma once

#include "base/util.h"

struct stamp {
    uint64_t position;       /* of the batch's first message */
    uint64_t born_ns;        /* as its sender gave it */
    uint64_t forwardable_ns; /* when receivers could first have had it */
};

struct stamps {
    struct stamp *ring;
    uint64_t capacity; /* a power of two */
    uint64_t first;
    uint64_t end;
};

void stamps_init(struct stamps *stamps, uint32_t window);
void stamps_destroy(struct stamps *stamps);
/* It replaces any that are not before it, which a lost sender has left. */
void stamps_add(struct stamps *stamps, struct stamp stamp);
/* That of the batch which holds a position, or NULL. */
const struct stamp *stamps_find(const struct stamps *stamps, uint64_t position);
