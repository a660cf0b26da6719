/* A receiver's batches, from the inlet to the output. One flush covers all writes before it. */
#pragma once

#include "hop/inlet.h"
#include "payload/output.h"

struct delivery {
    struct core *core;
    struct output *output;
    struct counters *counters;
    struct task *wake;
    struct pool pool;
    struct list arriving;
    struct error error;
    uint32_t busy_count; /* requests that the output has */
    uint64_t written_count;
    struct mark written;
    struct mark delivered;
    bool is_closed; /* nothing more is asked of the output */

    struct output_request opening;
    struct output_request clearing;
    bool has_started;
    struct output_request flush;
    bool is_flushing;
    bool has_flushed;
    struct mark flush_target;
};

/* The caller has set the first four fields. */
void delivery_init(struct delivery *delivery);
/* Makes the pool. Only now does an output that is overwritten lose what it held. */
int delivery_start(struct delivery *delivery, const struct shape *shape, struct error *err);
/* The output must have nothing left, and no link may still pull. */
void delivery_destroy(struct delivery *delivery);

struct intake *delivery_take(struct delivery *delivery);
void delivery_write(struct delivery *delivery, struct intake *intake);
/* Starts a flush if one is due. */
void delivery_pump(struct delivery *delivery);
void delivery_cancel(struct delivery *delivery);

/* Whether all that it was given has been written and flushed. */
static inline bool delivery_is_complete(const struct delivery *delivery)
{
    return delivery->busy_count == 0 && delivery->has_flushed && delivery->error.code == 0 &&
           delivery->delivered.position == delivery->written.position;
}
