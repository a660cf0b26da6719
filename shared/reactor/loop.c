#include "reactor/loop.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "reactor/libev.h"
#include "reactor/mapping.h"
#include "reactor/workers.h"

/* They start only when all others are busy, which takes the `threads` I/O engine. */
#define HELPERS_MAX 256
#define SLOW_TO_UNMAP_BYTES (256 * MIB)
/* Sleeping and waking cost some microseconds, which matters only for a wait about as short. */
#define SHORTEST_SPIN_NS (4 * MICROSECOND)
#define LONGEST_SPIN_NS (64 * MICROSECOND)

struct loop {
    struct core core;
    struct ev_loop *ev;
    ev_prepare before_wait;
    ev_idle stay_awake;
    ev_async doorbell;
    ev_io alarm; /* a timerfd, since epoll waits in whole milliseconds */
    struct timer *exact_timer;
    pthread_mutex_t mail_lock;
    struct list mail;
    struct workers *helpers;
    struct binding binding;
    uint64_t huge_bytes;
    uint64_t huge_peak_bytes;
    struct list gatherings;

    enum poll_mode poll;
    struct list pollers;
    bool was_quiet;         /* the last look found no event */
    uint64_t idle_since_ns; /* or 0 */
    uint64_t spin_ns;
    uint64_t spinning_since_ns; /* or 0 */
    uint64_t spun_ns;
};

static struct loop *loop_of(struct core *core)
{
    return OWNER_OF(core, struct loop, core);
}

static uint64_t loop_now(struct core *core)
{
    return clock_now_ns();
}

static uint64_t loop_unix_now(struct core *core)
{
    return clock_unix_ns();
}

static ev_timer *watcher_of(struct timer *timer)
{
    _Static_assert(sizeof(timer->watcher) >= sizeof(ev_timer), "a timer has room for libev's");
    return (ev_timer *)(void *)timer->watcher;
}

static void on_timer(struct ev_loop *ev, ev_timer *watcher, int events)
{
    core_fire(ev_userdata(ev), OWNER_OF(watcher, struct timer, watcher));
}

static void on_alarm(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct loop *loop = OWNER_OF(watcher, struct loop, alarm);
    uint64_t expiries = 0;
    if (read(watcher->fd, &expiries, sizeof(expiries)) > 0 && loop->exact_timer != NULL)
        core_fire(&loop->core, loop->exact_timer);
}

static void loop_arm(struct core *core, struct timer *timer)
{
    if (timer->is_exact) {
        const struct itimerspec once = { .it_value = clock_timespec(timer->due_ns) };
        ASSERT(loop_of(core)->exact_timer == NULL);
        loop_of(core)->exact_timer = timer;
        timerfd_settime(loop_of(core)->alarm.fd, TFD_TIMER_ABSTIME, &once, NULL);
        return;
    }
    struct ev_loop *ev = loop_ev(core);
    uint64_t now_ns = clock_now_ns();
    ev_now_update(ev);
    ev_timer_init(watcher_of(timer), on_timer,
                  clock_seconds(timer->due_ns - min_u64(now_ns, timer->due_ns)), 0);
    /* A peer's bytes that are already here must be read before its deadline is judged. */
    ev_set_priority(watcher_of(timer), EV_MINPRI);
    ev_timer_start(ev, watcher_of(timer));
}

static void loop_disarm(struct core *core, struct timer *timer)
{
    if (timer->is_exact)
        loop_of(core)->exact_timer = NULL;
    else
        ev_timer_stop(loop_ev(core), watcher_of(timer));
}

static void loop_offload(struct core *core, struct job *job)
{
    workers_submit(loop_of(core)->helpers, job);
}

static void loop_random(struct core *core, void *out, size_t bytes)
{
    int status = getentropy(out, bytes);
    ASSERT(status == 0);
}

