/* RDMA devices, their ports, and the port behind each address that a role would use. */
#include <arpa/inet.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <unistd.h>

#include "hop/inlet.h"
#include "host/devices.h"
#include "weir/doctor/checks.h"

#define PORTS_MAX 64
#define CONNECTION_MANAGER "/dev/infiniband/rdma_cm"
#define ROCE_HEADER_BYTES 104 /* the most that IPv6, UDP and RoCE add to a packet, rounded up */

struct port {
    struct ibv_context *context;
    const char *device;
    uint8_t number;
    struct ibv_port_attr attributes;
    int read_depth;
};

struct fabric {
    struct port ports[PORTS_MAX];
    unsigned count;
    bool is_needed;
};

static bool is_ethernet(const struct port *port)
{
    return port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
}

static bool is_roce(const struct port *port)
{
    return is_ethernet(port) && port->context->device->transport_type == IBV_TRANSPORT_IB;
}

static void add_ports(struct checks *checks, struct fabric *fabric, struct ibv_device *device)
{
    const char *name = ibv_get_device_name(device);
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr limits;
    if (context == NULL) {
        checks_add_finding(
            checks, fabric->is_needed ? FINDING_FAILED : FINDING_WARNING, "RDMA device",
            "%s cannot be opened (%s); let this user read and write /dev/infiniband/uverbs*", name,
            strerror(errno));
        return;
    }
    unsigned before = fabric->count;
    unsigned port_count = ibv_query_device(context, &limits) == 0 ? limits.phys_port_cnt : 0;
    for (unsigned number = 1; number <= port_count && fabric->count < PORTS_MAX; number++) {
        struct port *port = &fabric->ports[fabric->count];
        *port = (struct port){ context, name, (uint8_t)number,
                               .read_depth = limits.max_qp_init_rd_atom < limits.max_qp_rd_atom
                                                 ? limits.max_qp_init_rd_atom
                                                 : limits.max_qp_rd_atom };
        fabric->count += ibv_query_port(context, port->number, &port->attributes) == 0;
    }
    if (fabric->count == before)
        ibv_close_device(context);
    else
        checks_add_finding(checks, FINDING_OK, "RDMA device", "%s, firmware %s", name,
                           limits.fw_ver);
}

static void note_no_device(struct checks *checks, const struct fabric *fabric)
{
    glob_t found;
    bool kernel_has_any = glob("/sys/class/infiniband/*", 0, NULL, &found) == 0;
    if (!fabric->is_needed)
        checks_add_finding(checks, FINDING_OK, "RDMA device",
                           "none, and this configuration needs none");
    else if (kernel_has_any)
        checks_add_finding(
            checks, FINDING_FAILED, "RDMA device",
            "the kernel has %s, but libibverbs cannot use it; run \"modprobe ib_uverbs\", "
            "install rdma-core's providers (ibverbs-providers on Debian), and in a container "
            "pass /dev/infiniband in",
            basename(found.gl_pathv[0]));
    else
        checks_add_finding(
            checks, FINDING_FAILED, "RDMA device",
            "verbs needs one, and this host has none; load the NIC's driver (such as "
            "\"modprobe mlx5_ib\") and install rdma-core, or use tcp or shm");
    globfree(&found);
}

static void examine_state(struct checks *checks, const struct port *port)
{
    enum ibv_port_state state = port->attributes.state;
    if (state == IBV_PORT_ACTIVE)
        checks_add_finding(checks, FINDING_OK, "port", "%s/%u is active, on %s", port->device,
                           port->number,
                           is_roce(port)       ? "RoCE"
                           : is_ethernet(port) ? "iWARP"
                                               : "InfiniBand");
    else
        checks_add_finding(checks, FINDING_WARNING, "port", "%s/%u is %s; if it is to be used, %s",
                           port->device, port->number, ibv_port_state_str(state),
                           state == IBV_PORT_INIT ? "start a subnet manager (opensm) on its fabric"
                           : is_ethernet(port)
                               ? "check its cable, and run \"ip link set INTERFACE up\""
                               : "check its cable and its switch port");
}

static void examine_gid(struct checks *checks, const struct port *port, const struct address *local,
                        const struct rdma_port *located)
{
    char gid[INET6_ADDRSTRLEN];
    char mapping[256];
    inet_ntop(AF_INET6, located->gid, gid, sizeof(gid));
    text_format(mapping, sizeof(mapping), "%s is on %s/%u with GID %s", local->host, port->device,
                port->number, gid);
    int index = -1;
    bool is_routable = false;
    for (int i = 0; is_roce(port) && !is_routable && i < port->attributes.gid_tbl_len; i++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(port->context, port->number, (uint32_t)i, &entry, 0) != 0 ||
            memcmp(entry.gid.raw, located->gid, sizeof(located->gid)) != 0)
            continue;
        index = i;
        is_routable = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
    }
    if (!is_roce(port))
        checks_add_finding(checks, FINDING_OK, "address", "%s", mapping);
    else if (is_routable)
        checks_add_finding(checks, FINDING_OK, "address", "%s, RoCE v2 at index %d", mapping,
                           index);
    else
        checks_add_finding(
            checks, FINDING_WARNING, "address",
            "%s, which has no RoCE v2 entry, and so cannot cross a router; enable RoCE v2 on "
            "the NIC, or keep all hosts in one subnet",
            mapping);
}

static unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static void examine_mtu(struct checks *checks, const struct port *port, const struct address *local)
{
    unsigned active = mtu_bytes(port->attributes.active_mtu);
    unsigned most = mtu_bytes(port->attributes.max_mtu);
    char interface[INTERFACE_NAME_BYTES];
    char fix[160] = "raise the MTU of its partition in the subnet manager";
    if (is_ethernet(port) && interface_name_of(interface, local->host))
        text_format(fix, sizeof(fix),
                    "run \"ip link set %s mtu %u\", and do the same on every host and switch",
                    interface, most + ROCE_HEADER_BYTES);
    if (active >= most)
        checks_add_finding(checks, FINDING_OK, "MTU", "%u on %s/%u", active, port->device,
                           port->number);
    else
        checks_add_finding(checks, FINDING_WARNING, "MTU", "%u on %s/%u, which can do %u; %s",
                           active, port->device, port->number, most, fix);
}

/* The pulls of a rail are spread over its channels, and each queue pair takes so many at once. */
static void examine_depth(struct checks *checks, const struct port *port, enum role role)
{
    const struct conf *conf = checks->conf;
    bool is_last_hop = role == ROLE_RECEIVER;
    const struct hop_conf *hop = is_last_hop ? &conf->broker_to_receiver : &conf->sender_to_broker;
    const struct spread spread = spread_over(checks->setups[role].locals.count, hop->channels);
    const struct shape shape = conf_shape(hop);
    uint64_t pulls = min_u64(inlet_pulls_max(is_last_hop ? conf->receiver.concurrent_rdma_pulls
                                                         : conf->broker.concurrent_rdma_pulls,
                                             spread.rails, shape),
                             shape.window * divide_up(shape.batch_bytes, PULL_BYTES_MAX));
    uint64_t depth = (uint64_t)port->read_depth;
    if (depth == 0)
        checks_add_finding(checks, FINDING_FAILED, "read depth",
                           "%s allows no RDMA READ; use another device, or tcp", port->device);
    else if (depth * spread.channels >= pulls)
        checks_add_finding(checks, FINDING_OK, "read depth", "%" PRIu64 " on each queue pair of %s",
                           depth, port->device);
    else
        checks_add_finding(checks, FINDING_WARNING, "read depth",
                           "%s takes %" PRIu64 " READs on a queue pair, so some of %" PRIu64
                           " pulls would queue; raise %s.channels to %" PRIu64,
                           port->device, depth, pulls,
                           is_last_hop ? "broker_to_receiver" : "sender_to_broker",
                           divide_up(pulls, depth));
}

static void examine_address(struct checks *checks, const struct fabric *fabric, enum role role,
                            const struct address *local)
{
    struct rdma_port located;
    struct error err;
    bool is_loopback = address_is_loopback(local);
    if (!is_loopback && fabric->count == 0)
        return;
    const struct port *port = NULL;
    host_rdma_locate(local, &located);
    for (unsigned i = 0; i < fabric->count; i++)
        if (strcmp(fabric->ports[i].device, located.device) == 0 &&
            fabric->ports[i].number == located.port)
            port = &fabric->ports[i];
    if (port != NULL && located.is_active) {
        examine_gid(checks, port, local, &located);
        examine_mtu(checks, port, local);
        examine_depth(checks, port, role);
        return;
    }
    error_format(&err, -ENODEV,
                 is_loopback ? "verbs cannot use the loopback address %s"
                             : "no active RDMA port here has the address %s",
                 local->host);
    host_suggest_rdma_addresses(&err);
    checks_add_finding(checks, FINDING_FAILED, "address", "%s", err.text);
}

static void examine_role(struct checks *checks, const struct fabric *fabric, enum role role)
{
    const struct endpoint_list *locals = &checks->setups[role].locals;
    for (const struct endpoint *local = locals->items; local < locals->items + locals->count;
         local++) {
        struct address_list covered = { .items[0] = local->address, .count = 1 };
        if (!local->transport->needs_device)
            continue;
        if (address_is_wildcard(&local->address))
            host_rdma_addresses(&covered);
        for (unsigned i = 0; i < max_u64(covered.count, 1); i++)
            examine_address(checks, fabric, role, &covered.items[i]);
    }
}

static bool needs_device(const struct checks *checks)
{
    bool is_needed = false;
    for (const struct role_setup *setup = checks->setups; setup < checks->setups + ROLE_COUNT;
         setup++) {
        is_needed |=
            setup->broker.plan.transport != NULL && setup->broker.plan.transport->needs_device;
        for (unsigned i = 0; i < setup->locals.count; i++)
            is_needed |= setup->locals.items[i].transport->needs_device;
    }
    return is_needed;
}

void examine_fabric(struct checks *checks)
{
    struct fabric fabric = { .is_needed = needs_device(checks) };
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (devices == NULL || devices[0] == NULL)
        note_no_device(checks, &fabric);
    for (struct ibv_device **device = devices; device != NULL && *device != NULL; device++)
        add_ports(checks, &fabric, *device);
    for (unsigned i = 0; fabric.is_needed && i < fabric.count; i++)
        examine_state(checks, &fabric.ports[i]);
    if (fabric.is_needed && fabric.count > 0 && access(CONNECTION_MANAGER, R_OK | W_OK) < 0)
        checks_add_finding(checks, FINDING_FAILED, "RDMA device",
                           CONNECTION_MANAGER
                           " cannot be opened (%s); run \"modprobe rdma_ucm\", and let this "
                           "user read and write it",
                           strerror(errno));
    else
        for (enum role role = 0; role < ROLE_COUNT; role++)
            examine_role(checks, &fabric, role);
    for (unsigned i = 0; i < fabric.count; i++)
        if (i + 1 == fabric.count || fabric.ports[i + 1].context != fabric.ports[i].context)
            ibv_close_device(fabric.ports[i].context);
    if (devices != NULL)
        ibv_free_device_list(devices);
}
