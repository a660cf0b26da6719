/*
 * Lays records out for one write to the log. Small batches are copied, so that many share a block.
 * A large one ends the write, and its payload goes to the disk from the buffer that it arrived in.
 */
#pragma once

#include "reactor/disk.h"
#include "store/record.h"

struct write_buffer {
    uint8_t *data;
    uint64_t capacity;
    uint64_t room; /* left in the segment */
    uint32_t salt;
    uint64_t durable;
    struct segment_body segment;
    bool spares_stamps; /* for batches that have no time, as release 0.1.0 did */
    uint64_t used;
    struct record_header *last; /* its padding and checksum wait for what follows it */
    struct iovec payload;
    struct iovec tail; /* of a foreign payload: its last bytes, in a block that can be padded */
};

/* The size of `data` that a stream of this shape needs. */
uint64_t write_buffer_capacity(const struct shape *shape);
/* The bytes of a segment that a batch takes if it is written alone. */
uint64_t write_buffer_batch_bytes(const struct batch *batch);

/* The segment's own record, which always fits at the start of a write. */
void write_buffer_add_segment(struct write_buffer *write_buffer, struct mark mark);
/* Returns false, and adds nothing, if the batch must wait for the next write. */
bool write_buffer_add_batch(struct write_buffer *write_buffer, const struct batch *batch);

/* The caller gives each record that it has added a stamp. */
void write_buffer_stamp(struct write_buffer *write_buffer, struct record_stamp stamp);

/* Where in the write the last record lies. */
static inline uint64_t write_buffer_last_at(const struct write_buffer *write_buffer)
{
    return (uint64_t)((uint8_t *)write_buffer->last - write_buffer->data);
}

/* Finishes the last record where it ends. */
void write_buffer_seal(struct write_buffer *write_buffer);
/* Ends the write on a block, sets its parts, and returns its size. */
uint64_t write_buffer_finish(struct write_buffer *write_buffer, struct disk_io *io);
