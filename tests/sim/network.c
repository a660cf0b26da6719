/*
 * A simulated transport that takes every liberty the interface allows. Pulls complete in any order
 * and are small, registration takes a while, and closing stops no read: only revoking does.
 */
#include <netinet/in.h>

#include "daemon/allocate.h"
#include "hop/acceptor.h"
#include "hop/integrity.h"
#include "payload/generator.h"
#include "sim/etcd.h"
#include "transport/channel.h"

#define LATENCY_NS (40 * MICROSECOND)
#define PULL_LATENCY_NS (300 * MICROSECOND)
#define MESSAGES_IN_FLIGHT_MAX 4
#define PULL_BYTES_LIMIT (16 * KIB)

struct sim_channel {
    struct channel channel;
    struct list listing; /* until it is closed */
    struct sim_node *node;
    struct sim_channel *peer;
    struct sim_node *far_node; /* once it is accepted, even after `peer` has gone */
    uint32_t stream_hash;
    struct sim_rail *rail;
    bool is_cut;
    uint64_t domain;
    uint64_t peer_domain;
    uint64_t last_due_ns; /* of what is on its way to this end */
    unsigned in_flight;
    bool wants_room;
    uint64_t pulls_begun;
    uint8_t message[CHANNEL_MESSAGE_BYTES];
    struct sim_arrival *arrival; /* while it waits to be accepted */
};

struct sim_arrival {
    struct arrival arrival;
    struct sim_channel *caller; /* NULL once it has closed */
    struct address address;
    uint32_t stream_hash;
};

struct sim_listener {
    struct listener listener;
    struct list node;
    struct sim_core *core;
};

struct sim_exposure {
    struct exposure exposure;
    struct list node;
    struct sim_node *owner;
    struct exposure_request request;
    uint64_t domain;
};

static uint64_t serial;

static struct sim_channel *sim_of(struct channel *channel)
{
    return OWNER_OF(channel, struct sim_channel, channel);
}

static struct sim_core *core_of(const struct sim_channel *end)
{
    return sim_core_of(end->channel.core);
}

static unsigned far_place(const struct sim_channel *end)
{
    return end->far_node != NULL && !end->node->is_dead ? end->far_node->place : 0;
}

static struct sim_event *post(struct sim_channel *to, void (*run)(struct sim_event *event),
                              size_t bytes)
{
    struct sim_event *event = sim_schedule(core_of(to), HOLD_NOTHING, LATENCY_NS, run, to, bytes);
    to->last_due_ns = event->due_ns = max_u64(event->due_ns, to->last_due_ns + 1);
    event->origin = far_place(to);
    return event;
}

static void garble(struct sim_node *node, enum sim_traffic traffic, uint8_t *data, size_t bytes)
{
    if (node->garble != NULL)
        node->garble(node, traffic, data, bytes);
}

static void on_opened(struct sim_event *event)
{
    struct channel *channel = event->subject;
    channel->events->on_open(channel);
}

static void on_reset(struct sim_event *event)
{
    channel_fail_with(event->subject, -ECONNRESET, "the connection was closed");
}

static struct sim_channel *create(const struct channel_setup *setup, const struct address *address)
{
    const struct sockaddr_in *socket = (const struct sockaddr_in *)&address->socket;
    struct sim_channel *end = allocate(1, sizeof(*end));
    channel_init(&end->channel, &sim_transport, setup);
    end->rail = &sim_node_of(setup->core)
                     ->sim->rails[(ntohl(socket->sin_addr.s_addr) - 1) % 256 % SIM_RAILS_MAX];
    end->channel.local = *address;
    address_set_port(&end->channel.local, 0);
    end->channel.peer = end->channel.local;
    end->channel.pull_bytes_max = PULL_BYTES_LIMIT;
    end->node = sim_node_of(setup->core);
    list_append(&end->node->sim->channels, &end->listing);
    end->domain = setup->sibling != NULL ? sim_of(setup->sibling)->domain : ++serial;
    return end;
}

static struct sim_listener *find_listener(struct sim *sim, const struct address *address)
{
    LIST_EACH(listener, &sim->listeners, struct sim_listener, node)
        if (listener->listener.address.port == address->port &&
            strcmp(listener->listener.address.host, address->host) == 0 &&
            !listener->core->node->is_dead)
            return listener;
    return NULL;
}

