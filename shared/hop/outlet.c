#include "hop/outlet.h"

/* Beside one pool that grows: a sender's that is passed on, and a feed's or a group's own. */
#define OTHER_REGIONS_MAX 4
/* The largest batches that transfer_mode = auto puts in their offers. */
#define INLINE_BYTES_MAX (2 * KIB)
#define INLINE_LONE_BYTES_MAX (8 * KIB)

static struct outlet *outlet_of(struct flow *flow)
{
    return OWNER_OF(flow, struct outlet, flow);
}

static bool registers_each(const struct outlet *outlet, const struct offer *offer)
{
    return outlet->setup.mode == MODE_RDMA_DIRECT && !offer->from_sender;
}

/* Inlining saves a round trip and costs two copies. Behind other batches the trip is not felt. */
static bool goes_inline(const struct outlet *outlet, const struct offer *offer)
{
    if (outlet->setup.mode != MODE_AUTO)
        return outlet->setup.mode == MODE_RPC_INLINE;
    bool is_alone = list_is_empty(&outlet->waiting) && list_is_empty(&outlet->offered);
    return offer->batch.bytes <= (is_alone ? INLINE_LONE_BYTES_MAX : INLINE_BYTES_MAX);
}

static void locate(struct outlet *outlet, struct offer *offer)
{
    offer->locator_count = goes_inline(outlet, offer) ? 0 : offer->batch.extent_count;
    for (uint32_t i = 0; i < offer->locator_count; i++) {
        const struct extent *extent = &offer->batch.extents[i];
        const struct region *region = extent->buffer->region;
        uint64_t offset = (uint64_t)(extent_data(extent) - region->base);
        offer->locators[i] = registers_each(outlet, offer)
                                 ? exports_add(&outlet->exports, region, offset, extent->bytes)
                                 : exports_locate(&outlet->exports, region, offset, extent->bytes);
    }
}

void outlet_push(struct outlet *outlet, struct offer *offer)
{
    ASSERT(!outlet->is_ending && mark_equal(offer->batch.mark, outlet->pushed));
    if (!offer->from_sender)
        locate(outlet, offer);
    outlet->pushed = offer->batch.end;
    outlet->push_count++;
    list_append(&outlet->waiting, &offer->node);
    if (outlet->link != NULL)
        link_wake(outlet->link);
}

void outlet_skip(struct outlet *outlet, struct mark mark)
{
    ASSERT(!outlet->is_ending && mark.position >= outlet->pushed.position);
    outlet->pushed = mark;
}

void outlet_end(struct outlet *outlet, bool keeps_open)
{
    if (outlet->is_ending)
        return;
    outlet->is_ending = true;
    outlet->keeps_open = keeps_open;
    if (outlet->link != NULL)
        link_wake(outlet->link);
}

static void count_offer(struct outlet *outlet, const struct offer *offer)
{
    struct counters *counters = outlet->setup.counters;
    if (counter_get(counters, COUNTER_started_at_ns) == 0)
        counter_set(counters, COUNTER_started_at_ns, offer->offered_ns);
    counter_add_progress(counters, COUNTER_bytes_sent, offer->batch.bytes);
    counter_add(counters, COUNTER_messages_sent, offer->batch.count);
    counter_add(counters, COUNTER_batches_sent, 1);
    counter_add(counters, COUNTER_batches_inlined, offer->locator_count == 0);
}

