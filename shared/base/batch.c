#include "base/batch.h"

#include <isa-l/crc64.h>

#include "base/checksum.h"
#include "base/envelope.h"

bool shape_is_valid(const struct shape *shape)
{
    return shape->message_bytes >= 1 && shape->message_bytes <= MESSAGE_BYTES_MAX &&
           shape->batch_messages >= 1 && shape->batch_messages <= BATCH_MESSAGES_MAX &&
           shape->batch_bytes >= shape->message_bytes && shape->batch_bytes <= BATCH_BYTES_MAX &&
           shape->window >= 1 && shape->window <= WINDOW_MAX;
}

struct shape shape_fit(struct shape shape, uint64_t total_bytes)
{
    uint64_t messages = max_u64(divide_up(total_bytes, shape.message_bytes), 1);
    if (messages < shape.batch_messages) {
        shape.batch_messages = (uint32_t)messages;
        shape.batch_bytes = min_u64(shape.batch_bytes, messages * shape.message_bytes);
    }
    shape.window = (uint32_t)min_u64(shape.window, divide_up(messages, shape.batch_messages));
    return shape;
}

struct shape shape_cover(struct shape a, struct shape b)
{
    a.batch_bytes = max_u64(a.batch_bytes, b.batch_bytes);
    a.message_bytes = (uint32_t)max_u64(a.message_bytes, b.message_bytes);
    a.batch_messages = (uint32_t)max_u64(a.batch_messages, b.batch_messages);
    return a;
}

struct position_text format_mark(struct mark mark)
{
    struct position_text out;
    text_format(out.text, sizeof(out.text), "position %" PRIu64 " (byte %" PRIu64 ")",
                mark.position, mark.offset);
    return out;
}

struct position_text format_span(struct mark from, struct mark to)
{
    struct position_text out;
    text_format(out.text, sizeof(out.text),
                "positions %" PRIu64 " to %" PRIu64 " (bytes %" PRIu64 " to %" PRIu64 ")",
                from.position, to.position - 1, from.offset, to.offset - 1);
    return out;
}

struct mark mark_advance(struct mark mark, const struct message *table, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        mark.offset += table[i].bytes;
    mark.position += count;
    mark.digest =
        crc64_ecma_refl(mark.digest, (const unsigned char *)table, count * sizeof(*table));
    return mark;
}

void batch_reset(struct batch *batch, struct message *table)
{
    batch->bytes = 0;
    batch->count = 0;
    batch->extent_count = 0;
    batch->has_envelopes = batch->is_broadcast = false;
    batch->position_shift = 0;
    batch->time_ns = 0;
    batch->table = table;
}

void batch_set_payload(struct batch *batch, struct buffer *buffer, uint64_t bytes)
{
    batch->extents[0] = (struct extent){ buffer, 0, bytes };
    batch->extent_count = 1;
    batch->bytes = bytes;
}

void batch_cut(struct batch *batch, uint32_t message_bytes)
{
    batch->count = 0;
    for (uint64_t at = 0; at < batch->bytes; at += message_bytes)
        batch->table[batch->count++] =
            (struct message){ .bytes = (uint32_t)min_u64(message_bytes, batch->bytes - at) };
}

void batch_set_mark(struct batch *batch, struct mark mark)
{
    batch->mark = mark;
    batch->end = mark_advance(mark, batch->table, batch->count);
}

bool batch_table_is_valid(const struct batch *batch, uint32_t message_bytes_max)
{
    uint32_t unaligned_bits = batch->has_envelopes ? ENVELOPE_ALIGNMENT - 1 : 0;
    uint64_t total = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        uint32_t bytes = batch->table[i].bytes;
        if (bytes == 0 || bytes > message_bytes_max || (bytes & unaligned_bits) != 0)
            return false;
        total += bytes;
    }
    return batch->count > 0 && total == batch->bytes;
}

void batch_add_extent(struct batch *batch, struct buffer *buffer, uint64_t offset, uint64_t bytes)
{
    if (batch->extent_count > 0) {
        struct extent *last = &batch->extents[batch->extent_count - 1];
        if (last->buffer == buffer && last->offset + last->bytes == offset) {
            last->bytes += bytes;
            return;
        }
    }
    ASSERT(batch->extent_count < BATCH_EXTENTS_MAX);
    buffer_hold(buffer);
    batch->extents[batch->extent_count++] = (struct extent){ buffer, offset, bytes };
}

void batch_drop_extents(struct batch *batch)
{
    while (batch->extent_count > 0)
        buffer_drop(batch->extents[--batch->extent_count].buffer);
}

struct extent batch_step(const struct batch *batch, struct batch_cursor *cursor, uint64_t limit)
{
    ASSERT(cursor->extent < batch->extent_count);
    const struct extent *extent = &batch->extents[cursor->extent];
    struct extent piece = { extent->buffer, extent->offset + cursor->offset,
                            min_u64(limit, extent->bytes - cursor->offset) };
    cursor->offset += piece.bytes;
    if (cursor->offset == extent->bytes)
        *cursor = (struct batch_cursor){ .extent = cursor->extent + 1 };
    return piece;
}

/* Returns whether the scan's checksum now covers the whole of its current message. */
static bool scan_message(const struct batch *batch, struct batch_scan *scan, uint64_t *budget)
{
    uint32_t bytes = batch->table[scan->message].bytes;
    while (scan->bytes_seen < bytes) {
        if (*budget == 0)
            return false;
        struct extent piece =
            batch_step(batch, &scan->cursor, min_u64(bytes - scan->bytes_seen, *budget));
        scan->checksum = checksum_extend(scan->checksum, extent_data(&piece), piece.bytes);
        scan->bytes_seen += (uint32_t)piece.bytes;
        *budget -= min_u64(*budget, max_u64(piece.bytes, MESSAGE_COST_BYTES));
    }
    return true;
}

static void scan_next(struct batch_scan *scan)
{
    scan->message++;
    scan->bytes_seen = 0;
    scan->checksum = 0;
}

enum batch_scan_result batch_sum(struct batch *batch, struct batch_scan *scan, uint64_t *budget)
{
    for (; scan->message < batch->count; scan_next(scan)) {
        if (!scan_message(batch, scan, budget))
            return BATCH_SCAN_MORE;
        batch->table[scan->message].checksum = scan->checksum;
    }
    return BATCH_SCAN_DONE;
}

enum batch_scan_result batch_verify(const struct batch *batch, struct batch_scan *scan,
                                    uint64_t *budget)
{
    for (; scan->message < batch->count; scan_next(scan)) {
        if (!scan_message(batch, scan, budget))
            return BATCH_SCAN_MORE;
        if (batch->table[scan->message].checksum != scan->checksum)
            return BATCH_SCAN_MISMATCH;
    }
    return BATCH_SCAN_DONE;
}

bool batch_message_is_sound(const struct batch *batch, uint32_t index)
{
    struct batch_scan scan = { .message = index };
    uint64_t budget = UINT64_MAX;
    for (uint64_t left = mark_advance((struct mark){ 0 }, batch->table, index).offset; left > 0;)
        left -= batch_step(batch, &scan.cursor, left).bytes;
    return scan_message(batch, &scan, &budget) && scan.checksum == batch->table[index].checksum;
}
