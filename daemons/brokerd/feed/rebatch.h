/*
 * A rebatcher makes hop 2's batches, and offers them. Whole messages are split off or gathered from
 * the fetcher's batches. A short batch goes out rather than wait. No payload is copied, but for one
 * in the sender's pool that this receiver cannot be given.
 */
#pragma once

#include "brokerd/feed/fetcher.h"
#include "brokerd/feed/sender_pool.h"
#include "hop/outlet.h"

struct rebatcher {
    struct fetcher *fetcher;
    struct outlet outlet;
    struct pool offers;
    struct sender_pool sender_pool;
    bool is_verified; /* the stream has the mark that the receiver started from */
    /* It offers nothing from either on. The position is set once a batch has that time. */
    uint64_t until_position;
    uint64_t until_ns;

    /* How much of the fetcher's present batch is used. */
    uint32_t used_messages;
    struct batch_cursor cursor; /* in its extents, or in its sender's locators */
};

uint64_t rebatcher_cost(const struct shape *shape);
/* Makes its pool. Destroy it on an error too. */
int rebatcher_init(struct rebatcher *rebatcher, struct fetcher *fetcher, struct error *err);
void rebatcher_start(struct rebatcher *rebatcher, enum transfer_mode mode, struct mark start);
/* Its link must have closed. */
void rebatcher_destroy(struct rebatcher *rebatcher);

/* Offers as much as there is credit for. */
int rebatcher_pump(struct rebatcher *rebatcher, struct error *err);
/* Goes on from a later mark. `record` is where the log has it, or NULL. */
void rebatcher_skip(struct rebatcher *rebatcher, struct mark to, const struct log_address *record);
/* Checks that what the receiver has been offered ends at the stream's own mark there. */
int rebatcher_verify(struct rebatcher *rebatcher, struct mark mark, struct error *err);
