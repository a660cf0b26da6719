#include "brokerd/feed/feed.h"

#include "base/state.h"

static const struct state_def phases[] = {
    [FEED_WAITING] = { "waiting", TO(FEED_LOCATING) | TO(FEED_STARTED) },
    [FEED_LOCATING] = { "locating", TO(FEED_STARTED) },
    [FEED_STARTED] = { "started", TO(FEED_SAVING) },
    [FEED_SAVING] = { "saving", TO(FEED_SERVING) },
    [FEED_SERVING] = { "serving", 0 },
};

void feed_move(struct feed *feed, enum feed_phase next)
{
    state_check_move(phases, feed->phase, next);
    feed->phase = next;
}
