/* A feed's life: admission, starting once the stream's shape is known, and the ways to end. */
#include "brokerd/feed.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/units.h"
#include "brokerd/pinning.h"

static int check_agreement(const struct feed *feed, struct error *err)
{
    const struct stream *stream = feed->stream;
    const struct hello *hello = &feed->link->hello;
    if (stream_passes_through(stream) && stream->phase == STREAM_FLOWING &&
        hello->shape.message_bytes != stream->shape.message_bytes)
        return error_set(
            err, -ECONFLICT,
            "the receiver's message_size is %s and the sender's is %s, but passthrough "
            "needs them equal; change broker_to_receiver.message_size",
            format_exact_size(hello->shape.message_bytes).text,
            format_exact_size(stream->shape.message_bytes).text);
    if (hello->verifies && !stream->has_checksums)
        return error_set(
            err, -ECONFLICT,
            "verify_checksums is true for the receiver but false for the sender and the "
            "broker, so there are none to verify; set it alike");
    if (!stream->persists && (stream->route.retired.position > 0 || stream->phase > STREAM_FLOWING))
        return error_set(
            err, -ESTALE,
            "it has begun, and passthrough without persist keeps nothing for a latecomer; "
            "start receivers first, and count them in broker.passthrough_receivers");
    return 0;
}

/* One that is there from the start and holds the sender back can never miss a batch. */
static bool needs_reader(const struct feed *feed)
{
    const struct stream *stream = feed->stream;
    return stream->persists && (feed->lag != LAG_BLOCK || feed->has_missed);
}

static int make_pools(struct feed *feed, struct error *err)
{
    struct stream *stream = feed->stream;
    const struct feed_plan *plan = &feed->plan;
    const struct pool_layout layout = feed_offer_layout(&plan->shape);
    uint64_t bytes = pool_cost(layout, plan->shape.window) +
                     (needs_reader(feed) ? log_reader_cost(&stream->shape, plan->window_bytes) : 0);
    if (stream_charge(stream, bytes, "the receiver", err) < 0)
        return error_code(err);
    feed->charged_bytes = bytes;
    feed->loans = allocate(plan->loans_max, sizeof(struct broker_batch *));
    pool_init(&feed->offers, stream->broker->core, layout);
    if (pool_grow(&feed->offers, plan->shape.window, err) < 0 ||
        (needs_reader(feed) &&
         log_reader_init(&feed->reader, stream->log, plan->window_bytes,
                         feed->link->transport->shares_memory, &stream->pump, err) < 0))
        return error_code(err);
    if (pinning_update(stream, plan->buffers, err) < 0)
        return error_code(err);
    return plan->buffers == 0 ? 0 : route_want_buffers(&stream->route, plan->buffers, err);
}

static void send_start(struct feed *feed)
{
    struct stream *stream = feed->stream;
    struct start start = { .stream = stream->id, .shape = feed->plan.shape };
    if (stream_passes_through(stream) && link_is_open(stream->sender)) {
        core_random(stream->broker->core, &feed->ticket, sizeof(feed->ticket));
        link_send(stream->sender, FRAME_ADMIT, &feed->ticket, sizeof(feed->ticket));
        start.ticket = feed->ticket;
        memcpy(start.source, stream->source, sizeof(start.source));
    }
    link_send(feed->link, FRAME_START, &start, sizeof(start));
}

static int start(struct feed *feed, struct error *err)
{
    static const struct outlet_events events = { .on_released = feed_on_released };
    struct stream *stream = feed->stream;
    const struct hello *hello = &feed->link->hello;
    bool is_live = stream->phase == STREAM_FLOWING && link_is_open(stream->sender);
    enum batch_source source = is_live ? stream->strategy.source : SOURCE_LOG;
    feed->plan = feed_plan_make(stream->shape, hello->shape, source, stream->total_bytes);
    feed->has_missed = source == SOURCE_LOG || stream->route.retired.position > 0;
    feed->missed_at = (struct log_address){ 0 };
    if (check_agreement(feed, err) < 0 || make_pools(feed, err) < 0)
        return error_code(err);

    outlet_init(&feed->outlet, &(struct outlet_setup){
                                   .core = stream->broker->core,
                                   .events = &events,
                                   .wake = &stream->pump,
                                   .counters = stream->counters,
                                   .mode = hello->transfer_mode,
                                   .extents_max = feed->plan.shape.window * BATCH_EXTENTS_MAX,
                               });
    feed->has_started = true;
    send_start(feed);
    outlet_attach(&feed->outlet, feed->link, true);
    if (source != SOURCE_SENDER)
        outlet_prepare(&feed->outlet,
                       source == SOURCE_LOG ? &feed->reader.pool : &stream->route.pool);
    return 0;
}

static int start_when_due(struct feed *feed, struct error *err)
{
    const struct stream *stream = feed->stream;
    if (stream->phase == STREAM_SETTLED && !shape_is_valid(&stream->shape)) {
        *err = stream->failure; /* its log could not be loaded */
        return error_code(err);
    }
    bool awaits_source = stream->phase == STREAM_FLOWING && stream_passes_through(stream) &&
                         stream->source[0] == '\0';
    return stream->phase < STREAM_FLOWING || awaits_source ? 0 : start(feed, err);
}

