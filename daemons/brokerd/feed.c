/* A feed's life: admission, serving, and the ways to end. */
#include "brokerd/feed.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "brokerd/pinning.h"
#include "brokerd/trouble.h"
#include "daemon/allocate.h"

static const struct state_def phases[] = {
    [FEED_WAITING] = { "waiting", TO(FEED_LOCATING) | TO(FEED_GREETING) },
    [FEED_LOCATING] = { "locating", TO(FEED_GREETING) },
    [FEED_GREETING] = { "greeting", TO(FEED_SAVING) },
    [FEED_SAVING] = { "saving", TO(FEED_SERVING) },
    [FEED_SERVING] = { "serving", 0 },
};

void feed_move(struct feed *feed, enum feed_phase next)
{
    state_check_move(phases, feed->phase, next);
    feed->phase = next;
}

const struct feed *feed_find(const struct stream *stream, const char *name)
{
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (feed->link != NULL && strcmp(feed->name, name) == 0)
            return feed;
    return NULL;
}

void feed_ask_to_rejoin(struct feed *feed, const char *why)
{
    struct error err;
    error_format(&err, -ERROR_REJOIN, "%s", why);
    if (feed->link != NULL && feed_is_planned(feed))
        link_part(feed->link, &err);
}

uint64_t feed_spared_position(const struct feed *feed)
{
    bool is_awaited = feed->keeps_cursor &&
                      feed->stream->broker->conf->broker.retention.wait_for_receivers != WAIT_NEVER;
    if (feed->link == NULL || !feed_is_planned(feed) || (feed->lag != LAG_BLOCK && !is_awaited))
        return UINT64_MAX;
    return feed->outlet.ack.confirmed.position;
}

/* Each is told as the receiver comes to it, ahead of the stream's end. */
static int tell_gaps(struct feed *feed, const struct gap_list *gaps, struct error *err)
{
    for (const struct gap *gap = NULL;
         (gap = gap_list_find(gaps, feed->untold_gaps_from)) != NULL &&
         gap->position <= feed->outlet.pushed.position;) {
        if (link_require(feed->link, FEATURE_GAPS, "this receiver", err) < 0)
            return error_code(err);
        link_send(feed->link, FRAME_GAP, gap, sizeof(*gap));
        feed->untold_gaps_from = gap->last_position + 1;
    }
    return 0;
}

static int serve(struct feed *feed, struct error *err)
{
    struct outlet *outlet = &feed->outlet;
    const struct standing standing = stream_standing(feed->stream);
    if (feed->lag == LAG_SKIP)
        feed_skip_ahead(feed);
    feed_borrow(feed);
    if (feed_cut(feed, err) < 0)
        return error_code(err);
    if (feed->lag == LAG_SKIP)
        feed_skip_damage(feed);
    if (standing.gaps->count > 0 && tell_gaps(feed, standing.gaps, err) < 0)
        return error_code(err);
    /* The receiver still gets all that lies before the place that cannot be read. */
    if (feed->reader.error.code != 0 && feed->reader.is_active &&
        outlet->ack.confirmed.position == outlet->pushed.position) {
        *err = feed->reader.error;
        return trouble_judge_disk(err);
    }
    if (!standing.has_ended || outlet->is_ending || outlet->pushed.position < standing.end.position)
        return 0;
    if (!mark_equal(outlet->pushed, standing.end))
        return feed_refuse_mark(feed, err);
    feed->is_verified = true;
    if (standing.abort != NULL) {
        if (link_require(feed->link, FEATURE_ABORT, "this receiver", err) < 0)
            return error_code(err);
        link_send(feed->link, FRAME_ABORT, standing.abort, sizeof(*standing.abort));
    }
    outlet_end(outlet, false);
    return 0;
}

static void announce(struct feed *feed)
{
    if (!feed->is_announced)
        diag_info("stream %s: receiver %s attached from %s, with lag = %s", feed->stream->name,
                  feed->name, address_format(&feed->link->peer).text, lag_policy_names[feed->lag]);
    feed->is_announced = true;
}

static int advance(struct feed *feed, struct error *err)
{
    struct stream *stream = feed->stream;
    if (stream->is_broken) {
        *err = stream->failure;
        return error_code(err);
    }
    stream_tell_stall(stream, feed->link, &feed->told_stall);
    if (!feed_is_planned(feed) && feed_start(feed, err) < 0)
        return error_code(err);
    if (!feed_is_planned(feed))
        return 0;
    announce(feed);
    feed_join_route(feed);
    if (feed->phase < FEED_SERVING && feed_open_cursor(feed, err) < 0)
        return error_code(err);
    if (feed->phase == FEED_SERVING)
        return serve(feed, err);
    feed_borrow(feed);
    return 0;
}

