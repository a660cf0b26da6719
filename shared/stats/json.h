/* A daemon's counters as JSON, for rdma-stat and for the result of a run. */
#pragma once

#include "base/json.h"
#include "stats/stats.h"

/*
 * { "program", "pid", "stall", "facts", "counters", "histograms", "cores", "rails", "channels" },
 * summed over its streams. What the daemon's role does not have, or does not know, is left out.
 */
json_t *stats_to_json(const struct stats_file *file);
/* { "name", "is_open", "stall", "counters", "batches" }, and in a broker "receivers". */
json_t *stats_stream_to_json(const struct stats_file *file, const struct stats_stream *stream);
/* { "count", "min", "mean", "p50", "p95", "p99", "max" } */
json_t *histogram_to_json(const struct histogram *histogram);
