#include "payload/reader.h"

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
#include "base/file.h"
#include "payload/command.h"
#include "payload/framer.h"
#include "payload/recheck.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_CLOEXEC)
#define PATH_CHECK_NS SECOND

struct reader {
    struct input input;
    int drain_event;
    uint64_t first_offset; /* standard input may be a file that someone has begun on */
    uint64_t linger_ns;
    uint64_t patience_ns; /* at a drain, for the rest of a message */
    int lock_fd;
    bool reopens;       /* a named FIFO, which outlasts its writers */
    char *const *words; /* of a command that is yet to start */
    struct command command;
    atomic_bool has_stopped_command;
    /* The worker's, while it has a request. */
    int fd;
    struct watched_file file; /* from the first read of an input that may change */
    struct framer framer;
    uint64_t drain_bytes; /* what is left to take, or UNLIMITED before a drain */
    uint64_t drain_deadline_ns;
    bool has_ended;
};

static struct reader *reader_of(struct input *input)
{
    return OWNER_OF(input, struct reader, input);
}

static void fail_reading(struct reader *reader, int code)
{
    error_format_system(&reader->input.error, code, "cannot read %s", reader->input.name);
}

static bool was_replaced(const struct reader *reader)
{
    struct stat named;
    struct stat held;
    return stat(reader->input.name, &named) == 0 && fstat(reader->fd, &held) == 0 &&
           (named.st_ino != held.st_ino || named.st_dev != held.st_dev);
}

static bool is_draining(const struct reader *reader)
{
    return reader->drain_bytes != UNLIMITED;
}

/*
 * Returns whether to read. A FIFO that was opened without blocking is not readable until its first
 * writer has come, so it ends only after one has left.
 */
static bool await_bytes(struct reader *reader, uint64_t deadline_ns)
{
    struct pollfd wanted[] = { { .fd = reader->fd, .events = POLLIN },
                               { .fd = reader->drain_event, .events = POLLIN } };
    if (reader->reopens)
        deadline_ns = min_u64(deadline_ns, clock_now_ns() + PATH_CHECK_NS);
    int ready = workers_poll(wanted, COUNT_OF(wanted), deadline_ns);
    if (ready <= 0)
        return ready == 0 && reader->reopens && was_replaced(reader);
    if (wanted[1].revents == 0)
        return true;
    int waiting = 0;
    reader->drain_bytes = ioctl(reader->fd, FIONREAD, &waiting) == 0 ? (uint64_t)waiting : 0;
    reader->drain_deadline_ns = clock_now_ns() + reader->patience_ns;
    return false;
}

/* Returns whether to read. A drain waits only for the rest of a message that is begun. */
static bool await_rest(struct reader *reader)
{
    struct pollfd wanted = { .fd = reader->fd, .events = POLLIN };
    if (reader->drain_bytes > 0 || reader->framer.held == 0)
        return true;
    int ready = workers_poll(&wanted, 1, reader->drain_deadline_ns);
    if (ready == 0)
        error_format(&reader->input.error, -ETIMEDOUT,
                     "%s: its writer has stalled %" PRIu64 " bytes into a message, which was not "
                     "sent; start the writer again at a whole message",
                     reader->input.name, reader->framer.held);
    return ready > 0;
}

/* The new reader comes before the old one goes, or a writer could find none and lose its bytes. */
static void await_next_writer(struct reader *reader, struct input_request *request)
{
    struct error err;
    if (reader->framer.held > 0) {
        framer_describe_partial(&reader->framer, &err);
        diag_error("%s: %s", reader->input.name, err.text);
        request->dropped_bytes += reader->framer.held;
    }
    framer_reset(&reader->framer, 0);
    int fd = open(reader->input.name, OPEN_FLAGS);
    struct stat status;
    if (fd < 0) {
        fail_reading(reader, -errno);
        return;
    }
    close(reader->fd);
    reader->fd = fd;
    if (fstat(fd, &status) < 0 || !S_ISFIFO(status.st_mode))
        error_format(&reader->input.error, -EINVAL,
                     "%s is no longer a FIFO; make it again with mkfifo", reader->input.name);
}

/* A command's status says more than the partial message that its failure may have left. */
static void reach_end(struct reader *reader)
{
    struct error *err = &reader->input.error;
    reader->has_ended = true;
    if (reader->input.is_command && command_wait(&reader->command, err) < 0)
        reader->input.must_abort =
            err->code == -ECHILD && !atomic_load(&reader->has_stopped_command);
    else if (reader->framer.held > 0 && framer_describe_partial(&reader->framer, err) < 0)
        error_format_prefix(err, "%s", reader->input.name);
}

