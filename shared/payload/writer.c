#include "payload/writer.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "payload/outfile.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define PARTS_MAX 1024
#define PART_BYTES_MAX GIB

struct writer {
    struct output output;
    struct core *core;
    enum framing framing;
    bool is_own_file; /* or else a pipe, a terminal, or a file that we were handed */
    bool keeps_data;  /* so a flush is a sync */
    struct outfile file;
    struct error flush_error;
    /* The worker's. A FIFO is opened there, since that waits for a reader. */
    int fd;
    struct iovec parts[PARTS_MAX];
    unsigned part_count;
};

static struct writer *writer_of(struct output *output)
{
    return OWNER_OF(output, struct writer, output);
}

static bool is_well(struct writer *writer)
{
    return threaded_output_is_well(&writer->output);
}

static void note_trouble(struct writer *writer)
{
    struct pollfd wanted = { .fd = writer->fd, .events = POLLOUT };
    if (errno == EAGAIN)
        poll(&wanted, 1, -1); /* whoever gave us standard output made it non-blocking */
    else if (errno != EINTR)
        error_format_system(&writer->output.error, -errno, "cannot write %s",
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
    for (uint32_t i = 0; i < batch->count && writer->output.error.code == 0; i++) {
        const uint32_t *bytes = &batch->table[i].bytes;
        bool lacks_newline = writer->framing == FRAMING_LINES && data[*bytes - 1] != '\n';
        uint64_t framed = *bytes + (is_prefixed ? sizeof(*bytes) : lacks_newline);
        if (writer->framing == FRAMING_FIXED && *bytes != request->message_bytes) {
            write_parts(writer);
            if (is_well(writer))
                error_format(&writer->output.error, -EMSGSIZE,
                             "the message at position %" PRIu64 " has %" PRIu32
                             " bytes, and a frame has %" PRIu32 "; set receiver.framing = bytes",
                             batch->mark.position + i, *bytes, request->message_bytes);
            return;
        }
        if (framed > room) {
            write_parts(writer);
            if (writer->file.bookmark.file_bytes > 0 && is_well(writer))
                outfile_rotate(&writer->file, batch->mark.position + i, &writer->output.error);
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

static void begin(struct writer *writer, const struct output_start *start, struct error *err)
{
    if (writer->is_own_file) {
        outfile_begin(&writer->file, start, err);
        writer->fd = writer->file.fd;
    } else if (start->is_at_cursor && start->bookmark.file_bytes > 0) {
        error_format(err, -ERROR_CONFLICT,
                     "this receiver's cursor belongs to a file, which could not be resumed once %s "
                     "had moved it; choose another receiver.name, or set receiver.from",
                     writer->output.name);
    }
}

static void writer_take(struct output *output, struct output_request *request)
{
    struct writer *writer = writer_of(output);
    while (!writer->is_own_file && writer->fd < 0 && is_well(writer))
        if ((writer->fd = open(output->name, O_WRONLY | O_CLOEXEC)) < 0)
            note_trouble(writer);
    if (request->start != NULL && is_well(writer))
        begin(writer, request->start, &output->error);
    if (request->batch != NULL)
        write_batch(writer, request);
    request->bookmark = writer->file.bookmark;
}

static void sync_request(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct writer *writer = writer_of(request->output);
    int status = writer->is_own_file         ? outfile_sync(&writer->file)
                 : fdatasync(writer->fd) < 0 ? -errno
                                             : 0;
    if (status == 0)
        return;
    error_format_system(&writer->flush_error, status, "cannot write %s", writer->output.name);
    request->error = &writer->flush_error;
}

static void writer_flush(struct output *output, struct output_request *request)
{
    if (!writer_of(output)->keeps_data) {
        request->done(request);
        return;
    }
    request->output = output;
    request->job = (struct job){ .work = sync_request, .done = output_request_finish };
    core_offload(writer_of(output)->core, &request->job);
}

static void writer_destroy(struct output *output)
{
    struct writer *writer = writer_of(output);
    threaded_cancel_output(output);
    if (writer->is_own_file)
        outfile_destroy(&writer->file);
    else if (writer->fd >= 0)
        close(writer->fd);
    free(writer);
}

int writer_open(struct output **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct output_ops ops = { threaded_write, writer_flush, threaded_cancel_output,
                                           writer_destroy, writer_take };
    bool is_standard = strcmp(conf->receiver.output, "-") == 0;
    struct stat status = { .st_mode = S_IFREG }; /* what one that is missing will be */
    if (!is_standard)
        stat(conf->receiver.output, &status);
    else if (fstat(STDOUT_FILENO, &status) < 0)
        return error_system(err, -errno, "cannot write standard output");
    struct writer *writer = allocate(1, sizeof(*writer));
    writer->output.ops = &ops;
    text_format(writer->output.name, sizeof(writer->output.name), "%s",
                is_standard ? "standard output" : conf->receiver.output);
    writer->core = core;
    writer->framing = conf->receiver.framing;
    writer->fd = is_standard ? STDOUT_FILENO : -1;
    writer->keeps_data = writer_keeps_data(status.st_mode);
    writer->is_own_file = writer->keeps_data && !is_standard;
    if (writer->is_own_file && outfile_init(&writer->file, &conf->receiver, err) < 0) {
        writer_destroy(&writer->output);
        return error_code(err);
    }
    writer->output.worker = workers_create(core, 1);
    *out = &writer->output;
    return 0;
}
