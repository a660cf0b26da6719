#include "brokerd/store/retention.h"

static void prune(const struct store *store, struct log *log, uint64_t spared_position)
{
    const struct mark first = log->superblock.first;
    const struct stream_limits *own = &log->superblock.extension.limits;
    bool is_too_large = log->stored_bytes > log_bytes_limit(log);
    bool is_own = (is_too_large ? own->bytes : own->age_ns) != 0;
    log_prune(log, spared_position);
    if (log->superblock.first.position > first.position)
        stream_info(store->stream, "retention deletes %s, by %s%s",
                    format_span(first, log->superblock.first).text,
                    is_own ? "its own limit of " : "broker.retention.",
                    is_too_large ? "bytes" : "age");
}

/* A receiver that is attached is catching up, which is no news unless the disk is full. */
static const struct cursor *find_holder(const struct store *store, const struct log *log)
{
    const struct cursor *holder = NULL;
    for (uint32_t i = 0; i < log->superblock.cursor_count; i++) {
        const struct cursor *cursor = &log->superblock.cursors[i];
        if ((holder == NULL || cursor->mark.position < holder->mark.position) &&
            log_is_held_by(log, cursor) &&
            (log_shortage(log) != NULL || !store->events->is_attached(store->owner, cursor->name)))
            holder = cursor;
    }
    return holder;
}

static void name_holder(struct retention *retention, struct store *store, const char *name,
                        bool sender_waits)
{
    if (strcmp(retention->holder, name) != 0) {
        text_format(retention->holder, sizeof(retention->holder), "%s", name);
        text_format(store->hold, sizeof(store->hold),
                    "retention waits for the cursor of %s; if that receiver is gone for good, run "
                    "\"weir stream forget %s %s\"",
                    name, store->stream->name, name);
        stream_warning(store->stream, "%s", store->hold);
        retention->has_told_sender = false;
    }
    if (sender_waits && !retention->has_told_sender)
        store->events->tell_sender(store->owner, store->hold);
    retention->has_told_sender = sender_waits;
}

/* A follower that is catching up is spared until the log is twice its limit, and then starts anew.
 */
static uint64_t spared_for_replicas(const struct store *store, const struct log *log)
{
    if (log->superblock.extension.replica.record.version == 0)
        return UINT64_MAX;
    bool has_room = log_shortage(log) == NULL && log->stored_bytes / 2 <= log_bytes_limit(log);
    return min_u64(store->status.committed.position,
                   has_room ? store->terms.followed_position : UINT64_MAX);
}

void retention_pump(struct retention *retention, struct store *store, struct log *log)
{
    log_keep_time(log);
    if (log_time_to_expiry(log) == 0) {
        const struct store_peers peers = store_ask_peers(store);
        prune(store, log, min_u64(peers.spared_position, spared_for_replicas(store, log)));
        const struct cursor *holder = find_holder(store, log);
        if (holder != NULL) {
            name_holder(retention, store, holder->name,
                        log_shortage(log) != NULL && peers.is_sender_attached);
            return;
        }
    }
    retention->holder[0] = store->hold[0] = '\0';
}
