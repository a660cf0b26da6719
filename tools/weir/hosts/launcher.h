/* What srun, mpirun or their like has told this process, through its environment. */
#pragma once

#include "base/error.h"

#define JOB_BYTES 160

struct launch {
    uint64_t rank;
    uint64_t size;
    char job[JOB_BYTES]; /* the same for all ranks, and fit for a file's name */
};

/* `job` may be NULL. */
int launcher_read(struct launch *launch, const char *job, struct error *err);
