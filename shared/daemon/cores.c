#include "daemon/cores.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "daemon/console.h"
#include "daemon/process.h"
#include "daemon/reload.h"
#include "daemon/service.h"
#include "daemon/teams.h"
#include "reactor/loop.h"
#include "reactor/thread.h"

#define LAST_DEADLINE_S 20 /* after the roles' own */

_Static_assert(CORES_MAX <= STATS_CORES_MAX, "every core is reported");

static const int stop_signals[] = { SIGINT, SIGTERM };

struct runner {
    struct job stop;
    struct thread thread;
    struct timer heartbeat;
    _Atomic uint64_t heartbeat_ns; /* the last; 0 before the first, and once the core has ended */
    uint64_t cpu_ns;               /* at the last heartbeat */
    uint64_t spun_ns;              /* likewise */
    int exit_status;
};

/* Signals belong to the process, so there is one of these. */
static struct {
    const struct daemon_def *def;
    struct placement placement;
    pthread_barrier_t bound;
    struct daemon_core cores[CORES_MAX];
    struct runner runners[CORES_MAX];
    struct teams teams;
    ev_signal signal_watchers[COUNT_OF(stop_signals)];
    ev_signal release_watcher;
    ev_signal reload_watcher;
    struct reload reload;
    struct counter_file *counter_file; /* or NULL */
    struct console_line last_words;
    bool is_stopping;
} process;

static void on_done(struct role_host *host, int exit_status)
{
    process.runners[OWNER_OF(host, struct daemon_core, host)->index].exit_status = exit_status;
    loop_stop(host->core);
}

static void on_stop(struct job *job)
{
    process.def->stop(&process.cores[OWNER_OF(job, struct runner, stop) - process.runners]);
}

static void on_alarm(int number)
{
    const char *line = process.last_words.text;
    while (write(STDERR_FILENO, line, strlen(line)) < 0 && errno == EINTR)
        continue;
    _exit(EXIT_FAILURE);
}

/* Roles keep a deadline of their own. This one is for a disk or a thread that never answers. */
static void set_last_deadline(void)
{
    const struct sigaction action = { .sa_handler = on_alarm };
    uint64_t seconds = divide_up(role_drain_ns(&process.cores[0].host), SECOND) + LAST_DEADLINE_S;
    process.last_words =
        console_format(DIAG_ERROR, "could not stop in time, and is exiting as it is",
                       clock_unix_ns() + seconds * SECOND);
    sigaction(SIGALRM, &action, NULL);
    alarm((unsigned)seconds);
}

/* The first core stops first, so that whatever it has handed to the others is ahead of this. */
static void stop_all(void)
{
    process.is_stopping = true;
    reload_stop(&process.reload);
    if (process.counter_file != NULL)
        counter_file_stop(process.counter_file);
    set_last_deadline();
    service_say_stopping();
    on_stop(&process.runners[0].stop);
    for (unsigned i = 1; i < process.cores[0].count; i++) {
        process.runners[i].stop.done = on_stop;
        loop_post(process.cores[i].host.core, &process.runners[i].stop);
    }
}

static void on_signal(struct ev_loop *ev, ev_signal *watcher, int events)
{
    if (process.is_stopping)
        _exit(EXIT_FAILURE);
    diag_info("stopping on SIG%s", sigabbrev_np(watcher->signum));
    stop_all();
}

void daemon_stop(void)
{
    if (!process.is_stopping)
        stop_all();
}

static void on_release(struct ev_loop *ev, ev_signal *watcher, int events)
{
    process.def->release(process.cores);
}

static void on_hangup(struct ev_loop *ev, ev_signal *watcher, int events)
{
    if (process.is_stopping)
        return;
    diag_info("reloading on SIGHUP");
    reload_start(&process.reload);
}

