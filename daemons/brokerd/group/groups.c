#include "brokerd/group/groups.h"

#include <stdlib.h>

#include "brokerd/group/chores.h"
#include "brokerd/group/dealer.h"
#include "brokerd/group/ending.h"
#include "brokerd/group/member.h"
#include "brokerd/group/parking.h"
#include "brokerd/group/saver.h"
#include "daemon/allocate.h"

static struct member *first_joined(const struct group *group)
{
    LIST_EACH(member, &group->members, struct member, node)
        if (link_is_open(member->link) && member->has_joined)
            return member;
    return NULL;
}

static void set_pins(struct group *group, bool has_queue_pool)
{
    LIST_EACH(member, &group->members, struct member, node) {
        member->pin.has_queue_pool = has_queue_pool && member->has_started;
        member->pin.own_bytes = member->has_started ? group->source.charged_bytes : 0;
    }
}

/* Offers that are on their way are pulled first. */
static void close_source(struct group *group)
{
    struct source *source = &group->source;
    LIST_EACH(member, &group->members, struct member, node)
        if (member->has_started && !outlet_is_empty(&member->outlet))
            return;
    if (!source_is_quiet(source) || group->parking.has_job)
        return;
    LIST_EACH(member, &group->members, struct member, node)
        if (member->has_started)
            source_withdraw_from(source, &member->outlet.exports);
    source_close(source);
    set_pins(group, false);
    pinning_release(&group->groups->queue->pinning);
    stream_wake(group->groups->stream);
}

static int open_source(struct group *group, const struct link *link, uint64_t total_bytes,
                       struct error *err)
{
    struct groups *groups = group->groups;
    const struct feed_sizing sizing =
        sizing_make(groups->store->status.shape, link->hello.shape, total_bytes);
    uint64_t bytes = source_cost(groups->store, &sizing);
    if (source_open(&group->source, groups->queue, sizing, group->ledger.next.position, err) == 0) {
        set_pins(group, false);
        if (queue_want_buffers(groups->queue, 0, err) == 0)
            return 0;
    }
    source_close(&group->source);
    set_pins(group, false);
    return stream_judge_shortage(
        groups->stream, (struct memory_need){ bytes, pinning_cost(link, bytes) }, "the group", err);
}

static void join_queue(struct group *group, const struct upstream *upstream)
{
    struct groups *groups = group->groups;
    struct source *source = &group->source;
    struct error err;
    if (!source->may_join_queue || !groups->queue->is_open || groups->store->status.is_ending ||
        upstream->state < UPSTREAM_OPENING)
        return;
    source->may_join_queue = false;
    set_pins(group, true);
    if (source_join_queue(source, upstream->total_bytes, &err) < 0) {
        set_pins(group, false);
        pinning_release(&groups->queue->pinning);
        stream_warning(groups->stream, "group %s goes on reading the log: %s", group->name,
                       err.text);
        return;
    }
    LIST_EACH(member, &group->members, struct member, node)
        if (member->has_started && link_is_open(member->link))
            outlet_prepare(&member->outlet, &groups->queue->pool);
}

/* One that the stream's messages have outgrown first finishes what it holds. */
static void prepare_member(struct member *member, uint64_t total_bytes)
{
    struct error err;
    if (!link_is_open(member->link) || !member->has_joined)
        return;
    if (!member->has_started && member_start(member, total_bytes, &err) < 0) {
        link_part(member->link, &err);
    } else if (member->shape.message_bytes < member->group->source.shape.message_bytes &&
               !member->outlet.is_ending && list_is_empty(&member->leases) &&
               outlet_is_empty(&member->outlet)) {
        error_format(&err, -ERROR_REJOIN, "the stream's messages have grown");
        link_part(member->link, &err);
    }
}

static void explain_failure(const struct group *group, struct error *err)
{
    const char *stream = group->groups->stream->name;
    uint64_t floor = ledger_floor(&group->ledger).position;
    *err = group->source.error;
    if (err->code == -ESTALE)
        error_format(err, -ESTALE,
                     "retention has deleted position %" PRIu64 ", which group %s has not "
                     "finished; to go on after it, set receiver.from = oldest",
                     floor, group->name);
    if (err->code == -ESTALE || err->code == -EBADMSG)
        text_append(err->text, sizeof(err->text),
                    ". A group takes a new start only after \"weir stream forget %s %s\"", stream,
                    group->name);
    store_judge_read_error(group->groups->store, err);
}

