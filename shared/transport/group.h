/*
 * The collectives that a fabric's own library has. A group is an endpoint for them alone. Every
 * member makes the same calls in the same order, one at a time, on words of 64 bits.
 */
#pragma once

#include "transport/transport.h"

#define GROUP_NAME_BYTES 256

enum collective {
    COLLECTIVE_BARRIER,
    COLLECTIVE_BROADCAST,
    COLLECTIVE_REDUCE, /* the reductions are sums */
    COLLECTIVE_ALLREDUCE,
    COLLECTIVE_GATHER,
    COLLECTIVE_ALLGATHER,
    COLLECTIVE_SCATTER,
    COLLECTIVE_ALLTOALL,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_COUNT,
};

struct collective_call {
    enum collective collective;
    uint64_t count; /* of words in one member's block */
    uint32_t root;
    uint64_t *in;
    uint64_t *out; /* a broadcast's root leaves it alone */
};

struct group {
    const struct group_ops *ops;
    char provider[64];
    uint8_t name[GROUP_NAME_BYTES];        /* by which the other members find this one */
    uint64_t counts_max[COLLECTIVE_COUNT]; /* in one call; 0 for a collective that it lacks */
    uint64_t broadcast_step;               /* a broadcast's count must be a multiple of this */
    uint32_t rank;
    bool is_busy; /* with a join or a call, which moves on while the core turns */
    struct error error;
};

struct group_setup {
    struct core *core;
    const struct transport *transport;
    const struct address *local; /* of the NIC to use */
    uint32_t rank;
    uint32_t size;
};

struct group_ops {
    /* It blocks. A provider with no collectives gives a group that can only be closed. */
    int (*open)(struct group **out, const struct group_setup *setup, struct error *err);
    /* Takes every member's name, in their order. */
    void (*join)(struct group *group, const uint8_t *names);
    /* The buffers are the provider's until the group is no longer busy, or is closed. */
    void (*start)(struct group *group, const struct collective_call *call);
    void (*close)(struct group *group);
};

/* NULL for a transport that has no library of that kind. */
const struct group_ops *transport_group_ops(const struct transport *transport);