static void sim_reject(struct arrival *common)
{
    struct sim_arrival *arrival = OWNER_OF(common, struct sim_arrival, arrival);
    if (arrival->caller != NULL) {
        arrival->caller->arrival = NULL;
        post(arrival->caller, on_reset, 0);
    }
    free(arrival);
}

/* A caller whose rail is gone hears nothing more. */
static bool has_caller(struct sim_arrival *arrival)
{
    if (arrival->caller != NULL && (arrival->caller->is_cut || arrival->caller->rail->is_down)) {
        arrival->caller->arrival = NULL;
        arrival->caller = NULL;
    }
    return arrival->caller != NULL && !arrival->caller->node->is_dead;
}

static void on_arrived(struct sim_event *event)
{
    struct sim_arrival *arrival = event->subject;
    struct sim_listener *listener = find_listener(event->at->sim, &arrival->address);
    garble(event->at, TRAFFIC_GREETING, arrival->arrival.greeting, GREETING_BYTES);
    if (!has_caller(arrival) || listener == NULL || listener->core != event->core)
        sim_reject(&arrival->arrival);
    else
        listener->listener.on_arrival(&listener->listener, &arrival->arrival);
}

/* In a cluster, every address is a server's. */
static bool is_out_of_reach(const struct sim_node *node, const struct address *address)
{
    if (node->sim->etcd == NULL || node->is_dead)
        return false;
    const struct sockaddr_in *socket = (const struct sockaddr_in *)&address->socket;
    unsigned index = ntohl(socket->sin_addr.s_addr) / 256 % 256;
    assert_true(index < node->sim->server_count);
    const struct sim_server *server = &node->sim->servers[index];
    return server->is_off || sim_is_cut_off(node, sim_place_of(server));
}

static struct channel *sim_connect(const struct address *address, const uint8_t *greeting,
                                   const struct channel_setup *setup)
{
    struct sim_channel *end = create(setup, address);
    struct sim_listener *listener = find_listener(end->node->sim, address);
    end->channel.peer = *address;
    if (is_out_of_reach(end->node, address))
        return &end->channel;
    end->arrival = allocate(1, sizeof(*end->arrival));
    end->arrival->arrival.transport = &sim_transport;
    end->arrival->caller = end;
    memcpy(end->arrival->arrival.greeting, greeting, GREETING_BYTES);
    end->arrival->address = *address;
    end->arrival->stream_hash = end->stream_hash = arrival_stream_hash(&end->arrival->arrival);
    struct sim_event *event = sim_schedule(listener != NULL ? listener->core : core_of(end),
                                           HOLD_NOTHING, LATENCY_NS, on_arrived, end->arrival, 0);
    event->origin = end->node->place;
    event->due_ns += listener != NULL ? end->node->connect_delay_ns : 0;
    return &end->channel;
}

/* Every node runs as root. */
static int sim_identify(const struct arrival *arrival, uid_t *user)
{
    *user = USER_ROOT;
    return 0;
}

static struct channel *sim_accept(struct arrival *common, const struct channel_setup *setup)
{
    struct sim_arrival *arrival = OWNER_OF(common, struct sim_arrival, arrival);
    struct sim_channel *end = create(setup, &arrival->address);
    end->stream_hash = arrival->stream_hash;
    /* Either side may have gone while the arrival was on its way to this core. */
    if (!has_caller(arrival) || end->node->is_dead) {
        sim_reject(common);
        post(end, on_reset, 0);
        return &end->channel;
    }
    struct sim_channel *caller = arrival->caller;
    free(arrival);
    caller->arrival = NULL;
    caller->peer = end;
    caller->peer_domain = end->domain;
    caller->far_node = end->node;
    end->far_node = caller->node;
    end->peer = caller;
    end->peer_domain = caller->domain;
    post(caller, on_opened, 0);
    post(end, on_opened, 0);
    return &end->channel;
}

static void on_drained(struct sim_event *event)
{
    channel_finish(event->subject);
    free(event->subject);
}

static void sim_close(struct channel *channel)
{
    struct sim_channel *end = sim_of(channel);
    channel->closing = true;
    list_remove(&end->listing);
    sim_maps_withdraw(end->domain);
    sim_cancel(end->node->sim, end);
    if (end->arrival != NULL)
        end->arrival->caller = NULL;
    if (end->peer != NULL) {
        end->peer->peer = NULL;
        post(end->peer, on_reset, 0)->kind = HOLD_RESETS;
    }
    sim_schedule(core_of(end), HOLD_DRAINS, PULL_LATENCY_NS, on_drained, end, 0);
}

