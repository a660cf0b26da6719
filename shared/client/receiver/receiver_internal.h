/* The parts of a receiver share its state, and call each other, through this header. */
#pragma once

#include "client/dialer.h"
#include "client/receiver/delivery.h"
#include "client/receiver/direct_client.h"
#include "client/receiver/losses.h"
#include "client/receiver/membership.h"
#include "client/receiver/receiver.h"
#include "hop/stall.h"

enum receiver_phase {
    RECEIVER_RESTING,
    RECEIVER_DIALING, /* until the broker has said where it starts */
    RECEIVER_RECEIVING,
    RECEIVER_DRAINING, /* the link has closed, and the output still has its batches */
    RECEIVER_DONE,
};

struct receiver {
    struct receiver_setup setup;
    const struct conf *conf;
    struct core *core;
    const char *stream;
    struct counters *counters;
    struct task pump;
    struct delivery delivery;
    struct losses losses;
    struct membership membership; /* if it is a member */
    struct dialer dialer;
    struct stall_watch stall;
    struct hello hello; /* its stream_id is zero until the first start */

    enum receiver_phase phase;
    struct link *link; /* NULL once it has closed */
    struct direct_client direct;
    bool direct_has_failed; /* so the link to the broker was given up */
    bool direct_is_failing; /* and nothing has arrived since */
    enum stall broker_stall;
    struct inlet inlet;
    uint64_t message_count; /* received, on all links */
    struct drops drops;     /* on the links before this inlet's */

    bool is_welcome;
    bool broker_persists;
    bool is_stopping;
    bool is_pausing;       /* which is a way of stopping */
    struct timer deadline; /* for a stop, and then for the output */
    bool is_leaving;
    struct error failure;    /* no code while all is well */
    struct error incomplete; /* has a code once it has all that there is, with a gap or an abort */
};

static inline void receiver_wake(struct receiver *receiver)
{
    task_defer(receiver->core, &receiver->pump);
}

static inline bool receiver_is_member(const struct receiver *receiver)
{
    return hello_is_of_member(&receiver->hello);
}

/* receiver.c */
void receiver_move(struct receiver *receiver, enum receiver_phase next);
/* Ends every link, and tells the peers `why`, or with NULL that all went well. */
void receiver_leave(struct receiver *receiver, const struct error *why);

/* receiver_link.c */
void receiver_init_dialer(struct receiver *receiver);
void receiver_dial(struct receiver *receiver);

/* receiver_outcome.c */
/* Leaves, unless it is already leaving. */
void receiver_fail(struct receiver *receiver, const struct error *why);
/* The stream has ended, and the output has all of it. */
void receiver_conclude(struct receiver *receiver);
/* For a receiver that has left: tells its host the outcome, once the output is done. */
void receiver_finish(struct receiver *receiver);
