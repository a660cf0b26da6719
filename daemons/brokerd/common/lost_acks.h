/*
 * A receiver's last acks can be lost with its link. This table remembers how far the broker had
 * counted, so that the rest is counted when the receiver returns and says where it is. All cores
 * share it, since the stream may be another core's by then.
 */
#pragma once

#include <pthread.h>

#include "hop/frames.h"

#define LOST_ACKS_MAX 1024

/* Offsets in the stream. */
struct counted_offsets {
    uint64_t acknowledged;
    uint64_t delivered;
    uint64_t offered; /* no ack can have passed it */
};

struct lost_acks {
    pthread_mutex_t lock;
    uint64_t count; /* of all that were ever noted; the newest replaces the oldest */
    struct lost_ack {
        struct id instance;
        struct id stream;
        struct counted_offsets counted;
    } items[LOST_ACKS_MAX];
};

#define LOST_ACKS_INITIALIZER             \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

void lost_acks_note(struct lost_acks *table, const struct lost_ack *entry);
/* Removes the entry of a receiver that has returned. Returns false if there is none. */
bool lost_acks_take(struct lost_acks *table, const struct hello *hello,
                    struct counted_offsets *counted);
