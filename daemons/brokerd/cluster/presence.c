#include "brokerd/cluster/presence.h"

#include <stdlib.h>

#include "brokerd/cluster/directory_internal.h"
#include "daemon/allocate.h"

#define REST_NS (250 * MILLISECOND)
/* A broker whose link has broken counts as up for this long, while it is dialed again. */
#define DOUBT_NS (500 * MILLISECOND)
#define STATUS_INTERVAL_NS (250 * MILLISECOND)

struct probe {
    struct list node;
    struct presence *presence;
    uint64_t identity;
    char addresses[BROKER_ADDRESSES_BYTES];
    struct rail_plan plan;
    struct link *link;
    bool has_answered;
    bool is_leaving;
    bool is_due; /* without a rest */
    unsigned failures;
    uint64_t dial_ns;
    uint64_t doubt_ns; /* or FOREVER */
};

struct caller {
    struct list node;
    struct presence *presence;
    struct link *link;
};

static struct directory *directory_of(const struct presence *presence)
{
    return presence->broker->setup.directory;
}

static bool is_first(const struct presence *presence)
{
    return directory_of(presence) != NULL && presence->broker->setup.core_index == 0;
}

static bool is_past(struct presence *presence, uint64_t time_ns)
{
    struct core *core = presence->broker->core;
    if (core_now(core) >= time_ns)
        return true;
    if (time_ns != FOREVER &&
        (!list_is_linked(&presence->timer.node) || time_ns < presence->timer.due_ns))
        timer_set(core, &presence->timer, time_ns);
    return false;
}

/* With the lock held. */
static struct member *member_of(const struct probe *probe)
{
    struct member *member = members_find(directory_of(probe->presence), probe->identity);
    return member != NULL && !probe->is_leaving &&
                   strcmp(member->entry.addresses, probe->addresses) == 0
               ? member
               : NULL;
}

static void note_down(struct probe *probe, const struct error *why)
{
    struct directory *directory = directory_of(probe->presence);
    probe->doubt_ns = FOREVER;
    directory_lock(directory);
    struct member *member = member_of(probe);
    if (member != NULL && member->down_ns == FOREVER) {
        if (directory->is_ready)
            diag_print(member->has_answered ? DIAG_WARNING : DIAG_INFO, "broker %s is down: %s",
                       member->name, why->text);
        member->down_ns = core_now(probe->presence->broker->core);
        member->has_answered = false;
        members_sweep(directory);
        directory_note_broker_change(directory);
    }
    directory_unlock(directory);
}

static int on_status(struct link *link, const struct frame *frame, struct error *err)
{
    struct probe *probe = link->owner;
    struct directory *directory = directory_of(probe->presence);
    struct broker_status status;
    if (frame->type != FRAME_PRESENCE || !frame_read(frame, &status, sizeof(status)))
        return frame_unexpected(frame, err);
    probe->has_answered = true;
    probe->doubt_ns = FOREVER;
    directory_lock(directory);
    struct member *member = member_of(probe);
    if (member != NULL) {
        if (!member->has_answered)
            diag_info("broker %s is up", member->name);
        if (!member->has_answered || member->status.has_etcd != status.has_etcd)
            directory_note_broker_change(directory);
        member->has_answered = true;
        member->down_ns = FOREVER;
        member->status = status;
        member->new_primaries = 0;
    }
    directory_unlock(directory);
    return 0;
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
}

/* A link that has failed on one rail says little until the others have been tried. */
static void on_probe_closed(struct link *link, const struct error *why)
{
    struct probe *probe = link->owner;
    uint64_t now_ns = core_now(link->core);
    unsigned rails = rail_plan_count(&probe->plan);
    struct error loss;
    link_explain(link, why, "it", &loss);
    bool has_broken = probe->has_answered && link->ending == ENDING_LOST &&
                      (why->code != -ETIMEDOUT || rails > 1);
    probe->failures += !probe->has_answered || why->code == -ETIMEDOUT;
    probe->link = NULL;
    probe->has_answered = false;
    probe->dial_ns = now_ns;
    if (has_broken) {
        probe->doubt_ns = now_ns + DOUBT_NS;
    } else if (link->ending != ENDING_NEVER_CONNECTED || probe->failures % rails == 0) {
        probe->dial_ns += REST_NS;
        note_down(probe, &loss);
    }
    broker_wake(probe->presence->broker);
}

