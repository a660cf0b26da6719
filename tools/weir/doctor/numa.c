/* How far each daemon's threads would be from its NICs. */
#include <stdlib.h>

#include "conf/options.h"
#include "daemon/allocate.h"
#include "host/placement.h"
#include "weir/doctor/checks.h"

#define CHECK "NUMA distance"

/* In the firmware's units, where 10 is a node's own memory; or 0 if it does not say. */
static uint64_t distance_between(hwloc_topology_t topology, int from, int to)
{
    struct hwloc_distances_s *matrix = NULL;
    unsigned count = 1;
    hwloc_uint64_t there = 0;
    hwloc_uint64_t back = 0;
    if (from == NO_NUMA_NODE ||
        hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix, 0, 0) < 0 ||
        count == 0)
        return 0;
    hwloc_distances_obj_pair_values(
        matrix, hwloc_get_numanode_obj_by_os_index(topology, (unsigned)from),
        hwloc_get_numanode_obj_by_os_index(topology, (unsigned)to), &there, &back);
    hwloc_distances_release(topology, matrix);
    return there;
}

static bool has_binding_in(const struct placement *placement, const cpu_set_t *cpus)
{
    for (unsigned i = 0; i < placement->count; i++)
        if (cpus_overlap(&placement->bindings[i].cpus, cpus))
            return true;
    return false;
}

/* A daemon with one thread can be beside only one of its NICs, and takes the first. */
static void examine_nic(struct checks *checks, hwloc_topology_t topology, enum role role,
                        const struct placement *placement, unsigned index)
{
    const struct role_def *def = &role_defs[role];
    const struct nic *nic = &placement->nics.items[index];
    const struct binding home = placement_near(topology, nic);
    char far[256];
    char cpus[STATS_CPUS_BYTES];
    if (home.numa_node == NO_NUMA_NODE) {
        checks_add_finding(checks, FINDING_OK, CHECK, "%s belongs to no one node", nic->interface);
        return;
    }
    if (has_binding_in(placement, &home.cpus)) {
        checks_add_finding(checks, FINDING_OK, CHECK, "%s would run on node %d, with %s",
                           def->program, home.numa_node, nic->interface);
        return;
    }
    uint64_t distance =
        distance_between(topology, placement->bindings[0].numa_node, home.numa_node);
    text_format(far, sizeof(far), "%s would run on CPU %s, away from %s on node %d", def->program,
                cpus_format(cpus, sizeof(cpus), &placement->bindings[0].cpus), nic->interface,
                home.numa_node);
    if (distance != 0)
        text_append(far, sizeof(far), " (distance %" PRIu64 ", where 10 is local)", distance);
    if (role != ROLE_BROKER && index > 0)
        checks_add_finding(checks, FINDING_OK, CHECK, "%s", far);
    else
        checks_add_finding(checks, FINDING_WARNING, CHECK,
                           "%s; give %s some of CPUs %s, and let the process use them", far,
                           def->cores_key, cpus_format(cpus, sizeof(cpus), &home.cpus));
}

static void examine_role(struct checks *checks, hwloc_topology_t topology, enum role role)
{
    const struct conf *conf = checks->conf;
    const struct endpoint_list *locals = &checks->setups[role].locals;
    const char *key = role_defs[role].cores_key;
    cpu_set_t listed;
    struct error err;
    if (cpus_parse(&listed, option_text(option_find(key), conf), &err) < 0) {
        conf_blame(conf, key, &err);
        checks_add_finding(checks, checks->roles_are_named ? FINDING_FAILED : FINDING_WARNING,
                           "cores", "%s", err.text);
        return;
    }
    struct placement *placement = allocate(1, sizeof(*placement));
    for (unsigned i = 0; i < locals->count; i++)
        interface_add_nics(&placement->nics, &locals->items[i].address);
    placement_plan(placement, topology,
                   &(struct placement_request){ cpus_allowed(), &listed, role == ROLE_BROKER,
                                                conf->pipeline.poll == POLL_BUSY, NULL });
    if (hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) == 1)
        checks_add_finding(checks, FINDING_OK, CHECK, "this host has one node");
    else
        for (unsigned i = 0; i < placement->nics.count; i++)
            examine_nic(checks, topology, role, placement, i);
    free(placement);
}

void examine_numa(struct checks *checks)
{
    hwloc_topology_t topology = topology_load();
    if (topology == NULL) {
        checks_add_finding(
            checks, FINDING_FAILED, CHECK,
            "hwloc cannot read this host's topology; unset any HWLOC_ variable, and mount /sys");
        return;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (checks->setups[role].is_used)
            examine_role(checks, topology, role);
    hwloc_topology_destroy(topology);
}
