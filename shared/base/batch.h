/*
 * A batch is a run of whole messages: a mark, a table of their lengths and checksums, and the
 * extents that hold their bytes back to back. A message may straddle extents.
 */
#pragma once

#include "base/buffer.h"

#define MESSAGE_BYTES_MAX GIB
#define BATCH_MESSAGES_MAX (1U << 20)
#define BATCH_BYTES_MAX (64 * GIB)
#define BATCH_EXTENTS_MAX 64
#define WINDOW_MAX 256

/* How much payload a core checksums or copies before it looks for other work. */
#define SLICE_BYTES MIB
/* What a message costs a slice beyond its bytes, so that tiny ones cannot hold a core for long. */
#define MESSAGE_COST_BYTES 128

/* A place in a stream. Equal marks mean that equal messages came before. */
struct mark {
    uint64_t position; /* messages before it */
    uint64_t offset;   /* bytes before it */
    uint64_t digest;   /* CRC-64/XZ of their table entries */
};

/* A table entry, the same in memory, on the wire and in the log. */
struct message {
    uint32_t bytes;
    uint32_t checksum;
};

_Static_assert(sizeof(struct mark) == 24 && sizeof(struct message) == 8,
               "changing these changes the wire and disk formats");

struct extent {
    struct buffer *buffer;
    uint64_t offset;
    uint64_t bytes;
};

struct batch {
    struct mark mark; /* before the first message */
    struct mark end;  /* after the last */
    uint64_t bytes;
    uint32_t count;
    uint32_t extent_count;
    bool has_envelopes; /* every one of its messages has */
    bool is_broadcast;  /* its one message goes to every member of a group */
    /* A member's batches are numbered in the order that it gets them. This leads from there to the
     * stream's positions, modulo 2^64. It is 0 for any other batch. */
    uint64_t position_shift;
    uint64_t time_ns; /* when the broker got it, in Unix time; 0 if that is not known */
    struct message *table;
    struct extent extents[BATCH_EXTENTS_MAX];
};

/* The most that one hop's batches hold, and how many of them may be in flight. */
struct shape {
    uint64_t batch_bytes;
    uint32_t message_bytes;
    uint32_t batch_messages;
    uint32_t window;
    uint32_t reserved;
};

_Static_assert(sizeof(struct shape) == 24, "changing this changes the wire and disk formats");

bool shape_is_valid(const struct shape *shape);
/* The largest shape within `shape` that a stream of `total_bytes` can fill. */
struct shape shape_fit(struct shape shape, uint64_t total_bytes);

/* The smallest shape that holds the batches of both. Its window is that of `a`. */
struct shape shape_cover(struct shape a, struct shape b);

static inline bool shape_equal(struct shape a, struct shape b)
{
    return a.batch_bytes == b.batch_bytes && a.message_bytes == b.message_bytes &&
           a.batch_messages == b.batch_messages && a.window == b.window;
}

/* The payload memory of a full window. */
static inline uint64_t shape_pool_bytes(struct shape shape)
{
    return shape.window * align_up(shape.batch_bytes, BLOCK_BYTES);
}

struct mark mark_advance(struct mark mark, const struct message *table, uint32_t count);

static inline bool mark_equal(struct mark a, struct mark b)
{
    return a.position == b.position && a.offset == b.offset && a.digest == b.digest;
}

static inline struct mark mark_min(struct mark a, struct mark b)
{
    return b.position < a.position ? b : a;
}

/* The mark at a position within a batch, or at either end of it. */
static inline struct mark batch_mark_at(const struct batch *batch, uint64_t position)
{
    ASSERT(position >= batch->mark.position && position <= batch->end.position);
    return mark_advance(batch->mark, batch->table, (uint32_t)(position - batch->mark.position));
}

/* Where one of its messages lies in the stream. */
static inline uint64_t batch_position(const struct batch *batch, uint32_t index)
{
    return batch->mark.position + index + batch->position_shift;
}

/* Returned by value, for messages. */
struct position_text {
    char text[128];
};

/* "position 4 (byte 4096)" */
struct position_text format_mark(struct mark mark);
/* "positions 4 to 7 (bytes 4096 to 8191)", for the messages between two marks. */
struct position_text format_span(struct mark from, struct mark to);

static inline uint8_t *extent_data(const struct extent *extent)
{
    return extent->buffer->data + extent->offset;
}

/* For a batch of one extent: whether another process can change its payload. */
static inline bool batch_is_foreign(const struct batch *batch)
{
    const struct region *region = batch->extents[0].buffer->region;
    return region != NULL && region->is_foreign;
}

void batch_reset(struct batch *batch, struct message *table);
/* Describes the first `bytes` of a buffer, which the caller keeps alive, as the whole payload. */
void batch_set_payload(struct batch *batch, struct buffer *buffer, uint64_t bytes);
/* Fills the table by cutting the payload every `message_bytes`. */
void batch_cut(struct batch *batch, uint32_t message_bytes);
/* Places a batch whose table is complete. */
void batch_set_mark(struct batch *batch, struct mark mark);
/* Whether a table from outside adds up, with no message empty, oversized or unfit for its flag. */
bool batch_table_is_valid(const struct batch *batch, uint32_t message_bytes_max);

/* Appends to the extents, holding the buffer until batch_drop_extents(). */
void batch_add_extent(struct batch *batch, struct buffer *buffer, uint64_t offset, uint64_t bytes);
void batch_drop_extents(struct batch *batch);

/* A place in a batch's payload. It starts zeroed. */
struct batch_cursor {
    uint32_t extent;
    uint64_t offset;
};

/* Steps over the next contiguous piece, of at most `limit` bytes, and returns it. */
struct extent batch_step(const struct batch *batch, struct batch_cursor *cursor, uint64_t limit);

/* A pass over a batch's checksums, done in slices. It starts zeroed. */
struct batch_scan {
    struct batch_cursor cursor;
    uint32_t message; /* after BATCH_SCAN_MISMATCH, the one that is wrong */
    uint32_t bytes_seen;
    uint32_t checksum;
};

enum batch_scan_result {
    BATCH_SCAN_DONE,
    BATCH_SCAN_MORE, /* `*budget` is spent */
    BATCH_SCAN_MISMATCH,
};

enum batch_scan_result batch_sum(struct batch *batch, struct batch_scan *scan, uint64_t *budget);
enum batch_scan_result batch_verify(const struct batch *batch, struct batch_scan *scan,
                                    uint64_t *budget);
/* Checks one message, in one go. */
bool batch_message_is_sound(const struct batch *batch, uint32_t index);
