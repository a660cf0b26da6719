#include "payload/outpipe.h"

#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/envelope.h"
#include "payload/outframing.h"

/* A batch's buffer is reused once it is written, so its table is copied. */
struct unread_batch {
    struct list node;
    struct mark mark; /* before the first message that has not been taken */
    struct mark end;
    uint32_t count;
    uint32_t taken_count;
    uint32_t *framed_bytes; /* that each message puts in the pipe; they lie behind the table */
    struct message table[];
};

void outpipe_init(struct outpipe *pipe, bool is_socket)
{
    *pipe = (struct outpipe){ .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .is_socket = is_socket };
    list_init(&pipe->batches);
}

void outpipe_destroy(struct outpipe *pipe)
{
    LIST_EACH(batch, &pipe->batches, struct unread_batch, node)
        free(batch);
}

void outpipe_set_fd(struct outpipe *pipe, int fd)
{
    pthread_mutex_lock(&pipe->lock);
    pipe->fd = fd;
    pthread_mutex_unlock(&pipe->lock);
}

int outpipe_expect(struct outpipe *pipe, const struct batch *batch, enum framing framing,
                   struct error *err)
{
    const uint8_t *data = extent_data(&batch->extents[0]);
    struct unread_batch *unread =
        calloc(1, sizeof(*unread) + batch->count * (sizeof(struct message) + sizeof(uint32_t)));
    if (unread == NULL)
        return error_no_memory(err);
    unread->mark = batch->mark;
    unread->end = batch->end;
    unread->count = batch->count;
    unread->framed_bytes =
        mempcpy(unread->table, batch->table, batch->count * sizeof(*batch->table));
    for (uint32_t i = 0; i < batch->count; data += batch->table[i++].bytes) {
        struct envelope envelope;
        if (envelope_of_message(&envelope, batch, i, data, err) < 0) {
            free(unread);
            return error_code(err);
        }
        uint32_t bytes = (uint32_t)envelope.payload_bytes;
        unread->framed_bytes[i] = bytes + outframing_bytes(framing, data, bytes);
    }
    pthread_mutex_lock(&pipe->lock);
    list_append(&pipe->batches, &unread->node);
    pthread_mutex_unlock(&pipe->lock);
    return 0;
}

void outpipe_count(struct outpipe *pipe, uint64_t bytes)
{
    pthread_mutex_lock(&pipe->lock);
    pipe->written_bytes += bytes;
    pthread_mutex_unlock(&pipe->lock);
}

static void pass_over(struct outpipe *pipe, uint64_t read_bytes, struct mark *taken,
                      uint64_t *bytes)
{
    LIST_EACH(batch, &pipe->batches, struct unread_batch, node) {
        uint32_t first = batch->taken_count;
        for (uint32_t i = first; i < batch->count; batch->taken_count = ++i) {
            uint64_t end = pipe->taken_bytes + batch->framed_bytes[i];
            if (end > read_bytes)
                break;
            pipe->taken_bytes = end;
        }
        if (batch->taken_count == first)
            return;
        bool is_whole = batch->taken_count == batch->count;
        *taken = is_whole
                     ? batch->end
                     : mark_advance(batch->mark, batch->table + first, batch->taken_count - first);
        *bytes += taken->offset - batch->mark.offset;
        batch->mark = *taken;
        if (!is_whole)
            return;
        list_remove(&batch->node);
        free(batch);
    }
}

/*
 * Every error is on the safe side: a write that is under way is in the pipe before it is counted,
 * and a socket reports its overhead too. A pipe keeps what a reader has left, and a socket drops
 * that. So the reader is looked for before a pipe is measured, and after a socket
 * is.
 */
bool outpipe_poll(struct outpipe *pipe, struct mark *taken, uint64_t *bytes)
{
    int unread = 0;
    pthread_mutex_lock(&pipe->lock);
    struct pollfd state = { .fd = pipe->fd };
    poll(&state, 1, 0);
    bool has_left = state.revents != 0;
    bool is_known = ioctl(pipe->fd, pipe->is_socket ? SIOCOUTQ : FIONREAD, &unread) == 0;
    if (pipe->is_socket && poll(&state, 1, 0) > 0)
        is_known = false;
    if (is_known)
        pass_over(pipe, pipe->written_bytes - min_u64(pipe->written_bytes, (uint64_t)unread), taken,
                  bytes);
    pthread_mutex_unlock(&pipe->lock);
    return !has_left;
}

bool outpipe_is_drained(struct outpipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    bool is_drained = list_is_empty(&pipe->batches);
    pthread_mutex_unlock(&pipe->lock);
    return is_drained;
}