static void read_once(struct reader *reader, struct input_request *request)
{
    struct error *err = &reader->input.error;
    const struct iovec room = framer_room(&reader->framer, request);
    /* A drain ends between two messages, or the next sender would start in the middle of one. */
    size_t wanted =
        min_u64(room.iov_len,
                reader->drain_bytes > 0 ? reader->drain_bytes : framer_missing(&reader->framer));
    ssize_t got = wanted == 0 ? 0 : read(reader->fd, room.iov_base, wanted);
    if (got > 0) {
        reader->drain_bytes -=
            is_draining(reader) ? min_u64((uint64_t)got, reader->drain_bytes) : 0;
        if (framer_add(&reader->framer, request, (uint64_t)got, err) < 0)
            error_format_prefix(err, "%s", reader->input.name);
    } else if (got < 0 && errno != EINTR && (errno != EAGAIN || is_draining(reader))) {
        fail_reading(reader, -errno);
    } else if (got == 0 && reader->reopens && !is_draining(reader)) {
        await_next_writer(reader, request);
    } else if (got == 0) {
        reach_end(reader);
    }
}

static bool is_over(const struct reader *reader)
{
    return reader->has_ended || reader->input.error.code != 0;
}

static void fill(struct reader *reader, struct input_request *request)
{
    uint64_t deadline_ns = FOREVER;
    if (framer_begin(&reader->framer, request, &reader->input.error) < 0)
        error_format_prefix(&reader->input.error, "%s", reader->input.name);
    while (!reader->framer.is_full && !is_over(reader) && request->dropped_bytes == 0) {
        if (deadline_ns == FOREVER && request->bytes > 0)
            deadline_ns = clock_now_ns() + reader->linger_ns;
        if (workers_interrupted())
            fail_reading(reader, -ECANCELED);
        else if (reader->input.is_repeatable ||
                 (is_draining(reader) ? await_rest(reader) : await_bytes(reader, deadline_ns)))
            read_once(reader, request);
        else if (is_draining(reader) || clock_now_ns() < deadline_ns)
            continue;
        else if (atomic_load(&reader->input.fills_whole_batches))
            deadline_ns = clock_now_ns() + max_u64(reader->linger_ns, MILLISECOND);
        else
            break;
    }
    framer_end(&reader->framer, request);
    /* A short message would be cut unlike the next sender's, which could then not go on from it. */
    if (reader->input.error.code != 0 && reader->input.is_repeatable &&
        reader->framer.framing == FRAMING_BYTES)
        request->bytes -= request->bytes % reader->framer.message_bytes;
}

static int compare(const struct watched_file *file, void *context, struct error *err)
{
    const struct input_recheck *recheck = context;
    const struct reader *reader = reader_of(recheck->input);
    return recheck_messages(file, reader->first_offset, reader->framer.framing,
                            reader->framer.message_bytes, recheck->from, recheck->to, err);
}

static void watch_file(struct reader *reader)
{
    reader->file = (struct watched_file){ reader->fd, reader->input.name, .compare = compare };
    if (fstat(reader->fd, &reader->file.status) < 0)
        fail_reading(reader, -errno);
    recheck_settle(&reader->file.status);
}

static void run_recheck(struct job *job)
{
    struct input_recheck *recheck = OWNER_OF(job, struct input_recheck, job);
    struct input *input = recheck->input;
    struct reader *reader = reader_of(input);
    struct error err;
    const struct framer *framer = &reader->framer;
    reader->file.context = recheck;
    int change = recheck_file(
        &reader->file,
        reader->has_ended ? reader->first_offset + framer->offset + framer->held : UNLIMITED, &err);
    recheck->has_changed = change != FILE_SAME;
    input->must_abort = change == FILE_DIFFERS;
    if (recheck->has_changed)
        input->error = err;
}

static void on_rechecked(struct job *job)
{
    struct input_recheck *recheck = OWNER_OF(job, struct input_recheck, job);
    recheck->done(recheck);
}

static void reader_recheck(struct input *input, struct input_recheck *recheck)
{
    recheck->input = input;
    recheck->job = (struct job){ .work = run_recheck, .done = on_rechecked };
    workers_submit(input->worker, &recheck->job);
}

static void reader_fill(struct input *input, struct input_request *request)
{
    struct reader *reader = reader_of(input);
    if (input->may_change && reader->file.compare == NULL)
        watch_file(reader);
    if (!is_over(reader))
        fill(reader, request);
    request->is_last = is_over(reader);
    input->holds_partial = reader->framer.held > 0;
}

/* A command starts only now, so that a sender that is refused has made it do nothing. */
static void reader_read(struct input *input, struct input_request *request)
{
    struct reader *reader = reader_of(input);
    if (reader->words != NULL && atomic_load(&reader->has_stopped_command))
        reader->has_ended = true;
    else if (reader->words != NULL &&
             (reader->fd = command_start(&reader->command, reader->words, STDOUT_FILENO,
                                         &input->error)) >= 0)
        fcntl(reader->fd, F_SETPIPE_SZ, (int)MIB);
    reader->words = NULL;
    threaded_read(input, request);
}

