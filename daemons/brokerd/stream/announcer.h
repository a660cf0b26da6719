/*
 * An announcer tells watchers of one stream: that it is there, has ended, was reopened or is
 * deleted, and that a receiver has left it. It tells of growth only once after each of those, which
 * is enough to call back a receiver that left while the stream was idle.
 */
#pragma once

#include "brokerd/common/watchers.h"
#include "brokerd/stream/parts.h"

/* It starts as zeros. */
struct announcer {
    struct news told;
    uint32_t receiver_count; /* in the last turn */
    uint32_t finished_count; /* of cursors, likewise */
    bool tells_growth;
    bool serves; /* in the last turn; a watcher turns to a replica when that takes over */
};

/* After each turn of the stream. */
void announcer_pump(struct announcer *announcer, const struct stream_parts *parts);
/* Between turns, for a watcher that has just come. */
void announcer_repeat(struct announcer *announcer, const struct stream_parts *parts);
/* Before the stream leaves memory, which is the end of one that has no log. */
void announcer_close(const struct announcer *announcer, const struct stream_parts *parts);
