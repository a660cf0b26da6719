#include "hop/endpoint.h"

#include "conf/options.h"
#include "hop/trust.h"
#include "host/interfaces.h"
#include "host/memory.h"

static int parse(struct address_list *list, const struct conf *conf, const char *key,
                 const struct transport *preferred, struct error *err)
{
    if (preferred == NULL && transport_find(conf->pipeline.network_protocol, &preferred, err) < 0)
        return conf_blame(conf, "pipeline.network_protocol", err);
    if (address_parse_list(list, option_text(option_find(key), conf), preferred->scheme, err) < 0)
        return conf_blame(conf, key, err);
    return 0;
}

int endpoints_parse(struct address_list *list, const struct conf *conf, const char *key,
                    struct error *err)
{
    return parse(list, conf, key, NULL, err);
}

static bool is_own_and_reachable(const struct address *address)
{
    char interface[INTERFACE_NAME_BYTES];
    return !address_is_loopback(address) &&
           interface_name_of(interface, address_in_numbers(address).host);
}

/* Many hosts list their own name under a loopback address too, and that one comes first. */
static int resolve_for_listening(struct address *address, struct error *err)
{
    struct address_list found;
    if (address_resolve_all(address, &found, err) < 0)
        return error_code(err);
    unsigned chosen = 0;
    while (chosen < found.count && !is_own_and_reachable(&found.items[chosen]))
        chosen++;
    *address = found.items[chosen < found.count ? chosen : 0];
    return 0;
}

int endpoints_read(struct endpoint_list *list, const struct conf *conf, const char *key,
                   const struct transport *beside, struct error *err)
{
    struct address_list addresses = { 0 };
    if (parse(&addresses, conf, key, beside != NULL && beside->encrypts ? beside : NULL, err) < 0)
        return error_code(err);
    for (list->count = 0; list->count < addresses.count; list->count++) {
        struct endpoint *endpoint = &list->items[list->count];
        endpoint->address = addresses.items[list->count];
        if (transport_find(endpoint->address.scheme, &endpoint->transport, err) < 0 ||
            resolve_for_listening(&endpoint->address, err) < 0)
            return conf_blame(conf, key, err);
    }
    return 0;
}

int endpoints_probe(const struct endpoint_list *list, const char *key, struct error *err)
{
    for (const struct endpoint *at = list->items; at < list->items + list->count; at++)
        if (at->transport->check != NULL && at->transport->check(&at->address, err) < 0)
            return error_prefix(err, "%s is %s", key, address_format(&at->address).text);
    return 0;
}

unsigned endpoints_count_on(const struct endpoint_list *list, const struct transport *transport)
{
    unsigned count = 0;
    for (unsigned i = 0; i < list->count; i++)
        count += list->items[i].transport == transport;
    return count;
}

int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err)
{
    if (transport_check_key(endpoint->transport, conf->pipeline.keyring != NULL, err) < 0)
        return error_code(err);
    if (!trust_is_by_user(&conf->pipeline) || endpoint->transport->is_local ||
        address_is_loopback(&endpoint->address))
        return 0;
    return error_set(
        err, -ERROR_CONFLICT,
        "anyone who can reach %s could read and write streams; give every daemon a "
        "pipeline.key_file made by \"weir keygen\", or set pipeline.trust_network = true",
        address_format(&endpoint->address).text);
}

int endpoint_check_locked(const struct transport *transport, uint64_t bytes, struct error *err)
{
    if (transport->locked_bytes == 0 || host_check_locked_memory(bytes, err) == 0)
        return 0;
    return error_prefix(err, "on %s", transport->scheme);
}
