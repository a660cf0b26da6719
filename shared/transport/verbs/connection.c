/*
 * A channel's life in rdma_cm: resolving, connecting or accepting, and draining. Each channel has
 * an event channel of its own, so it can live on any core.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/state.h"
#include "transport/verbs/internal.h"

#define RESOLVE_TIMEOUT_MS 2000
#define RETRY_COUNT 7
#define ACK_TIMEOUT_UNIT_NS ((uint64_t)4096)
#define DRAIN_TIMEOUT_NS SECOND

static const struct state_def states[] = {
    [VERBS_RESOLVING] = { "resolving", TO(VERBS_CONNECTING) | TO(VERBS_DRAINING) },
    [VERBS_CONNECTING] = { "connecting", TO(VERBS_OPEN) | TO(VERBS_DRAINING) },
    [VERBS_ACCEPTING] = { "accepting", TO(VERBS_OPEN) | TO(VERBS_DRAINING) },
    [VERBS_OPEN] = { "open", TO(VERBS_DRAINING) },
    [VERBS_DRAINING] = { "draining", 0 },
};

static void move(struct verbs_channel *verbs, enum verbs_state next)
{
    state_check_move(states, verbs->state, next);
    verbs->state = next;
}

int verbs_create_events(struct rdma_event_channel **out, struct error *err)
{
    *out = rdma_create_event_channel();
    if (*out == NULL)
        return error_system(err, -errno, "cannot open rdma_cm (is the rdma_ucm module loaded?)");
    fcntl((*out)->fd, F_SETFL, O_NONBLOCK);
    return 0;
}

static int set_option(struct verbs_channel *verbs, int name, uint8_t value)
{
    return rdma_set_option(verbs->id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

/* A NIC counts it in powers of two, so it is rounded up to one. */
static int set_ack_timeout(struct verbs_channel *verbs, struct error *err)
{
    uint8_t exponent = 0;
    while (ACK_TIMEOUT_UNIT_NS << exponent < verbs->conf.ack_timeout_ns)
        exponent++;
    if (exponent > 0 && set_option(verbs, RDMA_OPTION_ID_ACK_TIMEOUT, exponent) < 0)
        return error_set(err, -ERROR_REFUSED, "cannot set pipeline.rdma_ack_timeout: %s",
                         strerror(errno));
    return 0;
}

/* Learns the limits of the device that rdma_cm chose, and makes the queue pair on it. */
static int prepare(struct verbs_channel *verbs, struct rdma_conn_param *parameters,
                   struct error *err)
{
    struct channel *channel = &verbs->channel;
    struct rdma_cm_id *id = verbs->id;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    text_format(channel->device, sizeof(channel->device), "%s",
                ibv_get_device_name(id->verbs->device));
    channel->port = id->port_num;
    address_from_socket(&channel->local, verbs_transport.scheme, rdma_get_local_addr(id));
    address_from_socket(&channel->peer, verbs_transport.scheme, rdma_get_peer_addr(id));
    int status = ibv_query_device(id->verbs, &device);
    if (status != 0 || (status = ibv_query_port(id->verbs, id->port_num, &port)) != 0)
        return error_system(err, -status, "cannot query %s", channel->device);
    if (port.max_msg_sz > 0)
        channel->pull_bytes_max = min_u64(channel->pull_bytes_max, port.max_msg_sz);

    parameters->initiator_depth =
        (uint8_t)min_u64(parameters->initiator_depth, (uint64_t)device.max_qp_init_rd_atom);
    parameters->responder_resources =
        (uint8_t)min_u64(parameters->responder_resources, (uint64_t)device.max_qp_rd_atom);
    parameters->retry_count = RETRY_COUNT;
    parameters->rnr_retry_count = RETRY_COUNT;
    if (parameters->initiator_depth == 0 || parameters->responder_resources == 0)
        return error_set(err, -ERROR_REFUSED, "%s or its peer allows no RDMA READ",
                         channel->device);
    device_use(id->verbs);
    return set_ack_timeout(verbs, err) < 0 ? error_code(err) : queue_pair_create(verbs, err);
}

