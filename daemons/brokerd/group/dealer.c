#include "brokerd/group/dealer.h"

#include "brokerd/group/member.h"

/* One turn of the dealer. */
struct deal {
    struct group *group;
    struct source *source;
    struct ledger *ledger;
    bool may_reread;
    uint64_t *budget;
};

/* A mapped payload may have to be copied first, for a member that cannot be given its pool. */
static bool is_within_reach(const struct deal *deal, struct member *member,
                            const struct slicer *slicer)
{
    if (slicer->live == NULL || slicer->live->intake.mapped == NULL)
        return true;
    return sender_pool_admit(&member->sender_pool, &member->outlet, &slicer->live->intake) ||
           queue_copy_mapped(deal->source->queue, slicer->live, deal->budget);
}

static struct lease_offer *begin_offer(struct member *member)
{
    struct buffer *buffer = pool_take(&member->offers);
    struct lease_offer *slot = pool_tag(buffer);
    slot->buffer = buffer;
    slot->offer.may_map = false;
    list_init(&slot->node);
    batch_reset(&slot->offer.batch, slot->table);
    return slot;
}

static void push(struct member *member, struct lease_offer *slot, uint64_t position)
{
    struct outlet *outlet = &member->outlet;
    struct batch *batch = &slot->offer.batch;
    batch_set_mark(batch, outlet->pushed);
    batch->position_shift = position - batch->mark.position;
    allowance_spend(&member->allowance, outlet, batch);
    outlet_push(outlet, &slot->offer);
    member->sender_pool.until_position = outlet->pushed.position;
}

static void lease(struct member *member, struct lease_offer *slot, struct run *run)
{
    if (list_is_empty(&member->leases))
        member->moved_ns = group_now(member->group);
    ledger_move(&member->group->ledger, run, RUN_LEASED);
    list_append(&member->leases, &run->lease);
    run->link_position = member->outlet.pushed.position;
    run->link_offset = member->outlet.pushed.offset;
    member->has_suspect = run->is_suspect;
    push(member, slot, run->first);
}

static bool give_broadcast(const struct deal *deal, struct member *member,
                           const struct aside *aside)
{
    struct slicer room;
    struct slicer *slicer = source_copy(deal->source, aside, &room);
    if (slicer == NULL)
        return false;
    struct lease_offer *slot = begin_offer(member);
    slicer_take(slicer, &slot->offer.batch, 1, &member->shape);
    slot->offer.batch.is_broadcast = true;
    member->join.last_broadcast = aside->position;
    member->join.broadcasts_from = max_u64(member->join.broadcasts_from, aside->position + 1);
    push(member, slot, aside->position);
    return true;
}

/* The broadcast that a member needs ahead of the message at a position, or NULL. */
static const struct aside *missing_broadcast(const struct member *member, uint64_t position)
{
    const struct aside *aside = aside_index_in_force(group_asides(member->group), position);
    return aside != NULL && aside->position != member->join.last_broadcast ? aside : NULL;
}

static bool give_again(const struct deal *deal, struct member *member, struct run *run,
                       uint64_t count)
{
    const struct aside *broadcast = missing_broadcast(member, run->first);
    struct slicer room;
    struct slicer *slicer = NULL;
    if (broadcast != NULL)
        return give_broadcast(deal, member, broadcast);
    if (run->is_retry) {
        const struct aside aside = aside_make(ASIDE_RETRIED, run->first, deal->group->name);
        slicer = source_copy(deal->source, &aside, &room);
    } else if (deal->may_reread) {
        slicer = source_again(deal->source, run->first, run->address, deal->budget);
    }
    if (slicer == NULL)
        return false;
    struct lease_offer *slot = begin_offer(member);
    const struct batch *batch = &slot->offer.batch;
    run->offset = slicer->offset;
    run->address = slicer->address;
    slicer_take(slicer, &slot->offer.batch,
                min_u64(run->is_suspect ? 1 : count, run->end - run->first), &member->shape);
    ledger_split(deal->ledger, run, batch->count, batch->bytes);
    counter_add(deal->group->groups->stream->counters, COUNTER_messages_redelivered, batch->count);
    lease(member, slot, run);
    return true;
}

/* How many of the next `count` new messages come before a broadcast, or one that lies aside. */
static uint64_t count_before_aside(const struct deal *deal, uint64_t count)
{
    const struct aside_index *asides = group_asides(deal->group);
    const char *const owners[] = { "", deal->group->name };
    uint64_t next = deal->ledger->next.position;
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        const struct aside *aside =
            aside_index_next(asides, (struct span){ next, next + count }, owners[i]);
        count = aside != NULL ? aside->position - next : count;
    }
    return count;
}

