#include "brokerd/gauges.h"

#include "brokerd/feed.h"

#define ROSTER_DELAY_NS (50 * MILLISECOND)

_Static_assert(CURSORS_MAX + RECEIVERS_MAX <= STATS_RECEIVERS_MAX, "every receiver is shown");

struct roll_call {
    struct receiver_table *roster;
    uint64_t end_offset;
    uint64_t count;
    uint64_t least_offset; /* of those that are owed every byte */
};

static uint64_t lag_of(const struct roll_call *roll, uint64_t offset)
{
    return offset == COUNTER_ABSENT ? offset : roll->end_offset - min_u64(roll->end_offset, offset);
}

static void call(struct roll_call *roll, const char *name, const struct feed *feed, uint64_t offset)
{
    struct receiver_entry *entry = &roll->roster->entries[roll->count++];
    memcpy(entry->name, name, sizeof(entry->name));
    cell_set(&entry->is_attached, feed != NULL);
    cell_set(&entry->delivered_offset, offset);
    cell_set(&entry->lag_bytes, lag_of(roll, offset));
    if (feed == NULL || feed->lag != LAG_SKIP)
        roll->least_offset = min_u64(roll->least_offset, offset);
}

static uint64_t offset_of(const struct feed *feed, uint64_t otherwise)
{
    return feed != NULL && feed_is_planned(feed) ? feed->outlet.ack.confirmed.offset : otherwise;
}

/* Those with a cursor, attached or not, and then the others. */
static void write_roster(struct stream *stream)
{
    const struct standing standing = stream_standing(stream);
    const struct superblock *superblock =
        stream->log != NULL && !id_is_zero(standing.id) ? &stream->log->superblock : NULL;
    struct roll_call roll = { &stream->counters->receivers, standing.end.offset, 0,
                              COUNTER_ABSENT };
    for (uint32_t i = 0; superblock != NULL && i < superblock->cursor_count; i++) {
        const struct cursor *cursor = &superblock->cursors[i];
        const struct feed *feed = feed_find(stream, cursor->name);
        call(&roll, cursor->name, feed, offset_of(feed, cursor->mark.offset));
    }
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (feed->link != NULL &&
            (superblock == NULL || superblock_find_cursor(superblock, feed->name) == NULL))
            call(&roll, feed->name, feed, offset_of(feed, COUNTER_ABSENT));
    atomic_store(&roll.roster->count, roll.count);
    counter_set(stream->counters, COUNTER_delivered_offset, roll.least_offset);
    counter_set(stream->counters, COUNTER_lag_bytes, lag_of(&roll, roll.least_offset));
}

static void on_roster_due(struct timer *timer)
{
    write_roster(OWNER_OF(timer, struct stream, gauges.roster_due));
}

void gauges_init(struct gauges *gauges)
{
    timer_init(&gauges->roster_due, on_roster_due);
}

static void write_watermarks(const struct stream *stream)
{
    const struct log *log = stream->log;
    const struct route *route = &stream->route;
    uint64_t durable = stream->has_loaded && log->is_stored ? log->durable.offset : COUNTER_ABSENT;
    uint64_t received = route->has_inlet ? route->inlet.received.offset : durable;
    bool acks_early = route->has_inlet && !stream_passes_through(stream) &&
                      stream->broker->conf->broker.ack_timing == ACK_ON_RECEIVE;
    counter_set(stream->counters, COUNTER_received_offset, received);
    counter_set(stream->counters, COUNTER_durable_offset, durable);
    counter_set_at_risk(stream->counters, acks_early ? received - min_u64(received, durable) : 0);
}

void gauges_update(struct stream *stream)
{
    struct core *core = stream->broker->core;
    if (stream->log != NULL)
        write_watermarks(stream);
    if (!list_is_linked(&stream->gauges.roster_due.node))
        timer_set(core, &stream->gauges.roster_due, core_now(core) + ROSTER_DELAY_NS);
}

void gauges_close(struct stream *stream)
{
    timer_cancel(stream->broker->core, &stream->gauges.roster_due);
    write_roster(stream);
}
