/* A communicator's life: its channels, its heartbeats and its end. Higher ranks call lower ones. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "weir/comm/internal.h"

#define BEATS_PER_TIMEOUT 8

struct call {
    uint32_t from;
    uint32_t to;
    struct proof proof; /* of those two */
};

_Static_assert(sizeof(struct call) <= GREETING_BYTES, "a call is a greeting");

int comm_fail(struct comm *comm, int code, const char *format, ...)
{
    va_list arguments;
    if (comm->error.code != 0)
        return comm->error.code;
    va_start(arguments, format);
    vsnprintf(comm->error.text, sizeof(comm->error.text), format, arguments);
    va_end(arguments);
    return comm->error.code = code;
}

static void on_open(struct channel *channel)
{
    ((struct peer *)channel->owner)->is_open = true;
}

static void on_pulled(struct channel *channel, struct pull *pull)
{
    list_append(&((struct peer *)channel->owner)->pulled, &pull->node);
}

/* A rank closes only once it has every farewell, so its own may be lost in that. */
static void on_failed(struct channel *channel, const struct error *err)
{
    struct peer *peer = channel->owner;
    peer->has_left |= peer->comm->is_leaving;
    if (!peer->has_left)
        comm_fail(peer->comm, err->code, "%s %" PRIu32 ": %s",
                  peer->is_open ? COMM_LOST_TEXT : "cannot connect to rank", peer_rank(peer),
                  err->text);
}

static void on_closed(struct channel *channel)
{
    ((struct peer *)channel->owner)->channel = NULL;
}

static struct channel_setup setup_of(struct peer *peer)
{
    static const struct channel_events events = { .on_open = on_open,
                                                  .on_message = messages_on_piece,
                                                  .on_room = messages_on_room,
                                                  .on_pulled = on_pulled,
                                                  .on_failed = on_failed,
                                                  .on_closed = on_closed };
    return (struct channel_setup){ peer->comm->core, &events, peer, .rdma = peer->comm->setup.rdma,
                                   .key = &peer->comm->setup.key };
}

static struct call call_between(const struct comm *comm, uint32_t from, uint32_t to)
{
    struct call call = { .from = from, .to = to };
    require_memory(key_prove(&comm->setup.key, &call, offsetof(struct call, proof), &call.proof));
    return call;
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    struct comm *comm = listener->owner;
    struct call call;
    memcpy(&call, arrival->greeting, sizeof(call));
    const struct call expected = call_between(comm, call.from, comm->setup.rank);
    if (!proof_matches(&expected.proof, &call.proof, sizeof(call.proof)) ||
        call.from <= comm->setup.rank || call.from >= comm->setup.size ||
        comm->peers[call.from].channel != NULL) {
        arrival->transport->reject(arrival);
        return;
    }
    const struct channel_setup setup = setup_of(&comm->peers[call.from]);
    comm->peers[call.from].channel = require_memory(arrival->transport->accept(arrival, &setup));
}

/* It also ends each sleep of a wait, so that silence is noticed. */
static void on_heartbeat(struct timer *timer)
{
    struct comm *comm = OWNER_OF(timer, struct comm, heartbeat);
    for (uint32_t i = 0; i < comm->setup.size && comm->error.code == 0 && !comm->is_leaving; i++)
        messages_signal(&comm->peers[i], PIECE_HEARTBEAT);
    timer_set(comm->core, timer, clock_now_ns() + comm->setup.timeout_ns / BEATS_PER_TIMEOUT);
}

static void on_stop(struct ev_loop *ev, ev_io *watcher, int events)
{
    OWNER_OF(watcher, struct comm, stop)->is_stopped = true;
}

int comm_create(struct comm **out, const struct comm_setup *setup, struct error *err)
{
    struct comm *comm = allocate(1, sizeof(*comm));
    comm->setup = *setup;
    keyring_init(&comm->keyring, &(struct key_set){ { setup->key }, 1 });
    comm->peers = allocate(setup->size, sizeof(*comm->peers));
    for (struct peer *peer = comm->peers; peer < comm->peers + setup->size; peer++) {
        peer->comm = comm;
        list_init(&peer->sends);
        list_init(&peer->receives);
        list_init(&peer->unexpected);
        list_init(&peer->pulled);
    }
    timer_init(&comm->heartbeat, on_heartbeat);
    ev_io_init(&comm->stop, on_stop, setup->stop_fd, EV_READ);
    if (transport_find(setup->address.scheme, &comm->transport, err) < 0 ||
        (comm->transport->check != NULL && comm->transport->check(&setup->address, err) < 0) ||
        loop_create(&comm->core, err) < 0 ||
        comm->transport->listen(&comm->listener, comm->core, &setup->address, err) < 0) {
        comm_destroy(comm);
        return error_code(err);
    }
    const struct binding binding = { *cpus_allowed(), *cpus_allowed(), NO_NUMA_NODE };
    loop_bind(comm->core, &binding, setup->poll);
    comm->listener->on_arrival = on_arrival;
    comm->listener->owner = comm;
    comm->listener->keyring = &comm->keyring;
    if (setup->stop_fd >= 0)
        ev_io_start(loop_ev(comm->core), &comm->stop);
    on_heartbeat(&comm->heartbeat);
    *out = comm;
    return 0;
}

