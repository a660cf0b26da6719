#include "client/outbox/backlog.h"

static struct piece *piece_at(struct backlog *backlog, uint64_t index)
{
    return &backlog->pieces[index % BACKLOG_PIECES];
}

static void add_piece(struct backlog *backlog, const struct piece *piece)
{
    struct piece *last = piece_at(backlog, backlog->end_piece - 1);
    if (piece->bytes == 0)
        return;
    if (backlog->end_piece > backlog->first_piece && last->block == piece->block &&
        last->offset + last->bytes == piece->offset) {
        last->bytes += piece->bytes;
        return;
    }
    piece->block->piece_count++;
    *piece_at(backlog, backlog->end_piece++) = *piece;
}

void backlog_add(struct backlog *backlog, const struct piece *first, const struct piece *second,
                 unsigned flags)
{
    uint64_t bytes = first->bytes + second->bytes;
    add_piece(backlog, first);
    add_piece(backlog, second);
    backlog->bytes += bytes;
    backlog->unfilled_count += backlog->unfilled_count > 0;
    backlog->flags[backlog->end_message % BACKLOG_MESSAGES] = (uint8_t)flags;
    backlog->lengths[backlog->end_message++ % BACKLOG_MESSAGES] = (uint32_t)bytes;
}

/* The most bytes that a batch can take, by the number of its extents. */
static uint64_t reach_of(struct backlog *backlog)
{
    uint64_t end = min_u64(backlog->end_piece, backlog->first_piece + BATCH_EXTENTS_MAX);
    uint64_t bytes = 0;
    for (uint64_t i = backlog->first_piece; i < end; i++)
        bytes += piece_at(backlog, i)->bytes;
    return bytes;
}

static void take_pieces(struct backlog *backlog, struct batch *batch)
{
    for (uint64_t left = batch->bytes; left > 0;) {
        struct piece *piece = piece_at(backlog, backlog->first_piece);
        struct block *block = piece->block;
        uint64_t bytes = min_u64(left, piece->bytes);
        block->buffer.references++;
        block->is_in_flight = true;
        batch->extents[batch->extent_count++] =
            (struct extent){ &block->buffer, piece->offset, bytes };
        piece->offset += bytes;
        piece->bytes -= bytes;
        left -= bytes;
        if (piece->bytes == 0) {
            block->piece_count--;
            backlog->first_piece++;
        }
    }
}

void backlog_cut(struct backlog *backlog, const struct shape *shape, struct batch *batch)
{
    uint64_t bytes_max = min_u64(shape->batch_bytes, reach_of(backlog));
    unsigned flags = backlog->flags[backlog->first_message % BACKLOG_MESSAGES];
    batch->has_envelopes = (flags & BACKLOG_HAS_ENVELOPE) != 0;
    batch->is_broadcast = (flags & BACKLOG_IS_BROADCAST) != 0;
    uint64_t count_max =
        min_u64(batch->is_broadcast ? 1 : shape->batch_messages, backlog_ready_count(backlog));
    uint64_t bytes = 0;
    uint32_t count = 0;
    for (; count < count_max; count++) {
        uint64_t index = (backlog->first_message + count) % BACKLOG_MESSAGES;
        uint32_t length = backlog->lengths[index];
        if (backlog->flags[index] != flags || bytes + length > bytes_max)
            break;
        batch->table[count] = (struct message){ .bytes = length };
        bytes += length;
    }
    batch->count = count;
    batch->bytes = bytes;
    backlog->first_message += count;
    backlog->bytes -= bytes;
    take_pieces(backlog, batch);
}

void backlog_clear(struct backlog *backlog)
{
    for (; backlog->first_piece < backlog->end_piece; backlog->first_piece++) {
        struct block *block = piece_at(backlog, backlog->first_piece)->block;
        block->piece_count--;
        block_recycle(block);
    }
    backlog->first_message = backlog->end_message;
    backlog->bytes = backlog->unfilled_count = 0;
}
