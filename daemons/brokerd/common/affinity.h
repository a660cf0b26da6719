/*
 * Stream affinity says which core each stream belongs to. A stream is assigned when its first
 * connection arrives, and stays for as long as that core has work for it. All cores share this
 * table, off the data path.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "host/cpus.h"

struct affinity {
    pthread_mutex_t lock;
    struct list assignments;
    unsigned core_count;
    unsigned loads[CORES_MAX];
};

void affinity_init(struct affinity *affinity, unsigned core_count);

/*
 * Returns the core for a connection: its stream's, or else the least loaded of those that are near.
 * The stream stays on that core at least until affinity_arrived().
 */
unsigned affinity_expect(struct affinity *affinity, uint32_t stream_hash, const bool *is_near);
void affinity_arrived(struct affinity *affinity, uint32_t stream_hash);

/* Assigns a stream to a core. Returns false if another has it. */
bool affinity_claim(struct affinity *affinity, uint32_t stream_hash, unsigned core);

/* Lets go of the core's streams that it no longer uses. Returns how many it keeps. */
unsigned affinity_sweep(struct affinity *affinity, unsigned core,
                        bool (*is_used)(uint32_t stream_hash, void *context), void *context);
