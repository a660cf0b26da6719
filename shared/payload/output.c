/* Output to a descriptor, written by a thread of its own so that the core never waits for it. */
#include "payload/output.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reactor/workers.h"

struct file_output {
    struct output output;
    struct core *core;
    struct workers *worker;
    bool keeps_data;    /* so a flush is a sync */
    bool is_named_file; /* a regular one, which we alone write */
    bool name_is_durable;
    /* The worker's. A FIFO is opened there, since that waits for a reader. */
    int fd;
    int failure;
};

static void finish_at_once(struct output *output, struct output_request *request)
{
    request->result = 0;
    request->done(request);
}

static void discard_cancel(struct output *output)
{
}

static void discard_destroy(struct output *output)
{
    free(output);
}

static struct file_output *file_of(struct output *output)
{
    return OWNER_OF(output, struct file_output, output);
}

static struct output_request *request_of(struct job *job)
{
    return OWNER_OF(job, struct output_request, job);
}

static void note_trouble(struct file_output *file)
{
    struct pollfd wanted = { .fd = file->fd, .events = POLLOUT };
    if (errno == EAGAIN)
        poll(&wanted, 1, -1); /* whoever gave us standard output made it non-blocking */
    else if (errno != EINTR)
        file->failure = -errno;
}

static void write_request(struct job *job)
{
    struct output_request *request = request_of(job);
    struct file_output *file = file_of(request->output);
    uint64_t done = 0;
    if (request->starts_over && file->is_named_file && ftruncate(file->fd, 0) < 0)
        file->failure = -errno;
    while (file->failure == 0 && (file->fd < 0 || done < request->bytes)) {
        ssize_t written = 0;
        if (workers_interrupted())
            file->failure = -ECANCELED;
        else if (file->fd < 0)
            written = (file->fd = open(file->output.name, O_WRONLY | O_CLOEXEC)) < 0 ? -1 : 0;
        else
            written = write(file->fd, request->data + done, request->bytes - done);
        if (written < 0)
            note_trouble(file);
        else
            done += (uint64_t)written;
    }
    request->result = file->failure;
}

static int sync_parent(const char *path)
{
    char copy[PATH_MAX];
    int fd = open(dirname(text_format(copy, sizeof(copy), "%s", path)), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : -errno; /* a drop folder can be written but not opened */
    int status = fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return status;
}

static void sync_request(struct job *job)
{
    struct output_request *request = request_of(job);
    struct file_output *file = file_of(request->output);
    request->result = fdatasync(file->fd) < 0 ? -errno : 0;
    if (request->result == 0 && file->is_named_file && !file->name_is_durable)
        request->result = sync_parent(file->output.name);
    file->name_is_durable = true;
}

static void finish_request(struct job *job)
{
    request_of(job)->done(request_of(job));
}

static void file_write(struct output *output, struct output_request *request)
{
    request->output = output;
    request->job = (struct job){ .work = write_request, .done = finish_request };
    workers_submit(file_of(output)->worker, &request->job);
}

static void file_flush(struct output *output, struct output_request *request)
{
    if (!file_of(output)->keeps_data) {
        finish_at_once(output, request);
        return;
    }
    request->output = output;
    request->job = (struct job){ .work = sync_request, .done = finish_request };
    core_offload(file_of(output)->core, &request->job);
}

static void file_cancel(struct output *output)
{
    struct file_output *file = file_of(output);
    if (file->worker != NULL)
        workers_destroy(file->worker, WORKERS_INTERRUPT);
    file->worker = NULL;
}

static void file_destroy(struct output *output)
{
    file_cancel(output);
    if (file_of(output)->fd >= 0)
        close(file_of(output)->fd);
    free(file_of(output));
}

static bool is_named(const struct conf *conf, const char *word)
{
    return strcmp(conf->receiver.output, word) == 0;
}

const char *output_path(const struct conf *conf)
{
    return is_named(conf, "discard") ? ""
           : is_named(conf, "-")     ? "/dev/stdout"
                                     : conf->receiver.output;
}

static int unwritable(const struct conf *conf, int code, struct error *err)
{
    error_format(err, code, "cannot write %s: %s; give a file, a FIFO, \"-\" or \"discard\"",
                 conf->receiver.output, strerror(-code));
    return conf_blame(conf, "receiver.output", err);
}

int output_check(const struct conf *conf, struct error *err)
{
    const char *path = conf->receiver.output;
    char copy[PATH_MAX];
    struct stat status;
    if (is_named(conf, "discard") || is_named(conf, "-"))
        return 0;
    if (stat(path, &status) < 0) {
        if (errno == ENOENT &&
            access(dirname(text_format(copy, sizeof(copy), "%s", path)), W_OK) == 0)
            return 0;
        return unwritable(conf, -errno, err);
    }
    if (S_ISDIR(status.st_mode) || access(path, W_OK) < 0)
        return unwritable(conf, S_ISDIR(status.st_mode) ? -EISDIR : -errno, err);
    bool holds_data = S_ISBLK(status.st_mode) || (S_ISREG(status.st_mode) && status.st_size > 0);
    if (!holds_data || conf->receiver.overwrite)
        return 0;
    error_format(err, -EEXIST,
                 "%s already holds data; move it away, or set receiver.overwrite = true", path);
    return conf_blame(conf, "receiver.output", err);
}

/* A file system without locks cannot say that the file is taken, and is not refused for that. */
static int claim_file(const struct file_output *file, const struct conf *conf, struct error *err)
{
    if (flock(file->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return output_check(conf, err); /* again, now that no other receiver can write it */
    error_format(err, -EBUSY, "another receiver is writing %s; give each its own file",
                 conf->receiver.output);
    return conf_blame(conf, "receiver.output", err);
}

static int open_file(struct file_output *file, const struct conf *conf, struct error *err)
{
    const char *path = conf->receiver.output;
    struct stat status = { 0 };
    bool is_given = is_named(conf, "-");
    file->fd = -1;
    if (!is_given && stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return 0;
    file->fd = is_given ? STDOUT_FILENO : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return unwritable(conf, -errno, err);
    file->keeps_data = S_ISREG(status.st_mode) || S_ISBLK(status.st_mode);
    file->is_named_file = !is_given && S_ISREG(status.st_mode);
    return file->is_named_file ? claim_file(file, conf, err) : 0;
}

int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct output_ops discard_ops = { finish_at_once, finish_at_once, discard_cancel,
                                                   discard_destroy };
    static const struct output_ops file_ops = { file_write, file_flush, file_cancel, file_destroy };
    if (is_named(conf, "discard")) {
        *out = allocate(1, sizeof(**out));
        **out = (struct output){ &discard_ops, "nothing (discard)" };
        return 0;
    }
    struct file_output *file = allocate(1, sizeof(*file));
    if (open_file(file, conf, err) < 0) {
        file_destroy(&file->output);
        return error_code(err);
    }
    file->output.ops = &file_ops;
    text_format(file->output.name, sizeof(file->output.name), "%s",
                is_named(conf, "-") ? "standard output" : conf->receiver.output);
    file->core = core;
    file->worker = workers_create(core, 1);
    *out = &file->output;
    return 0;
}
