/*
 * A monitor guards state that a core shares with other threads. Those wait on it for a change, by a
 * timeout or by polling its descriptor, and have the core look at what they have changed.
 */
#pragma once

#include <pthread.h>

#include "reactor/core.h"

struct monitor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned waiter_count;
    int fd; /* readable, unless each kind of call that polls has timed out since the last change */
    bool is_fd_clear;
    uint32_t current_kinds; /* a bit for each that has timed out since then */
    uint32_t stale_kinds;   /* and for each that did only before, and so may now succeed */

    struct core *core; /* NULL while there is none to wake */
    struct job job;
    bool is_posted;
    struct task *task; /* deferred on the core by monitor_wake_core() */
};

/* How long one call may wait. The clock is read only once it has to. */
struct deadline {
    uint64_t timeout_ns; /* or FOREVER */
    uint64_t due_ns;     /* 0 until the first wait */
    unsigned kind;       /* below 32; calls of one kind wait for the same thing */
};

int monitor_init(struct monitor *monitor, struct error *err);
void monitor_destroy(struct monitor *monitor);

static inline void monitor_lock(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
}

static inline void monitor_unlock(struct monitor *monitor)
{
    pthread_mutex_unlock(&monitor->lock);
}

/* The rest are called with the lock. */

/*
 * Returns 0 when it is worth looking again, and -ETIME once the deadline has passed. Only a timeout
 * of 0 clears the descriptor, so threads that block do not disturb the one that polls.
 */
int monitor_wait(struct monitor *monitor, struct deadline *deadline, struct error *err);
/* Something has changed that a thread may be waiting for. */
void monitor_signal(struct monitor *monitor);
void monitor_wake_core(struct monitor *monitor);