/* Each member still finishes what it holds. The next to come finds a new source. */
static void follow_failure(struct group *group)
{
    struct error err;
    explain_failure(group, &err);
    LIST_EACH(member, &group->members, struct member, node)
        if (link_is_open(member->link) && member->has_started && list_is_empty(&member->leases))
            link_part(member->link, &err);
    LIST_EACH(member, &group->members, struct member, node)
        if (member->has_started)
            return;
    close_source(group);
}

static bool has_source_work(const struct group *group)
{
    return first_joined(group) != NULL ||
           (group->ledger.counts[RUN_PARKING] > 0 && group->parking.due_ns == 0);
}

static void give_out(struct group *group, const struct upstream *upstream)
{
    struct source *source = &group->source;
    const struct lease_offer *unpulled = LIST_FIRST(&group->unpulled, struct lease_offer, node);
    uint64_t budget = SLICE_BYTES;
    join_queue(group, upstream);
    LIST_EACH(member, &group->members, struct member, node)
        prepare_member(member, upstream->total_bytes);
    source_release(source, unpulled != NULL ? batch_position(&unpulled->offer.batch, 0)
                                            : group->ledger.next.position);
    bool is_rereading = parking_pump(group, &budget);
    if (!group->groups->stream->broker->is_stopping)
        dealer_pump(group, !is_rereading, &budget);
    if (group->ledger.counts[RUN_WAITING] + group->ledger.counts[RUN_PARKING] == 0)
        source_stop_rereading(source);
    source_end_turn(source, group->ledger.next);
}

static void serve(struct group *group)
{
    struct groups *groups = group->groups;
    struct source *source = &group->source;
    const struct upstream upstream = groups->events->describe_upstream(groups->owner);
    const struct member *first = first_joined(group);
    bool is_steady = upstream.state != UPSTREAM_CHANGING && !groups->store->is_broken;
    struct error err;
    if (!source->is_open && first != NULL && is_steady && !groups->stream->broker->is_stopping &&
        open_source(group, first->link, upstream.total_bytes, &err) < 0) {
        link_part(first->link, &err);
        stream_wake(groups->stream);
    }
    bool is_usable = source->is_open && is_steady && has_source_work(group) &&
                     shape_equal(source->shape, groups->store->status.shape);
    if (is_usable && source->error.code == 0)
        give_out(group, &upstream);
    else
        parking_pump(group, NULL);
    if (source->error.code != 0)
        follow_failure(group);
    if (source->is_open && (!is_usable || !has_source_work(group)))
        close_source(group);
}

static int check_member(const struct member *member, struct error *err)
{
    const struct store *store = member->group->groups->store;
    const struct id known = member->link->hello.stream_id;
    if (store->is_broken) {
        *err = store->failure;
        return error_code(err);
    }
    if (id_is_zero(known) || !store->terms.serves || id_equal(known, store->status.id))
        return 0;
    return error_set(err, -ESTALE,
                     "the stream that this member was working on is gone; it was deleted or begun "
                     "anew, or the broker has another broker.log_dir");
}

/* A broker that is stopping lets each member finish what it holds. */
static void follow_members(struct group *group)
{
    const struct stream_context *stream = group->groups->stream;
    struct error err;
    LIST_EACH(member, &group->members, struct member, node) {
        member_follow(member);
        if (member->link == NULL)
            member_destroy(member);
        else if (check_member(member, &err) < 0)
            link_part(member->link, &err);
        else if (stream->broker->is_stopping && list_is_empty(&member->leases))
            broker_dismiss(member->link);
        else
            stream_tell_stall(stream, member->link, &member->told_stall);
    }
}

static bool is_unused(const struct group *group)
{
    return list_is_empty(&group->members) && !group->source.is_open && !group->seek.is_running &&
           !group->saver.job.is_running &&
           (group->phase < GROUP_SERVING || (parking_is_done(group) && saver_is_done(group)));
}

