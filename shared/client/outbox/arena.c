#include "client/outbox/arena.h"

#include <stdlib.h>

#include "reactor/mapping.h"

#define ENVELOPE_BLOCKS 2
#define ENVELOPE_BLOCK_BYTES (340 * KIB)

_Static_assert(ENVELOPE_BLOCK_BYTES >= META_BYTES_MAX + PARTS_MAX * sizeof(uint32_t) +
                                           DTYPE_BYTES_MAX + DIMENSIONS_MAX * sizeof(uint64_t) +
                                           2 * (uint64_t)ENVELOPE_ALIGNMENT,
               "any envelope fits");

uint64_t arena_bytes(const struct arena_setup *setup)
{
    return (setup->block_count + setup->reserve_count) * align_up(setup->block_bytes, BLOCK_BYTES) +
           ENVELOPE_BLOCKS * ENVELOPE_BLOCK_BYTES;
}

int arena_create(struct arena **out, const struct arena_setup *setup, struct error *err)
{
    struct core *core = setup->core;
    uint32_t message_blocks = setup->block_count + setup->reserve_count;
    uint32_t count = message_blocks + ENVELOPE_BLOCKS;
    struct arena *arena = calloc(1, sizeof(*arena) + count * sizeof(struct block));
    if (arena == NULL)
        return error_no_memory(err);
    if (core->ops->map(core, &arena->region, arena_bytes(setup),
                       setup->is_shared ? SHARING_NEEDED : SHARING_NONE, err) < 0) {
        free(arena);
        return error_code(err);
    }
    core->ops->warm(core, &arena->region);
    arena->messages.block_bytes = align_up(setup->block_bytes, BLOCK_BYTES);
    arena->envelopes.block_bytes = ENVELOPE_BLOCK_BYTES;
    list_init(&arena->node);
    list_init(&arena->messages.free);
    list_init(&arena->messages.reserve);
    list_init(&arena->messages.aside);
    list_init(&arena->envelopes.free);
    arena->messages.mapper = setup->mapper;
    arena->messages.backings_left = setup->reserve_count;
    arena->block_count = count;
    uint8_t *data = arena->region.base;
    for (uint32_t i = 0; i < count; i++) {
        struct shelf *shelf = i < message_blocks ? &arena->messages : &arena->envelopes;
        bool is_reserve = i >= setup->block_count && i < message_blocks;
        struct block *block = &arena->blocks[i];
        *block = (struct block){ .buffer = { data, &arena->region, 0, setup->on_unused },
                                 .owner = setup->owner,
                                 .shelf = shelf };
        list_append(is_reserve ? &shelf->reserve : &shelf->free, &block->node);
        shelf->count += !is_reserve;
        data += shelf->block_bytes;
    }
    *out = arena;
    return 0;
}

void arena_destroy(struct arena *arena, struct core *core)
{
    list_remove(&arena->node);
    if (core != NULL)
        core->ops->unmap(core, &arena->region);
    else
        mapping_destroy(&arena->region);
    free(arena);
}

bool arena_is_unused(const struct arena *arena)
{
    for (uint32_t i = 0; i < arena->block_count; i++)
        if (!block_is_unused(&arena->blocks[i]))
            return false;
    return true;
}

/* Ends a block's backing, unless a peer has it mapped. Returns whether it has none now. */
static bool end_backing(struct block *block)
{
    struct shelf *shelf = block->shelf;
    if (block->is_backed && !shelf->mapper->is_mapped(&block->buffer, shelf->block_bytes)) {
        block->is_backed = false;
        shelf->backings_left++;
    }
    return !block->is_backed;
}

static void refill_reserve(struct shelf *shelf)
{
    LIST_EACH(block, &shelf->aside, struct block, node) {
        if (end_backing(block)) {
            list_remove(&block->node);
            list_append(shelf->reserve.next, &block->node);
        }
    }
}

bool block_back(struct block *block)
{
    struct shelf *shelf = block->shelf;
    if (block->is_backed)
        return true;
    refill_reserve(shelf);
    block->is_backed = shelf->backings_left > 0;
    shelf->backings_left -= block->is_backed;
    return block->is_backed;
}

/* Returns the block that takes its place. */
static struct block *set_aside(struct block *block)
{
    struct shelf *shelf = block->shelf;
    struct block *other = LIST_FIRST(&shelf->reserve, struct block, node);
    ASSERT(other != NULL);
    list_remove(&other->node);
    list_append(&shelf->aside, &block->node);
    if (shelf->current == block)
        shelf->current = NULL;
    return other;
}

/* The block that came back last is the first to go again, while it is still in the cache. */
void block_recycle(struct block *block)
{
    struct shelf *shelf = block->shelf;
    if (shelf == NULL || !block_is_unused(block))
        return;
    block->used_bytes = 0;
    if (list_is_linked(&block->node))
        return;
    if (!end_backing(block))
        block = set_aside(block);
    if (block != shelf->current)
        list_append(shelf->free.next, &block->node);
}

bool shelf_take(struct shelf *shelf, uint64_t bytes, uint64_t alignment, struct piece *piece)
{
    struct block *block = shelf->current;
    uint64_t offset = block != NULL ? (block->used_bytes + alignment - 1) & -alignment : 0;
    if (block == NULL || offset + bytes > shelf->block_bytes) {
        struct block *full = block;
        shelf->current = NULL;
        if (full != NULL)
            block_recycle(full);
        if ((block = LIST_FIRST(&shelf->free, struct block, node)) == NULL) {
            shelf->current = full;
            return false;
        }
        list_remove(&block->node);
        shelf->current = block;
        offset = 0;
    }
    *piece = (struct piece){ block, offset, bytes };
    block->used_bytes = offset + bytes;
    return true;
}

bool piece_resize(struct piece *piece, uint64_t bytes)
{
    struct block *block = piece->block;
    if (block->shelf == NULL || block->used_bytes != piece->offset + piece->bytes ||
        piece->offset + bytes > block->shelf->block_bytes)
        return false;
    piece->bytes = bytes;
    block->used_bytes = piece->offset + bytes;
    return true;
}

void block_add_loan(struct block *block)
{
    block->shelf->loaned_count += block->loan_count++ == 0;
}

void block_drop_loan(struct block *block)
{
    block->shelf->loaned_count -= --block->loan_count == 0;
    block_recycle(block);
}
