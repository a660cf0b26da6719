/*
 * A handle's copies between its buffers and GPUs. The program's thread queues each on a CUDA stream
 * of the program's, and goes on. A thread that starts with the first copy waits for each in turn,
 * and then lets go of its buffer. All of this is under the handle's lock.
 */
#pragma once

#include "client/outbox/outbox.h"
#include "gpu/copy.h"
#include "reactor/thread.h"

#define GPU_RANGES_MAX 64
#define NO_POSITION UINT64_MAX

/* Memory of a GPU that the program has registered. */
struct gpu_range {
    const struct gpu *gpu; /* NULL if the slot is free */
    uintptr_t start;
    uint64_t bytes;
};

struct copy {
    struct list node;
    struct gpu_copy work;
    uint64_t position; /* NO_POSITION for a message that could not be sent after all */
    struct loan loan;  /* a sender's */
    void *parcel;      /* a receiver's, or NULL */
};

struct copies {
    struct monitor *monitor;
    /* A copy has left the list. `failure` may be NULL. */
    void (*on_over)(struct copies *copies, struct copy *copy, const struct error *failure);
    struct list queued;
    uint64_t added_count;
    uint64_t over_count;
    struct error failure; /* the first */
    struct gpu_range ranges[GPU_RANGES_MAX];
    unsigned range_count; /* slots from here on are free */
    pthread_cond_t wake;
    struct thread thread;
    bool has_thread;
    bool is_ending;
};

void copies_init(struct copies *copies, struct monitor *monitor);
/* Without the lock. Waits for those that are queued, since the GPU will yet touch their buffers. */
void copies_destroy(struct copies *copies);

int copies_register(struct copies *copies, struct gpu_range range, struct error *err);
/* The range that has this address, or NULL. */
struct gpu_range *copies_find_range(struct copies *copies, const void *memory);
/* Waits until no copy lies in it. */
int copies_unregister(struct copies *copies, struct gpu_range *range, struct deadline *deadline,
                      struct error *err);

/* Makes a copy of or to that memory, which must be a GPU's. Free it, or else add it. */
int copies_prepare(struct copies *copies, struct copy **out, const void *memory, uint64_t bytes,
                   struct error *err);
/* Queues it on its CUDA stream, and lets go of the lock for that. */
int copies_start(struct copies *copies, struct copy *copy, struct error *err);
/* For one that has started. */
void copies_add(struct copies *copies, struct copy *copy);

/* Of the oldest copy that is not over, or NO_POSITION. */
uint64_t copies_first_position(const struct copies *copies);
/* Waits until those up to a position are over. Once any has failed, it gives that failure. */
int copies_await(struct copies *copies, uint64_t position, struct deadline *deadline,
                 struct error *err);