static uint8_t *sim_claim(struct channel *channel)
{
    struct sim_channel *end = sim_of(channel);
    end->wants_room = end->in_flight == MESSAGES_IN_FLIGHT_MAX;
    return end->wants_room || !channel_is_live(channel) ? NULL : end->message;
}

static void on_credit(struct sim_event *event)
{
    struct sim_channel *end = event->subject;
    end->in_flight--;
    if (end->wants_room && channel_is_live(&end->channel)) {
        end->wants_room = false;
        end->channel.events->on_room(&end->channel);
    }
}

static void on_message(struct sim_event *event)
{
    struct sim_channel *end = event->subject;
    if (end->peer != NULL)
        post(end->peer, on_credit, 0);
    garble(end->node, TRAFFIC_CONTROL, event->data, event->bytes);
    end->node->message_bytes_in += event->bytes;
    end->channel.heard_ns = end->node->sim->now_ns;
    if (channel_is_live(&end->channel))
        end->channel.events->on_message(&end->channel, event->data, event->bytes);
}

/* As a peer would that meant it, and so with a checksum that fits. */
static size_t tamper(struct sim *sim, uint8_t *message, size_t bytes)
{
    const size_t skipped = sizeof(struct checksum_frame);
    if (integrity_of_message(message, bytes) != INTEGRITY_SOUND)
        return sim->tamper(sim, message, bytes);
    bytes = skipped + sim->tamper(sim, message + skipped, bytes - skipped);
    integrity_sum_message(message, bytes);
    return bytes;
}

static void sim_send(struct channel *channel, size_t bytes)
{
    struct sim_channel *end = sim_of(channel);
    assert_in_range(bytes, 1, CHANNEL_MESSAGE_BYTES);
    end->in_flight++;
    sim_hear(end->node, end->far_node, end->stream_hash, end->message, bytes);
    if (end->node->sim->tamper != NULL)
        bytes = tamper(end->node->sim, end->message, bytes);
    if (end->peer != NULL)
        memcpy(post(end->peer, on_message, bytes)->data, end->message, bytes);
}

static void on_registered(struct sim_event *event)
{
    struct sim_exposure *exposure = event->subject;
    exposure->exposure.ready = true;
    task_defer(&event->core->core, exposure->request.wake);
}

static struct exposure *sim_expose(struct channel *channel, const struct exposure_request *request)
{
    struct sim_channel *end = sim_of(channel);
    struct sim_exposure *exposure = allocate(1, sizeof(*exposure));
    assert_true(range_fits(request->offset, request->bytes, request->region->bytes));
    *exposure = (struct sim_exposure){
        .exposure.descriptor.key = ++serial,
        .owner = end->node,
        .request = *request,
        .domain = end->domain,
    };
    list_append(&end->node->sim->exposures, &exposure->node);
    sim_level_add(&end->node->exposures, 1);
    sim_schedule(core_of(end), HOLD_NOTHING, PULL_LATENCY_NS, on_registered, exposure, 0);
    return &exposure->exposure;
}

static void sim_revoke(struct exposure *common)
{
    struct sim_exposure *exposure = OWNER_OF(common, struct sim_exposure, exposure);
    sim_cancel(exposure->owner->sim, exposure);
    sim_level_add(&exposure->owner->exposures, -1);
    list_remove(&exposure->node);
    free(exposure);
}

static const struct exposure_request *find_source(struct sim_channel *end, struct descriptor source,
                                                  uint64_t offset, uint64_t bytes)
{
    LIST_EACH(exposure, &end->node->sim->exposures, struct sim_exposure, node) {
        const struct exposure_request *range = &exposure->request;
        if (exposure->exposure.descriptor.key == source.key && !exposure->owner->is_dead &&
            exposure->domain == end->peer_domain && range->use == EXPOSE_SOURCE &&
            range_fits(offset, bytes, range->bytes))
            return range;
    }
    return NULL;
}

/* Now and then it cannot, so that mapped and pulled batches are mixed. */
static struct mapped_range *sim_map(struct channel *channel, struct descriptor source,
                                    uint64_t offset, uint64_t bytes)
{
    struct sim_channel *end = sim_of(channel);
    const struct exposure_request *range = find_source(end, source, offset, bytes);
    if (range == NULL || sim_random(end->node->sim, 8) == 0)
        return NULL;
    return sim_maps_add(end->domain, range->region, range->offset + offset, bytes);
}

