/* Threads that run a core's blocking jobs. With one thread, jobs run and finish in order. */
#pragma once

#include <pthread.h>

#include "reactor/core.h"

struct workers;

enum workers_ending {
    WORKERS_FINISH,    /* run every job that was submitted */
    WORKERS_INTERRUPT, /* the same, but blocking calls fail with EINTR until all have returned */
};

struct workers *workers_create(struct core *core, unsigned threads_max);
void workers_submit(struct workers *workers, struct job *job);
void workers_destroy(struct workers *workers, enum workers_ending ending);

/* For a job that got EINTR: whether it should give up, not try again. */
bool workers_interrupted(void);

/* Starts a thread that blocks the signals which the main thread's loop watches. */
pthread_t thread_start(void *(*run)(void *argument), void *argument);
