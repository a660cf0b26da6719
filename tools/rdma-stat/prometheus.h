/* The latest sample in Prometheus's text format: totals and gauges, in seconds and bytes. */
#pragma once

#include "rdma-stat/sampler.h"

void prometheus_print(const struct sampler *sampler, FILE *out);
