#include "store/staging.h"

#include <string.h>

/* Up to here a copy costs less than the padding and the write of its own that it saves. */
#define COPIED_BYTES_MAX (32 * KIB)
#define SHARED_WRITE_BYTES (256 * KIB)

uint64_t staging_capacity(const struct shape *shape)
{
    uint64_t largest =
        sizeof(struct record_header) + record_body_bytes_max(shape) + COPIED_BYTES_MAX;
    return max_u64(SHARED_WRITE_BYTES, align_up(largest, BLOCK_BYTES) + BLOCK_BYTES);
}

static bool is_copied(const struct batch *batch)
{
    return batch->bytes <= COPIED_BYTES_MAX;
}

static uint64_t staged_bytes(const struct batch *batch)
{
    return sizeof(struct record_header) + batch->count * sizeof(struct message) +
           (is_copied(batch) ? batch->bytes : 0);
}

static uint64_t write_bytes(uint64_t staged_before, const struct batch *batch)
{
    return align_up(staged_before + staged_bytes(batch), BLOCK_BYTES) +
           (is_copied(batch) ? 0 : align_up(batch->bytes, BLOCK_BYTES));
}

uint64_t staging_batch_bytes(const struct batch *batch)
{
    return write_bytes(0, batch);
}

static void append(struct staging *staging, const void *data, uint64_t bytes)
{
    memcpy(staging->data + staging->used, data, bytes);
    staging->used += bytes;
}

static uint32_t pad(struct staging *staging, uint64_t unit)
{
    uint64_t bytes = align_up(staging->used, unit) - staging->used;
    memset(staging->data + staging->used, 0, bytes);
    staging->used += bytes;
    return (uint32_t)bytes;
}

static void seal_last(struct staging *staging)
{
    if (staging->last != NULL)
        staging->last->checksum = record_checksum(staging->last, staging->last + 1, staging->salt);
}

void staging_add_note(struct staging *staging, enum record_kind kind, struct mark mark,
                      const void *body, uint32_t body_bytes)
{
    const struct record_header header = {
        .magic = RECORD_MAGIC,
        .version = RECORD_VERSION,
        .kind = (uint16_t)kind,
        .body_bytes = body_bytes,
        .mark = mark,
        .durable = staging->durable,
    };
    seal_last(staging);
    staging->last = (struct record_header *)(void *)(staging->data + staging->used);
    append(staging, &header, sizeof(header));
    append(staging, body, body_bytes);
}

bool staging_add_batch(struct staging *staging, const struct batch *batch)
{
    ASSERT(batch->extent_count == 1 && batch->extents[0].offset == 0);
    if (staging->payload.iov_len > 0 || staging->used + staged_bytes(batch) > staging->capacity ||
        write_bytes(staging->used, batch) > staging->room)
        return false;
    uint8_t *payload = extent_data(&batch->extents[0]);
    staging_add_note(staging, RECORD_BATCH, batch->mark, batch->table,
                     batch->count * (uint32_t)sizeof(struct message));
    struct record_header *header = staging->last;
    header->payload_bytes = batch->bytes;
    if (is_copied(batch)) {
        append(staging, payload, batch->bytes);
        header->padding_bytes = pad(staging, RECORD_ALIGNMENT);
        return true;
    }
    header->gap_bytes = pad(staging, BLOCK_BYTES);
    staging->payload = (struct iovec){ payload, align_up(batch->bytes, BLOCK_BYTES) };
    header->padding_bytes = (uint32_t)(staging->payload.iov_len - batch->bytes);
    memset(payload + batch->bytes, 0, header->padding_bytes);
    return true;
}

uint64_t staging_finish(struct staging *staging, struct disk_io *io)
{
    staging->last->padding_bytes += pad(staging, BLOCK_BYTES);
    seal_last(staging);
    io->parts[0] = (struct iovec){ staging->data, staging->used };
    io->parts[1] = staging->payload;
    io->part_count = staging->payload.iov_len > 0 ? 2 : 1;
    return staging->used + staging->payload.iov_len;
}
