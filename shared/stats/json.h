/* A daemon's counters as JSON, for rdma-stat and for the result of a run. */
#pragma once

#include "base/json.h"
#include "stats/stats.h"

/*
 * { "program", "pid", "stall", "facts", "counters", "histograms", "cores", "rails", "channels" },
 * summed over its streams. What the daemon's role does not have, or does not know, is left out.
 */
json_t *stats_to_json(const struct stats_file *file);
/* The same with full histograms, and with the sum of the streams' at_risk_peak_bytes. */
json_t *stats_to_full_json(const struct stats_file *file);
/* { "name", "is_active", "stall", "counters", "batches" }, and in a broker "receivers". */
json_t *stats_stream_to_json(const struct stats_file *file, const struct stats_stream *stream);
/* { "count", "min", "mean", "p50", "p95", "p99", "p999", "max" }; what is not known is null. */
json_t *histogram_to_json(const struct histogram *histogram);
/* The same where there were `untimed` more samples, known only to be the largest. */
json_t *histogram_summarize(const struct histogram *histogram, uint64_t untimed);
/* histogram_to_json() with "sum" and "buckets", { MIDDLE: COUNT }, so that it can be added to
 * others. */
json_t *histogram_to_full_json(const struct histogram *histogram);
void histogram_add_json(struct histogram *total, const json_t *whole);
