/* A daemon's counters as JSON, for rdma-stat and for the result of a run. */
#pragma once

#include <jansson.h>

#include "stats/stats.h"

/* { "program", "pid", "stall", "facts": {}, "counters": {}, "histograms": {} } */
json_t *stats_to_json(const struct stats_file *file);
