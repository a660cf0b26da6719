/*
 * The delivery takes a receiver's batches from the inlet to the output. One flush covers all writes
 * before it.
 */
#pragma once

#include "hop/inlet.h"
#include "payload/output.h"

/* How far the output has got. */
struct progress {
    struct mark mark;
    struct bookmark bookmark;
    uint64_t bytes; /* that this process has written */
};

struct delivery {
    struct core *core;
    struct output *output;
    struct counters *counters;
    struct task *wake;
    uint64_t unix_offset_ns;
    struct pool *pool; /* the present link's */
    struct pool own_pool;
    uint32_t message_bytes;
    struct content content;
    struct list arriving;
    struct error error;
    uint32_t busy_count; /* requests that the output has */
    struct progress written;
    struct progress delivered;
    bool is_closed;          /* nothing more is asked of the output */
    struct timer poll_timer; /* no event says that a reader has emptied its pipe */
    uint64_t poll_pause_ns;

    struct output_request opening;
    struct output_request beginning;
    struct output_start start;
    bool has_begun;
    struct output_request flush;
    bool is_flushing;
    struct progress flush_target;
    struct output_request closing;
    bool has_closed; /* and that went well */
    struct output_request ending;
};

/* The caller has set the first five fields. */
void delivery_init(struct delivery *delivery);
void delivery_destroy(struct delivery *delivery);
/* Once. Only now does a file get checked, cut back or emptied. */
void delivery_begin(struct delivery *delivery, const struct output_start *start);

/* A pool serves one link. It closes once the output has nothing left and no link may pull. */
int delivery_open_pool(struct delivery *delivery, const struct start *start, struct error *err);
void delivery_close_pool(struct delivery *delivery);

struct intake *delivery_take(struct delivery *delivery);
void delivery_write(struct delivery *delivery, struct intake *intake);
/* Starts a flush if one is due, or asks how far the output's reader has got. */
void delivery_pump(struct delivery *delivery);
/* Has the receiver take another turn in a little while. */
void delivery_poll_soon(struct delivery *delivery);
/* Tells a settled output that nothing more comes. Returns true once it has proved whole. */
bool delivery_close(struct delivery *delivery, enum output_closing why);
/* Tells a closed output that the broker has heard of the end. Only the first call counts. */
void delivery_end(struct delivery *delivery);
void delivery_cancel(struct delivery *delivery);

/* Where the next link starts. */
static inline struct mark delivery_resume_mark(const struct delivery *delivery)
{
    return delivery->output->holds_batches ? delivery->written.mark : delivery->delivered.mark;
}

/* Whether all that it was given has been written, and flushed or read. */
static inline bool delivery_is_settled(const struct delivery *delivery)
{
    return delivery->busy_count == 0 && delivery->error.code == 0 &&
           delivery->delivered.mark.position == delivery->written.mark.position;
}