static bool begin_offer(struct outlet *outlet, struct frame_writer *writer)
{
    struct offer *offer = LIST_FIRST(&outlet->waiting, struct offer, node);
    size_t bytes = outlet->setup.leases ? sizeof(struct leased_offer) : sizeof(struct offer_frame);
    if (offer == NULL || outlet->offer_count >= outlet->ack.credit || frame_room(writer) < bytes)
        return false;
    offer->offered_ns = offer->due_ns = core_now(outlet->setup.core);
    if (outlet->setup.events->on_offered != NULL)
        outlet->setup.events->on_offered(outlet, offer);
    const struct offer_frame frame = {
        .mark = offer->batch.mark,
        .bytes = offer->batch.bytes,
        .born_ns = offer->born_ns,
        .count = offer->batch.count,
        .locator_count = (uint16_t)offer->locator_count,
        .from_sender = offer->from_sender,
        .time_ns = offer->batch.time_ns,
        .has_envelopes = offer->batch.has_envelopes,
        .may_map = offer->may_map,
        .is_broadcast = offer->batch.is_broadcast,
        .is_leased = outlet->setup.leases,
    };
    frame_put(writer, FRAME_OFFER,
              &(struct leased_offer){ frame, batch_position(&offer->batch, 0) }, bytes);
    list_remove(&offer->node);
    list_append(&outlet->offered, &offer->node);
    outlet->offer_count++;
    outlet->sending = offer;
    outlet->body_sent = 0;
    outlet->payload_cursor = (struct batch_cursor){ 0 };
    count_offer(outlet, offer);
    return true;
}

/* The next contiguous bytes of the body, at most `limit` of them. None are left at its end. */
static size_t next_body_piece(struct outlet *outlet, size_t limit, const void **data)
{
    const struct offer *offer = outlet->sending;
    uint64_t at = outlet->body_sent;
    uint64_t locator_bytes = offer->locator_count * sizeof(struct locator);
    uint64_t head_bytes = locator_bytes + offer->batch.count * sizeof(struct message);
    if (at < locator_bytes) {
        *data = (const uint8_t *)offer->locators + at;
        return min_u64(limit, locator_bytes - at);
    }
    if (at < head_bytes) {
        *data = (const uint8_t *)offer->batch.table + (at - locator_bytes);
        return min_u64(limit, head_bytes - at);
    }
    struct extent piece = batch_step(&offer->batch, &outlet->payload_cursor, limit);
    *data = extent_data(&piece);
    return piece.bytes;
}

/* Returns whether the body is complete. */
static bool continue_offer(struct outlet *outlet, struct frame_writer *writer)
{
    const struct offer *offer = outlet->sending;
    uint64_t total = offer_body_bytes(offer->locator_count, &offer->batch);
    size_t wanted = min_u64(frame_room(writer), total - outlet->body_sent);
    if (wanted == 0)
        return false;
    for (size_t written = 0, bytes = 0; written < wanted; written += bytes) {
        const void *data = NULL;
        bytes = next_body_piece(outlet, wanted - written, &data);
        memcpy(frame_body(writer) + written, data, bytes);
        outlet->body_sent += bytes;
    }
    frame_commit(writer, FRAME_PART, wanted);
    if (outlet->body_sent < total)
        return false;
    outlet->sent = offer->batch.end;
    outlet->sending = NULL;
    return true;
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    struct outlet *outlet = outlet_of(flow);
    if (!link_is_open(outlet->link))
        return;
    /* The first offer starts the clock, so it waits until the pool is registered. */
    if (outlet->offer_count == 0 && !link_has_announced(outlet->link))
        return;
    while (outlet->sending != NULL || begin_offer(outlet, writer))
        if (!continue_offer(outlet, writer))
            return;
    if (outlet->is_ending && !outlet->end_sent && list_is_empty(&outlet->waiting)) {
        const struct end_frame end = { .mark = outlet->pushed, .keeps_open = outlet->keeps_open };
        outlet->sent = outlet->pushed;
        outlet->end_sent = frame_put(writer, FRAME_END, &end, sizeof(end));
    }
}

static void withdraw(struct outlet *outlet, struct offer *offer)
{
    list_remove(&offer->node);
    for (uint32_t i = 0; registers_each(outlet, offer) && i < offer->locator_count; i++)
        exports_remove(&outlet->exports, offer->locators[i].index);
}

static void release(struct outlet *outlet)
{
    uint64_t now_ns = core_now(outlet->setup.core);
    LIST_EACH(offer, &outlet->offered, struct offer, node) {
        if (outlet->is_paused || offer->batch.end.position > outlet->ack.released)
            break;
        counter_record(outlet->setup.counters, HISTOGRAM_ack_latency_ns, now_ns - offer->due_ns);
        counter_add_progress(outlet->setup.counters, COUNTER_bytes_acknowledged,
                             offer->batch.bytes);
        outlet->released_offset = offer->batch.end.offset;
        withdraw(outlet, offer);
        outlet->setup.events->on_released(outlet, offer);
    }
}

