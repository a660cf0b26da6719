/* Shows in the counter file how far each of a stream's receivers has got. */
#pragma once

#include "brokerd/stream/parts.h"

struct lag_gauges {
    struct stream_parts *parts;
    struct timer due;
};

void lag_gauges_init(struct lag_gauges *gauges, struct stream_parts *parts);
/* After each turn of the stream. The gauges follow a moment later, since they may be many. */
void lag_gauges_update(struct lag_gauges *gauges);
/* Leaves the stream's last figures. */
void lag_gauges_close(struct lag_gauges *gauges);
