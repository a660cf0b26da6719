/*
 * A core makes and checks a batch's checksums here, in slices. Where it has a team and the batch is
 * large, a slice is as many times longer as there are threads to share it. The results are those of
 * batch_sum() and batch_verify(), and no other thread touches the batch once a call has returned.
 */
#pragma once

#include "base/batch.h"
#include "reactor/core.h"
#include "stats/counters.h"

enum batch_scan_result core_sum(struct core *core, struct batch *batch, struct batch_scan *scan,
                                uint64_t *budget, struct counters *counters);
enum batch_scan_result core_verify(struct core *core, const struct batch *batch,
                                   struct batch_scan *scan, uint64_t *budget,
                                   struct counters *counters);
