/*
 * A fetcher gets one receiver its batches, in order. It takes references to live ones while its
 * sizing allows, and has the store read back whatever retired before it could.
 */
#pragma once

#include "brokerd/feed/sizing.h"
#include "brokerd/queue/queue.h"

struct fetcher {
    struct queue *queue;
    const struct feed_sizing *sizing;

    /* A ring. The references before `used_count` wait only for the receiver's pull. */
    struct live_batch **references;
    uint64_t released_count;
    uint64_t used_count;
    uint64_t taken_count;
    uint64_t claimed; /* all before this position is referenced, used, or left to the reader */

    struct log_reader reader;
    bool has_reader;
    bool has_missed; /* the message at `claimed` is to be read back */
    bool knows_where;
    struct log_address missed_at;
};

/* The batch that the next messages come from. */
struct fetched {
    const struct batch *batch; /* NULL if there is none yet */
    struct live_batch *live;   /* NULL if the batch is the reader's */
};

/* `sizing` must outlast it. */
void fetcher_init(struct fetcher *fetcher, struct queue *queue, const struct feed_sizing *sizing);
/* Its reader must be quiet. */
void fetcher_destroy(struct fetcher *fetcher);

/* `record` is where the log has the position, or NULL. */
void fetcher_start_at(struct fetcher *fetcher, uint64_t position, const struct log_address *record);
int fetcher_open_reader(struct fetcher *fetcher, enum sharing sharing, struct error *err);
/* After the sizing has gained references. It must hold none. */
void fetcher_resize(struct fetcher *fetcher);

/* Takes references to the live batches that it may. The receiver has been offered up to `offered`.
 */
void fetcher_take_live(struct fetcher *fetcher, struct mark offered);
/* Releases the batches that end at or before a position. */
void fetcher_release(struct fetcher *fetcher, uint64_t position);
void fetcher_on_retiring(struct fetcher *fetcher, const struct live_batch *batch);

/* Starts, stops or limits the reader, for a receiver whose next message is at `position`. */
void fetcher_read_ahead(struct fetcher *fetcher, uint64_t position);
/* The batch that holds a position. `budget` bounds the bytes that are checked. */
struct fetched fetcher_peek(struct fetcher *fetcher, uint64_t position, uint64_t *budget);
/* Goes on to the batch after that one. */
void fetcher_next(struct fetcher *fetcher, struct fetched used);
/* Goes on from a later position. `record` is where the log has it, or NULL. */
void fetcher_skip(struct fetcher *fetcher, uint64_t from, uint64_t to,
                  const struct log_address *record);

/* The payload memory of its reader. */
static inline uint64_t fetcher_reader_bytes(const struct fetcher *fetcher)
{
    const struct pool *pool = &fetcher->reader.pool;
    return pool->count * align_up(pool->layout.buffer_bytes, BLOCK_BYTES);
}

/* Why its reader has stopped, or NULL. */
static inline const struct error *fetcher_error(const struct fetcher *fetcher)
{
    const struct log_reader *reader = &fetcher->reader;
    return reader->is_active && reader->error.code != 0 ? &reader->error : NULL;
}
