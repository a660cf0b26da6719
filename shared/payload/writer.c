#include "payload/writer.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/envelope.h"
#include "payload/outfd.h"
#include "payload/outfile.h"
#include "payload/outframing.h"
#include "payload/outmode.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define WRITE_PARTS_MAX 1024
#define PART_BYTES_MAX GIB

struct writer {
    struct output output;
    struct core *core;
    bool is_own_file; /* so `file` is in use, and not `other` */
    bool keeps_data;  /* so a flush is a sync */
    struct outfile file;
    struct outfd other;
    struct error flush_error;
    /* The worker's. */
    struct outframing framing;
    struct content content;
    struct iovec parts[WRITE_PARTS_MAX];
    unsigned part_count;
    uint32_t lengths[WRITE_PARTS_MAX]; /* that those point to */
    unsigned length_count;
    uint32_t frame_bytes;
};

static struct writer *writer_of(struct output *output)
{
    return OWNER_OF(output, struct writer, output);
}

static bool is_well(struct writer *writer)
{
    return threaded_output_is_ok(&writer->output);
}

static int fd_of(const struct writer *writer)
{
    return writer->is_own_file ? writer->file.fd : writer->other.fd;
}

static const char *name_of(const struct writer *writer)
{
    return writer->is_own_file ? writer->file.path : writer->output.name;
}

/* `written` is what the call returned. */
static void note_write(struct writer *writer, ssize_t written)
{
    struct error *err = &writer->output.error;
    struct pollfd wanted = { .fd = fd_of(writer), .events = POLLOUT };
    if (written >= 0 && writer->is_own_file)
        outwatch_count(&writer->file.watch, (uint64_t)written, err);
    else if (written >= 0)
        outfd_count(&writer->other, (uint64_t)written, err);
    else if (errno == EAGAIN)
        workers_poll(&wanted, 1, FOREVER);
    else if (errno == EPIPE && writer->output.has_reader)
        outfd_fail_unread(&writer->other, err);
    else if (errno != EINTR)
        error_format_system(err, -errno, "cannot write %s", name_of(writer));
}

