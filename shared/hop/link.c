/* This file makes a link, opens its rails, keeps its deadlines and ends it. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/state.h"
#include "base/units.h"
#include "hop/link_internal.h"

#define HEARTBEATS_PER_TIMEOUT 4
#define SHORTEST_HEARTBEAT_NS (10 * MILLISECOND)
/* With several rails, heartbeats come as for this timeout, so that a dead one soon stands out. */
#define RAILS_TIMEOUT_NS (800 * MILLISECOND)
/* How long a link that has failed waits for its peer to hear why. */
#define REFUSAL_TIMEOUT_NS SECOND

_Static_assert(PULLS_MAX <= CHANNEL_PULLS_MAX, "one channel may get every pull");

#define ENDINGS (TO(LINK_PARTING) | TO(LINK_CLOSING))

static const struct state_def states[] = {
    [LINK_DIALING] = { "dialing", TO(LINK_HELLO) | TO(LINK_CLOSING) },
    [LINK_HELLO] = { "hello", TO(LINK_PROVING) | TO(LINK_DECIDING) | TO(LINK_OPEN) | ENDINGS },
    [LINK_PROVING] = { "proving", TO(LINK_DECIDING) | ENDINGS },
    [LINK_DECIDING] = { "deciding", TO(LINK_OPEN) | ENDINGS },
    [LINK_OPEN] = { "open", ENDINGS },
    [LINK_PARTING] = { "parting", TO(LINK_CLOSING) },
    [LINK_CLOSING] = { "closing", 0 },
};

void link_move(struct link *link, enum link_state next)
{
    state_check_move(states, link->state, next);
    link->state = next;
}

static uint64_t silent_at(const struct link *link, const struct lane *lane)
{
    return lane == NULL ? FOREVER : lane->channel->heard_ns + link->conf->peer_timeout_ns;
}

static void arm(struct link *link)
{
    uint64_t due_ns = min_u64(link->deadline_ns, link->next_heartbeat_ns);
    due_ns = min_u64(due_ns, link->answer_due_ns);
    for (unsigned i = 0; i < link->rail_count; i++)
        due_ns = min_u64(due_ns, silent_at(link, rail_quietest_lane(link->rails[i])));
    timer_set(link->core, &link->timer, due_ns);
}

static void set_deadline(struct link *link, uint64_t delay_ns)
{
    link->deadline_ns = clock_after(core_now(link->core), delay_ns);
    arm(link);
}

/* The timeout that the peer is told, and which it sends heartbeats for. */
static uint64_t told_timeout_ns(const struct link *link)
{
    return min_u64(link->conf->peer_timeout_ns, link->hello.rails > 1 ? RAILS_TIMEOUT_NS : FOREVER);
}

/* The peer's timeout may be shorter than ours. */
static void beat_for(struct link *link, uint64_t timeout_ns)
{
    link->heartbeat_ns = max_u64(
        min_u64(timeout_ns, told_timeout_ns(link)) / HEARTBEATS_PER_TIMEOUT, SHORTEST_HEARTBEAT_NS);
    link->next_heartbeat_ns = core_now(link->core) + link->heartbeat_ns;
}

static void finish(struct link *link)
{
    list_remove(&link->node);
    if (link->flow != NULL)
        link->flow->on_closed(link->flow);
    link->events->on_closed(link, &link->why);
    task_cancel(&link->flush);
    task_cancel(&link->resume);
    task_cancel(&link->give_up);
    for (unsigned i = 0; i < link->rail_count; i++)
        rail_destroy(link->rails[i]);
    free(link);
}

/* Its end comes by the timer, and so never from inside its owner's call. */
void link_on_rail_down(struct link *link)
{
    for (unsigned i = 0; i < link->rail_count; i++)
        if (link->rails[i]->state != RAIL_DOWN)
            return;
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
    for (unsigned i = 0; i < link->rail_count; i++)
        rail_close(link->rails[i]);
}

static void give_up(struct task *task)
{
    link_close(OWNER_OF(task, struct link, give_up), &(struct error){ -ENOMEM, NO_MEMORY_TEXT });
}