static int dial(struct probe *probe, struct error *err)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_status,
                                               .on_closed = on_probe_closed };
    const struct broker_context *broker = probe->presence->broker;
    struct directory *directory = broker->setup.directory;
    const struct link_setup setup = { broker->core, &broker->conf->pipeline, &events, probe,
                                      .stats = NULL };
    const struct hello hello = { .role = PEER_BROKER,
                                 .channels = 1,
                                 .shape = conf_shape(&broker->conf->sender_to_broker),
                                 .ticket = { { probe->identity, directory->own.identity } },
                                 .instance = directory->instance,
                                 .stream = "cluster" };
    probe->is_due = false;
    if (directory_plan(directory, probe->identity, &probe->plan, err) < 0)
        return error_code(err);
    probe->link = link_dial(&setup, &probe->plan, probe->failures, &hello);
    if (probe->link == NULL)
        return error_no_memory(err);
    link_limit_wait_for_rail(probe->link, probe->failures % rail_plan_count(&probe->plan), false);
    return 0;
}

static void pump_probe(struct probe *probe)
{
    static const struct error broken = { -ERROR_AWAY, "its link broke, and it does not answer" };
    struct presence *presence = probe->presence;
    struct error err;
    if (probe->is_leaving && probe->link != NULL) {
        link_close(probe->link, NULL);
    } else if (probe->is_leaving) {
        list_remove(&probe->node);
        free(probe);
    } else {
        if (is_past(presence, probe->doubt_ns))
            note_down(probe, &broken);
        if (probe->link == NULL && (probe->is_due || is_past(presence, probe->dial_ns)) &&
            dial(probe, &err) < 0) {
            probe->dial_ns = core_now(presence->broker->core) + REST_NS;
            is_past(presence, probe->dial_ns);
            note_down(probe, &err);
        }
    }
}

static bool has_probe(const struct presence *presence, const struct member *member)
{
    LIST_EACH(probe, &presence->probes, struct probe, node)
        if (member_of(probe) == member)
            return true;
    return false;
}

/* This broker's own key gets a probe while it has other addresses: a twin may be running there.
 * Others are dialed only once this one is ready, since they dial back at once. */
static void follow_members(struct presence *presence)
{
    struct directory *directory = directory_of(presence);
    directory_lock(directory);
    presence->seen_changes = directory->broker_changes;
    LIST_EACH(probe, &presence->probes, struct probe, node) {
        struct member *member = member_of(probe);
        probe->is_leaving = member == NULL || (probe->has_answered && !member->has_answered);
        if (member != NULL && member->has_called) {
            probe->is_due = true;
            member->has_called = false;
        }
    }
    LIST_EACH(member, &directory->members, struct member, node) {
        if (has_probe(presence, member) ||
            (!directory->is_ready && strcmp(member->name, directory->name) != 0) ||
            (member->entry.identity == directory->own.identity &&
             strcmp(member->entry.addresses, directory->own.addresses) == 0))
            continue;
        struct probe *probe = allocate(1, sizeof(*probe));
        probe->presence = presence;
        probe->identity = member->entry.identity;
        probe->doubt_ns = FOREVER;
        memcpy(probe->addresses, member->entry.addresses, sizeof(probe->addresses));
        list_append(&presence->probes, &probe->node);
    }
    directory_unlock(directory);
}

static void tell(const struct presence *presence, struct link *link)
{
    const struct broker_status status = { presence->told_senders, presence->told_has_etcd, { 0 } };
    if (link_is_open(link))
        link_send(link, FRAME_PRESENCE, &status, sizeof(status));
}

