/* Imports are what one rail needs to pull: the peer's descriptors, and our pool's exposures. */
#pragma once

#include "hop/frames.h"
#include "reactor/pool.h"

struct imports {
    struct channel *channel; /* in the rail's domain */
    const struct transport *transport;
    struct task *wake; /* deferred when something that was missing may have come */
    struct region_frame *regions;
    uint32_t region_capacity;
    struct exposure *landings[POOL_REGIONS_MAX];
    uint32_t landing_count;
};

void imports_open(struct imports *imports, struct channel *channel, struct task *wake);
/* For when the rail's channels have closed. */
void imports_close(struct imports *imports);

int imports_on_region(struct imports *imports, const struct frame *frame, struct error *err);

/* Exposes any new region of the pool. Returns whether all of them are ready. */
bool imports_prepare(struct imports *imports, const struct pool *pool);

/*
 * Sets a pull's source and destination, for bytes of `locator` that land in a buffer of the pool.
 * Gives -EAGAIN while either end is not ready, and an error for a locator that never will be.
 */
int imports_aim(struct imports *imports, const struct locator *locator, const struct pool *pool,
                const struct buffer *buffer, struct pull *pull, struct error *err);
/* For a transport that maps. Gives NULL if the bytes have to be pulled. */
struct mapped_range *imports_map(struct imports *imports, const struct locator *locator);
