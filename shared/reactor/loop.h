/* A core on a real thread: one libev loop, a mailbox, and helper threads. */
#pragma once

#include <ev.h>

#include "conf/choices.h"
#include "host/placement.h"
#include "reactor/core.h"

/* It sleeps when idle, and its helpers and pools go anywhere, unless it is then bound. */
int loop_create(struct core **out, struct error *err);
/* For one that may be short-lived and never have a job: it starts no helper before that. */
int loop_create_light(struct core **out, struct error *err);
void loop_bind(struct core *core, const struct binding *binding, enum poll_mode poll);
const cpu_set_t *loop_helper_cpus(struct core *core);
/* The most memory that it has had on reserved huge pages. */
uint64_t loop_huge_page_bytes(struct core *core);
/* The time that it has spent polling and found nothing. */
uint64_t loop_spun_ns(struct core *core);
/* Waits for the helpers and delivers the mail that is left. */
void loop_destroy(struct core *core);

/*
 * Runs on the calling thread until loop_stop(), which only that thread may call. That is one from
 * thread_start(), unless the process ignores SIGPIPE and SIGXFSZ.
 */
void loop_run(struct core *core);
void loop_stop(struct core *core);
/* Waits for events once and handles them, for a caller that waits on a condition. */
void loop_turn(struct core *core);

struct ev_loop *loop_ev(struct core *core);

/* A queue that can be looked at without a system call, but needs one to wake the loop. */
struct poller {
    struct list node;
    /* Returns whether there was anything. */
    bool (*poll)(struct poller *poller);
    void (*arm)(struct poller *poller);
};

/* Polls it every turn until the loop is about to sleep, and then arms it. To stop, unlink it. */
void loop_poll(struct core *core, struct poller *poller);

/* The mailbox, and the one call that is safe from any thread: `job->done` runs on the core. */
void loop_post(struct core *core, struct job *job);
