#include "brokerd/group/member.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "brokerd/group/parking.h"
#include "daemon/allocate.h"

static struct stream_context *stream_of(const struct member *member)
{
    return member->group->groups->stream;
}

static uint64_t link_end_of(const struct run *run)
{
    return run->link_position + (run->end - run->first);
}

static uint64_t bytes_before(const struct run *run, uint64_t link_offset)
{
    return link_offset - min_u64(link_offset, run->link_offset);
}

static void finish_confirmed(struct member *member)
{
    struct group *group = member->group;
    const struct mark confirmed = member->outlet.ack.confirmed;
    counter_add_progress(stream_of(member)->counters, COUNTER_bytes_delivered,
                         confirmed.offset - member->heard.confirmed.offset);
    LIST_EACH(run, &member->leases, struct run, lease) {
        if (run->link_position >= confirmed.position)
            return;
        if (run->is_retry)
            parking_on_finished(group, run->first);
        ledger_finish(&group->ledger, run, confirmed.position - run->link_position,
                      bytes_before(run, confirmed.offset));
    }
}

static void follow_ack(struct member *member)
{
    const struct ack *ack = &member->outlet.ack;
    const struct ack *heard = &member->heard;
    uint64_t now_ns = group_now(member->group);
    if (ack->confirmed.position != heard->confirmed.position)
        finish_confirmed(member);
    if (ack->confirmed.position != heard->confirmed.position ||
        ack->member.started != heard->member.started ||
        ack->member.extensions != heard->member.extensions)
        member->moved_ns = now_ns;
    allowance_follow(&member->allowance, ack, now_ns);
    member->has_suspect &= !member_is_waiting(member);
    member->heard = *ack;
}

/*
 * Takes back all that it holds. Those before `started` on its link may be what it failed at. One of
 * them is blamed only if it had no other, and nothing unfinished before it.
 */
static void take_back(struct member *member, uint64_t started)
{
    struct ledger *ledger = &member->group->ledger;
    const struct ack *ack = &member->outlet.ack;
    struct run *run = LIST_FIRST(&member->leases, struct run, lease);
    if (run != NULL && run->link_position < started && run->end == run->first + 1 &&
        link_end_of(run) == member->outlet.pushed.position && !member_is_waiting(member) &&
        max_u64(ack->member.passed, ack->confirmed.position) >= run->link_position)
        ledger_fail(ledger, run, member->join.max_attempts);
    while ((run = LIST_FIRST(&member->leases, struct run, lease)) != NULL) {
        if (run->link_position < started) {
            ledger_split(ledger, run, started - run->link_position, 0);
            run->is_suspect = true;
        }
        ledger_move(ledger, run, RUN_WAITING);
    }
}

static uint64_t expiry_of(const struct member *member)
{
    return list_is_empty(&member->leases) || !link_is_open(member->link)
               ? FOREVER
               : clock_after(member->moved_ns, member->join.lease_timeout_ns);
}

static void expire(struct member *member)
{
    struct stream_context *stream = stream_of(member);
    const struct run *run = LIST_FIRST(&member->leases, struct run, lease);
    struct error why;
    error_format(&why, -ERROR_REJOIN,
                 "a member of group %s at %s has held position %" PRIu64 " for %s without progress "
                 "(receiver.lease_timeout), so what it holds is given out again",
                 member->group->name, address_format(&member->link->peer).text, run->first,
                 format_duration(member->join.lease_timeout_ns).text);
    stream_warning(stream, "%s", why.text);
    stream_tell(stream, member->link, why.text);
    counter_add(stream->counters, COUNTER_leases_expired, 1);
    take_back(member, member->outlet.ack.member.started);
    link_part(member->link, &why);
}

void member_follow(struct member *member)
{
    if (!member->has_started)
        return;
    follow_ack(member);
    if (!link_is_open(member->link))
        return;
    sender_pool_follow(&member->sender_pool, &member->outlet);
    if (group_now(member->group) >= expiry_of(member))
        expire(member);
}

