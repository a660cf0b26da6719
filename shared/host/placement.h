/* Where a daemon's cores run: close to its NICs, by what hwloc knows of the host. */
#pragma once

#include <hwloc.h>

#include "host/cpus.h"
#include "host/interfaces.h"

#define NO_NUMA_NODE (-1)
#define NO_TOPOLOGY_TEXT "hwloc cannot read this host's topology (is a HWLOC_ variable set?)"

struct binding {
    cpu_set_t cpus;
    cpu_set_t helper_cpus; /* the rest of its NUMA node too */
    int numa_node;         /* of all its CPUs, or NO_NUMA_NODE */
};

struct placement {
    struct binding bindings[CORES_MAX];
    unsigned count;
    struct nic_list nics;
    cpu_set_t near[NICS_MAX]; /* the allowed CPUs beside each; all of them where nothing is known */
};

struct placement_request {
    const cpu_set_t *allowed;
    const cpu_set_t *listed; /* empty for "auto" */
    bool wants_many;
    bool is_busy;          /* each core will take a whole CPU, so "auto" makes few */
    const cpu_set_t *home; /* where a daemon of one core belongs; NULL for beside its first NIC */
};

/* This host's, with its NICs. NULL if hwloc cannot tell. */
hwloc_topology_t topology_load(void);

/*
 * Listed CPUs get a core each. "auto" gives some to every NUMA node that has one of the NICs, free
 * to move within it. A daemon that wants one core gets the first by its first NIC. The caller has
 * set `nics`.
 */
void placement_plan(struct placement *placement, hwloc_topology_t topology,
                    const struct placement_request *request);

/* The CPUs beside a NIC, allowed or not. It has a NUMA node only if the NIC has. */
struct binding placement_near(hwloc_topology_t topology, const struct nic *nic);

/* The allowed CPUs beside a device, of which there may be none. */
struct binding placement_beside(hwloc_topology_t topology, hwloc_obj_t device,
                                const cpu_set_t *allowed);

/* Marks the cores beside the NIC that has this address; all of them, if none is. */
void placement_mark_near(const struct placement *placement, const struct address *local,
                         bool is_near[CORES_MAX]);
