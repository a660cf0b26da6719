/* The measurements of every link between some hosts, and which of them are slow. */
#pragma once

#include "weir/hosts/hosts.h"

struct link_figures {
    double bytes_per_second;
    double latency_ns;
};

struct links {
    size_t host_count;
    struct link_figures *all;   /* by where the data comes from, and then where it goes */
    struct link_figures normal; /* what the best quarter of them reach */
};

static inline struct link_figures *links_at(const struct links *links, size_t from, size_t to)
{
    return &links->all[from * links->host_count + to];
}

/* Sets `normal`, once all are measured. */
void links_find_normal(struct links *links);
/* In either direction. */
bool links_is_slow(const struct links *links, size_t one, size_t other);

/* { "links", "normal", "slow_hosts", "slow_links", "verdict": { "text" } } */
json_t *links_to_json(const struct links *links, const struct hosts *hosts);
