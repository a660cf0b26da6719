/* This gives a stream the cursors that receivers' patterns call for. */
#pragma once

#include "brokerd/common/context.h"
#include "store/log.h"

/*
 * Gives a loaded log a cursor for each pattern that matches it. This must precede any retention, so
 * a stream that is not loaded needs no visit when a pattern is added. `*seen` starts at 0.
 */
void pattern_cursors_add(const struct stream_context *stream, struct log *log, unsigned *seen);
