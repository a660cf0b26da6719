/* The simulated clock: it runs tasks, and then whichever event or timer is due first. */
#include "sim/sim.h"

#include "daemon/allocate.h"

#define JOB_DELAY_NS (200 * MICROSECOND)
#define POST_DELAY_NS (100 * MICROSECOND)
#define PATIENCE_NS (600 * SECOND)

uint64_t sim_random(struct sim *sim, uint64_t below)
{
    sim->random = sim->random * 6364136223846793005 + 1442695040888963407;
    return (sim->random >> 24) % below;
}

struct sim_event *sim_schedule(struct sim_core *core, enum sim_hold kind, uint64_t delay_ns,
                               void (*run)(struct sim_event *event), void *subject, size_t bytes)
{
    struct sim_event *event = allocate(1, sizeof(*event) + bytes);
    struct sim_node *at = core->node;
    event->core = core;
    event->at = at;
    event->kind = kind;
    event->due_ns = at->sim->now_ns + 1 + sim_random(at->sim, delay_ns);
    event->run = run;
    event->subject = subject;
    event->bytes = bytes;
    list_append(&at->sim->events, &event->node);
    return event;
}

void sim_post(struct sim_core *core, void (*run)(struct sim_event *event), void *subject)
{
    struct sim_event *event = sim_schedule(core, HOLD_NOTHING, POST_DELAY_NS, run, subject, 0);
    core->last_post_ns = event->due_ns = max_u64(event->due_ns, core->last_post_ns + 1);
}

void sim_cancel(struct sim *sim, const void *subject)
{
    LIST_EACH(event, &sim->events, struct sim_event, node) {
        if (event->subject == subject) {
            list_remove(&event->node);
            free(event);
        }
    }
}

static uint64_t now(struct core *core)
{
    return sim_node_of(core)->sim->now_ns;
}

static uint64_t unix_now(struct core *core)
{
    return now(core) + sim_node_of(core)->server->disk.wall_offset_ns;
}

/* The core's own list of timers is all that is needed. */
static void ignore_timer(struct core *core, struct timer *timer)
{
}

static void finish_job(struct sim_event *event)
{
    struct job *job = event->subject;
    job->done(job);
}

static void run_job(struct sim_event *event)
{
    struct job *job = event->subject;
    job->work(job);
    sim_schedule(event->core, HOLD_NOTHING, JOB_DELAY_NS, finish_job, job, 0);
}

static void offload(struct core *core, struct job *job)
{
    sim_schedule(sim_core_of(core), HOLD_NOTHING, JOB_DELAY_NS, run_job, job, 0)->due_ns +=
        sim_node_of(core)->sim->job_delay_ns;
}

static void fill_random(struct core *core, void *out, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)out)[i] = (uint8_t)sim_random(sim_node_of(core)->sim, 256);
}

static int map(struct core *core, struct region *region, uint64_t bytes, enum sharing sharing,
               struct error *err)
{
    if (sim_node_of(core)->map_error != 0)
        return error_system(err, sim_node_of(core)->map_error, "cannot map a pool");
    if (bytes > 256 * MIB)
        return error_set(err, -ERROR_TOO_LARGE, "the simulator has no room for that pool");
    *region =
        (struct region){ memset(aligned_alloc(BLOCK_BYTES, bytes), 0, bytes), bytes, .fd = -1 };
    return 0;
}

static void unmap(struct core *core, struct region *region)
{
    if (!sim_maps_adopt(region))
        free(region->base);
}

static void warm(struct core *core, const struct region *region)
{
    sim_node_of(core)->warmed_bytes += region->bytes;
}

static void discard(struct core *core, const struct region *region, uint64_t offset, uint64_t bytes)
{
    assert_true(range_fits(offset, bytes, region->bytes));
    memset(region->base + offset, 0, bytes);
    sim_node_of(core)->discarded_bytes += bytes;
}

void sim_init_core(struct sim_core *core)
{
    static const struct core_ops ops = { now, ignore_timer, ignore_timer, offload, fill_random,
                                         map, unmap,        unix_now,     warm,    discard };
    core_init(&core->core, &ops);
}

static bool is_running(const struct sim_node *node)
{
    return !node->is_done && (node->holds & HOLD_ALL) == 0;
}

static bool is_turning(const struct sim_core *core)
{
    return !core->is_done && !core->is_paused;
}

