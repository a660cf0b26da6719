#include "host/devices.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

bool host_has_rdma_device(void)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices != NULL)
        ibv_free_device_list(devices);
    return devices != NULL && count > 0;
}

/* Binding is the one test that holds for InfiniBand, RoCE and iWARP alike. It sends nothing. */
static bool is_on_active_port(struct rdma_event_channel *events, struct sockaddr *address,
                              char *name, size_t size)
{
    struct rdma_cm_id *id = NULL;
    struct ibv_port_attr port;
    if (rdma_create_id(events, &id, NULL, RDMA_PS_TCP) < 0)
        return false;
    bool active = rdma_bind_addr(id, address) == 0 && id->verbs != NULL &&
                  ibv_query_port(id->verbs, id->port_num, &port) == 0 &&
                  port.state == IBV_PORT_ACTIVE;
    if (active && name != NULL)
        text_format(name, size, "%s", ibv_get_device_name(id->verbs->device));
    rdma_destroy_id(id);
    return active;
}

static struct rdma_event_channel *open_events(void)
{
    return host_has_rdma_device() ? rdma_create_event_channel() : NULL;
}

void host_rdma_device_of(const struct address *local, char *name, size_t size)
{
    struct rdma_event_channel *events = address_is_loopback(local) ? NULL : open_events();
    name[0] = '\0';
    if (events == NULL)
        return;
    is_on_active_port(events, (struct sockaddr *)&local->socket, name, size);
    rdma_destroy_event_channel(events);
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
    list->count = 0;
    struct rdma_event_channel *events = open_events();
    if (events == NULL)
        return;
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) == 0) {
        for (size_t i = 0; i < COUNT_OF(families); i++)
            for (struct ifaddrs *at = interfaces; at != NULL; at = at->ifa_next)
                if (list->count < ADDRESSES_MAX && is_candidate(at, families[i]) &&
                    is_on_active_port(events, at->ifa_addr, NULL, 0))
                    address_from_socket(&list->items[list->count++], "verbs", at->ifa_addr);
        freeifaddrs(interfaces);
    }
    rdma_destroy_event_channel(events);
}
