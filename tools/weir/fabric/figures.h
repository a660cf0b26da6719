/* The figures of an inspection that can be required. */
#pragma once

#include "weir/run/metric.h"

metric_finder_fn fabric_metric_find;

/* { "text", "measured", "is_met" }. A link's figure is the worst link's, which `measured` names. */
json_t *fabric_judge(const struct requirement *requirement, const json_t *result);