/* Whether all that a broken stream can still give this receiver has been given. */
static bool is_stranded(const struct feed *feed)
{
    const struct stream *stream = feed->stream;
    const struct outlet *outlet = &feed->outlet;
    if (stream->failure.code == 0 || outlet_is_finished(outlet))
        return false;
    if (stream_passes_through(stream) && stream->sender == NULL &&
        feed->loans_returned < feed->loans_taken)
        return true;
    if (outlet->is_ending || stream->phase != STREAM_SETTLED)
        return false;
    return !stream->persists || (outlet->pushed.position >= stream->log->durable.position &&
                                 outlet->ack.released == outlet->pushed.position);
}

static int serve(struct feed *feed, struct error *err)
{
    struct stream *stream = feed->stream;
    struct outlet *outlet = &feed->outlet;
    struct mark end;
    feed_borrow(feed);
    if (feed_cut(feed, err) < 0)
        return error_code(err);
    /* The receiver still gets all that lies before a damaged place. A torn tail is not one. */
    if (feed->reader.error.code != 0 && outlet->ack.released == outlet->pushed.position &&
        outlet->pushed.position < stream->log->durable.position) {
        *err = feed->reader.error;
        return error_prefix(err, "at position %" PRIu64, outlet->pushed.position);
    }
    if (stream_has_ended(stream, &end) && mark_equal(end, outlet->pushed))
        outlet_end(outlet);
    if (!is_stranded(feed))
        return 0;
    *err = stream->failure;
    return error_code(err);
}

static void destroy(struct feed *feed)
{
    struct stream *stream = feed->stream;
    if (feed->has_started) {
        outlet_destroy(&feed->outlet);
        feed_return_loans(feed, UINT64_MAX);
        route_unwant_buffers(&stream->route, feed->plan.buffers);
    }
    log_reader_destroy(&feed->reader);
    pool_empty(&feed->offers);
    stream_refund(stream, feed->charged_bytes);
    stream->feed_count--;
    list_remove(&feed->node);
    free(feed->loans);
    free(feed);
}

void feed_pump(struct feed *feed)
{
    struct error err;
    counter_add(feed->stream->counters, COUNTER_bytes_delivered,
                feed->outlet.ack.confirmed_offset - feed->counted_offset);
    feed->counted_offset = feed->outlet.ack.confirmed_offset;
    if (feed->link == NULL && log_reader_is_quiet(&feed->reader)) {
        destroy(feed);
        return;
    }
    if (link_is_open(feed->link) && ((!feed->has_started && start_when_due(feed, &err) < 0) ||
                                     (feed->has_started && serve(feed, &err) < 0)))
        link_part(feed->link, &err);
}

bool feed_is_ready(const struct feed *feed)
{
    return link_is_open(feed->link) && feed->outlet.ack.credit > 0;
}

static uint32_t count_served(const struct stream *stream)
{
    uint32_t count = stream->finished_feed_count;
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        count += feed->link != NULL && feed->has_started;
    return count;
}

static void on_lost(struct feed *feed, const struct error *loss)
{
    struct stream *stream = feed->stream;
    counter_add(stream->counters, COUNTER_links_lost, 1);
    if (!stream->persists && stream->route.has_begun && stream->failure.code == 0 &&
        count_served(stream) < stream->broker->conf->broker.passthrough_receivers) {
        stream_fail(stream, loss);
    } else if (!stream->broker->door.is_shut) {
        diag_warning("stream %s: %s", stream->name, loss->text);
        stream_tell(stream, stream->sender, loss);
    }
}

static void on_closed(struct link *link, const struct error *why)
{
    struct feed *feed = link->owner;
    struct stream *stream = feed->stream;
    char peer[2 * NAME_BYTES];
    struct error loss;
    feed->link = NULL;
    pinning_release(stream);
    counter_subtract(stream->counters, COUNTER_links, 1);
    /* This goes out ahead of any ack that no longer waits for the receiver. */
    if (!id_is_zero(feed->ticket) && link_is_open(stream->sender))
        link_send(stream->sender, FRAME_DISMISS, &feed->ticket, sizeof(feed->ticket));
    text_format(peer, sizeof(peer), "receiver %s", feed->name);
    if (outlet_is_finished(&feed->outlet)) {
        stream->finished_feed_count++;
        diag_info("stream %s: %s has all of it", stream->name, peer);
    } else {
        link_explain(link, why, peer, &loss);
        if (link->ending == ENDING_BY_US)
            error_format_prefix(&loss, "sent %s away", peer);
        on_lost(feed, &loss);
    }
    stream_wake(stream);
}

int feed_create(struct stream *stream, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_closed };
    if (stream->feed_count == RECEIVERS_MAX)
        return error_set(err, -EMFILE, "it already has %d receivers", RECEIVERS_MAX);
    LIST_EACH(other, &stream->feeds, struct feed, node)
        if (link_is_open(other->link) && strcmp(other->name, link->hello.name) == 0)
            return error_set(err, -EBUSY,
                             "it already has a receiver named %s; choose another "
                             "receiver.name",
                             other->name);
    struct feed *feed = allocate(1, sizeof(*feed));
    feed->stream = stream;
    feed->link = link;
    feed->lag = link->hello.lag;
    memcpy(feed->name, link->hello.name, sizeof(feed->name));
    list_append(&stream->feeds, &feed->node);
    stream->feed_count++;
    link_adopt(link, &events, feed);
    link_welcome(link, stream_welcome(stream));
    counter_add(stream->counters, COUNTER_links, 1);
    diag_info("stream %s: receiver %s attached from %s, with lag = %s", stream->name, feed->name,
              address_format(&link->peer).text, lag_policy_names[feed->lag]);
    return 0;
}
