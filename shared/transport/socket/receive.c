/* The receiving half of a socket channel. The bulk of a reply is read straight into its buffer. */
#include <string.h>

#include "base/batch.h"
#include "transport/socket/socket.h"

/* How far to read while a large reply is due, since that much of it is copied twice. */
#define LOOK_AHEAD_BYTES (4 * KIB)
#define LARGE_REPLY_BYTES (32 * KIB)

int socket_take_file(struct socket_channel *socket)
{
    if (socket->files_in_count == 0)
        return -1;
    int fd = socket->files_in[0];
    memmove(socket->files_in, socket->files_in + 1, --socket->files_in_count * sizeof(int));
    return fd;
}

static struct pull *first_pull(struct socket_channel *socket)
{
    return LIST_FIRST(&socket->pulls, struct pull, node);
}

static uint8_t *reply_cursor(struct socket_channel *socket)
{
    return first_pull(socket)->data + first_pull(socket)->bytes - socket->reply_missing;
}

/* Part of a packet does not count: after a wrong length, heartbeats would only pad it out. */
static void note_heard(struct socket_channel *socket)
{
    socket->has_heard = true;
    socket->channel.heard_ns = core_now(socket->channel.core);
}

static void advance_reply(struct socket_channel *socket, size_t bytes)
{
    struct pull *pull = first_pull(socket);
    note_heard(socket);
    socket->reply_missing -= bytes;
    if (socket->reply_missing > 0)
        return;
    list_remove(&pull->node);
    if (socket->reply_is_zerocopy) {
        list_append(&socket->unconfirmed, &pull->node);
        socket_put(socket, PACKET_RECEIPT, "", 0);
    } else {
        socket->channel.events->on_pulled(&socket->channel, pull);
    }
}

/* Handles the packet at the start of `data`. Returns the bytes used, 0 if it needs more, or -1. */
static ssize_t parse_packet(struct socket_channel *socket, const uint8_t *data, size_t bytes)
{
    struct packet header;
    if (bytes < sizeof(header))
        return 0;
    memcpy(&header, data, sizeof(header));
    data += sizeof(header);
    bytes -= sizeof(header);

    if (header.type == PACKET_REPLY || header.type == PACKET_ZEROCOPY) {
        if (first_pull(socket) == NULL || first_pull(socket)->bytes != header.bytes)
            return -1;
        socket->reply_missing = header.bytes;
        socket->reply_is_zerocopy = header.type == PACKET_ZEROCOPY;
        bytes = min_u64(bytes, header.bytes);
        memcpy(reply_cursor(socket), data, bytes);
        advance_reply(socket, bytes);
        return (ssize_t)(sizeof(header) + bytes);
    }
    if (header.bytes > CHANNEL_MESSAGE_BYTES)
        return -1;
    if (bytes < header.bytes)
        return 0;
    note_heard(socket);
    if (header.type == PACKET_MESSAGE)
        socket->channel.events->on_message(&socket->channel, data, header.bytes);
    else if (!socket->kind->on_packet(socket, header.type, data, header.bytes))
        return -1;
    return (ssize_t)(sizeof(header) + header.bytes);
}

static void parse(struct socket_channel *socket)
{
    size_t start = 0;
    ssize_t used = 0;
    if (!socket->has_heard && starts_with_tls_alert(socket->in, socket->in_end))
        channel_fail_with(&socket->channel, -ERROR_CONFLICT,
                          "it listens with TLS; write its address with tls://");
    while (channel_is_live(&socket->channel) &&
           (used = parse_packet(socket, socket->in + start, socket->in_end - start)) > 0)
        start += (size_t)used;
    if (used < 0)
        socket_fail(socket, -ERROR_PROTOCOL);
    socket->in_end -= start;
    memmove(socket->in, socket->in + start, socket->in_end);
}

/* Gives -errno, and never 0. The control buffer has room only for descriptors that we can keep. */
static ssize_t read_parts(struct socket_channel *socket, struct iovec *parts, size_t count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(socket->files_in))];
    struct msghdr message = {
        .msg_iov = parts,
        .msg_iovlen = count,
        .msg_control = control,
        .msg_controllen = CMSG_LEN((SOCKET_FILES_MAX - socket->files_in_count) * sizeof(int)),
    };
    ssize_t got = recvmsg(socket->fd, &message, MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got == 0 ? -ECONNRESET : -errno;
    struct cmsghdr *files = CMSG_FIRSTHDR(&message);
    if (files != NULL && files->cmsg_level == SOL_SOCKET && files->cmsg_type == SCM_RIGHTS) {
        size_t bytes = files->cmsg_len - CMSG_LEN(0);
        memcpy(socket->files_in + socket->files_in_count, CMSG_DATA(files), bytes);
        socket->files_in_count += (uint32_t)(bytes / sizeof(int));
    }
    /* With room left for it, a descriptor is dropped only if this process may have no more. */
    if (got > 0 && (message.msg_flags & MSG_CTRUNC) != 0 &&
        socket->files_in_count < SOCKET_FILES_MAX) {
        errno = EMFILE;
        return -1;
    }
    return got;
}

/* Returns how much it read if there may be more, or else 0. */
static size_t receive_once(struct socket_channel *socket)
{
    size_t direct = socket->reply_missing;
    size_t ahead = SOCKET_IN_BYTES - socket->in_end;
    if (first_pull(socket) != NULL && first_pull(socket)->bytes >= LARGE_REPLY_BYTES)
        ahead = min_u64(ahead, LOOK_AHEAD_BYTES);
    struct iovec parts[] = {
        { direct > 0 ? reply_cursor(socket) : NULL, direct },
        { socket->in + socket->in_end, ahead },
    };
    ssize_t got = socket->layer != NULL
                      ? socket->layer->ops->read(socket->layer, parts, COUNT_OF(parts))
                      : read_parts(socket, parts, COUNT_OF(parts));
    if (got < 0 && got != -EAGAIN && got != -EINTR)
        socket_fail(socket, (int)got);
    if (got < 0)
        return 0;

    size_t landed = min_u64((size_t)got, direct);
    socket->in_end += (size_t)got - landed;
    if (landed > 0)
        advance_reply(socket, landed);
    parse(socket);
    return (size_t)got == direct + ahead ? (size_t)got : 0;
}

/* No event would tell of what a layer holds, so that is used up even beyond the slice. */
void socket_receive(struct socket_channel *socket)
{
    size_t total = 0;
    for (bool has_more = true; has_more && channel_is_live(&socket->channel);) {
        size_t got = receive_once(socket);
        total += got;
        has_more = (got > 0 && total < SLICE_BYTES) ||
                   (socket->layer != NULL && socket->layer->has_unread);
    }
}