/* Batches that have been offered and not released, as anyone can see from the counters. */
static void measure_window(struct sim_node *node)
{
    const struct counters *counters = &stats_file(node->stats)->streams[0].counters;
    node->window.now = counter_get(counters, COUNTER_batches_sent) -
                       cell_get(&counters->histograms[HISTOGRAM_ack_latency_ns].count);
    sim_level_add(&node->window, 0);
}

static bool run_tasks(struct sim *sim)
{
    bool has_more = false;
    for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++) {
        if (!is_running(node))
            continue;
        sim->running = node;
        for (struct sim_core *core = node->cores; core < node->cores + node->core_count; core++)
            has_more |= is_turning(core) && core_run_tasks(&core->core);
        measure_window(node);
    }
    return has_more;
}

/* The event or the timer that is due first, of those that have been looked at. */
struct earliest {
    uint64_t due_ns;
    struct sim_event *event;
    struct timer *timer;
    struct sim_core *core;
};

/* An event that is already due goes before a timer. */
static void look_at_timers(struct earliest *earliest, struct sim_core *core)
{
    LIST_EACH(timer, &core->core.timers, struct timer, node) {
        if (timer->due_ns < earliest->due_ns &&
            (earliest->event == NULL || earliest->due_ns > core->node->sim->now_ns)) {
            earliest->due_ns = timer->due_ns;
            earliest->timer = timer;
            earliest->core = core;
        }
    }
}

static struct earliest find_earliest(struct sim *sim, uint64_t limit_ns)
{
    struct earliest earliest = { .due_ns = limit_ns + 1 };
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an event leaves the list before it is freed */
    LIST_EACH(event, &sim->events, struct sim_event, node)
        if (event->due_ns < earliest.due_ns && !event->core->is_paused &&
            (event->at->holds & (event->kind | HOLD_ALL)) == 0 &&
            !sim_is_cut_off(event->at, event->origin))
            earliest = (struct earliest){ event->due_ns, event, NULL, event->core };
    for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++)
        for (unsigned i = 0; is_running(node) && i < node->core_count; i++)
            if (is_turning(&node->cores[i]))
                look_at_timers(&earliest, &node->cores[i]);
    return earliest;
}

/* Runs whatever is due first, if that is by `limit_ns`. */
static bool run_earliest(struct sim *sim, uint64_t limit_ns)
{
    const struct earliest earliest = find_earliest(sim, limit_ns);
    if (earliest.core == NULL)
        return false;
    sim->now_ns = max_u64(sim->now_ns, earliest.due_ns);
    sim->running = earliest.core->node;
    if (earliest.timer != NULL) {
        core_fire(&earliest.core->core, earliest.timer);
    } else {
        list_remove(&earliest.event->node);
        earliest.event->run(earliest.event);
        free(earliest.event);
    }
    return true;
}

/* Returns false if nothing is left to do by `limit_ns`. Events sometimes come several to a turn. */
static bool step(struct sim *sim, uint64_t limit_ns)
{
    bool has_tasks = run_tasks(sim);
    if (sim->after_step != NULL)
        sim->after_step(sim);
    if (has_tasks)
        sim->now_ns += MICROSECOND;
    /* The clock must not leap to some far event once the wait is over. */
    if (sim->awaited != NULL && sim->awaited->is_done)
        return true;
    bool ran = run_earliest(sim, has_tasks ? sim->now_ns : limit_ns);
    while (ran && sim_random(sim, 2) == 0 && run_earliest(sim, sim->now_ns + 20 * MICROSECOND))
        continue;
    return ran || has_tasks;
}

void sim_run_for(struct sim *sim, uint64_t duration_ns)
{
    uint64_t end_ns = sim->now_ns + duration_ns;
    while (step(sim, end_ns))
        continue;
    sim->now_ns = max_u64(sim->now_ns, end_ns);
}

void sim_run_steps(struct sim *sim, uint64_t count)
{
    while (count-- > 0 && step(sim, sim->now_ns + SECOND))
        continue;
}

void sim_step(struct sim *sim)
{
    if (!step(sim, sim->now_ns + SECOND))
        sim->now_ns += SECOND;
}

void sim_run_until_done(struct sim *sim, const struct sim_node *node)
{
    uint64_t end_ns = sim->now_ns + PATIENCE_NS;
    sim->awaited = node;
    while (!node->is_done)
        if ((!step(sim, end_ns) || sim->now_ns > end_ns) && !node->is_done)
            sim_fail(sim, "it hangs");
    sim->awaited = NULL;
}
