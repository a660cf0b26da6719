/*
 * Senders and receivers that wait to be admitted. One whose place is taken waits until the holder
 * either answers a probe, and so is alive, or is lost. A process that is only reconnecting takes
 * over from its own old link at once.
 */
#pragma once

#include "brokerd/stream.h"

int lobby_enter(struct stream *stream, struct link *link, struct error *err);
void lobby_pump(struct stream *stream);
