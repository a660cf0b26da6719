/* Output to a descriptor, written by a thread of its own so that the core never waits for it. */
#include "payload/output.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "payload/dataset/unpacker.h"
#include "payload/outfile.h"
#include "reactor/workers.h"

#define PARTS_MAX 1024
#define PART_BYTES_MAX GIB

struct writer {
    struct output output;
    struct core *core;
    struct workers *worker;
    enum framing framing;
    bool is_own_file; /* or else a pipe, a terminal, or a file that we were handed */
    bool keeps_data;  /* so a flush is a sync */
    struct outfile file;
    struct error flush_error;
    /* The worker's. A FIFO is opened there, since that waits for a reader. */
    int fd;
    struct error error;
    struct iovec parts[PARTS_MAX];
    unsigned part_count;
};

static void finish_at_once(struct output *output, struct output_request *request)
{
    request->done(request);
}

static void discard_cancel(struct output *output)
{
}

static void discard_destroy(struct output *output)
{
    free(output);
}

static struct writer *writer_of(struct output *output)
{
    return OWNER_OF(output, struct writer, output);
}

static struct output_request *request_of(struct job *job)
{
    return OWNER_OF(job, struct output_request, job);
}

static bool is_well(struct writer *writer)
{
    if (writer->error.code == 0 && workers_interrupted())
        error_format(&writer->error, -ECANCELED, "%s did not take its data", writer->output.name);
    return writer->error.code == 0;
}

static void note_trouble(struct writer *writer)
{
    struct pollfd wanted = { .fd = writer->fd, .events = POLLOUT };
    if (errno == EAGAIN)
        poll(&wanted, 1, -1); /* whoever gave us standard output made it non-blocking */
    else if (errno != EINTR)
        error_format_system(&writer->error, -errno, "cannot write %s",
                            writer->is_own_file ? writer->file.path : writer->output.name);
}

static void write_parts(struct writer *writer)
{
    struct iovec *part = writer->parts;
    const struct iovec *end = part + writer->part_count;
    writer->part_count = 0;
    for (const struct iovec *each = part; each < end && writer->is_own_file; each++)
        outfile_count(&writer->file, each->iov_base, each->iov_len);
    while (part < end && is_well(writer)) {
        ssize_t written = writev(writer->fd, part, (int)(end - part));
        if (written < 0)
            note_trouble(writer);
        for (size_t left = written < 0 ? 0 : (size_t)written, step = 0; left > 0; left -= step) {
            step = min_u64(left, part->iov_len);
            part->iov_base = (uint8_t *)part->iov_base + step;
            part->iov_len -= step;
            part += part->iov_len == 0;
        }
    }
}

static void add_part(struct writer *writer, const void *data, uint64_t bytes)
{
    struct iovec *last = writer->part_count > 0 ? &writer->parts[writer->part_count - 1] : NULL;
    if (last != NULL && (uint8_t *)last->iov_base + last->iov_len == data &&
        last->iov_len + bytes <= PART_BYTES_MAX) {
        last->iov_len += bytes;
        return;
    }
    if (writer->part_count == PARTS_MAX)
        write_parts(writer);
    writer->parts[writer->part_count++] = (struct iovec){ (void *)data, bytes };
}

static void write_batch(struct writer *writer, const struct output_request *request)
{
    const struct batch *batch = request->batch;
    const uint8_t *data = extent_data(&batch->extents[0]);
    bool is_prefixed = writer->framing == FRAMING_LENGTH_PREFIXED;
    uint64_t room = writer->is_own_file ? outfile_room(&writer->file) : UNLIMITED;
    for (uint32_t i = 0; i < batch->count && writer->error.code == 0; i++) {
        const uint32_t *bytes = &batch->table[i].bytes;
        bool lacks_newline = writer->framing == FRAMING_LINES && data[*bytes - 1] != '\n';
        uint64_t framed = *bytes + (is_prefixed ? sizeof(*bytes) : lacks_newline);
        if (writer->framing == FRAMING_FIXED && *bytes != request->message_bytes) {
            write_parts(writer);
            if (is_well(writer))
                error_format(&writer->error, -EMSGSIZE,
                             "the message at position %" PRIu64 " has %" PRIu32
                             " bytes, and a frame has %" PRIu32 "; set receiver.framing = bytes",
                             batch->mark.position + i, *bytes, request->message_bytes);
            return;
        }
        if (framed > room) {
            write_parts(writer);
            if (writer->file.bookmark.file_bytes > 0 && is_well(writer))
                outfile_rotate(&writer->file, batch->mark.position + i, &writer->error);
            room = outfile_room(&writer->file);
        }
        if (is_prefixed)
            add_part(writer, bytes, sizeof(*bytes));
        add_part(writer, data, *bytes);
        if (lacks_newline)
            add_part(writer, "\n", 1);
        data += *bytes;
        room -= min_u64(room, framed);
    }
    write_parts(writer);
}

static void write_request(struct job *job)
{
    struct output_request *request = request_of(job);
    struct writer *writer = writer_of(request->output);
    while (!writer->is_own_file && writer->fd < 0 && is_well(writer))
        if ((writer->fd = open(writer->output.name, O_WRONLY | O_CLOEXEC)) < 0)
            note_trouble(writer);
    if (request->start != NULL && writer->is_own_file && is_well(writer) &&
        outfile_begin(&writer->file, request->start, &writer->error) == 0)
        writer->fd = writer->file.fd;
    if (request->start != NULL && !writer->is_own_file && request->start->is_at_cursor &&
        request->start->bookmark.file_bytes > 0 && is_well(writer))
        error_format(&writer->error, -ECONFLICT,
                     "this receiver's cursor belongs to a file, which could not be resumed once %s "
                     "had moved it; choose another receiver.name, or set receiver.from",
                     writer->output.name);
    if (request->batch != NULL)
        write_batch(writer, request);
    request->bookmark = writer->file.bookmark;
    request->error = writer->error.code != 0 ? &writer->error : NULL;
}