void outlet_pause(struct outlet *outlet, bool paused)
{
    bool resumes = outlet->is_paused && !paused;
    outlet->is_paused = paused;
    if (resumes)
        release(outlet);
}

int outlet_check_copy(const struct outlet *outlet, const struct link *link, struct error *err)
{
    uint64_t position = link->mismatch_position;
    if (link->why.code != -ERROR_MISMATCH)
        return 0;
    LIST_EACH(offer, &outlet->offered, struct offer, node) {
        const struct batch *batch = &offer->batch;
        if (position >= batch->mark.position && position < batch->end.position &&
            !batch_message_is_sound(batch, (uint32_t)(position - batch->mark.position)))
            return error_set(err, -ERROR_REFUSED,
                             "the message at position %" PRIu64 " has changed in the sender's "
                             "memory since it was summed; unless a program has changed what it "
                             "sent, suspect this host's memory",
                             position);
    }
    return 0;
}

static bool is_plausible(const struct outlet *outlet, const struct ack *ack)
{
    const struct ack *last = &outlet->ack;
    const struct mark *sent = &outlet->sent;
    return ack->credit >= last->credit && ack->released >= last->released &&
           ack->released <= sent->position && ack->confirmed.position >= last->confirmed.position &&
           ack->confirmed.position <= sent->position &&
           ack->confirmed.offset >= last->confirmed.offset &&
           ack->confirmed.offset <= sent->offset &&
           (!ack->end_confirmed || (outlet->end_sent && mark_equal(ack->confirmed, *sent) &&
                                    ack->released == sent->position));
}

static int on_frame(struct flow *flow, const struct frame *frame, struct error *err)
{
    struct outlet *outlet = outlet_of(flow);
    struct ack ack;
    if (frame->type != FRAME_ACK || !frame_read(frame, &ack, sizeof(ack)) ||
        !is_plausible(outlet, &ack))
        return frame_unexpected(frame, err);
    outlet->ack = ack;
    release(outlet);
    task_defer(outlet->setup.core, outlet->setup.wake);
    if (!list_is_empty(&outlet->waiting))
        link_wake(outlet->link);
    return 0;
}

static void on_closed(struct flow *flow)
{
    outlet_of(flow)->link = NULL;
}

void outlet_init(struct outlet *outlet, const struct outlet_setup *setup)
{
    *outlet = (struct outlet){
        .flow = { .on_frame = on_frame, .fill = fill, .on_closed = on_closed },
        .setup = *setup,
        .pushed = setup->start,
        .sent = setup->start,
        .ack = { .released = setup->start.position, .confirmed = setup->start },
    };
    list_init(&outlet->waiting);
    list_init(&outlet->offered);
    exports_init(&outlet->exports,
                 setup->mode == MODE_RDMA_DIRECT ? setup->extents_max
                                                 : POOL_REGIONS_MAX + OTHER_REGIONS_MAX,
                 setup->counters);
}

void outlet_destroy(struct outlet *outlet)
{
    ASSERT(outlet->link == NULL);
    list_splice(&outlet->offered, &outlet->waiting);
    LIST_EACH(offer, &outlet->offered, struct offer, node) {
        withdraw(outlet, offer);
        outlet->setup.events->on_returned(outlet, offer);
    }
    exports_destroy(&outlet->exports);
}

void outlet_attach(struct outlet *outlet, struct link *link, bool is_pulled)
{
    outlet->link = link;
    link->flow = &outlet->flow;
    if (outlet->exports.entries == NULL)
        link_lack_memory(link);
    else if (is_pulled)
        link_export(link, &outlet->exports);
    link_wake(link);
}

void outlet_prepare(struct outlet *outlet, const struct pool *pool)
{
    bool is_wanted = outlet->setup.mode == MODE_RDMA_REGISTERED || outlet->setup.mode == MODE_AUTO;
    for (uint32_t i = 0; is_wanted && i < pool->region_count; i++)
        exports_locate(&outlet->exports, pool->regions[i], 0, 0);
}
