#include "host/vicinity.h"

#include <string.h>

/* hwloc's own call for a common ancestor does not take I/O devices. */
static bool lies_under(hwloc_obj_t object, hwloc_obj_t ancestor)
{
    while (object != NULL && object != ancestor)
        object = object->parent;
    return object != NULL;
}

static bool is_nic(hwloc_obj_t device)
{
    return device->name != NULL && (device->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK ||
                                    device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS);
}

static void add_nics_under(struct vicinity *vicinity, hwloc_topology_t topology,
                           hwloc_obj_t ancestor, uint8_t distance)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device)) != NULL;) {
        if (vicinity->neighbour_count == NEIGHBOURS_MAX || !is_nic(device) ||
            !lies_under(device, ancestor) ||
            vicinity_distance(vicinity, device->name) != DISTANCE_FAR)
            continue;
        text_format(vicinity->neighbours[vicinity->neighbour_count].name, INTERFACE_NAME_BYTES,
                    "%s", device->name);
        vicinity->neighbours[vicinity->neighbour_count++].distance = distance;
    }
}

void vicinity_find(struct vicinity *vicinity, hwloc_topology_t topology, const char *pci_address,
                   const cpu_set_t *allowed)
{
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology, pci_address);
    uint8_t distance = 0;
    *vicinity = (struct vicinity){ 0 };
    if (device == NULL)
        return;
    vicinity->binding = placement_beside(topology, device, allowed);
    for (hwloc_obj_t above = device->parent; above->parent != NULL; above = above->parent)
        add_nics_under(vicinity, topology, above, distance++);
}

unsigned vicinity_distance(const struct vicinity *vicinity, const char *name)
{
    for (unsigned i = 0; i < vicinity->neighbour_count; i++)
        if (strcmp(vicinity->neighbours[i].name, name) == 0)
            return vicinity->neighbours[i].distance;
    return DISTANCE_FAR;
}
