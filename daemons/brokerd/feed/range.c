#include "brokerd/feed/range.h"

/* The wall clock may be set while a feed waits for it. */
#define CLOCK_CHECK_NS SECOND

static void on_timer(struct timer *timer)
{
    stream_wake(OWNER_OF(timer, struct feed, timer)->feeds->stream);
}

void feed_range_init(struct feed *feed)
{
    const struct until *until = &feed->link->hello.until;
    feed->rebatcher.until_position = until->kind == UNTIL_POSITION ? until->value : UINT64_MAX;
    feed->rebatcher.until_ns = until->kind == UNTIL_TIME ? until->value : FOREVER;
    timer_init(&feed->timer, on_timer);
}

void feed_range_destroy(struct feed *feed)
{
    timer_cancel(feed->feeds->stream->core, &feed->timer);
}

bool feed_is_past(struct feed *feed, uint64_t time_ns)
{
    const struct feeds *feeds = feed->feeds;
    struct core *core = feeds->stream->core;
    uint64_t now_ns = stream_time(feeds->stream);
    if (now_ns < time_ns) {
        if (!list_is_linked(&feed->timer.node))
            timer_set(core, &feed->timer,
                      core_now(core) + min_u64(time_ns - now_ns, CLOCK_CHECK_NS));
        return false;
    }
    const struct live_batch *next = queue_find(feeds->queue, feeds->store->status.end.position);
    return next == NULL || next->intake.batch.time_ns >= time_ns;
}

bool feed_is_at_until(struct feed *feed)
{
    const struct store_status *status = &feed->feeds->store->status;
    struct rebatcher *rebatcher = &feed->rebatcher;
    uint64_t position = rebatcher->outlet.pushed.position;
    /* A cursor never lies past the end, so the receiver must not leave before that has come. */
    if (position != status->end.position)
        return position < status->end.position && position >= rebatcher->until_position &&
               rebatcher->is_verified;
    if (rebatcher->until_ns != FOREVER && !status->has_ended &&
        feed_is_past(feed, rebatcher->until_ns))
        rebatcher->until_position = position;
    return position >= rebatcher->until_position;
}
