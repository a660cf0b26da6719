/*
 * What limited a run. Each of a window's buffers is always in some stage, and they pile up in the
 * slowest. So a stage's time, summed over batches, tells what share of the window stood in it.
 */
#pragma once

#include "weir/run/period.h"

/*
 * { "bottleneck", "setting", "value", "text" }. The first is input, network, disk, replication,
 * output, cpu, quota, window or rate. All but the text are null for a run that is too short to
 * tell, and the value is where it takes other hardware. `quota` is from record_quota(), or NULL.
 */
json_t *verdict_of(const struct period *period, const json_t *quota);
