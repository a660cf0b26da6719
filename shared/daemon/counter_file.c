#include "daemon/counter_file.h"

#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "host/runtime.h"
#include "stats/view.h"

/* A daemon that was killed leaves its file, so that it shows as dead until its successor starts. */
static void remove_if_dead(const char *path, void *context)
{
    struct stats_view view;
    struct error err;
    const char *program = program_invocation_short_name;
    if (strncmp(basename(path), program, strlen(program)) != 0 ||
        stats_view_open(&view, path, &err) < 0)
        return;
    if (!stats_view_is_alive(&view))
        unlink(path);
    stats_view_close(&view);
}

int counter_file_name(struct counter_file *file, struct error *err)
{
    if (runtime_dir_prepare(file->folder, err) < 0)
        return error_code(err);
    if (stat(file->folder, &file->folder_status) < 0)
        return error_system(err, -errno, "cannot use the runtime folder %s", file->folder);
    stats_each_file(file->folder, remove_if_dead, NULL);
    return path_format(file->path, err, "%s/%s-%d" STATS_SUFFIX, file->folder,
                       program_invocation_short_name, getpid());
}

static void note_failure(struct counter_file *file, const struct error *err)
{
    if (err->code != file->last_code)
        diag_warning(
            "%s was removed, and rdma-stat misses this daemon until it can be made again: %s",
            file->path, err->text);
    file->last_code = err->code;
}

/* Only cores write counters, so none is lost while they all stand still. */
static void renew(struct errand *errand, struct daemon_core *core)
{
    struct counter_file *file = OWNER_OF(errand, struct counter_file, renewal);
    struct error err;
    pthread_barrier_wait(&file->pause);
    int status = core->index == 0 ? stats_move(core->host.stats, file->path, &err) : 0;
    pthread_barrier_wait(&file->pause);
    if (status < 0) {
        note_failure(file, &err);
    } else if (core->index == 0) {
        diag_warning("%s was removed, and has been made again", file->path);
        file->last_code = 0;
    }
}

static void on_timer(struct timer *timer)
{
    struct counter_file *file = OWNER_OF(timer, struct counter_file, timer);
    struct core *core = file->cores->host.core;
    struct stat status;
    struct error err;
    timer_set(core, timer, core_now(core) + RUNTIME_CHECK_NS);
    if (file->renewal.is_running || lstat(file->path, &status) == 0)
        return;
    if (runtime_dir_restore(&file->folder_status, &err) < 0)
        note_failure(file, &err);
    else
        errand_start(&file->renewal, file->cores);
}

void counter_file_watch(struct counter_file *file, struct daemon_core *cores)
{
    file->cores = cores;
    file->renewal.run = renew;
    pthread_barrier_init(&file->pause, NULL, cores->count);
    timer_init(&file->timer, on_timer);
    timer_set(cores->host.core, &file->timer, core_now(cores->host.core) + RUNTIME_CHECK_NS);
}

void counter_file_stop(struct counter_file *file)
{
    timer_cancel(file->cores->host.core, &file->timer);
}
