/*
 * A stand-in for CUDA's driver, with two GPUs at the PCI addresses 0000:50:00.0 and 0000:51:00.0.
 *
 * Its device addresses lie in mappings that fault when touched. Each stream is a thread that does
 * its work in order, each piece after a pause, so whoever does not wait gets the bytes from before.
 * Calls check the thread's context, and that streams and events are of it. It is stricter than the
 * real one in that no stream waits for another by itself, a copy from a GPU needs pinned memory,
 * and it aborts if memory is unpinned or freed under a copy.
 *
 * With WEIR_TEST_GPU_DUMP=NAME, memory that was filled from pinned memory alone is written to the
 * file NAME.GPU when it is freed.
 */
#pragma once

#include "gpu/driver.h"

#define STAND_IN_GPUS 2

/* What a test does beside the driver's calls. */
struct stand_in {
    /* The stream stops here until the descriptor gives a byte or an end. */
    void (*hold)(struct cuda_stream *stream, int fd);
    /* As a kernel would. It takes the data now. */
    void (*write)(struct cuda_stream *stream, uintptr_t to, const void *data, size_t bytes);
    /* Waits for the stream first. */
    void (*read)(struct cuda_stream *stream, void *data, uintptr_t from, size_t bytes);
    /* As a kernel that faults: the context does no more work, until it is mended. */
    void (*fault)(struct cuda_stream *stream);
    void (*mend)(void);
    void (*capture)(struct cuda_stream *stream, bool is_capturing);
    /* Pinned ranges and events that have not been given back. */
    unsigned (*count_held)(void);
    unsigned (*count_unpinned_copies)(void);
    struct cuda_context *(*current_context)(void);
};

extern const struct stand_in stand_in;
