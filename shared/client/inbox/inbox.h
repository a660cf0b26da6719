/*
 * An inbox is a receiver whose output is messages that other threads take out. They read each where
 * it has landed, release it in any order, and acknowledge it when they choose. A batch's buffer is
 * used again once all its messages are released.
 *
 * Calls give -ETIME at their deadline, -ENODATA at the stream's end, and -ENOBUFS if the program
 * holds every buffer. Once the receiver has failed, and what had arrived is taken, they give its
 * outcome.
 */
#pragma once

#include "base/envelope.h"
#include "client/receiver/receiver.h"
#include "reactor/monitor.h"

struct inbox;
struct parcel;

/* What acknowledges a message. */
struct receipt {
    struct mark end;
    uint64_t generation; /* counts the seeks before it */
};

struct view {
    struct parcel *parcel; /* its batch */
    uint8_t *data;
    struct envelope envelope;
    uint64_t position;
    uint64_t time_ns;
    bool is_broadcast;
    bool follows_gap;
    bool are_buffers_low;
    struct receipt receipt;
};

struct inbox_setup {
    struct monitor *monitor;
    struct conf *conf; /* a seek changes its receiver.from, on the core */
    uint8_t *memory;   /* the program's, to receive into; or NULL */
    uint64_t memory_bytes;
};

int inbox_create(struct inbox **out, const struct inbox_setup *setup, struct error *err);
/* It must have been detached, if it was ever started. */
void inbox_destroy(struct inbox *inbox);

/* On the core. */

/* Starts the receiver. The setup needs no output; its host's on_done comes after a stop. */
int inbox_start(struct inbox *inbox, const struct receiver_setup *setup, struct error *err);
/* For one that could not be started. */
void inbox_fail(struct inbox *inbox, const struct error *why);
void inbox_cancel(struct inbox *inbox);
/* After on_done: needs the core no more. Views stay valid. */
void inbox_detach(struct inbox *inbox);

/* On any other thread, with the monitor's lock. */

/* Waits until a broker has accepted the receiver. */
int inbox_await_start(struct inbox *inbox, struct deadline *deadline, struct error *err);
int inbox_take(struct inbox *inbox, struct view *view, struct deadline *deadline,
               struct error *err);
void inbox_release(struct inbox *inbox, struct parcel *parcel);
/*
 * Keeps a parcel that has a view out until a copy from it is over. Returns its pool, or NULL if
 * that is the program's memory.
 */
const struct region *inbox_begin_copy(struct inbox *inbox, struct parcel *parcel);
void inbox_end_copy(struct inbox *inbox, struct parcel *parcel);
/* With NULL, all that has been taken. */
void inbox_acknowledge(struct inbox *inbox, const struct receipt *receipt);
/* For a member of a group: gives a message back as failed, or asks for more time. */
int inbox_reject(struct inbox *inbox, const struct receipt *receipt, struct error *err);
int inbox_extend(struct inbox *inbox, struct error *err);
/* `from` must be valid for receiver.from. */
int inbox_seek(struct inbox *inbox, const char *from, struct error *err);
/* The position of the next message. */
uint64_t inbox_position(const struct inbox *inbox);
/* Tells the broker what has been acknowledged, and waits until the receiver has left. */
int inbox_stop(struct inbox *inbox, struct deadline *deadline, struct error *err);
