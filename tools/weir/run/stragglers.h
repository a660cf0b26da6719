/* How a run's streams and hosts compare with one another. */
#pragma once

#include "weir/run/record.h"

/*
 * { "streams", "start_skew_ns", "slowest" }. `hosts` is the result's. The slowest is the host whose
 * streams are furthest below the median of the others in its role, or null with none to compare.
 */
json_t *stragglers_of(const struct record *record, const struct conf *conf, const json_t *hosts);
