/* Input from a descriptor, read by a thread of its own so that the core never waits for it. */
#include "payload/input.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "payload/dataset/packer.h"
#include "payload/framer.h"
#include "payload/generator.h"
#include "reactor/workers.h"

#define PATH_CHECK_NS SECOND

struct file_input {
    struct input input;
    struct workers *worker;
    int drain_event;
    uint64_t first_offset; /* standard input may be a file that someone has begun on */
    uint64_t linger_ns;
    uint64_t patience_ns; /* at a drain, for the rest of a message */
    int lock_fd;
    bool reopens; /* a named FIFO, which outlasts its writers */
    /* The worker's, while it has a request. */
    int fd;
    struct framer framer;
    uint64_t drain_bytes; /* what is left to take, or UNLIMITED before a drain */
    uint64_t drain_deadline_ns;
    bool has_ended;
};

static struct file_input *file_of(struct input *input)
{
    return OWNER_OF(input, struct file_input, input);
}

static void fail_reading(struct file_input *file, int code)
{
    error_format_system(&file->input.error, code, "cannot read %s", file->input.name);
}

static bool was_replaced(const struct file_input *file)
{
    struct stat named;
    struct stat held;
    return stat(file->input.name, &named) == 0 && fstat(file->fd, &held) == 0 &&
           (named.st_ino != held.st_ino || named.st_dev != held.st_dev);
}

/*
 * Returns whether to read. A FIFO that was opened without blocking is not readable until its first
 * writer has come, so it ends only after one has left.
 */
static bool await_bytes(struct file_input *file, uint64_t deadline_ns)
{
    bool is_draining = file->drain_bytes != UNLIMITED;
    struct pollfd wanted[] = { { .fd = file->fd, .events = POLLIN },
                               { .fd = is_draining ? -1 : file->drain_event, .events = POLLIN } };
    uint64_t now_ns = clock_now_ns();
    if (file->input.is_repeatable ||
        (is_draining && (file->drain_bytes > 0 || file->framer.held == 0)))
        return true;
    if (is_draining)
        deadline_ns = file->drain_deadline_ns;
    else if (file->reopens)
        deadline_ns = min_u64(deadline_ns, now_ns + PATH_CHECK_NS);
    const struct timespec timeout = clock_timespec(deadline_ns - min_u64(deadline_ns, now_ns));
    int ready = ppoll(wanted, COUNT_OF(wanted), deadline_ns == FOREVER ? NULL : &timeout, NULL);
    int waiting = 0;
    if (ready == 0 && is_draining)
        error_format(&file->input.error, -ETIMEDOUT,
                     "%s: its writer has stalled %" PRIu64 " bytes into a message, which was not "
                     "sent; start the writer again at a whole message",
                     file->input.name, file->framer.held);
    if (ready <= 0)
        return ready == 0 && !is_draining && file->reopens && was_replaced(file);
    if (wanted[1].revents != 0) {
        file->drain_bytes = ioctl(file->fd, FIONREAD, &waiting) == 0 ? (uint64_t)waiting : 0;
        file->drain_deadline_ns = clock_now_ns() + file->patience_ns;
        return false;
    }
    return true;
}

/* The new reader comes before the old one goes, or a writer could find none and lose its bytes. */
static void await_next_writer(struct file_input *file, struct input_request *request)
{
    struct error err;
    if (file->framer.held > 0) {
        framer_describe_partial(&file->framer, &err);
        diag_error("%s: %s", file->input.name, err.text);
        request->dropped_bytes += file->framer.held;
    }
    framer_reset(&file->framer, 0);
    int fd = open(file->input.name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0) {
        fail_reading(file, -errno);
        return;
    }
    close(file->fd);
    file->fd = fd;
    if (fstat(fd, &status) < 0 || !S_ISFIFO(status.st_mode))
        error_format(&file->input.error, -EINVAL,
                     "%s is no longer a FIFO; make it again with mkfifo", file->input.name);
}

