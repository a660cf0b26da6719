/*
 * This is a model of etcd, with a client for each broker. Once it is unruly, it takes every liberty
 * that authority.h allows. A partition from PLACE_ETCD makes it unreachable from a server.
 */
#pragma once

#include "brokerd/cluster/directory.h"
#include "sim/sim.h"

enum etcd_state {
    ETCD_UP,
    ETCD_DOWN,   /* it refuses every call at once */
    ETCD_SILENT, /* calls time out, and are carried out once it is up */
};

/* One change of one key. With those before it, it is all that etcd held then, and so a backup. */
struct sim_change {
    struct list node;
    const struct sim_change *previous;
    char key[AUTHORITY_KEY_BYTES];
    char *value; /* NULL for a deletion */
    uint64_t revision;
};

struct sim_etcd {
    struct sim_node node; /* that its own events run on */
    struct sim_core core;
    enum etcd_state state;
    uint64_t revision;
    const struct sim_change *newest;
    struct list changes; /* those that a restore has undone too */
    struct list requests;
    struct list clients;

    /* A story may set these. */
    uint64_t trouble_one_in; /* so many calls and pieces of news is late or lost; or 0 */
    uint64_t swap_delay_ns;  /* before a swap gets to etcd, even if its call fails meanwhile */
    bool loses_answers;      /* to swaps, which are still made */
    uint64_t watch_held_until_ns[SIM_SERVERS_MAX]; /* no news is sent to that server before */

    uint64_t request_count; /* that brokers have made */
    uint64_t swap_count;    /* that have changed a key */
    uint64_t listing_count;
    /* Sees each key that a swap or a restore has changed. */
    void (*on_change)(struct sim *sim, const char *key, const char *value, bool is_restored);
};

void sim_etcd_create(struct sim *sim);
/* Drops the requests that are still on their way. No broker may be running. */
void sim_etcd_shut_down(struct sim *sim);
void sim_etcd_destroy(struct sim *sim);
/* Sets the node's `authority`, which lasts as long as etcd. */
struct authority *sim_etcd_connect(struct sim_node *broker);

void sim_etcd_set_state(struct sim *sim, enum etcd_state state);
/* Every watch that is behind has to list the keys again. */
void sim_etcd_compact(struct sim *sim);
/* For whoever has changed what a watch can reach. */
void sim_etcd_wake_watches(struct sim *sim);

const struct sim_change *sim_etcd_back_up(const struct sim *sim);
/* Its revisions go back too, unless `bumps_revision`. A backup of NULL is empty. */
void sim_etcd_restore(struct sim *sim, const struct sim_change *backup, bool bumps_revision);

/* As an operator with etcdctl. A value is NULL for a key that does not exist. */
const char *sim_etcd_get(const struct sim *sim, const char *key);
void sim_etcd_put(struct sim *sim, const char *key, const char *value);