/* On the core's own thread. */
static void report_core(const struct daemon_core *core, uint64_t heartbeat_ns)
{
    struct stats_core *entry = &stats_file(core->host.stats)->cores[core->index];
    struct runner *runner = &process.runners[core->index];
    struct timespec used = { 0 };
    unsigned cpu = 0;
    unsigned node = 0;
    getcpu(&cpu, &node);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    uint64_t used_ns = clock_ns(used) - runner->cpu_ns;
    uint64_t spun_ns = loop_spun_ns(core->host.core) - runner->spun_ns;
    runner->cpu_ns += used_ns;
    runner->spun_ns += spun_ns;
    atomic_store(&runner->heartbeat_ns, heartbeat_ns);
    cell_set(&entry->cpu, cpu);
    cell_set(&entry->numa_node, node);
    cell_add(&entry->cpu_ns, used_ns);
    cell_add(&entry->busy_ns, used_ns - min_u64(used_ns, spun_ns));
    cell_set(&entry->huge_page_bytes, loop_huge_page_bytes(core->host.core));
    cell_set(&entry->heartbeat_ns, heartbeat_ns);
}

/* The time since which every core that is running has had a heartbeat. */
static uint64_t all_ran_ns(uint64_t now_ns)
{
    uint64_t oldest_ns = now_ns;
    for (unsigned i = 0; i < process.cores[0].count; i++) {
        uint64_t heartbeat_ns = atomic_load(&process.runners[i].heartbeat_ns);
        if (heartbeat_ns != 0)
            oldest_ns = min_u64(oldest_ns, heartbeat_ns);
    }
    return oldest_ns;
}

static void on_heartbeat(struct timer *timer)
{
    const struct daemon_core *core =
        &process.cores[OWNER_OF(timer, struct runner, heartbeat) - process.runners];
    uint64_t now_ns = core_now(core->host.core);
    report_core(core, now_ns);
    if (core->index == 0)
        service_say_alive(all_ran_ns(now_ns));
    timer_set(core->host.core, timer, now_ns + STATS_HEARTBEAT_NS);
}

/* What is reported is what the kernel then says, and not what was asked for. */
static void bind_core(const struct daemon_core *core)
{
    struct timer *heartbeat = &process.runners[core->index].heartbeat;
    cpu_set_t cpus;
    cpus_bind(&process.placement.bindings[core->index].cpus);
    sched_getaffinity(0, sizeof(cpus), &cpus);
    cpus_format(stats_file(core->host.stats)->cores[core->index].cpus, STATS_CPUS_BYTES, &cpus);
    timer_init(heartbeat, on_heartbeat);
    on_heartbeat(heartbeat);
    pthread_barrier_wait(&process.bound);
}

static void announce_placement(struct stats_file *file, unsigned count)
{
    char text[ERROR_TEXT_BYTES] = "";
    for (unsigned i = 0, alike = 1; i < count; i++, alike++) {
        if (i + 1 < count && strcmp(file->cores[i].cpus, file->cores[i + 1].cpus) == 0)
            continue;
        text_append(text, sizeof(text), "%s%u on CPU %s", text[0] != '\0' ? "; " : "", alike,
                    file->cores[i].cpus);
        if (process.placement.bindings[i].numa_node != NO_NUMA_NODE)
            text_append(text, sizeof(text), " (NUMA node %d)",
                        process.placement.bindings[i].numa_node);
        alike = 0;
    }
    atomic_store(&file->core_count, count);
    diag_info("threads: %s", text);
}

static void *run_core(void *argument)
{
    struct daemon_core *core = argument;
    bind_core(core);
    loop_run(core->host.core);
    report_core(core, 0);
    return NULL;
}

static void watch_signals(struct core *first)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        ev_signal_init(&process.signal_watchers[i], on_signal, stop_signals[i]);
        ev_signal_start(loop_ev(first), &process.signal_watchers[i]);
    }
    ev_signal_init(&process.release_watcher, on_release, SIGUSR1);
    if (process.cores[0].host.is_held && process.def->release != NULL)
        ev_signal_start(loop_ev(first), &process.release_watcher);
    ev_signal_init(&process.reload_watcher, on_hangup, SIGHUP);
    if (process.def->reload != NULL) {
        ev_signal_start(loop_ev(first), &process.reload_watcher);
        process_hold_hangups(false);
    }
}

