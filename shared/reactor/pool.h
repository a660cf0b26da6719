/*
 * A pool of equal buffers, mapped when a stream or receiver is admitted. Each buffer has a tag:
 * zeroed bookkeeping space that lives outside the region, since a peer can read all of that.
 */
#pragma once

#include "reactor/core.h"

#define POOL_REGIONS_MAX 96

struct pool_layout {
    uint64_t buffer_bytes; /* may be 0, for tags alone */
    uint64_t tag_bytes;
    enum sharing sharing;
    bool may_idle; /* so it is warmed only once two of its buffers are in use together */
};

struct pool_slot;
struct pool_slab;

struct pool {
    struct core *core; /* set it to NULL for a pool that outlives its core */
    struct pool_layout layout;
    /* Called when a buffer has lost its last reference and is back in the pool. May be NULL. */
    void (*on_return)(struct pool *pool, struct buffer *buffer);
    struct pool_slab *slabs;
    struct pool_slot *spare;
    uint32_t count;
    uint32_t spare_count;
    const struct region *regions[POOL_REGIONS_MAX];
    uint32_t region_count;
    bool is_cold;
};

void pool_init(struct pool *pool, struct core *core, struct pool_layout layout);
/* Adds `count` buffers in one new region. */
int pool_grow(struct pool *pool, uint32_t count, struct error *err);
/* The same in memory that stays the caller's, and is large enough. */
int pool_grow_in(struct pool *pool, uint32_t count, uint8_t *memory, struct error *err);
/* Every buffer must be back. The pool may grow again afterwards. */
void pool_empty(struct pool *pool);

/* The buffer that came back last, while it is still in the cache; or NULL. */
struct buffer *pool_take(struct pool *pool);
void *pool_tag(struct buffer *buffer);

/*
 * Gives the pages of spare buffers back to the host, a few buffers in each call. Returns whether
 * there are more. No device may have the pool registered.
 */
bool pool_rest(struct pool *pool);

/* The memory that `count` buffers and their tags take. */
uint64_t pool_cost(struct pool_layout layout, uint64_t count);
