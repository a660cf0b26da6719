/* A role gets its host from whoever runs it: a daemon's main(), or the simulator. */
#pragma once

#include "conf/conf.h"
#include "hop/endpoint.h"
#include "stats/stats.h"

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

static inline uint64_t role_drain_ns(const struct role_host *host)
{
    return conf_drain_ns(&host->conf->pipeline);
}
