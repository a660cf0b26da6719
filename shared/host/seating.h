/* Where a daemon's cores run: close to its NICs, by what hwloc knows of the host. */
#pragma once

#include <hwloc.h>

#include "host/cpus.h"
#include "host/interfaces.h"

#define NO_NUMA_NODE (-1)

struct seat {
    cpu_set_t cpus;
    cpu_set_t helper_cpus; /* the rest of its NUMA node too */
    int numa_node;         /* of all its CPUs, or NO_NUMA_NODE */
};

struct seating {
    struct seat seats[CORES_MAX];
    unsigned count;
    struct nic_list nics;
    cpu_set_t near[NICS_MAX]; /* the allowed CPUs beside each; all of them where nothing is known */
};

struct seating_wish {
    const cpu_set_t *allowed;
    const cpu_set_t *listed; /* empty for "auto" */
    bool wants_many;
    bool is_busy; /* each core will take a whole CPU, so "auto" makes few */
};

/* This host's, with its NICs. NULL if hwloc cannot tell. */
hwloc_topology_t topology_load(void);

/*
 * Listed CPUs get a core each. "auto" gives some to every NUMA node that has one of the NICs, free
 * to move within it. A daemon that wants one core gets the first by its first NIC. The caller has
 * set `nics`.
 */
void seating_plan(struct seating *seating, hwloc_topology_t topology,
                  const struct seating_wish *wish);

/* The CPUs beside a NIC, allowed or not. It has a NUMA node only if the NIC has. */
struct seat seating_home_of(hwloc_topology_t topology, const struct nic *nic);

/* Marks the cores beside the NIC that has this address; all of them, if none is. */
void seating_mark_near(const struct seating *seating, const struct address *local,
                       bool is_near[CORES_MAX]);
