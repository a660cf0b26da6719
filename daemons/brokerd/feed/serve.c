#include "brokerd/feed/serve.h"

#include "brokerd/feed/range.h"

static void skip_to(struct feed *feed, struct mark target, const struct log_address *record)
{
    const struct outlet *outlet = &feed->rebatcher.outlet;
    struct counters *counters = feed->feeds->stream->counters;
    counter_add(counters, COUNTER_messages_dropped, target.position - outlet->pushed.position);
    counter_add(counters, COUNTER_bytes_dropped, target.offset - outlet->pushed.offset);
    feed->counted_offset += target.offset - outlet->pushed.offset;
    feed->skipped_at = outlet->push_count + 1;
    rebatcher_skip(&feed->rebatcher, target, record);
}

/*
 * A viewer goes on from the newest batch, if it is more than a window behind that. Between two
 * skips it gets one offer, or one that reads the log might never get any.
 */
static void skip_ahead(struct feed *feed)
{
    const struct store_status *status = &feed->feeds->store->status;
    const struct outlet *outlet = &feed->rebatcher.outlet;
    bool has_newest = status->newest.mark.position >= status->first.position &&
                      status->newest.mark.position <= feed->rebatcher.until_position &&
                      status->newest.time_ns < feed->rebatcher.until_ns;
    const struct mark target = has_newest ? status->newest.mark : status->first;
    bool is_gone = outlet->pushed.position < status->first.position;
    bool is_behind = target.offset > outlet->pushed.offset + feed->sizing.window_bytes &&
                     target.position > outlet->pushed.position &&
                     feed->skipped_at <= outlet->push_count;
    if (outlet_has_credit(outlet) && (is_gone || is_behind))
        skip_to(feed, target, has_newest && target.position > 0 ? &status->newest.address : NULL);
}

/* A viewer goes on after the damage that has stopped its reader, if any has. */
static void skip_damage(struct feed *feed)
{
    const struct error *error = fetcher_error(&feed->fetcher);
    const struct log_seek *seek = &feed->fetcher.reader.seek;
    const struct mark from = feed->rebatcher.outlet.pushed;
    char news[ERROR_TEXT_BYTES];
    if (error == NULL || error->code != -EBADMSG || seek->damage.end <= from.position)
        return;
    stream_tell(feed->feeds->stream, feed->link,
                text_format(news, sizeof(news), "its log is damaged, so %s are dropped",
                            format_span(from, seek->mark).text));
    skip_to(feed, seek->mark, NULL);
    stream_wake(feed->feeds->stream);
}

/* Each is told as the receiver comes to it, ahead of the stream's end. */
static int tell_gaps(struct feed *feed, const struct gap_list *gaps, struct error *err)
{
    const struct until *until = &feed->link->hello.until;
    for (const struct gap *gap = NULL;
         (gap = gap_list_find(gaps, feed->untold_gaps_from)) != NULL &&
         gap->position <= feed->rebatcher.outlet.pushed.position &&
         (until->kind != UNTIL_POSITION || gap->position < until->value);) {
        if (link_require(feed->link, FEATURE_GAPS, "this receiver", err) < 0)
            return error_code(err);
        link_send(feed->link, FRAME_GAP, gap, sizeof(*gap));
        feed->untold_gaps_from = gap->last_position + 1;
    }
    return 0;
}

static int tell_end(struct feed *feed, const struct store_status *status, struct error *err)
{
    if (rebatcher_verify(&feed->rebatcher, status->end, err) < 0)
        return error_code(err);
    if (status->abort != NULL) {
        if (link_require(feed->link, FEATURE_ABORT, "this receiver", err) < 0)
            return error_code(err);
        link_send(feed->link, FRAME_ABORT, status->abort, sizeof(*status->abort));
    }
    outlet_end(&feed->rebatcher.outlet, false);
    return 0;
}

static int tell_until(struct feed *feed, const struct store_status *status, struct error *err)
{
    struct rebatcher *rebatcher = &feed->rebatcher;
    if (rebatcher->outlet.pushed.position == status->end.position &&
        rebatcher_verify(rebatcher, status->end, err) < 0)
        return error_code(err);
    outlet_end(&rebatcher->outlet, true);
    return 0;
}

/* What a sender has offered in passthrough is of no use once that sender has gone. */
static void take_live(struct feed *feed)
{
    if (feed->sizing.source != SOURCE_SENDER || feed_upstream(feed).link != NULL)
        fetcher_take_live(&feed->fetcher, feed->rebatcher.outlet.pushed);
}

static int offer(struct feed *feed, struct error *err)
{
    const struct store_status *status = &feed->feeds->store->status;
    const struct outlet *outlet = &feed->rebatcher.outlet;
    if (outlet->is_ending)
        return 0;
    if (feed->lag == LAG_SKIP)
        skip_ahead(feed);
    take_live(feed);
    if (rebatcher_pump(&feed->rebatcher, err) < 0)
        return error_code(err);
    if (feed->lag == LAG_SKIP)
        skip_damage(feed);
    if (status->gaps->count > 0 && tell_gaps(feed, status->gaps, err) < 0)
        return error_code(err);
    if (feed_is_at_until(feed))
        return tell_until(feed, status, err);
    /* The receiver still gets all that lies before the place that cannot be read. */
    const struct error *read_error = fetcher_error(&feed->fetcher);
    if (read_error != NULL && outlet->ack.confirmed.position == outlet->pushed.position) {
        *err = *read_error;
        return store_judge_read_error(feed->feeds->store, err);
    }
    if (!status->has_ended || outlet->pushed.position < status->end.position)
        return 0;
    return tell_end(feed, status, err);
}

/* The receiver's first credit says that its output is ready. */
static int open_cursor(struct feed *feed, struct error *err)
{
    bool keeps_cursor = feed->terms.keeps_cursor;
    if (feed->phase == FEED_STARTED) {
        if (feed_ack(feed)->credit == 0)
            return 0;
        if (keeps_cursor &&
            feed_cursor_open(&feed->cursor, &feed->link->hello, feed_ack(feed), err) < 0)
            return error_code(err);
        feed_move(feed, FEED_SAVING);
    }
    if (!keeps_cursor || feed_cursor_is_open(&feed->cursor))
        feed_move(feed, FEED_SERVING);
    return 0;
}

int feed_serve(struct feed *feed, struct error *err)
{
    if (feed->phase < FEED_SERVING && open_cursor(feed, err) < 0)
        return error_code(err);
    if (feed->phase == FEED_SERVING)
        return offer(feed, err);
    take_live(feed);
    return 0;
}

void feed_follow_acks(struct feed *feed)
{
    if (feed->terms.keeps_cursor && feed->phase == FEED_SERVING && feed->rebatcher.is_verified)
        feed_cursor_follow(&feed->cursor, feed_ack(feed));
}
