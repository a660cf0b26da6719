/*
 * A feed is the broker's end of one receiver's hop. It borrows live batches from the route while
 * its budget allows, reads whatever it missed from the log, and cuts both into hop 2's batches.
 */
#pragma once

#include "brokerd/plan.h"
#include "brokerd/stream.h"
#include "hop/outlet.h"
#include "store/reader.h"

enum feed_phase {
    FEED_WAITING,  /* for the stream */
    FEED_LOCATING, /* the mark at the position that was asked for */
    FEED_GREETING, /* until the receiver's output is ready */
    FEED_SAVING,   /* its cursor, which must know the output before that holds anything */
    FEED_SERVING,
};

struct feed {
    struct list node;
    struct stream *stream;
    struct link *link; /* NULL once it has closed */
    char name[NAME_BYTES];
    enum lag_policy lag;
    bool keeps_cursor;
    bool is_announced; /* one that was told to wait is announced only once it has its memory */
    enum feed_phase phase;
    enum stall told_stall;
    struct id ticket;
    struct feed_plan plan;
    bool may_join_route;
    uint64_t charged_bytes;
    uint64_t counted_offset; /* of bytes_delivered */
    struct outlet outlet;
    struct pool offers;

    struct log_seek seek;
    bool is_verified;   /* the stream has the mark that it started from */
    uint64_t gaps_from; /* as its start gave it */
    uint64_t untold_gaps_from;
    uint64_t cursor_change;
    struct ack pending; /* for the cursor, once the log has got that far */

    /* A ring of borrowed batches. Those before `loans_cut` wait only for the receiver's pull. */
    struct broker_batch **loans;
    uint64_t loans_returned;
    uint64_t loans_cut;
    uint64_t loans_taken;
    uint64_t claimed; /* everything before this position is borrowed, cut, or left to the reader */

    struct log_reader reader;
    bool has_missed; /* the message at `claimed` is to be read from the log */
    bool knows_where;
    struct log_address missed_at;
    uint64_t skipped_at; /* the outlet's push_count at the last skip, plus 1 */

    /* How much of the batch being cut is done. */
    uint32_t cut_messages;
    uint64_t cut_bytes;
    struct batch_cursor cut_cursor;
};

/* feed.c */
int feed_create(struct stream *stream, struct link *link, struct error *err);
/* The one of that name which still has its link, or NULL. */
const struct feed *feed_find(const struct stream *stream, const char *name);
/* May free the feed. */
void feed_pump(struct feed *feed);
/* Has the receiver connect again, if its plan has been made. */
void feed_ask_to_rejoin(struct feed *feed, const char *why);
/* The first position that retention must leave for it. */
uint64_t feed_spared_position(const struct feed *feed);
void feed_move(struct feed *feed, enum feed_phase next);

static inline bool feed_is_planned(const struct feed *feed)
{
    return feed->phase >= FEED_GREETING;
}

static inline bool feed_is_ready(const struct feed *feed)
{
    return link_is_open(feed->link) && feed->phase == FEED_SERVING;
}

/* feed_start.c: each takes the feed as far towards serving as it can go now. */
int feed_start(struct feed *feed, struct error *err);
/* For one that was planned while the stream had no route. */
void feed_join_route(struct feed *feed);

/* feed_cursor.c */
int feed_open_cursor(struct feed *feed, struct error *err);
void feed_move_cursor(struct feed *feed);

/* loans.c */
void feed_borrow(struct feed *feed);
/* Gives back the batches that end at or before a position. */
void feed_return_loans(struct feed *feed, uint64_t position);
/* For lag = skip: goes on from the newest batch, if it is more than a window behind that. */
void feed_skip_ahead(struct feed *feed);
/* For lag = skip: goes on after the damage that has stopped the reader, if any has. */
void feed_skip_damage(struct feed *feed);
/* Whether the sender must wait for this receiver before the batch retires. */
bool feed_holds_back(const struct feed *feed, const struct broker_batch *batch);
void feed_on_retiring(struct feed *feed, const struct broker_batch *batch);

/* The oldest borrowed batch that is not wholly cut, or NULL. */
static inline struct broker_batch *feed_uncut_loan(const struct feed *feed)
{
    return feed->loans_cut == feed->loans_taken
               ? NULL
               : feed->loans[feed->loans_cut % feed->plan.loans_max];
}

/* cut.c */
extern const struct outlet_events feed_outlet_events;
struct pool_layout feed_offer_layout(const struct shape *shape);
int feed_cut(struct feed *feed, struct error *err);
void feed_reset_cut(struct feed *feed);
/* The error for a receiver whose mark is not the stream's. */
int feed_refuse_mark(const struct feed *feed, struct error *err);