static void reader_seek(struct input *input, uint64_t offset)
{
    struct reader *reader = reader_of(input);
    reader->has_ended = false;
    input->error.code = 0;
    input->must_abort = false;
    framer_reset(&reader->framer, offset);
    if (lseek(reader->fd, (off_t)(reader->first_offset + offset), SEEK_SET) < 0)
        fail_reading(reader, -errno);
}

static void reader_drain(struct input *input)
{
    struct reader *reader = reader_of(input);
    if (!input->is_command)
        eventfd_write(reader->drain_event, 1);
    else if (!atomic_exchange(&reader->has_stopped_command, true))
        command_stop(&reader->command);
}

static void reader_destroy(struct input *input)
{
    struct reader *reader = reader_of(input);
    threaded_cancel_input(input);
    framer_destroy(&reader->framer);
    close(reader->drain_event);
    if (reader->lock_fd >= 0)
        close(reader->lock_fd);
    if (reader->fd >= 0)
        close(reader->fd);
    command_stop(&reader->command);
    command_destroy(&reader->command);
    free(reader);
}

static void learn_file(struct reader *reader, const struct stat *status, off_t offset)
{
    struct input *input = &reader->input;
    input->is_repeatable = input->has_mode = true;
    input->may_change = S_ISREG(status->st_mode);
    input->mode = file_content_mode(reader->fd, status->st_mode);
    reader->first_offset = (uint64_t)offset;
    if (S_ISREG(status->st_mode) && status->st_size >= offset)
        input->total_bytes = (uint64_t)(status->st_size - offset);
    posix_fadvise(reader->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
}

static int learn_pipe(struct reader *reader, bool may_reopen, struct error *err)
{
    /* A path such as /dev/fd/63 leads to a pipe that has no name, and so no next writer. */
    struct statfs system = { 0 };
    bool has_name = fstatfs(reader->fd, &system) < 0 || system.f_type != PIPEFS_MAGIC;
    reader->reopens = may_reopen && has_name;
    reader->lock_fd = fcntl(reader->fd, F_DUPFD_CLOEXEC, 0);
    reader->input.is_contested = flock(reader->lock_fd, LOCK_EX | LOCK_NB) < 0;
    return pipe_history_load(&reader->input.history, reader->fd, has_name, err);
}

static void learn_command(struct reader *reader, char *const words[])
{
    struct input *input = &reader->input;
    text_format(input->name, sizeof(input->name), "the output of %s", words[0]);
    input->is_command = input->history.is_fresh = true;
    reader->words = words;
}

static int open_path(struct reader *reader, const struct sender_conf *conf, struct error *err)
{
    struct input *input = &reader->input;
    struct stat status;
    bool is_standard = strcmp(conf->input, "-") == 0;
    text_format(input->name, sizeof(input->name), "%s",
                is_standard ? "standard input" : conf->input);
    reader->fd = is_standard ? STDIN_FILENO : open(conf->input, OPEN_FLAGS);
    if (reader->fd < 0 || fstat(reader->fd, &status) < 0)
        return error_system(err, -errno, "cannot read %s", input->name);
    if (S_ISFIFO(status.st_mode))
        return learn_pipe(reader, !is_standard && conf->on_eof == ON_EOF_KEEP_OPEN, err);
    off_t offset = lseek(reader->fd, 0, SEEK_CUR);
    if ((S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) && offset >= 0)
        learn_file(reader, &status, offset);
    return 0;
}

int reader_open(struct input **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct input_ops ops = {
        .read = reader_read,
        .seek = reader_seek,
        .drain = reader_drain,
        .cancel = threaded_cancel_input,
        .destroy = reader_destroy,
        .recheck = reader_recheck,
        .fill = reader_fill,
    };
    int drain_event = eventfd(0, EFD_CLOEXEC);
    if (drain_event < 0)
        return error_system(err, -errno, "cannot make an eventfd");
    struct reader *reader = calloc(1, sizeof(*reader));
    if (reader == NULL) {
        close(drain_event);
        return error_no_memory(err);
    }
    reader->input.ops = &ops;
    reader->input.total_bytes = UINT64_MAX;
    reader->fd = reader->lock_fd = -1;
    reader->linger_ns = conf->sender.linger_ns;
    reader->drain_event = drain_event;
    reader->drain_bytes = UNLIMITED;
    reader->patience_ns = conf->pipeline.peer_timeout_ns / 4;
    if (conf->command != NULL)
        learn_command(reader, conf->command);
    if (framer_init(&reader->framer, conf->sender.framing,
                    (uint32_t)conf->sender_to_broker.message_size, err) < 0 ||
        threaded_start(&reader->input.worker, core, err) < 0 ||
        (conf->command == NULL && open_path(reader, &conf->sender, err) < 0)) {
        reader_destroy(&reader->input);
        return error_code(err);
    }
    *out = &reader->input;
    return 0;
}
