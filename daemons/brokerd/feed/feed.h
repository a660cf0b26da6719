/*
 * A feed is the broker's end of one receiver's hop. This is its state, for the files of this
 * folder: start.c takes it as far as its first offer, serve.c goes on from there, and feeds.c runs
 * both.
 */
#pragma once

#include "brokerd/feed/cursor.h"
#include "brokerd/feed/rebatch.h"

/* What feeds need to know of the stream's sender. */
struct upstream {
    enum upstream_state {
        UPSTREAM_NONE,
        UPSTREAM_CHANGING, /* the queue's shape is about to */
        UPSTREAM_OPENING,  /* from here on the queue has the sender's shape */
        UPSTREAM_FLOWING,
        UPSTREAM_CLOSING,
    } state;
    struct link *link; /* NULL unless it is flowing */
    const char *direct_addresses;
    uint64_t total_bytes; /* of the stream, or SIZE_UNKNOWN */
};

struct feed_events {
    struct upstream (*describe_upstream)(void *owner);
    /* For a sender that is flowing. */
    struct memory_need (*need_of_sender)(void *owner);
    void (*tell_sender)(void *owner, const char *news);
};

/* A stream's feeds. */
struct feeds {
    struct stream_context *stream;
    struct store *store;
    struct queue *queue;
    const struct feed_events *events;
    void *owner;
    struct list list;
    uint32_t count;
};

enum feed_phase {
    FEED_WAITING,  /* for the stream, or for the time that it starts at */
    FEED_LOCATING, /* the mark at the position or time that was asked for */
    FEED_STARTED,  /* it has its memory, and waits until the receiver's output is ready */
    FEED_SAVING,   /* its cursor, which must know the output before that holds anything */
    FEED_SERVING,
};

struct feed {
    struct list node;
    struct feeds *feeds;
    struct link *link; /* NULL once it has closed */
    char name[NAME_BYTES];
    enum lag_policy lag;
    struct receiver_terms terms;
    enum feed_phase phase;
    bool is_announced; /* one that was told to wait is announced only once it has its memory */
    enum stall told_stall;
    struct id ticket; /* with which it pulls from the sender */

    struct queue_reader queue_reader;
    struct pin pin;
    struct feed_sizing sizing;
    bool may_join_queue; /* it started while the stream had no live batches */
    uint64_t charged_bytes;

    bool awaits_time; /* that it starts at, and holds nothing back meanwhile */
    struct timer timer;
    struct log_seek seek;
    struct fetcher fetcher;
    struct rebatcher rebatcher;
    struct feed_cursor cursor;
    uint64_t untold_gaps_from;
    uint64_t skipped_at;     /* the outlet's push_count at the last skip, plus 1 */
    uint64_t counted_offset; /* of bytes_delivered */
};

void feed_move(struct feed *feed, enum feed_phase next);

static inline struct upstream feed_upstream(const struct feed *feed)
{
    return feed->feeds->events->describe_upstream(feed->feeds->owner);
}

static inline bool feed_has_started(const struct feed *feed)
{
    return feed->phase >= FEED_STARTED;
}

/* The receiver's latest, which is zero until the feed has started. */
static inline const struct ack *feed_ack(const struct feed *feed)
{
    return &feed->rebatcher.outlet.ack;
}
