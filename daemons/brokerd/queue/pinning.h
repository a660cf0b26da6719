/*
 * What a stream's links will pin. A receiver's buffers join the queue's pool, which every link
 * registers, so one that does not fit must be refused before it costs the sender its link.
 */
#pragma once

#include "brokerd/common/context.h"

/* One link's share. Its owner keeps the last two fields up to date. */
struct pin {
    struct list node;
    const struct link *link;
    bool has_queue_pool;
    uint64_t own_bytes; /* of a pool that only this link registers */
};

struct pinning {
    struct stream_context *stream;
    struct list pins;
    uint64_t queue_bytes; /* of the queue's pool */
    uint64_t charged_bytes;
};

void pinning_init(struct pinning *pinning, struct stream_context *stream);
void pinning_destroy(struct pinning *pinning);

/* The link is charged for by the next pinning_update(). */
void pinning_add(struct pinning *pinning, struct pin *pin, const struct link *link);
/* Gives back what a link that has closed had pinned. */
void pinning_remove(struct pinning *pinning, struct pin *pin);
/* The same for a share that has shrunk. */
void pinning_release(struct pinning *pinning);
/* Charges the broker for all the links as they are now, with a queue's pool of this size. */
int pinning_update(struct pinning *pinning, uint64_t queue_bytes, struct error *err);

/* What one link pins, with pools of so many bytes. */
uint64_t pinning_cost(const struct link *link, uint64_t pool_bytes);
