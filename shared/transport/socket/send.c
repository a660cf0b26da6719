/* The sending half of a socket channel. Small packets go ahead of any reply that has not begun. */
#include <string.h>
#include <sys/sendfile.h>

#include "reactor/loop.h"
#include "transport/socket/socket.h"

/* The rest of the buffer is kept for the packets of socket_put(). */
#define MESSAGE_SPACE_BYTES (SOCKET_OUT_BYTES - 16 * KIB)
#define REPLIES_PER_WRITE 64
/* Below this, a copy costs less than two more system calls and a round trip. */
#define SMALLEST_ZEROCOPY_BYTES (256 * KIB)

struct gather {
    struct iovec parts[2 * REPLIES_PER_WRITE + 1];
    size_t count;
    size_t bytes;
    bool ends_at_zerocopy; /* of which it has only the header */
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
        socket_fail(socket, -ERROR_PROTOCOL);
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

static size_t ring_index(uint32_t first, uint32_t age)
{
    return (first + age) % CHANNEL_PULLS_MAX;
}

static const struct reply *reply_at(const struct socket_channel *socket, uint32_t age)
{
    return &socket->replies[ring_index(socket->reply_first, age)];
}

bool socket_reply(struct socket_channel *socket, const struct socket_exposure *source,
                  uint64_t offset, uint32_t bytes)
{
    /* The kernel cannot splice from reserved huge pages. */
    bool is_zerocopy = socket->layer == NULL && bytes >= SMALLEST_ZEROCOPY_BYTES &&
                       source->region->fd >= 0 && !source->region->is_huge;
    if (socket->reply_count + socket->zerocopy_count == CHANNEL_PULLS_MAX)
        return false;
    socket->replies[ring_index(socket->reply_first, socket->reply_count++)] = (struct reply){
        { is_zerocopy ? PACKET_ZEROCOPY : PACKET_REPLY, bytes }, source, source->offset + offset
    };
    schedule(socket);
    return true;
}

bool socket_on_receipt(struct socket_channel *socket)
{
    if (socket->zerocopy_count == 0)
        return false;
    socket->zerocopy_first = (uint32_t)ring_index(socket->zerocopy_first, 1);
    socket->zerocopy_count--;
    socket_put(socket, PACKET_CONFIRM, "", 0);
    return true;
}

bool socket_is_reading(const struct socket_channel *socket, const struct socket_exposure *source)
{
    for (uint32_t i = 0; i < socket->reply_count; i++)
        if (reply_at(socket, i)->source == source)
            return true;
    for (uint32_t i = 0; i < socket->zerocopy_count; i++)
        if (socket->zerocopies[ring_index(socket->zerocopy_first, i)] == source)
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

static void gather_reply(struct gather *gather, const struct reply *reply, size_t sent)
{
    gather_add(gather, &reply->header, sizeof(reply->header), sent);
    gather->ends_at_zerocopy = reply->header.type == PACKET_ZEROCOPY;
    if (!gather->ends_at_zerocopy)
        gather_add(gather, reply->source->region->base + reply->offset, reply->header.bytes,
                   sent - min_u64(sent, sizeof(reply->header)));
}

static void gather_all(struct gather *gather, const struct socket_channel *socket)
{
    uint32_t begun = socket->reply_sent > 0;
    gather->count = 0;
    gather->bytes = 0;
    gather->ends_at_zerocopy = false;
    if (begun)
        gather_reply(gather, reply_at(socket, 0), socket->reply_sent);
    if (!gather->ends_at_zerocopy)
        gather_add(gather, socket->out, socket->out_end, 0);
    for (uint32_t i = begun;
         i < min_u64(socket->reply_count, REPLIES_PER_WRITE) && !gather->ends_at_zerocopy; i++)
        gather_reply(gather, reply_at(socket, i), 0);
}

static size_t consume_reply(struct socket_channel *socket, size_t sent)
{
    const struct reply *reply = reply_at(socket, 0);
    size_t total = sizeof(struct packet) + reply->header.bytes;
    size_t taken = min_u64(sent, total - socket->reply_sent);
    socket->reply_sent += taken;
    if (socket->reply_sent == total) {
        if (reply->header.type == PACKET_ZEROCOPY)
            socket->zerocopies[ring_index(socket->zerocopy_first, socket->zerocopy_count++)] =
                reply->source;
        socket->reply_sent = 0;
        socket->reply_first = (uint32_t)ring_index(socket->reply_first, 1);
        socket->reply_count--;
    }
    return sent - taken;
}

/* In the order of gather_all(). */
static void consume(struct socket_channel *socket, size_t sent)
{
    if (socket->reply_sent > 0)
        sent = consume_reply(socket, sent);
    size_t taken = min_u64(sent, socket->out_end);
    if (taken > 0) {
        socket->out_end -= taken;
        memmove(socket->out, socket->out + taken, socket->out_end);
    }
    for (sent -= taken; sent > 0;)
        sent = consume_reply(socket, sent);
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
    ssize_t sent =
        sendmsg(socket->fd, &message, MSG_NOSIGNAL | (gather->ends_at_zerocopy ? MSG_MORE : 0));
    if (sent > 0)
        socket->files_out_count = 0;
    return sent;
}

/* Returns 1 if the socket took all that it was given, 0 if it is full, or -errno. */
static int account(struct socket_channel *socket, ssize_t sent, size_t wanted)
{
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    consume(socket, (size_t)sent);
    return (size_t)sent == wanted;
}

/* Unlike sendmsg, this cannot hold back SIGPIPE. The core's thread blocks or ignores it. */
static int write_zerocopy(struct socket_channel *socket)
{
    const struct reply *zerocopy = reply_at(socket, 0);
    size_t done = socket->reply_sent - sizeof(zerocopy->header);
    off_t offset = (off_t)(zerocopy->offset + done);
    size_t wanted = zerocopy->header.bytes - done;
    return account(socket, sendfile(socket->fd, zerocopy->source->region->fd, &offset, wanted),
                   wanted);
}

/* It and write_plain() return as account() does. A layer may take only a part. */
static int write_to_layer(struct socket_channel *socket, const struct gather *gather)
{
    ssize_t taken = socket->layer->ops->write(socket->layer, gather->parts, gather->count);
    if (taken < 0)
        return (int)taken;
    consume(socket, (size_t)taken);
    return !socket->layer->has_unsent;
}

static int write_plain(struct socket_channel *socket, struct gather *gather)
{
    int status =
        gather->count == 0 ? 1 : account(socket, write_gathered(socket, gather), gather->bytes);
    return status == 1 && gather->ends_at_zerocopy ? write_zerocopy(socket) : status;
}

void socket_flush(struct task *task)
{
    struct socket_channel *socket = OWNER_OF(task, struct socket_channel, flush);
    struct channel *channel = &socket->channel;
    if (!socket->is_open || !channel_is_live(channel))
        return;
    struct gather gather;
    gather_all(&gather, socket);
    int status =
        socket->layer != NULL ? write_to_layer(socket, &gather) : write_plain(socket, &gather);
    if (status < 0) {
        socket_receive(socket); /* a peer that left may have said why */
        socket_fail(socket, status);
        return;
    }

    if (status == 0) {
        ev_io_start(loop_ev(channel->core), &socket->writable);
    } else {
        ev_io_stop(loop_ev(channel->core), &socket->writable);
        if (socket->reply_count > 0 || socket->out_end > 0)
            task_yield(channel->core, task);
    }
    if (socket->wants_room && has_room(socket)) {
        socket->wants_room = false;
        channel->events->on_room(channel);
    }
}
