/*
 * The send queue holds a sender's batches from the input until the broker has released them. They
 * outlast a link: those that were offered on one come back, and are offered on the next.
 */
#pragma once

#include "client/sender/reserve.h"
#include "client/sender/schedule.h"
#include "hop/outlet.h"
#include "payload/input.h"

enum recheck_state {
    RECHECK_NEEDED,
    RECHECK_DUE, /* only the input's last batch is left, and it could go now */
    RECHECK_RUNNING,
    RECHECK_OVER, /* or of no use for this input */
};

struct send_queue {
    struct core *core;
    struct input *input;
    const struct sender_conf *conf;
    struct counters *counters;
    struct task *wake;
    struct shape shape;
    uint64_t unix_offset_ns;
    const struct transport *mapper; /* by which peers might map its pool, or NULL */

    struct schedule schedule;
    struct pool pool;
    struct reserve reserve;
    struct list summing;
    struct list ready;
    struct list returned;
    uint32_t filling_count; /* requests that the input has, a recheck among them */
    uint32_t pushed_count;  /* that the outlet has */
    uint64_t held_bytes;    /* summing or ready */
    struct mark next;       /* before the first ready batch */
    uint64_t released;      /* the position before which no batch is needed any more */
    uint64_t dropped_bytes; /* of partial messages, which the input has left out */
    uint64_t file_count;    /* of a dataset, the most that have been read */
    bool sums;
    bool has_broadcasts;
    bool has_envelopes; /* or batches of several extents, so the broker must know of them */
    bool holds_extents; /* in the input's buffers; kept here, since the input is destroyed first */
    bool has_ended;     /* the input has no more to give */
    bool has_failed;
    bool is_cut_off;  /* by sender.duration, so what is still filling is not wanted */
    bool ends_in_gap; /* bytes were dropped after the last batch that is held */
    enum recheck_state recheck_state;
    struct input_recheck recheck;
};

/* Batches in the pool: the window, and for a pipe those of sender.buffer. */
uint64_t send_queue_batch_count(const struct conf *conf, struct shape shape, bool is_repeatable);

/* The caller has set the first eight fields. */
int send_queue_init(struct send_queue *queue, uint64_t batch_count, bool shared, struct error *err);
/* Nothing may be filling, or in an outlet. */
void send_queue_destroy(struct send_queue *queue);

void send_queue_read(struct send_queue *queue);
/* Has a pipe end after what is in it now. Other inputs go on. */
void send_queue_drain(struct send_queue *queue);
void send_queue_sum(struct send_queue *queue);
/* For a broker that asks for checksums. No batch may be in an outlet. */
void send_queue_require_sums(struct send_queue *queue);
/* It stops at a gap, and at the last batch of an input that has yet to be rechecked. */
void send_queue_push(struct send_queue *queue, struct outlet *outlet);
/* Has the input rechecked once that is due. `origin` lies before its first message. */
void send_queue_recheck(struct send_queue *queue, struct mark origin);

/* Whether the input dropped bytes at `next`. Nothing more is pushed until the gap is passed. */
bool send_queue_is_at_gap(const struct send_queue *queue);
void send_queue_pass_gap(struct send_queue *queue);

extern const struct outlet_events send_queue_outlet_events;
/* Destroys the outlet, and takes back what it had. */
void send_queue_recall(struct send_queue *queue, struct outlet *outlet);

/*
 * Drops the messages before a position, which the broker has. Returns whether it has got there;
 * `next` is then the mark to compare.
 */
bool send_queue_skip_to(struct send_queue *queue, uint64_t position);
/* Has a repeatable input start again at a mark. Returns false while reads are still in flight. */
bool send_queue_rewind(struct send_queue *queue, struct mark origin, struct mark mark);

/* Whether the input is over, and all of it has been pushed or skipped. */
static inline bool send_queue_is_exhausted(const struct send_queue *queue)
{
    return queue->has_ended && queue->filling_count == 0 && queue->held_bytes == 0 &&
           queue->recheck_state == RECHECK_OVER;
}

/* Whether a first batch could be offered at once. A pipe's may never come, so is not awaited. */
static inline bool send_queue_is_primed(const struct send_queue *queue)
{
    return !queue->input->is_repeatable || !list_is_empty(&queue->ready) ||
           send_queue_is_exhausted(queue);
}
