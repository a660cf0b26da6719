/* The sending half of a socket channel. Small packets go ahead of any reply that has not begun. */
#include <string.h>

#include "reactor/loop.h"
#include "transport/socket/socket.h"

/* The rest of the buffer is kept for the packets of socket_put(). */
#define MESSAGE_SPACE_BYTES (SOCKET_OUT_BYTES - 16 * KIB)
#define LOANS_PER_WRITE 32

struct gather {
    struct iovec parts[2 * LOANS_PER_WRITE + 1];
    size_t count;
    size_t bytes;
};

static void schedule(struct socket_channel *socket)
{
    if (channel_is_live(&socket->channel) && !ev_is_active(&socket->writable))
        task_defer(socket->channel.core, &socket->flush);
}

static bool has_room(const struct socket_channel *socket)
{
    return socket->is_open && channel_is_live(&socket->channel) &&
           socket->out_end + sizeof(struct packet) + CHANNEL_MESSAGE_BYTES <= MESSAGE_SPACE_BYTES;
}

uint8_t *socket_claim(struct channel *channel)
{
    struct socket_channel *socket = socket_of(channel);
    socket->wants_room = !has_room(socket);
    return socket->wants_room ? NULL : socket->out + socket->out_end + sizeof(struct packet);
}

static void commit(struct socket_channel *socket, enum packet_type type, size_t bytes)
{
    const struct packet header = { type, (uint32_t)bytes };
    memcpy(socket->out + socket->out_end, &header, sizeof(header));
    socket->out_end += sizeof(header) + bytes;
    schedule(socket);
}

void socket_send(struct channel *channel, size_t bytes)
{
    ASSERT(has_room(socket_of(channel)) && bytes > 0 && bytes <= CHANNEL_MESSAGE_BYTES);
    commit(socket_of(channel), PACKET_MESSAGE, bytes);
}

void socket_put(struct socket_channel *socket, enum packet_type type, const void *body,
                size_t bytes)
{
    /* Only a peer that answers requests which it has not read can leave this many behind. */
    if (socket->out_end + sizeof(struct packet) + bytes > SOCKET_OUT_BYTES) {
        socket_fail(socket, -EPROTO);
        return;
    }
    memcpy(socket->out + socket->out_end + sizeof(struct packet), body, bytes);
    commit(socket, type, bytes);
}

void socket_pass_file(struct socket_channel *socket, int fd)
{
    ASSERT(socket->files_out_count < SOCKET_FILES_MAX);
    socket->files_out[socket->files_out_count++] = fd;
}

static size_t loan_index(const struct socket_channel *socket, uint32_t age)
{
    return (socket->loan_first + age) % CHANNEL_PULLS_MAX;
}

bool socket_lend(struct socket_channel *socket, const struct exposure *exposure,
                 const uint8_t *data, uint32_t bytes)
{
    if (socket->loan_count == CHANNEL_PULLS_MAX)
        return false;
    socket->loans[loan_index(socket, socket->loan_count++)] =
        (struct loan){ { PACKET_REPLY, bytes }, data, exposure };
    schedule(socket);
    return true;
}

bool socket_is_lending(const struct socket_channel *socket, const struct exposure *exposure)
{
    for (uint32_t i = 0; i < socket->loan_count; i++)
        if (socket->loans[loan_index(socket, i)].exposure == exposure)
            return true;
    return false;
}

static void gather_add(struct gather *gather, const void *data, size_t bytes, size_t skip)
{
    if (skip >= bytes)
        return;
    gather->parts[gather->count++] = (struct iovec){ (char *)data + skip, bytes - skip };
    gather->bytes += bytes - skip;
}

static void gather_loan(struct gather *gather, const struct loan *loan, size_t sent)
{
    gather_add(gather, &loan->header, sizeof(loan->header), sent);
    gather_add(gather, loan->data, loan->header.bytes, sent - min_u64(sent, sizeof(loan->header)));
}

static void gather_all(struct gather *gather, const struct socket_channel *socket)
{
    uint32_t begun = socket->loan_sent > 0;
    gather->count = 0;
    gather->bytes = 0;
    if (begun)
        gather_loan(gather, &socket->loans[socket->loan_first], socket->loan_sent);
    gather_add(gather, socket->out, socket->out_end, 0);
    for (uint32_t i = begun; i < min_u64(socket->loan_count, LOANS_PER_WRITE); i++)
        gather_loan(gather, &socket->loans[loan_index(socket, i)], 0);
}

static size_t consume_loan(struct socket_channel *socket, size_t sent)
{
    size_t total = sizeof(struct packet) + socket->loans[socket->loan_first].header.bytes;
    size_t taken = min_u64(sent, total - socket->loan_sent);
    socket->loan_sent += taken;
    if (socket->loan_sent == total) {
        socket->loan_sent = 0;
        socket->loan_first = (uint32_t)loan_index(socket, 1);
        socket->loan_count--;
    }
    return sent - taken;
}

/* In the order of gather_all(). */
static void consume(struct socket_channel *socket, size_t sent)
{
    if (socket->loan_sent > 0)
        sent = consume_loan(socket, sent);
    size_t taken = min_u64(sent, socket->out_end);
    if (taken > 0) {
        socket->out_end -= taken;
        memmove(socket->out, socket->out + taken, socket->out_end);
    }
    for (sent -= taken; sent > 0;)
        sent = consume_loan(socket, sent);
}

static ssize_t write_gathered(struct socket_channel *socket, struct gather *gather)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(socket->files_out))];
    struct msghdr message = { .msg_iov = gather->parts, .msg_iovlen = gather->count };
    size_t file_bytes = socket->files_out_count * sizeof(int);
    if (file_bytes > 0) {
        message.msg_control = memset(control, 0, sizeof(control));
        message.msg_controllen = CMSG_SPACE(file_bytes);
        struct cmsghdr *files = CMSG_FIRSTHDR(&message);
        *files = (struct cmsghdr){ CMSG_LEN(file_bytes), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(files), socket->files_out, file_bytes);
    }
    ssize_t sent = sendmsg(socket->fd, &message, MSG_NOSIGNAL);
    if (sent > 0)
        socket->files_out_count = 0;
    return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

void socket_flush(struct task *task)
{
    struct socket_channel *socket = OWNER_OF(task, struct socket_channel, flush);
    struct channel *channel = &socket->channel;
    if (!channel_is_live(channel))
        return;
    struct gather gather;
    gather_all(&gather, socket);
    ssize_t sent = gather.count == 0 ? 0 : write_gathered(socket, &gather);
    if (sent < 0) {
        int code = -errno;
        socket_receive(socket); /* a peer that left may have said why */
        socket_fail(socket, code);
        return;
    }
    consume(socket, (size_t)sent);

    if ((size_t)sent < gather.bytes) {
        ev_io_start(loop_ev(channel->core), &socket->writable);
    } else {
        ev_io_stop(loop_ev(channel->core), &socket->writable);
        if (socket->loan_count > 0)
            task_yield(channel->core, task);
    }
    if (socket->wants_room && has_room(socket)) {
        socket->wants_room = false;
        channel->events->on_room(channel);
    }
}
