/* Inspects the fabric between some hosts, and returns the result. */
#pragma once

#include "weir/hosts/hosts.h"
#include "weir/run/plan.h"

#define FABRIC_HOSTS_MAX 256

struct inspection_options {
    uint64_t large_bytes;
    bool skips_provider;
};

/*
 * Of the plan it takes the configuration, the duration and the requirements. There is always a
 * result, with an "error" or with figures. Returns the exit status.
 */
int inspect_fabric(struct hosts *hosts, const struct run_plan *plan,
                   const struct inspection_options *options, json_t **result);
