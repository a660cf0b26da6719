#include "client/sender/direct_server.h"

#include <stdlib.h>

#include "base/diag.h"
#include "daemon/endpoints.h"

struct tap {
    struct list node;
    struct taps *taps;
    struct id ticket;
    struct link *link; /* NULL until the receiver has connected */
    bool is_dismissed;
};

static void forget(struct tap *tap)
{
    tap->taps->count--;
    list_remove(&tap->node);
    free(tap);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct tap *tap = link->owner;
    struct taps *taps = tap->taps;
    if (why->code != 0)
        diag_warning("stream %s: lost receiver %s: %s", link->hello.stream, link->hello.name,
                     why->text);
    outlet_check_copy(taps->outlet, link, &taps->failure);
    if (tap->is_dismissed)
        outlet_pause(taps->outlet, --taps->dismissed_count > 0);
    forget(tap);
    task_defer(taps->acceptor.core, taps->acceptor.wake);
}

static struct tap *find(struct taps *taps, struct id ticket)
{
    LIST_EACH(tap, &taps->taps, struct tap, node)
        if (id_equal(tap->ticket, ticket))
            return tap;
    return NULL;
}

/* A receiver may be here before its ticket is. It waits in the acceptor, and can read nothing. */
static void on_hello(struct acceptor *acceptor, struct link *link, const struct hello *hello)
{
    static const struct link_events events = { .on_closed = on_closed };
    struct taps *taps = OWNER_OF(acceptor, struct taps, acceptor);
    struct tap *tap = find(taps, hello->ticket);
    if (hello->role != PEER_DIRECT) {
        struct error err;
        error_format(&err, -ERROR_CONFLICT, "that address is a sender's; connect to the broker");
        link_part(link, &err);
    } else if (tap != NULL && tap->link == NULL) {
        tap->link = link;
        link_adopt(link, &events, tap);
        link_welcome(link, (struct welcome){ .forward_strategy = FORWARD_PASSTHROUGH });
        link_export(link, &taps->outlet->exports);
    }
}

static void admit(struct taps *taps, struct id ticket)
{
    struct tap *tap = allocate(1, sizeof(*tap));
    tap->taps = taps;
    tap->ticket = ticket;
    list_append(&taps->taps, &tap->node);
    taps->count++;
    LIST_EACH(link, &taps->acceptor.links, struct link, node)
        if (link->state == LINK_DECIDING)
            on_hello(&taps->acceptor, link, &link->hello);
}

/*
 * The broker's acks stop waiting for this receiver now, though it may still be in the middle of a
 * pull. So no buffer is reused until its link has closed.
 */
static void dismiss(struct tap *tap)
{
    if (tap->link == NULL) {
        forget(tap);
    } else if (!tap->is_dismissed) {
        tap->is_dismissed = true;
        tap->taps->dismissed_count++;
        outlet_pause(tap->taps->outlet, true);
        link_close(tap->link, NULL);
    }
}

int taps_on_frame(struct taps *taps, const struct frame *frame, struct error *err)
{
    struct id ticket;
    if (taps->listener_count == 0 || !frame_read(frame, &ticket, sizeof(ticket)))
        return frame_unexpected(frame, err);
    struct tap *tap = find(taps, ticket);
    if (frame->type == FRAME_ADMIT && tap == NULL && taps->count < 2 * RECEIVERS_MAX)
        admit(taps, ticket);
    else if (frame->type != FRAME_DISMISS)
        return frame_unexpected(frame, err);
    else if (tap != NULL)
        dismiss(tap);
    return 0;
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    acceptor_receive(listener->owner, arrival);
}

/* The address is told in numbers, since a receiver's core cannot wait to look a name up. */
static int listen_on(struct taps *taps, const struct endpoint *source, const struct address *facing,
                     struct address *told, struct error *err)
{
    struct listener *listener = NULL;
    if (source->address.host[0] == '\0')
        return error_set(err, -ENETUNREACH,
                         "one of the broker's addresses had no route when this sender started");
    if (endpoint_check_trust(source, taps->conf, err) < 0 ||
        source->transport->listen(&listener, taps->acceptor.core, &source->address, err) < 0)
        return error_prefix(err, "sender.address");
    listener->on_arrival = on_arrival;
    listener->owner = &taps->acceptor;
    taps->listeners[taps->listener_count++] = listener;
    const struct address *bound = &listener->address;
    address_from_socket(
        told, source->transport->scheme,
        (const struct sockaddr *)&(address_is_wildcard(bound) ? facing : bound)->socket);
    address_set_port(told, bound->port);
    return 0;
}

/* An address that has worked may work again, as when its interface comes back up. */
static int judge(const struct taps *taps, struct error *err)
{
    if (taps->has_listened && err->code != -ERROR_CONFLICT)
        err->code = -ERROR_AWAY;
    return error_code(err);
}

int taps_open(struct taps *taps, const struct endpoint_list *sources, struct link *broker,
              struct error *err)
{
    struct endpoint facing = { broker->transport, link_channel(broker)->local };
    struct address_list told = { 0 };
    char text[DIRECT_TEXT_BYTES];
    address_set_port(&facing.address, 0);
    for (; told.count < max_u64(sources->count, 1); told.count++) {
        const struct endpoint *source = sources->count > 0 ? &sources->items[told.count] : &facing;
        if (listen_on(taps, source, &facing.address, &told.items[told.count], err) == 0)
            continue;
        if (sources->count <= 1 || err->code == -ERROR_CONFLICT)
            return judge(taps, err);
        diag_warning("%s; receivers will do without that rail", err->text);
        /* Port 0 keeps its place, so that the others still meet the right NICs. */
        told.items[told.count] = facing.address;
    }
    if (taps->listener_count == 0)
        return judge(taps, err);
    taps->has_listened = true;
    taps->acceptor.is_shut = false;
    /* A sender that is root may have receivers of the broker's user. */
    taps->acceptor.also_admits = broker->listener_user;
    address_format_list(text, sizeof(text), &told);
    link_send(broker, FRAME_DIRECT, text, strlen(text));
    diag_info("receivers will pull from %s", text);
    return 0;
}

void taps_init(struct taps *taps, struct role_host *host, struct outlet *outlet, struct task *wake)
{
    *taps = (struct taps){
        .acceptor = { .core = host->core,
                      .conf = &host->conf->pipeline,
                      .stats = host->stats,
                      .on_hello = on_hello,
                      .wake = wake },
        .conf = host->conf,
        .outlet = outlet,
    };
    acceptor_open(&taps->acceptor);
    list_init(&taps->taps);
}

void taps_close(struct taps *taps)
{
    while (taps->listener_count > 0) {
        struct listener *listener = taps->listeners[--taps->listener_count];
        listener->transport->unlisten(listener);
    }
    acceptor_shut(&taps->acceptor, NULL);
    LIST_EACH(tap, &taps->taps, struct tap, node)
        dismiss(tap);
}
