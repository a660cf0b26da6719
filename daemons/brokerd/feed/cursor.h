/*
 * Keeps a receiver's cursor in step with its acks. A cursor never passes the store's end. So a
 * receiver that got ahead of a broker which then crashed is cut back, on its restart, to bytes that
 * the stream still has.
 */
#pragma once

#include "brokerd/store/store.h"

struct feed_cursor {
    struct store *store;
    const char *name;
    uint64_t gaps_from; /* as the receiver's start gave it */
    uint64_t change;    /* that opened it */
    struct ack pending; /* to be stored once the store has got that far */
    bool has_until;     /* so the end that it confirms need not be the stream's */
};

/* At the receiver's first ack. The first three fields are set. */
int feed_cursor_open(struct feed_cursor *cursor, const struct hello *hello, const struct ack *ack,
                     struct error *err);
/* Whether the receiver may now be served. */
bool feed_cursor_is_open(const struct feed_cursor *cursor);
void feed_cursor_follow(struct feed_cursor *cursor, const struct ack *latest);