static int on_address_resolved(struct verbs_channel *verbs, struct error *err)
{
    if (verbs->conf.traffic_class != 0 &&
        set_option(verbs, RDMA_OPTION_ID_TOS, (uint8_t)verbs->conf.traffic_class) < 0)
        return error_set(err, -ERROR_REFUSED, "cannot set pipeline.rdma_traffic_class: %s",
                         strerror(errno));
    if (rdma_resolve_route(verbs->id, RESOLVE_TIMEOUT_MS) < 0)
        return error_system(err, -errno, "cannot resolve an RDMA route");
    return 0;
}

static int on_route_resolved(struct verbs_channel *verbs, struct error *err)
{
    struct rdma_conn_param parameters = {
        .private_data = verbs->greeting,
        .private_data_len = GREETING_BYTES,
        .initiator_depth = CHANNEL_PULLS_MAX,
        .responder_resources = CHANNEL_PULLS_MAX,
    };
    if (verbs->channel.identifies)
        verbs->channel.events->on_identified(&verbs->channel, USER_UNKNOWN);
    if (!channel_is_live(&verbs->channel))
        return 0;
    if (prepare(verbs, &parameters, err) < 0)
        return error_code(err);
    move(verbs, VERBS_CONNECTING);
    if (rdma_connect(verbs->id, &parameters) < 0)
        return error_system(err, -errno, "cannot start an RDMA connection");
    return 0;
}

void verbs_open(struct verbs_channel *verbs)
{
    bool speaks_first = verbs->state == VERBS_CONNECTING;
    move(verbs, VERBS_OPEN);
    verbs->is_connected = true;
    if (speaks_first)
        queue_pair_send_prefix(verbs);
    verbs->channel.events->on_open(&verbs->channel);
}

/* An event's status is a negative errno or a code of the fabric's, so it is shown as a number. */
static int handle_event(struct verbs_channel *verbs, enum rdma_cm_event_type type, int status,
                        struct error *err)
{
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return on_address_resolved(verbs, err);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return on_route_resolved(verbs, err);
    case RDMA_CM_EVENT_ESTABLISHED:
        verbs->is_connected = true;
        if (verbs->state == VERBS_CONNECTING)
            verbs_open(verbs);
        return 0;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return 0;
    case RDMA_CM_EVENT_DISCONNECTED:
        queue_pair_poll_all(verbs); /* its last words come first */
        return error_set(err, -ECONNRESET, "the connection was closed");
    case RDMA_CM_EVENT_REJECTED:
        return error_set(err, -ECONNREFUSED, "the connection was refused (status %d)", status);
    case RDMA_CM_EVENT_ADDR_ERROR:
        return error_set(err, -EHOSTUNREACH, "no RDMA device reaches that address (status %d)",
                         status);
    default:
        return error_set(err, -ECONNABORTED, "%s (status %d)", rdma_event_str(type), status);
    }
}

static void on_events(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct verbs_channel *verbs = OWNER_OF(watcher, struct verbs_channel, event_watcher);
    struct rdma_cm_event *event = NULL;
    while (rdma_get_cm_event(verbs->events, &event) == 0) {
        enum rdma_cm_event_type type = event->event;
        int status = event->status;
        rdma_ack_cm_event(event);
        struct error err;
        if (channel_is_live(&verbs->channel) && handle_event(verbs, type, status, &err) < 0)
            channel_fail(&verbs->channel, &err);
    }
}

static void destroy(struct task *task)
{
    struct verbs_channel *verbs = OWNER_OF(task, struct verbs_channel, destroy);
    struct core *core = verbs->channel.core;
    timer_cancel(core, &verbs->drain_deadline);
    ev_io_stop(loop_ev(core), &verbs->event_watcher);
    queue_pair_destroy(verbs);
    domain_leave(verbs);
    if (verbs->id != NULL)
        rdma_destroy_id(verbs->id);
    if (verbs->events != NULL)
        rdma_destroy_event_channel(verbs->events);
    channel_finish(&verbs->channel);
    free(verbs);
}

