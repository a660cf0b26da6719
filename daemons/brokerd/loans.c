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
        if (batch->intake.batch.mark.position < feed->claimed)
            break;
        found = batch;
    }
    return found;
}

void feed_borrow(struct feed *feed)
{
    const struct stream *stream = feed->stream;
    if (route_first(&stream->route) == NULL ||
        (stream_passes_through(stream) && stream->sender == NULL))
        return;
    for (struct broker_batch *batch = first_unclaimed(feed); batch != NULL;
         batch = route_next(&stream->route, batch)) {
        const struct batch *contents = &batch->intake.batch;
        if (feed->loans_taken - feed->loans_returned == feed->plan.loans_max ||
            batch->state < stream->strategy.forward_at ||
            (contents->mark.position != feed->claimed && !may_rejoin_at(feed, contents)))
            return;
        batch->borrowers++;
        buffer_hold(batch->intake.buffer);
        feed->loans[feed->loans_taken++ % feed->plan.loans_max] = batch;
        feed->claimed = contents->end.position;
        feed->has_missed = false;
    }
}

void feed_return_loans(struct feed *feed, uint64_t position)
{
    for (; feed->loans_returned < feed->loans_taken; feed->loans_returned++) {
        struct broker_batch *batch = feed->loans[feed->loans_returned % feed->plan.loans_max];
        if (batch->intake.batch.end.position > position)
            return;
        batch->borrowers--;
        buffer_drop(batch->intake.buffer);
    }
}

bool feed_holds_back(const struct feed *feed, const struct broker_batch *batch)
{
    const struct batch *contents = &batch->intake.batch;
    if (!link_is_open(feed->link))
        return false;
    if (feed->lag != LAG_BLOCK && feed->stream->persists)
        return false;
    /* One that reads only the log may be a window behind, so that its reads overlap the writes. */
    if (feed->stream->strategy.source == SOURCE_LOG)
        return contents->mark.offset >= feed->outlet.pushed.offset + feed->plan.window_bytes;
    return feed->claimed < contents->end.position;
}

void feed_on_retiring(struct feed *feed, const struct broker_batch *batch)
{
    if (batch->intake.batch.mark.position != feed->claimed)
        return;
    feed->has_missed = true;
    feed->missed_at = batch->entry.address;
    stream_wake(feed->stream);
}
