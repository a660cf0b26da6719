/*
 * Makes hop 2's batches. Whole messages are split off or gathered from borrowed and reloaded
 * batches; no payload is copied, and a short batch goes out rather than wait.
 */
#include "brokerd/feed.h"

struct feed_offer {
    struct buffer *slot;
    struct offer offer;
    struct message table[];
};

/* Where the next messages come from. */
struct source {
    const struct batch *batch;
    struct broker_batch *loan; /* NULL if the batch is the reader's */
};

struct pool_layout feed_offer_layout(const struct shape *shape)
{
    return (struct pool_layout){
        .tag_bytes = sizeof(struct feed_offer) + shape->batch_messages * sizeof(struct message),
    };
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    batch_drop_extents(&offer->batch);
    feed_return_loans(OWNER_OF(outlet, struct feed, outlet), offer->batch.end.position);
    buffer_drop(OWNER_OF(offer, struct feed_offer, offer)->slot);
}

static void on_offered(struct outlet *outlet, struct offer *offer)
{
    const struct stream *stream = OWNER_OF(outlet, struct feed, outlet)->stream;
    const struct stamp *stamp = stamps_find(&stream->route.stamps, offer->batch.mark.position);
    offer->born_ns = stamp != NULL ? stamp->born_ns : 0;
    if (stamp != NULL)
        counter_add(stream->counters, COUNTER_stage_forward_wait_ns,
                    offer->offered_ns - stamp->forwardable_ns);
}

const struct outlet_events feed_outlet_events = { on_offered, on_released, on_released };

/* `position` is that of the next message to be cut. */
static void steer_reader(struct feed *feed, uint64_t position)
{
    struct log_reader *reader = &feed->reader;
    const struct broker_batch *loan = feed_uncut_loan(feed);
    if (reader->log == NULL)
        return;
    if (loan == NULL && feed->has_missed && !reader->is_active)
        log_reader_start(reader, position, feed->knows_where ? &feed->missed_at : NULL);
    else if (loan != NULL && reader->is_active && loan->intake.batch.mark.position <= position)
        log_reader_stop(reader);
    else if (loan != NULL && reader->is_active && loan->state >= BATCH_WRITTEN &&
             loan->state != BATCH_DROPPED)
        log_reader_limit(reader, loan->entry.address);
    log_reader_fetch(reader);
}

static struct source next_source(struct feed *feed, uint64_t position, uint64_t *budget)
{
    struct broker_batch *loan = feed_uncut_loan(feed);
    steer_reader(feed, position);
    if (loan != NULL && loan->intake.batch.mark.position <= position)
        return (struct source){ &loan->intake.batch, loan };
    const struct batch *batch =
        feed->reader.log == NULL ? NULL : log_reader_peek(&feed->reader, budget);
    /* Once the reader has begun on a batch, the live copy is no longer wanted. */
    if (batch != NULL)
        feed->claimed = max_u64(feed->claimed, batch->end.position);
    return (struct source){ batch, NULL };
}

void feed_reset_cut(struct feed *feed)
{
    feed->cut_messages = 0;
    feed->cut_bytes = 0;
    feed->cut_cursor = (struct batch_cursor){ 0 };
}

static void finish_source(struct feed *feed, struct source source)
{
    feed_reset_cut(feed);
    if (source.loan != NULL)
        feed->loans_cut++;
    else
        log_reader_next(&feed->reader);
}

/* Adds table entries while they fit, and returns their bytes. */
static uint64_t take_messages(struct feed *feed, struct batch *into, const struct batch *from)
{
    const struct shape *shape = &feed->plan.shape;
    uint64_t before = into->bytes;
    while (feed->cut_messages < from->count && into->count < shape->batch_messages &&
           from->table[feed->cut_messages].bytes <= shape->batch_bytes - into->bytes) {
        into->bytes += from->table[feed->cut_messages].bytes;
        into->table[into->count++] = from->table[feed->cut_messages++];
    }
    return into->bytes - before;
}

