/*
 * What the inputs and outputs that block have in common: a thread of their own, their `worker`,
 * which takes the requests in order so that the core never waits.
 */
#pragma once

#include "payload/input.h"
#include "payload/output.h"

int threaded_start(struct workers **worker, struct core *core, struct error *err);

/* As `read` and `cancel`, for an input that has `fill`. */
void threaded_read(struct input *input, struct input_request *request);
void threaded_cancel_input(struct input *input);

/* As `write` and `cancel`, for an output that has `take`. */
void threaded_write(struct output *output, struct output_request *request);
void threaded_cancel_output(struct output *output);
/* On the worker: whether the output has neither failed nor been cancelled. */
bool threaded_output_is_ok(struct output *output);

static inline struct output_request *output_request_of(struct job *job)
{
    return OWNER_OF(job, struct output_request, job);
}

/* The `done` of a request's last job. */
void output_request_finish(struct job *job);
