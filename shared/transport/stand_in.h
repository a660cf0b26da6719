/*
 * A stand-in takes the place of a channel that there was no memory for. It fails and closes as any
 * channel does, so its owner needs no second way to clean up.
 */
#pragma once

#include "transport/transport.h"

struct stand_in {
    struct channel channel;
    struct task finish;
};

/* It may be used again after on_closed. `peer` may be NULL. */
struct channel *stand_in_start(struct stand_in *stand_in, const struct channel_setup *setup,
                               const struct address *peer);