/* From here a signal to stop ends the process the usual way, even if another core is stuck. */
static void unwatch_signals(struct core *first)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        ev_signal_stop(loop_ev(first), &process.signal_watchers[i]);
    ev_signal_stop(loop_ev(first), &process.release_watcher);
    if (process.def->reload != NULL)
        process_hold_hangups(true);
    ev_signal_stop(loop_ev(first), &process.reload_watcher);
}

static int run_all(unsigned count)
{
    struct core *first = process.cores[0].host.core;
    watch_signals(first);
    if (process.counter_file != NULL)
        counter_file_watch(process.counter_file, process.cores);
    pthread_barrier_init(&process.bound, NULL, count);
    struct error err;
    for (unsigned i = 1; i < count; i++)
        if (thread_start(&process.runners[i].thread, run_core, &process.cores[i], &err) < 0)
            _exit(error_report(&err, EXIT_FAILURE)); /* the others wait at the barrier */
    bind_core(process.cores);
    announce_placement(stats_file(process.cores[0].host.stats), count);
    atomic_store(&stats_file(process.cores[0].host.stats)->is_ready, true);
    service_say_ready();
    loop_run(first);
    report_core(process.cores, 0);
    unwatch_signals(first);
    int status = process.runners[0].exit_status;
    for (unsigned i = 1; i < count; i++) {
        pthread_join(process.runners[i].thread.id, NULL);
        status = status != 0 ? status : process.runners[i].exit_status;
    }
    return status;
}

static int start_core(struct daemon_core *core, struct error *err)
{
    if (loop_create(&core->host.core, err) < 0)
        return error_code(err);
    loop_bind(core->host.core, &process.placement.bindings[core->index],
              core->host.conf->pipeline.poll);
    return process.def->start(core, err);
}

static int plan_placement(const struct conf *conf, const cpu_set_t *listed, struct error *err)
{
    const struct gpu_site *site = process.def->gpu_site;
    const struct binding *home = site != NULL ? gpu_site_binding(site) : NULL;
    const struct placement_request request = { cpus_allowed(), listed, process.def->uses_many_cores,
                                               conf->pipeline.poll == POLL_BUSY,
                                               home != NULL ? &home->cpus : NULL };
    hwloc_topology_t topology = topology_load();
    if (topology == NULL)
        return error_system(err, -errno, NO_TOPOLOGY_TEXT);
    process.def->find_nics(&process.placement.nics);
    placement_plan(&process.placement, topology, &request);
    hwloc_topology_destroy(topology);
    return 0;
}

int cores_run(const struct daemon_def *def, struct role_host host, const cpu_set_t *listed,
              const struct sources *sources, struct counter_file *counter_file)
{
    struct error err;
    process.def = def;
    process.reload = (struct reload){ .def = def, .sources = sources, .cores = process.cores };
    process.counter_file = counter_file;
    host.find_transport = transport_find;
    host.on_done = on_done;
    if (plan_placement(host.conf, listed, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    unsigned count = process.placement.count;
    int started = 0;
    for (unsigned i = count; i-- > 0 && started == 0;) {
        process.cores[i] = (struct daemon_core){
            .host = host,
            .index = i,
            .count = count,
            .placement = &process.placement,
        };
        started = start_core(&process.cores[i], &err);
    }
    if (started == 0)
        teams_start(&process.teams, process.cores, listed);
    int status = started == 0 ? run_all(count) : error_report(&err, service_start_status(err.code));
    for (unsigned i = 0; i < count; i++) {
        if (process.cores[i].role != NULL)
            def->destroy(&process.cores[i]);
        if (process.cores[i].host.core != NULL)
            loop_destroy(process.cores[i].host.core);
    }
    teams_stop(&process.teams);
    reload_destroy(&process.reload);
    return status;
}