bool sim_is_landing(struct sim *sim, const void *data)
{
    LIST_EACH(exposure, &sim->exposures, struct sim_exposure, node)
        if (exposure->request.use == EXPOSE_DESTINATION &&
            (uintptr_t)data - (uintptr_t)exposure->request.region->base < exposure->request.bytes)
            return true;
    return false;
}

void sim_flip_exposed(struct sim_node *node, uint64_t offset)
{
    uint8_t wanted[32];
    generator_fill(wanted, node->stream->generator_offset + offset, sizeof(wanted));
    LIST_EACH(exposure, &node->sim->exposures, struct sim_exposure, node) {
        const struct exposure_request *range = &exposure->request;
        uint8_t *found =
            memmem(range->region->base + range->offset, range->bytes, wanted, sizeof(wanted));
        if (exposure->owner == node && found != NULL) {
            *found ^= 1;
            return;
        }
    }
    sim_fail(node->sim, "byte %" PRIu64 " is not exposed", offset);
}

static bool has_older_pull(const struct sim_event *event)
{
    uint64_t own = 0;
    memcpy(&own, event->data, sizeof(own));
    LIST_EACH(other, &event->at->sim->events, struct sim_event, node) {
        uint64_t theirs = UINT64_MAX;
        if (other->at == event->at && other->kind == HOLD_PULLS && other->subject != event->subject)
            memcpy(&theirs, other->data, sizeof(theirs));
        if (theirs < own)
            return true;
    }
    return false;
}

static void on_pulled(struct sim_event *event)
{
    struct sim_channel *end = event->subject;
    struct sim_node *node = end->node;
    struct pull *pull = event->detail;
    const struct exposure_request *range =
        find_source(end, pull->source, pull->offset, pull->bytes);
    const uint8_t *source =
        range != NULL ? range->region->base + range->offset + pull->offset : NULL;
    sim_level_add(&node->pulls, -1);
    if (end->rail->drops_payload && !end->is_cut) {
        end->rail->dropped_count++;
        sim_cut_rail(node->sim, (unsigned)(end->rail - node->sim->rails));
        end->rail->is_down = false;
    }
    if (end->is_cut)
        return;
    node->refused_pulls += source == NULL;
    if (source == NULL)
        channel_fail_with(&end->channel, -EACCES, "the memory being pulled is no longer exposed");
    if (source == NULL || !channel_is_live(&end->channel))
        return;
    memcpy(pull->data, source, pull->bytes);
    if (node->flip_at_byte > node->pulled_bytes &&
        node->flip_at_byte <= node->pulled_bytes + pull->bytes)
        pull->data[node->flip_at_byte - node->pulled_bytes - 1] ^= 0x10;
    garble(node, TRAFFIC_PAYLOAD, pull->data, pull->bytes);
    node->pulled_bytes += pull->bytes;
    node->pulled_in_place += sim_is_landing(node->sim, source) ? pull->bytes : 0;
    end->rail->pulled_bytes += pull->bytes;
    node->reordered_pulls += has_older_pull(event);
    end->channel.events->on_pulled(&end->channel, pull);
}

static void sim_pull(struct channel *channel, struct pull *pull)
{
    struct sim_channel *end = sim_of(channel);
    const struct sim_exposure *landing = OWNER_OF(pull->destination, struct sim_exposure, exposure);
    const struct exposure_request *range = &landing->request;
    assert_in_range(pull->bytes, 1, PULL_BYTES_LIMIT);
    assert_true(landing->exposure.ready && landing->domain == end->domain &&
                range->use == EXPOSE_DESTINATION);
    assert_true(range_fits((uint64_t)(pull->data - range->region->base) - range->offset,
                           pull->bytes, range->bytes));
    end->node->pulling_channels += end->pulls_begun++ == 0;
    sim_level_add(&end->node->pulls, 1);
    struct sim_event *event =
        sim_schedule(core_of(end), HOLD_PULLS, PULL_LATENCY_NS, on_pulled, end, sizeof(serial));
    event->detail = pull;
    event->origin = far_place(end);
    if (end->rail->ns_per_kib > 0)
        event->due_ns = end->rail->free_at_ns =
            max_u64(end->rail->free_at_ns, end->node->sim->now_ns) +
            pull->bytes * end->rail->ns_per_kib / KIB;
    event->due_ns += end->rail->distance_ns;
    serial++;
    memcpy(event->data, &serial, sizeof(serial));
}

