#include "transport/tls/tls.h"

#include "transport/tcp/tcp.h"
#include "transport/tls/session.h"

static const struct socket_kind tls_kind = {
    .transport = &tls_transport,
    .channel_bytes = sizeof(struct socket_channel),
    .domain_bytes = sizeof(struct socket_domain),
    .on_connected = tcp_on_connected,
    .on_packet = tcp_on_packet,
};

static int tls_check(const struct address *address, struct error *err)
{
    return session_prepare(err);
}

static int tls_listen(struct listener **out, struct core *core, const struct address *address,
                      struct error *err)
{
    if (session_prepare(err) < 0)
        return error_code(err);
    return tcp_listen_as(out, core, &tls_transport, address, session_answer, err);
}

static struct channel *fail_at_once(const struct address *address,
                                    const struct channel_setup *setup, const struct error *why)
{
    struct socket_channel *socket = socket_create(&tls_kind, setup);
    if (socket == NULL)
        return NULL;
    socket->channel.peer = *address;
    channel_fail(&socket->channel, why);
    return &socket->channel;
}

static struct channel *tls_connect(const struct address *address, const uint8_t *greeting,
                                   const struct channel_setup *setup)
{
    struct error err;
    if (transport_check_key(&tls_transport, setup->key != NULL && setup->key->is_set, &err) < 0 ||
        session_prepare(&err) < 0)
        return fail_at_once(address, setup, &err);
    struct socket_layer *layer = session_dial(setup->key);
    return layer != NULL ? tcp_connect_as(&tls_kind, layer, address, greeting, setup) : NULL;
}

static struct channel *tls_accept(struct arrival *arrival, const struct channel_setup *setup)
{
    return socket_accept(&tls_kind, arrival, setup);
}

const struct transport tls_transport = {
    .scheme = "tls",
    .encrypts = true,
    .exposes_foreign = true,
    .check = tls_check,
    .listen = tls_listen,
    .unlisten = socket_unlisten,
    .connect = tls_connect,
    .identify = socket_identify,
    .accept = tls_accept,
    .reject = socket_reject,
    .close = socket_close,
    .claim = socket_claim,
    .send = socket_send,
    .expose = tcp_expose,
    .revoke = tcp_revoke,
    .pull = tcp_pull,
};
