/* What every transport does with the part of a channel that they share. */
#pragma once

#include "transport/transport.h"

void channel_init(struct channel *channel, const struct transport *transport,
                  const struct channel_setup *setup);

/* Records the first failure, and has it reported from a task. */
void channel_fail(struct channel *channel, const struct error *err);
void channel_fail_with(struct channel *channel, int code, const char *text);

/* What expose() gives when memory has run out. It is never ready, and revoke() passes over it. */
extern struct exposure exposure_unmade;
/* Fails the channel, and returns that. */
struct exposure *channel_fail_exposure(struct channel *channel);

/* Whether events other than on_failed and on_closed may still be raised. */
static inline bool channel_is_live(const struct channel *channel)
{
    return channel->error.code == 0 && !channel->closing;
}

/* Raises on_closed. The caller frees the channel. */
void channel_finish(struct channel *channel);
