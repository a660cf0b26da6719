/* Input from a descriptor, read by a thread of its own so that the core never waits for it. */
#include "payload/input.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "payload/generator.h"
#include "reactor/workers.h"

struct file_input {
    struct input input;
    struct workers *worker;
    int fd;
    bool may_trickle;
    uint64_t linger_ns;
    /* The worker's. */
    bool has_ended;
    int failure;
};

/*
 * Returns 1 when a read will not block, and 0 at the deadline. A FIFO that was opened without
 * blocking is not readable until its first writer has come, so it ends only after one has left.
 */
static int await_bytes(const struct file_input *file, uint64_t deadline_ns)
{
    struct pollfd wanted = { .fd = file->fd, .events = POLLIN };
    const struct timespec timeout =
        clock_timespec(deadline_ns - min_u64(deadline_ns, clock_now_ns()));
    return file->may_trickle ? ppoll(&wanted, 1, deadline_ns == FOREVER ? NULL : &timeout, NULL)
                             : 1;
}

static void fill_request(struct job *job)
{
    struct input_request *request = OWNER_OF(job, struct input_request, job);
    struct file_input *file = OWNER_OF(request->input, struct file_input, input);
    uint64_t deadline_ns = FOREVER;
    request->bytes = 0;
    while (request->bytes < request->capacity && !file->has_ended && file->failure == 0) {
        int ready = await_bytes(file, deadline_ns);
        if (ready == 0)
            break;
        ssize_t got = ready < 0 ? -1
                                : read(file->fd, request->data + request->bytes,
                                       request->capacity - request->bytes);
        if (got > 0 && request->bytes == 0)
            deadline_ns = clock_now_ns() + file->linger_ns;
        request->bytes += got > 0 ? (uint64_t)got : 0;
        file->has_ended = got == 0;
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            file->failure = -errno;
        else if (workers_interrupted())
            file->failure = -ECANCELED;
    }
    request->is_last = file->has_ended;
    request->result = file->failure;
}

static void finish_request(struct job *job)
{
    struct input_request *request = OWNER_OF(job, struct input_request, job);
    request->done(request);
}

static void file_read(struct input *input, struct input_request *request)
{
    request->input = input;
    request->job = (struct job){ .work = fill_request, .done = finish_request };
    workers_submit(OWNER_OF(input, struct file_input, input)->worker, &request->job);
}

static void file_cancel(struct input *input)
{
    struct file_input *file = OWNER_OF(input, struct file_input, input);
    if (file->worker != NULL)
        workers_destroy(file->worker, WORKERS_INTERRUPT);
    file->worker = NULL;
}

static void file_destroy(struct input *input)
{
    struct file_input *file = OWNER_OF(input, struct file_input, input);
    file_cancel(input);
    close(file->fd);
    free(file);
}

static bool is_generated(const struct conf *conf)
{
    return strcmp(conf->sender.input, "generate") == 0;
}

static bool is_standard_input(const struct conf *conf)
{
    return strcmp(conf->sender.input, "-") == 0;
}

const char *input_path(const struct conf *conf)
{
    return is_generated(conf) ? "" : is_standard_input(conf) ? "/dev/stdin" : conf->sender.input;
}

static int unreadable(const struct conf *conf, int code, struct error *err)
{
    error_format(err, code, "cannot read %s: %s; give a file, a FIFO, \"-\" or \"generate\"",
                 conf->sender.input, strerror(-code));
    return conf_blame(conf, "sender.input", err);
}

int input_check(const struct conf *conf, struct error *err)
{
    const char *path = conf->sender.input;
    struct stat status;
    if (is_generated(conf))
        return 0;
    if (is_standard_input(conf) ? fstat(STDIN_FILENO, &status) < 0
                                : stat(path, &status) < 0 || access(path, R_OK) < 0)
        return unreadable(conf, -errno, err);
    return S_ISDIR(status.st_mode) ? unreadable(conf, -EISDIR, err) : 0;
}

static void learn_kind(struct file_input *file)
{
    struct stat status = { 0 };
    fstat(file->fd, &status);
    file->may_trickle = !S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode);
    file->input.total_bytes = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : UINT64_MAX;
    /* Hints: a file is read ahead further, and a pipe's writer is woken less often. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (S_ISFIFO(status.st_mode) && fcntl(file->fd, F_GETPIPE_SZ) < (int)MIB)
        fcntl(file->fd, F_SETPIPE_SZ, (int)MIB);
}

int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct input_ops ops = { file_read, file_cancel, file_destroy };
    if (is_generated(conf)) {
        *out = generator_create(core, conf->pipeline.total_data_bytes);
        return 0;
    }
    int fd = is_standard_input(conf) ? STDIN_FILENO
                                     : open(conf->sender.input, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return unreadable(conf, -errno, err);
    struct file_input *file = allocate(1, sizeof(*file));
    file->input.ops = &ops;
    text_format(file->input.name, sizeof(file->input.name), "%s",
                is_standard_input(conf) ? "standard input" : conf->sender.input);
    file->worker = workers_create(core, 1);
    file->fd = fd;
    file->linger_ns = conf->sender.linger_ns;
    learn_kind(file);
    *out = &file->input;
    return 0;
}
