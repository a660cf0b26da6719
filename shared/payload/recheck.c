#include "payload/recheck.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "payload/framer.h"
#include "reactor/workers.h"

#define READ_BYTES MIB
#define TABLE_MESSAGES 4096
/* One reading that matches shows that what was sent is a whole version. More cover its own time. */
#define READINGS_MAX 3

void recheck_settle(const struct stat *status)
{
    /* Times move with the kernel's tick, or in whole seconds, two of them on FAT. */
    uint64_t tick_ns = status->st_ctim.tv_nsec == 0 ? 2 * SECOND : 11 * MILLISECOND;
    uint64_t settled_ns = clock_ns(status->st_ctim) + tick_ns;
    uint64_t now_ns = clock_unix_offset_ns() + clock_now_ns();
    if (now_ns >= settled_ns || settled_ns - now_ns > 2 * tick_ns)
        return;
    const struct timespec rest = clock_timespec(settled_ns - now_ns);
    nanosleep(&rest, NULL);
}

/* Returns the count, which is 0 at the file's end, or an error. */
static ssize_t read_at(const struct watched_file *file, void *data, uint64_t bytes, uint64_t offset,
                       struct error *err)
{
    for (;;) {
        if (workers_interrupted())
            return error_set(err, -ECANCELED, "the sender was stopped");
        ssize_t got = pread(file->fd, data, bytes, (off_t)offset);
        if (got >= 0)
            return got;
        if (errno != EINTR)
            return error_system(err, -errno, "cannot read %s again", file->name);
    }
}

static bool has_moved(const struct stat *a, const struct stat *b)
{
    return a->st_size != b->st_size || clock_ns(a->st_mtim) != clock_ns(b->st_mtim) ||
           clock_ns(a->st_ctim) != clock_ns(b->st_ctim);
}

static int find_change(struct watched_file *file, uint64_t end, struct error *err)
{
    struct stat now;
    for (unsigned i = 0; i < READINGS_MAX; i++) {
        if (fstat(file->fd, &now) < 0)
            return error_system(err, -errno, "cannot tell whether %s has changed", file->name);
        if (!has_moved(&now, &file->status))
            break;
        if (now.st_size < file->status.st_size)
            return FILE_DIFFERS;
        recheck_settle(&now);
        int change = file->compare(file, file->context, err);
        if (change != FILE_SAME)
            return change;
        /* Not sooner: a sender that goes back after a broker's loss will ask again. */
        file->status = now;
        if ((uint64_t)now.st_size > end)
            return FILE_GREW;
    }
    return FILE_SAME;
}

int recheck_file(struct watched_file *file, uint64_t end, struct error *err)
{
    int change = find_change(file, end, err);
    if (change == FILE_GREW)
        error_format(err, -ESTALE,
                     "%s grew while it was being sent, and the stream stays open; run the same "
                     "command again once the file is complete",
                     file->name);
    else if (change == FILE_DIFFERS)
        error_format(err, -ESTALE,
                     "%s changed while it was being sent; once it is at rest, run \"weir stream "
                     "delete\" and send it anew",
                     file->name);
    return change;
}

int recheck_bytes(const struct watched_file *file, uint64_t offset, uint64_t bytes,
                  uint32_t checksum, struct error *err)
{
    uint8_t *data = malloc(READ_BYTES);
    if (data == NULL)
        return error_no_memory(err);
    uint32_t found = 0;
    ssize_t got = 0;
    for (; bytes > 0 && (got = read_at(file, data, min_u64(bytes, READ_BYTES), offset, err)) > 0;
         offset += (uint64_t)got, bytes -= (uint64_t)got)
        found = checksum_extend(found, data, (uint64_t)got);
    free(data);
    return got < 0 ? (int)got : bytes == 0 && found == checksum ? FILE_SAME : FILE_DIFFERS;
}

/* Fills a request from the range that is left. A message that cannot be one ends it early. */
static int read_messages(const struct watched_file *file, struct framer *framer,
                         struct input_request *request, struct span *left, struct error *err)
{
    struct error unused;
    int status = framer_begin(framer, request, &unused);
    while (status == 0 && !framer->is_full && left->first < left->end) {
        const struct iovec room = framer_room(framer, request);
        ssize_t got = read_at(file, room.iov_base, min_u64(room.iov_len, left->end - left->first),
                              left->first, err);
        if (got <= 0)
            return (int)got;
        left->first += (uint64_t)got;
        status = framer_add(framer, request, (uint64_t)got, &unused);
    }
    framer_end(framer, request);
    return 0;
}

int recheck_messages(const struct watched_file *file, uint64_t offset, enum framing framing,
                     uint32_t message_bytes, struct mark from, struct mark to, struct error *err)
{
    struct span left = { offset, offset + input_bytes_between(framing, from, to) };
    uint64_t count = framing_varies(framing) ? UINT32_MAX : TABLE_MESSAGES;
    uint64_t capacity = min_u64(count, divide_up(READ_BYTES, message_bytes)) * message_bytes;
    struct buffer buffer = { .data = malloc(capacity) };
    struct message *table = calloc(TABLE_MESSAGES, sizeof(*table));
    struct framer framer;
    struct batch batch;
    int status = framer_init(&framer, framing, message_bytes, err);
    if (buffer.data == NULL || table == NULL)
        status = error_no_memory(err);
    while (status == 0 && from.position < to.position) {
        struct input_request request = {
            .data = buffer.data, .capacity = capacity, .table = table, .count_max = TABLE_MESSAGES
        };
        uint64_t budget = UNLIMITED;
        if ((status = read_messages(file, &framer, &request, &left, err)) < 0 || request.bytes == 0)
            break;
        input_request_describe(&request, &buffer, message_bytes, &batch);
        batch_sum(&batch, &(struct batch_scan){ 0 }, &budget);
        from = mark_advance(from, table, batch.count);
    }
    framer_destroy(&framer);
    free(table);
    free(buffer.data);
    return status < 0 ? status : mark_equal(from, to) ? FILE_SAME : FILE_DIFFERS;
}