void member_watch_leases(struct member *member)
{
    group_wake_at(member->group, expiry_of(member));
}

/* One that is not leased to it is passed over: it may be from an earlier link. */
static void reject(struct member *member, const struct rejection *rejection)
{
    struct ledger *ledger = &member->group->ledger;
    LIST_EACH(run, &member->leases, struct run, lease) {
        if (rejection->position >= link_end_of(run))
            continue;
        if (rejection->position < run->link_position)
            return;
        uint64_t count = rejection->position - run->link_position;
        ledger_split(ledger, run, count + 1, bytes_before(run, rejection->end_offset));
        if (count > 0)
            ledger_split(ledger, run, count, 0);
        ledger_fail(ledger, count > 0 ? OWNER_OF(run->lease.next, struct run, lease) : run,
                    member->join.max_attempts);
        member->moved_ns = group_now(member->group);
        return;
    }
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct member *member = link->owner;
    struct rejection rejection;
    struct join join;
    stream_wake(stream_of(member));
    if (frame->type == FRAME_JOIN && !member->has_joined &&
        frame_read(frame, &join, sizeof(join)) && join.lease_timeout_ns > 0 &&
        join.max_attempts > 0) {
        member->join = join;
        member->has_joined = true;
        return 0;
    }
    if (frame->type != FRAME_REJECT || !member->has_started ||
        frame->bytes % sizeof(rejection) != 0)
        return frame_unexpected(frame, err);
    follow_ack(member);
    for (size_t at = 0; at < frame->bytes; at += sizeof(rejection)) {
        memcpy(&rejection, frame->body + at, sizeof(rejection));
        reject(member, &rejection);
    }
    return 0;
}

static void report_closed(const struct member *member, const struct link *link,
                          const struct error *why)
{
    struct stream_context *stream = stream_of(member);
    char peer[3 * NAME_BYTES];
    struct error loss;
    text_format(peer, sizeof(peer), "a member of group %s", member->group->name);
    if (stream->broker->is_stopping || (link->ending == ENDING_BY_US && why->code == -ERROR_REJOIN))
        return;
    if (outlet_is_finished(&member->outlet) || member->outlet.ack.member.is_leaving) {
        stream_info(stream, "%s at %s has left", peer, address_format(&link->peer).text);
        return;
    }
    link_explain(link, why, peer, &loss);
    if (link->ending == ENDING_BY_US)
        error_format_prefix(&loss, "sent %s away", peer);
    counter_add(stream->counters, COUNTER_links_lost, 1);
    if (waiters_note(&stream->broker->waiters, link))
        stream_warning(stream, "%s", loss.text);
}

/* A member that was lost may have begun on anything. One that the broker sent away is not to blame.
 */
static void on_closed(struct link *link, const struct error *why)
{
    struct member *member = link->owner;
    struct groups *groups = member->group->groups;
    const struct member_progress *progress = &member->outlet.ack.member;
    member->link = NULL;
    pinning_remove(&groups->queue->pinning, &member->pin);
    counter_subtract(groups->stream->counters, COUNTER_links, 1);
    member_follow(member);
    take_back(member, link->ending == ENDING_BY_US ? 0
                      : progress->is_leaving       ? progress->started
                                                   : UINT64_MAX);
    report_closed(member, link, why);
    stream_wake(groups->stream);
}

void member_add(struct group *group, struct link *link)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    struct groups *groups = group->groups;
    struct member *member = allocate(1, sizeof(*member));
    member->group = group;
    member->link = link;
    member->allowance = ALLOWANCE_AT_FIRST;
    list_init(&member->leases);
    list_append(&group->members, &member->node);
    groups->member_count++;
    pinning_add(&groups->queue->pinning, &member->pin, link);
    link_adopt(link, &events, member);
    link_welcome(link, store_welcome(groups->store));
    counter_add(groups->stream->counters, COUNTER_links, 1);
    if (!waiters_include(&groups->stream->broker->waiters, link))
        stream_info(groups->stream, "a member of group %s attached from %s", group->name,
                    address_format(&link->peer).text);
}

