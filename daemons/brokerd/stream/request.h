/*
 * Carries an operator's request from the hello until its answer has gone out. What each request
 * does is in operations.c, or for one that concerns no single stream, in listing.c.
 */
#pragma once

#include "brokerd/common/context.h"
#include "hop/patterns.h"
#include "hop/requests.h"

/* What a step returns, beside an error. */
enum {
    REQUEST_WAITS,
    REQUEST_IS_DONE,
};

struct operator_request;
struct relays;

/* Takes a request as far as it can go now. It is called again in each turn while it waits. */
typedef int request_step_fn(struct operator_request *request, struct error *err);

/* The requests about one subject: a stream's parts, or the broker. */
struct requests {
    struct broker_context *broker;
    struct task *wake;
    request_step_fn *step;
    void *subject;
    struct list list;
    uint32_t count;
};

struct operator_request {
    struct list node;
    struct requests *requests;
    struct link *link; /* NULL once it has closed */
    struct flow flow;
    bool is_relayed; /* by another broker, which wants only what is here */
    uint64_t began_ns;
    struct abort_reason abort;   /* once the operator has sent it */
    char pattern[NAME_BYTES];    /* likewise */
    struct limits_change limits; /* the same */

    /* For its step. */
    bool has_begun;
    uint64_t change;
    struct timer timer; /* wakes it */
    struct job job;
    bool is_job_running; /* which owns the answer meanwhile */
    int job_status;
    bool wants_statuses;
    bool stays_open; /* so its answer goes out as it is made, and it is woken once all has */
    void *state;
    void (*destroy_state)(struct operator_request *request); /* or NULL */
    struct relays *relays;                                   /* or NULL */
    /* With those: it is called once the link has closed, until it returns true and they are gone.
     */
    bool (*let_go)(struct operator_request *request);

    uint8_t *answer; /* frames */
    size_t answer_bytes;
    size_t answer_capacity;
    size_t sent_bytes;
};

void requests_init(struct requests *requests, struct broker_context *broker, struct task *wake,
                   request_step_fn *step, void *subject);
int requests_add(struct requests *requests, struct link *link, struct error *err);
void requests_pump(struct requests *requests);

/* Adds a frame to the answer, which goes out once the step is done. */
void request_answer(struct operator_request *request, enum frame_type type, const void *body,
                    size_t bytes);

/* The same for whole frames. */
void request_answer_frames(struct operator_request *request, const void *frames, size_t bytes);
/* Runs `work` on a helper thread with the request's job, and then wakes the request. */
void request_start_job(struct operator_request *request, void (*work)(struct job *job));

/* Sets its timer, unless that is due sooner. */
void request_wake_at(struct operator_request *request, uint64_t time_ns);

static inline void request_wake(struct operator_request *request)
{
    task_defer(request->requests->broker->core, request->requests->wake);
}
