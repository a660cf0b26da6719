/* How large hop 2's batches are, and how much of the broker's memory one receiver may hold. */
#pragma once

#include "brokerd/common/strategy.h"
#include "hop/frames.h"

struct feed_sizing {
    struct shape shape;
    uint64_t window_bytes; /* payload that may be on its way at once */
    enum batch_source source;
    uint32_t references_max; /* hop 1's batches that it may hold */
    uint32_t buffers;        /* that the stream's pool needs for those, beyond hop 1's own */
};

/*
 * For a feed that reads only the log. `cover` holds any of the stream's batches, and `total_bytes`
 * is its size or SIZE_UNKNOWN.
 */
struct feed_sizing sizing_make(struct shape cover, struct shape wanted, uint64_t total_bytes);
/* Adds what it takes to hold references to a sender's live batches. */
void sizing_add_live(struct feed_sizing *sizing, struct shape hop1, enum batch_source source,
                     uint64_t total_bytes);
