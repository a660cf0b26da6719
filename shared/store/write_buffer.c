#include "store/write_buffer.h"

#include <string.h>

/* Up to here a copy costs less than the padding and the write of its own that it saves. */
#define COPIED_BYTES_MAX (32 * KIB)
#define SHARED_WRITE_BYTES (256 * KIB)

uint64_t write_buffer_capacity(const struct shape *shape)
{
    uint64_t largest =
        sizeof(struct record_header) + record_body_bytes_max(shape) + COPIED_BYTES_MAX;
    return max_u64(SHARED_WRITE_BYTES, align_up(largest, BLOCK_BYTES) + BLOCK_BYTES);
}

static bool is_copied(const struct batch *batch)
{
    return batch->bytes <= COPIED_BYTES_MAX && !batch_is_foreign(batch);
}

static uint64_t head_bytes(const struct batch *batch)
{
    return sizeof(struct record_header) + batch->count * sizeof(struct message);
}

/* A gap is shorter than a block, so a stamp must not reach into the one where its payload starts.
 */
static bool needs_filler(uint64_t staged_before, const struct batch *batch)
{
    uint64_t stamp_at = staged_before + head_bytes(batch);
    return !is_copied(batch) &&
           align_up(stamp_at, BLOCK_BYTES) - stamp_at < sizeof(struct record_stamp);
}

static uint64_t staged_bytes(uint64_t before, const struct batch *batch)
{
    const uint64_t filler_bytes = sizeof(struct record_header) + sizeof(struct segment_body);
    return before + (needs_filler(before, batch) ? filler_bytes : 0) + head_bytes(batch) +
           sizeof(struct record_stamp) + (is_copied(batch) ? batch->bytes : 0);
}

static uint64_t write_bytes(uint64_t staged_before, const struct batch *batch)
{
    return align_up(staged_bytes(staged_before, batch), BLOCK_BYTES) +
           (is_copied(batch) ? 0 : align_up(batch->bytes, BLOCK_BYTES));
}

uint64_t write_buffer_batch_bytes(const struct batch *batch)
{
    return write_bytes(0, batch);
}

static void append(struct write_buffer *write_buffer, const void *data, uint64_t bytes)
{
    memcpy(write_buffer->data + write_buffer->used, data, bytes);
    write_buffer->used += bytes;
}

static uint32_t pad(struct write_buffer *write_buffer, uint64_t unit)
{
    uint64_t bytes = align_up(write_buffer->used, unit) - write_buffer->used;
    memset(write_buffer->data + write_buffer->used, 0, bytes);
    write_buffer->used += bytes;
    return (uint32_t)bytes;
}

static struct record_stamp *stamp_of(struct record_header *header)
{
    return (struct record_stamp *)(void *)((uint8_t *)header + record_stamp_at(header));
}

void write_buffer_seal(struct write_buffer *write_buffer)
{
    struct record_header *last = write_buffer->last;
    if (last == NULL)
        return;
    last->checksum = record_checksum(last, last + 1, write_buffer->salt);
    if (record_has_room_for_stamp(last))
        stamp_of(last)->checksum = record_stamp_checksum(last, stamp_of(last), write_buffer->salt);
}

static void begin_record(struct write_buffer *write_buffer, enum record_kind kind, struct mark mark,
                         const void *body, uint32_t body_bytes)
{
    const struct record_header header = {
        .magic = RECORD_MAGIC,
        .version = RECORD_VERSION,
        .kind = (uint16_t)kind,
        .body_bytes = body_bytes,
        .mark = mark,
        .durable = write_buffer->durable,
    };
    write_buffer_seal(write_buffer);
    write_buffer->last = (struct record_header *)(void *)(write_buffer->data + write_buffer->used);
    append(write_buffer, &header, sizeof(header));
    append(write_buffer, body, body_bytes);
}

static void add_segment_record(struct write_buffer *write_buffer, struct mark mark)
{
    begin_record(write_buffer, RECORD_SEGMENT, mark, &write_buffer->segment,
                 sizeof(write_buffer->segment));
}

