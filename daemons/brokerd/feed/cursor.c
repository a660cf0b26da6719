#include "brokerd/feed/cursor.h"

static bool finishes(const struct feed_cursor *cursor, const struct ack *ack)
{
    return ack->end_confirmed && !cursor->has_until;
}

static void put(const struct feed_cursor *cursor, const struct ack *ack)
{
    struct cursor stored = { .mark = ack->confirmed,
                             .bookmark = ack->bookmark,
                             .gaps_from = cursor->gaps_from & CURSOR_GAPS_FROM_MAX,
                             .has_finished = finishes(cursor, ack) };
    memcpy(stored.name, cursor->name, sizeof(stored.name));
    cursor->store->kind->put_cursor(cursor->store, &stored);
}

static bool is_within_store(const struct feed_cursor *cursor, const struct ack *ack)
{
    return ack->confirmed.position <= cursor->store->status.end.position;
}

static bool is_stored(const struct feed_cursor *cursor, const struct ack *ack)
{
    const struct cursor *stored = store_find_cursor(cursor->store, cursor->name);
    return stored != NULL && mark_equal(stored->mark, ack->confirmed) &&
           stored->has_finished == finishes(cursor, ack) &&
           memcmp(&stored->bookmark, &ack->bookmark, sizeof(ack->bookmark)) == 0;
}

int feed_cursor_open(struct feed_cursor *cursor, const struct hello *hello, const struct ack *ack,
                     struct error *err)
{
    struct store *store = cursor->store;
    const struct cursor *stored = store_find_cursor(store, cursor->name);
    bool is_reconnecting = !id_is_zero(hello->stream_id);
    if (stored == NULL && store_check_room_for_cursor(store, err) < 0)
        return error_code(err);
    cursor->pending = *ack;
    cursor->has_until = hello->until.kind != UNTIL_NEVER;
    /* One that only reconnects, with the same file, has a cursor that will do for now. */
    if (!is_reconnecting || stored == NULL ||
        (is_within_store(cursor, ack) && !ack->holds_cursor &&
         (stored->bookmark.file_identity != ack->bookmark.file_identity ||
          stored->mark.position > ack->confirmed.position)))
        put(cursor, ack);
    cursor->change = store->kind->save_cursors(store);
    return 0;
}

/* A disk that cannot take the cursor can still be read. */
bool feed_cursor_is_open(const struct feed_cursor *cursor)
{
    const struct store *store = cursor->store;
    return store->kind->has_saved(store, cursor->change) || store->status.cannot_save;
}

/* The pending ack is kept until it is durable, or one that stays ahead would never be stored. */
void feed_cursor_follow(struct feed_cursor *cursor, const struct ack *latest)
{
    if (latest->holds_cursor || !is_within_store(cursor, &cursor->pending))
        return;
    const struct ack *ack = is_within_store(cursor, latest) ? latest : &cursor->pending;
    if (!is_stored(cursor, ack))
        put(cursor, ack);
    cursor->pending = *latest;
}
