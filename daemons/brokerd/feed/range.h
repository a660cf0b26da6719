/* A receiver's range may start at a time, and may end at a time or a position. */
#pragma once

#include "brokerd/feed/feed.h"

void feed_range_init(struct feed *feed);
void feed_range_destroy(struct feed *feed);

/*
 * Whether every message before that time lies before the stream's end, so that none is to come.
 * Until then, it sees to it that the stream is woken.
 */
bool feed_is_past(struct feed *feed, uint64_t time_ns);
/* Whether the receiver has been offered all before its receiver.until, and all of that is safe. */
bool feed_is_at_until(struct feed *feed);
