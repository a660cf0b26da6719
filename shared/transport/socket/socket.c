/* A socket channel's life: connecting, accepting, failing and closing. */
#include "transport/socket/socket.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reactor/loop.h"

#define FIRST_IDENTIFY_BACKOFF_NS (100 * MICROSECOND)
#define LONGEST_IDENTIFY_BACKOFF_NS (100 * MILLISECOND)

static void stop_watching(struct socket_channel *socket)
{
    timer_cancel(socket->channel.core, &socket->identify);
    ev_io_stop(loop_ev(socket->channel.core), &socket->readable);
    ev_io_stop(loop_ev(socket->channel.core), &socket->writable);
}

static void fail_for_descriptors(struct socket_channel *socket, int code)
{
    struct error err;
    error_format_system(&err, code, "no file descriptor is free here");
    channel_fail(&socket->channel, &err);
}

void socket_fail(struct socket_channel *socket, int code)
{
    const char *text = code == -ECONNRESET || code == -EPIPE ? "the connection was closed"
                       : code == -ERROR_PROTOCOL ? "the peer does not speak Weir's protocol"
                       : code == -ENOENT         ? "nothing listens there"
                                                 : strerror(-code);
    stop_watching(socket);
    if (socket->layer != NULL && socket->layer->error.code != 0)
        channel_fail(&socket->channel, &socket->layer->error);
    else if (error_is_of_descriptors(code))
        fail_for_descriptors(socket, code);
    else
        channel_fail_with(&socket->channel, code, text);
}

/* A layer's handshake brings it here each time that the socket is readable. */
static void finish_opening(struct socket_channel *socket)
{
    struct channel *channel = &socket->channel;
    int status = socket->layer != NULL ? socket->layer->ops->open(socket->layer) : 0;
    if (status == -EAGAIN)
        ev_io_stop(loop_ev(channel->core), &socket->writable);
    else if (status < 0)
        socket_fail(socket, status);
    if (status < 0)
        return;
    socket->is_open = true;
    channel->events->on_open(channel);
    if (channel_is_live(channel))
        task_defer(channel->core, &socket->flush);
    if (socket->layer != NULL && socket->layer->has_unread)
        socket_receive(socket);
}

static void on_readable(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct socket_channel *socket = OWNER_OF(watcher, struct socket_channel, readable);
    if (socket->is_open)
        socket_receive(socket);
    else
        finish_opening(socket);
}

static void on_identify_retry(struct timer *timer)
{
    struct socket_channel *socket = OWNER_OF(timer, struct socket_channel, identify);
    ev_io_start(loop_ev(socket->channel.core), &socket->writable);
}

/*
 * Returns whether to go on opening. A connection has no user until it is accepted, which no event
 * tells of. One whose other end stays missing, with no reset to follow, has been forwarded.
 */
static bool identify_listener(struct socket_channel *socket)
{
    struct channel *channel = &socket->channel;
    uid_t user = USER_UNKNOWN;
    int status = user_of_peer(socket->fd, &user);
    bool is_forwarded = status == -ENOENT &&
                        socket->identify_backoff_ns == LONGEST_IDENTIFY_BACKOFF_NS &&
                        socket->was_missing;
    socket->was_missing = status == -ENOENT;
    if (status == 0 || is_forwarded) {
        channel->events->on_identified(channel, user);
        return channel_is_live(channel);
    }
    if (status != -EINPROGRESS && status != -ENOENT) {
        socket_fail(socket, status);
        return false;
    }
    socket->identify_backoff_ns =
        min_u64(max_u64(2 * socket->identify_backoff_ns, FIRST_IDENTIFY_BACKOFF_NS),
                LONGEST_IDENTIFY_BACKOFF_NS);
    stop_watching(socket);
    timer_set(channel->core, &socket->identify,
              core_now(channel->core) + socket->identify_backoff_ns);
    return false;
}

static void finish_connecting(struct socket_channel *socket)
{
    int code = 0;
    socklen_t size = sizeof(code);
    getsockopt(socket->fd, SOL_SOCKET, SO_ERROR, &code, &size);
    if (code != 0) {
        socket_fail(socket, -code);
        return;
    }
    if (socket->channel.identifies && !identify_listener(socket))
        return;
    socket->kind->on_connected(socket);
    ev_io_start(loop_ev(socket->channel.core), &socket->readable);
    finish_opening(socket);
}

