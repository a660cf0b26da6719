/* Between a link's life in link.c, its frames in link_frames.c, and link_handshake.c. */
#pragma once

#include "hop/link.h"

void link_move(struct link *link, enum link_state next);
/* The hello has passed, and any key is proved. */
void link_on_introduced(struct link *link);
void link_on_welcome(struct link *link, const struct welcome *welcome);

int link_on_handshake(struct link *link, const struct frame *frame, struct error *err);
/* For the channels after the first. */
void link_sign_greeting(struct link *link);
bool link_trusts_greeting(const struct link *link, const struct greeting *greeting);

void link_flush(struct task *task);
void link_on_message(struct channel *channel, const uint8_t *data, size_t bytes);
void link_send_heartbeat(struct lane *lane);

static inline struct lane *lane_of(const struct channel *channel)
{
    return channel->owner;
}
