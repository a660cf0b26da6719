/* Threads that run a core's blocking jobs. With one thread, jobs run and finish in order. */
#pragma once

#include <poll.h>

#include "reactor/core.h"

#define WORKERS_POLL_MAX 2

struct workers;

enum workers_ending {
    WORKERS_FINISH,    /* run every job that was submitted */
    WORKERS_INTERRUPT, /* the same, but workers_poll() waits no more */
    WORKERS_IF_NEEDED, /* as the first, but the first thread too starts only for a job */
};

/* Starts one thread. Others start when all are busy; if they cannot, jobs wait their turn.
 * If there is none at all and none can start, a job runs on the thread that submits it. */
int workers_create(struct workers **out, struct core *core, unsigned threads_max,
                   enum workers_ending ending, struct error *err);
/* Moves the threads to the core's helper CPUs, after those have changed. */
void workers_bind(struct workers *workers);
void workers_submit(struct workers *workers, struct job *job);
void workers_destroy(struct workers *workers);

/* Whether the calling job should give up. */
bool workers_interrupted(void);
/*
 * As poll(), until a time of the monotonic clock or FOREVER, and fails with ECANCELED once the job
 * should give up. A job that waits for another process must wait here, since nothing else wakes it.
 */
int workers_poll(struct pollfd *wanted, unsigned count, uint64_t deadline_ns);
/* For what gives no event: sleeps a little longer each time. Returns 0 or -ECANCELED. */
int workers_pause(uint64_t *pause_ns);
