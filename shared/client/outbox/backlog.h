/*
 * The backlog lists the messages that a program has sent, until they are cut into batches. It holds
 * their lengths, and the pieces of memory that their bytes lie in. The caller serialises all calls.
 */
#pragma once

#include "client/outbox/arena.h"

#define BACKLOG_MESSAGES 65536
#define BACKLOG_PIECES 1024

enum backlog_flag {
    BACKLOG_HAS_ENVELOPE = 1 << 0,
    BACKLOG_IS_BROADCAST = 1 << 1, /* and so is a batch by itself */
};

/* Two rings. Pieces that follow each other in a block are kept as one. */
struct backlog {
    uint64_t bytes;
    uint64_t first_message;
    uint64_t end_message;
    uint64_t unfilled_count; /* the newest messages, of which the first is yet to get its bytes */
    uint64_t first_piece;
    uint64_t end_piece;
    uint32_t lengths[BACKLOG_MESSAGES];
    uint8_t flags[BACKLOG_MESSAGES];
    struct piece pieces[BACKLOG_PIECES];
};

static inline uint64_t backlog_count(const struct backlog *backlog)
{
    return backlog->end_message - backlog->first_message;
}

static inline uint64_t backlog_ready_count(const struct backlog *backlog)
{
    return backlog_count(backlog) - backlog->unfilled_count;
}

/* For one more message, of up to two pieces. */
static inline bool backlog_has_room(const struct backlog *backlog)
{
    return backlog_count(backlog) < BACKLOG_MESSAGES &&
           backlog->end_piece - backlog->first_piece + 2 <= BACKLOG_PIECES;
}

/* Whether a batch that was cut now would be large enough not to waste a place in the window. */
static inline bool backlog_fills(const struct backlog *backlog, const struct shape *shape)
{
    return 2 * backlog->bytes >= shape->batch_bytes ||
           2 * backlog_count(backlog) >= shape->batch_messages ||
           2 * (backlog->end_piece - backlog->first_piece) >= BATCH_EXTENTS_MAX;
}

/* Either piece may be empty. */
void backlog_add(struct backlog *backlog, const struct piece *first, const struct piece *second,
                 unsigned flags);
/* Moves the oldest messages into an empty batch, which then holds their blocks. On the core. */
void backlog_cut(struct backlog *backlog, const struct shape *shape, struct batch *batch);
void backlog_clear(struct backlog *backlog);