static void leave_room_for_stamp(struct write_buffer *write_buffer)
{
    write_buffer->used += write_buffer->last->gap_bytes = sizeof(struct record_stamp);
}

void write_buffer_add_segment(struct write_buffer *write_buffer, struct mark mark)
{
    add_segment_record(write_buffer, mark);
    if (!write_buffer->spares_stamps)
        leave_room_for_stamp(write_buffer);
}

void write_buffer_stamp(struct write_buffer *write_buffer, struct record_stamp stamp)
{
    if (record_has_room_for_stamp(write_buffer->last))
        *stamp_of(write_buffer->last) = stamp;
}

static uint64_t tail_bytes(const struct batch *batch)
{
    return batch_is_foreign(batch) ? batch->bytes % BLOCK_BYTES : 0;
}

/* A tail takes the block behind the last one that is staged. */
static uint64_t buffer_bytes(uint64_t staged_before, const struct batch *batch)
{
    uint64_t bytes = staged_bytes(staged_before, batch);
    return tail_bytes(batch) > 0 ? align_up(bytes, BLOCK_BYTES) + BLOCK_BYTES : bytes;
}

static void add_payload(struct write_buffer *write_buffer, const struct batch *batch,
                        uint32_t padding_bytes)
{
    uint8_t *payload = extent_data(&batch->extents[0]);
    uint64_t tail = tail_bytes(batch);
    if (tail == 0) {
        write_buffer->payload = (struct iovec){ payload, batch->bytes + padding_bytes };
        memset(payload + batch->bytes, 0, padding_bytes);
        return;
    }
    uint8_t *block = write_buffer->data + write_buffer->used;
    ASSERT(batch->bytes > tail);
    write_buffer->payload = (struct iovec){ payload, batch->bytes - tail };
    write_buffer->tail = (struct iovec){ block, BLOCK_BYTES };
    memset(mempcpy(block, payload + batch->bytes - tail, tail), 0, padding_bytes);
}

bool write_buffer_add_batch(struct write_buffer *write_buffer, const struct batch *batch)
{
    ASSERT(batch->extent_count == 1 &&
           (is_copied(batch) || batch->extents[0].offset % BLOCK_BYTES == 0));
    if (write_buffer->payload.iov_len > 0 ||
        buffer_bytes(write_buffer->used, batch) > write_buffer->capacity ||
        write_bytes(write_buffer->used, batch) > write_buffer->room)
        return false;
    bool has_stamp = !write_buffer->spares_stamps || batch->time_ns != 0;
    if (has_stamp && needs_filler(write_buffer->used, batch))
        add_segment_record(write_buffer, batch->mark);
    begin_record(write_buffer, batch->has_envelopes ? RECORD_ENVELOPES : RECORD_BATCH, batch->mark,
                 batch->table, batch->count * (uint32_t)sizeof(struct message));
    struct record_header *header = write_buffer->last;
    header->payload_bytes = batch->bytes;
    if (has_stamp)
        leave_room_for_stamp(write_buffer);
    if (is_copied(batch)) {
        append(write_buffer, extent_data(&batch->extents[0]), batch->bytes);
        header->padding_bytes = pad(write_buffer, RECORD_ALIGNMENT);
        return true;
    }
    header->gap_bytes += pad(write_buffer, BLOCK_BYTES);
    header->padding_bytes = (uint32_t)(align_up(batch->bytes, BLOCK_BYTES) - batch->bytes);
    add_payload(write_buffer, batch, header->padding_bytes);
    return true;
}

uint64_t write_buffer_finish(struct write_buffer *write_buffer, struct disk_io *io)
{
    write_buffer->last->padding_bytes += pad(write_buffer, BLOCK_BYTES);
    write_buffer_seal(write_buffer);
    io->parts[0] = (struct iovec){ write_buffer->data, write_buffer->used };
    io->parts[1] = write_buffer->payload;
    io->parts[2] = write_buffer->tail;
    io->part_count = 1U + (io->parts[1].iov_len > 0) + (io->parts[2].iov_len > 0);
    return io->parts[0].iov_len + io->parts[1].iov_len + io->parts[2].iov_len;
}
