/*
 * What limited a run. Each of a window's buffers is always in some stage, and they pile up in the
 * slowest. So a stage's time, summed over batches, tells what share of the window stood in it.
 */
#pragma once

#include "weir/run/period.h"

/*
 * { "bottleneck", "setting", "text" }. The first is input, network, disk, output, cpu, window or
 * rate. Both it and the second are null for a run that is too short to tell.
 */
json_t *verdict_of(const struct period *period);
