/*
 * Maintenance loads the stored streams that no peer is using: each once at the start, and again
 * whenever retention has something to do there. The inventory says which is next, and any core may
 * take it.
 */
#pragma once

#include "brokerd/stream/stream.h"

struct maintenance {
    struct streams *streams;
    struct timer timer;
    struct retention_conf retention; /* that the visits were planned for */
    bool has_listed;
    /* The helper owns these while it lists the log folder. */
    struct job job;
    bool is_listing;
    int listing_status;
};

void maintenance_init(struct maintenance *maintenance, struct streams *streams);
void maintenance_destroy(struct maintenance *maintenance);
/* If broker.retention has changed since the last call, it looks at every stream again. */
void maintenance_pump(struct maintenance *maintenance);
