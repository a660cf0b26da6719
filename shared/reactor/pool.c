#include "reactor/pool.h"

#include <stdlib.h>

#include "reactor/mapping.h"

#define REST_SLICE_BYTES (4 * MIB)

struct pool_slot {
    struct buffer buffer;
    struct pool *pool;
    struct pool_slot *next_spare;
    bool is_resting;
    max_align_t tag[];
};

struct pool_slab {
    struct pool_slab *next;
    struct region region;
    bool is_borrowed;
    max_align_t slots[];
};

static uint64_t slot_bytes(struct pool_layout layout)
{
    return sizeof(struct pool_slot) + align_up(layout.tag_bytes, sizeof(max_align_t));
}

uint64_t pool_cost(struct pool_layout layout, uint64_t count)
{
    return count * (align_up(layout.buffer_bytes, BLOCK_BYTES) + slot_bytes(layout));
}

static void put(struct pool *pool, struct pool_slot *slot)
{
    slot->next_spare = pool->spare;
    pool->spare = slot;
    pool->spare_count++;
}

static void on_unused(struct buffer *buffer)
{
    struct pool_slot *slot = OWNER_OF(buffer, struct pool_slot, buffer);
    put(slot->pool, slot);
    if (slot->pool->on_return != NULL)
        slot->pool->on_return(slot->pool, buffer);
}

void pool_init(struct pool *pool, struct core *core, struct pool_layout layout)
{
    *pool = (struct pool){ .core = core, .layout = layout };
}

static uint64_t stride_of(const struct pool *pool)
{
    return align_up(pool->layout.buffer_bytes, BLOCK_BYTES);
}

static void unmap(const struct pool *pool, struct region *region)
{
    if (region->base != NULL && pool->core != NULL)
        pool->core->ops->unmap(pool->core, region);
    else if (region->base != NULL)
        mapping_destroy(region);
}

static int add_slab(struct pool *pool, uint32_t count, struct region region, struct error *err)
{
    uint64_t stride = stride_of(pool);
    if (pool->region_count == POOL_REGIONS_MAX)
        return error_set(err, -ERROR_SHORTAGE, "a pool cannot grow more than %d times",
                         POOL_REGIONS_MAX);
    struct pool_slab *slab = calloc(1, sizeof(*slab) + count * slot_bytes(pool->layout));
    if (slab == NULL)
        return error_no_memory(err);
    slab->region = region;
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->count += count;
    if (stride > 0)
        pool->regions[pool->region_count++] = &slab->region;
    for (uint32_t i = count; i-- > 0;) {
        struct pool_slot *slot = (void *)((char *)slab->slots + i * slot_bytes(pool->layout));
        slot->pool = pool;
        slot->buffer = (struct buffer){
            .data = stride > 0 ? region.base + i * stride : NULL,
            .region = &slab->region,
            .on_unused = on_unused,
        };
        put(pool, slot);
    }
    return 0;
}

int pool_grow(struct pool *pool, uint32_t count, struct error *err)
{
    struct region region = { .fd = -1 };
    uint64_t bytes = stride_of(pool) * count;
    if (bytes > 0 &&
        pool->core->ops->map(pool->core, &region, bytes, pool->layout.sharing, err) < 0)
        return error_code(err);
    if (add_slab(pool, count, region, err) < 0) {
        unmap(pool, &region);
        return error_code(err);
    }
    pool->is_cold = pool->layout.may_idle;
    if (bytes > 0 && !pool->is_cold)
        pool->core->ops->warm(pool->core, &region);
    return 0;
}

int pool_grow_in(struct pool *pool, uint32_t count, uint8_t *memory, struct error *err)
{
    if (add_slab(pool, count, (struct region){ memory, stride_of(pool) * count, .fd = -1 }, err) <
        0)
        return error_code(err);
    pool->slabs->is_borrowed = true;
    return 0;
}

void pool_empty(struct pool *pool)
{
    ASSERT(pool->spare_count == pool->count);
    while (pool->slabs != NULL) {
        struct pool_slab *slab = pool->slabs;
        pool->slabs = slab->next;
        if (!slab->is_borrowed)
            unmap(pool, &slab->region);
        free(slab);
    }
    pool->spare = NULL;
    pool->count = 0;
    pool->spare_count = 0;
    pool->region_count = 0;
}

static void warm(struct pool *pool)
{
    pool->is_cold = false;
    for (struct pool_slot *slot = pool->spare; slot != NULL; slot = slot->next_spare)
        slot->is_resting = false;
    for (uint32_t i = 0; i < pool->region_count; i++)
        pool->core->ops->warm(pool->core, pool->regions[i]);
}

bool pool_rest(struct pool *pool)
{
    uint64_t bytes = 0;
    pool->is_cold = pool->layout.may_idle;
    for (struct pool_slot *slot = pool->spare; slot != NULL && stride_of(pool) > 0;
         slot = slot->next_spare) {
        const struct buffer *buffer = &slot->buffer;
        if (slot->is_resting)
            continue;
        if (bytes >= REST_SLICE_BYTES)
            return true;
        pool->core->ops->discard(pool->core, buffer->region,
                                 (uint64_t)(buffer->data - buffer->region->base), stride_of(pool));
        slot->is_resting = true;
        bytes += stride_of(pool);
    }
    return false;
}

struct buffer *pool_take(struct pool *pool)
{
    struct pool_slot *slot = pool->spare;
    if (slot == NULL)
        return NULL;
    pool->spare = slot->next_spare;
    pool->spare_count--;
    slot->buffer.references = 1;
    slot->is_resting = false;
    if (pool->is_cold && pool->count - pool->spare_count > 1)
        warm(pool);
    return &slot->buffer;
}

void *pool_tag(struct buffer *buffer)
{
    return OWNER_OF(buffer, struct pool_slot, buffer)->tag;
}
