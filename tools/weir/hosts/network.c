#include "weir/hosts/network.h"

#include <string.h>

#include "base/diag.h"

/* The first host that has no RDMA interface, or NULL. */
static const struct host *without_rdma(const struct hosts *hosts)
{
    for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++)
        if (json_array_size(json_find(host->hello, "rdma_hosts")) == 0)
            return host;
    return NULL;
}

int network_choose(const struct hosts *hosts, const struct conf *conf, bool is_quiet,
                   struct address_list *list, struct error *err)
{
    const struct host *lacking = without_rdma(hosts);
    bool is_named = conf_is_set(conf, "pipeline.network_protocol");
    if (address_parse_list(list, conf->broker.address,
                           is_named ? conf->pipeline.network_protocol : "", err) < 0)
        return error_code(err);
    const struct address first = list->items[0];
    bool is_networked = hosts->count > 1 || hosts->interfaces[0] != '\0';
    const char *scheme = first.scheme[0] != '\0' ? first.scheme
                         : lacking == NULL       ? "verbs"
                         : is_networked          ? "tcp"
                                                 : "shm";
    if (first.scheme[0] == '\0' && !is_quiet)
        diag_info("no protocol is named and %s has %s usable RDMA device, so the run uses %s",
                  hosts->count == 1 ? "this host"
                  : lacking != NULL ? lacking->name
                                    : "each host",
                  lacking == NULL ? "a" : "no", scheme);
    unsigned count = 0;
    for (unsigned i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].scheme, first.scheme) != 0)
            continue;
        list->items[count] = list->items[i];
        text_format(list->items[count++].scheme, SCHEME_BYTES, "%s", scheme);
    }
    list->count = count;
    return 0;
}

/* The host's first RDMA interface, if it has one and the data should take that; else NULL. */
static const char *rdma_host_for(const struct hosts *hosts, const struct host *host,
                                 const char *scheme)
{
    bool prefers_rdma = strstr(scheme, "verbs") != NULL || strcmp(scheme, "ofi") == 0 ||
                        (hosts->count > 1 && without_rdma(hosts) == NULL);
    return prefers_rdma ? json_string_value(json_array_get(json_find(host->hello, "rdma_hosts"), 0))
                        : NULL;
}

static struct address free_port_on(struct address address, const char *host)
{
    if (host != NULL)
        text_format(address.host, sizeof(address.host), "%s", host);
    address.port = 0;
    return address;
}

void network_assign_ports(const struct hosts *hosts, const struct host *host,
                          struct address_list *list)
{
    const struct address first = list->items[0];
    const json_t *named = json_find(host->hello, "interface_hosts");
    const char *rdma_host = rdma_host_for(hosts, host, first.scheme);
    if (json_array_size(named) > 0) {
        list->count = (unsigned)min_u64(json_array_size(named), ADDRESSES_MAX);
        for (unsigned i = 0; i < list->count; i++)
            list->items[i] = free_port_on(first, json_string_value(json_array_get(named, i)));
    } else if (hosts->is_cluster) {
        list->count = 1;
        list->items[0] = free_port_on(first, rdma_host != NULL ? rdma_host : host->address);
    } else {
        for (struct address *own = list->items; own < list->items + list->count; own++) {
            bool is_default =
                strcmp(own->host, "127.0.0.1") == 0 || strcmp(own->host, "localhost") == 0;
            *own = free_port_on(*own, is_default ? rdma_host : NULL);
        }
    }
}
