/*
 * A receiver's cursor. It never passes the log's durable end, so a receiver that got ahead of a
 * broker which then crashed is cut back, on its restart, to bytes that the stream still has.
 */
#include "brokerd/feed.h"

static void put(struct feed *feed, const struct ack *ack)
{
    struct cursor cursor = { .mark = ack->confirmed,
                             .bookmark = ack->bookmark,
                             .gaps_from = feed->gaps_from };
    memcpy(cursor.name, feed->name, sizeof(cursor.name));
    log_put_cursor(feed->stream->log, &cursor);
}

static bool is_durable(const struct feed *feed, const struct ack *ack)
{
    return ack->confirmed.position <= feed->stream->log->durable.position;
}

static bool is_stored(const struct feed *feed, const struct ack *ack)
{
    const struct cursor *cursor =
        superblock_find_cursor(&feed->stream->log->superblock, feed->name);
    return cursor != NULL && mark_equal(cursor->mark, ack->confirmed) &&
           memcmp(&cursor->bookmark, &ack->bookmark, sizeof(ack->bookmark)) == 0;
}

static int place_cursor(struct feed *feed, struct error *err)
{
    struct log *log = feed->stream->log;
    const struct ack *ack = &feed->outlet.ack;
    const struct cursor *cursor = superblock_find_cursor(&log->superblock, feed->name);
    bool is_reconnecting = !id_is_zero(feed->link->hello.stream_id);
    if (cursor == NULL && log->superblock.cursor_count == CURSORS_MAX)
        return error_set(err, -ERROR_REFUSED,
                         "it already has %d cursors; drop one with \"weir stream forget\"",
                         CURSORS_MAX);
    feed->pending = *ack;
    /* One that only reconnects, with the same file, has a cursor that will do for now. */
    if (!is_reconnecting || cursor == NULL ||
        (is_durable(feed, ack) && !ack->holds_cursor &&
         (cursor->bookmark.file_identity != ack->bookmark.file_identity ||
          cursor->mark.position > ack->confirmed.position)))
        put(feed, ack);
    feed->cursor_change = log_save_now(log);
    return 0;
}

int feed_open_cursor(struct feed *feed, struct error *err)
{
    const struct log *log = feed->stream->log;
    if (feed->phase == FEED_GREETING) {
        if (feed->outlet.ack.credit == 0)
            return 0;
        if (feed->keeps_cursor && place_cursor(feed, err) < 0)
            return error_code(err);
        feed_move(feed, FEED_SAVING);
    }
    /* A disk that cannot take the cursor can still be read. */
    if (!feed->keeps_cursor || log_has_saved(log, feed->cursor_change) || log->error.code != 0 ||
        log->saver.shortage.code != 0)
        feed_move(feed, FEED_SERVING);
    return 0;
}

/* The pending ack is kept until it is durable, or one that stays ahead would never be stored. */
void feed_move_cursor(struct feed *feed)
{
    const struct ack *latest = &feed->outlet.ack;
    if (!feed->keeps_cursor || feed->phase != FEED_SERVING || !feed->is_verified ||
        latest->holds_cursor || !is_durable(feed, &feed->pending))
        return;
    const struct ack *ack = is_durable(feed, latest) ? latest : &feed->pending;
    if (!is_stored(feed, ack))
        put(feed, ack);
    feed->pending = *latest;
}
