/* What is near a device on the PCI bus, such as a GPU, by what hwloc knows of the host. */
#pragma once

#include "host/placement.h"

#define NEIGHBOURS_MAX 64
#define DISTANCE_FAR UINT8_MAX

/* All zero stands for a device that hwloc does not know, from which all is equally far. */
struct vicinity {
    struct binding binding; /* of the allowed CPUs beside it, which may be none */
    /* The network interfaces and RDMA devices that share less than the whole host with it. */
    struct {
        char name[INTERFACE_NAME_BYTES];
        uint8_t distance; /* the bridges and the like that lie above it, up to one that both have */
    } neighbours[NEIGHBOURS_MAX];
    unsigned neighbour_count;
};

/* `pci_address` is such as "0000:17:00.0". */
void vicinity_find(struct vicinity *vicinity, hwloc_topology_t topology, const char *pci_address,
                   const cpu_set_t *allowed);
unsigned vicinity_distance(const struct vicinity *vicinity, const char *name);