/* It goes ahead of a flush that is waiting, which would send what the link cannot back up. */
void link_lack_memory(struct link *link)
{
    task_defer(link->core, &link->give_up);
    task_cancel(&link->flush);
}

void link_on_trouble(struct link *link, const struct error *cause)
{
    struct error why = *cause;
    if (link->dials && link->state < LINK_OPEN) {
        const struct address *local = rail_plan_local(link->plan, link->first_rail);
        char numbers[HOST_BYTES + 4] = "";
        if (address_is_name(&link->peer))
            text_format(numbers, sizeof(numbers), " (%s)", address_in_numbers(&link->peer).host);
        error_format_prefix(&why, "cannot connect to %s%s%s%s", address_format(&link->peer).text,
                            numbers, local != NULL ? " from the bound address " : "",
                            local != NULL ? local->host : "");
        /* Such as a wrong key on tls: something is there, and has answered. */
        link->ending = why.code == -ERROR_CONFLICT ? ENDING_BY_US : ENDING_NEVER_CONNECTED;
    }
    link_close(link, &why);
}

/* Where there is no room, messages are already waiting, and they will prove that we live. */
static void send_heartbeats(struct link *link, uint64_t now_ns)
{
    link->next_heartbeat_ns = now_ns + link->heartbeat_ns;
    for (unsigned i = 0; i < link->rail_count; i++)
        for (unsigned lane = 0; lane < RAIL_CHANNELS_MAX; lane++)
            link_send_on(&link->rails[i]->lanes[lane], FRAME_HEARTBEAT, "", 0);
    link->tally_is_due = link->untold_bytes > 0;
    link_wake(link);
}

static const struct error *timed_out(const struct link *link, const char *what, struct error *err)
{
    error_format(err, -ETIMEDOUT, "%s for %s (pipeline.peer_timeout)", what,
                 format_duration(link->conf->peer_timeout_ns).text);
    return err;
}

/*
 * A rail is dead once the others have been heard for two and a half heartbeats more. It must also
 * have lagged at the last heartbeat, since a peer that wakes is heard on one rail first. The
 * listener leaves the first rail to the caller, which could not tell once the others had closed.
 */
