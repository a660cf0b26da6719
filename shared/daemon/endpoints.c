#include "daemon/endpoints.h"

#include <string.h>

#include "conf/options.h"
#include "host/memory.h"

static int resolve_one(struct endpoint *endpoint, const struct conf *conf, const char *key,
                       bool probes, struct error *err)
{
    struct address *address = &endpoint->address;
    if (transport_find(address->scheme, &endpoint->transport, err) < 0)
        return conf_blame(conf, key, err);
    if (address_resolve(address, err) < 0)
        return conf_blame(conf, key, err);
    if (probes && endpoint->transport->check != NULL &&
        endpoint->transport->check(address, err) < 0)
        return error_prefix(err, "%s is %s", key, address_format(address).text);
    return 0;
}

static int resolve_first(struct endpoint_list *list, unsigned most, const struct conf *conf,
                         const char *key, bool probes, struct error *err)
{
    const struct transport *preferred = NULL;
    struct address_list addresses;
    if (transport_find(conf->pipeline.network_protocol, &preferred, err) < 0)
        return conf_blame(conf, "pipeline.network_protocol", err);
    if (address_parse_list(&addresses, option_text(option_find(key), conf), preferred->scheme,
                           err) < 0)
        return conf_blame(conf, key, err);
    list->count = (unsigned)min_u64(addresses.count, most);
    for (unsigned i = 0; i < list->count; i++) {
        list->items[i].address = addresses.items[i];
        if (resolve_one(&list->items[i], conf, key, probes, err) < 0)
            return error_code(err);
    }
    return 0;
}

int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err)
{
    return resolve_first(list, ADDRESSES_MAX, conf, key, probes, err);
}

int endpoint_of_broker(struct endpoint *endpoint, const struct conf *conf, const char *connect_key,
                       bool probes, struct error *err)
{
    const char *key =
        option_text(option_find(connect_key), conf)[0] != '\0' ? connect_key : "broker.address";
    struct endpoint_list list;
    if (resolve_first(&list, 1, conf, key, probes, err) < 0)
        return error_code(err);
    *endpoint = list.items[0];
    if (endpoint->address.port != 0)
        return 0;
    error_format(err, -EINVAL,
                 "port 0 cannot be connected to; give the port that the broker prints");
    return conf_blame(conf, key, err);
}

int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err)
{
    if (conf->pipeline.key.is_set || conf->pipeline.trust_network ||
        endpoint->transport->shares_memory || address_is_loopback(&endpoint->address))
        return 0;
    return error_set(
        err, -ECONFLICT,
        "anyone who can reach %s could read and write streams; give every daemon a "
        "pipeline.key_file made by \"weir keygen\", or set pipeline.trust_network = true",
        address_format(&endpoint->address).text);
}

int endpoint_check_locked(const struct endpoint *endpoint, uint64_t pool_bytes, unsigned channels,
                          struct error *err)
{
    const struct transport *transport = endpoint->transport;
    if (transport->locked_bytes == 0 ||
        host_check_locked_memory(pool_bytes + channels * transport->locked_bytes, err) == 0)
        return 0;
    return error_prefix(err, "on %s", transport->scheme);
}
