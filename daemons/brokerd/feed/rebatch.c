#include "brokerd/feed/rebatch.h"

/* The tag of a slot in the pool of offers. */
struct offer_slot {
    struct buffer *buffer;
    struct offer offer;
    struct message table[];
};

static struct pool_layout layout_of(const struct shape *shape)
{
    return (struct pool_layout){
        .tag_bytes = sizeof(struct offer_slot) + shape->batch_messages * sizeof(struct message),
    };
}

uint64_t rebatcher_cost(const struct shape *shape)
{
    return pool_cost(layout_of(shape), shape->window);
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    batch_drop_extents(&offer->batch);
    fetcher_release(OWNER_OF(outlet, struct rebatcher, outlet)->fetcher, offer->batch.end.position);
    buffer_drop(OWNER_OF(offer, struct offer_slot, offer)->buffer);
}

static void on_offered(struct outlet *outlet, struct offer *offer)
{
    const struct queue *queue = OWNER_OF(outlet, struct rebatcher, outlet)->fetcher->queue;
    const struct stamp *stamp = stamps_find(&queue->stamps, offer->batch.mark.position);
    offer->born_ns = stamp != NULL ? stamp->born_ns : 0;
    if (stamp != NULL)
        counter_add(queue->stream->counters, COUNTER_stage_forward_wait_ns,
                    offer->offered_ns - stamp->forwardable_ns);
}

int rebatcher_init(struct rebatcher *rebatcher, struct fetcher *fetcher, struct error *err)
{
    const struct shape *shape = &fetcher->sizing->shape;
    rebatcher->fetcher = fetcher;
    pool_init(&rebatcher->offers, fetcher->queue->stream->core, layout_of(shape));
    return pool_grow(&rebatcher->offers, shape->window, err);
}

void rebatcher_start(struct rebatcher *rebatcher, enum transfer_mode mode, struct mark start)
{
    static const struct outlet_events events = { on_offered, on_released, on_released };
    const struct fetcher *fetcher = rebatcher->fetcher;
    struct stream_context *stream = fetcher->queue->stream;
    outlet_init(&rebatcher->outlet,
                &(struct outlet_setup){
                    .core = stream->core,
                    .events = &events,
                    .wake = &stream->pump,
                    .counters = stream->counters,
                    .mode = mode,
                    .extents_max = fetcher->sizing->shape.window * BATCH_EXTENTS_MAX,
                    .start = start,
                });
}

void rebatcher_destroy(struct rebatcher *rebatcher)
{
    if (rebatcher->outlet.setup.core != NULL)
        outlet_destroy(&rebatcher->outlet);
    sender_pool_drop(&rebatcher->sender_pool);
    pool_empty(&rebatcher->offers);
}

static void forget_progress(struct rebatcher *rebatcher)
{
    rebatcher->used_messages = 0;
    rebatcher->cursor = (struct batch_cursor){ 0 };
}

/* Adds table entries while they fit, and returns their bytes. */
static uint64_t take_messages(struct rebatcher *rebatcher, struct batch *into,
                              const struct batch *from)
{
    const struct shape *shape = &rebatcher->fetcher->sizing->shape;
    uint64_t before = into->bytes;
    uint32_t next = rebatcher->used_messages;
    uint64_t count_max = min_u64(shape->batch_messages,
                                 rebatcher->until_position - rebatcher->outlet.pushed.position);
    while (next < from->count && into->count < count_max &&
           from->table[next].bytes <= shape->batch_bytes - into->bytes) {
        into->bytes += from->table[next].bytes;
        into->table[into->count++] = from->table[next++];
    }
    rebatcher->used_messages = next;
    return into->bytes - before;
}

static bool is_from_sender(const struct rebatcher *rebatcher, struct fetched from)
{
    return from.live != NULL && stream_passes_through(rebatcher->fetcher->queue->stream);
}

static bool is_mapped(struct fetched from)
{
    return from.live != NULL && from.live->intake.mapped != NULL;
}

/* Returns whether the payload lies where this receiver can get it. */
static bool bring_within_reach(struct rebatcher *rebatcher, struct fetched from, uint64_t *budget)
{
    return !is_mapped(from) || is_from_sender(rebatcher, from) ||
           sender_pool_admit(&rebatcher->sender_pool, &rebatcher->outlet, &from.live->intake) ||
           queue_copy_mapped(rebatcher->fetcher->queue, from.live, budget);
}

/* Steps over payload, and adds it to the offer if there is one. */
static void take_payload(struct rebatcher *rebatcher, struct offer *offer, struct fetched from,
                         uint64_t bytes)
{
    while (bytes > 0 && is_from_sender(rebatcher, from)) {
        struct locator piece = locators_step(from.live->intake.locators, &rebatcher->cursor, bytes);
        if (offer != NULL)
            offer->locators[offer->locator_count++] = piece;
        bytes -= piece.bytes;
    }
    while (bytes > 0) {
        struct extent piece = batch_step(from.batch, &rebatcher->cursor, bytes);
        if (offer != NULL)
            batch_add_extent(&offer->batch, piece.buffer, piece.offset, piece.bytes);
        bytes -= piece.bytes;
    }
}

