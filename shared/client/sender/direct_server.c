#include "client/sender/direct_server.h"

#include <stdlib.h>

#include "base/diag.h"
#include "client/destination.h"

struct direct_peer {
    struct list node;
    struct direct_server *server;
    struct id ticket;
    struct link *link; /* NULL until the receiver has connected */
    bool is_dismissed;
};

static void forget(struct direct_peer *peer)
{
    peer->server->count--;
    list_remove(&peer->node);
    free(peer);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct direct_peer *peer = link->owner;
    struct direct_server *server = peer->server;
    if (why->code != 0)
        diag_warning("stream %s: lost receiver %s: %s", link->hello.stream, link->hello.name,
                     why->text);
    outlet_check_copy(server->outlet, link, &server->failure);
    if (peer->is_dismissed)
        outlet_pause(server->outlet, --server->dismissed_count > 0);
    forget(peer);
    task_defer(server->acceptor.core, server->acceptor.wake);
}

static struct direct_peer *find(struct direct_server *server, struct id ticket)
{
    LIST_EACH(peer, &server->peers, struct direct_peer, node)
        if (id_equal(peer->ticket, ticket))
            return peer;
    return NULL;
}

/* A receiver may be here before its ticket is. It waits in the acceptor, and can read nothing. */
static void on_hello(struct acceptor *acceptor, struct link *link, const struct hello *hello)
{
    static const struct link_events events = { .on_closed = on_closed };
    struct direct_server *server = OWNER_OF(acceptor, struct direct_server, acceptor);
    struct direct_peer *peer = find(server, hello->ticket);
    if (hello->role != PEER_DIRECT) {
        struct error err;
        error_format(&err, -ERROR_CONFLICT, "that address is a sender's; connect to the broker");
        link_part(link, &err);
    } else if (peer != NULL && peer->link == NULL) {
        peer->link = link;
        link_adopt(link, &events, peer);
        link_welcome(link, (struct welcome){ .forward_strategy = FORWARD_PASSTHROUGH });
        link_export(link, &server->outlet->exports);
    }
}

static int admit(struct direct_server *server, struct id ticket, struct error *err)
{
    struct direct_peer *peer = calloc(1, sizeof(*peer));
    if (peer == NULL)
        return error_no_memory(err);
    peer->server = server;
    peer->ticket = ticket;
    list_append(&server->peers, &peer->node);
    server->count++;
    LIST_EACH(link, &server->acceptor.links, struct link, node)
        if (link->state == LINK_DECIDING)
            on_hello(&server->acceptor, link, &link->hello);
    return 0;
}

/*
 * The broker's acks stop waiting for this receiver now, though it may still be in the middle of a
 * pull. So no buffer is reused until its link has closed.
 */
static void dismiss(struct direct_peer *peer)
{
    if (peer->link == NULL) {
        forget(peer);
    } else if (!peer->is_dismissed) {
        peer->is_dismissed = true;
        peer->server->dismissed_count++;
        outlet_pause(peer->server->outlet, true);
        link_close(peer->link, NULL);
    }
}

int direct_server_on_frame(struct direct_server *server, const struct frame *frame,
                           struct error *err)
{
    struct id ticket;
    if (server->listener_count == 0 || !frame_read(frame, &ticket, sizeof(ticket)))
        return frame_unexpected(frame, err);
    struct direct_peer *peer = find(server, ticket);
    if (frame->type == FRAME_ADMIT && peer == NULL && server->count < 2 * RECEIVERS_MAX)
        return admit(server, ticket, err);
    if (frame->type != FRAME_DISMISS)
        return frame_unexpected(frame, err);
    if (peer != NULL)
        dismiss(peer);
    return 0;
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    acceptor_receive(listener->owner, arrival);
}

