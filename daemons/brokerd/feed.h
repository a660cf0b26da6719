/*
 * A feed is the broker's end of one receiver's hop. It borrows live batches from the route while
 * its budget allows, reads whatever it missed from the log, and cuts both into hop 2's batches.
 */
#pragma once

#include "brokerd/plan.h"
#include "brokerd/stream.h"
#include "hop/outlet.h"
#include "store/reader.h"

struct feed {
    struct list node;
    struct stream *stream;
    struct link *link; /* NULL once it has closed */
    char name[NAME_BYTES];
    enum lag_policy lag;
    struct id ticket;
    bool has_started;
    struct feed_plan plan;
    uint64_t charged_bytes;
    uint64_t counted_offset; /* of bytes_delivered */
    struct outlet outlet;
    struct pool offers;

    /* A ring of borrowed batches. Those before `loans_cut` wait only for the receiver's pull. */
    struct broker_batch **loans;
    uint64_t loans_returned;
    uint64_t loans_cut;
    uint64_t loans_taken;
    uint64_t claimed; /* everything before this position is borrowed, cut, or left to the reader */

    struct log_reader reader;
    bool has_missed; /* the batch at `claimed` has retired, and lies at `missed_at` */
    struct log_address missed_at;

    /* How much of the batch being cut is done. */
    uint32_t cut_messages;
    uint64_t cut_bytes;
    struct batch_cursor cut_cursor;
};

/* feed.c */
int feed_create(struct stream *stream, struct link *link, struct error *err);
/* May free the feed. */
void feed_pump(struct feed *feed);
/* Whether its receiver has given credit. */
bool feed_is_ready(const struct feed *feed);

/* loans.c */
void feed_borrow(struct feed *feed);
/* Gives back the batches that end at or before a position. */
void feed_return_loans(struct feed *feed, uint64_t position);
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
struct pool_layout feed_offer_layout(const struct shape *shape);
int feed_cut(struct feed *feed, struct error *err);
void feed_on_released(struct outlet *outlet, struct offer *offer);