/* A region that is getting huge pages, one each turn. */
struct gathering {
    struct list node;
    struct core *core;
    struct task task;
    struct region region;
    uint64_t offset;
};

static void end_gathering(struct gathering *gathering)
{
    task_cancel(&gathering->task);
    list_remove(&gathering->node);
    free(gathering);
}

static void gather(struct task *task)
{
    struct gathering *gathering = OWNER_OF(task, struct gathering, task);
    gathering->offset = mapping_gather_pages(&gathering->region, gathering->offset);
    if (gathering->offset == 0)
        end_gathering(gathering);
    else
        task_yield(gathering->core, task);
}

static void stop_gathering(struct core *core, const struct region *region)
{
    LIST_EACH(gathering, &loop_of(core)->gatherings, struct gathering, node)
        if (gathering->region.base == region->base)
            end_gathering(gathering);
}

static void loop_discard(struct core *core, const struct region *region, uint64_t offset,
                         uint64_t bytes)
{
    stop_gathering(core, region);
    mapping_discard(region, offset, bytes);
}

static void loop_warm(struct core *core, const struct region *region)
{
    struct loop *loop = loop_of(core);
    struct gathering *gathering = region->fd >= 0 ? malloc(sizeof(*gathering)) : NULL;
    if (gathering == NULL)
        return; /* small pages work too */
    *gathering = (struct gathering){ .core = &loop->core, .region = *region };
    list_append(&loop->gatherings, &gathering->node);
    task_init(&gathering->task, gather);
    task_defer(&loop->core, &gathering->task);
}

static int loop_map(struct core *core, struct region *region, uint64_t bytes, enum sharing sharing,
                    struct error *err)
{
    struct loop *loop = loop_of(core);
    if (mapping_create(region, bytes, sharing, loop->binding.numa_node, err) < 0)
        return error_code(err);
    loop->huge_bytes += region->is_huge ? region->bytes : 0;
    loop->huge_peak_bytes = max_u64(loop->huge_peak_bytes, loop->huge_bytes);
    return 0;
}

struct unmapping {
    struct job job;
    struct region region;
};

static void do_unmap(struct job *job)
{
    mapping_destroy(&OWNER_OF(job, struct unmapping, job)->region);
}

static void on_unmapped(struct job *job)
{
    free(OWNER_OF(job, struct unmapping, job));
}

static void loop_unmap(struct core *core, struct region *region)
{
    stop_gathering(core, region);
    loop_of(core)->huge_bytes -= region->is_huge ? region->bytes : 0;
    struct unmapping *unmapping =
        region->bytes >= SLOW_TO_UNMAP_BYTES ? malloc(sizeof(*unmapping)) : NULL;
    if (unmapping == NULL) {
        mapping_destroy(region);
        return;
    }
    *unmapping = (struct unmapping){ { .work = do_unmap, .done = on_unmapped }, *region };
    loop_offload(core, &unmapping->job);
}

static const struct core_ops loop_ops = {
    .now = loop_now,
    .unix_now = loop_unix_now,
    .arm = loop_arm,
    .disarm = loop_disarm,
    .offload = loop_offload,
    .random = loop_random,
    .map = loop_map,
    .unmap = loop_unmap,
    .warm = loop_warm,
    .discard = loop_discard,
};

void loop_poll(struct core *core, struct poller *poller)
{
    if (!list_is_linked(&poller->node))
        list_append(&loop_of(core)->pollers, &poller->node);
}

static bool poll_all(struct loop *loop)
{
    bool has_found = false;
    LIST_EACH(poller, &loop->pollers, struct poller, node)
        has_found |= poller->poll(poller);
    return has_found;
}

/* Something may slip in before the arming, so each is looked at once more. */
static bool arm_all(struct loop *loop)
{
    LIST_EACH(poller, &loop->pollers, struct poller, node) {
        poller->arm(poller);
        if (poller->poll(poller))
            return false;
        list_remove(&poller->node);
    }
    return list_is_empty(&loop->core.deferred);
}

