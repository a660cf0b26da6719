/* Listens for rdma_cm requests, and hands each on before it has a queue pair. */
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "host/devices.h"
#include "transport/verbs/internal.h"

#define BACKLOG 256
#define RELISTEN_PAUSE_NS SECOND

struct verbs_listener {
    struct listener listener;
    struct core *core;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id; /* NULL while its device is away */
    ev_io watcher;
    struct timer relisten;
};

/* rdma_cm names no user, even on one host. */
int verbs_identify(const struct arrival *arrival, uid_t *user)
{
    *user = USER_UNKNOWN;
    return 0;
}

static void refuse(struct rdma_cm_id *id)
{
    rdma_reject(id, NULL, 0);
    rdma_destroy_id(id);
}

void verbs_reject(struct arrival *common)
{
    struct verbs_arrival *arrival = OWNER_OF(common, struct verbs_arrival, arrival);
    refuse(arrival->id);
    if (arrival->events != NULL)
        rdma_destroy_event_channel(arrival->events);
    free(arrival);
}

/* Acknowledging frees the private data, and migrating blocks until the event is acknowledged. */
static void on_request(struct verbs_listener *listener, struct rdma_cm_event *event)
{
    const struct rdma_conn_param *offer = &event->param.conn;
    struct verbs_arrival *arrival = calloc(1, sizeof(*arrival));
    if (arrival == NULL) {
        struct rdma_cm_id *id = event->id;
        rdma_ack_cm_event(event);
        refuse(id);
        return;
    }
    arrival->arrival.transport = &verbs_transport;
    arrival->id = event->id;
    arrival->arrival.local.socket = event->id->route.addr.src_storage;
    /* The event has already turned the peer's two numbers into ours. */
    arrival->offer.initiator_depth = offer->initiator_depth;
    arrival->offer.responder_resources = offer->responder_resources;
    bool greeted = offer->private_data != NULL && offer->private_data_len >= GREETING_BYTES;
    if (greeted)
        memcpy(arrival->arrival.greeting, offer->private_data, GREETING_BYTES);
    rdma_ack_cm_event(event);

    struct error err;
    if (greeted && verbs_create_events(&arrival->events, &err) == 0 &&
        rdma_migrate_id(arrival->id, arrival->events) == 0)
        listener->listener.on_arrival(&listener->listener, &arrival->arrival);
    else
        verbs_reject(&arrival->arrival);
}

static void drop_id(struct verbs_listener *listener)
{
    if (listener->id != NULL)
        rdma_destroy_id(listener->id);
    listener->id = NULL;
}

static int bind_and_listen(struct verbs_listener *listener)
{
    struct address *address = &listener->listener.address;
    int on = 1;
    if (rdma_create_id(listener->events, &listener->id, NULL, RDMA_PS_TCP) < 0 ||
        rdma_set_option(listener->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof(on)) <
            0 ||
        rdma_set_option(listener->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)) < 0 ||
        rdma_bind_addr(listener->id, (struct sockaddr *)&address->socket) < 0 ||
        rdma_listen(listener->id, BACKLOG) < 0) {
        int code = -errno;
        drop_id(listener);
        return code;
    }
    address_set_port(address, be16toh(rdma_get_src_port(listener->id)));
    return 0;
}

static void on_relisten(struct timer *timer)
{
    struct verbs_listener *listener = OWNER_OF(timer, struct verbs_listener, relisten);
    if (bind_and_listen(listener) < 0)
        timer_set(listener->core, timer, core_now(listener->core) + RELISTEN_PAUSE_NS);
    else
        diag_info("listening on %s again", address_format(&listener->listener.address).text);
}

static void on_events(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct verbs_listener *listener = OWNER_OF(watcher, struct verbs_listener, watcher);
    struct rdma_cm_event *event = NULL;
    if (rdma_get_cm_event(listener->events, &event) < 0)
        return;
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        on_request(listener, event);
        return;
    }
    enum rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    /* An id stays on its device. A bond may have moved the address, or a driver waits to unload. */
    if (type == RDMA_CM_EVENT_DEVICE_REMOVAL || type == RDMA_CM_EVENT_ADDR_CHANGE) {
        diag_warning("%s has left its RDMA device (%s); trying to listen on it again",
                     address_format(&listener->listener.address).text, rdma_event_str(type));
        drop_id(listener);
        timer_set(listener->core, &listener->relisten,
                  core_now(listener->core) + RELISTEN_PAUSE_NS);
    }
}

static int start_listening(struct verbs_listener *listener, struct error *err)
{
    if (verbs_create_events(&listener->events, err) < 0)
        return error_code(err);
    int code = bind_and_listen(listener);
    if (code == 0)
        return 0;
    error_format_system(err, code, "cannot listen on %s",
                        address_format(&listener->listener.address).text);
    if (code == -ENODEV || code == -EADDRNOTAVAIL)
        host_suggest_rdma_addresses(err);
    return code;
}

int verbs_listen(struct listener **out, struct core *core, const struct address *address,
                 struct error *err)
{
    struct verbs_listener *listener = calloc(1, sizeof(*listener));
    if (listener == NULL)
        return error_no_memory(err);
    listener->listener = (struct listener){ .transport = &verbs_transport, .address = *address };
    listener->core = core;
    timer_init(&listener->relisten, on_relisten);
    if (start_listening(listener, err) < 0) {
        verbs_unlisten(&listener->listener);
        return error_code(err);
    }
    ev_io_init(&listener->watcher, on_events, listener->events->fd, EV_READ);
    ev_io_start(loop_ev(core), &listener->watcher);
    *out = &listener->listener;
    return 0;
}

void verbs_unlisten(struct listener *common)
{
    struct verbs_listener *listener = OWNER_OF(common, struct verbs_listener, listener);
    ev_io_stop(loop_ev(listener->core), &listener->watcher);
    timer_cancel(listener->core, &listener->relisten);
    drop_id(listener);
    if (listener->events != NULL)
        rdma_destroy_event_channel(listener->events);
    free(listener);
}
