/* Gives a feed the memory that its sizing calls for, within the broker's budgets. */
#pragma once

#include "brokerd/feed/feed.h"

/* For a feed whose fetcher has its position. A shortage that cannot pass becomes final. */
int feed_take_memory(struct feed *feed, enum batch_source source, struct error *err);
/* Lets a feed that has only read the log hold live batches too. */
int feed_take_live_memory(struct feed *feed, enum batch_source source, struct error *err);
/* Its link must have closed, and its reader must be quiet. */
void feed_return_memory(struct feed *feed);
