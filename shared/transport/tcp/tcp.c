#include "transport/tcp/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

struct request {
    uint64_t key;
    uint64_t offset;
    uint64_t bytes;
};

static void learn_address(struct address *address, const struct transport *transport, int fd,
                          __typeof__(getsockname) *ask)
{
    struct sockaddr_storage name;
    socklen_t size = sizeof(name);
    if (ask(fd, (struct sockaddr *)&name, &size) == 0)
        address_from_socket(address, transport->scheme, (struct sockaddr *)&name);
}

void tcp_on_connected(struct socket_channel *socket)
{
    const int on = 1;
    setsockopt(socket->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    learn_address(&socket->channel.local, socket->kind->transport, socket->fd, getsockname);
    learn_address(&socket->channel.peer, socket->kind->transport, socket->fd, getpeername);
}

static bool on_request(struct socket_channel *socket, const uint8_t *body, size_t bytes)
{
    struct request request;
    if (bytes != sizeof(request))
        return false;
    memcpy(&request, body, sizeof(request));
    struct socket_exposure *source = socket_domain_find(socket->domain, request.key);
    if (source == NULL || request.bytes > socket->channel.pull_bytes_max ||
        !range_fits(request.offset, request.bytes, source->bytes)) {
        channel_fail_with(&socket->channel, -EACCES, "the peer pulled memory that is not exposed");
        return true;
    }
    return socket_reply(socket, source, request.offset, (uint32_t)request.bytes);
}

static bool on_confirm(struct socket_channel *socket)
{
    struct pull *pull = LIST_FIRST(&socket->unconfirmed, struct pull, node);
    if (pull == NULL)
        return false;
    list_remove(&pull->node);
    socket->channel.events->on_pulled(&socket->channel, pull);
    return true;
}

bool tcp_on_packet(struct socket_channel *socket, uint32_t type, const uint8_t *body, size_t bytes)
{
    switch (type) {
    case PACKET_REQUEST:
        return on_request(socket, body, bytes);
    case PACKET_RECEIPT:
        return socket_on_receipt(socket);
    case PACKET_CONFIRM:
        return on_confirm(socket);
    default:
        return false;
    }
}

static const struct socket_kind tcp_kind = {
    .transport = &tcp_transport,
    .channel_bytes = sizeof(struct socket_channel),
    .domain_bytes = sizeof(struct socket_domain),
    .on_connected = tcp_on_connected,
    .on_packet = tcp_on_packet,
};

int tcp_listen_as(struct listener **out, struct core *core, const struct transport *transport,
                  const struct address *address, socket_layer_fn *make_layer, struct error *err)
{
    const int on = 1;
    int fd = socket(address->socket.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_system(err, -errno, "cannot listen on %s", address_format(address).text);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address->socket.ss_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    if (bind(fd, (const struct sockaddr *)&address->socket, address_socket_bytes(address)) < 0) {
        error_format_system(err, -errno, "cannot listen on %s", address_format(address).text);
        close(fd);
        return error_code(err);
    }
    struct address bound = *address;
    learn_address(&bound, transport, fd, getsockname);
    return socket_listen(out, core, transport, &bound, fd, make_layer, err);
}

static int tcp_listen(struct listener **out, struct core *core, const struct address *address,
                      struct error *err)
{
    return tcp_listen_as(out, core, &tcp_transport, address, NULL, err);
}

struct channel *tcp_connect_as(const struct socket_kind *kind, struct socket_layer *layer,
                               const struct address *address, const uint8_t *greeting,
                               const struct channel_setup *setup)
{
    struct socket_channel *socket = socket_create(kind, setup);
    if (socket == NULL) {
        socket_layer_destroy(layer);
        return NULL;
    }
    socket->layer = layer;
    socket->channel.peer = *address;
    socket_connect(socket, (const struct sockaddr *)&address->socket, address_socket_bytes(address),
                   setup->local, greeting);
    return &socket->channel;
}

static struct channel *tcp_connect(const struct address *address, const uint8_t *greeting,
                                   const struct channel_setup *setup)
{
    return tcp_connect_as(&tcp_kind, NULL, address, greeting, setup);
}

static struct channel *tcp_accept(struct arrival *arrival, const struct channel_setup *setup)
{
    return socket_accept(&tcp_kind, arrival, setup);
}

struct exposure *tcp_expose(struct channel *channel, const struct exposure_request *request)
{
    struct exposure *exposure = socket_domain_add(socket_of(channel)->domain, request);
    return exposure != NULL ? exposure : channel_fail_exposure(channel);
}

/* A reply yet to leave, or a zero-copy reply that is out, would read the memory later: its channel
 * ends. */
void tcp_revoke(struct exposure *exposure)
{
    if (exposure == &exposure_unmade)
        return;
    struct socket_domain *domain = socket_exposure_of(exposure)->domain;
    LIST_EACH(socket, &domain->channels, struct socket_channel, domain_node)
        if (socket_is_reading(socket, socket_exposure_of(exposure)))
            channel_fail_with(&socket->channel, -EACCES, "the peer pulled memory that was revoked");
    socket_domain_remove(exposure);
}

void tcp_pull(struct channel *channel, struct pull *pull)
{
    const struct request request = { pull->source.key, pull->offset, pull->bytes };
    list_append(&socket_of(channel)->pulls, &pull->node);
    socket_put(socket_of(channel), PACKET_REQUEST, &request, sizeof(request));
}

const struct transport tcp_transport = {
    .scheme = "tcp",
    .shares_memory = true,
    .exposes_foreign = true,
    .listen = tcp_listen,
    .unlisten = socket_unlisten,
    .connect = tcp_connect,
    .identify = socket_identify,
    .accept = tcp_accept,
    .reject = socket_reject,
    .close = socket_close,
    .claim = socket_claim,
    .send = socket_send,
    .expose = tcp_expose,
    .revoke = tcp_revoke,
    .pull = tcp_pull,
};