static void read_once(struct file_input *file, struct input_request *request)
{
    struct error *err = &file->input.error;
    const struct iovec room = framer_room(&file->framer, request);
    bool is_draining = file->drain_bytes != UNLIMITED;
    /* A drain ends between two messages, or the next sender would start in the middle of one. */
    size_t wanted = min_u64(room.iov_len, file->drain_bytes > 0 ? file->drain_bytes
                                                                : framer_missing(&file->framer));
    ssize_t got = wanted == 0 ? 0 : read(file->fd, room.iov_base, wanted);
    if (got > 0) {
        file->drain_bytes -= is_draining ? min_u64((uint64_t)got, file->drain_bytes) : 0;
        if (framer_add(&file->framer, request, (uint64_t)got, err) < 0)
            error_format_prefix(err, "%s", file->input.name);
    } else if (got < 0 && errno != EINTR && (errno != EAGAIN || is_draining)) {
        fail_reading(file, -errno);
    } else if (got == 0 && file->reopens && !is_draining) {
        await_next_writer(file, request);
    } else if (got == 0) {
        file->has_ended = true;
        if (file->framer.held > 0 && framer_describe_partial(&file->framer, err) < 0)
            error_format_prefix(err, "%s", file->input.name);
    }
}

static bool is_over(const struct file_input *file)
{
    return file->has_ended || file->input.error.code != 0;
}

static void fill(struct file_input *file, struct input_request *request)
{
    uint64_t deadline_ns = FOREVER;
    if (framer_begin(&file->framer, request, &file->input.error) < 0)
        error_format_prefix(&file->input.error, "%s", file->input.name);
    while (!file->framer.is_full && !is_over(file)) {
        if (deadline_ns == FOREVER && request->bytes > 0)
            deadline_ns = clock_now_ns() + file->linger_ns;
        if (workers_interrupted())
            fail_reading(file, -ECANCELED);
        else if (await_bytes(file, deadline_ns))
            read_once(file, request);
        else if (file->drain_bytes != UNLIMITED)
            continue;
        else if (clock_now_ns() >= deadline_ns && !atomic_load(&file->input.is_patient))
            break;
        else if (clock_now_ns() >= deadline_ns)
            deadline_ns = clock_now_ns() + max_u64(file->linger_ns, MILLISECOND);
    }
    framer_end(&file->framer, request);
    /* A short message would be cut unlike the next sender's, which could then not go on from it. */
    if (file->input.error.code != 0 && file->input.is_repeatable &&
        file->framer.framing == FRAMING_BYTES)
        request->bytes -= request->bytes % file->framer.message_bytes;
}

static void fill_request(struct job *job)
{
    struct input_request *request = OWNER_OF(job, struct input_request, job);
    struct file_input *file = file_of(request->input);
    if (!is_over(file))
        fill(file, request);
    request->is_last = is_over(file);
    request->has_failed = file->input.error.code != 0;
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
    workers_submit(file_of(input)->worker, &request->job);
}

static void file_seek(struct input *input, uint64_t offset)
{
    struct file_input *file = file_of(input);
    file->has_ended = false;
    input->error.code = 0;
    framer_reset(&file->framer, offset);
    if (lseek(file->fd, (off_t)(file->first_offset + offset), SEEK_SET) < 0)
        fail_reading(file, -errno);
}

static void file_drain(struct input *input)
{
    eventfd_write(file_of(input)->drain_event, 1);
}

static void file_cancel(struct input *input)
{
    struct file_input *file = file_of(input);
    if (file->worker != NULL)
        workers_destroy(file->worker, WORKERS_INTERRUPT);
    file->worker = NULL;
}

static void file_destroy(struct input *input)
{
    struct file_input *file = file_of(input);
    file_cancel(input);
    framer_destroy(&file->framer);
    close(file->drain_event);
    if (file->lock_fd >= 0)
        close(file->lock_fd);
    close(file->fd);
    free(file);
}

static bool is_standard_input(const struct conf *conf)
{
    return strcmp(conf->sender.input, "-") == 0;
}

const char *input_path(const struct conf *conf)
{
    return strcmp(conf->sender.input, "generate") == 0 ? ""
           : is_standard_input(conf)                   ? "/dev/stdin"
                                                       : conf->sender.input;
}

static int unreadable(const struct conf *conf, int code, struct error *err)
{
    error_format(err, code,
                 "cannot read %s: %s; give a file, a folder, a FIFO, \"-\" or \"generate\"",
                 conf->sender.input, strerror(-code));
    return conf_blame(conf, "sender.input", err);
}