void member_destroy(struct member *member)
{
    if (member->has_started)
        outlet_destroy(&member->outlet);
    sender_pool_drop(&member->sender_pool);
    pool_empty(&member->offers);
    stream_refund(stream_of(member), member->charged_bytes);
    member->group->groups->member_count--;
    list_remove(&member->node);
    free(member);
}

static void on_offered(struct outlet *outlet, struct offer *offer)
{
    const struct queue *queue = OWNER_OF(outlet, struct member, outlet)->group->groups->queue;
    const struct stamp *stamp = stamps_find(&queue->stamps, batch_position(&offer->batch, 0));
    offer->born_ns = stamp != NULL ? stamp->born_ns : 0;
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    struct lease_offer *slot = OWNER_OF(offer, struct lease_offer, offer);
    batch_drop_extents(&offer->batch);
    list_remove(&slot->node);
    buffer_drop(slot->buffer);
}

static int take_memory(struct member *member, struct error *err)
{
    const struct source *source = &member->group->source;
    struct stream_context *stream = stream_of(member);
    const struct pool_layout layout = {
        .tag_bytes =
            sizeof(struct lease_offer) + member->shape.batch_messages * sizeof(struct message),
    };
    uint64_t bytes = pool_cost(layout, member->shape.window);
    const struct memory_need need = { bytes + source->charged_bytes,
                                      pinning_cost(member->link, source->charged_bytes) };
    pool_init(&member->offers, stream->core, layout);
    member->pin.own_bytes = source->charged_bytes;
    member->pin.has_queue_pool = source->sizing.buffers > 0;
    if (stream_charge(stream, bytes, "the member", err) < 0)
        return stream_judge_shortage(stream, need, "the member", err);
    member->charged_bytes = bytes;
    if (pool_grow(&member->offers, member->shape.window, err) < 0 ||
        queue_want_buffers(source->queue, 0, err) < 0)
        return stream_judge_shortage(stream, need, "the member", err);
    return 0;
}

int member_start(struct member *member, uint64_t total_bytes, struct error *err)
{
    static const struct outlet_events events = { on_offered, on_released, on_released };
    struct group *group = member->group;
    struct stream_context *stream = stream_of(member);
    const struct store_status *status = &group->groups->store->status;
    const struct hello *hello = &member->link->hello;
    member->shape = sizing_make(status->shape, hello->shape, total_bytes).shape;
    if (take_memory(member, err) < 0)
        return error_code(err);
    if (member->join.broadcasts_from == NO_BROADCAST)
        member->join.broadcasts_from = group->ledger.next.position;
    member->untold_gaps_from = group->gaps_from;
    const struct start start = {
        .stream = status->id,
        .mark = id_is_zero(hello->stream_id) ? (struct mark){ 0 } : hello->mark,
        .shape = member->shape,
        .content = status->content,
        .broadcasts_from = member->join.broadcasts_from,
        .gaps_from = group->gaps_from,
    };
    outlet_init(&member->outlet, &(struct outlet_setup){
                                     .core = stream->core,
                                     .events = &events,
                                     .wake = &stream->pump,
                                     .counters = stream->counters,
                                     .mode = hello_mode(hello),
                                     .leases = true,
                                     .extents_max = member->shape.window * BATCH_EXTENTS_MAX,
                                     .start = start.mark,
                                 });
    member->heard = member->outlet.ack;
    member->has_started = true;
    link_send(member->link, FRAME_START, &start, sizeof(start));
    outlet_attach(&member->outlet, member->link, true);
    outlet_prepare(&member->outlet, member->pin.has_queue_pool
                                        ? &group->source.queue->pool
                                        : &group->source.fetcher.reader.pool);
    return 0;
}
