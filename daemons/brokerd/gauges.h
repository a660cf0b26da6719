/* What the counter file shows of where a stream and its receivers stand. */
#pragma once

#include "reactor/core.h"

struct stream;

struct gauges {
    struct timer roster_due;
};

void gauges_init(struct gauges *gauges);
/* After each turn of the stream. The receivers follow a moment later, since they may be many. */
void gauges_update(struct stream *stream);
/* Leaves the stream's last figures. */
void gauges_close(struct stream *stream);
