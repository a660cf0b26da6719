/*
 * The simulated transport can map, as shm does. A pool's memory outlasts its owner while a peer has
 * it mapped, and nothing stops the owner from writing there: a buffer that is reused too soon shows
 * as wrong bytes.
 */
#include "daemon/allocate.h"
#include "sim/sim.h"

struct sim_pool {
    struct peer_pool pool;
    struct list node;
    uint64_t domain;
    bool is_orphan; /* its owner has unmapped it */
};

struct sim_range {
    struct mapped_range range;
    struct list node;
};

static struct list pools = { &pools, &pools };
static struct list ranges = { &ranges, &ranges };

bool sim_maps_adopt(const struct region *region)
{
    bool is_mapped = false;
    LIST_EACH(pool, &pools, struct sim_pool, node)
        if (pool->pool.region.base == region->base)
            is_mapped = pool->is_orphan = true;
    return is_mapped;
}

static void on_pool_unused(struct buffer *buffer)
{
    struct sim_pool *pool = OWNER_OF(buffer, struct sim_pool, pool.buffer);
    list_remove(&pool->node);
    if (pool->is_orphan && !sim_maps_adopt(&pool->pool.region))
        free(pool->pool.region.base);
    free(pool);
}

static void on_range_unused(struct buffer *buffer)
{
    struct sim_range *range = OWNER_OF(buffer, struct sim_range, range.buffer);
    list_remove(&range->node);
    buffer_drop(&range->range.pool->buffer);
    free(range);
}

static struct peer_pool *pool_for(uint64_t domain, const struct region *region)
{
    bool is_orphan = false;
    LIST_EACH(pool, &pools, struct sim_pool, node) {
        if (pool->pool.region.base != region->base)
            continue;
        if (pool->domain == domain && !pool->pool.is_withdrawn)
            return &pool->pool;
        is_orphan |= pool->is_orphan;
    }
    struct sim_pool *pool = allocate(1, sizeof(*pool));
    pool->pool.region = (struct region){ region->base, region->bytes, -1, .is_foreign = true };
    pool->pool.buffer = (struct buffer){ region->base, &pool->pool.region, 1, on_pool_unused };
    pool->domain = domain;
    pool->is_orphan = is_orphan;
    list_append(&pools, &pool->node);
    return &pool->pool;
}

struct mapped_range *sim_maps_add(uint64_t domain, const struct region *region, uint64_t offset,
                                  uint64_t bytes)
{
    struct peer_pool *pool = pool_for(domain, region);
    struct sim_range *range = allocate(1, sizeof(*range));
    buffer_hold(&pool->buffer);
    range->range = (struct mapped_range){
        { region->base + offset, &pool->region, 1, on_range_unused }, pool, bytes
    };
    list_append(&ranges, &range->node);
    return &range->range;
}

void sim_maps_withdraw(uint64_t domain)
{
    LIST_EACH(pool, &pools, struct sim_pool, node) {
        if (pool->domain == domain && !pool->pool.is_withdrawn) {
            pool->pool.is_withdrawn = true;
            buffer_drop(&pool->pool.buffer);
        }
    }
}

bool sim_is_mapped(const struct buffer *buffer, uint64_t bytes)
{
    LIST_EACH(range, &ranges, struct sim_range, node)
        if ((uintptr_t)range->range.buffer.data - (uintptr_t)buffer->data < bytes)
            return true;
    return false;
}

bool sim_maps_are_gone(void)
{
    return list_is_empty(&pools);
}
