#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "hop/integrity.h"
#include "hop/link_internal.h"
#include "hop/trust.h"

#define FIRST_REST_NS (20 * MILLISECOND)
#define LONGEST_REST_NS SECOND
#define PROVEN_BYTES (64 * KIB)
#define FIRST_SHUN_TIMEOUTS 6
#define LONGEST_SHUN_NS (3600 * SECOND)

static const struct state_def states[] = {
    [RAIL_DOWN] = { "down", TO(RAIL_JOINING) },
    [RAIL_JOINING] = { "joining", TO(RAIL_UP) | TO(RAIL_CLOSING) },
    [RAIL_UP] = { "up", TO(RAIL_CLOSING) },
    [RAIL_CLOSING] = { "closing", TO(RAIL_DOWN) },
};

static const struct channel_events lane_events;

static void move(struct rail *rail, enum rail_state next)
{
    state_check_move(states, rail->state, next);
    rail->state = next;
}

/* The listening end's, by which both ends know the rail. It must have its first channel. */
static const struct address *known_address(const struct rail *rail)
{
    return rail->link->dials ? &rail_channel(rail)->peer : &rail_channel(rail)->local;
}

static void report(const struct rail *rail, const struct address *address, enum diag_level level,
                   const char *news, const char *cause)
{
    const struct link *link = rail->link;
    diag_print(level, "stream %s: the rail %s %s%s%s %s%s", link->hello.stream,
               link->dials ? "to" : "on", address_format(address).text,
               link->hello.name[0] != '\0' ? " of receiver " : "", link->hello.name, news, cause);
}

static void note_missed(struct rail *rail, const struct address *address, const struct error *why)
{
    if (link_is_open(rail->link) && !rail->is_missed)
        report(rail, address, DIAG_WARNING, "is down, and the others carry its share: ", why->text);
    rail->is_missed = true;
}

/* The first rails take what does not divide. */
static unsigned lane_count(const struct rail *rail)
{
    const struct hello *hello = &rail->link->hello;
    return hello->channels / hello->rails +
           (unsigned)(rail->index < hello->channels % hello->rails);
}

static struct channel_setup begin_lane(struct rail *rail, unsigned index)
{
    const struct link *link = rail->link;
    if (index == 0)
        move(rail, RAIL_JOINING);
    return (struct channel_setup){
        .core = link->core,
        .events = &lane_events,
        .owner = &rail->lanes[index],
        .sibling = index > 0 ? rail_channel(rail) : NULL,
        .rdma = link->conf->rdma,
        .key = &link->key,
    };
}

/* One stand-in is enough, since it takes the rail with it. */
static void set_channel(struct lane *lane, struct channel *channel,
                        const struct channel_setup *setup, const struct address *peer)
{
    struct rail *rail = lane->rail;
    lane->channel = channel;
    for (unsigned i = 0; channel == NULL && i < RAIL_CHANNELS_MAX; i++)
        if (rail->lanes[i].channel == &rail->stand_in.channel)
            return;
    if (channel == NULL)
        lane->channel = stand_in_start(&rail->stand_in, setup, peer);
}

/* Which of its link's plan it is. */
static unsigned place_in_plan(const struct rail *rail)
{
    const struct link *link = rail->link;
    unsigned place = link->first_rail;
    for (unsigned left = rail->index; left > 0; left -= (link->skipped_rails >> place & 1) == 0)
        place = (place + 1) % rail_plan_count(link->plan);
    return place;
}

static void dial_lane(struct rail *rail, unsigned index)
{
    const struct link *link = rail->link;
    unsigned planned = place_in_plan(rail);
    struct channel_setup setup = begin_lane(rail, index);
    struct greeting greeting = link->greeting;
    setup.local = rail_plan_local(link->plan, planned);
    setup.identifies = trust_is_by_user(link->conf);
    greeting.rail = rail->index;
    greeting.channel = (uint8_t)index;
    greeting.attempt = rail->attempt;
    if (!greeting_joins(&greeting))
        integrity_sum_greeting(&greeting);
    const struct address *remote = rail_plan_remote(link->plan, planned);
    struct channel *channel =
        !greeting_joins(&greeting) || link_sign_greeting(link, &greeting)
            ? link->transport->connect(remote, (const uint8_t *)&greeting, &setup)
            : NULL;
    set_channel(&rail->lanes[index], channel, &setup, remote);
}

static uint64_t longer_rest_ns(const struct rail *rail)
{
    return min_u64(max_u64(2 * rail->rest_ns, FIRST_REST_NS), LONGEST_REST_NS);
}

