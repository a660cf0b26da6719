#include "host/placement.h"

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

static struct binding make_binding(hwloc_topology_t topology, const cpu_set_t *cpus,
                                   const cpu_set_t *allowed)
{
    for (hwloc_obj_t node = NULL; (node = next_node(topology, node)) != NULL;) {
        cpu_set_t own = cpus_of(topology, node, allowed);
        cpu_set_t both;
        CPU_AND(&both, &own, cpus);
        if (CPU_EQUAL(&both, cpus))
            return (struct binding){ *cpus, own, (int)node->os_index };
    }
    return (struct binding){ *cpus, *allowed, NO_NUMA_NODE };
}

static void add_binding(struct placement *placement, hwloc_topology_t topology,
                        const cpu_set_t *cpus, const cpu_set_t *allowed)
{
    placement->bindings[placement->count++] = make_binding(topology, cpus, allowed);
}

struct binding placement_near(hwloc_topology_t topology, const struct nic *nic)
{
    cpu_set_t any;
    memset(&any, UINT8_MAX, sizeof(any));
    const cpu_set_t near = cpus_near(topology, nic, &any);
    return make_binding(topology, &near, &any);
}

struct binding placement_beside(hwloc_topology_t topology, hwloc_obj_t device,
                                const cpu_set_t *allowed)
{
    const cpu_set_t cpus =
        cpus_of(topology, hwloc_get_non_io_ancestor_obj(topology, device), allowed);
    return make_binding(topology, &cpus, allowed);
}

static const cpu_set_t *home_of(const struct placement *placement,
                                const struct placement_request *request)
{
    if (request->home != NULL)
        return request->home;
    return placement->nics.count > 0 ? &placement->near[0] : request->allowed;
}

static void bind_listed(struct placement *placement, hwloc_topology_t topology,
                        const struct placement_request *request)
{
    cpu_set_t chosen = *request->listed;
    if (!request->wants_many && cpus_overlap(&chosen, home_of(placement, request)))
        CPU_AND(&chosen, &chosen, home_of(placement, request));
    for (size_t cpu = 0; cpu < CPU_SETSIZE && (request->wants_many || placement->count == 0);
         cpu++) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &chosen))
            add_binding(placement, topology, &one, request->allowed);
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
static void bind_by_nodes(struct placement *placement, hwloc_topology_t topology,
                          const struct placement_request *request)
{
    cpu_set_t wanted;
    CPU_ZERO(&wanted);
    for (unsigned i = 0; i < placement->nics.count; i++)
        CPU_OR(&wanted, &wanted, &placement->near[i]);
    for (unsigned turn = 0; turn < (request->is_busy ? 1 : AUTO_CORES_PER_NODE); turn++) {
        cpu_set_t left = placement->nics.count > 0 ? wanted : *request->allowed;
        for (hwloc_obj_t node = NULL; (node = next_node(topology, node)) != NULL;) {
            cpu_set_t cpus = cpus_of(topology, node, &left);
            CPU_XOR(&left, &left, &cpus);
            if (count_cores(topology, &cpus) > turn && placement->count < AUTO_CORES_MAX)
                add_binding(placement, topology, &cpus, request->allowed);
        }
    }
}

void placement_plan(struct placement *placement, hwloc_topology_t topology,
                    const struct placement_request *request)
{
    placement->count = 0;
    for (unsigned i = 0; i < placement->nics.count; i++)
        placement->near[i] = cpus_near(topology, &placement->nics.items[i], request->allowed);
    if (CPU_COUNT(request->listed) > 0)
        bind_listed(placement, topology, request);
    else if (request->wants_many)
        bind_by_nodes(placement, topology, request);
    if (placement->count == 0)
        add_binding(placement, topology, home_of(placement, request), request->allowed);
}

void placement_mark_near(const struct placement *placement, const struct address *local,
                         bool is_near[CORES_MAX])
{
    const cpu_set_t *near = NULL;
    unsigned count = 0;
    for (unsigned i = 0; i < placement->nics.count; i++)
        if (address_is_same_host(&placement->nics.items[i].address, local))
            near = &placement->near[i];
    for (unsigned i = 0; i < placement->count; i++)
        count += is_near[i] = near != NULL && cpus_overlap(near, &placement->bindings[i].cpus);
    if (count == 0)
        memset(is_near, true, placement->count);
}
