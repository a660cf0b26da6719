/*
 * The records of a segment file. They lie back to back from its start, each on a multiple of 8:
 *
 *   header   64 bytes, little-endian
 *   body     a batch's table of 8 bytes a message, or a struct segment_body
 *   gap      a struct record_stamp; then zeros, so that a large payload starts on a block and is
 *            written where it lies
 *   payload
 *   padding  zeros, up to a multiple of 8, or to the end of the block where a write ended
 *
 * The header's checksum covers the rest of the header and the body, and starts from the segment's
 * salt, so that neither payload nor another segment's bytes can pass as a record. The table's own
 * checksums cover the payload. A stamp has its own, so a reader may ignore it, and a record without
 * a sound one has merely no time.
 */
#pragma once

#include "store/superblock.h"

#define RECORD_MAGIC 0x43455257 /* "WREC" */
#define RECORD_VERSION 1
#define RECORD_ALIGNMENT 8

enum record_kind {
    RECORD_SEGMENT = 1, /* the first in every segment; a copy further on only takes up room */
    RECORD_BATCH = 2,
    RECORD_ENVELOPES = 3, /* a batch whose messages have them; it takes LOG_FEATURE_ENVELOPES */
};

struct record_header {
    uint32_t magic;         /*  0 */
    uint32_t checksum;      /*  4 */
    uint16_t version;       /*  8 */
    uint16_t kind;          /* 10 */
    uint32_t body_bytes;    /* 12 */
    struct mark mark;       /* 16: the place before this record */
    uint64_t durable;       /* 40: the durable position when it was written */
    uint64_t payload_bytes; /* 48 */
    uint32_t gap_bytes;     /* 56 */
    uint32_t padding_bytes; /* 60 */
};

struct segment_body {
    struct id stream;
    uint64_t salt; /* the stream's, so that its segments can be read even without its superblock */
    uint64_t sequence;
    uint64_t previous_bytes; /* where the records of the segment before this one end */
};

/*
 * A batch's time, and its links in the segment's index of times: the offsets of earlier batches, or
 * 0. A segment's own record has the time of its first batch, and jumps to the last batch of the
 * segment before.
 */
struct record_stamp {
    uint64_t time_ns;  /*  0 */
    uint64_t previous; /*  8 */
    uint64_t jump;     /* 16 */
    uint64_t jump_ns;  /* 24: the time there */
    uint32_t reserved; /* 32 */
    uint32_t checksum; /* 36: from the segment's salt, of the header and the rest of this */
};

_Static_assert(sizeof(struct record_header) == 64 && sizeof(struct record_stamp) == 40 &&
                   sizeof(struct segment_body) == 40,
               "changing these changes the disk format");

/* Where a record lies. */
struct log_address {
    uint64_t segment;
    uint64_t offset;
};

/* A batch's record, and the mark before it. */
struct record_location {
    struct mark mark;
    struct log_address address;
    uint64_t time_ns;
};

uint32_t record_salt(uint64_t stream_salt, uint64_t sequence);
uint32_t record_checksum(const struct record_header *header, const void *body, uint32_t salt);

uint32_t record_stamp_checksum(const struct record_header *header, const struct record_stamp *stamp,
                               uint32_t salt);
/* For the bytes at record_stamp_at(). Zeroes them, and returns false, unless they are a stamp. */
bool record_check_stamp(const struct record_header *header, struct record_stamp *stamp,
                        uint32_t salt);

/* Whether a header's sizes can be trusted enough to read the rest, in a stream of this shape. */
bool record_is_plausible(const struct record_header *header, const struct shape *shape);

/* Fills in a batch whose table has been read. Returns false if the table does not add up. */
bool record_to_batch(const struct record_header *header, const struct shape *shape,
                     struct batch *batch);

static inline bool record_is_batch(const struct record_header *header)
{
    return header->kind != RECORD_SEGMENT;
}

static inline uint64_t record_stamp_at(const struct record_header *header)
{
    return sizeof(*header) + header->body_bytes;
}

static inline bool record_has_room_for_stamp(const struct record_header *header)
{
    return header->gap_bytes >= sizeof(struct record_stamp);
}

static inline uint64_t record_payload_at(const struct record_header *header)
{
    return record_stamp_at(header) + header->gap_bytes;
}

static inline uint64_t record_bytes(const struct record_header *header)
{
    return record_payload_at(header) + header->payload_bytes + header->padding_bytes;
}

static inline uint64_t record_body_bytes_max(const struct shape *shape)
{
    return max_u64(shape->batch_messages * sizeof(struct message), sizeof(struct segment_body));
}

static inline uint64_t record_bytes_max(const struct shape *shape)
{
    return align_up(sizeof(struct record_header) + record_body_bytes_max(shape) +
                        shape->batch_bytes,
                    BLOCK_BYTES) +
           2 * BLOCK_BYTES;
}
