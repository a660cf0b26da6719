/* A link's life: its channels, its deadlines, and the two ways to end. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/state.h"
#include "base/units.h"
#include "hop/link_internal.h"

#define HEARTBEATS_PER_TIMEOUT 4
#define SHORTEST_HEARTBEAT_NS (10 * MILLISECOND)
/* How long a link that has failed waits for its peer to hear why. */
#define REFUSAL_TIMEOUT_NS SECOND

_Static_assert(PULLS_MAX <= CHANNEL_PULLS_MAX, "one channel may get every pull");

#define ENDINGS (TO(LINK_PARTING) | TO(LINK_CLOSING))

static const struct state_def states[] = {
    [LINK_DIALING] = { "dialing", TO(LINK_GREETING) | TO(LINK_CLOSING) },
    [LINK_GREETING] = { "greeting",
                        TO(LINK_PROVING) | TO(LINK_DECIDING) | TO(LINK_OPEN) | ENDINGS },
    [LINK_PROVING] = { "proving", TO(LINK_DECIDING) | ENDINGS },
    [LINK_DECIDING] = { "deciding", TO(LINK_OPEN) | ENDINGS },
    [LINK_OPEN] = { "open", ENDINGS },
    [LINK_PARTING] = { "parting", TO(LINK_CLOSING) },
    [LINK_CLOSING] = { "closing", 0 },
};

static const struct channel_events lane_events;

void link_move(struct link *link, enum link_state next)
{
    state_check_move(states, link->state, next);
    link->state = next;
}

static bool has_channels(const struct link *link)
{
    for (unsigned i = 0; i < CHANNELS_MAX; i++)
        if (link->lanes[i].channel != NULL)
            return true;
    return false;
}

static void close_channels(struct link *link)
{
    for (struct lane *lane = link->lanes; lane < link->lanes + CHANNELS_MAX; lane++) {
        lane->is_open = false;
        if (lane->channel != NULL && !lane->channel->closing)
            link->transport->close(lane->channel);
    }
}

static uint64_t silent_at(const struct link *link)
{
    uint64_t due_ns = FOREVER;
    for (const struct lane *lane = link->lanes; lane < link->lanes + CHANNELS_MAX; lane++)
        if (lane->channel != NULL)
            due_ns = min_u64(due_ns, lane->channel->heard_ns + link->conf->peer_timeout_ns);
    return due_ns;
}

static void arm(struct link *link)
{
    timer_set(link->core, &link->timer,
              min_u64(min_u64(link->deadline_ns, link->next_heartbeat_ns), silent_at(link)));
}

static void set_deadline(struct link *link, uint64_t delay_ns)
{
    link->deadline_ns = clock_after(core_now(link->core), delay_ns);
    arm(link);
}

/* The peer's timeout may be shorter than ours. */
static void beat_for(struct link *link, uint64_t timeout_ns)
{
    link->heartbeat_ns =
        max_u64(min_u64(timeout_ns, link->conf->peer_timeout_ns) / HEARTBEATS_PER_TIMEOUT,
                SHORTEST_HEARTBEAT_NS);
    link->next_heartbeat_ns = core_now(link->core) + link->heartbeat_ns;
}

static struct channel_setup lane_setup(struct link *link, unsigned index)
{
    return (struct channel_setup){
        .core = link->core,
        .events = &lane_events,
        .owner = &link->lanes[index],
        .sibling = index > 0 ? link_channel(link) : NULL,
        .traffic_class = (uint8_t)link->conf->rdma_traffic_class,
    };
}

static void connect_lane(struct link *link, unsigned index)
{
    const struct channel_setup setup = lane_setup(link, index);
    link->greeting.channel = (uint16_t)index;
    if (index > 0)
        link_sign_greeting(link);
    link->lanes[index].channel =
        link->transport->connect(&link->peer, (const uint8_t *)&link->greeting, &setup);
}

static void finish(struct link *link)
{
    list_remove(&link->node);
    if (link->flow != NULL)
        link->flow->on_closed(link->flow);
    link->events->on_closed(link, &link->why);
    task_cancel(&link->flush);
    free(link);
}

/* Its end comes by the timer, and so never from inside its owner's call. */
static void finish_if_drained(struct link *link)
{
    if (!has_channels(link))
        timer_set(link->core, &link->timer, core_now(link->core));
}

