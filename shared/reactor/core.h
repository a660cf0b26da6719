/*
 * A core is one thread of control with its clock, timers, tasks and helpers. Protocol, routing and
 * log code knows only this interface, so it runs the same on a real loop and in the simulator.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"

struct core;
struct sum_team;

/* Work for the core itself. Scheduling a task that is already waiting does nothing. */
struct task {
    struct list node;
    void (*run)(struct task *task);
};

struct timer {
    struct list node; /* in the core's list while it is set */
    uint64_t due_ns;
    void (*fire)(struct timer *timer);
    bool is_exact;       /* others may be a millisecond late; a core has at most one of these */
    uint64_t watcher[6]; /* room for the core's own use */
};

/* Work that may block: `work` runs on a helper thread, then `done` runs on the core. */
struct job {
    struct list node;
    void (*work)(struct job *job);
    void (*done)(struct job *job);
};

struct core_ops {
    uint64_t (*now)(struct core *core);
    void (*arm)(struct core *core, struct timer *timer);
    void (*disarm)(struct core *core, struct timer *timer);
    void (*offload)(struct core *core, struct job *job);
    void (*random)(struct core *core, void *out, size_t bytes);
    /* Zeroed, block-aligned memory. Its pages come as they are touched. */
    int (*map)(struct core *core, struct region *region, uint64_t bytes, enum sharing sharing,
               struct error *err);
    void (*unmap)(struct core *core, struct region *region);
    uint64_t (*unix_now)(struct core *core);
    /* For a region that is about to be busy: has it take all its pages, if they are faster so. */
    void (*warm)(struct core *core, const struct region *region);
    /* Gives pages back to the host, where that can be done. What they held is lost. */
    void (*discard)(struct core *core, const struct region *region, uint64_t offset,
                    uint64_t bytes);
};

struct core {
    const struct core_ops *ops;
    struct list deferred;
    struct list yielded;
    struct list timers;
    struct sum_team *sum_team; /* the threads that share its checksums, or NULL */
};

void core_init(struct core *core, const struct core_ops *ops);
/* Runs the tasks of one turn. Returns whether any wait for the next. */
bool core_run_tasks(struct core *core);
/* Unsets a timer that is due, and calls it. */
void core_fire(struct core *core, struct timer *timer);

static inline uint64_t core_now(struct core *core)
{
    return core->ops->now(core);
}

/* The wall clock, which may be set forward or back at any time. */
static inline uint64_t core_unix_now(struct core *core)
{
    return core->ops->unix_now(core);
}

static inline void core_offload(struct core *core, struct job *job)
{
    core->ops->offload(core, job);
}

static inline void core_random(struct core *core, void *out, size_t bytes)
{
    core->ops->random(core, out, bytes);
}

static inline void task_init(struct task *task, void (*run)(struct task *task))
{
    list_init(&task->node);
    task->run = run;
}

/* Runs the task in this turn, after the events that have already arrived. */
static inline void task_defer(struct core *core, struct task *task)
{
    if (!list_is_linked(&task->node))
        list_append(&core->deferred, &task->node);
}

/* As task_defer(), but ahead of the tasks that are waiting. */
static inline void task_hurry(struct core *core, struct task *task)
{
    if (!list_is_linked(&task->node))
        list_append(core->deferred.next, &task->node);
}

/* Runs the task in the next turn, so that long work lets new events in between its slices. */
static inline void task_yield(struct core *core, struct task *task)
{
    if (!list_is_linked(&task->node))
        list_append(&core->yielded, &task->node);
}

static inline void task_cancel(struct task *task)
{
    list_remove(&task->node);
}

void timer_init(struct timer *timer, void (*fire)(struct timer *timer));
/* Sets or moves a timer, which fires once. */
void timer_set(struct core *core, struct timer *timer, uint64_t due_ns);
void timer_cancel(struct core *core, struct timer *timer);
