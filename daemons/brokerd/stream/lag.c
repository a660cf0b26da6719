#include "brokerd/stream/lag.h"

#define DELAY_NS (50 * MILLISECOND)

_Static_assert(CURSORS_MAX + RECEIVERS_MAX <= STATS_RECEIVERS_MAX, "every receiver is shown");

struct table_writer {
    struct receiver_table *table;
    uint64_t end_offset;
    uint64_t count;
    uint64_t least_offset; /* of those that are owed every byte */
};

static uint64_t lag_of(const struct table_writer *writer, uint64_t offset)
{
    return offset == COUNTER_ABSENT ? offset
                                    : writer->end_offset - min_u64(writer->end_offset, offset);
}

/* `offset` stands for a receiver that has no feed, or whose feed has not started. */
static void add_row(struct table_writer *writer, const char *name, const struct feed *feed,
                    uint64_t offset)
{
    struct receiver_entry *entry = &writer->table->entries[writer->count++];
    if (feed != NULL && feed_has_started(feed))
        offset = feed_ack(feed)->confirmed.offset;
    memcpy(entry->name, name, sizeof(entry->name));
    cell_set(&entry->is_attached, feed != NULL);
    cell_set(&entry->delivered_offset, offset);
    cell_set(&entry->lag_bytes, lag_of(writer, offset));
    cell_set(&entry->members, COUNTER_ABSENT);
    cell_set(&entry->parked_messages, COUNTER_ABSENT);
    if (feed == NULL || feed->lag != LAG_SKIP)
        writer->least_offset = min_u64(writer->least_offset, offset);
}

static void add_group_row(struct table_writer *writer, const struct stream_parts *parts,
                          const struct cursor *cursor)
{
    struct receiver_entry *entry = &writer->table->entries[writer->count];
    uint32_t members = groups_count_members(&parts->groups, cursor->name);
    add_row(writer, cursor->name, NULL, cursor->mark.offset);
    cell_set(&entry->is_attached, members > 0);
    cell_set(&entry->members, members);
    cell_set(&entry->parked_messages,
             aside_index_count(parts->store->status.asides, ASIDE_PARKED, cursor->name));
}

/* Those with a cursor, attached or not, and then the others. Only a primary shows them. */
static void write_table(const struct stream_parts *parts)
{
    const struct store_status *status = &parts->store->status;
    struct counters *counters = parts->context.counters;
    struct table_writer writer = { &counters->receivers, status->end.offset, 0, COUNTER_ABSENT };
    bool follows = replication_follows(&parts->replication);
    counter_set(counters, COUNTER_is_follower, follows);
    for (uint32_t i = 0; i < status->cursor_count && !follows; i++) {
        const struct cursor *cursor = &status->cursors[i];
        if (cursor_is_of_group(cursor))
            add_group_row(&writer, parts, cursor);
        else
            add_row(&writer, cursor->name, feeds_find(&parts->feeds, cursor->name),
                    cursor->mark.offset);
    }
    LIST_EACH(feed, &parts->feeds.list, struct feed, node)
        if (feed->link != NULL && store_find_cursor(parts->store, feed->name) == NULL)
            add_row(&writer, feed->name, feed, COUNTER_ABSENT);
    atomic_store(&writer.table->count, writer.count);
    counter_set(counters, COUNTER_delivered_offset, writer.least_offset);
    counter_set(counters, COUNTER_lag_bytes, lag_of(&writer, writer.least_offset));
}

static void on_due(struct timer *timer)
{
    write_table(OWNER_OF(timer, struct lag_gauges, due)->parts);
}

void lag_gauges_init(struct lag_gauges *gauges, struct stream_parts *parts)
{
    gauges->parts = parts;
    timer_init(&gauges->due, on_due);
}

void lag_gauges_update(struct lag_gauges *gauges)
{
    struct core *core = gauges->parts->context.core;
    if (!list_is_linked(&gauges->due.node))
        timer_set(core, &gauges->due, core_now(core) + DELAY_NS);
}

void lag_gauges_close(struct lag_gauges *gauges)
{
    timer_cancel(gauges->parts->context.core, &gauges->due);
    write_table(gauges->parts);
}
