/* What pulling over one link needs: the peer's descriptors, and our own pool exposed for landing.
 */
#pragma once

#include "hop/link.h"
#include "reactor/pool.h"

struct imports {
    struct link *link; /* NULL while closed */
    const struct pool *pool;
    struct task *wake; /* deferred when something that was missing may have come */
    struct region_frame *regions;
    uint32_t region_capacity;
    struct exposure *landings[POOL_REGIONS_MAX];
    uint32_t landing_count;
};

void imports_open(struct imports *imports, struct link *link, const struct pool *pool,
                  struct task *wake);
/* For when the link has closed. */
void imports_close(struct imports *imports);

int imports_on_region(struct imports *imports, const struct frame *frame, struct error *err);

/* Exposes any new region of the pool. Returns whether all of them are ready. */
bool imports_prepare(struct imports *imports);

/*
 * Sets a pull's source and destination, for bytes of `locator` that land in `buffer`. Gives -EAGAIN
 * while either end is not ready, and an error for a locator that never will be.
 */
int imports_aim(struct imports *imports, const struct locator *locator, const struct buffer *buffer,
                struct pull *pull, struct error *err);
