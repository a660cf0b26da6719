/* Between a link's life, in link.c, and its frames, in link_frames.c. */
#pragma once

#include "hop/link.h"

void link_move(struct link *link, enum link_state next);
void link_on_hello(struct link *link);
void link_on_welcome(struct link *link, const struct welcome *welcome);

void link_flush(struct task *task);
void link_on_message(struct channel *channel, const uint8_t *data, size_t bytes);
void link_send_heartbeat(struct lane *lane);

static inline struct lane *lane_of(const struct channel *channel)
{
    return channel->owner;
}
