#include "client/destination.h"

#include <string.h>

#include "base/diag.h"
#include "client/lookup.h"
#include "conf/options.h"
#include "hop/endpoint.h"
#include "hop/trust.h"
#include "host/devices.h"

static const char *text_of(const struct conf *conf, const char *key)
{
    return key != NULL ? option_text(option_find(key), conf) : "";
}

/* A file's origins are FILE:LINE. */
static bool is_from_file(const struct conf *conf, const char *key)
{
    const char *origin = conf->settings[option_find(key) - options].origin;
    return origin != NULL && strchr(origin, ':') != NULL;
}

/* An address that is given for this one run goes before a file's list. */
static bool asks_cluster(const struct conf *conf)
{
    bool is_address_given =
        conf->settings[option_find("broker.address") - options].origin != NULL &&
        !is_from_file(conf, "broker.address");
    return conf->cluster.brokers[0] != '\0' &&
           !(is_address_given && is_from_file(conf, "cluster.brokers"));
}

static int check_ports(const struct address_list *remotes, struct error *err)
{
    for (unsigned i = 0; i < remotes->count; i++)
        if (remotes->items[i].port == 0)
            return error_set(err, -EINVAL,
                             "port 0 cannot be connected to; give the port that the broker prints");
    return 0;
}

static int read_seeds(struct destination *destination, const struct address_list *listed,
                      struct error *err)
{
    for (unsigned i = 1; i < listed->count; i++) {
        const struct address_text seed = address_format(&listed->items[i]);
        if (strcmp(listed->items[i].scheme, listed->items[0].scheme) != 0)
            return error_set(err, -EINVAL, "%s is not on %s, as the first is; use one transport",
                             seed.text, listed->items[0].scheme);
        if (strlen(destination->others) + strlen(seed.text) + 1 >= sizeof(destination->others))
            return error_set(err, -E2BIG, "the list is too long; a few brokers are enough");
        text_append(destination->others, sizeof(destination->others), "%s%s", i > 1 ? " " : "",
                    seed.text);
    }
    destination->plan.remotes.count = 1;
    return check_ports(listed, err);
}

static int read_remotes(struct destination *destination, const struct conf *conf, const char *key,
                        struct error *err)
{
    struct rail_plan *plan = &destination->plan;
    struct address_list listed = { 0 };
    if (endpoints_parse(&listed, conf, key, err) < 0)
        return error_code(err);
    if (transport_find(listed.items[0].scheme, &plan->transport, err) < 0 ||
        transport_check_key(plan->transport, conf->pipeline.key_file[0] != '\0', err) < 0)
        return conf_blame(conf, key, err);
    for (unsigned i = 0; i < listed.count; i++)
        if (strcmp(listed.items[i].scheme, listed.items[0].scheme) == 0)
            plan->remotes.items[plan->remotes.count++] = listed.items[i];
    if (destination->is_seed && read_seeds(destination, &listed, err) < 0)
        return conf_blame(conf, key, err);
    return 0;
}

static int read_binds(struct destination *destination, const char *text, struct error *err)
{
    for (const char *at = text; *(at += strspn(at, ", \t")) != '\0';) {
        size_t length = strcspn(at, ", \t");
        if (destination->bind_count == RAILS_MAX)
            return error_set(err, -E2BIG, "too many NICs; list at most %d", RAILS_MAX);
        text_format(destination->binds[destination->bind_count++], HOST_BYTES, "%.*s",
                    (int)min_u64(length, HOST_BYTES), at);
        at += length;
    }
    return 0;
}

/* Repeats the shorter list, so that each rail's addresses can change on their own. */
static void give_each_rail_its_own(struct destination *destination)
{
    struct rail_plan *plan = &destination->plan;
    unsigned binds = destination->bind_count;
    unsigned remotes = destination->remote_count = plan->remotes.count;
    ASSERT(remotes > 0);
    for (; plan->remotes.count < binds; plan->remotes.count++)
        plan->remotes.items[plan->remotes.count] =
            plan->remotes.items[plan->remotes.count % remotes];
    if (binds == 0)
        return;
    plan->locals.count = plan->remotes.count;
    for (unsigned i = binds; i < plan->locals.count; i++)
        memcpy(destination->binds[i], destination->binds[i % binds], HOST_BYTES);
}

