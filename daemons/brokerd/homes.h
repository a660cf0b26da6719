/*
 * Which core each stream belongs to. A stream gets its home when its first connection arrives, and
 * keeps it for as long as that core has work for it. All cores share this, off the data path.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "host/cpus.h"

struct homes {
    pthread_mutex_t lock;
    struct list homes;
    unsigned core_count;
    unsigned loads[CORES_MAX];
};

void homes_init(struct homes *homes, unsigned core_count);

/*
 * The core for a connection: its stream's home, or else the least loaded of those that are near.
 * That stays its home at least until homes_arrived().
 */
unsigned homes_expect(struct homes *homes, uint32_t stream_hash, const bool *is_near);
void homes_arrived(struct homes *homes, uint32_t stream_hash);

/* Makes a core the stream's home. Returns false if another is. */
bool homes_claim(struct homes *homes, uint32_t stream_hash, unsigned core);

/* Lets go of the core's streams that it no longer uses. Returns how many it keeps. */
unsigned homes_sweep(struct homes *homes, unsigned core,
                     bool (*is_used)(uint32_t stream_hash, void *context), void *context);
