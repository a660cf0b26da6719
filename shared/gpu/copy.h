/*
 * A copy between a GPU and the host. It takes its turn in a CUDA stream, so it follows what was
 * queued there before, and goes before what is queued later. An event tells when it is over.
 */
#pragma once

#include "gpu/gpu.h"

enum gpu_direction {
    FROM_GPU,
    TO_GPU,
};

struct gpu_copy {
    const struct gpu *gpu;
    struct cuda_stream *stream;
    enum gpu_direction direction;
    uintptr_t device;
    uint8_t *host;
    const struct region *pool; /* that `host` lies in, and which gets pinned; or NULL */
    uint64_t bytes;
    struct cuda_event *event;
};

/* Queues it. After a failure, nothing of it is left in the stream. */
int gpu_copy_start(struct gpu_copy *copy, struct error *err);
/* Waits until one that was started is over. Any thread may, once. */
int gpu_copy_finish(struct gpu_copy *copy, struct error *err);
