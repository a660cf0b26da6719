/*
 * Only a primary dials, and it leads no stream that nobody is using. So a follower that finds its
 * log damaged or partial on loading it asks the primary, once, how the stream stands. That has the
 * primary take it up, as any request does.
 */
#pragma once

#include "brokerd/replica/replica.h"

struct summons {
    struct replica *replica;
    bool is_needless; /* after the first turn */
    struct rail_plan plan;
    struct link *link;
};

/* The store must be loaded. */
void summons_pump(struct summons *summons, bool has_primary);
