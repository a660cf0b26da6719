#include "host/seating.h"

#include <hwloc/glibc-sched.h>
#include <string.h>

/* A stream needs one core, and a few of them fill any NIC or disk. */
#define AUTO_CORES_MAX 16
#define AUTO_CORES_PER_NODE 8

hwloc_topology_t topology_load(void)
{
    /* These would wake the drivers of any GPUs, or move this thread from CPU to CPU. */
    static const char *const unwanted[] = { "cuda",      "nvml", "opencl", "rsmi",
                                            "levelzero", "gl",   "x86",    "pci" };
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) < 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

static cpu_set_t cpus_of(hwloc_topology_t topology, hwloc_obj_t object, const cpu_set_t *allowed)
{
    cpu_set_t cpus;
    hwloc_cpuset_to_glibc_sched_affinity(topology, object->cpuset, &cpus, sizeof(cpus));
    CPU_AND(&cpus, &cpus, allowed);
    return cpus;
}

/* A VLAN or a bond is on no bus, but its RDMA device is. */
static cpu_set_t cpus_near(hwloc_topology_t topology, const struct nic *nic,
                           const cpu_set_t *allowed)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device)) != NULL;) {
        if (device->name == NULL ||
            (strcmp(device->name, nic->interface) != 0 && strcmp(device->name, nic->device) != 0))
            continue;
        cpu_set_t cpus =
            cpus_of(topology, hwloc_get_non_io_ancestor_obj(topology, device), allowed);
        if (CPU_COUNT(&cpus) > 0)
            return cpus;
    }
    return *allowed;
}

static hwloc_obj_t next_node(hwloc_topology_t topology, hwloc_obj_t node)
{
    return hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node);
}

static struct seat make_seat(hwloc_topology_t topology, const cpu_set_t *cpus,
                             const cpu_set_t *allowed)
{
    for (hwloc_obj_t node = NULL; (node = next_node(topology, node)) != NULL;) {
        cpu_set_t own = cpus_of(topology, node, allowed);
        cpu_set_t both;
        CPU_AND(&both, &own, cpus);
        if (CPU_EQUAL(&both, cpus))
            return (struct seat){ *cpus, own, (int)node->os_index };
    }
    return (struct seat){ *cpus, *allowed, NO_NUMA_NODE };
}

static void add_seat(struct seating *seating, hwloc_topology_t topology, const cpu_set_t *cpus,
                     const cpu_set_t *allowed)
{
    seating->seats[seating->count++] = make_seat(topology, cpus, allowed);
}

struct seat seating_home_of(hwloc_topology_t topology, const struct nic *nic)
{
    cpu_set_t any;
    memset(&any, UINT8_MAX, sizeof(any));
    const cpu_set_t near = cpus_near(topology, nic, &any);
    return make_seat(topology, &near, &any);
}

static void seat_listed(struct seating *seating, hwloc_topology_t topology,
                        const struct seating_wish *wish)
{
    cpu_set_t chosen = *wish->listed;
    if (!wish->wants_many && seating->nics.count > 0 && cpus_overlap(&chosen, &seating->near[0]))
        CPU_AND(&chosen, &chosen, &seating->near[0]);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && (wish->wants_many || seating->count == 0); cpu++) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &chosen))
            add_seat(seating, topology, &one, wish->allowed);
    }
}

/* The threads of one core share its speed, and so count once. */
static unsigned count_cores(hwloc_topology_t topology, const cpu_set_t *cpus)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    unsigned count = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_by_depth(topology, depth, core)) != NULL;) {
        cpu_set_t own = cpus_of(topology, core, cpus);
        count += CPU_COUNT(&own) > 0;
    }
    return count;
}

/* Node by node in turn. Where two kinds of memory have the same CPUs, the first stands for both. */
static void seat_by_nodes(struct seating *seating, hwloc_topology_t topology,
                          const struct seating_wish *wish)
{
    cpu_set_t wanted;
    CPU_ZERO(&wanted);
    for (unsigned i = 0; i < seating->nics.count; i++)
        CPU_OR(&wanted, &wanted, &seating->near[i]);
    for (unsigned turn = 0; turn < (wish->is_busy ? 1 : AUTO_CORES_PER_NODE); turn++) {
        cpu_set_t left = seating->nics.count > 0 ? wanted : *wish->allowed;
        for (hwloc_obj_t node = NULL; (node = next_node(topology, node)) != NULL;) {
            cpu_set_t cpus = cpus_of(topology, node, &left);
            CPU_XOR(&left, &left, &cpus);
            if (count_cores(topology, &cpus) > turn && seating->count < AUTO_CORES_MAX)
                add_seat(seating, topology, &cpus, wish->allowed);
        }
    }
}

void seating_plan(struct seating *seating, hwloc_topology_t topology,
                  const struct seating_wish *wish)
{
    seating->count = 0;
    for (unsigned i = 0; i < seating->nics.count; i++)
        seating->near[i] = cpus_near(topology, &seating->nics.items[i], wish->allowed);
    if (CPU_COUNT(wish->listed) > 0)
        seat_listed(seating, topology, wish);
    else if (wish->wants_many)
        seat_by_nodes(seating, topology, wish);
    if (seating->count == 0)
        add_seat(seating, topology, seating->nics.count > 0 ? &seating->near[0] : wish->allowed,
                 wish->allowed);
}

void seating_mark_near(const struct seating *seating, const struct address *local,
                       bool is_near[CORES_MAX])
{
    const cpu_set_t *near = NULL;
    unsigned count = 0;
    for (unsigned i = 0; i < seating->nics.count; i++)
        if (address_is_same_host(&seating->nics.items[i].address, local))
            near = &seating->near[i];
    for (unsigned i = 0; i < seating->count; i++)
        count += is_near[i] = near != NULL && cpus_overlap(near, &seating->seats[i].cpus);
    if (count == 0)
        memset(is_near, true, seating->count);
}
