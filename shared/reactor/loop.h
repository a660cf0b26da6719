/* A core on a real thread: one libev loop, a mailbox, and helper threads. */
#pragma once

#include "reactor/core.h"

int loop_create(struct core **out, struct error *err);
/* Waits for the helpers and delivers the mail that is left. */
void loop_destroy(struct core *core);

/* Runs on the calling thread until loop_stop(), which only that thread may call. */
void loop_run(struct core *core);
void loop_stop(struct core *core);
/* Waits for events once and handles them, for a caller that waits on a condition. */
void loop_turn(struct core *core);

struct ev_loop *loop_ev(struct core *core);

/* The mailbox, and the one call that is safe from any thread: `job->done` runs on the core. */
void loop_post(struct core *core, struct job *job);
