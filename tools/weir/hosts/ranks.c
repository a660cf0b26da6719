#include "weir/hosts/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "host/devices.h"
#include "host/interfaces.h"
#include "weir/agent/relay.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"
#include "weir/hosts/rendezvous.h"

#define RETRY_NS (50 * MILLISECOND)
#define TIMEOUT_MIN_NS SECOND
#define STRANGERS_MAX 64

struct gathering {
    struct hosts *hosts;
    int listeners[ADDRESSES_MAX];
    size_t listener_count;
    struct control *callers; /* that have yet to say their rank */
    size_t caller_count;
    size_t missing;
};

static uint64_t timeout_of(const struct rank_setup *setup)
{
    return max_u64(setup->timeout_ns, TIMEOUT_MIN_NS);
}

/* Loopback for the ranks on this host, then the RDMA interfaces, then the rest. */
static int own_addresses(struct address_list *list, const char *interfaces, struct error *err)
{
    struct address_list rdma;
    struct nic_list *nics = NULL;
    struct address any;
    if (interfaces[0] != '\0')
        return interface_addresses(list, interfaces, err);
    if (secure_address(&any, "0.0.0.0:0", err) < 0 ||
        secure_address(&list->items[0], "127.0.0.1:0", err) < 0)
        return error_code(err);
    list->count = 1;
    host_rdma_addresses(&rdma);
    for (unsigned i = 0; i < rdma.count && list->count < ADDRESSES_MAX; i++)
        list->items[list->count++] = rdma.items[i];
    nics = allocate(1, sizeof(*nics));
    interface_add_nics(nics, &any);
    for (unsigned i = 0; i < nics->count && list->count < ADDRESSES_MAX; i++)
        if (nics->items[i].device[0] == '\0')
            list->items[list->count++] = nics->items[i].address;
    free(nics);
    return 0;
}

static int listen_everywhere(struct gathering *gathering, json_t *addresses, struct error *err)
{
    struct address_list list;
    if (own_addresses(&list, gathering->hosts->interfaces, err) < 0)
        return error_code(err);
    for (struct address *address = list.items; address < list.items + list.count; address++) {
        int fd = secure_listen(address, err);
        if (fd < 0)
            return fd;
        gathering->listeners[gathering->listener_count++] = fd;
        json_array_append_new(addresses, json_sprintf("[%s]:%u", address->host, address->port));
    }
    return 0;
}

static int admit(struct gathering *gathering, struct control *caller, json_t *hello,
                 struct error *err)
{
    struct hosts *hosts = gathering->hosts;
    uint64_t rank = json_find_count(hello, "rank");
    int status = 0;
    if (json_find(hello, "error") != NULL)
        status = error_set(err, -EINVAL, "the rank at %s: %s", secure_end(caller, false).host,
                           json_find_text(hello, "error"));
    else if (rank >= hosts->count || hosts->items[rank].hello != NULL)
        status = error_set(err, -ERROR_CONFLICT,
                           "two processes claim rank %" PRIu64 ", so two runs have one name; give "
                           "each its own --job",
                           rank);
    if (status < 0) {
        json_decref(hello);
        control_close(caller);
        return status;
    }
    hosts->items[rank].agent.control = *caller;
    hosts->items[rank].hello = hello;
    gathering->missing--;
    return 0;
}

static int take_turn(struct gathering *gathering, struct error *err)
{
    struct hosts *hosts = gathering->hosts;
    struct control **controls =
        allocate(hosts->count + gathering->caller_count, sizeof(struct control *));
    size_t count = 0;
    for (size_t i = 0; i < hosts->count; i++)
        controls[count++] = &hosts->items[i].agent.control;
    for (size_t i = 0; i < gathering->caller_count; i++)
        controls[count++] = &gathering->callers[i];
    size_t capacity = hosts->count + STRANGERS_MAX;
    control_wait(controls, count, gathering->listeners,
                 gathering->caller_count < capacity ? gathering->listener_count : 0, FOREVER);
    free((void *)controls);
    for (size_t i = 0; i < gathering->listener_count; i++)
        while (gathering->caller_count < capacity &&
               secure_accept(&gathering->callers[gathering->caller_count], hosts->context,
                             gathering->listeners[i]))
            control_send(&gathering->callers[gathering->caller_count++], hosts_make_hello(hosts));
    int status = 0;
    for (size_t i = gathering->caller_count; status == 0 && i-- > 0;) {
        struct control *caller = &gathering->callers[i];
        json_t *hello = control_receive(caller);
        if (hello != NULL)
            status = admit(gathering, caller, hello, err);
        else if (control_is_broken(caller))
            control_close(caller);
        else
            continue;
        *caller = gathering->callers[--gathering->caller_count];
    }
    return status;
}