static void fail_dead_rails(struct link *link)
{
    static const struct error dead = { -ENETDOWN, "it is silent while another rail answers" };
    const uint64_t beat_ns = RAILS_TIMEOUT_NS / HEARTBEATS_PER_TIMEOUT;
    uint64_t newest_ns = 0;
    for (unsigned i = 0; i < link->rail_count; i++)
        newest_ns = max_u64(newest_ns, rail_heard_ns(link->rails[i]));
    for (unsigned i = 0; i < link->rail_count; i++) {
        struct rail *rail = link->rails[i];
        uint64_t lag_ns = rail->state == RAIL_UP ? newest_ns - rail_heard_ns(rail) : 0;
        bool was_lagging = rail->is_lagging;
        rail->is_lagging = lag_ns >= beat_ns * 3 / 2;
        if (was_lagging && lag_ns >= beat_ns * 5 / (link->dials || i > 0 ? 2 : 1))
            rail_fail(rail->lanes, &dead);
    }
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
    for (unsigned i = 0; i < link->rail_count; i++) {
        struct lane *lane = rail_quietest_lane(link->rails[i]);
        if (now_ns >= silent_at(link, lane))
            rail_fail(lane, timed_out(link, "the peer was silent", &err));
    }
    if (now_ns >= link->deadline_ns && link->state != LINK_CLOSING)
        link_on_trouble(link, timed_out(link, "the handshake was stuck", &err));
    if (now_ns >= link->answer_due_ns && link->state < LINK_OPEN)
        link_on_trouble(link, &(struct error){ -ETIMEDOUT, "it does not answer" });
    if (now_ns >= link->answer_due_ns)
        link->answer_due_ns = FOREVER;
    if (now_ns >= link->next_heartbeat_ns && link->rail_count > 1 && link_is_open(link))
        fail_dead_rails(link);
    if (link->state == LINK_CLOSING)
        return;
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

void link_on_connected(struct link *link)
{
    if (!link->dials)
        link->peer = link_channel(link)->peer;
    if (link->state == LINK_DIALING)
        link_move(link, LINK_HELLO);
    link->has_asked |= link->dials && !link->key.is_set;
    if (link->waits_once_asked && link->has_asked)
        link->answer_due_ns = FOREVER;
    link_wake(link);
}

static struct link *create(const struct link_setup *setup, const struct transport *transport,
                           enum link_state state)
{
    struct link *link = calloc(1, sizeof(*link));
    if (link == NULL || (link->rails[0] = rail_create(link, 0)) == NULL) {
        free(link);
        return NULL;
    }
    link->rail_count = 1;
    link->core = setup->core;
    link->transport = transport;
    link->conf = setup->conf;
    link->keyring = setup->keyring != NULL ? setup->keyring : setup->conf->keyring;
    link->stats = setup->stats;
    link->state = state;
    link->caller_user = USER_UNKNOWN;
    link->answer_due_ns = FOREVER;
    link_adopt(link, setup->events, setup->owner);
    list_init(&link->node);
    timer_init(&link->timer, on_timer);
    task_init(&link->flush, link_flush);
    task_init(&link->resume, link_resume);
    task_init(&link->give_up, give_up);
    list_init(&link->orphans);
    return link;
}

struct link *link_dial(const struct link_setup *setup, const struct rail_plan *plan, unsigned first,
                       const struct hello *hello)
{
    struct link *link = create(setup, plan->transport, LINK_DIALING);
    if (link == NULL)
        return NULL;
    link->dials = true;
    link->plan = plan;
    link->first_rail = first % rail_plan_count(plan);
    link->peer = *rail_plan_remote(plan, first);
    link->hello = *hello;
    link->skipped_rails = plan->far_rails & ~(1U << link->first_rail);
    const struct spread spread = spread_over(
        rail_plan_count(plan) - (unsigned)__builtin_popcount(link->skipped_rails), hello->channels);
    link->hello.rails = spread.rails;
    link->hello.channels = spread.channels;
    link->hello.peer_timeout_ns = told_timeout_ns(link);
    link->hello.features |= FEATURES_KNOWN;
    link->key = keyring_first(link->keyring);
    link->hello.has_key = link->key.is_set;
    link->greeting = (struct greeting){
        .magic = PROTOCOL_MAGIC,
        .version = PROTOCOL_VERSION,
        .stream_hash = name_hash(hello->stream),
    };
    core_random(link->core, &link->greeting.link, sizeof(link->greeting.link));
    link_send(link, FRAME_HELLO, &link->hello, sizeof(link->hello));
    rail_dial(link->rails[0]);
    beat_for(link, FOREVER);
    set_deadline(link, link->hello.has_key ? link->conf->peer_timeout_ns : FOREVER);
    return link;
}

void link_limit_wait(struct link *link, uint64_t wait_ns, bool waits_once_asked)
{
    if (link->state == LINK_CLOSING)
        return;
    link->answer_due_ns = clock_after(core_now(link->core), wait_ns);
    link->waits_once_asked = waits_once_asked;
    arm(link);
}

bool link_limit_wait_for_rail(struct link *link, unsigned silences, bool waits_once_asked)
{
    bool has_other = silences + 1 < rail_plan_count(link->plan);
    /* A listener that holds the hello of a link with one rail sends no heartbeat that soon. */
    if (has_other)
        link_limit_wait(link, RAILS_TIMEOUT_NS, waits_once_asked || link->hello.rails == 1);
    return has_other;
}

struct link *link_accept(const struct link_setup *setup, struct arrival *arrival)
{
    struct link *link = create(setup, arrival->transport, LINK_HELLO);
    if (link == NULL) {
        arrival->transport->reject(arrival);
        return NULL;
    }
    memcpy(&link->greeting, arrival->greeting, sizeof(link->greeting));
    rail_accept(link->rails[0], 0, arrival);
    beat_for(link, FOREVER);
    set_deadline(link, link->conf->peer_timeout_ns);
    return link;
}

void link_join(struct link *link, struct arrival *arrival, const struct greeting *greeting)
{
    if ((link->state == LINK_OPEN || link->state == LINK_PARTING) &&
        arrival->transport == link->transport && greeting->rail < link->rail_count &&
        link_trusts_greeting(link, greeting))
        rail_join(link->rails[greeting->rail], arrival, greeting);
    else
        arrival->transport->reject(arrival);
}

void link_adopt(struct link *link, const struct link_events *events, void *owner)
{
    link->events = events;
    link->owner = owner;
}

void link_on_introduced(struct link *link)
{
    link_move(link, LINK_DECIDING);
    link->is_introduced = true;
    if (link->dials) {
        link_keep_waiting(link);
        return;
    }
    link->peer_features = link->hello.features;
    beat_for(link, link->hello.peer_timeout_ns);
    arm(link);
    link->events->on_hello(link, &link->hello);
}

void link_keep_waiting(struct link *link)
{
    link->deadline_ns = FOREVER;
}

static void open_rails(struct link *link)
{
    link_move(link, LINK_OPEN);
    link->opened_ns = core_now(link->core);
    if (link->hello.role == PEER_OPERATOR)
        link->stats = NULL;
    rail_come_up(link->rails[0]);
    for (; link->rail_count < link->hello.rails; link->rail_count++) {
        if ((link->rails[link->rail_count] = rail_create(link, link->rail_count)) == NULL) {
            link_lack_memory(link);
            return;
        }
        if (link->dials)
            rail_dial(link->rails[link->rail_count]);
    }
}

void link_welcome(struct link *link, struct welcome welcome)
{
    open_rails(link);
    link_keep_waiting(link);
    welcome.features |= FEATURES_KNOWN;
    welcome.peer_timeout_ns = told_timeout_ns(link);
    link_send(link, FRAME_WELCOME, &welcome, sizeof(welcome));
}

void link_on_welcome(struct link *link, const struct welcome *welcome)
{
    open_rails(link);
    if (link->keyring != NULL)
        link->keyring->was_accepted = true;
    link->peer_features = welcome->features;
    beat_for(link, welcome->peer_timeout_ns);
    arm(link);
    link->events->on_welcome(link, welcome);
}

void link_part(struct link *link, const struct error *why)
{
    if (link->state >= LINK_PARTING)
        return;
    link->ending = ENDING_BY_US;
    if (link->state < LINK_HELLO) {
        link_close(link, why);
        return;
    }
    if (why != NULL)
        link->why = *why;
    link_move(link, LINK_PARTING);
    set_deadline(link, why != NULL ? REFUSAL_TIMEOUT_NS : link->conf->peer_timeout_ns);
    link_wake(link);
}

void link_redirect(struct link *link, const char *addresses)
{
    struct error why;
    if ((link->peer_features & FEATURE_REDIRECTS) == 0) {
        error_format(&why, -ERROR_CONFLICT,
                     "the broker at %s serves this stream, and this client is too old to be "
                     "redirected; upgrade it",
                     addresses);
    } else {
        link_send(link, FRAME_REDIRECT, addresses, strnlen(addresses, sizeof(link->redirect) - 1));
        error_format(&why, -ERROR_REJOIN, "the broker at %s serves this stream", addresses);
    }
    link_part(link, &why);
}

struct peer_text link_caller(const struct link *link)
{
    struct peer_text out;
    text_format(out.text, sizeof(out.text), "%s",
                link->peer.host[0] != '\0' ? address_format(&link->peer).text : "a connection");
    if (link->caller_user != USER_UNKNOWN)
        text_append(out.text, sizeof(out.text), " (user %u)", link->caller_user);
    if (link->is_introduced && link->key.is_set)
        text_append(out.text, sizeof(out.text), " (key %s)", link->key.name);
    return out;
}

static const char *use_of(enum feature feature)
{
    switch (feature) {
    case FEATURE_GAPS:
        return "a gap";
    case FEATURE_ABORT:
        return "an abort";
    case FEATURE_RANGES:
        return "a receiver that starts at a time or has receiver.until";
    case FEATURE_GROUPS:
        return "a group or a broadcast";
    default:
        return "messages with metadata";
    }
}

int link_require(const struct link *link, enum feature feature, const char *peer, struct error *err)
{
    if ((link->peer_features & feature) != 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "it has %s, and %s is too old to know of those; upgrade that", use_of(feature),
                     peer);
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
