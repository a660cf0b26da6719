#include "weir/crew/network.h"

#include <string.h>

#include "base/diag.h"

/* The first member that has no RDMA interface, or NULL. */
static const struct member *without_rdma(const struct crew *crew)
{
    for (const struct member *member = crew->members; member < crew->members + crew->count;
         member++)
        if (json_array_size(json_find(member->hello, "rdma_hosts")) == 0)
            return member;
    return NULL;
}

int network_choose(const struct crew *crew, const struct conf *conf, bool is_quiet,
                   struct address_list *list, struct error *err)
{
    const struct member *lacking = without_rdma(crew);
    bool is_named = conf_is_set(conf, "pipeline.network_protocol");
    if (address_parse_list(list, conf->broker.address,
                           is_named ? conf->pipeline.network_protocol : "", err) < 0)
        return error_code(err);
    const struct address first = list->items[0];
    bool is_networked = crew->count > 1 || crew->interfaces[0] != '\0';
    const char *scheme = first.scheme[0] != '\0' ? first.scheme
                         : lacking == NULL       ? "verbs"
                         : is_networked          ? "tcp"
                                                 : "shm";
    if (first.scheme[0] == '\0' && !is_quiet)
        diag_info("no protocol is named and %s has %s usable RDMA device, so the run uses %s",
                  crew->count == 1  ? "this host"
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

void network_place(const struct crew *crew, const struct member *member, struct address_list *list)
{
    const struct address first = list->items[0];
    const json_t *named = json_find(member->hello, "interface_hosts");
    const char *rdma_host =
        json_string_value(json_array_get(json_find(member->hello, "rdma_hosts"), 0));
    bool prefers_rdma = strstr(first.scheme, "verbs") != NULL || strcmp(first.scheme, "ofi") == 0 ||
                        (crew->count > 1 && without_rdma(crew) == NULL);
    bool is_chosen = crew->is_cluster || json_array_size(named) > 0;
    if (is_chosen)
        list->count = (unsigned)min_u64(max_u64(json_array_size(named), 1), ADDRESSES_MAX);
    for (unsigned i = 0; i < list->count; i++) {
        struct address *address = &list->items[i];
        *address = is_chosen ? first : *address;
        bool is_free = is_chosen || strcmp(address->host, "127.0.0.1") == 0 ||
                       strcmp(address->host, "localhost") == 0;
        const char *host = json_array_size(named) > 0 ? json_string_value(json_array_get(named, i))
                           : is_free && prefers_rdma && rdma_host != NULL ? rdma_host
                           : crew->is_cluster                             ? member->host
                                                                          : NULL;
        if (host != NULL)
            text_format(address->host, sizeof(address->host), "%s", host);
        address->port = 0;
    }
}
