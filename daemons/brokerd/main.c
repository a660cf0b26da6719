/* brokerd checks its settings, listens, and hands each connection to its stream's core. */
#include <stdlib.h>

#include "base/diag.h"
#include "base/units.h"
#include "brokerd/broker.h"
#include "brokerd/joining.h"
#include "brokerd/needs.h"
#include "brokerd/store/inventory.h"
#include "brokerd/store/log_folders.h"
#include "brokerd/store/pattern_store.h"
#include "daemon/daemon.h"
#include "daemon/endpoints.h"
#include "host/descriptors.h"
#include "host/memory.h"
#include "reactor/loop.h"

/* What the cores have in common. Only the first touches the listeners. */
static struct {
    struct endpoint_list endpoints;
    struct listener *listeners[ADDRESSES_MAX];
    struct affinity affinity;
    struct budget budget;
    struct budget locked;
    struct lost_acks lost_acks;
    struct patterns patterns;
    struct watchers watchers;
    struct log_folders log_folders;
    struct inventory *inventory;
    struct joining joining;
} common = {
    .budget = { .name = "memory", .remedy = "broker.memory_limit" },
    .locked = { .name = "locked memory", .remedy = "its \"ulimit -l\"" },
    .lost_acks = LOST_ACKS_INITIALIZER,
    .patterns = PATTERNS_INITIALIZER,
};

static void limit_memory(const struct conf *conf)
{
    const struct memory_limit host = host_memory_limit("");
    uint64_t bytes =
        conf->broker.memory_limit != 0 ? conf->broker.memory_limit : host.bytes / 4 * 3;
    if (host.is_cgroups && bytes > host.bytes)
        diag_warning(
            "broker.memory_limit is %s, but this cgroup has %s, so the kernel may kill the broker; "
            "lower it, or leave it at \"auto\"",
            format_size(bytes).text, format_size(host.bytes).text);
    common.budget.limit_bytes = bytes;
}

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    if (endpoints_resolve(&common.endpoints, conf, "broker.address", is_real, err) < 0)
        return error_code(err);
    for (unsigned i = 0; i < common.endpoints.count; i++) {
        const struct transport *transport = common.endpoints.items[i].transport;
        const struct needs needs =
            broker_needs(conf, transport, endpoints_count_on(&common.endpoints, transport));
        if (endpoint_check_locked(transport, needs.locked_bytes, err) < 0)
            return error_code(err);
    }
    for (unsigned i = 0; i < common.endpoints.count; i++)
        if (endpoint_check_trust(&common.endpoints.items[i], conf, err) < 0)
            return conf_blame(conf, "broker.address", err);
    if (joining_check(&common.joining, conf, &common.endpoints, err) < 0)
        return error_code(err);
    common.locked.limit_bytes = host_locked_memory_limit();
    limit_memory(conf);
    return log_folders_open(&common.log_folders, conf, is_real, err);
}

static void find_nics(struct nic_list *nics)
{
    for (unsigned i = 0; i < common.endpoints.count; i++)
        interface_add_nics(nics, &common.endpoints.items[i].address);
}

static void on_handed_over(struct job *job)
{
    struct arrival *arrival = OWNER_OF(job, struct arrival, handover);
    broker_receive(arrival->context, arrival);
}

/* Every connection of a stream goes to the same core, before it has a queue pair. */
static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    const struct daemon_core *cores = listener->owner;
    bool is_near[CORES_MAX];
    placement_mark_near(cores->placement, &arrival->local, is_near);
    struct broker *broker =
        cores[affinity_expect(&common.affinity, arrival_stream_hash(arrival), is_near)].role;
    arrival->context = broker;
    arrival->handover.done = on_handed_over;
    if (broker == cores->role)
        broker_receive(broker, arrival);
    else
        loop_post(broker->context.core, &arrival->handover);
}

static void stop_listening(void)
{
    for (unsigned i = 0; i < ADDRESSES_MAX; i++) {
        if (common.listeners[i] != NULL)
            common.listeners[i]->transport->unlisten(common.listeners[i]);
        common.listeners[i] = NULL;
    }
}

static int start_listening(struct daemon_core *core, struct error *err)
{
    char addresses[STATS_FACT_BYTES] = "";
    for (unsigned i = 0; i < common.endpoints.count; i++) {
        const struct endpoint *endpoint = &common.endpoints.items[i];
        if (endpoint->transport->listen(&common.listeners[i], core->host.core, &endpoint->address,
                                        err) < 0)
            return conf_blame(core->host.conf, "broker.address", err);
        common.listeners[i]->on_arrival = on_arrival;
        common.listeners[i]->owner = core;
        common.listeners[i]->keyring = core->host.conf->pipeline.keyring;
        text_append(addresses, sizeof(addresses), "%s%s", i == 0 ? "" : ",",
                    address_format(&common.listeners[i]->address).text);
    }
    stats_set_fact(core->host.stats, FACT_address, addresses);
    diag_info("listening on %s", addresses);
    joining_start(&common.joining, common.listeners);
    return 0;
}

static int start(struct daemon_core *core, struct error *err)
{
    struct broker_setup setup = { .host = &core->host,
                                  .inventory = common.inventory,
                                  .budget = &common.budget,
                                  .locked = &common.locked,
                                  .affinity = &common.affinity,
                                  .lost_acks = &common.lost_acks,
                                  .check_descriptors = host_check_descriptors,
                                  .patterns = &common.patterns,
                                  .watchers = &common.watchers,
                                  .core_index = core->index };
    if (core->index + 1 == core->count) {
        affinity_init(&common.affinity, core->count);
        watchers_init(&common.watchers, loop_post);
        if (joining_prepare(&common.joining, core->host.conf, &common.log_folders, err) < 0)
            return error_code(err);
    }
    setup.directory = common.joining.directory;
    for (unsigned i = 0; i < common.endpoints.count; i++) {
        const struct transport *transport = common.endpoints.items[i].transport;
        setup.sharing = (enum sharing)max_u64(setup.sharing, transport_sharing(transport));
        setup.registers_memory |= transport->registers_memory;
    }
    if (log_folders_attach(&common.log_folders, &setup, err) < 0)
        return error_code(err);
    core->role = broker_start(&setup);
    if (core->index > 0)
        return 0;
    if (pattern_store_load(&setup, err) < 0)
        return conf_blame(core->host.conf, "broker.log_dir", err);
    log_folders_announce(&common.log_folders, &core->host);
    return start_listening(core, err);
}

static void reload(struct daemon_core *core, const struct conf *fresh)
{
    if (core->index == 0)
        limit_memory(fresh);
    broker_reload(core->role, fresh);
}

static void stop(struct daemon_core *core)
{
    if (core->index == 0)
        stop_listening();
    broker_stop(core->role);
}

static void destroy(struct daemon_core *core)
{
    const struct broker_setup setup = ((struct broker *)core->role)->context.setup;
    stop_listening();
    broker_destroy(core->role);
    log_folders_detach(&setup);
}

int main(int argc, char *argv[])
{
    static const struct daemon_def def = {
        .role = ROLE_BROKER,
        .summary = "Makes streams durable and forwards them to receivers, until it is stopped.",
        .example = "brokerd -s broker.address=verbs://10.0.0.1:7470 -s pipeline.key_file=weir.key",
        .uses_many_cores = true,
        .check = check,
        .find_nics = find_nics,
        .start = start,
        .stop = stop,
        .reload = reload,
        .destroy = destroy,
    };
    common.inventory = inventory_create();
    int status = daemon_main(&def, argc, argv);
    joining_destroy(&common.joining);
    return status;
}