static int check_generated(const struct conf *conf, struct error *err)
{
    enum framing framing = conf->sender.framing;
    if (framing_varies(framing))
        error_format(err, -EINVAL, "generated data has no %s framing; give a sender.input",
                     framing_names[framing]);
    else if (framing == FRAMING_FIXED &&
             conf->pipeline.total_data_bytes % conf->sender_to_broker.message_size != 0)
        error_format(err, -EINVAL,
                     "the last frame would be partial; make pipeline.total_data_bytes a multiple "
                     "of sender_to_broker.message_size");
    else
        return 0;
    return conf_blame(conf, "sender.framing", err);
}

int input_check(const struct conf *conf, struct error *err)
{
    const char *path = conf->sender.input;
    struct stat status;
    if (conf_generates(&conf->sender))
        return check_generated(conf, err);
    if (packer_is_needed(&conf->sender))
        return packer_check(conf, err);
    if (is_standard_input(conf) ? fstat(STDIN_FILENO, &status) < 0
                                : stat(path, &status) < 0 || access(path, R_OK) < 0)
        return unreadable(conf, -errno, err);
    return S_ISDIR(status.st_mode) ? unreadable(conf, -EISDIR, err) : 0;
}

static void learn_kind(struct file_input *file, const struct conf *conf)
{
    struct stat status = { 0 };
    fstat(file->fd, &status);
    off_t offset = lseek(file->fd, 0, SEEK_CUR);
    file->input.is_repeatable = (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) && offset >= 0;
    file->first_offset = file->input.is_repeatable ? (uint64_t)offset : 0;
    file->input.total_bytes = S_ISREG(status.st_mode) && status.st_size >= offset && offset >= 0
                                  ? (uint64_t)(status.st_size - offset)
                                  : UINT64_MAX;
    /* A path such as /dev/fd/63 leads to a pipe that has no name, and so no next writer. */
    struct statfs system = { 0 };
    file->reopens = S_ISFIFO(status.st_mode) && conf->sender.on_eof == ON_EOF_KEEP_OPEN &&
                    !is_standard_input(conf) && fstatfs(file->fd, &system) == 0 &&
                    system.f_type != PIPEFS_MAGIC;
    file->lock_fd = S_ISFIFO(status.st_mode) ? fcntl(file->fd, F_DUPFD_CLOEXEC, 0) : -1;
    file->input.is_contested = file->lock_fd >= 0 && flock(file->lock_fd, LOCK_EX | LOCK_NB) < 0;
    /* Hints: a file is read ahead further, and a pipe's writer is woken less often. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (S_ISFIFO(status.st_mode) && fcntl(file->fd, F_GETPIPE_SZ) < (int)MIB)
        fcntl(file->fd, F_SETPIPE_SZ, (int)MIB);
}

int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct input_ops ops = { file_read, file_seek, file_drain, file_cancel,
                                          file_destroy };
    if (conf_generates(&conf->sender) || packer_is_needed(&conf->sender)) {
        *out = (conf_generates(&conf->sender) ? generator_create : packer_create)(core, conf);
        return 0;
    }
    int fd = is_standard_input(conf) ? STDIN_FILENO
                                     : open(conf->sender.input, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int drain_event = fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
    if (drain_event < 0) {
        unreadable(conf, -errno, err);
        if (fd >= 0)
            close(fd);
        return error_code(err);
    }
    struct file_input *file = allocate(1, sizeof(*file));
    file->input.ops = &ops;
    text_format(file->input.name, sizeof(file->input.name), "%s",
                is_standard_input(conf) ? "standard input" : conf->sender.input);
    file->worker = workers_create(core, 1);
    file->fd = fd;
    file->linger_ns = conf->sender.linger_ns;
    file->drain_event = drain_event;
    file->drain_bytes = UNLIMITED;
    file->patience_ns = conf->pipeline.peer_timeout_ns / 4;
    framer_init(&file->framer, conf->sender.framing, (uint32_t)conf->sender_to_broker.message_size);
    learn_kind(file, conf);
    *out = &file->input;
    return 0;
}
