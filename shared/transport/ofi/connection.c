/* A channel's life: from its socket, through the introductions, to the closing of its port. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/ofi/internal.h"
#include "transport/tcp/tcp.h"

#define ENDPOINT_INFO_MAGIC 0x3149464f52494557 /* "WEIROFI1" */

static void wake(struct ofi_channel *ofi)
{
    task_defer(ofi->channel.core, &ofi->step);
}

void connection_wake_all(struct port *port)
{
    LIST_EACH(ofi, &port->channels, struct ofi_channel, port_node)
        wake(ofi);
}

/* A port that has failed does nothing more, and is closed with its channels. */
void connection_fail_all(struct port *port, const struct error *err)
{
    port->must_close = true;
    LIST_EACH(ofi, &port->channels, struct ofi_channel, port_node)
        channel_fail(&ofi->channel, err);
}

static void send_endpoint_info(struct ofi_channel *ofi)
{
    const struct port *port = ofi->port;
    struct endpoint_info own = { ENDPOINT_INFO_MAGIC, ofi->token,
                                 .job_key_mark = port->job_key.mark, .process = (uint32_t)getpid(),
                                 .name_bytes = port->name_bytes };
    uint8_t *room = tcp_transport.claim(ofi->socket);
    text_format(own.provider, sizeof(own.provider), "%s", port->offer->fabric_attr->prov_name);
    memcpy(own.name, port->name, sizeof(own.name));
    ofi->has_sent_info = true;
    if (room == NULL)
        return; /* the socket has failed, and will say so */
    memcpy(room, &own, sizeof(own));
    tcp_transport.send(ofi->socket, sizeof(own));
}

static int finish_opening(struct ofi_channel *ofi, struct error *err)
{
    struct port *port = ofi->port;
    struct channel *channel = &ofi->channel;
    if (port_add_peer(port, &ofi->peer, err) < 0 ||
        channel->core->ops->map(channel->core, &ofi->datagrams, DATAGRAM_MEMORY_BYTES, SHARING_NONE,
                                err) < 0)
        return error_code(err);
    const struct exposure_request request = { &ofi->datagrams, 0, DATAGRAM_MEMORY_BYTES,
                                              .wake = &ofi->step };
    ofi->datagrams_exposure = memory_expose(ofi, &request, FI_SEND | FI_RECV);
    if (!channel_is_live(channel))
        return 0;
    datagrams_start(ofi);
    channel->pull_bytes_max = min_u64(channel->pull_bytes_max, port->offer->ep_attr->max_msg_size);
    text_format(channel->device, sizeof(channel->device), "%s", port->offer->domain_attr->name);
    ofi->is_open = true;
    channel->events->on_open(channel);
    return 0;
}

/* An endpoint is costly, so the called end makes none before the caller's endpoint info. */
static void go_on_opening(struct ofi_channel *ofi)
{
    struct error err;
    if (ofi->channel.local.host[0] == '\0' || (!ofi->is_dialer && !ofi->knows_peer))
        return;
    if (ofi->port->state == PORT_NEW)
        port_open(ofi->port, &ofi->channel.local);
    if (ofi->port->state != PORT_OPEN)
        return;
    if (!ofi->has_sent_info)
        send_endpoint_info(ofi);
    if (ofi->knows_peer && finish_opening(ofi, &err) < 0)
        channel_fail(&ofi->channel, &err);
}

static void destroy(struct ofi_channel *ofi)
{
    struct core *core = ofi->channel.core;
    list_remove(&ofi->port_node);
    if (ofi->datagrams_exposure != NULL)
        ofi_revoke(ofi->datagrams_exposure);
    if (ofi->datagrams.base != NULL)
        core->ops->unmap(core, &ofi->datagrams);
    channel_finish(&ofi->channel);
    port_drop(ofi->port);
    free(ofi);
}

static void on_step(struct task *task)
{
    struct ofi_channel *ofi = OWNER_OF(task, struct ofi_channel, step);
    if (ofi->channel.closing) {
        port_close(ofi->port);
        if (ofi->socket == NULL && ofi->port->state == PORT_CLOSED)
            destroy(ofi);
        return;
    }
    if (ofi->port->must_close)
        channel_fail_with(&ofi->channel, -ECONNRESET, "the connection was closed");
    if (channel_is_live(&ofi->channel) && !ofi->is_open)
        go_on_opening(ofi);
    datagrams_deliver(ofi);
    datagrams_flush(ofi);
}

static void copy_address(struct address *to, const struct address *from, const char *scheme)
{
    *to = *from;
    text_format(to->scheme, sizeof(to->scheme), "%s", scheme);
}

static void on_socket_open(struct channel *socket)
{
    struct ofi_channel *ofi = socket->owner;
    copy_address(&ofi->channel.local, &socket->local, ofi->channel.transport->scheme);
    copy_address(&ofi->channel.peer, &socket->peer, ofi->channel.transport->scheme);
    wake(ofi);
}

static void on_socket_message(struct channel *socket, const uint8_t *data, size_t bytes)
{
    struct ofi_channel *ofi = socket->owner;
    if (!ofi->knows_peer && bytes == sizeof(ofi->peer))
        memcpy(&ofi->peer, data, bytes);
    if (ofi->knows_peer || ofi->peer.magic != ENDPOINT_INFO_MAGIC)
        channel_fail_with(&ofi->channel, -ERROR_PROTOCOL,
                          "the peer is not on ofi; give both one scheme");
    ofi->knows_peer = true;
    ofi->channel.heard_ns = socket->heard_ns;
    wake(ofi);
}

