/* Decides where a receiver starts and where it pulls from, and tells it so. */
#pragma once

#include "brokerd/feed/feed.h"

/* Takes a feed as far towards FEED_STARTED as it can go now. */
int feed_start(struct feed *feed, struct error *err);
/* Lets one that started while the stream had no live batches take those, once there are some. */
void feed_join_queue(struct feed *feed);