static void sever(struct sim_channel *end, bool is_told)
{
    struct sim *sim = end->node->sim;
    bool is_losing = false;
    end->peer = NULL;
    LIST_EACH(event, &sim->events, struct sim_event, node) {
        if (event->subject == end && event->run == on_message &&
            (is_losing |= sim_random(sim, 2) == 0)) {
            list_remove(&event->node);
            free(event);
        }
    }
    if (is_told)
        post(end, on_reset, 0)->kind = HOLD_RESETS;
}

void sim_cut_any_link(struct sim *sim)
{
    struct sim_channel *chosen = NULL;
    uint64_t count = 0;
    LIST_EACH(end, &sim->channels, struct sim_channel, listing)
        if (end->peer != NULL && sim_random(sim, ++count) == 0)
            chosen = end;
    if (chosen == NULL)
        return;
    sever(chosen->peer, sim_random(sim, 3) != 0);
    sever(chosen, sim_random(sim, 3) != 0);
}

void sim_cut_rail(struct sim *sim, unsigned rail)
{
    sim->rails[rail].is_down = true;
    LIST_EACH(end, &sim->channels, struct sim_channel, listing) {
        if (end->rail == &sim->rails[rail]) {
            end->is_cut = true;
            sever(end, false);
        }
    }
}

void sim_partition(struct sim *sim, unsigned these, unsigned those)
{
    assert_int_equal(these & those, 0);
    sim_note(sim, "places %#x and %#x are parted", these, those);
    for (unsigned i = 0; i < PLACE_COUNT; i++)
        sim->cut_off[i] |= (these >> i & 1) != 0 ? those : (those >> i & 1) != 0 ? these : 0;
    sim_etcd_wake_watches(sim);
}

void sim_isolate(struct sim *sim, unsigned places)
{
    sim_partition(sim, places, PLACE_ALL & ~places);
}

void sim_heal(struct sim *sim)
{
    sim_note(sim, "the network is whole");
    memset(sim->cut_off, 0, sizeof(sim->cut_off));
    sim_etcd_wake_watches(sim);
}

void sim_network_crash(struct sim_node *node, enum sim_crash crash)
{
    if (node->sim->etcd != NULL && node->role == SIM_BROKER)
        node->server->is_off = crash == CRASH_POWER_CUT;
    LIST_EACH(end, &node->sim->channels, struct sim_channel, listing) {
        if (end->node != node || end->peer == NULL)
            continue;
        end->peer->is_cut |= node->role == SIM_BROKER && node->server->is_off;
        sever(end->peer, crash == CRASH_KILL);
        sever(end, true);
    }
}

static int sim_listen(struct listener **out, struct core *core, const struct address *address,
                      struct error *err)
{
    struct sim_node *node = sim_node_of(core);
    if (node->listen_error != 0)
        return error_system(err, node->listen_error, "cannot listen");
    struct sim_listener *listener = allocate(1, sizeof(*listener));
    listener->listener = (struct listener){ .transport = &sim_transport, .address = *address };
    listener->core = sim_core_of(core);
    if (address->port == 0)
        address_set_port(&listener->listener.address, (uint16_t)(1 + (node - node->sim->nodes)));
    list_append(&node->sim->listeners, &listener->node);
    *out = &listener->listener;
    return 0;
}

static void sim_unlisten(struct listener *common)
{
    struct sim_listener *listener = OWNER_OF(common, struct sim_listener, listener);
    list_remove(&listener->node);
    free(listener);
}

void sim_allow_maps(bool is_allowed)
{
    sim_transport.exposes_foreign = is_allowed;
    sim_transport.map = is_allowed ? sim_map : NULL;
    sim_transport.is_mapped = is_allowed ? sim_is_mapped : NULL;
}

struct transport sim_transport = {
    .scheme = "sim",
    .locked_bytes = KIB,
    .listen = sim_listen,
    .unlisten = sim_unlisten,
    .connect = sim_connect,
    .identify = sim_identify,
    .accept = sim_accept,
    .reject = sim_reject,
    .close = sim_close,
    .claim = sim_claim,
    .send = sim_send,
    .expose = sim_expose,
    .revoke = sim_revoke,
    .pull = sim_pull,
};