/* Returns whether the plan has an address for the rail. If not, the rail rests and asks again. */
static bool renew_address(struct rail *rail)
{
    const struct link *link = rail->link;
    const struct rail_plan *plan = link->plan;
    unsigned planned = place_in_plan(rail);
    uint64_t rest_ns = FIRST_REST_NS;
    struct error err;
    if (plan->renew == NULL || plan->renew(plan->owner, planned, &err) == 0)
        return true;
    if (err.code != -EINPROGRESS) {
        note_missed(rail, rail_plan_remote(plan, planned), &err);
        rest_ns = rail->rest_ns = longer_rest_ns(rail);
    }
    timer_set(link->core, &rail->rest, core_now(link->core) + rest_ns);
    return false;
}

void rail_dial(struct rail *rail)
{
    if (rail->index > 0 && !renew_address(rail))
        return;
    rail->attempt += rail->index > 0;
    dial_lane(rail, 0);
}

static void on_rested(struct timer *timer)
{
    struct rail *rail = OWNER_OF(timer, struct rail, rest);
    if (link_is_open(rail->link))
        rail_dial(rail);
}

void rail_accept(struct rail *rail, unsigned lane, struct arrival *arrival)
{
    const struct channel_setup setup = begin_lane(rail, lane);
    set_channel(&rail->lanes[lane], arrival->transport->accept(arrival, &setup), &setup, NULL);
}

void rail_join(struct rail *rail, struct arrival *arrival, const struct greeting *greeting)
{
    unsigned lane = greeting->channel;
    bool is_anew = lane == 0 && rail->index > 0 && greeting->attempt > rail->attempt;
    bool is_further = lane < lane_count(rail) && greeting->attempt == rail->attempt &&
                      rail->state == RAIL_UP && rail->lanes[lane].channel == NULL;
    if (is_anew)
        rail->attempt = greeting->attempt;
    if (is_further || (is_anew && rail->state == RAIL_DOWN)) {
        rail_accept(rail, lane, arrival);
        return;
    }
    arrival->transport->reject(arrival);
    /* The caller noticed first. Its next attempt will find the rail free. */
    if (is_anew && rail->state != RAIL_CLOSING)
        rail_fail(rail->lanes, &(struct error){ -ECONNRESET, "the peer has given it up" });
}

static void start_counting(struct lane *lane)
{
    const struct link *link = lane->rail->link;
    const struct channel *channel = lane->channel;
    if (link->stats == NULL || lane->rail->state != RAIL_UP || !lane->is_open)
        return;
    const struct traffic_name name = {
        .stream = link->hello.stream,
        .receiver = link->hello.name,
        .local = channel->local.host,
        .remote = channel->peer.host,
        .device = channel->device,
        .port = channel->port,
        .number = (unsigned)(lane - lane->rail->lanes),
    };
    struct traffic *wire = stats_open_traffic(link->stats, &name);
    lane->wire = wire != NULL ? wire : &lane->uncounted;
}

void rail_expose(struct rail *rail)
{
    struct link *link = rail->link;
    if (rail->state != RAIL_UP)
        return;
    if (link->exports != NULL && rail->view.exports == NULL &&
        !export_view_open(&rail->view, link->exports, rail_channel(rail), &link->flush))
        link_lack_memory(link);
    if (link->is_landing_wanted)
        imports_prepare(&rail->imports, link->landing);
    link_wake(link);
}

void rail_come_up(struct rail *rail)
{
    struct link *link = rail->link;
    move(rail, RAIL_UP);
    rail->up_ns = core_now(link->core);
    start_counting(rail->lanes);
    imports_open(&rail->imports, rail_channel(rail), &link->resume);
    for (unsigned i = 1; link->dials && i < lane_count(rail); i++)
        dial_lane(rail, i);
    if (rail->is_missed)
        report(rail, known_address(rail), DIAG_INFO, "is back", "");
    rail->is_missed = false;
    rail_expose(rail);
}

void rail_close(struct rail *rail)
{
    timer_cancel(rail->link->core, &rail->rest);
    if (rail->state == RAIL_DOWN || rail->state == RAIL_CLOSING)
        return;
    move(rail, RAIL_CLOSING);
    export_view_freeze(&rail->view);
    for (struct lane *lane = rail->lanes; lane < rail->lanes + RAIL_CHANNELS_MAX; lane++) {
        lane->is_open = false;
        if (lane->channel != NULL)
            lane->channel->transport->close(lane->channel);
    }
}

/* A rail may connect and still carry nothing large, as with a wrong MTU. Each try stalls the
 * stream. */
