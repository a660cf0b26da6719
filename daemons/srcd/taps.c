#include "srcd/taps.h"

#include <stdlib.h>

#include "base/diag.h"
#include "daemon/endpoints.h"

struct tap {
    struct list node;
    struct taps *taps;
    struct id ticket;
    struct link *link; /* NULL until the receiver has connected */
    struct flow flow;
    struct export_view view;
    bool is_dismissed;
};

static void forget(struct tap *tap)
{
    tap->taps->count--;
    list_remove(&tap->node);
    free(tap);
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    export_view_fill(&OWNER_OF(flow, struct tap, flow)->view, writer);
}

static void on_flow_closed(struct flow *flow)
{
    export_view_close(&OWNER_OF(flow, struct tap, flow)->view);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct tap *tap = link->owner;
    struct taps *taps = tap->taps;
    if (why->code != 0)
        diag_warning("stream %s: lost receiver %s: %s", link->hello.stream, link->hello.name,
                     why->text);
    if (tap->is_dismissed)
        outlet_pause(taps->outlet, --taps->dismissed_count > 0);
    forget(tap);
    task_defer(taps->door.core, taps->door.wake);
}

static struct tap *find(struct taps *taps, struct id ticket)
{
    LIST_EACH(tap, &taps->taps, struct tap, node)
        if (id_equal(tap->ticket, ticket))
            return tap;
    return NULL;
}

/* A receiver may be here before its ticket is. It waits at the door, and can read nothing. */
static void on_hello(struct door *door, struct link *link, const struct hello *hello)
{
    static const struct link_events events = { .on_closed = on_closed };
    struct taps *taps = OWNER_OF(door, struct taps, door);
    struct tap *tap = find(taps, hello->ticket);
    if (hello->role != PEER_TAP) {
        struct error err;
        error_format(&err, -ECONFLICT, "that address is a sender's; connect to the broker");
        link_part(link, &err);
    } else if (tap != NULL && tap->link == NULL) {
        tap->link = link;
        link_adopt(link, &events, tap);
        link_welcome(link, (struct welcome){ .forward_strategy = FORWARD_PASSTHROUGH });
        link->flow = &tap->flow;
        export_view_open(&tap->view, &taps->outlet->exports, link);
    }
}

static void admit(struct taps *taps, struct id ticket)
{
    struct tap *tap = allocate(1, sizeof(*tap));
    tap->taps = taps;
    tap->ticket = ticket;
    tap->flow = (struct flow){ .fill = fill, .on_closed = on_flow_closed };
    list_append(&taps->taps, &tap->node);
    taps->count++;
    LIST_EACH(link, &taps->door.links, struct link, node)
        if (link->state == LINK_DECIDING)
            on_hello(&taps->door, link, &link->hello);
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
    if (taps->listener == NULL || !frame_read(frame, &ticket, sizeof(ticket)))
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
    door_receive(listener->owner, arrival);
}

int taps_open(struct taps *taps, struct endpoint source, struct link *broker, struct error *err)
{
    struct address facing = link_channel(broker)->local;
    if (source.transport == NULL) {
        source = (struct endpoint){ broker->transport, facing };
        address_set_port(&source.address, 0);
    }
    if (endpoint_check_trust(&source, taps->conf, err) < 0 ||
        source.transport->listen(&taps->listener, taps->door.core, &source.address, err) < 0)
        return error_prefix(err, "sender.address");
    taps->door.is_shut = false;
    taps->listener->on_arrival = on_arrival;
    taps->listener->owner = &taps->door;

    /* In numbers, since a receiver's core cannot wait for a name to be looked up. */
    struct address told;
    const struct address *bound = &taps->listener->address;
    address_from_socket(
        &told, source.transport->scheme,
        (const struct sockaddr *)&(address_is_wildcard(bound) ? &facing : bound)->socket);
    address_set_port(&told, bound->port);
    const struct address_text text = address_format(&told);
    link_send(broker, FRAME_SOURCE, text.text, strlen(text.text));
    diag_info("receivers will pull from %s", text.text);
    return 0;
}

void taps_init(struct taps *taps, struct role_host *host, struct outlet *outlet, struct task *wake)
{
    *taps = (struct taps){
        .door = { .core = host->core,
                  .conf = &host->conf->pipeline,
                  .on_hello = on_hello,
                  .wake = wake },
        .conf = host->conf,
        .outlet = outlet,
    };
    door_open(&taps->door);
    list_init(&taps->taps);
}

void taps_close(struct taps *taps)
{
    if (taps->listener != NULL)
        taps->listener->transport->unlisten(taps->listener);
    taps->listener = NULL;
    door_shut(&taps->door, NULL);
    LIST_EACH(tap, &taps->taps, struct tap, node)
        dismiss(tap);
}
