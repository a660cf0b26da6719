#include "client/sender/setup.h"

#include "client/sender/reserve.h"

const struct destination_keys sender_destination_keys = { "sender.connect", "sender.bind",
                                                          "sender_to_broker.channels" };

/* Each link registers the pool for itself: the broker's, and in passthrough each receiver's. */
static uint64_t locked_bytes(const struct conf *conf, const struct transport *transport,
                             unsigned rails, uint64_t pool_bytes)
{
    const struct hop_conf *hop = &conf->sender_to_broker;
    unsigned links = conf_persists(&conf->broker);
    if (conf->broker.forward_strategy == FORWARD_PASSTHROUGH)
        links += conf->broker.passthrough_receivers;
    uint64_t exposed_bytes = hop->transfer_mode == MODE_RPC_INLINE ? 0 : pool_bytes;
    return links * spread_locked_bytes(spread_over(rails, hop->channels), transport, exposed_bytes);
}

struct needs sender_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails)
{
    struct shape shape = conf_shape(&conf->sender_to_broker);
    if (conf->sender_to_broker.transfer_mode != MODE_RPC_INLINE)
        shape.window += reserve_count(transport, shape);
    uint64_t bytes = shape_pool_bytes(shape) + conf->sender.buffer;
    return (struct needs){ bytes, locked_bytes(conf, transport, rails, bytes) };
}

int sender_setup_check_locked(const struct sender_setup *setup, const struct conf *conf,
                              uint64_t pool_bytes, struct error *err)
{
    const struct rail_plan *plan = &setup->broker.plan;
    return endpoint_check_locked(
        plan->transport, locked_bytes(conf, plan->transport, rail_plan_count(plan), pool_bytes),
        err);
}

enum sharing sender_setup_sharing(const struct sender_setup *setup)
{
    const struct endpoint_list *direct = &setup->direct_addresses;
    enum sharing to_broker = transport_sharing(setup->broker.plan.transport);
    enum sharing to_receivers =
        direct->count > 0 ? transport_sharing(direct->items[0].transport) : SHARING_NONE;
    return to_broker > to_receivers ? to_broker : to_receivers;
}

const struct transport *sender_setup_mapper(const struct sender_setup *setup)
{
    const struct transport *transport = setup->broker.plan.transport;
    const struct endpoint_list *direct = &setup->direct_addresses;
    bool is_inline = setup->host.conf->sender_to_broker.transfer_mode == MODE_RPC_INLINE;
    bool has_other = direct->count > 0 && direct->items[0].transport != transport;
    return is_inline || has_other || transport->map == NULL ? NULL : transport;
}

/*
 * With one rail, the link itself tells which address faces the broker. With more, the routes are
 * asked now, since a rail that is down later has none. A name may lead elsewhere by then.
 */
static void face_each_rail(struct endpoint_list *list, const struct rail_plan *plan)
{
    for (unsigned i = 0; rail_plan_count(plan) > 1 && i < rail_plan_count(plan); i++) {
        struct endpoint *endpoint = &list->items[list->count++];
        *endpoint = (struct endpoint){ .transport = plan->transport };
        if (!address_is_name(rail_plan_remote(plan, i)))
            destination_find_local(plan, i, &endpoint->address);
    }
}

static int read_direct_addresses(struct sender_setup *setup, const struct conf *conf, bool is_real,
                                 struct error *err)
{
    static const char key[] = "sender.address";
    struct endpoint_list *list = &setup->direct_addresses;
    if (endpoints_read(list, conf, key, setup->broker.plan.transport, err) < 0 ||
        (is_real && endpoints_probe(list, key, err) < 0))
        return error_code(err);
    for (unsigned i = 0; i < list->count; i++) {
        if (list->items[i].transport != list->items[0].transport)
            error_format(err, -EINVAL, "these are the rails of one link; give them one scheme");
        else if (endpoint_check_trust(&list->items[i], conf, err) == 0)
            continue;
        return conf_blame(conf, key, err);
    }
    return 0;
}

int sender_setup_read(struct sender_setup *setup, const struct conf *conf, bool is_real,
                      struct error *err)
{
    const struct rail_plan *plan = &setup->broker.plan;
    if (conf_check_one_stream(conf, err) < 0 ||
        destination_read(&setup->broker, conf, sender_destination_keys, is_real, err) < 0 ||
        gpu_site_read(&setup->broker.gpu_site, conf, "sender.gpu", is_real, err) < 0)
        return error_code(err);
    setup->direct_addresses.count = 0;
    if (conf->sender.address[0] == '\0')
        face_each_rail(&setup->direct_addresses, plan);
    else if (read_direct_addresses(setup, conf, is_real, err) < 0)
        return error_code(err);
    const struct needs needs = sender_needs(conf, plan->transport, rail_plan_count(plan));
    return endpoint_check_locked(plan->transport, needs.locked_bytes, err);
}