static void tell_news(struct presence *presence)
{
    struct directory *directory = directory_of(presence);
    bool has_etcd = directory_check_etcd(directory, &(struct error){ 0 }) == 0;
    uint32_t senders = directory->senders;
    if (has_etcd == presence->told_has_etcd &&
        (senders == presence->told_senders ||
         !is_past(presence, presence->told_ns + STATUS_INTERVAL_NS)))
        return;
    presence->told_has_etcd = has_etcd;
    presence->told_senders = senders;
    presence->told_ns = core_now(presence->broker->core);
    LIST_EACH(caller, &presence->callers, struct caller, node)
        tell(presence, caller->link);
    directory_lock(directory);
    struct member *own = members_find(directory, directory->own.identity);
    if (own != NULL && is_first(presence)) {
        own->status.senders = senders;
        own->new_primaries = 0;
    }
    directory_unlock(directory);
}

static void on_caller_closed(struct link *link, const struct error *why)
{
    struct caller *caller = link->owner;
    broker_wake(caller->presence->broker);
    list_remove(&caller->node);
    free(caller);
}

static void note_caller(struct directory *directory, uint64_t identity)
{
    directory_lock(directory);
    struct member *member = members_find(directory, identity);
    if (member != NULL && !member->has_answered) {
        member->has_called = true;
        directory_note_broker_change(directory);
    }
    directory_unlock(directory);
}

int presence_add_link(struct presence *presence, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_caller_closed };
    struct directory *directory = directory_of(presence);
    if (directory == NULL)
        return error_set(err, -ERROR_AWAY, "the broker there is in no cluster");
    struct caller *caller = allocate(1, sizeof(*caller));
    *caller = (struct caller){ .presence = presence, .link = link };
    link_adopt(link, &events, caller);
    tell_news(presence);
    list_append(&presence->callers, &caller->node);
    if (link->hello.ticket.words[0] != directory->own.identity ||
        id_equal(link->hello.instance, directory->instance))
        return error_set(err, -ERROR_AWAY, "the broker there has another log folder");
    if (!directory->is_ready)
        return error_set(err, -ERROR_AWAY, "it has yet to register in etcd");
    note_caller(directory, link->hello.ticket.words[1]);
    link->stats = NULL;
    link_welcome(link, (struct welcome){ 0 });
    tell(presence, link);
    return 0;
}

void presence_pump(struct presence *presence)
{
    if (directory_of(presence) == NULL)
        return;
    if (is_first(presence) && !presence->broker->is_stopping) {
        registration_pump(&presence->registration);
        if (presence->seen_changes != directory_of(presence)->broker_changes &&
            !presence->broker->is_stopping)
            follow_members(presence);
    }
    LIST_EACH(probe, &presence->probes, struct probe, node)
        pump_probe(probe);
    tell_news(presence);
}

static void on_due(struct timer *timer)
{
    broker_wake(OWNER_OF(timer, struct presence, timer)->broker);
}

void presence_init(struct presence *presence, struct broker_context *broker)
{
    *presence = (struct presence){ .broker = broker };
    list_init(&presence->probes);
    list_init(&presence->callers);
    timer_init(&presence->timer, on_due);
    if (!is_first(presence))
        return;
    directory_of(presence)->watchers = broker->setup.watchers;
    registration_init(&presence->registration, broker);
}

void presence_use_key(struct presence *presence, const struct key *key)
{
    LIST_EACH(probe, &presence->probes, struct probe, node)
        probe->is_leaving |= probe->link != NULL && !key_equal(&probe->link->key, key);
    presence->seen_changes = UINT64_MAX;
}

void presence_stop(struct presence *presence)
{
    if (is_first(presence))
        registration_stop(&presence->registration);
    LIST_EACH(probe, &presence->probes, struct probe, node)
        probe->is_leaving = true;
    LIST_EACH(caller, &presence->callers, struct caller, node)
        broker_dismiss(caller->link);
}

bool presence_is_idle(const struct presence *presence)
{
    return list_is_empty(&presence->probes) && list_is_empty(&presence->callers) &&
           !presence->registration.is_busy;
}

void presence_destroy(struct presence *presence)
{
    timer_cancel(presence->broker->core, &presence->timer);
    if (is_first(presence))
        registration_destroy(&presence->registration);
}
