#include "zeromq/peers.h"

#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <zmq.h>

#define MONITOR_ENDPOINT "inproc://peers"

struct connection {
    int fd;
    bool is_peer;
    bool is_cut;
};

int peers_init(struct peers *peers, void *context, void *socket, const char *name,
               struct error *err)
{
    const int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                       ZMQ_EVENT_DISCONNECTED;
    const int no_limit = 0; /* or the I/O thread could wait for itself */
    *peers = (struct peers){ .name = name, .sink = diag_get_sink() };
    if ((peers->monitor = zmq_socket(context, ZMQ_PAIR)) == NULL ||
        zmq_setsockopt(peers->monitor, ZMQ_RCVHWM, &no_limit, sizeof(no_limit)) < 0 ||
        zmq_socket_monitor(socket, MONITOR_ENDPOINT, events) < 0 ||
        zmq_connect(peers->monitor, MONITOR_ENDPOINT) < 0)
        return error_set(err, -EIO, "cannot watch a ZeroMQ socket: %s", zmq_strerror(errno));
    return 0;
}

void peers_destroy(struct peers *peers)
{
    if (peers->monitor != NULL)
        zmq_close(peers->monitor);
    free(peers->connections);
    *peers = (struct peers){ .sink = peers->sink, .departures = peers->departures };
}

static void on_connected(struct peers *peers, int fd)
{
    struct connection *connections =
        reallocarray(peers->connections, peers->connection_count + 1, sizeof(*connections));
    ASSERT(connections != NULL); /* libzmq does not survive that either */
    connections[peers->connection_count++] = (struct connection){ .fd = fd };
    peers->connections = connections;
}

/* The event does not say whose it was. */
static void on_handshake(struct peers *peers)
{
    for (size_t i = 0; i < peers->connection_count; i++) {
        peers->count += !peers->connections[i].is_peer;
        peers->connections[i].is_peer = true;
    }
    diag_info("%s: a peer has connected", peers->name);
}

static void on_disconnected(struct peers *peers, struct connection *connection)
{
    peers->count -= connection->is_peer;
    peers->departures += connection->is_peer;
    if (connection->is_peer)
        diag_info("%s: a peer has left", peers->name);
    else if (!peers->has_warned)
        diag_warning("%s: a connection ended in its handshake; check that the other end is a "
                     "ZeroMQ socket of the matching type, with no security mechanism",
                     peers->name);
    peers->has_warned |= !connection->is_peer;
    *connection = peers->connections[--peers->connection_count];
}

static void on_event(struct peers *peers, uint16_t kind, int fd)
{
    if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        on_handshake(peers);
    else if (kind != ZMQ_EVENT_DISCONNECTED)
        on_connected(peers, fd);
    else
        for (size_t i = 0; i < peers->connection_count; i++)
            if (peers->connections[i].fd == fd)
                on_disconnected(peers, &peers->connections[i]);
}

/* An event's first part has its kind and its value, and its second the endpoint. */
void peers_update(struct peers *peers)
{
    uint16_t kind = 0;
    int32_t value = 0;
    uint8_t part[sizeof(kind) + sizeof(value)];
    diag_set_sink(peers->sink);
    while (peers->monitor != NULL &&
           zmq_recv(peers->monitor, part, sizeof(part), ZMQ_DONTWAIT) >= 0) {
        memcpy(&kind, part, sizeof(kind));
        memcpy(&value, part + sizeof(kind), sizeof(value));
        zmq_recv(peers->monitor, part, 0, 0);
        on_event(peers, kind, value);
    }
}

static bool has_taken(int fd, bool needs_empty)
{
    struct pollfd room = { .fd = fd, .events = POLLOUT };
    int queued_bytes = 0;
    return needs_empty ? ioctl(fd, SIOCOUTQ, &queued_bytes) == 0 && queued_bytes == 0
                       : poll(&room, 1, 0) > 0;
}

bool peers_have_taken(const struct peers *peers, bool needs_empty)
{
    for (size_t i = 0; i < peers->connection_count; i++)
        if (peers->connections[i].is_peer && !has_taken(peers->connections[i].fd, needs_empty))
            return false;
    return true;
}

bool peers_have_dropped(const struct peers *peers)
{
    for (size_t i = 0; i < peers->connection_count; i++) {
        struct pollfd state = { .fd = peers->connections[i].fd };
        if (peers->connections[i].is_peer && poll(&state, 1, 0) > 0 &&
            (state.revents & POLLERR) != 0)
            return true;
    }
    return false;
}

void peers_cut(struct peers *peers)
{
    peers_update(peers);
    for (size_t i = 0; i < peers->connection_count; i++) {
        shutdown(peers->connections[i].fd, SHUT_RDWR);
        peers->connections[i].is_cut = true;
    }
}

bool peers_are_being_cut(const struct peers *peers)
{
    for (size_t i = 0; i < peers->connection_count; i++)
        if (peers->connections[i].is_cut)
            return true;
    return false;
}