static int find_rail(struct destination *destination, unsigned rail, const struct conf *conf,
                     struct destination_keys keys, bool is_real, struct error *err)
{
    struct rail_plan *plan = &destination->plan;
    struct address *remote = &plan->remotes.items[rail];
    struct lookup lookup = { .transport = plan->transport, .remote = *remote, .probes = is_real };
    memcpy(lookup.bind, destination->binds[rail], HOST_BYTES);
    if (lookup_run(&lookup)) {
        *remote = lookup.remotes.items[0];
        plan->locals.items[rail] = lookup.locals.items[0];
        return 0;
    }
    *err = lookup.error;
    if (lookup.fault == LOOKUP_NO_NIC)
        return conf_blame(conf, keys.bind, err);
    if (lookup.fault == LOOKUP_NO_NAME && !is_real)
        return conf_blame(conf, keys.connect, err);
    /* The dialer waits for the name, but no address would help a host that lacks the device. */
    if (lookup.fault == LOOKUP_NO_NAME &&
        (plan->transport->check == NULL || plan->transport->check(remote, err) == 0))
        return 0;
    return error_prefix(err, "%s is %s", keys.connect, address_format(remote).text);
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
        struct rdma_port port;
        if (!destination_find_local(plan, i, &local) || host_rdma_locate(&local, &port))
            continue;
        error_format(&err, -ENODEV, "%s would be reached from %s, which no active RDMA port has",
                     address_format(rail_plan_remote(plan, i)).text, local.host);
        host_suggest_rdma_addresses(&err);
        diag_warning("%s", err.text);
    }
}

int destination_read(struct destination *destination, const struct conf *conf,
                     struct destination_keys keys, bool is_real, struct error *err)
{
    struct rail_plan *plan = &destination->plan;
    *destination = (struct destination){ 0 };
    if (text_of(conf, keys.connect)[0] == '\0') {
        destination->is_seed = asks_cluster(conf);
        keys.connect = destination->is_seed ? "cluster.brokers" : "broker.address";
    }
    if (read_remotes(destination, conf, keys.connect, err) < 0)
        return error_code(err);
    if (!plan->transport->is_local && read_binds(destination, text_of(conf, keys.bind), err) < 0)
        return conf_blame(conf, keys.bind, err);
    give_each_rail_its_own(destination);
    for (unsigned i = 0; i < rail_plan_count(plan); i++)
        if (find_rail(destination, i, conf, keys, is_real, err) < 0)
            return error_code(err);
    if (check_ports(&plan->remotes, err) < 0)
        return conf_blame(conf, keys.connect, err);
    if (keys.channels != NULL &&
        check_channels(plan, option_number(option_find(keys.channels), conf), err) < 0)
        return conf_blame(conf, keys.channels, err);
    if (is_real && trust_is_by_user(&conf->pipeline))
        user_packaged(); /* now, so that no core waits for the name service */
    if (is_real && plan->transport->needs_device)
        warn_of_rails_without_device(plan);
    return 0;
}

int destination_make_other(struct destination *other, const struct destination *first,
                           const char *addresses, struct error *err)
{
    struct address_list *remotes = &other->plan.remotes;
    struct error ignored;
    *other = (struct destination){ .plan.transport = first->plan.transport,
                                   .bind_count = first->bind_count };
    memcpy(other->binds, first->binds, sizeof(other->binds));
    if (address_parse_list(remotes, addresses, first->plan.transport->scheme, err) < 0)
        return error_code(err);
    for (unsigned i = 0; i < remotes->count; i++)
        (void)address_resolve_numeric(&remotes->items[i], &ignored);
    give_each_rail_its_own(other);
    return 0;
}

void destination_take_rail(struct destination *one, const struct destination *all, unsigned rail)
{
    const struct address *local = rail_plan_local(&all->plan, rail);
    *one = (struct destination){ .plan.transport = all->plan.transport, .remote_count = 1 };
    one->plan.remotes = (struct address_list){ { *rail_plan_remote(&all->plan, rail) }, 1 };
    if (local == NULL)
        return;
    one->plan.locals = (struct address_list){ { *local }, 1 };
    one->bind_count = 1;
    memcpy(one->binds[0], all->binds[rail], HOST_BYTES);
}

char *destination_format(char *out, size_t size, const struct destination *destination)
{
    struct address_list listed = destination->plan.remotes;
    listed.count = destination->remote_count;
    address_format_list(out, size, &listed);
    if (destination->others[0] != '\0')
        text_append(out, size, " %s", destination->others);
    return out;
}

bool destination_find_local(const struct rail_plan *plan, unsigned rail, struct address *local)
{
    struct error ignored;
    if (!address_is_resolved(rail_plan_remote(plan, rail)))
        return false;
    if (rail_plan_local(plan, rail) == NULL)
        return interface_facing(local, rail_plan_remote(plan, rail), &ignored) == 0;
    *local = *rail_plan_local(plan, rail);
    return true;
}

void destination_find_nics(const struct destination *destination, struct nic_list *nics)
{
    struct address local;
    for (unsigned i = 0; i < rail_plan_count(&destination->plan); i++)
        if (destination_find_local(&destination->plan, i, &local))
            interface_add_nics(nics, &local);
}
