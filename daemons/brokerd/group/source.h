/*
 * A source holds the payload that a group's offers point into, for all of its members together. New
 * messages come through a fetcher, as a receiver's do. Those that go out again are read from the
 * log once more, and broadcasts and retried messages from their asides. A buffer is held only until
 * the member has pulled it.
 */
#pragma once

#include "brokerd/feed/fetcher.h"

#define COPY_COUNT 2

/* A message in a batch, and where its bytes are. */
struct slicer {
    const struct batch *batch; /* NULL if the message is not at hand yet */
    struct live_batch *live;   /* NULL unless the batch is the queue's */
    struct log_address address;
    uint64_t batch_position; /* where that batch starts */
    uint32_t index;
    uint64_t offset;
    struct batch_cursor cursor;
};

/* An aside that has been read. */
struct copy {
    struct aside_job job;
    struct buffer *buffer;
    struct batch batch;
    struct message entry;
    bool is_filled;
    bool is_new; /* whoever asked for it has yet to get a turn */
};

struct source {
    struct queue *queue;
    bool is_open;
    struct shape shape; /* the stream's, when it was opened */
    struct feed_sizing sizing;
    bool may_join_queue;
    uint64_t charged_bytes;

    struct queue_reader queue_reader;
    struct fetcher fetcher;
    struct slicer front;
    struct log_reader rereader;
    struct slicer again;
    struct pool copy_pool;
    struct copy copies[COPY_COUNT];
    struct error error; /* why something cannot be read */
};

/* The memory that it takes, of which members' links pin at most that. */
uint64_t source_cost(const struct store *store, const struct feed_sizing *sizing);
/* For new messages from `position` on. Close it on an error too. */
int source_open(struct source *source, struct queue *queue, struct feed_sizing sizing,
                uint64_t position, struct error *err);
/* Lets it hold live batches too. */
int source_join_queue(struct source *source, uint64_t total_bytes, struct error *err);
/* Whether the disk is done with its memory. */
bool source_is_quiet(const struct source *source);
/* It must be quiet, and no offer may point into it or any outlet export it. */
void source_close(struct source *source);
void source_withdraw_from(const struct source *source, struct exports *exports);

/* Each gives NULL until the message is at hand and durable, or if `error` is set. */

/* The next new message. Call source_follow_front() after taking from it. */
struct slicer *source_front(struct source *source, struct mark next, uint64_t *budget);
void source_follow_front(struct source *source);
/* An earlier one. `address` is as in a run. */
struct slicer *source_again(struct source *source, uint64_t position, struct log_address address,
                            uint64_t *budget);
struct slicer *source_copy(struct source *source, const struct aside *aside, struct slicer *room);

/* Lets go of the buffers and the file that source_again() has used. */
void source_stop_rereading(struct source *source);
/* For a stream that is idle: as pool_rest(), for its readers. */
bool source_rest(struct source *source);
/* No offer of new messages that is yet to be pulled starts before that position. */
void source_release(struct source *source, uint64_t position);
/* Holds and reads ahead what the next turn will need. */
void source_end_turn(struct source *source, struct mark next);

/* Adds messages to a batch while they fit, and at most `count`. With no batch, passes over them. */
void slicer_take(struct slicer *slicer, struct batch *into, uint64_t count,
                 const struct shape *shape);

static inline uint64_t slicer_position(const struct slicer *slicer)
{
    return slicer->batch_position + slicer->index;
}
