/*
 * The queue holds a stream's live batches, from the sender's offer until they retire, and moves
 * each through its states. Ingest adds batches to it. Its readers take references to them, so a
 * buffer can outlast its batch's retirement.
 */
#pragma once

#include "brokerd/queue/pinning.h"
#include "brokerd/queue/stamps.h"
#include "brokerd/store/store.h"
#include "hop/inlet.h"

struct live_batch {
    enum batch_state state;
    struct counters *counters;
    struct list node; /* in the queue, until it retires or is dropped */
    uint32_t references;
    uint64_t since_ns;     /* in its state */
    uint64_t copied_bytes; /* of a mapped payload, into its own buffer */
    struct log_entry entry;
    struct intake intake;
    struct message table[];
};

/* One that follows the queue, such as a receiver's feed. */
struct queue_reader {
    struct list node;
    /* Whether the batch must stay, and so the sender must wait, for this reader. */
    bool (*holds_back)(const struct queue_reader *reader, const struct batch *batch);
    void (*on_retiring)(struct queue_reader *reader, const struct live_batch *batch);
};

struct queue {
    struct stream_context *stream;
    struct store *store;
    struct list readers;
    struct pinning pinning;
    struct list batches;

    /* The rest is zero while it is closed. */
    bool is_open;
    struct shape shape;
    struct pool pool;
    uint32_t buffers_wanted; /* hop 1's window, and what readers may hold beyond it */
    uint64_t charged_bytes;
    struct live_batch *first_unwritten;
    struct live_batch *first_unsynced; /* only in a cluster, where durable comes later */
    struct live_batch *first_undurable;
    uint32_t count;
    struct stamps stamps;
    struct mark retired;
};

void queue_init(struct queue *queue, struct stream_context *stream, struct store *store);
void queue_destroy(struct queue *queue);

/* The memory that it takes for batches of that shape, before any reader adds to it. */
struct memory_need queue_need(const struct queue *queue, struct shape shape,
                              const struct link *sender);
/* It serves one sender after another, for as long as they have this shape. Close it on an error. */
int queue_open(struct queue *queue, struct shape shape, struct error *err);
/* No sender may be adding to it, and no reader may hold a reference. */
void queue_close(struct queue *queue);

/*
 * Has the pool keep `count` more buffers, which may be 0, until they are unwanted. It first charges
 * the broker for all that the stream's links would then pin.
 */
int queue_want_buffers(struct queue *queue, uint32_t count, struct error *err);
void queue_unwant_buffers(struct queue *queue, uint32_t count);

/* A batch's way in. There is a buffer for each one that the sender has credit for. */
struct intake *queue_add(struct queue *queue);
void queue_on_offered(struct queue *queue, struct intake *intake);
void queue_on_received(struct queue *queue, struct intake *intake);

/* Moves batches on, as far as the store's watermarks have come. */
void queue_follow_store(struct queue *queue);
/* Lets go of the oldest batches that neither the store nor a reader needs. */
void queue_retire(struct queue *queue);
/* Drops what is not durable, once the sender has gone and the store has closed its input. */
void queue_drop_unsafe(struct queue *queue);

/*
 * Moves a mapped batch that is durable into its own buffer, for a reader that cannot use the map.
 * Returns false if `budget` ran out first; the stream then gets another turn.
 */
bool queue_copy_mapped(struct queue *queue, struct live_batch *batch, uint64_t *budget);

/* What the oldest batch waits for. There must be one. */
enum stall queue_stall_cause(const struct queue *queue);

/* The oldest batch, and the one after another; or NULL. */
static inline struct live_batch *queue_first(const struct queue *queue)
{
    return LIST_FIRST(&queue->batches, struct live_batch, node);
}

static inline struct live_batch *queue_next(const struct queue *queue,
                                            const struct live_batch *batch)
{
    return LIST_NEXT(&queue->batches, batch, struct live_batch, node);
}

/* The oldest batch that has been offered and ends after a position, or NULL. */
struct live_batch *queue_find(const struct queue *queue, uint64_t position);

static inline void live_batch_hold(struct live_batch *batch)
{
    batch->references++;
    buffer_hold(batch->intake.buffer);
}

static inline void live_batch_release(struct live_batch *batch)
{
    batch->references--;
    buffer_drop(batch->intake.buffer);
}
