/* Finds the host's daemons anew for each sample, and keeps hold of those that it has seen. */
#pragma once

#include "rdma-stat/target.h"

#define SAMPLER_FOLDERS_MAX 2

struct sampler {
    char folders[SAMPLER_FOLDERS_MAX][PATH_MAX];
    unsigned folder_count;
    struct list targets;
    json_t *warned; /* the paths that could not be read */
    uint64_t sampled_ns;
    double seconds; /* between the last two samples, or 0 */
};

/* In $WEIR_RUNTIME_DIR if that is set, or else the system's folder and the user's own. */
int sampler_open(struct sampler *sampler, struct error *err);
void sampler_close(struct sampler *sampler);
/* Returns an array of the targets' entries. */
json_t *sampler_sample(struct sampler *sampler);
