#include "reactor/monitor.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "reactor/loop.h"

static void on_posted(struct job *job)
{
    struct monitor *monitor = OWNER_OF(job, struct monitor, job);
    monitor_lock(monitor);
    monitor->is_posted = false;
    if (monitor->core != NULL && monitor->task != NULL)
        task_defer(monitor->core, monitor->task);
    monitor_unlock(monitor);
}

int monitor_init(struct monitor *monitor, struct error *err)
{
    *monitor = (struct monitor){ .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                 .changed = PTHREAD_COND_INITIALIZER,
                                 .fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK),
                                 .job.done = on_posted };
    return monitor->fd >= 0 ? 0 : error_system(err, -errno, "cannot make a descriptor");
}

void monitor_destroy(struct monitor *monitor)
{
    if (monitor->fd >= 0)
        close(monitor->fd);
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->lock);
}

/* A kind that comes twice has been round the caller's loop, so any that is still stale is over. */
static void clear_fd(struct monitor *monitor, unsigned kind)
{
    uint32_t bit = 1U << kind;
    eventfd_t count = 0;
    monitor->stale_kinds &= (monitor->current_kinds & bit) != 0 ? 0 : ~bit;
    monitor->current_kinds |= bit;
    if (monitor->is_fd_clear || monitor->stale_kinds != 0)
        return;
    eventfd_read(monitor->fd, &count);
    monitor->is_fd_clear = true;
}

static int time_out(struct error *err)
{
    return error_set(err, -ETIME, "the timeout has passed");
}

int monitor_wait(struct monitor *monitor, struct deadline *deadline, struct error *err)
{
    if (deadline->timeout_ns == 0) {
        clear_fd(monitor, deadline->kind);
        return time_out(err);
    }
    uint64_t now_ns = clock_now_ns();
    if (deadline->due_ns == 0)
        deadline->due_ns = clock_after(now_ns, deadline->timeout_ns);
    if (now_ns >= deadline->due_ns)
        return time_out(err);
    const struct timespec due = clock_timespec(deadline->due_ns);
    monitor->waiter_count++;
    pthread_cond_clockwait(&monitor->changed, &monitor->lock, CLOCK_MONOTONIC, &due);
    monitor->waiter_count--;
    return 0;
}

void monitor_signal(struct monitor *monitor)
{
    if (monitor->waiter_count > 0)
        pthread_cond_broadcast(&monitor->changed);
    if (monitor->is_fd_clear)
        eventfd_write(monitor->fd, 1);
    monitor->is_fd_clear = false;
    monitor->stale_kinds |= monitor->current_kinds;
    monitor->current_kinds = 0;
}

void monitor_wake_core(struct monitor *monitor)
{
    if (monitor->is_posted || monitor->core == NULL)
        return;
    monitor->is_posted = true;
    loop_post(monitor->core, &monitor->job);
}
