/*
 * Every thread starts here. It blocks signals, so the process's handlers do not run on it, and a
 * call that raises SIGPIPE or SIGXFSZ only fails. It has the diagnostic sink of its starter.
 */
#pragma once

#include <pthread.h>

#include "base/diag.h"
#include "base/error.h"

struct thread {
    pthread_t id;
    void *(*run)(void *argument);
    void *argument;
    struct diag_sink *sink;
};

/* The caller keeps `thread` until it has ended, and joins or detaches its `id`. */
int thread_start(struct thread *thread, void *(*run)(void *argument), void *argument,
                 struct error *err);