static void take_new(const struct deal *deal, struct slicer *front, struct batch *into,
                     uint64_t count, const struct shape *shape)
{
    slicer_take(front, into, count, shape);
    deal->ledger->next = (struct mark){ slicer_position(front), front->offset, 0 };
    deal->ledger->changes++;
    source_follow_front(deal->source);
}

/* The next new message that is neither a broadcast nor parked, or NULL. */
static struct slicer *find_new(const struct deal *deal)
{
    struct slicer *front = NULL;
    while ((front = source_front(deal->source, deal->ledger->next, deal->budget)) != NULL &&
           count_before_aside(deal, 1) == 0)
        take_new(deal, front, NULL, 1, NULL);
    return front;
}

static bool may_gather(const struct member *member, const struct batch *batch,
                       const struct slicer *front)
{
    return front->index == 0 && batch->has_envelopes == front->batch->has_envelopes &&
           (batch->time_ns == front->batch->time_ns || !member->link->hello.wants_times) &&
           batch->extent_count + front->batch->extent_count <= BATCH_EXTENTS_MAX &&
           front->batch->table[0].bytes <= member->shape.batch_bytes - batch->bytes;
}

static bool give_new(const struct deal *deal, struct member *member, struct slicer *front,
                     uint64_t count)
{
    const struct mark start = deal->ledger->next;
    const struct log_address address = front->address;
    const struct aside *broadcast = missing_broadcast(member, start.position);
    if (broadcast != NULL)
        return give_broadcast(deal, member, broadcast);
    if (!is_within_reach(deal, member, front))
        return false;
    struct lease_offer *slot = begin_offer(member);
    struct batch *batch = &slot->offer.batch;
    slot->offer.may_map = front->live != NULL && front->live->intake.mapped != NULL;
    count = count_before_aside(deal, min_u64(count, member->shape.batch_messages));
    do
        take_new(deal, front, batch, count - batch->count, &member->shape);
    while (batch->count < count &&
           (front = source_front(deal->source, deal->ledger->next, deal->budget)) != NULL &&
           may_gather(member, batch, front) && is_within_reach(deal, member, front));
    struct run *run =
        ledger_add(deal->ledger, start.position, deal->ledger->next.position, start.offset);
    run->address = address;
    list_append(&deal->group->unpulled, &slot->node);
    lease(member, slot, run);
    return true;
}

/* A member that has not asked for anything since it joined may be hung. */
static uint64_t room_of(const struct deal *deal, const struct member *member)
{
    const struct outlet *outlet = &member->outlet;
    if (!member_is_served(member) || outlet->is_ending || outlet->ack.member.is_leaving ||
        !outlet_has_credit(outlet) || member->offers.spare_count == 0 || member->has_suspect ||
        member->shape.message_bytes < deal->source->shape.message_bytes ||
        (outlet->push_count == 0 && !member_is_waiting(member)))
        return 0;
    return allowance_room(&member->allowance, outlet);
}

/* Returns whether it has made an offer. */
static bool serve(const struct deal *deal, struct member *member)
{
    uint64_t count = room_of(deal, member);
    if (count == 0)
        return false;
    struct run *run = ledger_first(deal->ledger, RUN_WAITING);
    struct slicer *front = run == NULL ? find_new(deal) : NULL;
    const struct aside *owed = aside_index_next(
        group_asides(deal->group),
        (struct span){ member->join.broadcasts_from, deal->ledger->next.position }, "");
    if (owed != NULL)
        return give_broadcast(deal, member, owed);
    if (run != NULL)
        return (!run->is_suspect || member_is_waiting(member)) &&
               give_again(deal, member, run, count);
    return front != NULL && ledger_run_count(deal->ledger) < RUNS_MAX &&
           give_new(deal, member, front, count);
}

/* Whoever is served goes to the back. Returns whether anything has moved. */
static bool serve_each(const struct deal *deal, bool only_waiting)
{
    struct list served;
    uint64_t next = deal->ledger->next.position;
    list_init(&served);
    LIST_EACH(member, &deal->group->members, struct member, node) {
        if ((!only_waiting || member_is_waiting(member)) && serve(deal, member)) {
            list_remove(&member->node);
            list_append(&served, &member->node);
        }
    }
    bool has_moved = !list_is_empty(&served) || deal->ledger->next.position != next;
    list_splice(&deal->group->members, &served);
    return has_moved;
}

/* Those that wait go first, so that no message queues behind a busy member while one is idle. */
void dealer_pump(struct group *group, bool may_reread, uint64_t *budget)
{
    const struct deal deal = { group, &group->source, &group->ledger, may_reread, budget };
    serve_each(&deal, true);
    while (serve_each(&deal, false))
        continue;
}
