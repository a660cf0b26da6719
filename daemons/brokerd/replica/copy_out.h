/*
 * This offers one follower the primary's batches, each whole and as it was received. It takes
 * them from the queue while acks wait for that follower, and otherwise reads them from the log.
 */
#pragma once

#include "brokerd/replica/replica.h"
#include "hop/outlet.h"

struct copy_out_offer;

struct copy_out {
    struct replica *replica; /* NULL until it has started */
    struct shape shape;
    struct outlet outlet;
    struct counters counters; /* the outlet's, which the stream's would take for a receiver's */
    struct pin pin;
    struct copy_out_offer *offers; /* a ring of a window */
    uint64_t returned_count;
    uint64_t charged_bytes;

    struct queue_reader queue_reader; /* in the queue once `pin.has_queue_pool` */
    uint32_t live_count;              /* of the offers */
    struct log_reader reader;
    struct message *tables; /* one for each offer, once there is a reader */
};

/* Tells the follower the shape, and attaches the outlet. */
void copy_out_start(struct copy_out *copy, struct replica *replica, struct link *link,
                    struct mark start);
/* Offers what it has credit for. Gives -EILSEQ if the follower's log is no prefix of this one. */
int copy_out_pump(struct copy_out *copy, bool takes_live, struct error *err);
/* For a link that has closed. */
void copy_out_on_closed(struct copy_out *copy);
/* Call it from then on, until it returns true. */
bool copy_out_stop(struct copy_out *copy);

static inline bool copy_out_has_started(const struct copy_out *copy)
{
    return copy->replica != NULL;
}
