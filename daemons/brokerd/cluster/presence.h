/*
 * Brokers know who is up by a link that each keeps to every other. The first core dials, and any
 * core answers, with the broker's status whenever that changes. No rule of safety rests on this.
 */
#pragma once

#include "brokerd/cluster/registration.h"
#include "hop/link.h"

/* One core's part in the cluster. */
struct presence {
    struct broker_context *broker;
    struct registration registration; /* only the first core's is used */
    struct list probes;               /* links from here */
    struct list callers;              /* links to here */
    uint64_t seen_changes;            /* of the directory's brokers */
    uint32_t told_senders;
    bool told_has_etcd;
    uint64_t told_ns;
    struct timer timer;
};

/* For a broker that stands alone, it does nothing but refuse callers. */
void presence_init(struct presence *presence, struct broker_context *broker);
int presence_add_link(struct presence *presence, struct link *link, struct error *err);
void presence_pump(struct presence *presence);
/* Dials anew where a link was made with another key. */
void presence_use_key(struct presence *presence, const struct key *key);
void presence_stop(struct presence *presence);
bool presence_is_idle(const struct presence *presence);
void presence_destroy(struct presence *presence);