static void shun_if_barren(struct rail *rail)
{
    const struct link *link = rail->link;
    if (rail->carried_bytes >= PROVEN_BYTES) {
        rail->shun_ns = 0;
    } else if (!list_is_empty(&rail->pulls)) {
        rail->shun_ns = max_u64(min_u64(4 * rail->shun_ns, LONGEST_SHUN_NS),
                                FIRST_SHUN_TIMEOUTS * link->conf->peer_timeout_ns);
        rail->shunned_until_ns = core_now(link->core) + rail->shun_ns;
    }
    rail->carried_bytes = 0;
}

void rail_fail(struct lane *lane, const struct error *why)
{
    struct rail *rail = lane->rail;
    struct link *link = rail->link;
    if (link_is_open(link))
        cell_add(&lane->wire->errors, 1);
    if (rail->index == 0) {
        link_on_trouble(link, why);
        return;
    }
    note_missed(rail, known_address(rail), why);
    shun_if_barren(rail);
    bool has_lasted = rail->state == RAIL_UP && core_now(link->core) - rail->up_ns >= SECOND;
    rail->rest_ns = has_lasted ? FIRST_REST_NS : longer_rest_ns(rail);
    rail_close(rail);
}

/* Only now can no hardware still land a pull of this rail's, so another rail may repeat it. */
static void on_drained(struct rail *rail)
{
    struct link *link = rail->link;
    move(rail, RAIL_DOWN);
    export_view_close(&rail->view);
    imports_close(&rail->imports);
    rail->pace = (struct pace){ 0 };
    list_splice(&link->orphans, &rail->pulls);
    task_defer(link->core, &link->resume);
    if (link->dials && link_is_open(link))
        timer_set(link->core, &rail->rest, core_now(link->core) + rail->rest_ns);
    link_on_rail_down(link);
}

static void on_lane_closed(struct channel *channel)
{
    struct lane *lane = lane_of(channel);
    struct rail *rail = lane->rail;
    if (lane->wire != &lane->uncounted)
        stats_close_traffic(lane->wire);
    *lane = (struct lane){ .rail = rail, .wire = &lane->uncounted };
    for (unsigned i = 0; i < RAIL_CHANNELS_MAX; i++)
        if (rail->lanes[i].channel != NULL)
            return;
    on_drained(rail);
}

static void on_lane_open(struct channel *channel)
{
    struct lane *lane = lane_of(channel);
    struct link *link = lane->rail->link;
    lane->is_open = true;
    if (lane != lane->rail->lanes) {
        start_counting(lane);
    } else if (lane->rail->index == 0) {
        link_on_connected(link);
    } else if (!link->dials) {
        link_prove_rail(lane->rail);
        rail_come_up(lane->rail);
    }
}

static void on_lane_room(struct channel *channel)
{
    link_wake(lane_of(channel)->rail->link);
}

static void on_lane_failed(struct channel *channel, const struct error *err)
{
    rail_fail(lane_of(channel), err);
}

static const struct channel_events lane_events = {
    .on_open = on_lane_open,
    .on_message = link_on_message,
    .on_room = on_lane_room,
    .on_pulled = link_on_pulled,
    .on_failed = on_lane_failed,
    .on_closed = on_lane_closed,
    .on_identified = link_on_identified,
};

struct lane *rail_quietest_lane(struct rail *rail)
{
    struct lane *quietest = NULL;
    for (struct lane *lane = rail->lanes; lane < rail->lanes + RAIL_CHANNELS_MAX; lane++)
        if (lane->channel != NULL && !lane->channel->closing &&
            (quietest == NULL || lane->channel->heard_ns < quietest->channel->heard_ns))
            quietest = lane;
    return quietest;
}

uint64_t rail_heard_ns(const struct rail *rail)
{
    uint64_t heard_ns = 0;
    for (const struct lane *lane = rail->lanes; lane < rail->lanes + RAIL_CHANNELS_MAX; lane++)
        if (lane->is_open)
            heard_ns = max_u64(heard_ns, lane->channel->heard_ns);
    return heard_ns;
}

struct rail *rail_create(struct link *link, unsigned index)
{
    struct rail *rail = calloc(1, sizeof(*rail));
    if (rail == NULL)
        return NULL;
    rail->link = link;
    rail->index = (uint8_t)index;
    timer_init(&rail->rest, on_rested);
    list_init(&rail->pulls);
    for (struct lane *lane = rail->lanes; lane < rail->lanes + RAIL_CHANNELS_MAX; lane++)
        *lane = (struct lane){ .rail = rail, .wire = &lane->uncounted };
    return rail;
}

void rail_destroy(struct rail *rail)
{
    ASSERT(rail->state == RAIL_DOWN);
    free(rail);
}
