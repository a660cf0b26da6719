/* What a role is given by whoever runs it: a daemon's main(), or the simulator. */
#pragma once

#include "conf/conf.h"
#include "stats/stats.h"
#include "transport/transport.h"

struct role_host {
    struct core *core;
    const struct conf *conf;
    struct stats *stats;
    transport_finder_fn *find_transport;
    /* The role has nothing in flight any more, and may be destroyed once this has returned. */
    void (*on_done)(struct role_host *host, int exit_status);
    uint64_t unix_offset_ns; /* added to the core's time, it gives one that other hosts share */
    bool is_held;            /* a sender offers nothing until it is released */
};

/* How long a role that has been told to stop may go on finishing what is in flight. */
static inline uint64_t role_drain_ns(const struct role_host *host)
{
    return host->conf->pipeline.peer_timeout_ns / 2;
}

/* The memory that a role takes for one stream of the configured shape, with one receiver. */
struct needs {
    uint64_t pool_bytes;
    uint64_t locked_bytes;
};

/* An address with its transport. */
struct endpoint {
    const struct transport *transport;
    struct address address;
};

struct endpoint_list {
    struct endpoint items[ADDRESSES_MAX];
    unsigned count;
};
