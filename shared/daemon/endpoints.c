#include "daemon/endpoints.h"

#include <string.h>

#include "base/diag.h"
#include "conf/options.h"
#include "hop/trust.h"
#include "host/devices.h"
#include "host/memory.h"

const struct rail_keys sender_rail_keys = { "sender.connect", "sender.bind",
                                            "sender_to_broker.channels" };
const struct rail_keys receiver_rail_keys = { "receiver.connect", "receiver.bind",
                                              "broker_to_receiver.channels" };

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

static int resolve(struct endpoint_list *list, bool keeps_one_scheme, const struct conf *conf,
                   const char *key, bool probes, struct error *err)
{
    const struct transport *preferred = NULL;
    struct address_list addresses;
    if (transport_find(conf->pipeline.network_protocol, &preferred, err) < 0)
        return conf_blame(conf, "pipeline.network_protocol", err);
    if (address_parse_list(&addresses, option_text(option_find(key), conf), preferred->scheme,
                           err) < 0)
        return conf_blame(conf, key, err);
    list->count = 0;
    for (unsigned i = 0; i < addresses.count; i++) {
        if (keeps_one_scheme && strcmp(addresses.items[i].scheme, addresses.items[0].scheme) != 0)
            continue;
        list->items[list->count].address = addresses.items[i];
        if (resolve_one(&list->items[list->count++], conf, key, probes, err) < 0)
            return error_code(err);
    }
    return 0;
}

int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err)
{
    return resolve(list, false, conf, key, probes, err);
}

unsigned endpoints_count_on(const struct endpoint_list *list, const struct transport *transport)
{
    unsigned count = 0;
    for (unsigned i = 0; i < list->count; i++)
        count += list->items[i].transport == transport;
    return count;
}

static const char *text_of(const struct conf *conf, const char *key)
{
    return key != NULL ? option_text(option_find(key), conf) : "";
}

static int plan_locals(struct rail_plan *plan, const char *text, struct error *err)
{
    struct address_list *locals = &plan->locals;
    for (const char *at = text; *(at += strspn(at, ", \t")) != '\0'; locals->count++) {
        char name[HOST_BYTES];
        size_t length = strcspn(at, ", \t");
        if (locals->count == RAILS_MAX)
            return error_set(err, -E2BIG, "too many NICs; list at most %d", RAILS_MAX);
        text_format(name, sizeof(name), "%.*s", (int)min_u64(length, sizeof(name)), at);
        at += length;
        if (interface_address(&locals->items[locals->count], name,
                              &plan->remotes.items[locals->count % plan->remotes.count], err) < 0)
            return error_code(err);
    }
    for (unsigned i = 0; locals->count > 0 && i < rail_plan_count(plan); i++)
        if (rail_plan_local(plan, i)->socket.ss_family !=
            rail_plan_remote(plan, i)->socket.ss_family)
            return error_set(err, -EINVAL,
                             "%s cannot reach %s; list a NIC for each of the broker's addresses",
                             rail_plan_local(plan, i)->host, rail_plan_remote(plan, i)->host);
    return 0;
}

static int check_channels(const struct rail_plan *plan, uint64_t channels, struct error *err)
{
    unsigned rails = rail_plan_count(plan);
    if (channels <= (uint64_t)rails * RAIL_CHANNELS_MAX)
        return 0;
    return error_set(err, -ERANGE,
                     "%" PRIu64 " is too many for %u rail%s; use at most %d on each, or give the "
                     "broker more addresses",
                     channels, rails, plural(rails), RAIL_CHANNELS_MAX);
}

/* Not an error, since a port that is down may come up. */
static void warn_of_rails_without_device(const struct rail_plan *plan)
{
    for (unsigned i = 0; i < rail_plan_count(plan); i++) {
        struct address local;
        struct error err;
        struct rdma_port place;
        if (!endpoints_find_local(plan, i, &local) || host_rdma_locate(&local, &place))
            continue;
        error_format(&err, -ENODEV, "%s would be reached from %s, which no active RDMA port has",
                     address_format(rail_plan_remote(plan, i)).text, local.host);
        host_suggest_rdma_addresses(&err);
        diag_warning("%s", err.text);
    }
}

int endpoints_plan_rails(struct rail_plan *plan, const struct conf *conf, struct rail_keys keys,
                         bool probes, struct error *err)
{
    const char *key = text_of(conf, keys.connect)[0] != '\0' ? keys.connect : "broker.address";
    struct endpoint_list list = { 0 };
    if (resolve(&list, true, conf, key, probes, err) < 0)
        return error_code(err);
    ASSERT(list.count > 0);
    *plan = (struct rail_plan){ .transport = list.items[0].transport };
    for (unsigned i = 0; i < list.count; i++) {
        plan->remotes.items[plan->remotes.count++] = list.items[i].address;
        if (list.items[i].address.port != 0)
            continue;
        error_format(err, -EINVAL,
                     "port 0 cannot be connected to; give the port that the broker prints");
        return conf_blame(conf, key, err);
    }
    if (!plan->transport->is_local && plan_locals(plan, text_of(conf, keys.bind), err) < 0)
        return conf_blame(conf, keys.bind, err);
    if (keys.channels != NULL &&
        check_channels(plan, option_number(option_find(keys.channels), conf), err) < 0)
        return conf_blame(conf, keys.channels, err);
    if (probes && trust_is_by_user(&conf->pipeline))
        user_packaged(); /* now, so that no core waits for the name service */
    if (probes && plan->transport->needs_device)
        warn_of_rails_without_device(plan);
    return 0;
}

bool endpoints_find_local(const struct rail_plan *plan, unsigned rail, struct address *local)
{
    struct error ignored;
    if (rail_plan_local(plan, rail) == NULL)
        return interface_facing(local, rail_plan_remote(plan, rail), &ignored) == 0;
    *local = *rail_plan_local(plan, rail);
    return true;
}

void endpoints_find_nics(const struct rail_plan *plan, struct nic_list *nics)
{
    struct address local;
    for (unsigned i = 0; i < rail_plan_count(plan); i++)
        if (endpoints_find_local(plan, i, &local))
            interface_add_nics(nics, &local);
}

int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err)
{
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
