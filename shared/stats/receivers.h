/* A stream's receivers as its broker sees them: those attached, and those with a cursor. */
#pragma once

#include "base/name.h"
#include "stats/histogram.h"

#define STATS_RECEIVERS_MAX 320

/* A figure is COUNTER_ABSENT until the receiver has been told where it starts. */
struct receiver_entry {
    char name[NAME_BYTES];
    _Atomic uint64_t is_attached;
    _Atomic uint64_t delivered_offset;
    _Atomic uint64_t lag_bytes;
    /* These are COUNTER_ABSENT unless it is a group, whose offset is that of its floor. */
    _Atomic uint64_t members;
    _Atomic uint64_t parked_messages;
};

struct receiver_table {
    _Atomic uint64_t count;
    struct receiver_entry entries[STATS_RECEIVERS_MAX];
};
