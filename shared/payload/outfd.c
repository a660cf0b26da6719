/*
 * Its bookmark has no identity and no bytes. For a regular file, `file_position` is 1 more than the
 * size that the file had.
 */
#include "payload/outfd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "reactor/workers.h"

void outfd_init(struct outfd *out, const char *name, int fd, mode_t type, char *const *words)
{
    *out = (struct outfd){ .name = name,
                           .fd = fd,
                           .words = words,
                           .has_reader = S_ISFIFO(type) || S_ISSOCK(type),
                           .is_fifo = S_ISFIFO(type),
                           .watch = OUTWATCH_NONE };
    if (fd >= 0)
        nowait_init(&out->nowait, fd, type);
    outpipe_init(&out->pipe, S_ISSOCK(type));
    outpipe_set_fd(&out->pipe, fd);
}

static void hang_up(struct outfd *out)
{
    outpipe_set_fd(&out->pipe, -1);
    nowait_destroy(&out->nowait);
    if (out->fd >= 0)
        close(out->fd);
    out->fd = -1;
}

void outfd_destroy(struct outfd *out)
{
    command_stop(&out->command);
    outwatch_destroy(&out->watch);
    hang_up(out);
    command_destroy(&out->command);
    outpipe_destroy(&out->pipe);
}

int outfd_open(struct outfd *out, struct error *err)
{
    int fd = out->fd;
    if (fd < 0 && out->words != NULL) {
        fd = command_start(&out->command, out->words, STDIN_FILENO, err);
        if (fd < 0)
            return error_code(err);
    }
    /* No event tells that a FIFO has got a reader. */
    for (uint64_t pause_ns = 0;
         fd < 0 && (fd = open(out->name, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) < 0;) {
        int status = errno == ENXIO && out->is_fifo ? workers_pause(&pause_ns) : -errno;
        if (status < 0)
            return error_system(err, status, "cannot write %s", out->name);
    }
    out->fd = fd;
    outpipe_set_fd(&out->pipe, fd);
    return 0;
}

static bool is_standard_error(const struct stat *status)
{
    struct stat other;
    return fstat(STDERR_FILENO, &other) == 0 && other.st_ino == status->st_ino &&
           other.st_dev == status->st_dev;
}

/* A file that is added to from a cursor must end where it did at that cursor. */
static int check_size(const struct outfd *out, uint64_t bytes, struct error *err)
{
    const struct output_start *start = &out->start;
    uint64_t noted = start->bookmark.file_identity == 0 ? start->bookmark.file_position : 0;
    if (!start->is_at_cursor || noted == bytes + 1)
        return 0;
    if (bytes == 0)
        return start->mark.position > 0
                   ? output_refuse_tail(out->name, "an empty file", start->mark, err)
                   : 0;
    if (noted == 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "%s is a file of %" PRIu64 " bytes, and had %" PRIu64
                     " at this receiver's cursor at %s; %sstart again with receiver.from = start",
                     out->name, bytes, noted - 1, format_mark(start->mark).text,
                     bytes >= noted ? "cut it back to that, or " : "");
}

static int begin_file(struct outfd *out, const struct stat *status, struct error *err)
{
    bool appends = (fcntl(out->fd, F_GETFL) & O_APPEND) != 0;
    off_t offset = appends ? status->st_size : lseek(out->fd, 0, SEEK_CUR);
    bool is_shared = is_standard_error(status);
    if (!is_shared && check_size(out, (uint64_t)offset, err) < 0)
        return error_code(err);
    if (offset != status->st_size)
        return 0;
    out->knows_size = !is_shared;
    return outwatch_begin(&out->watch, out->fd, out->name, false, err);
}

int outfd_begin(struct outfd *out, const struct output_start *start, struct error *err)
{
    struct stat status;
    bool is_from_folder = start->mark.position > 0 && bookmark_is_of_folder(&start->bookmark);
    out->start = *start;
    if (start->is_at_cursor && (is_from_folder || start->bookmark.file_bytes > 0))
        return error_set(err, -ERROR_CONFLICT,
                         "this receiver's cursor belongs to a %s, which could not be resumed once "
                         "%s had moved it; choose another receiver.name, or set receiver.from",
                         is_from_folder ? "folder" : "file", out->name);
    return fstat(out->fd, &status) == 0 && S_ISREG(status.st_mode) ? begin_file(out, &status, err)
                                                                   : 0;
}

void outfd_sum(struct outfd *out, const void *data, uint64_t bytes)
{
    if (out->watch.fd >= 0)
        out->checksum = checksum_extend(out->checksum, data, bytes);
}

int outfd_count(struct outfd *out, uint64_t bytes, struct error *err)
{
    out->written_bytes += bytes;
    if (out->has_reader)
        outpipe_count(&out->pipe, bytes);
    return outwatch_count(&out->watch, bytes, err);
}

struct bookmark outfd_bookmark(const struct outfd *out)
{
    return (struct bookmark){ .file_position = out->knows_size ? out->watch.file_bytes + 1 : 0 };
}

static int wait_for_command(struct outfd *out, struct error *err)
{
    hang_up(out);
    return command_wait(&out->command, err);
}

int outfd_fail_unread(struct outfd *out, struct error *err)
{
    if (out->words == NULL)
        return error_system(err, -EPIPE, "cannot write %s, since its reader has left", out->name);
    if (wait_for_command(out, err) < 0)
        return error_code(err);
    return error_set(err, -EPIPE, "%s exited before it had read all of its input", out->name);
}

int outfd_close(struct outfd *out, enum output_closing closing, struct error *err)
{
    const struct output_start *start = &out->start;
    bool has_ended = closing == CLOSING_ENDED;
    if (!outpipe_is_drained(&out->pipe))
        return outfd_fail_unread(out, err);
    if (has_ended && !out->has_had_messages && start->is_at_cursor && start->mark.position > 0)
        return error_set(
            err, -ERROR_CONFLICT,
            "nothing is left to get: this receiver's cursor at %s has reached the "
            "stream's end or receiver.until; set receiver.from = start to get it again",
            format_mark(start->mark).text);
    if (out->words == NULL)
        return has_ended ? outwatch_check(&out->watch, out->written_bytes, out->checksum, err) : 0;
    /* An empty stream is an input too. */
    if (has_ended && outfd_open(out, err) < 0)
        return error_code(err);
    return out->fd >= 0 ? wait_for_command(out, err) : 0;
}