static void on_writable(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct socket_channel *socket = OWNER_OF(watcher, struct socket_channel, writable);
    if (!socket->is_open)
        finish_connecting(socket);
    else if (channel_is_live(&socket->channel))
        task_defer(socket->channel.core, &socket->flush);
}

/* A socket is writable as soon as it is connected, so both ends open by the same event. */
static void watch(struct socket_channel *socket)
{
    if (socket->layer != NULL)
        socket->layer->fd = socket->fd;
    ev_io_init(&socket->readable, on_readable, socket->fd, EV_READ);
    ev_io_init(&socket->writable, on_writable, socket->fd, EV_WRITE);
    ev_io_start(loop_ev(socket->channel.core), &socket->writable);
}

static void destroy(struct task *task)
{
    struct socket_channel *socket = OWNER_OF(task, struct socket_channel, destroy);
    for (int fd = 0; (fd = socket_take_file(socket)) >= 0;)
        close(fd);
    socket_layer_destroy(socket->layer);
    socket_domain_drop(socket->domain);
    channel_finish(&socket->channel);
    free(socket->in);
    free(socket);
}

struct socket_channel *socket_create(const struct socket_kind *kind,
                                     const struct channel_setup *setup)
{
    struct socket_channel *socket = calloc(1, kind->channel_bytes);
    uint8_t *buffers = malloc(SOCKET_IN_BYTES + SOCKET_OUT_BYTES);
    struct socket_domain *domain = socket == NULL || buffers == NULL ? NULL
                                   : setup->sibling != NULL ? socket_of(setup->sibling)->domain
                                                            : socket_domain_create(kind);
    if (domain == NULL) {
        free(buffers);
        free(socket);
        return NULL;
    }
    channel_init(&socket->channel, kind->transport, setup);
    socket->kind = kind;
    socket->fd = -1;
    socket->in = buffers;
    socket->out = buffers + SOCKET_IN_BYTES;
    list_init(&socket->pulls);
    list_init(&socket->unconfirmed);
    timer_init(&socket->identify, on_identify_retry);
    task_init(&socket->flush, socket_flush);
    task_init(&socket->destroy, destroy);
    socket->domain = domain;
    socket->domain->references++;
    list_append(&socket->domain->channels, &socket->domain_node);
    return socket;
}

void socket_connect(struct socket_channel *channel, const struct sockaddr *to, socklen_t to_bytes,
                    const struct address *from, const uint8_t *greeting)
{
    memcpy(channel->out, greeting, GREETING_BYTES);
    channel->out_end = GREETING_BYTES;
    channel->fd = socket(to->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (channel->fd < 0 ||
        (from != NULL && bind(channel->fd, (const struct sockaddr *)&from->socket,
                              address_socket_bytes(from)) < 0) ||
        (connect(channel->fd, to, to_bytes) < 0 && errno != EINPROGRESS))
        socket_fail(channel, -errno);
    else
        watch(channel);
}

int socket_identify(const struct arrival *common, uid_t *user)
{
    int status = user_of_peer(OWNER_OF(common, struct socket_arrival, arrival)->fd, user);
    return status == -ENOENT ? 0 : status;
}

struct channel *socket_accept(const struct socket_kind *kind, struct arrival *common,
                              const struct channel_setup *setup)
{
    struct socket_arrival *arrival = OWNER_OF(common, struct socket_arrival, arrival);
    struct socket_channel *socket = socket_create(kind, setup);
    if (socket == NULL) {
        socket_reject(common);
        return NULL;
    }
    socket->fd = arrival->fd;
    socket->layer = arrival->layer;
    free(arrival);
    watch(socket);
    return &socket->channel;
}

void socket_reject(struct arrival *common)
{
    struct socket_arrival *arrival = OWNER_OF(common, struct socket_arrival, arrival);
    if (arrival->layer == NULL && starts_with_tls_hello(common->greeting))
        send(arrival->fd, PLAIN_ANSWER, strlen(PLAIN_ANSWER), MSG_NOSIGNAL);
    socket_layer_destroy(arrival->layer);
    close(arrival->fd);
    free(arrival);
}

/* No zero-copy reply can be confirmed after this, so nothing needs to drain. */
void socket_close(struct channel *channel)
{
    struct socket_channel *socket = socket_of(channel);
    channel->closing = true;
    stop_watching(socket);
    task_cancel(&socket->flush);
    list_remove(&socket->domain_node);
    if (socket->kind->on_closing != NULL)
        socket->kind->on_closing(socket);
    if (socket->fd >= 0)
        close(socket->fd);
    task_defer(channel->core, &socket->destroy);
}
