/* Serves a receiver that has started: its batches, the stream's gaps, and the stream's end. */
#pragma once

#include "brokerd/feed/feed.h"

int feed_serve(struct feed *feed, struct error *err);
/* Stores its cursor, if it keeps one and its acks have moved. */
void feed_follow_acks(struct feed *feed);
