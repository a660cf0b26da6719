#include "brokerd/joining.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/diag.h"
#include "cluster/etcd.h"
#include "cluster/keys.h"
#include "daemon/daemon.h"
#include "host/kernel.h"

static int choose_name(struct joining *joining, const struct conf *conf, struct error *err)
{
    char host[HOST_BYTES] = "";
    gethostname(host, sizeof(host) - 1);
    const char *name = conf->broker.name[0] != '\0' ? conf->broker.name : host;
    if (name_check(name, err) < 0)
        return error_prefix(err, "set broker.name, since this host's name will not do");
    text_format(joining->name, sizeof(joining->name), "%s", name);
    return 0;
}

static int check_advertised(const struct endpoint *endpoint, const struct endpoint_list *listened,
                            struct error *err)
{
    if (address_is_wildcard(&endpoint->address))
        return error_set(err, -EINVAL,
                         "other brokers and clients cannot dial %s; set broker.advertise to where "
                         "they reach this broker",
                         address_format(&endpoint->address).text);
    if (endpoints_count_on(listened, endpoint->transport) == 0)
        return error_set(err, -EINVAL,
                         "%s has a transport on which this broker does not listen; write the "
                         "scheme that broker.address has",
                         address_format(&endpoint->address).text);
    return 0;
}

static bool is_etcd_elsewhere(const struct conf *conf)
{
    struct etcd_urls urls;
    struct error ignored;
    etcd_urls_parse(&urls, conf->cluster.etcd, &ignored);
    struct address *first = urls.items;
    return address_resolve_numeric(first, &ignored) == 0 ? !address_is_loopback(first)
                                                         : strcmp(first->host, "localhost") != 0;
}

static bool is_for_other_hosts(const struct endpoint *endpoint)
{
    return !endpoint->transport->is_local && !address_is_loopback(&endpoint->address);
}

static int choose_addresses(struct joining *joining, const struct conf *conf, struct error *err)
{
    const struct endpoint_list *listened = joining->listened;
    struct endpoint_list *list = &joining->advertised;
    bool is_given = conf->broker.advertise[0] != '\0';
    const char *key = is_given ? "broker.advertise" : "broker.address";
    bool is_reachable = false;
    *list = *listened;
    if (is_given && endpoints_read(list, conf, key, listened->items->transport, err) < 0)
        return error_code(err);
    for (const struct endpoint *at = list->items; at < list->items + list->count; at++) {
        if (check_advertised(at, listened, err) < 0)
            return conf_blame(conf, key, err);
        is_reachable |= is_for_other_hosts(at);
        joining->encrypts |= at->transport->encrypts;
    }
    joining->hides_loopback = is_reachable && !is_given;
    if (!is_reachable && is_etcd_elsewhere(conf))
        diag_warning("only this host can reach %s, so a cluster of several hosts cannot use this "
                     "broker; set %s to the address of a network interface",
                     address_format(&list->items->address).text, key);
    return 0;
}

int joining_check(struct joining *joining, const struct conf *conf,
                  const struct endpoint_list *listened, struct error *err)
{
    if (!conf_has_etcd(conf))
        return 0;
    joining->listened = listened;
    if (choose_name(joining, conf, err) < 0 || choose_addresses(joining, conf, err) < 0)
        return error_code(err);
    return etcd_check(conf, err);
}

static int keep_cluster_id(void *owner, uint64_t id, struct error *err)
{
    const struct joining *joining = owner;
    const struct cluster_mark mark = { .cluster_id = id, .identity = joining->identity };
    return log_folders_join(joining->folders, mark, err);
}

static void on_refused(void *owner)
{
    daemon_stop();
}

/* Containers on one machine have names of their own, but share its kernel, and its fate. */
static void name_machine(char host[BROKER_HOST_BYTES])
{
    if (kernel_boot_id() != 0)
        text_format(host, BROKER_HOST_BYTES, "%016" PRIx64, kernel_boot_id());
    else
        gethostname(host, BROKER_HOST_BYTES - 1);
}

/* Nobody hears of a new identity until it is kept, with the cluster's id. */
int joining_prepare(struct joining *joining, const struct conf *conf,
                    const struct log_folders *folders, struct error *err)
{
    char host[BROKER_HOST_BYTES] = "";
    if (!conf_has_etcd(conf))
        return 0;
    joining->folders = folders;
    for (joining->identity = folders->mark.identity; joining->identity == 0;)
        if (getentropy(&joining->identity, sizeof(joining->identity)) < 0)
            return error_system(err, -errno, "cannot make an identity for this broker");
    if (etcd_create(&joining->authority, conf, err) < 0)
        return conf_blame(conf, "cluster.etcd", err);
    name_machine(host);
    joining->directory = directory_create(&(struct directory_setup){
        .authority = joining->authority,
        .name = joining->name,
        .host = host,
        .identity = joining->identity,
        .encrypts = joining->encrypts,
        .cluster_id = folders->mark.cluster_id,
        .keep_cluster_id = keep_cluster_id,
        .on_refused = on_refused,
        .owner = joining,
    });
    return 0;
}

/* The listener at the same place in its list, or else the first on that transport. */
static unsigned listener_for(const struct joining *joining, unsigned index)
{
    const struct transport *transport = joining->advertised.items[index].transport;
    const struct endpoint_list *listened = joining->listened;
    if (index >= listened->count || listened->items[index].transport != transport)
        for (index = 0; listened->items[index].transport != transport;)
            index++;
    return index;
}

void joining_start(struct joining *joining, struct listener *const listeners[])
{
    char text[ADDRESSES_MAX * ADDRESS_TEXT_BYTES];
    struct address_list list = { 0 };
    if (joining->directory == NULL)
        return;
    for (unsigned i = 0; i < joining->advertised.count; i++) {
        const struct endpoint *endpoint = &joining->advertised.items[i];
        if (joining->hides_loopback && !endpoint->transport->is_local &&
            !is_for_other_hosts(endpoint))
            continue;
        struct address *address = &list.items[list.count++];
        *address = address_in_numbers(&endpoint->address);
        if (address->port == 0)
            address_set_port(address, listeners[listener_for(joining, i)]->address.port);
    }
    directory_start(joining->directory, address_format_list(text, sizeof(text), &list));
}

void joining_destroy(struct joining *joining)
{
    if (joining->directory == NULL)
        return;
    etcd_destroy(joining->authority);
    directory_destroy(joining->directory);
}