static void destroy(struct feed *feed)
{
    struct stream *stream = feed->stream;
    if (feed_is_planned(feed)) {
        outlet_destroy(&feed->outlet);
        feed_return_loans(feed, UINT64_MAX);
    }
    route_unwant_buffers(&stream->route, feed->plan.buffers);
    log_reader_destroy(&feed->reader);
    pool_empty(&feed->offers);
    stream_refund(stream, feed->charged_bytes);
    stream->feed_count--;
    list_remove(&feed->node);
    free(feed->loans);
    free(feed);
}

static void count_delivered(struct feed *feed)
{
    uint64_t offset = feed->outlet.ack.confirmed.offset;
    /* What a viewer has skipped was counted ahead. */
    if (offset > feed->counted_offset) {
        counter_add_progress(feed->stream->counters, COUNTER_bytes_delivered,
                             offset - feed->counted_offset);
        feed->counted_offset = offset;
    }
}

void feed_pump(struct feed *feed)
{
    struct error err;
    count_delivered(feed);
    if (feed->link == NULL && log_reader_is_quiet(&feed->reader) && !feed->seek.is_running) {
        destroy(feed);
        return;
    }
    if (!link_is_open(feed->link))
        return;
    feed_move_cursor(feed);
    if (!broker_is_stopping(feed->stream->broker)) {
        if (advance(feed, &err) < 0)
            link_part(feed->link, &err);
    } else if (!feed_is_planned(feed) || feed->outlet.ack.released >= feed->outlet.sent.position) {
        broker_dismiss(feed->link);
    }
}

static void on_lost(struct feed *feed, const struct link *link, const struct error *why)
{
    struct stream *stream = feed->stream;
    char peer[2 * NAME_BYTES];
    struct error loss;
    if (broker_is_stopping(stream->broker) ||
        (link->ending == ENDING_BY_US && why->code == -ERROR_REJOIN))
        return;
    link_explain(link, why, text_format(peer, sizeof(peer), "receiver %s", feed->name), &loss);
    if (link->ending == ENDING_BY_US)
        error_format_prefix(&loss, "sent %s away", peer);
    counter_add(stream->counters, COUNTER_links_lost, 1);
    if (waiters_note(&stream->broker->waiters, link)) {
        diag_warning("stream %s: %s", stream->name, loss.text);
        stream_tell(stream, stream->inflow.link, loss.text);
    }
    if (stream->log == NULL && feed->phase == FEED_SERVING)
        unlogged_on_lost(stream, link, &loss);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct feed *feed = link->owner;
    struct stream *stream = feed->stream;
    feed->link = NULL;
    pinning_release(stream);
    counter_subtract(stream->counters, COUNTER_links, 1);
    /* This goes out ahead of any ack that no longer waits for the receiver. */
    if (!id_is_zero(feed->ticket) && link_is_open(stream_sender(stream)))
        link_send(stream_sender(stream), FRAME_DISMISS, &feed->ticket, sizeof(feed->ticket));
    feed_move_cursor(feed);
    if (feed->keeps_cursor && feed->phase == FEED_SERVING)
        log_save_now(stream->log);
    if (outlet_is_finished(&feed->outlet)) {
        stream->unlogged.finished_count++;
        diag_info("stream %s: receiver %s has all of it", stream->name, feed->name);
    } else {
        on_lost(feed, link, why);
    }
    stream_wake(stream);
}

int feed_create(struct stream *stream, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_closed };
    const struct hello *hello = &link->hello;
    if (stream->feed_count == RECEIVERS_MAX)
        return error_set(err, -ERROR_SHORTAGE, "it already has %d receivers", RECEIVERS_MAX);
    if (stream->log == NULL && (hello->lag == LAG_SKIP || hello->from >= FROM_END))
        return error_set(err, -ERROR_CONFLICT,
                         "receiver.%s needs a log, and the broker has passthrough_persist = false",
                         hello->lag == LAG_SKIP ? "lag = skip" : "from");
    struct feed *feed = allocate(1, sizeof(*feed));
    feed->stream = stream;
    feed->link = link;
    feed->lag = hello->lag;
    feed->keeps_cursor = hello->keeps_cursor && feed->lag != LAG_SKIP && stream->log != NULL;
    memcpy(feed->name, hello->name, sizeof(feed->name));
    list_append(&stream->feeds, &feed->node);
    stream->feed_count++;
    link_adopt(link, &events, feed);
    link_welcome(link, stream_welcome(stream));
    counter_add(stream->counters, COUNTER_links, 1);
    if (!waiters_include(&stream->broker->waiters, link))
        announce(feed);
    return 0;
}
