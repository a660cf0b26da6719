/* How large hop 2's batches are, and how much of the broker's memory one receiver may hold. */
#pragma once

#include "brokerd/strategy.h"
#include "hop/frames.h"

struct feed_plan {
    struct shape shape;
    uint64_t window_bytes; /* payload that may be on its way at once */
    uint32_t loans_max;    /* hop 1's batches that it may hold */
    uint32_t buffers;      /* that the stream's pool needs for those, beyond hop 1's own */
};

/* `total_bytes` is the stream's size, or SIZE_UNKNOWN. */
struct feed_plan feed_plan_make(struct shape hop1, struct shape wanted, enum batch_source source,
                                uint64_t total_bytes);
