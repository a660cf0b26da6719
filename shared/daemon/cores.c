#include "daemon/cores.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "reactor/loop.h"
#include "reactor/workers.h"

#define LAST_DEADLINE_S 20 /* after the roles' own */

static const int stop_signals[] = { SIGINT, SIGTERM };

struct runner {
    struct job stop;
    pthread_t thread;
    int exit_status;
};

/* Signals belong to the process, so there is one of these. */
static struct {
    const struct daemon_def *def;
    const struct cpu_list *cpus;
    struct daemon_core cores[CORES_MAX];
    struct runner runners[CORES_MAX];
    ev_signal signal_watchers[COUNT_OF(stop_signals)];
    struct timer heartbeat;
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
    const char *const parts[] = { program_invocation_short_name,
                                  ": error: could not stop in time, and is exiting as it is\n" };
    for (size_t i = 0; i < COUNT_OF(parts) && write(STDERR_FILENO, parts[i], strlen(parts[i])) > 0;)
        i++;
    _exit(EXIT_FAILURE);
}

/* Roles keep a deadline of their own. This one is for a disk or a thread that never answers. */
static void set_last_deadline(void)
{
    const struct sigaction action = { .sa_handler = on_alarm };
    sigaction(SIGALRM, &action, NULL);
    alarm((unsigned)divide_up(role_drain_ns(&process.cores[0].host), SECOND) + LAST_DEADLINE_S);
}

/* The first core stops first, so that whatever it has handed to the others is ahead of this. */
static void on_signal(struct ev_loop *ev, ev_signal *watcher, int events)
{
    if (process.is_stopping)
        _exit(EXIT_FAILURE);
    process.is_stopping = true;
    set_last_deadline();
    diag_info("stopping on SIG%s", sigabbrev_np(watcher->signum));
    on_stop(&process.runners[0].stop);
    for (unsigned i = 1; i < process.cores[0].count; i++) {
        process.runners[i].stop.done = on_stop;
        loop_post(process.cores[i].host.core, &process.runners[i].stop);
    }
}

static void on_heartbeat(struct timer *timer)
{
    const struct role_host *host = &process.cores[0].host;
    uint64_t now_ns = core_now(host->core);
    atomic_store(&stats_file(host->stats)->heartbeat_ns, now_ns);
    timer_set(host->core, timer, now_ns + STATS_HEARTBEAT_NS);
}

static void *run_core(void *argument)
{
    struct daemon_core *core = argument;
    cpu_bind(process.cpus->cpus[core->index]);
    loop_run(core->host.core);
    return NULL;
}

static int run_all(unsigned count)
{
    struct core *first = process.cores[0].host.core;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        ev_signal_init(&process.signal_watchers[i], on_signal, stop_signals[i]);
        ev_signal_start(loop_ev(first), &process.signal_watchers[i]);
    }
    timer_init(&process.heartbeat, on_heartbeat);
    on_heartbeat(&process.heartbeat);
    for (unsigned i = 1; i < count; i++)
        process.runners[i].thread = thread_start(run_core, &process.cores[i]);
    cpu_bind(process.cpus->cpus[0]);
    atomic_store(&stats_file(process.cores[0].host.stats)->is_ready, true);
    loop_run(first);

    /* From here a signal ends the process the usual way, even if another core is stuck. */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        ev_signal_stop(loop_ev(first), &process.signal_watchers[i]);
    int status = process.runners[0].exit_status;
    for (unsigned i = 1; i < count; i++) {
        pthread_join(process.runners[i].thread, NULL);
        status = status != 0 ? status : process.runners[i].exit_status;
    }
    return status;
}

static int start_core(struct daemon_core *core, struct error *err)
{
    if (loop_create(&core->host.core, err) < 0)
        return error_code(err);
    return process.def->start(core, err);
}

int cores_run(const struct daemon_def *def, const struct conf *conf, struct stats *stats,
              const struct cpu_list *cpus)
{
    unsigned count = def->uses_many_cores ? cpus->count : 1;
    process.def = def;
    process.cpus = cpus;
    struct error err;
    int started = 0;
    for (unsigned i = count; i-- > 0 && started == 0;) {
        process.cores[i] = (struct daemon_core){
            .host = { .conf = conf,
                      .stats = stats,
                      .find_transport = transport_find,
                      .on_done = on_done },
            .index = i,
            .count = count,
        };
        started = start_core(&process.cores[i], &err);
    }
    int status = started == 0 ? run_all(count) : error_report(&err, EXIT_USAGE);
    for (unsigned i = 0; i < count; i++) {
        if (process.cores[i].role != NULL)
            def->destroy(&process.cores[i]);
        if (process.cores[i].host.core != NULL)
            loop_destroy(process.cores[i].host.core);
    }
    return status;
}
