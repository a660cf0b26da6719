#include "client/gpu_site.h"

#include "client/destination.h"
#include "host/devices.h"

_Static_assert(RAILS_MAX < 32, "each rail has a bit");

int gpu_site_read(struct gpu_site *site, const struct conf *conf, const char *key, bool is_real,
                  struct error *err)
{
    int ordinal = NO_GPU;
    cpu_set_t allowed;
    *site = (struct gpu_site){ 0 };
    if (!is_real)
        return gpu_read_key(&ordinal, conf, key, err);
    if (gpu_open_key(&site->gpu, conf, key, err) < 0)
        return error_code(err);
    if (site->gpu == NULL)
        return 0;
    hwloc_topology_t topology = topology_load();
    if (topology == NULL)
        return error_system(err, -errno, NO_TOPOLOGY_TEXT);
    sched_getaffinity(0, sizeof(allowed), &allowed);
    vicinity_find(&site->vicinity, topology, site->gpu->pci_address, &allowed);
    hwloc_topology_destroy(topology);
    return 0;
}

/* A VLAN or a bond is on no bus, but its RDMA device is. */
static unsigned distance_of(const struct vicinity *vicinity, const struct rail_plan *plan,
                            unsigned rail)
{
    char interface[INTERFACE_NAME_BYTES];
    struct address local;
    struct rdma_port port;
    if (!destination_find_local(plan, rail, &local))
        return DISTANCE_FAR;
    if (plan->transport->needs_device && host_rdma_locate(&local, &port) &&
        vicinity_distance(vicinity, port.device) != DISTANCE_FAR)
        return vicinity_distance(vicinity, port.device);
    return interface_name_of(interface, local.host) ? vicinity_distance(vicinity, interface)
                                                    : DISTANCE_FAR;
}

void gpu_site_mark_rails(const struct gpu_site *site, struct rail_plan *plan)
{
    unsigned least = DISTANCE_FAR;
    plan->far_rails = 0;
    for (unsigned i = 0; site->vicinity.neighbour_count > 0 && i < rail_plan_count(plan); i++) {
        unsigned distance = distance_of(&site->vicinity, plan, i);
        if (distance < least)
            plan->far_rails = (1U << i) - 1;
        else if (distance > least)
            plan->far_rails |= 1U << i;
        least = (unsigned)min_u64(least, distance);
    }
}

const struct binding *gpu_site_binding(const struct gpu_site *site)
{
    return CPU_COUNT(&site->vicinity.binding.cpus) > 0 ? &site->vicinity.binding : NULL;
}

void gpu_site_state_facts(const struct gpu_site *site, struct stats *stats)
{
    char ordinal[16];
    if (site->gpu == NULL)
        return;
    stats_set_fact(stats, FACT_gpu,
                   text_format(ordinal, sizeof(ordinal), "%d", site->gpu->ordinal));
    stats_set_fact(stats, FACT_gpu_pci_address, site->gpu->pci_address);
}