static void take_payload(struct feed *feed, struct offer *offer, struct source source,
                         uint64_t bytes)
{
    if (offer->from_sender) {
        struct locator locator = source.loan->intake.locators[0];
        locator.offset += feed->cut_bytes;
        locator.bytes = bytes;
        offer->locators[offer->locator_count++] = locator;
        feed->cut_bytes += bytes;
        return;
    }
    while (bytes > 0) {
        struct extent piece = batch_step(source.batch, &feed->cut_cursor, bytes);
        batch_add_extent(&offer->batch, piece.buffer, piece.offset, piece.bytes);
        bytes -= piece.bytes;
    }
}

/* Returns whether it used up the source, so that the next may add more. */
static bool take_from(struct feed *feed, struct offer *offer, struct source source)
{
    bool from_sender = source.loan != NULL && stream_passes_through(feed->stream);
    if ((offer->batch.count > 0 && offer->from_sender != from_sender) ||
        offer->locator_count + offer->batch.extent_count + source.batch->extent_count >
            BATCH_EXTENTS_MAX)
        return false;
    offer->from_sender = from_sender;
    uint64_t bytes = take_messages(feed, &offer->batch, source.batch);
    if (bytes > 0)
        take_payload(feed, offer, source, bytes);
    if (feed->cut_messages < source.batch->count)
        return false;
    finish_source(feed, source);
    return true;
}

int feed_refuse_mark(const struct feed *feed, struct error *err)
{
    return error_set(err, -EBADMSG,
                     "what this receiver has before %s is not what the stream has: it got ahead of "
                     "a broker that then lost those messages; start it again to go on from its "
                     "cursor, or set receiver.from",
                     format_mark(feed->outlet.pushed).text);
}

/* A receiver may start anywhere in the first batch, and its mark is compared there. */
static int enter_source(struct feed *feed, struct source source, struct error *err)
{
    const struct batch *batch = source.batch;
    const struct mark *start = &feed->outlet.pushed;
    if (!mark_equal(batch_mark_at(batch, start->position), *start))
        return feed_refuse_mark(feed, err);
    feed->is_verified = true;
    feed->cut_messages = (uint32_t)(start->position - batch->mark.position);
    feed->cut_bytes = start->offset - batch->mark.offset;
    for (uint64_t left = batch->extent_count > 0 ? feed->cut_bytes : 0; left > 0;)
        left -= batch_step(batch, &feed->cut_cursor, left).bytes;
    return 0;
}

static int fill_offer(struct feed *feed, struct offer *offer, uint64_t *budget, struct error *err)
{
    for (;;) {
        uint64_t position = feed->outlet.pushed.position + offer->batch.count;
        struct source source = next_source(feed, position, budget);
        if (source.batch == NULL)
            return 0;
        if (offer->batch.count == 0 && feed->cut_messages == 0 &&
            enter_source(feed, source, err) < 0)
            return error_code(err);
        if (source.batch->mark.position + feed->cut_messages != position)
            return error_set(err, -EBADMSG,
                             "the log goes on at position %" PRIu64 " where %" PRIu64 " was due",
                             source.batch->mark.position, position);
        if (!take_from(feed, offer, source))
            return 0;
    }
}

int feed_cut(struct feed *feed, struct error *err)
{
    uint64_t budget = SLICE_BYTES;
    while (outlet_has_credit(&feed->outlet) && feed->offers.spare_count > 0) {
        struct buffer *slot = pool_take(&feed->offers);
        struct feed_offer *made = pool_tag(slot);
        struct offer *offer = &made->offer;
        made->slot = slot;
        offer->locator_count = 0;
        batch_reset(&offer->batch, made->table);
        int status = fill_offer(feed, offer, &budget, err);
        if (status < 0 || offer->batch.count == 0) {
            batch_drop_extents(&offer->batch);
            buffer_drop(slot);
            return status;
        }
        batch_set_mark(&offer->batch, feed->outlet.pushed);
        outlet_push(&feed->outlet, offer);
    }
    steer_reader(feed, feed->outlet.pushed.position);
    return 0;
}
