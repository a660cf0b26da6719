#include "weir/cluster/broker_calls.h"

#include <stdlib.h>

#include "daemon/allocate.h"
#include "hop/endpoint.h"
#include "hop/patterns.h"

/* The higher is taken: the transport that this host's clients use, and else one between hosts. */
static int rank(const struct address *address, const struct conf *conf)
{
    const char *key = conf->cluster.brokers[0] != '\0' ? "cluster.brokers" : "broker.address";
    const struct transport *transport = NULL;
    struct address_list own;
    struct error ignored;
    if (transport_find(address->scheme, &transport, &ignored) < 0)
        return 0;
    if (conf_is_set(conf, key) && endpoints_parse(&own, conf, key, &ignored) == 0 &&
        strcmp(own.items[0].scheme, address->scheme) == 0 && !transport->is_local)
        return 3;
    return transport->is_local ? 1 : 2;
}

/* A destination has the addresses of the first scheme. */
static int aim(struct broker_call *call, const struct conf *conf, struct error *err)
{
    struct conf aimed;
    char text[ADDRESSES_MAX * ADDRESS_TEXT_BYTES];
    struct address_list listed;
    if (address_parse_list(&listed, call->broker->entry.addresses, "", err) < 0)
        return error_code(err);
    for (unsigned i = 1; i < listed.count; i++) {
        const struct address other = listed.items[i];
        if (rank(&other, conf) > rank(listed.items, conf)) {
            listed.items[i] = listed.items[0];
            listed.items[0] = other;
        }
    }
    address_format_list(text, sizeof(text), &listed);
    bool is_aimed = conf_copy(&aimed, conf, err) == 0 &&
                    conf_set(&aimed, "cluster.brokers", "", "etcd", err) == 0 &&
                    conf_set(&aimed, "broker.address", text, "etcd", err) == 0 &&
                    destination_read(&call->destination, &aimed, (struct destination_keys){ 0 },
                                     true, err) == 0;
    conf_destroy(&aimed);
    return is_aimed ? 0 : error_code(err);
}

static void *ask_for_standing(void *argument)
{
    struct broker_call *call = argument;
    call->standing = operator_ask(&call->client, REQUEST_STANDING, ANY_STREAM, "", &call->failure);
    call->was_heard = call->client.was_heard;
    if (call->standing == NULL ||
        identity_parse(json_find_text(call->standing, "identity")) == call->broker->entry.identity)
        return NULL;
    json_decref(call->standing);
    call->standing = NULL;
    call->was_heard = false;
    error_format(&call->failure, -ERROR_AWAY, "the broker at its address has another log folder");
    return NULL;
}

static void start(struct broker_call *call, const struct conf *conf)
{
    struct error *err = &call->failure;
    if (aim(call, conf, err) < 0 || operator_open(&call->client, conf, &call->destination, err) < 0)
        return;
    call->is_open = thread_start(&call->thread, ask_for_standing, call, err) == 0;
    if (!call->is_open)
        operator_close(&call->client);
}

void broker_calls_make(struct broker_calls *calls, const struct conf *conf,
                       const struct listed_broker *brokers, size_t count)
{
    *calls = (struct broker_calls){ allocate(count + 1, sizeof(*calls->items)), count };
    for (size_t i = 0; i < count; i++) {
        calls->items[i].broker = &brokers[i];
        start(&calls->items[i], conf);
    }
    for (size_t i = 0; i < count; i++)
        if (calls->items[i].is_open)
            pthread_join(calls->items[i].thread.id, NULL);
}

void broker_calls_end(struct broker_calls *calls)
{
    for (struct broker_call *call = calls->items; call < calls->items + calls->count; call++) {
        if (call->is_open)
            operator_close(&call->client);
        json_decref(call->standing);
    }
    free(calls->items);
}

struct broker_call *broker_calls_find(const struct broker_calls *calls, uint64_t identity)
{
    for (size_t i = 0; i < calls->count; i++)
        if (calls->items[i].broker->entry.identity == identity)
            return &calls->items[i];
    return NULL;
}

void broker_calls_find_settings(const struct broker_calls *calls, const struct conf *conf,
                                unsigned *replicas, unsigned *min_replicas)
{
    *replicas = conf->cluster.replicas;
    *min_replicas = conf->cluster.min_replicas;
    for (const struct broker_call *call = calls->items; call < calls->items + calls->count;
         call++) {
        if (broker_call_is_up(call)) {
            *replicas = (unsigned)json_find_count(call->standing, "wanted_replicas");
            *min_replicas = (unsigned)json_find_count(call->standing, "min_replicas");
            return;
        }
    }
}