int comm_turn(struct comm *comm, const struct peer *peer, uint64_t since_ns)
{
    uint64_t heard_ns = max_u64(since_ns, peer->channel != NULL ? peer->channel->heard_ns : 0);
    if (comm->is_stopped)
        comm_fail(comm, -EINTR, "it was stopped");
    if (clock_now_ns() - heard_ns > comm->setup.timeout_ns)
        comm_fail(comm, -ETIMEDOUT, "rank %" PRIu32 " was silent for %s", peer_rank(peer),
                  format_duration(comm->setup.timeout_ns).text);
    if (comm->error.code == 0)
        loop_turn(comm->core);
    return comm->error.code;
}

int comm_connect(struct comm *comm, const struct address addresses[])
{
    uint64_t since_ns = clock_now_ns();
    for (uint32_t i = 0; i < comm->setup.rank; i++) {
        const struct call call = call_between(comm, comm->setup.rank, i);
        const struct channel_setup setup = setup_of(&comm->peers[i]);
        uint8_t greeting[GREETING_BYTES] = { 0 };
        if (strcmp(addresses[i].scheme, comm->listener->address.scheme) != 0)
            return comm_fail(comm, -EPROTO, "rank %" PRIu32 " is on %s, and this one on %s", i,
                             addresses[i].scheme, comm->listener->address.scheme);
        memcpy(greeting, &call, sizeof(call));
        comm->peers[i].channel =
            require_memory(comm->transport->connect(&addresses[i], greeting, &setup));
    }
    for (uint32_t i = 0; i < comm->setup.size; i++)
        while (i != comm->setup.rank && !comm->peers[i].is_open)
            if (comm_turn(comm, &comm->peers[i], since_ns) < 0)
                return comm->error.code;
    return 0;
}

int comm_progress(struct comm *comm)
{
    ev_run(loop_ev(comm->core), EVRUN_NOWAIT);
    return comm->error.code;
}

int comm_wait(struct comm *comm, const struct comm_request *request)
{
    const struct peer *peer = &comm->peers[request->peer];
    for (uint64_t since_ns = clock_now_ns(); !request->is_done && comm->error.code == 0;)
        if (peer->has_left)
            comm_fail(comm, -EPIPE, "rank %" PRIu32 " has left", request->peer);
        else
            comm_turn(comm, peer, since_ns);
    return comm->error.code;
}

void comm_idle(struct comm *comm)
{
    while (!comm->is_stopped)
        loop_turn(comm->core);
    comm->is_stopped = false;
}

int comm_leave(struct comm *comm)
{
    uint64_t since_ns = clock_now_ns();
    comm->is_leaving = true;
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->setup.size; peer++)
        while (peer->is_open && peer->channel->error.code == 0 &&
               !messages_signal(peer, PIECE_GOODBYE))
            if (comm_turn(comm, peer, since_ns) < 0)
                return comm->error.code;
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->setup.size; peer++)
        while (peer->is_open && !peer->has_left)
            if (comm_turn(comm, peer, since_ns) < 0)
                return comm->error.code;
    return comm->error.code;
}

void comm_close_channel(struct peer *peer)
{
    if (peer->channel != NULL && !peer->channel->closing)
        peer->comm->transport->close(peer->channel);
    while (peer->channel != NULL)
        loop_turn(peer->comm->core);
}

void comm_destroy(struct comm *comm)
{
    comm_fail(comm, -EPIPE, "it is closed");
    if (comm->listener != NULL)
        comm->transport->unlisten(comm->listener);
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->setup.size; peer++)
        if (peer->channel != NULL)
            comm->transport->close(peer->channel);
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->setup.size; peer++) {
        comm_close_channel(peer);
        messages_drop_unexpected(peer);
    }
    if (comm->group != NULL)
        comm->group->ops->close(comm->group);
    free(comm->stage);
    if (comm->core != NULL) {
        timer_cancel(comm->core, &comm->heartbeat);
        ev_io_stop(loop_ev(comm->core), &comm->stop);
        loop_destroy(comm->core);
    }
    keyring_destroy(&comm->keyring);
    free(comm->peers);
    free(comm);
}

const struct address *comm_address(const struct comm *comm)
{
    return &comm->listener->address;
}

uint32_t comm_rank(const struct comm *comm)
{
    return comm->setup.rank;
}

uint32_t comm_size(const struct comm *comm)
{
    return comm->setup.size;
}

const struct error *comm_error(const struct comm *comm)
{
    return &comm->error;
}