void link_close(struct link *link, const struct error *why)
{
    if (link->state == LINK_CLOSING)
        return;
    if (link->state != LINK_PARTING && why != NULL)
        link->why = *why;
    link_move(link, LINK_CLOSING);
    timer_cancel(link->core, &link->timer);
    close_channels(link);
    finish_if_drained(link);
}

static void on_trouble(struct link *link, const struct error *cause)
{
    struct error why = *cause;
    if (link->dials && link->state < LINK_OPEN) {
        error_format_prefix(&why, "cannot connect to %s", address_format(&link->peer).text);
        link->ending = ENDING_NEVER_CONNECTED;
    }
    link_close(link, &why);
}

static void send_heartbeats(struct link *link, uint64_t now_ns)
{
    link->next_heartbeat_ns = now_ns + link->heartbeat_ns;
    for (unsigned i = 0; i < CHANNELS_MAX; i++)
        link_send_heartbeat(&link->lanes[i]);
}

static void check_deadlines(struct link *link)
{
    uint64_t now_ns = core_now(link->core);
    struct error err;
    /* If it is we who were paused, the peer's bytes may be waiting unread. */
    if (now_ns > link->timer.due_ns + link->heartbeat_ns) {
        send_heartbeats(link, now_ns);
        timer_set(link->core, &link->timer, link->next_heartbeat_ns);
        return;
    }
    if (now_ns >= silent_at(link) || now_ns >= link->deadline_ns) {
        error_format(&err, -ETIMEDOUT, "%s for %s (pipeline.peer_timeout)",
                     now_ns >= silent_at(link) ? "the peer was silent" : "the handshake was stuck",
                     format_duration(link->conf->peer_timeout_ns).text);
        on_trouble(link, &err);
        return;
    }
    if (now_ns >= link->next_heartbeat_ns)
        send_heartbeats(link, now_ns);
    arm(link);
}

static void on_timer(struct timer *timer)
{
    struct link *link = OWNER_OF(timer, struct link, timer);
    if (link->state == LINK_CLOSING)
        finish(link);
    else
        check_deadlines(link);
}

static void on_lane_open(struct channel *channel)
{
    struct link *link = lane_of(channel)->link;
    lane_of(channel)->is_open = true;
    if (!link->dials && channel == link_channel(link))
        link->peer = channel->peer;
    if (link->state == LINK_DIALING)
        link_move(link, LINK_GREETING);
    link_wake(link);
}

static void on_lane_room(struct channel *channel)
{
    link_wake(lane_of(channel)->link);
}

static void on_lane_pulled(struct channel *channel, struct pull *pull)
{
    struct link *link = lane_of(channel)->link;
    lane_of(channel)->pulls--;
    if (link->state == LINK_OPEN)
        link->flow->on_pulled(link->flow, OWNER_OF(pull, struct link_pull, pull));
}

static void on_lane_failed(struct channel *channel, const struct error *err)
{
    on_trouble(lane_of(channel)->link, err);
}

static void on_lane_closed(struct channel *channel)
{
    struct link *link = lane_of(channel)->link;
    lane_of(channel)->channel = NULL;
    finish_if_drained(link);
}

static const struct channel_events lane_events = {
    .on_open = on_lane_open,
    .on_message = link_on_message,
    .on_room = on_lane_room,
    .on_pulled = on_lane_pulled,
    .on_failed = on_lane_failed,
    .on_closed = on_lane_closed,
};

static struct link *create(const struct link_setup *setup, const struct transport *transport,
                           enum link_state state)
{
    struct link *link = allocate(1, sizeof(*link));
    link->core = setup->core;
    link->transport = transport;
    link->conf = setup->conf;
    link->state = state;
    link_adopt(link, setup->events, setup->owner);
    list_init(&link->node);
    timer_init(&link->timer, on_timer);
    task_init(&link->flush, link_flush);
    for (unsigned i = 0; i < CHANNELS_MAX; i++)
        link->lanes[i].link = link;
    return link;
}

struct link *link_dial(const struct link_setup *setup, const struct transport *transport,
                       const struct address *address, const struct hello *hello)
{
    struct link *link = create(setup, transport, LINK_DIALING);
    link->dials = true;
    link->peer = *address;
    link->hello = *hello;
    link->hello.peer_timeout_ns = setup->conf->peer_timeout_ns;
    link->hello.has_key = setup->conf->key.is_set;
    link->greeting = (struct greeting){
        .magic = PROTOCOL_MAGIC,
        .version = PROTOCOL_VERSION,
        .stream_hash = name_hash(hello->stream),
    };
    core_random(link->core, &link->greeting.link, sizeof(link->greeting.link));
    link_send(link, FRAME_HELLO, &link->hello, sizeof(link->hello));
    connect_lane(link, 0);
    beat_for(link, FOREVER);
    set_deadline(link, link->hello.has_key ? link->conf->peer_timeout_ns : FOREVER);
    return link;
}

