/*
 * An arena is one mapping that messages are put into, back to back. It is cut into blocks, and a
 * block is used again once the program, the backlog and the sender have all let go of it. Two small
 * blocks at its end take the envelopes that find no room behind their payload.
 *
 * It has its own reserve, of the size and for the reason that client/sender/reserve.h gives. A
 * block that a peer still has mapped when all here have let go of it changes places with one of
 * those.
 *
 * The caller serialises all calls.
 */
#pragma once

#include "base/envelope.h"
#include "transport/transport.h"

struct block {
    struct buffer buffer; /* its references are the sender's, and only the core touches them */
    void *owner;
    struct list node;    /* in its shelf while it is not in use */
    struct shelf *shelf; /* NULL for the program's own memory */
    uint64_t used_bytes;
    uint32_t loan_count;
    uint32_t piece_count;
    bool is_in_flight; /* the sender has a reference */
    bool is_backed;    /* by the reserve, so peers may have mapped it */
};

/* Equal blocks. */
struct shelf {
    uint64_t block_bytes;
    uint32_t count;
    uint32_t loaned_count; /* that have a loan */
    struct block *current; /* being filled, or NULL */
    struct list free;

    const struct transport *mapper;
    struct list reserve;
    struct list aside;
    uint32_t backings_left;
};

struct arena {
    struct list node;
    struct region region;
    struct shelf messages;
    struct shelf envelopes;
    uint32_t block_count; /* of every kind */
    struct block blocks[];
};

/* Some bytes of a block. */
struct piece {
    struct block *block;
    uint64_t offset;
    uint64_t bytes;
};

struct arena_setup {
    struct core *core;
    uint64_t block_bytes;
    uint32_t block_count;
    uint32_t reserve_count;
    const struct transport *mapper; /* for a reserve */
    bool is_shared;
    void (*on_unused)(struct buffer *buffer); /* the sender has let go of a block */
    void *owner;
};

uint64_t arena_bytes(const struct arena_setup *setup);
int arena_create(struct arena **out, const struct arena_setup *setup, struct error *err);
/* `core` is NULL once that is gone. */
void arena_destroy(struct arena *arena, struct core *core);
bool arena_is_unused(const struct arena *arena);

/* Finds room that starts on a multiple of `alignment`. Returns false if there is none now. */
bool shelf_take(struct shelf *shelf, uint64_t bytes, uint64_t alignment, struct piece *piece);

/* Makes a piece longer or shorter, if it is the last of its block and that has room. */
bool piece_resize(struct piece *piece, uint64_t bytes);

static inline uint8_t *piece_data(const struct piece *piece)
{
    return piece->block->buffer.data + piece->offset;
}

static inline bool block_is_unused(const struct block *block)
{
    return block->loan_count == 0 && block->piece_count == 0 && !block->is_in_flight;
}

/* Returns whether bytes of a block that is in use may be offered for mapping. */
bool block_back(struct block *block);

void block_add_loan(struct block *block);
void block_drop_loan(struct block *block);
/* After any of a block's users has let go. */
void block_recycle(struct block *block);
