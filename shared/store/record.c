#include "store/record.h"

#include "base/checksum.h"

uint32_t record_salt(uint64_t stream_salt, uint64_t sequence)
{
    const uint64_t words[] = { stream_salt, sequence };
    return checksum_extend(0, words, sizeof(words));
}

uint32_t record_checksum(const struct record_header *header, const void *body, uint32_t salt)
{
    const size_t skipped = offsetof(struct record_header, version);
    uint32_t checksum =
        checksum_extend(salt, (const uint8_t *)header + skipped, sizeof(*header) - skipped);
    return checksum_extend(checksum, body, header->body_bytes);
}

uint32_t record_stamp_checksum(const struct record_header *header, const struct record_stamp *stamp,
                               uint32_t salt)
{
    return checksum_extend(checksum_extend(salt, header, sizeof(*header)), stamp,
                           offsetof(struct record_stamp, checksum));
}

bool record_check_stamp(const struct record_header *header, struct record_stamp *stamp,
                        uint32_t salt)
{
    if (!record_has_room_for_stamp(header) ||
        stamp->checksum != record_stamp_checksum(header, stamp, salt))
        *stamp = (struct record_stamp){ 0 };
    return stamp->time_ns != 0;
}

static bool body_is_plausible(const struct record_header *header, const struct shape *shape)
{
    switch (header->kind) {
    case RECORD_SEGMENT:
        return header->body_bytes == sizeof(struct segment_body) && header->payload_bytes == 0;
    case RECORD_BATCH:
    case RECORD_ENVELOPES:
        return header->body_bytes % sizeof(struct message) == 0 &&
               header->body_bytes / sizeof(struct message) <= shape->batch_messages &&
               header->payload_bytes <= shape->batch_bytes;
    default:
        return false;
    }
}

bool record_is_plausible(const struct record_header *header, const struct shape *shape)
{
    return header->magic == RECORD_MAGIC && header->version == RECORD_VERSION &&
           body_is_plausible(header, shape) && header->gap_bytes < BLOCK_BYTES &&
           header->padding_bytes < BLOCK_BYTES && record_bytes(header) % RECORD_ALIGNMENT == 0;
}

bool record_to_batch(const struct record_header *header, const struct shape *shape,
                     struct batch *batch)
{
    batch->count = header->body_bytes / sizeof(struct message);
    batch->bytes = header->payload_bytes;
    batch->has_envelopes = header->kind == RECORD_ENVELOPES;
    batch_set_mark(batch, header->mark);
    return batch_table_is_valid(batch, shape->message_bytes);
}
