/* This gives a stream the cursors that receivers' patterns call for. */
#pragma once

#include "brokerd/common/context.h"
#include "store/log.h"

/*
 * Gives a loaded log a cursor for each pattern that matches it. This must precede any retention, so
 * a stream that is not loaded needs no visit when a pattern is added. `*seen` starts at 0.
 */
void pattern_cursors_add(const struct stream_context *stream, struct log *log, unsigned *seen);
/* Whether a receiver that follows the stream by a pattern has yet to confirm its end. */
bool pattern_cursors_are_unfinished(const struct stream_context *stream, const struct log *log);
