/*
 * A feed passes a sender's pool on to its receiver, so that batches which the broker has mapped
 * reach that with no copy in between. It passes on one pool at a time, and takes it back once the
 * sender has gone, so that a receiver which outlasts many senders keeps none of their memory.
 */
#pragma once

#include "hop/inlet.h"
#include "hop/outlet.h"

struct sender_pool {
    struct peer_pool *pool;  /* or NULL */
    uint64_t until_position; /* of the last batch that was offered from it */
};

/* Returns whether the outlet can offer a mapped batch from where it lies. */
bool sender_pool_admit(struct sender_pool *passed, const struct outlet *outlet,
                       const struct intake *intake);
/* Takes the pool back if it is of no more use. */
void sender_pool_follow(struct sender_pool *passed, struct outlet *outlet);
/* For when the outlet no longer exports it. */
void sender_pool_drop(struct sender_pool *passed);