/* A device that has died flushes nothing. Destroying the queue pair stops it all the same. */
static void on_drain_deadline(struct timer *timer)
{
    struct verbs_channel *verbs = OWNER_OF(timer, struct verbs_channel, drain_deadline);
    task_defer(verbs->channel.core, &verbs->destroy);
}

void verbs_close(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);
    channel->closing = true;
    move(verbs, VERBS_DRAINING);
    if (verbs->is_connected) {
        struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };
        rdma_disconnect(verbs->id);
        ibv_modify_qp(verbs->id->qp, &attributes, IBV_QP_STATE);
    }
    if (!verbs->is_connected || queue_pair_is_drained(verbs))
        task_defer(channel->core, &verbs->destroy);
    else
        timer_set(channel->core, &verbs->drain_deadline,
                  core_now(channel->core) + DRAIN_TIMEOUT_NS);
}

static struct verbs_channel *create(const struct channel_setup *setup, enum verbs_state state)
{
    struct verbs_channel *verbs = calloc(1, sizeof(*verbs));
    if (verbs == NULL)
        return NULL;
    channel_init(&verbs->channel, &verbs_transport, setup);
    verbs->state = state;
    verbs->conf = setup->rdma;
    list_init(&verbs->registering);
    queue_pair_init(verbs);
    task_init(&verbs->destroy, destroy);
    timer_init(&verbs->drain_deadline, on_drain_deadline);
    if (setup->sibling != NULL) {
        verbs->domain = verbs_of(setup->sibling)->domain;
        verbs->domain->references++;
    }
    return verbs;
}

static void watch_events(struct verbs_channel *verbs)
{
    ev_io_init(&verbs->event_watcher, on_events, verbs->events->fd, EV_READ);
    ev_io_start(loop_ev(verbs->channel.core), &verbs->event_watcher);
}

static int start_resolving(struct verbs_channel *verbs, const struct address *local,
                           struct error *err)
{
    if (verbs_create_events(&verbs->events, err) < 0)
        return error_code(err);
    watch_events(verbs);
    if (rdma_create_id(verbs->events, &verbs->id, NULL, RDMA_PS_TCP) < 0 ||
        rdma_resolve_addr(verbs->id, local != NULL ? (struct sockaddr *)&local->socket : NULL,
                          (struct sockaddr *)&verbs->channel.peer.socket, RESOLVE_TIMEOUT_MS) < 0)
        return error_system(err, -errno, "cannot resolve an RDMA address");
    return 0;
}

struct channel *verbs_connect(const struct address *address, const uint8_t *greeting,
                              const struct channel_setup *setup)
{
    struct verbs_channel *verbs = create(setup, VERBS_RESOLVING);
    struct error err;
    if (verbs == NULL)
        return NULL;
    verbs->channel.peer = *address;
    memcpy(verbs->greeting, greeting, GREETING_BYTES);
    if (start_resolving(verbs, setup->local, &err) < 0)
        channel_fail(&verbs->channel, &err);
    return &verbs->channel;
}

struct channel *verbs_accept(struct arrival *common, const struct channel_setup *setup)
{
    struct verbs_arrival *arrival = OWNER_OF(common, struct verbs_arrival, arrival);
    struct verbs_channel *verbs = create(setup, VERBS_ACCEPTING);
    if (verbs == NULL) {
        verbs_reject(common);
        return NULL;
    }
    struct rdma_conn_param parameters = arrival->offer;
    verbs->events = arrival->events;
    verbs->id = arrival->id;
    free(arrival);
    watch_events(verbs);

    struct error err;
    int status = prepare(verbs, &parameters, &err);
    if (status == 0 && rdma_accept(verbs->id, &parameters) < 0)
        status = error_system(&err, -errno, "cannot accept an RDMA connection");
    if (status < 0) {
        rdma_reject(verbs->id, NULL, 0);
        channel_fail(&verbs->channel, &err);
    }
    return &verbs->channel;
}
