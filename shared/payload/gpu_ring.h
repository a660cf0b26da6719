/*
 * A daemon's data on a GPU, for measuring: a ring of device memory in which each of the stream's
 * bytes lies at its offset, modulo the ring's size. The core queues a batch's copy as soon as it
 * can, so that the GPU is never idle, and a worker waits for each in turn.
 */
#pragma once

#include "gpu/copy.h"
#include "reactor/core.h"

#define GPU_RING_BYTES (64 * MIB)

struct gpu_ring {
    const struct gpu *gpu;
    struct cuda_stream *stream;
    uintptr_t base;
    struct workers *worker;
    /* On the core, in the order of the copies. */
    void (*on_copied)(struct gpu_ring *ring, void *request);
    struct error error; /* the first; every later copy has failed too */
};

/* The caller has set on_copied. It needs closing either way. */
int gpu_ring_open(struct gpu_ring *ring, struct core *core, const struct conf *conf,
                  const char *key, struct error *err);
/* No copy may be left. */
void gpu_ring_close(struct gpu_ring *ring);

/* Fills it with the first bytes of the generated stream. */
int gpu_ring_generate(struct gpu_ring *ring, uint64_t bytes, struct error *err);

/*
 * Copies the stream's bytes from an offset on, of which there may be none. `copy` gives the
 * direction, the host's memory with its pool, and the size.
 */
void gpu_ring_copy(struct gpu_ring *ring, struct gpu_copy copy, uint64_t offset, void *request);
