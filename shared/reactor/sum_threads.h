/*
 * Sum threads wait on CPUs that no stream is using, and work beside a core for the length of one
 * call. All of a process's cores may draw on the same threads.
 */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "base/error.h"

#define TEAM_THREADS_MAX 15

struct sum_thread;

/* The threads that one core may ask. */
struct sum_team {
    struct sum_thread *threads[TEAM_THREADS_MAX];
    unsigned count;
};

struct sum_thread_setup {
    cpu_set_t cpus;
    const _Atomic uint64_t *stream_count; /* it is not asked while this is above 0; may be NULL */
    bool spins;                           /* for a moment, before it sleeps */
};

int sum_thread_start(struct sum_thread **out, const struct sum_thread_setup *setup,
                     struct error *err);
/* No core may be using it. */
void sum_thread_stop(struct sum_thread *thread);

/* Takes up to `most` of a team's threads that are free. They must then be given to sum_team_run().
 */
struct sum_team sum_team_take(const struct sum_team *team, uint64_t most);
/*
 * Runs `work` here, and on each of the threads that wakes before that is over. So `work` must take
 * shares until none is left. Once this returns, no thread touches `subject`, and all are free.
 */
void sum_team_run(const struct sum_team *taken, void (*work)(void *subject, bool is_helper),
                  void *subject);
