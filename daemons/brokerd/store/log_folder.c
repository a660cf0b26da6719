#include "brokerd/store/log_folder.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "store/folder.h"

static int is_taken(const struct log_folder *folder, const char *stream)
{
    struct folder own;
    struct error err;
    if (folder_init(&own, folder->disk, folder->path, stream, &err) < 0)
        return error_code(&err);
    return folder_is_taken(&own);
}

/* One that cannot be read counts too, so that it does not look new. */
static void note_stream(const char *name, void *context)
{
    struct log_folder *folder = context;
    struct error ignored;
    if (name_check(name, &ignored) == 0 && is_taken(folder, name) != 0 &&
        json_object_set_new(folder->streams, name, json_null()) < 0)
        require_memory(NULL);
}

int log_folder_list(struct log_folder *folder, struct error *err)
{
    folder->streams = require_memory(json_object());
    int status = folder->disk->ops->list(folder->disk, folder->path, note_stream, folder);
    return status == 0 ? 0 : error_system(err, status, "cannot list %s", folder->path);
}

static int read_folder(struct log_folder *folder, struct error *err)
{
    struct stat status;
    if (roster_read(&folder->roster, folder->path, err) < 0 ||
        (!folder->is_alone && log_folder_list(folder, err) < 0))
        return error_code(err);
    if (stat(folder->path, &status) < 0 || realpath(folder->path, folder->real_path) == NULL)
        return error_system(err, -errno, "cannot look up %s", folder->path);
    folder->device = status.st_dev;
    folder->inode = status.st_ino;
    atomic_store(&folder->is_read, true);
    return 0;
}

static int take(struct log_folder *folder, struct error *err)
{
    if (files_probe(folder->path, folder->is_real && folder->is_alone, &folder->direct_io, err) <
            0 ||
        (folder->is_real && (folder->lock_file = files_lock(folder->path, err)) < 0))
        return error_code(err);
    return 0;
}

/* It is read first, so that the streams of a disk that takes no writes are still known. */
static void *open_one_of_many(void *argument)
{
    struct log_folder *folder = argument;
    struct error err;
    if (read_folder(folder, &err) < 0 || take(folder, &err) < 0)
        folder->error = err;
    return NULL;
}

int log_folder_open(struct log_folder *folder, struct error *err)
{
    if (files_create(&folder->disk, NULL, ENGINE_THREADS, false, err) < 0)
        return error_code(err);
    if (!folder->is_alone)
        return thread_start(&folder->thread, open_one_of_many, folder, err);
    if (take(folder, err) < 0)
        return error_code(err);
    return folder->is_real || path_is_folder(folder->path) ? read_folder(folder, err) : 0;
}

void log_folder_await(struct log_folder *folder, uint64_t deadline_ns)
{
    const struct timespec deadline = clock_timespec(deadline_ns);
    if (folder->is_alone)
        return;
    if (pthread_timedjoin_np(folder->thread.id, NULL, &deadline) == 0) {
        folder->failure = folder->error;
        return;
    }
    pthread_detach(folder->thread.id);
    error_format(&folder->failure, -ETIMEDOUT,
                 "the log folder %s did not answer within pipeline.peer_timeout; check its disk",
                 folder->path);
}

int log_folder_holds(const struct log_folder *folder, const char *stream)
{
    char lock[PATH_MAX];
    uint64_t bytes = 0;
    int holds = is_taken(folder, stream);
    text_format(lock, sizeof(lock), "%s/" LOCK_NAME, folder->path);
    int status = folder->disk->ops->find(folder->disk, lock, folder->lock_file, &bytes);
    return status < 0 ? status : holds;
}

int log_folder_try(const struct log_folder *folder, uint64_t *free_bytes)
{
    struct direct_io direct;
    struct error ignored;
    *free_bytes = files_space(folder->path).free_bytes;
    return files_probe(folder->path, false, &direct, &ignored);
}
