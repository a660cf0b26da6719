/*
 * What a stream's links will pin. A receiver's buffers join the stream's pool, which every link
 * registers, so one that does not fit must be refused before it costs the sender its link.
 */
#pragma once

#include "brokerd/stream.h"

/* Charges the broker for the stream as it is now, with `more_buffers` in its pool. */
int pinning_update(struct stream *stream, uint32_t more_buffers, struct error *err);
/* Gives back what links that have closed had pinned. */
void pinning_release(struct stream *stream);
/* What one link pins, with pools of so many bytes. */
uint64_t pinning_cost(const struct link *link, uint64_t pool_bytes);