static int await_all(struct gathering *gathering, const struct rank_setup *setup, struct error *err)
{
    uint64_t deadline_ns = clock_after(clock_now_ns(), timeout_of(setup));
    while (gathering->missing > 0 && clock_now_ns() < deadline_ns) {
        if (interrupt_count() > 0)
            return error_set(err, -EINTR, "interrupted");
        if (take_turn(gathering, err) < 0)
            return error_code(err);
    }
    if (gathering->missing == 0)
        return 0;
    char ranks[128] = "";
    for (size_t i = 0; i < gathering->hosts->count; i++)
        if (gathering->hosts->items[i].hello == NULL)
            text_append(ranks, sizeof(ranks), " %zu", i);
    return error_set(err, -ETIMEDOUT,
                     "these ranks have not come within %s:%s; see that all share the rendezvous "
                     "and can reach this host, or raise pipeline.reconnect_timeout",
                     format_duration(timeout_of(setup)).text, ranks);
}

/* By its host, and by its rank too where that host has several. */
static void name_hosts(struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *host = &hosts->items[i];
        const char *name = json_find_text(host->hello, "host.name");
        size_t alike = 0;
        for (size_t k = 0; k < hosts->count; k++)
            alike += strcmp(json_find_text(hosts->items[k].hello, "host.name"), name) == 0;
        text_format(host->name, sizeof(host->name), "%s", name);
        if (alike > 1)
            text_append(host->name, sizeof(host->name), "-rank-%zu", i);
    }
}

int ranks_gather(struct hosts *hosts, struct rank_setup *setup, struct error *err)
{
    const struct launch *launch = &setup->launch;
    struct rendezvous rendezvous;
    struct gathering gathering = { hosts, .missing = launch->size - 1 };
    gathering.callers = allocate(launch->size + STRANGERS_MAX, sizeof(*gathering.callers));
    json_t *entry = json_pack("{ss s[]}", "host", hosts->items[0].name, "addresses");
    while (hosts->count < launch->size)
        hosts_add(hosts, "");
    int status =
        rendezvous_open(&rendezvous, setup->location, launch->job, !setup->key.is_set, err);
    if (status == 0)
        status = listen_everywhere(&gathering, json_find(entry, "addresses"), err);
    if (status == 0)
        status = rendezvous_publish(&rendezvous, entry, timeout_of(setup), &setup->key, err);
    if (status == 0) {
        hosts->context = secure_create(&setup->key, launch->job);
        status = await_all(&gathering, setup, err);
    }
    rendezvous_close(&rendezvous);
    for (size_t i = 0; i < gathering.listener_count; i++)
        close(gathering.listeners[i]);
    for (size_t i = 0; i < gathering.caller_count; i++)
        control_close(&gathering.callers[i]);
    free(gathering.callers);
    json_decref(entry);
    name_hosts(hosts);
    return status;
}

/* Gives the first rank's hello, or NULL. The entry may be one that an earlier attempt left. */
static json_t *call(struct control *control, SSL_CTX *context, const json_t *entry,
                    struct error *err)
{
    char own_name[HOST_BYTES] = "";
    gethostname(own_name, sizeof(own_name) - 1);
    JSON_EACH(text, json_find(entry, "addresses")) {
        struct address address;
        if (!json_is_string(text) || secure_address(&address, json_string_value(text), err) < 0 ||
            (address_is_loopback(&address) && strcmp(own_name, json_find_text(entry, "host")) != 0))
            continue;
        secure_dial(control, context, &address);
        json_t *hello = control_await(control);
        if (hello != NULL)
            return hello;
        control_close(control);
        error_format(err, -EHOSTUNREACH, "at %s, %s", json_string_value(text), control->error.text);
    }
    return NULL;
}

int ranks_serve(struct rank_setup *setup, struct error *err)
{
    const struct launch *launch = &setup->launch;
    const struct agent_policy policy = { .rank = launch->rank, .leaves_group = true };
    uint64_t deadline_ns = clock_after(clock_now_ns(), timeout_of(setup));
    struct rendezvous rendezvous;
    struct control control;
    struct error why = { -ENOENT, "it has left no entry" };
    SSL_CTX *context = NULL;
    json_t *hello = NULL;
    if (rendezvous_open(&rendezvous, setup->location, launch->job, !setup->key.is_set, err) < 0)
        return error_code(err);
    while (hello == NULL && interrupt_count() == 0 && clock_now_ns() < deadline_ns) {
        json_t *entry = rendezvous_fetch(&rendezvous, &setup->key);
        secure_destroy(context);
        context = entry != NULL ? secure_create(&setup->key, launch->job) : NULL;
        if (entry == NULL || (hello = call(&control, context, entry, &why)) == NULL)
            control_wait(NULL, 0, NULL, 0, RETRY_NS);
        json_decref(entry);
    }
    rendezvous_close(&rendezvous);
    int status = 0;
    if (hello != NULL)
        status = relay_serve(&control, hello, &policy, err);
    else if (interrupt_count() > 0)
        status = error_set(err, -EINTR, "interrupted");
    else
        status = error_set(err, -ETIMEDOUT,
                           "cannot find rank 0: %s; see that all ranks share the current folder, "
                           "or --rendezvous",
                           why.text);
    secure_destroy(context);
    return status < 0 ? error_prefix(err, "rank %" PRIu64, launch->rank) : 0;
}
