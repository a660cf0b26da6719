/* This is a follower's inlet: it pulls the primary's batches, and appends each to the log. */
#pragma once

#include "brokerd/replica/replica.h"

struct copy_in {
    struct replica *replica; /* NULL until it has started */
    struct shape shape;
    struct pool pool;
    uint64_t charged_bytes;
    struct pin pin;
    struct inlet inlet;
    bool is_attached;
    struct list batches; /* from their offer until they are written */
};

int copy_in_start(struct copy_in *copy, struct replica *replica, struct link *link,
                  struct shape shape, struct error *err);
/* Gives credit once the log is open, and acknowledges what that has synced. */
void copy_in_pump(struct copy_in *copy, struct link *link);
/* For a link that has closed. */
void copy_in_on_closed(struct copy_in *copy);
/* Call it from then on, until it returns true. */
bool copy_in_stop(struct copy_in *copy);

static inline bool copy_in_has_started(const struct copy_in *copy)
{
    return copy->replica != NULL;
}
