/* Which live batches a feed holds, and when it holds the sender back. */
#include "brokerd/feed.h"

/*
 * A feed that reads the log is always behind, since more becomes durable during each read. So once
 * it is within a window of the live batches it borrows from them, and the reader closes the gap.
 */
static bool may_rejoin_at(const struct feed *feed, const struct batch *batch)
{
    return feed->reader.is_active && feed_uncut_loan(feed) == NULL &&
           batch->mark.offset <= feed->outlet.pushed.offset + feed->plan.window_bytes;
}

/* Feeds usually want the newest batches, so the search starts from that end. */
static struct broker_batch *first_unclaimed(const struct feed *feed)
{
    const struct route *route = &feed->stream->route;
    struct broker_batch *found = NULL;
    for (struct list *node = route->live.previous; node != &route->live; node = node->previous) {
        struct broker_batch *batch = OWNER_OF(node, struct broker_batch, node);
        if (batch->state == BATCH_ARRIVING)
            continue;
        if (batch->intake.batch.end.position <= feed->claimed)
            break;
        found = batch;
    }
    return found;
}

void feed_borrow(struct feed *feed)
{
    const struct stream *stream = feed->stream;
    if (feed->plan.loans_max == 0 || route_first(&stream->route) == NULL ||
        (stream_passes_through(stream) && stream_sender(stream) == NULL))
        return;
    for (struct broker_batch *batch = first_unclaimed(feed); batch != NULL;
         batch = route_next(&stream->route, batch)) {
        const struct batch *contents = &batch->intake.batch;
        if (feed->loans_taken - feed->loans_returned == feed->plan.loans_max ||
            batch->state < stream->strategy.forward_at ||
            (contents->mark.position > feed->claimed && !may_rejoin_at(feed, contents)))
            return;
        batch->borrowers++;
        buffer_hold(batch->intake.buffer);
        feed->loans[feed->loans_taken++ % feed->plan.loans_max] = batch;
        feed->claimed = contents->end.position;
        feed->has_missed = feed->knows_where = false;
    }
}

static void give_back(struct broker_batch *batch)
{
    batch->borrowers--;
    buffer_drop(batch->intake.buffer);
}

void feed_return_loans(struct feed *feed, uint64_t position)
{
    for (; feed->loans_returned < feed->loans_taken; feed->loans_returned++) {
        struct broker_batch *batch = feed->loans[feed->loans_returned % feed->plan.loans_max];
        if (batch->intake.batch.end.position > position)
            return;
        give_back(batch);
    }
}

/* A batch that is partly cut stays on loan, since an offer may point into it. */
static void drop_uncut_loans(struct feed *feed)
{
    const struct broker_batch *begun = feed_uncut_loan(feed);
    if (begun != NULL && begun->intake.batch.mark.position < feed->outlet.pushed.position)
        feed->loans_cut++;
    while (feed->loans_taken > feed->loans_cut)
        give_back(feed->loans[--feed->loans_taken % feed->plan.loans_max]);
}

static void skip_to(struct feed *feed, struct mark target)
{
    struct outlet *outlet = &feed->outlet;
    counter_add(feed->stream->counters, COUNTER_messages_dropped,
                target.position - outlet->pushed.position);
    counter_add(feed->stream->counters, COUNTER_bytes_dropped,
                target.offset - outlet->pushed.offset);
    feed->counted_offset += target.offset - outlet->pushed.offset;
    feed->skipped_at = outlet->push_count + 1;
    drop_uncut_loans(feed);
    feed_reset_cut(feed);
    log_reader_stop(&feed->reader);
    outlet_skip(outlet, target);
    feed->claimed = target.position;
    feed->has_missed = true;
    feed->knows_where = false;
}

/* Between two skips it makes one offer, or a viewer that reads the log might never get any. */
void feed_skip_ahead(struct feed *feed)
{
    const struct log *log = feed->stream->log;
    const struct outlet *outlet = &feed->outlet;
    bool has_newest = log->newest.mark.position >= log->superblock.first.position;
    const struct mark target = has_newest ? log->newest.mark : log->superblock.first;
    bool is_gone = outlet->pushed.position < log->superblock.first.position;
    bool is_behind = target.offset > outlet->pushed.offset + feed->plan.window_bytes &&
                     target.position > outlet->pushed.position &&
                     feed->skipped_at <= outlet->push_count;
    if (!outlet_has_credit(outlet) || !(is_gone || is_behind))
        return;
    skip_to(feed, target);
    feed->knows_where = has_newest && log->newest.mark.position > 0;
    feed->missed_at = log->newest.address;
}

void feed_skip_damage(struct feed *feed)
{
    const struct log_reader *reader = &feed->reader;
    const struct mark from = feed->outlet.pushed;
    char news[ERROR_TEXT_BYTES];
    if (!reader->is_active || reader->error.code != -EBADMSG ||
        reader->seek.damage.end <= from.position)
        return;
    stream_tell(feed->stream, feed->link,
                text_format(news, sizeof(news), "its log is damaged, so %s are dropped",
                            format_span(from, reader->seek.mark).text));
    skip_to(feed, reader->seek.mark);
    stream_wake(feed->stream);
}

bool feed_holds_back(const struct feed *feed, const struct broker_batch *batch)
{
    const struct batch *contents = &batch->intake.batch;
    if (!link_is_open(feed->link))
        return false;
    if (feed->lag != LAG_BLOCK && feed->stream->log != NULL)
        return false;
    /* One that reads only the log may be a window behind, so that its reads overlap the writes. */
    if (feed_is_planned(feed) && feed->plan.source == SOURCE_LOG)
        return contents->mark.offset >= feed->outlet.pushed.offset + feed->plan.window_bytes;
    return feed->claimed < contents->end.position;
}

void feed_on_retiring(struct feed *feed, const struct broker_batch *batch)
{
    const struct batch *contents = &batch->intake.batch;
    if (!feed_is_planned(feed) || feed->claimed < contents->mark.position ||
        feed->claimed >= contents->end.position)
        return;
    feed->has_missed = feed->knows_where = true;
    feed->missed_at = batch->entry.address;
    stream_wake(feed->stream);
}