struct link *link_accept(const struct link_setup *setup, struct arrival *arrival)
{
    struct link *link = create(setup, arrival->transport, LINK_GREETING);
    const struct channel_setup first = lane_setup(link, 0);
    memcpy(&link->greeting, arrival->greeting, sizeof(link->greeting));
    link->lanes[0].channel = link->transport->accept(arrival, &first);
    beat_for(link, FOREVER);
    set_deadline(link, link->conf->peer_timeout_ns);
    return link;
}

void link_join(struct link *link, struct arrival *arrival, const struct greeting *greeting)
{
    unsigned channel = greeting->channel;
    if ((link->state != LINK_OPEN && link->state != LINK_PARTING) ||
        arrival->transport != link->transport || channel >= link->hello.channels ||
        channel >= CHANNELS_MAX || link->lanes[channel].channel != NULL ||
        !link_trusts_greeting(link, greeting)) {
        arrival->transport->reject(arrival);
        return;
    }
    const struct channel_setup setup = lane_setup(link, channel);
    link->lanes[channel].channel = link->transport->accept(arrival, &setup);
}

void link_adopt(struct link *link, const struct link_events *events, void *owner)
{
    link->events = events;
    link->owner = owner;
}

void link_on_introduced(struct link *link)
{
    link_move(link, LINK_DECIDING);
    if (link->dials) {
        link_keep_waiting(link);
        return;
    }
    beat_for(link, link->hello.peer_timeout_ns);
    arm(link);
    link->events->on_hello(link, &link->hello);
}

void link_keep_waiting(struct link *link)
{
    link->deadline_ns = FOREVER;
}

void link_welcome(struct link *link, struct welcome welcome)
{
    link_move(link, LINK_OPEN);
    link->opened_ns = core_now(link->core);
    link_keep_waiting(link);
    welcome.peer_timeout_ns = link->conf->peer_timeout_ns;
    link_send(link, FRAME_WELCOME, &welcome, sizeof(welcome));
}

void link_on_welcome(struct link *link, const struct welcome *welcome)
{
    link_move(link, LINK_OPEN);
    link->opened_ns = core_now(link->core);
    for (unsigned i = 1; i < link->hello.channels; i++)
        connect_lane(link, i);
    beat_for(link, welcome->peer_timeout_ns);
    arm(link);
    link->events->on_welcome(link, welcome);
}

void link_part(struct link *link, const struct error *why)
{
    if (link->state >= LINK_PARTING)
        return;
    link->ending = ENDING_BY_US;
    if (link->state < LINK_GREETING) {
        link_close(link, why);
        return;
    }
    if (why != NULL)
        link->why = *why;
    link_move(link, LINK_PARTING);
    set_deadline(link, why != NULL ? REFUSAL_TIMEOUT_NS : link->conf->peer_timeout_ns);
    link_wake(link);
}

void link_explain(const struct link *link, const struct error *why, const char *peer,
                  struct error *out)
{
    if (why->code == 0)
        error_format(out, -EPIPE, "%s left before the end", peer);
    else if (link->ending == ENDING_LOST)
        error_format(out, why->code, "lost %s: %s", peer, why->text);
    else if (link->ending == ENDING_BY_PEER)
        error_format(out, why->code, "%s says: %s", peer, why->text);
    else if (link->ending == ENDING_NEVER_CONNECTED)
        error_format(out, why->code, "%s; check that %s runs there", why->text, peer);
    else
        *out = *why;
}

/* The channel with the fewest pulls in flight is the one that has been finishing them. */
void link_pull(struct link *link, struct link_pull *pull)
{
    pull->lane = &link->lanes[0];
    for (struct lane *lane = link->lanes + 1; lane < link->lanes + CHANNELS_MAX; lane++)
        if (lane->is_open && lane->pulls < pull->lane->pulls)
            pull->lane = lane;
    pull->lane->pulls++;
    link->transport->pull(pull->lane->channel, &pull->pull);
}
