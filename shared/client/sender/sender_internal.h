/* The parts of a sender share its state, and call each other, through this header. */
#pragma once

#include "client/dialer.h"
#include "client/sender/direct_server.h"
#include "client/sender/resume.h"
#include "client/sender/sender.h"
#include "hop/stall.h"

enum sender_phase {
    SENDER_RESTING,
    SENDER_DIALING,  /* until the broker has given the resume point */
    SENDER_CHECKING, /* passing over what the broker has, and comparing it */
    SENDER_BEGUN,    /* until the broker is ready */
    SENDER_SENDING,
    SENDER_RECALLING, /* the link has closed, and receivers may still be pulling */
    SENDER_DONE,
};

struct sender {
    struct sender_setup setup;
    const struct conf *conf;
    struct core *core;
    const char *stream;
    struct counters *counters;
    struct task pump;
    struct send_queue queue;
    struct resume resume;
    struct dialer dialer;
    struct stall_watch stall;
    struct hello hello; /* its stream_id is zero until the first resume point */

    enum sender_phase phase;
    struct link *link;
    bool passes_through;
    bool has_told_gap; /* and awaits the broker's answer */
    enum stall broker_stall;
    struct outlet outlet;
    struct direct_server direct;

    bool is_reshaping;
    struct shape old_shape; /* meanwhile */

    bool keeps_open;
    bool is_welcome; /* by any link so far */
    bool is_stopping;
    struct timer stop_deadline;
    bool is_concluded;
    bool is_leaving;
    struct error failure; /* no code while all is well */
};

static inline void sender_wake(struct sender *sender)
{
    task_defer(sender->core, &sender->pump);
}

/* sender.c */
void sender_move(struct sender *sender, enum sender_phase next);
/* Ends the input and every link, and tells the broker `why`, or with NULL that all went well. */
void sender_leave(struct sender *sender, const struct error *why);
/* Leaves, unless it is already leaving. */
void sender_fail(struct sender *sender, const struct error *why);
void sender_fail_stopped(struct sender *sender);

/* sender_link.c */
void sender_init_dialer(struct sender *sender);
void sender_dial(struct sender *sender);
void sender_check_input(struct sender *sender);

/* sender_input.c */
void sender_send(struct sender *sender);
/* In any phase but SENDER_SENDING. */
void sender_read_ahead(struct sender *sender);

/* sender_outcome.c */
/* The broker has confirmed the input's end, which may be an abort. */
void sender_conclude(struct sender *sender);
/* For a sender that has left, and has nothing in flight: tells its host the outcome. */
void sender_finish(struct sender *sender);