/* The address is told in numbers, since a receiver's core cannot wait to look a name up. */
static int listen_on(struct direct_server *server, const struct endpoint *endpoint,
                     const struct address *facing, struct address *told, struct error *err)
{
    struct listener *listener = NULL;
    if (!address_is_resolved(&endpoint->address))
        return error_set(err, -ENETUNREACH,
                         "one of the broker's addresses has no route from this sender");
    if (endpoint_check_trust(endpoint, server->conf, err) < 0 ||
        endpoint->transport->listen(&listener, server->acceptor.core, &endpoint->address, err) < 0)
        return error_prefix(err, "sender.address");
    listener->on_arrival = on_arrival;
    listener->owner = &server->acceptor;
    listener->keyring = server->acceptor.keyring;
    server->listeners[server->listener_count++] = listener;
    const struct address *bound = &listener->address;
    address_from_socket(
        told, endpoint->transport->scheme,
        (const struct sockaddr *)&(address_is_wildcard(bound) ? facing : bound)->socket);
    address_set_port(told, bound->port);
    return 0;
}

/* An address that has worked may work again, as when its interface comes back up. */
static int judge(const struct direct_server *server, struct error *err)
{
    if (server->has_listened && err->code != -ERROR_CONFLICT)
        err->code = -ERROR_AWAY;
    return error_code(err);
}

static int take_keys(struct direct_server *server, const struct link *broker, struct error *err)
{
    struct key_set set = { { broker->key }, 3 };
    if (!broker->key.is_set)
        return 0;
    if (link_make_direct_key(broker, false, &set.keys[1], err) < 0 ||
        link_make_direct_key(broker, true, &set.keys[2], err) < 0)
        return error_code(err);
    keyring_replace(&server->keyring, &set);
    server->acceptor.keyring = &server->keyring;
    return 0;
}

/* Receivers pull by the rails that are near the sender's GPU, unless its addresses are listed. */
static bool is_rail_skipped(const struct direct_server *server, const struct link *broker,
                            unsigned rail)
{
    return server->conf->sender.address[0] == '\0' && (broker->skipped_rails >> rail & 1) != 0;
}

int direct_server_open(struct direct_server *server, const struct endpoint_list *direct_addresses,
                       struct link *broker, struct error *err)
{
    struct endpoint facing = { broker->transport, link_channel(broker)->local };
    struct address_list told = { 0 };
    char text[DIRECT_TEXT_BYTES];
    if (take_keys(server, broker, err) < 0)
        return error_code(err);
    address_set_port(&facing.address, 0);
    for (; told.count < max_u64(direct_addresses->count, 1); told.count++) {
        if (is_rail_skipped(server, broker, told.count)) {
            told.items[told.count] = facing.address;
            continue;
        }
        struct endpoint endpoint =
            direct_addresses->count > 0 ? direct_addresses->items[told.count] : facing;
        if (!address_is_resolved(&endpoint.address))
            destination_find_local(broker->plan, told.count, &endpoint.address);
        if (listen_on(server, &endpoint, &facing.address, &told.items[told.count], err) == 0)
            continue;
        if (direct_addresses->count <= 1 || err->code == -ERROR_CONFLICT)
            return judge(server, err);
        diag_warning("%s; receivers will do without that rail", err->text);
        /* Port 0 stands in for it, so that the others still meet the right NICs. */
        told.items[told.count] = facing.address;
    }
    if (server->listener_count == 0)
        return judge(server, err);
    server->has_listened = true;
    server->acceptor.is_shut = false;
    /* A sender that is root may have receivers of the broker's user. */
    server->acceptor.also_admits = broker->listener_user;
    address_format_list(text, sizeof(text), &told);
    link_send(broker, FRAME_DIRECT, text, strlen(text));
    diag_info("receivers will pull from %s", text);
    return 0;
}

void direct_server_init(struct direct_server *server, const struct client_host *host,
                        struct outlet *outlet, struct task *wake)
{
    *server = (struct direct_server){
        .acceptor = { .core = host->core,
                      .conf = &host->conf->pipeline,
                      .stats = host->stats,
                      .on_hello = on_hello,
                      .wake = wake },
        .conf = host->conf,
        .outlet = outlet,
    };
    keyring_init(&server->keyring, &(struct key_set){ 0 });
    acceptor_open(&server->acceptor);
    list_init(&server->peers);
}

void direct_server_close(struct direct_server *server)
{
    while (server->listener_count > 0) {
        struct listener *listener = server->listeners[--server->listener_count];
        listener->transport->unlisten(listener);
    }
    acceptor_shut(&server->acceptor, NULL);
    LIST_EACH(peer, &server->peers, struct direct_peer, node)
        dismiss(peer);
}