/*
 * Spins for longer while work comes soon, and for less when it does not. A spin that keeps the peer
 * off the same CPU makes the wait long, and so puts an end to itself.
 */
static void learn_from_wait(struct loop *loop)
{
    if (loop->idle_since_ns == 0)
        return;
    uint64_t waited_ns = clock_now_ns() - loop->idle_since_ns;
    if (waited_ns > LONGEST_SPIN_NS)
        loop->spin_ns = loop->spin_ns > SHORTEST_SPIN_NS ? loop->spin_ns / 4 : 0;
    else if (waited_ns > loop->spin_ns)
        loop->spin_ns = min_u64(max_u64(2 * loop->spin_ns, SHORTEST_SPIN_NS), LONGEST_SPIN_NS);
    loop->idle_since_ns = 0;
}

/* Only a poller can be watched without system calls, so a loop without one does not spin. */
static bool should_spin(struct loop *loop)
{
    if (loop->poll != POLL_ADAPTIVE || list_is_empty(&loop->pollers))
        return loop->poll == POLL_BUSY;
    uint64_t now_ns = clock_now_ns();
    loop->idle_since_ns = loop->idle_since_ns != 0 ? loop->idle_since_ns : now_ns;
    return now_ns - loop->idle_since_ns < loop->spin_ns;
}

/* Returns soon, with or without work, so that the descriptors get their turn. */
static void spin(struct loop *loop)
{
    loop->spinning_since_ns = clock_now_ns();
    for (uint64_t until_ns = loop->spinning_since_ns + SHORTEST_SPIN_NS;
         !list_is_empty(&loop->pollers) && clock_now_ns() < until_ns;) {
        if (poll_all(loop)) {
            loop->spinning_since_ns = 0;
            learn_from_wait(loop);
            core_run_tasks(&loop->core);
            return;
        }
    }
}

static void on_before_wait(struct ev_loop *ev, ev_prepare *watcher, int events)
{
    struct loop *loop = OWNER_OF(watcher, struct loop, before_wait);
    if (loop->spinning_since_ns != 0 && loop->was_quiet)
        loop->spun_ns += clock_now_ns() - loop->spinning_since_ns;
    loop->spinning_since_ns = 0;
    bool has_found = poll_all(loop);
    if (has_found || !loop->was_quiet)
        learn_from_wait(loop);
    loop->was_quiet = false;
    bool stays_awake = core_run_tasks(&loop->core) || has_found;
    if (!stays_awake && should_spin(loop)) {
        stays_awake = true;
        spin(loop);
    } else if (!stays_awake && !arm_all(loop)) {
        stays_awake = true;
        learn_from_wait(loop);
    }
    if (stays_awake)
        ev_idle_start(ev, &loop->stay_awake);
    else
        ev_idle_stop(ev, &loop->stay_awake);
}

/* An active idle watcher keeps the loop from sleeping, and is called when no other is. */
static void on_idle(struct ev_loop *ev, ev_idle *watcher, int events)
{
    OWNER_OF(watcher, struct loop, stay_awake)->was_quiet = true;
}

static void deliver_mail(struct loop *loop)
{
    struct list mail;
    list_init(&mail);
    pthread_mutex_lock(&loop->mail_lock);
    list_splice(&mail, &loop->mail);
    pthread_mutex_unlock(&loop->mail_lock);
    LIST_EACH(job, &mail, struct job, node) {
        list_remove(&job->node);
        job->done(job);
    }
}

static void on_doorbell(struct ev_loop *ev, ev_async *watcher, int events)
{
    deliver_mail(OWNER_OF(watcher, struct loop, doorbell));
}

