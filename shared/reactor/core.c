#include "reactor/core.h"

/* Tasks that keep waking one another must not shut out events and timers. */
#define ROUNDS_PER_TURN 8

void core_init(struct core *core, const struct core_ops *ops)
{
    core->ops = ops;
    list_init(&core->deferred);
    list_init(&core->yielded);
    list_init(&core->timers);
}

static void run_round(struct core *core)
{
    struct list round;
    list_init(&round);
    list_splice(&round, &core->deferred);
    while (!list_is_empty(&round)) {
        struct task *task = LIST_FIRST(&round, struct task, node);
        list_remove(&task->node);
        task->run(task);
    }
}

bool core_run_tasks(struct core *core)
{
    list_splice(&core->deferred, &core->yielded);
    for (unsigned i = 0; i < ROUNDS_PER_TURN && !list_is_empty(&core->deferred); i++)
        run_round(core);
    return !list_is_empty(&core->deferred) || !list_is_empty(&core->yielded);
}

void core_fire(struct core *core, struct timer *timer)
{
    timer_cancel(core, timer);
    timer->fire(timer);
}

void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
    list_init(&timer->node);
    timer->fire = fire;
    timer->is_exact = false;
}

void timer_set(struct core *core, struct timer *timer, uint64_t due_ns)
{
    timer_cancel(core, timer);
    timer->due_ns = due_ns;
    list_append(&core->timers, &timer->node);
    core->ops->arm(core, timer);
}

void timer_cancel(struct core *core, struct timer *timer)
{
    if (!list_is_linked(&timer->node))
        return;
    list_remove(&timer->node);
    core->ops->disarm(core, timer);
}