static void write_parts(struct writer *writer)
{
    struct iovec *part = writer->parts;
    const struct iovec *end = part + writer->part_count;
    writer->part_count = writer->length_count = 0;
    for (const struct iovec *each = part; each < end; each++) {
        if (writer->is_own_file)
            outfile_count(&writer->file, each->iov_base, each->iov_len);
        else
            outfd_sum(&writer->other, each->iov_base, each->iov_len);
    }
    while (part < end && is_well(writer)) {
        ssize_t written =
            nowait_write(&writer->other.nowait, fd_of(writer), part, (int)(end - part));
        note_write(writer, written);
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
    if (writer->part_count == WRITE_PARTS_MAX)
        write_parts(writer);
    writer->parts[writer->part_count++] = (struct iovec){ (void *)data, bytes };
}

static void add_length(struct writer *writer, uint32_t bytes)
{
    if (writer->length_count == WRITE_PARTS_MAX || writer->part_count == WRITE_PARTS_MAX)
        write_parts(writer);
    writer->lengths[writer->length_count] = bytes;
    add_part(writer, &writer->lengths[writer->length_count++], sizeof(bytes));
}

/* A stream's message size counts envelopes too, so there the first payload sets a frame's size. */
static int check_frame(struct writer *writer, const struct output_request *request, uint32_t index,
                       uint32_t bytes, struct error *err)
{
    if (writer->frame_bytes == 0)
        writer->frame_bytes = bytes;
    uint32_t due = request->batch->has_envelopes ? writer->frame_bytes : request->message_bytes;
    if (bytes == due && bytes > 0)
        return 0;
    return error_set(err, -EMSGSIZE,
                     "the message at position %" PRIu64 " has %" PRIu32
                     " bytes, and a frame has %" PRIu32 "; set receiver.framing = bytes",
                     batch_position(request->batch, index), bytes,
                     due > 0 ? due : request->message_bytes);
}

/* Starts the next file with that position, unless this one is empty. Returns the room there. */
static uint64_t make_room(struct writer *writer, uint64_t position)
{
    write_parts(writer);
    if (writer->file.bookmark.file_bytes > 0 && is_well(writer))
        outfile_rotate(&writer->file, position, &writer->output.error);
    return outfile_room(&writer->file);
}

/* All before a message that cannot be written still is. */
static void write_batch(struct writer *writer, const struct output_request *request)
{
    const struct batch *batch = request->batch;
    const uint8_t *data = extent_data(&batch->extents[0]);
    enum framing framing = writer->framing.chosen;
    bool is_prefixed = framing == FRAMING_LENGTH_PREFIXED;
    uint64_t room = writer->is_own_file ? outfile_room(&writer->file) : UNLIMITED;
    struct envelope envelope;
    struct error fault;
    fault.code = 0;
    for (uint32_t i = 0; i < batch->count && writer->output.error.code == 0; i++) {
        if (batch->has_envelopes && envelope_of_message(&envelope, batch, i, data, &fault) < 0)
            break;
        uint32_t bytes =
            batch->has_envelopes ? (uint32_t)envelope.payload_bytes : batch->table[i].bytes;
        uint8_t added = outframing_bytes(framing, data, bytes);
        uint64_t framed = (uint64_t)bytes + added;
        if (framing == FRAMING_FIXED && check_frame(writer, request, i, bytes, &fault) < 0)
            break;
        if (framed > room)
            room = make_room(writer, batch->mark.position + i);
        if (is_prefixed)
            add_length(writer, bytes);
        if (bytes > 0)
            add_part(writer, data, bytes);
        if (!is_prefixed && added > 0)
            add_part(writer, "\n", 1);
        data += batch->table[i].bytes;
        room -= min_u64(room, framed);
    }
    write_parts(writer);
    if (fault.code != 0 && is_well(writer))
        writer->output.error = fault;
}

static int begin(struct writer *writer, const struct output_start *saved, struct error *err)
{
    struct output_start start = *saved;
    start.bookmark = outframing_strip(saved->bookmark);
    writer->content = start.content;
    outframing_choose(&writer->framing, start.content);
    if (writer->is_own_file) {
        if (outfile_begin(&writer->file, &start, err) < 0)
            return error_code(err);
        return writer->file.bookmark.file_bytes > 0
                   ? outframing_resume(&writer->framing, saved, writer->file.fd, err)
                   : 0;
    }
    if (outfd_begin(&writer->other, &start, err) < 0 ||
        (start.is_at_cursor && start.mark.position > 0 &&
         outframing_resume(&writer->framing, saved, -1, err) < 0))
        return error_code(err);
    return writer->keeps_data ? outmode_narrow(fd_of(writer), name_of(writer), start.content, err)
                              : 0;
}

/* A later input may be more private, and an empty stream may yet get another framing. */
static int follow_content(struct writer *writer, const struct output_request *request,
                          struct error *err)
{
    if (content_equal(request->content, writer->content))
        return 0;
    writer->content = writer->file.content = request->content;
    if (request->batch->mark.position == 0)
        outframing_choose(&writer->framing, writer->content);
    return writer->keeps_data ? outmode_narrow(fd_of(writer), name_of(writer), writer->content, err)
                              : 0;
}

static void take_batch(struct writer *writer, const struct output_request *request,
                       struct error *err)
{
    if (follow_content(writer, request, err) < 0)
        return;
    if (writer->output.has_reader &&
        outpipe_expect(&writer->other.pipe, request->batch, writer->framing.chosen, err) < 0)
        return;
    writer->other.has_had_messages = true;
    write_batch(writer, request);
}

static void writer_take(struct output *output, struct output_request *request)
{
    struct writer *writer = writer_of(output);
    struct error *err = &output->error;
    /* A command that was run with nothing to give it might empty what its last run made. */
    bool opens = !writer->is_own_file && writer->other.fd < 0 &&
                 (writer->other.words == NULL || request->batch != NULL);
    if (opens && outfd_open(&writer->other, err) < 0)
        return;
    if (request->start != NULL)
        begin(writer, request->start, err);
    else if (request->batch != NULL)
        take_batch(writer, request, err);
    else if (request->closing != CLOSING_NONE && !writer->is_own_file)
        outfd_close(&writer->other, request->closing, err);
    else if (request->closing == CLOSING_ENDED)
        outfile_check(&writer->file, err);
    request->bookmark =
        outframing_put(&writer->framing, writer->is_own_file ? writer->file.bookmark
                                                             : outfd_bookmark(&writer->other));
}

static void sync_request(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct writer *writer = writer_of(request->output);
    struct error *err = &writer->flush_error;
    int status = writer->is_own_file ? outfile_sync(&writer->file, err)
                 : fdatasync(writer->other.fd) < 0
                     ? error_system(err, -errno, "cannot write %s", writer->output.name)
                     : outwatch_check_path(&writer->other.watch, err);
    request->error = status < 0 ? err : NULL;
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

static bool writer_poll(struct output *output, struct mark *taken, uint64_t *bytes)
{
    return outpipe_poll(&writer_of(output)->other.pipe, taken, bytes);
}

static void writer_destroy(struct output *output)
{
    struct writer *writer = writer_of(output);
    threaded_cancel_output(output);
    if (writer->is_own_file)
        outfile_destroy(&writer->file);
    else
        outfd_destroy(&writer->other);
    free(writer);
}

int writer_open(struct output **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct output_ops ops = {
        .write = threaded_write,
        .flush = writer_flush,
        .poll = writer_poll,
        .cancel = threaded_cancel_output,
        .destroy = writer_destroy,
        .take = writer_take,
    };
    bool is_command = conf->command != NULL;
    bool is_standard = !is_command && strcmp(conf->receiver.output, "-") == 0;
    struct stat status = { .st_mode = is_command ? S_IFIFO : S_IFREG }; /* or what it will be */
    if (is_standard && fstat(STDOUT_FILENO, &status) < 0)
        return error_system(err, -errno, "cannot write standard output");
    if (!is_standard && !is_command)
        stat(conf->receiver.output, &status);
    struct writer *writer = calloc(1, sizeof(*writer));
    if (writer == NULL)
        return error_no_memory(err);
    struct output *output = &writer->output;
    output->ops = &ops;
    if (is_command)
        text_format(output->name, sizeof(output->name), "the command %s", conf->command[0]);
    else
        text_format(output->name, sizeof(output->name), "%s",
                    is_standard ? "standard output" : conf->receiver.output);
    writer->core = core;
    writer->framing.wanted = conf->receiver.framing;
    writer->keeps_data = writer_keeps_data(status.st_mode);
    writer->is_own_file = writer->keeps_data && !is_standard;
    if (!writer->is_own_file)
        outfd_init(&writer->other, output->name, is_standard ? STDOUT_FILENO : -1, status.st_mode,
                   conf->command);
    if ((writer->is_own_file && outfile_init(&writer->file, &conf->receiver, err) < 0) ||
        threaded_start(&output->worker, core, err) < 0) {
        writer_destroy(output);
        return error_code(err);
    }
    output->has_reader = writer->other.has_reader;
    output->is_all_or_nothing = is_command;
    output->takes_mapped = true;
    *out = output;
    return 0;
}
