/* The latest sample in Prometheus's text format: totals and gauges, in seconds and bytes. */
#pragma once

#include "rdma-stat/survey.h"

void prometheus_print(const struct survey *survey, FILE *out);