static void on_socket_identified(struct channel *socket, uid_t user)
{
    struct ofi_channel *ofi = socket->owner;
    ofi->channel.events->on_identified(&ofi->channel, user);
    /* That provider's files are private, so not even a refusal could cross. */
    if (user != geteuid() && strcmp(ofi->channel.transport->scheme, "ofi+shm") == 0)
        channel_fail_with(socket, -ERROR_CONFLICT,
                          "another user listens there, and ofi+shm joins only one user's "
                          "processes; connect as that user, or use shm");
}

static void on_socket_room(struct channel *socket)
{
}

static void on_socket_failed(struct channel *socket, const struct error *err)
{
    struct ofi_channel *ofi = socket->owner;
    struct error misfit;
    /* A peer that does not fit hangs up as soon as it has said what it is. */
    if (ofi->knows_peer && ofi->port->state == PORT_OPEN &&
        port_check_peer(ofi->port, &ofi->peer, &misfit) < 0)
        err = &misfit;
    while (ofi->is_open && progress_poll(ofi->port))
        continue; /* a peer that left may have said why */
    channel_fail(&ofi->channel, err);
}

static void on_socket_closed(struct channel *socket)
{
    struct ofi_channel *ofi = socket->owner;
    ofi->socket = NULL;
    wake(ofi);
}

static struct ofi_channel *create(const struct provider *provider,
                                  const struct channel_setup *setup,
                                  struct channel_setup *socket_setup)
{
    static const struct channel_events events = { .on_open = on_socket_open,
                                                  .on_message = on_socket_message,
                                                  .on_room = on_socket_room,
                                                  .on_failed = on_socket_failed,
                                                  .on_closed = on_socket_closed,
                                                  .on_identified = on_socket_identified };
    struct ofi_channel *ofi = calloc(1, sizeof(*ofi));
    if (ofi == NULL)
        return NULL;
    channel_init(&ofi->channel, &provider->transport, setup);
    ofi->port =
        setup->sibling != NULL ? ofi_of(setup->sibling)->port : port_create(setup->core, provider);
    if (ofi->port == NULL) {
        free(ofi);
        return NULL;
    }
    ofi->port->references++;
    list_append(&ofi->port->channels, &ofi->port_node);
    task_init(&ofi->step, on_step);
    core_random(setup->core, &ofi->token, sizeof(ofi->token));
    list_init(&ofi->spare_sends);
    list_init(&ofi->spare_reads);
    list_init(&ofi->landed);
    list_init(&ofi->unconfirmed);
    *socket_setup = (struct channel_setup){ setup->core, &events, ofi, .local = setup->local,
                                            .identifies = setup->identifies };
    return ofi;
}

/* Undoes create() where there was no memory for the socket. */
static struct channel *take_socket(struct ofi_channel *ofi, struct channel *socket)
{
    ofi->socket = socket;
    if (socket != NULL)
        return &ofi->channel;
    list_remove(&ofi->port_node);
    port_drop(ofi->port);
    free(ofi);
    return NULL;
}

static const struct provider *provider_named(const char *scheme)
{
    const struct transport *transport = NULL;
    struct error err;
    int status = provider_find(scheme, &transport, &err);
    ASSERT(status == 0);
    return OWNER_OF(transport, struct provider, transport);
}

static struct channel *ofi_connect(const struct address *address, const uint8_t *greeting,
                                   const struct channel_setup *setup)
{
    struct channel_setup socket_setup;
    struct ofi_channel *ofi = create(provider_named(address->scheme), setup, &socket_setup);
    if (ofi == NULL)
        return NULL;
    ofi->is_dialer = true;
    ofi->channel.peer = *address;
    return take_socket(ofi, tcp_transport.connect(address, greeting, &socket_setup));
}

static int ofi_identify(const struct arrival *arrival, uid_t *user)
{
    return tcp_transport.identify(arrival, user);
}

static struct channel *ofi_accept(struct arrival *arrival, const struct channel_setup *setup)
{
    struct channel_setup socket_setup;
    struct ofi_channel *ofi =
        create(OWNER_OF(arrival->transport, struct provider, transport), setup, &socket_setup);
    if (ofi != NULL)
        return take_socket(ofi, tcp_transport.accept(arrival, &socket_setup));
    tcp_transport.reject(arrival);
    return NULL;
}

/* Only closing the endpoint stops what is in flight, so the siblings go too. */
static void ofi_close(struct channel *channel)
{
    struct ofi_channel *ofi = ofi_of(channel);
    channel->closing = true;
    ofi->port->must_close = true;
    tcp_transport.close(ofi->socket);
    connection_wake_all(ofi->port);
}

static int ofi_listen(struct listener **out, struct core *core, const struct address *address,
                      struct error *err)
{
    const struct provider *provider = provider_named(address->scheme);
    const struct fi_info *offer = NULL;
    if ((!address_is_wildcard(address) && provider_choose(provider, address, &offer, err) < 0) ||
        tcp_transport.listen(out, core, address, err) < 0)
        return error_code(err);
    (*out)->transport = &provider->transport;
    copy_address(&(*out)->address, &(*out)->address, provider->scheme);
    return 0;
}

static void ofi_unlisten(struct listener *listener)
{
    tcp_transport.unlisten(listener);
}

static void ofi_reject(struct arrival *arrival)
{
    tcp_transport.reject(arrival);
}

const struct transport ofi_template = {
    .listen = ofi_listen,
    .unlisten = ofi_unlisten,
    .connect = ofi_connect,
    .identify = ofi_identify,
    .accept = ofi_accept,
    .reject = ofi_reject,
    .close = ofi_close,
    .claim = ofi_claim,
    .send = ofi_send,
    .expose = ofi_expose,
    .revoke = ofi_revoke,
    .pull = ofi_pull,
};