static void destroy(struct group *group)
{
    timer_cancel(group->groups->stream->core, &group->timer);
    parking_destroy(&group->parking);
    saver_destroy(&group->saver);
    ledger_destroy(&group->ledger);
    list_remove(&group->node);
    free(group);
}

static void pump(struct group *group)
{
    struct error err;
    follow_members(group);
    const struct member *first = first_joined(group);
    if (group->phase < GROUP_SERVING && first != NULL &&
        saver_load(group, &first->link->hello, &err) < 0) {
        link_part(first->link, &err);
        stream_wake(group->groups->stream);
    }
    if (group->phase == GROUP_SERVING) {
        serve(group);
        saver_pump(group, list_is_empty(&group->members) || group_is_at_end(group));
        group_tell_members(group);
        LIST_EACH(member, &group->members, struct member, node)
            member_watch_leases(member);
    }
    if (is_unused(group))
        destroy(group);
}

void groups_pump(struct groups *groups)
{
    chore_pump(groups);
    LIST_EACH(group, &groups->list, struct group, node)
        pump(group);
}

static void on_timer(struct timer *timer)
{
    stream_wake(OWNER_OF(timer, struct group, timer)->groups->stream);
}

static struct group *find(const struct groups *groups, const char *name)
{
    LIST_EACH(group, &groups->list, struct group, node)
        if (strcmp(group->name, name) == 0)
            return group;
    return NULL;
}

static struct group *create(struct groups *groups, const char *name)
{
    struct group *group = allocate(1, sizeof(*group));
    group->groups = groups;
    text_format(group->name, sizeof(group->name), "%s", name);
    list_init(&group->members);
    list_init(&group->unpulled);
    ledger_init(&group->ledger);
    timer_init(&group->timer, on_timer);
    list_append(&groups->list, &group->node);
    return group;
}

int groups_add_member(struct groups *groups, struct link *link, struct error *err)
{
    const char *name = link->hello.name;
    struct group *group = find(groups, name);
    if (groups->member_count == MEMBERS_MAX)
        return error_set(err, -ERROR_SHORTAGE, "its groups already have %d members", MEMBERS_MAX);
    if (groups->chore.kind == CHORE_FORGET && strcmp(groups->chore.group, name) == 0)
        return error_set(err, -ERROR_AWAY, "an operator is dropping group %s", name);
    member_add(group != NULL ? group : create(groups, name), link);
    return 0;
}

void groups_init(struct groups *groups, struct queue *queue, const struct feed_events *events,
                 void *owner)
{
    *groups = (struct groups){ queue->stream, queue->store, queue, events, .owner = owner };
    list_init(&groups->list);
}

const struct group *groups_find(const struct groups *groups, const char *name)
{
    return find(groups, name);
}

uint32_t groups_count_members(const struct groups *groups, const char *name)
{
    uint32_t count = 0;
    LIST_EACH(group, &groups->list, struct group, node)
        if (name == NULL || strcmp(group->name, name) == 0)
            LIST_EACH(member, &group->members, struct member, node)
                count += link_is_open(member->link);
    return count;
}

uint32_t groups_count_served(const struct groups *groups)
{
    uint32_t count = 0;
    LIST_EACH(group, &groups->list, struct group, node)
        LIST_EACH(member, &group->members, struct member, node)
            count += member_is_served(member);
    return count;
}

void groups_tell(const struct groups *groups, const char *news)
{
    LIST_EACH(group, &groups->list, struct group, node)
        LIST_EACH(member, &group->members, struct member, node)
            stream_tell(groups->stream, member->link, news);
}

bool groups_rest(struct groups *groups)
{
    LIST_EACH(group, &groups->list, struct group, node)
        if (group->source.is_open && source_rest(&group->source))
            return true;
    return false;
}

bool groups_let_go(struct groups *groups)
{
    bool is_clear = true;
    LIST_EACH(group, &groups->list, struct group, node) {
        if (group->source.is_open)
            close_source(group);
        is_clear &= !group->source.is_open;
    }
    return is_clear;
}

bool groups_send_away(struct groups *groups, const struct error *why)
{
    LIST_EACH(group, &groups->list, struct group, node)
        LIST_EACH(member, &group->members, struct member, node)
            if (member->link != NULL)
                link_part(member->link, why);
    return groups_let_go(groups) && groups->member_count == 0;
}
