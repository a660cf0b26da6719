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
#include "host/runtime.h"
#include "stats/json.h"

#define MESSAGE_TAIL_BYTES 8192
#define STOP_TIMEOUT_NS (5 * SECOND)

static _Noreturn void become(const struct child *child, const char *path, const json_t *settings)
{
    const char **argv = allocate(2 * json_array_size(settings) + 4, sizeof(*argv));
    size_t count = 0;
    argv[count++] = child->program;
    argv[count++] = "--counters";
    argv[count++] = child->counter_path;
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const char *key = "";
        const char *value = "";
        json_unpack(json_array_get(settings, i), "{ss ss}", "key", &key, "value", &value);
        size_t size = strlen(key) + strlen(value) + sizeof("=\"\"");
        argv[count++] = "-s";
        argv[count++] = text_format(allocate(size, 1), size, "%s=\"%s\"", key, value);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(child->messages, STDERR_FILENO);
    execv(path, (char *const *)argv);
    diag_error("cannot run %s: %s; keep the daemons in one folder with weir", path,
               strerror(errno));
    _exit(EXIT_FAILURE);
}

int child_start(struct child *child, const json_t *settings, struct error *err)
{
    char self[PATH_MAX];
    char path[PATH_MAX];
    char runtime[PATH_MAX];
    if (realpath("/proc/self/exe", self) == NULL)
        return error_system(err, -errno, "cannot find the folder of this program");
    if (path_format(path, err, "%s/%s", dirname(self), child->program) < 0 ||
        runtime_dir_prepare(runtime, err) < 0 ||
        path_format(child->counter_path, err, "%s/run-%d-%s" STATS_SUFFIX, runtime, getpid(),
                    child->program) < 0)
        return error_code(err);
    unlink(child->counter_path);
    child->messages = memfd_create(child->program, MFD_CLOEXEC);
    pid_t pid = child->messages < 0 || fcntl(child->messages, F_SETFL, O_APPEND) < 0 ? -1 : fork();
    if (pid == 0)
        become(child, path, settings);
    if (pid < 0)
        return error_system(err, -errno, "cannot start %s", child->program);
    child->pid = pid;
    return 0;
}

bool child_check(struct child *child)
{
    if (child->pid != 0 && !child->has_exited)
        child->has_exited =
            wait4(child->pid, &child->wait_status, WNOHANG, &child->usage) == child->pid;
    return child->pid != 0 && !child->has_exited;
}

static json_t *last_messages(const struct child *child)
{
    char text[MESSAGE_TAIL_BYTES + 1] = "";
    struct stat status = { 0 };
    fstat(child->messages, &status);
    off_t start = status.st_size > MESSAGE_TAIL_BYTES ? status.st_size - MESSAGE_TAIL_BYTES : 0;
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

json_t *child_to_json(struct child *child, bool is_full)
{
    struct error err;
    bool is_running = child_check(child);
    if (child->counters.file == NULL)
        stats_view_open(&child->counters, child->counter_path, &err);
    const struct stats_file *file = child->counters.file;
    /* Read before the facts, which it vouches for. */
    bool is_ready = file != NULL && atomic_load(&file->is_ready);
    int status = child->wait_status;
    return json_pack("{sb sb si si sI sI so so? so?}", "running", is_running, "ready", is_ready,
                     "exit_status", WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE,
                     "signal", WIFSIGNALED(status) ? WTERMSIG(status) : 0, "silence_ns",
                     (json_int_t)(file != NULL && is_running ? stats_silence_ns(file) : 0),
                     "peak_resident_bytes", (json_int_t)child->usage.ru_maxrss * (json_int_t)KIB,
                     "cpu_ns", json_count(cpu_ns_of(child)), "messages", last_messages(child),
                     "stats",
                     file == NULL ? NULL
                     : is_full    ? stats_to_full_json(file)
                                  : stats_to_json(file));
}

void child_await_any(uint64_t timeout_ns)
{
    const struct timespec timeout = clock_timespec(timeout_ns);
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    sigtimedwait(&exits, NULL, &timeout);
}

void child_stop(struct child *child)
{
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    if (!child_check(child))
        return;
    kill(child->pid, SIGCONT);
    kill(child->pid, SIGTERM);
    while (child_check(child)) {
        if (clock_now_ns() > deadline_ns)
            kill(child->pid, SIGKILL);
        child_await_any(100 * MILLISECOND);
    }
}

void child_clean_up(struct child *child)
{
    if (child->pid == 0)
        return;
    stats_view_close(&child->counters);
    unlink(child->counter_path);
    close(child->messages);
}
