#include "host/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "host/devices.h"

static bool is_link_local(const struct sockaddr *socket)
{
    return socket->sa_family == AF_INET6 &&
           IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)(const void *)socket)->sin6_addr);
}

static bool find_by_name(struct address *local, const char *name, const struct address *remote,
                         char *known, size_t size)
{
    const struct sockaddr *wanted = (const struct sockaddr *)&remote->socket;
    struct ifaddrs *interfaces = NULL;
    bool is_found = false;
    getifaddrs(&interfaces);
    for (const struct ifaddrs *at = interfaces; at != NULL && !is_found; at = at->ifa_next) {
        if (at->ifa_addr == NULL || at->ifa_addr->sa_family != wanted->sa_family ||
            is_link_local(at->ifa_addr) != is_link_local(wanted))
            continue;
        address_from_socket(local, remote->scheme, at->ifa_addr);
        text_append(known, size, "%s%s (%s)", known[0] != '\0' ? ", " : "", at->ifa_name,
                    local->host);
        is_found = strcmp(at->ifa_name, name) == 0;
    }
    freeifaddrs(interfaces);
    return is_found;
}

/* With `peer`, the socket takes its address from the route; without, it must be able to have it. */
static int try_socket(struct address *local, const struct address *peer)
{
    const struct address *given = peer != NULL ? peer : local;
    const struct sockaddr *target = (const struct sockaddr *)&given->socket;
    struct sockaddr_storage name;
    socklen_t size = sizeof(name);
    int fd = socket(target->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int status = (peer != NULL ? connect : bind)(fd, target, address_socket_bytes(given));
    status = status < 0 || getsockname(fd, (struct sockaddr *)&name, &size) < 0 ? -errno : 0;
    close(fd);
    if (status == 0 && peer != NULL) {
        address_from_socket(local, peer->scheme, (struct sockaddr *)&name);
        address_set_port(local, 0);
    }
    return status;
}

int interface_address(struct address *local, const char *text, const struct address *remote,
                      struct error *err)
{
    char known[ERROR_TEXT_BYTES / 2] = "";
    if (find_by_name(local, text, remote, known, sizeof(known)))
        return 0;
    *local = *remote;
    local->port = 0;
    text_format(local->host, sizeof(local->host), "%s", text);
    if (address_resolve_numeric(local, err) == 0 &&
        local->socket.ss_family == remote->socket.ss_family && try_socket(local, NULL) == 0)
        return 0;
    return error_set(err, -ENODEV,
                     "\"%.80s\" is no interface or address of this host that could reach %s; "
                     "there are: %s",
                     text, remote->host, known[0] != '\0' ? known : "none");
}

int interface_addresses(struct address_list *list, const char *names, struct error *err)
{
    static const struct address any[] = { { .socket.ss_family = AF_INET },
                                          { .socket.ss_family = AF_INET6 } };
    list->count = 0;
    for (size_t length = 0; *(names += strspn(names, ", ")) != '\0'; names += length) {
        char name[INTERFACE_NAME_BYTES];
        char known[ERROR_TEXT_BYTES / 2] = "";
        length = strcspn(names, ", ");
        text_format(name, sizeof(name), "%.*s", (int)length, names);
        if (list->count == ADDRESSES_MAX)
            return error_set(err, -E2BIG, "give at most %d", ADDRESSES_MAX);
        struct address *address = &list->items[list->count++];
        if (!find_by_name(address, name, &any[0], known, sizeof(known)) &&
            !find_by_name(address, name, &any[1], known, sizeof(known)))
            return error_set(err, -ENODEV, "no interface \"%s\" has an address here; there are: %s",
                             name, known[0] != '\0' ? known : "none");
    }
    return 0;
}

int interface_facing(struct address *local, const struct address *remote, struct error *err)
{
    int status = try_socket(local, remote);
    return status == 0 ? 0 : error_system(err, status, "no route leads to %s", remote->host);
}

static bool covers(const struct address *local, const struct address *address, unsigned flags)
{
    if (!address_is_wildcard(local))
        return address_is_same_host(local, address);
    return (flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
}

/* An alias such as "eth0:1" is on the same NIC. */
static void copy_name(char name[INTERFACE_NAME_BYTES], const struct ifaddrs *interface)
{
    text_format(name, INTERFACE_NAME_BYTES, "%.*s", (int)strcspn(interface->ifa_name, ":"),
                interface->ifa_name);
}

bool interface_name_of(char name[INTERFACE_NAME_BYTES], const char *host)
{
    struct ifaddrs *interfaces = NULL;
    name[0] = '\0';
    getifaddrs(&interfaces);
    for (const struct ifaddrs *at = interfaces; at != NULL && name[0] == '\0'; at = at->ifa_next) {
        struct address address;
        if (at->ifa_addr == NULL ||
            (at->ifa_addr->sa_family != AF_INET && at->ifa_addr->sa_family != AF_INET6))
            continue;
        address_from_socket(&address, "", at->ifa_addr);
        if (strcmp(address.host, host) == 0)
            copy_name(name, at);
    }
    freeifaddrs(interfaces);
    return name[0] != '\0';
}

void interface_add_nics(struct nic_list *nics, const struct address *local)
{
    struct ifaddrs *interfaces = NULL;
    getifaddrs(&interfaces);
    for (const struct ifaddrs *at = interfaces; at != NULL && nics->count < NICS_MAX;
         at = at->ifa_next) {
        struct nic *nic = &nics->items[nics->count];
        if (at->ifa_addr == NULL || at->ifa_addr->sa_family != local->socket.ss_family)
            continue;
        address_from_socket(&nic->address, local->scheme, at->ifa_addr);
        if (!covers(local, &nic->address, at->ifa_flags))
            continue;
        copy_name(nic->interface, at);
        struct rdma_port found;
        host_rdma_locate(&nic->address, &found);
        memcpy(nic->device, found.device, sizeof(nic->device));
        nics->count++;
    }
    freeifaddrs(interfaces);
}
