#include "brokerd/retention.h"

#include "base/diag.h"
#include "brokerd/feed.h"

static void prune(struct stream *stream)
{
    struct log *log = stream->log;
    const struct mark first = log->superblock.first;
    bool is_too_large = log->stored_bytes > stream->broker->conf->broker.retention.bytes;
    uint64_t spared = UINT64_MAX;
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        spared = min_u64(spared, feed_spared_position(feed));
    log_prune(log, spared);
    if (log->superblock.first.position > first.position)
        diag_info("stream %s: retention deletes %s, by broker.retention.%s", stream->name,
                  format_span(first, log->superblock.first).text, is_too_large ? "bytes" : "age");
}

/* A receiver that is attached is catching up, which is no news unless the disk is full. */
static const struct cursor *find_holder(const struct stream *stream)
{
    const struct superblock *superblock = &stream->log->superblock;
    const struct cursor *holder = NULL;
    for (uint32_t i = 0; i < superblock->cursor_count; i++) {
        const struct cursor *cursor = &superblock->cursors[i];
        if ((holder == NULL || cursor->mark.position < holder->mark.position) &&
            log_is_held_by(stream->log, cursor) &&
            (stream->is_short_of_space || feed_find(stream, cursor->name) == NULL))
            holder = cursor;
    }
    return holder;
}

static void name_holder(struct stream *stream, const char *name)
{
    struct retention *retention = &stream->retention;
    if (strcmp(retention->holder, name) != 0) {
        text_format(retention->holder, sizeof(retention->holder), "%s", name);
        text_format(retention->hold, sizeof(retention->hold),
                    "retention waits for the cursor of %s; if that receiver is gone for good, run "
                    "\"weir stream forget %s %s\"",
                    name, stream->name, name);
        diag_warning("stream %s: %s", stream->name, retention->hold);
        retention->has_told_sender = false;
    }
    bool sender_waits = stream->is_short_of_space && link_is_open(stream->inflow.link);
    if (sender_waits && !retention->has_told_sender)
        stream_tell(stream, stream->inflow.link, retention->hold);
    retention->has_told_sender = sender_waits;
}

void retention_pump(struct stream *stream)
{
    const struct cursor *holder = NULL;
    log_keep_time(stream->log);
    if (log_time_to_expiry(stream->log) == 0) {
        prune(stream);
        holder = find_holder(stream);
    }
    if (holder != NULL)
        name_holder(stream, holder->name);
    else
        stream->retention.holder[0] = stream->retention.hold[0] = '\0';
}