/* Whether an offer that has messages can take those of this batch too. */
static bool may_gather(const struct rebatcher *rebatcher, const struct offer *offer,
                       struct fetched from)
{
    const struct batch *batch = &offer->batch;
    bool from_sender = is_from_sender(rebatcher, from);
    uint32_t pieces = from_sender ? from.live->intake.locator_count : from.batch->extent_count;
    return offer->from_sender == from_sender && batch->has_envelopes == from.batch->has_envelopes &&
           (batch->time_ns == from.batch->time_ns || !rebatcher->outlet.link->hello.wants_times) &&
           offer->locator_count + batch->extent_count + pieces <= BATCH_EXTENTS_MAX;
}

/* Returns whether it used up the batch, so that the next may add more. */
static bool take_from(struct rebatcher *rebatcher, struct offer *offer, struct fetched from)
{
    if (offer->batch.count == 0) {
        offer->from_sender = is_from_sender(rebatcher, from);
        offer->may_map = offer->from_sender ? from.live->intake.may_map : is_mapped(from);
        offer->batch.has_envelopes = from.batch->has_envelopes;
        offer->batch.time_ns = from.batch->time_ns;
    } else if (!may_gather(rebatcher, offer, from)) {
        return false;
    }
    take_payload(rebatcher, offer, from, take_messages(rebatcher, &offer->batch, from.batch));
    if (rebatcher->used_messages < from.batch->count)
        return false;
    forget_progress(rebatcher);
    fetcher_next(rebatcher->fetcher, from);
    return true;
}

int rebatcher_verify(struct rebatcher *rebatcher, struct mark mark, struct error *err)
{
    if (!mark_equal(mark, rebatcher->outlet.pushed))
        return error_set(
            err, -EBADMSG,
            "what this receiver has before %s is not what the stream has: it got ahead of a broker "
            "that then lost those messages; start it again to go on from its cursor, or set "
            "receiver.from",
            format_mark(rebatcher->outlet.pushed).text);
    rebatcher->is_verified = true;
    return 0;
}

/* A receiver may start anywhere in the first batch, and its mark is compared there. */
static int enter(struct rebatcher *rebatcher, struct fetched from, struct error *err)
{
    const struct batch *batch = from.batch;
    const struct mark *start = &rebatcher->outlet.pushed;
    if (rebatcher_verify(rebatcher, batch_mark_at(batch, start->position), err) < 0)
        return error_code(err);
    rebatcher->used_messages = (uint32_t)(start->position - batch->mark.position);
    take_payload(rebatcher, NULL, from, start->offset - batch->mark.offset);
    return 0;
}

/* Gives the error for a batch that this receiver cannot have. */
static int check_batch(const struct rebatcher *rebatcher, const struct batch *batch,
                       struct error *err)
{
    const struct link *link = rebatcher->outlet.link;
    if (rebatcher->until_ns != FOREVER && batch->time_ns == 0)
        return log_refuse_timeless(batch->mark.position, "receiver.until", err);
    return batch->has_envelopes ? link_require(link, FEATURE_ENVELOPES, "this receiver", err) : 0;
}

static int fill_offer(struct rebatcher *rebatcher, struct offer *offer, uint64_t *budget,
                      struct error *err)
{
    for (;;) {
        uint64_t position = rebatcher->outlet.pushed.position + offer->batch.count;
        const struct fetched from = fetcher_peek(rebatcher->fetcher, position, budget);
        if (from.batch == NULL)
            return 0;
        if (offer->batch.count == 0 && rebatcher->used_messages == 0 &&
            enter(rebatcher, from, err) < 0)
            return error_code(err);
        if (from.batch->mark.position + rebatcher->used_messages != position)
            return error_set(err, -EBADMSG,
                             "the log goes on at position %" PRIu64 " where %" PRIu64 " was due",
                             from.batch->mark.position, position);
        if (from.batch->time_ns >= rebatcher->until_ns)
            rebatcher->until_position = position;
        if (position >= rebatcher->until_position)
            return 0;
        /* The receiver still gets all that lies before it. */
        if (check_batch(rebatcher, from.batch, err) < 0)
            return rebatcher->outlet.ack.confirmed.position == position ? error_code(err) : 0;
        if (!bring_within_reach(rebatcher, from, budget) || !take_from(rebatcher, offer, from))
            return 0;
    }
}

int rebatcher_pump(struct rebatcher *rebatcher, struct error *err)
{
    struct outlet *outlet = &rebatcher->outlet;
    uint64_t budget = SLICE_BYTES;
    sender_pool_follow(&rebatcher->sender_pool, outlet);
    while (outlet_has_credit(outlet) && rebatcher->offers.spare_count > 0) {
        struct buffer *buffer = pool_take(&rebatcher->offers);
        struct offer_slot *slot = pool_tag(buffer);
        struct offer *offer = &slot->offer;
        slot->buffer = buffer;
        offer->locator_count = 0;
        batch_reset(&offer->batch, slot->table);
        int status = fill_offer(rebatcher, offer, &budget, err);
        if (status < 0 || offer->batch.count == 0) {
            batch_drop_extents(&offer->batch);
            buffer_drop(buffer);
            return status;
        }
        batch_set_mark(&offer->batch, outlet->pushed);
        outlet_push(outlet, offer);
    }
    fetcher_read_ahead(rebatcher->fetcher, outlet->pushed.position);
    return 0;
}

void rebatcher_skip(struct rebatcher *rebatcher, struct mark to, const struct log_address *record)
{
    forget_progress(rebatcher);
    fetcher_skip(rebatcher->fetcher, rebatcher->outlet.pushed.position, to.position, record);
    outlet_skip(&rebatcher->outlet, to);
}
