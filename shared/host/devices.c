#include "host/devices.h"

#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <string.h>

bool host_has_rdma_device(void)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices != NULL)
        ibv_free_device_list(devices);
    return devices != NULL && count > 0;
}

struct shared_queues host_rdma_shared_queues(void)
{
    struct shared_queues queues = { 0 };
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (struct ibv_device **device = devices; device != NULL && *device != NULL; device++) {
        struct ibv_context *context = ibv_open_device(*device);
        struct ibv_device_attr limits;
        if (context == NULL)
            continue;
        bool is_known = ibv_query_device(context, &limits) == 0;
        if (is_known && limits.max_srq > 0)
            queues.any_has = true;
        else if (is_known && queues.lacking[0] == '\0')
            text_format(queues.lacking, sizeof(queues.lacking), "%s", ibv_get_device_name(*device));
        ibv_close_device(context);
    }
    if (devices != NULL)
        ibv_free_device_list(devices);
    return queues;
}

bool host_has_nodes(const char *pattern)
{
    glob_t found = { 0 };
    bool has_any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return has_any;
}

/* Binding is the one test that holds for InfiniBand, RoCE and iWARP alike. It sends nothing. */
static bool locate(struct rdma_event_channel *events, struct sockaddr *address,
                   struct rdma_port *found)
{
    struct rdma_cm_id *id = NULL;
    struct ibv_port_attr port;
    *found = (struct rdma_port){ 0 };
    if (events == NULL || rdma_create_id(events, &id, NULL, RDMA_PS_TCP) < 0)
        return false;
    if (rdma_bind_addr(id, address) == 0 && id->verbs != NULL &&
        ibv_query_port(id->verbs, id->port_num, &port) == 0) {
        text_format(found->device, sizeof(found->device), "%s",
                    ibv_get_device_name(id->verbs->device));
        memcpy(found->gid, id->route.addr.addr.ibaddr.sgid.raw, sizeof(found->gid));
        found->port = id->port_num;
        found->is_active = port.state == IBV_PORT_ACTIVE;
    }
    rdma_destroy_id(id);
    return found->is_active;
}

static struct rdma_event_channel *open_events(void)
{
    return host_has_rdma_device() ? rdma_create_event_channel() : NULL;
}

bool host_rdma_locate(const struct address *local, struct rdma_port *found)
{
    struct rdma_event_channel *events = address_is_loopback(local) ? NULL : open_events();
    struct address any_port = *local; /* since a daemon may be listening on its own */
    address_set_port(&any_port, 0);
    locate(events, (struct sockaddr *)&any_port.socket, found);
    if (events != NULL)
        rdma_destroy_event_channel(events);
    return found->is_active;
}

static bool is_candidate(const struct ifaddrs *interface, int family)
{
    if (interface->ifa_addr == NULL || interface->ifa_addr->sa_family != family ||
        (interface->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
        return false;
    return family == AF_INET ||
           !IN6_IS_ADDR_LINKLOCAL(&((struct sockaddr_in6 *)(void *)interface->ifa_addr)->sin6_addr);
}

void host_rdma_addresses(struct address_list *list)
{
    static const int families[] = { AF_INET, AF_INET6 };
    struct rdma_port found;
    list->count = 0;
    struct rdma_event_channel *events = open_events();
    if (events == NULL)
        return;
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) == 0) {
        for (size_t i = 0; i < COUNT_OF(families); i++)
            for (struct ifaddrs *at = interfaces; at != NULL; at = at->ifa_next)
                if (list->count < ADDRESSES_MAX && is_candidate(at, families[i]) &&
                    locate(events, at->ifa_addr, &found))
                    address_from_socket(&list->items[list->count++], "verbs", at->ifa_addr);
        freeifaddrs(interfaces);
    }
    rdma_destroy_event_channel(events);
}

void host_suggest_rdma_addresses(struct error *err)
{
    struct address_list list;
    host_rdma_addresses(&list);
    text_append(err->text, sizeof(err->text), "; %s",
                list.count == 0 ? "use the address of an RDMA interface (IPoIB on InfiniBand), "
                                  "though no active one on this host has any yet"
                                : "use the address of an RDMA interface, which on this host is");
    for (unsigned i = 0; i < list.count; i++)
        text_append(err->text, sizeof(err->text), "%s %s", i == 0 ? "" : " or", list.items[i].host);
}