static void sync_request(struct job *job)
{
    struct output_request *request = request_of(job);
    struct writer *writer = writer_of(request->output);
    int status = writer->is_own_file         ? outfile_sync(&writer->file)
                 : fdatasync(writer->fd) < 0 ? -errno
                                             : 0;
    if (status == 0)
        return;
    error_format_system(&writer->flush_error, status, "cannot write %s", writer->output.name);
    request->error = &writer->flush_error;
}

static void finish_request(struct job *job)
{
    request_of(job)->done(request_of(job));
}

static void writer_write(struct output *output, struct output_request *request)
{
    request->output = output;
    request->job = (struct job){ .work = write_request, .done = finish_request };
    workers_submit(writer_of(output)->worker, &request->job);
}

static void writer_flush(struct output *output, struct output_request *request)
{
    if (!writer_of(output)->keeps_data) {
        finish_at_once(output, request);
        return;
    }
    request->output = output;
    request->job = (struct job){ .work = sync_request, .done = finish_request };
    core_offload(writer_of(output)->core, &request->job);
}

static void writer_cancel(struct output *output)
{
    struct writer *writer = writer_of(output);
    if (writer->worker != NULL)
        workers_destroy(writer->worker, WORKERS_INTERRUPT);
    writer->worker = NULL;
}

static void writer_destroy(struct output *output)
{
    struct writer *writer = writer_of(output);
    writer_cancel(output);
    if (writer->is_own_file)
        outfile_destroy(&writer->file);
    else if (writer->fd >= 0)
        close(writer->fd);
    free(writer);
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
    error_format(err, code, "cannot write %s: %s; %s", conf->receiver.output, strerror(-code),
                 code == -EROFS ? READ_ONLY_REMEDY
                                : "give a file, a folder, a FIFO, \"-\" or \"discard\"");
    return conf_blame(conf, "receiver.output", err);
}

static bool keeps_data(const struct stat *status)
{
    return S_ISREG(status->st_mode) || S_ISBLK(status->st_mode);
}

int output_check(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    char copy[PATH_MAX];
    struct stat status;
    bool is_path = !is_named(conf, "discard") && !is_named(conf, "-");
    if (unpacker_is_needed(receiver))
        return unpacker_check(conf, err);
    bool exists = is_path && stat(receiver->output, &status) == 0;
    if (is_path && !exists && errno != ENOENT)
        return unwritable(conf, -errno, err);

    if (outfile_rotates(receiver) && (!is_path || (exists && !S_ISREG(status.st_mode)))) {
        error_format(err, -EINVAL, "only files can be rotated; give receiver.output a file's path");
        return conf_blame(conf, "receiver.rotate", err);
    }
    exists &= !outfile_rotates(receiver);
    const char *needed = exists ? receiver->output
                                : dirname(text_format(copy, sizeof(copy), "%s", receiver->output));
    if (is_path && access(needed, W_OK) < 0)
        return unwritable(conf, -errno, err);
    bool may_resume = conf_keeps_cursor(receiver) && conf_from(receiver).point == FROM_RESUME;
    if (!exists || !keeps_data(&status) || (S_ISREG(status.st_mode) && status.st_size == 0) ||
        receiver->overwrite || may_resume)
        return 0;
    outfile_refuse_foreign(receiver->output, err);
    return conf_blame(conf, "receiver.output", err);
}

static int open_writer(struct writer *writer, const struct conf *conf, struct error *err)
{
    struct stat status = { .st_mode = S_IFREG };
    writer->fd = is_named(conf, "-") ? STDOUT_FILENO : -1;
    if (writer->fd < 0)
        stat(conf->receiver.output, &status);
    else if (fstat(writer->fd, &status) < 0)
        return unwritable(conf, -errno, err);
    writer->keeps_data = keeps_data(&status);
    writer->is_own_file = writer->keeps_data && writer->fd < 0;
    if (writer->is_own_file && outfile_init(&writer->file, &conf->receiver, err) < 0)
        return conf_blame(conf, "receiver.output", err);
    return 0;
}

int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct output_ops discard_ops = { finish_at_once, finish_at_once, discard_cancel,
                                                   discard_destroy };
    static const struct output_ops writer_ops = { writer_write, writer_flush, writer_cancel,
                                                  writer_destroy };
    if (is_named(conf, "discard")) {
        *out = allocate(1, sizeof(**out));
        **out = (struct output){ &discard_ops, "nothing (discard)" };
        return 0;
    }
    if (unpacker_is_needed(&conf->receiver))
        return unpacker_open(out, core, conf, err);
    struct writer *writer = allocate(1, sizeof(*writer));
    if (open_writer(writer, conf, err) < 0) {
        writer_destroy(&writer->output);
        return error_code(err);
    }
    writer->output.ops = &writer_ops;
    text_format(writer->output.name, sizeof(writer->output.name), "%s",
                is_named(conf, "-") ? "standard output" : conf->receiver.output);
    writer->core = core;
    writer->framing = conf->receiver.framing;
    writer->worker = workers_create(core, 1);
    *out = &writer->output;
    return 0;
}
