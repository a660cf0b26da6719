/* How large hop 2's batches are, and how much of the broker's memory one receiver may hold. */
#pragma once

#include "brokerd/strategy.h"
#include "hop/frames.h"

struct feed_plan {
    struct shape shape;
    uint64_t window_bytes; /* payload that may be on its way at once */
    enum batch_source source;
    uint32_t loans_max; /* hop 1's batches that it may hold */
    uint32_t buffers;   /* that the stream's pool needs for those, beyond hop 1's own */
};

/*
 * For a feed that reads only the log. `cover` holds any of the stream's batches, and `total_bytes`
 * is its size or SIZE_UNKNOWN.
 */
struct feed_plan feed_plan_make(struct shape cover, struct shape wanted, uint64_t total_bytes);
/* Adds what it takes to borrow the live batches of a sender. */
void feed_plan_loans(struct feed_plan *plan, struct shape hop1, enum batch_source source,
                     uint64_t total_bytes);
