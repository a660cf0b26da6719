#include "weir/agent/child.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "conf/options.h"
#include "daemon/allocate.h"
#include "host/runtime.h"
#include "stats/json.h"
#include "weir/agent/copies.h"

#define MESSAGE_TAIL_BYTES 8192

static _Noreturn void become(const struct child *child, const char *path, const struct conf *conf)
{
    const char *argv[2 * OPTIONS_MAX + 8] = { role_defs[child->role].program, "--counters",
                                              child->counter_path, "--clock-offset" };
    char offset[24];
    size_t count = 4;
    argv[count++] = text_format(offset, sizeof(offset), "%" PRIu64, child->clock_offset_ns);
    if (child->role == ROLE_SENDER)
        argv[count++] = "--hold";
    for (size_t i = 0; i < option_count; i++) {
        const char *value = conf->settings[i].text;
        size_t size = strlen(options[i].name) + strlen(value) + sizeof("=\"\"");
        if (conf->settings[i].origin == NULL)
            continue;
        argv[count++] = "-s";
        argv[count++] = text_format(allocate(size, 1), size, "%s=\"%s\"", options[i].name, value);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* An agent's unit is not theirs to speak for. */
    unsetenv("NOTIFY_SOCKET");
    dup2(child->messages, STDERR_FILENO);
    execv(path, (char *const *)argv);
    diag_error("cannot run %s: %s; keep the daemons in one folder with weir", path,
               strerror(errno));
    _exit(EXIT_FAILURE);
}

int child_start(struct child *child, const struct conf *conf, struct error *err)
{
    const char *program = role_defs[child->role].program;
    char self[PATH_MAX];
    char path[PATH_MAX];
    char runtime[PATH_MAX];
    if (realpath("/proc/self/exe", self) == NULL)
        return error_system(err, -errno, "cannot find the folder of this program");
    if (path_format(path, err, "%s/%s", dirname(self), program) < 0 ||
        runtime_dir_prepare(runtime, err) < 0 ||
        path_format(child->counter_path, err, "%s/run-%d-%" PRIu64 "-%s" STATS_SUFFIX, runtime,
                    getpid(), child->number, program) < 0)
        return error_code(err);
    unlink(child->counter_path);
    child->messages = memfd_create(program, MFD_CLOEXEC);
    pid_t pid = child->messages < 0 || fcntl(child->messages, F_SETFL, O_APPEND) < 0 ? -1 : fork();
    if (pid == 0)
        become(child, path, conf);
    if (pid < 0)
        return error_system(err, -errno, "cannot start %s", program);
    child->pid = pid;
    return 0;
}

/* Returns whether it still runs. */
static bool child_check(struct child *child)
{
    if (child->pid != 0 && !child->has_exited)
        child->has_exited =
            wait4(child->pid, &child->wait_status, WNOHANG, &child->usage) == child->pid;
    return child->pid != 0 && !child->has_exited;
}

void child_release(struct child *child)
{
    if (child->role == ROLE_SENDER && !child->has_exited)
        kill(child->pid, SIGUSR1);
}

static json_t *last_messages(const struct child *child)
{
    char text[MESSAGE_TAIL_BYTES + 1] = "";
    struct stat status = { 0 };
    fstat(child->messages, &status);
    off_t start = status.st_size > MESSAGE_TAIL_BYTES ? status.st_size - MESSAGE_TAIL_BYTES : 0;
    /* A broker writes lines for each stream, and a mix has no end of those. */
    fallocate(child->messages, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, start);
    return pread(child->messages, text, MESSAGE_TAIL_BYTES, start) < 0 ? NULL : json_readable(text);
}

static uint64_t cpu_ns_of(const struct child *child)
{
    const struct rusage *usage = &child->usage;
    clockid_t clock = 0;
    struct timespec used;
    if (!child->has_exited && clock_getcpuclockid(child->pid, &clock) == 0 &&
        clock_gettime(clock, &used) == 0)
        return clock_ns(used);
    return (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SECOND +
           (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * MICROSECOND;
}

static json_t *brief_stats(const struct stats_file *file)
{
    static const enum counter wanted[] = { COUNTER_links,           COUNTER_held,
                                           COUNTER_bytes_sent,      COUNTER_bytes_durable,
                                           COUNTER_bytes_delivered, COUNTER_in_sync_replicas,
                                           COUNTER_started_at_ns,   COUNTER_finished_at_ns };
    json_t *counters = json_object();
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (counter_applies(&counter_defs[wanted[i]], (enum role)file->role))
            json_object_set_new(counters, counter_defs[wanted[i]].name,
                                json_count(stats_total(file, wanted[i])));
    return json_pack("{ss so}", "stall", stall_defs[stats_stall(file)].name, "counters", counters);
}

/* The first start and the last finish of its streams, by the coordinator's clock. */
static void shift_times(json_t *counters, uint64_t offset_ns)
{
    static const enum counter times[] = { COUNTER_started_at_ns, COUNTER_finished_at_ns };
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        uint64_t ns = json_find_count(counters, counter_defs[times[i]].name);
        json_object_set_new(counters, counter_defs[times[i]].name,
                            json_count(ns != 0 ? ns + offset_ns : 0));
    }
}

/* A sender offers some batches again after a failover. Its stream began at 0, in a new log. */
static void count_bytes_once(json_t *counters, const struct stats_file *file)
{
    uint64_t end = counter_get(&file->streams[0].counters, COUNTER_durable_offset);
    if (stats_total(file, COUNTER_links_lost) > 0 && end != COUNTER_ABSENT)
        json_object_set_new(counters, counter_defs[COUNTER_bytes_sent].name, json_count(end));
}

static json_t *stats_of(const struct child *child, bool is_full)
{
    const struct stats_file *file = child->counters.file;
    json_t *stats = is_full ? stats_to_full_json(file) : brief_stats(file);
    if (child->is_in_cluster)
        copies_leave_out_followed(stats, file);
    if (child->role == ROLE_SENDER && child->has_exited)
        count_bytes_once(json_find(stats, "counters"), file);
    shift_times(json_find(stats, "counters"), child->clock_offset_ns);
    return stats;
}

json_t *child_to_json(struct child *child, bool is_full)
{
    struct error err;
    bool is_running = child_check(child);
    if (child->counters.file == NULL)
        stats_view_open(&child->counters, child->counter_path, &err);
    const struct stats_file *file = child->counters.file;
    /* Read before the facts, which it vouches for. */
    bool is_ready = file != NULL && atomic_load(&file->is_ready);
    json_t *stats = file != NULL ? stats_of(child, is_full) : NULL;
    json_t *entry = json_pack("{so sb sb so so*}", "number", json_count(child->number), "running",
                              is_running, "ready", is_ready, "silence_ns",
                              json_count(file != NULL && is_running ? stats_silence_ns(file) : 0),
                              "stats", stats);
    if (file != NULL && is_full && child->is_in_cluster)
        json_object_set_new(entry, "copies", copies_to_json(file));
    int status = child->wait_status;
    if (is_full || (!is_running && status != 0) || child->role == ROLE_BROKER)
        json_merge(entry,
                   json_pack("{si si so so so?}", "exit_status",
                             WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE, "signal",
                             WIFSIGNALED(status) ? WTERMSIG(status) : 0, "resident_peak_bytes",
                             json_count((uint64_t)child->usage.ru_maxrss * KIB), "cpu_ns",
                             json_count(cpu_ns_of(child)), "messages", last_messages(child)));
    return entry;
}

void child_await_any(uint64_t timeout_ns)
{
    const struct timespec timeout = clock_timespec(timeout_ns);
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    sigtimedwait(&exits, NULL, &timeout);
}

/* Returns how many still run. */
static size_t signal_all(struct child *children, size_t count, int signal)
{
    size_t running = 0;
    for (size_t i = count; i-- > 0;)
        running += child_check(&children[i]) && kill(children[i].pid, signal) == 0;
    return running;
}

void children_stop(struct child *children, size_t count, uint64_t timeout_ns)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    signal_all(children, count, SIGCONT);
    signal_all(children, count, SIGTERM);
    while (signal_all(children, count, clock_now_ns() > deadline_ns ? SIGKILL : 0) > 0)
        child_await_any(20 * MILLISECOND);
}

void child_clean_up(struct child *child)
{
    stats_view_close(&child->counters);
    unlink(child->counter_path);
    close(child->messages);
}