/* libev aborts if it gets no descriptor for the doorbell, so one is tried for just before. */
static int start_watchers(struct loop *loop, struct error *err)
{
    int spare = -1;
    if ((loop->alarm.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0 ||
        (loop->ev = libev_create(loop->alarm.fd)) == NULL || (spare = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, -errno, "cannot create an event loop");
    close(spare);
    ev_async_init(&loop->doorbell, on_doorbell);
    ev_async_start(loop->ev, &loop->doorbell);
    ev_set_userdata(loop->ev, &loop->core);
    ev_prepare_init(&loop->before_wait, on_before_wait);
    ev_prepare_start(loop->ev, &loop->before_wait);
    ev_idle_init(&loop->stay_awake, on_idle);
    ev_io_init(&loop->alarm, on_alarm, loop->alarm.fd, EV_READ);
    ev_io_start(loop->ev, &loop->alarm);
    return 0;
}

static int create(struct core **out, enum workers_ending helpers, struct error *err)
{
    struct loop *loop = calloc(1, sizeof(*loop));
    if (loop == NULL)
        return error_no_memory(err);
    core_init(&loop->core, &loop_ops);
    loop->binding = (struct binding){ *cpus_allowed(), *cpus_allowed(), NO_NUMA_NODE };
    loop->poll = POLL_SLEEP;
    list_init(&loop->pollers);
    list_init(&loop->gatherings);
    pthread_mutex_init(&loop->mail_lock, NULL);
    list_init(&loop->mail);
    if (start_watchers(loop, err) < 0 ||
        workers_create(&loop->helpers, &loop->core, HELPERS_MAX, helpers, err) < 0) {
        loop_destroy(&loop->core);
        return error_code(err);
    }
    *out = &loop->core;
    return 0;
}

int loop_create(struct core **out, struct error *err)
{
    return create(out, WORKERS_FINISH, err);
}

int loop_create_light(struct core **out, struct error *err)
{
    return create(out, WORKERS_IF_NEEDED, err);
}

void loop_bind(struct core *core, const struct binding *binding, enum poll_mode poll)
{
    loop_of(core)->binding = *binding;
    loop_of(core)->poll = poll;
    workers_bind(loop_of(core)->helpers);
}

const cpu_set_t *loop_helper_cpus(struct core *core)
{
    return &loop_of(core)->binding.helper_cpus;
}

uint64_t loop_huge_page_bytes(struct core *core)
{
    return loop_of(core)->huge_peak_bytes;
}

uint64_t loop_spun_ns(struct core *core)
{
    return loop_of(core)->spun_ns;
}

void loop_destroy(struct core *core)
{
    struct loop *loop = loop_of(core);
    if (loop->helpers != NULL)
        workers_destroy(loop->helpers);
    deliver_mail(loop);
    LIST_EACH(gathering, &loop->gatherings, struct gathering, node)
        end_gathering(gathering);
    if (loop->ev != NULL)
        ev_loop_destroy(loop->ev);
    if (loop->alarm.fd >= 0)
        close(loop->alarm.fd);
    pthread_mutex_destroy(&loop->mail_lock);
    free(loop);
}

void loop_run(struct core *core)
{
    ev_run(loop_ev(core), 0);
}

void loop_stop(struct core *core)
{
    ev_break(loop_ev(core), EVBREAK_ALL);
}

void loop_turn(struct core *core)
{
    /* A task may bring about the caller's condition, so a turn that has one never sleeps. */
    bool has_tasks = !list_is_empty(&core->deferred) || !list_is_empty(&core->yielded);
    ev_run(loop_ev(core), has_tasks ? EVRUN_NOWAIT : EVRUN_ONCE);
}

struct ev_loop *loop_ev(struct core *core)
{
    return loop_of(core)->ev;
}

void loop_post(struct core *core, struct job *job)
{
    struct loop *loop = loop_of(core);
    pthread_mutex_lock(&loop->mail_lock);
    list_append(&loop->mail, &job->node);
    pthread_mutex_unlock(&loop->mail_lock);
    ev_async_send(loop->ev, &loop->doorbell);
}
