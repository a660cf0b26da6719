/*
 * Maintenance loads the stored streams that no peer is using: each once at the start, to recover
 * it, and again whenever a segment of it comes of age, or its note of the clocks is due.
 */
#pragma once

#include "brokerd/stream/stream.h"

struct maintenance {
    struct streams *streams;
    struct list visits; /* the earliest first */
    struct timer timer;
    bool has_listed;
    /* The helper owns these while it lists the log folder. */
    struct job job;
    bool is_listing;
    int listing_status;
    struct list found;
};

void maintenance_init(struct maintenance *maintenance, struct streams *streams);
void maintenance_destroy(struct maintenance *maintenance);
void maintenance_pump(struct maintenance *maintenance);
/* Replaces any later visit to that stream. */
void maintenance_schedule(struct maintenance *maintenance, const char *name, uint64_t delay_ns);
