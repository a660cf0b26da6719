#include "client/receiver/setup.h"

const struct destination_keys receiver_destination_keys = { "receiver.connect", "receiver.bind",
                                                            "broker_to_receiver.channels" };

struct needs receiver_needs(const struct conf *conf, const struct transport *transport,
                            unsigned rails)
{
    const struct hop_conf *hop = &conf->broker_to_receiver;
    const struct spread spread = spread_over(rails, hop->channels);
    bool has_direct = conf->broker.forward_strategy == FORWARD_PASSTHROUGH;
    bool pulls = has_direct || hop->transfer_mode != MODE_RPC_INLINE;
    uint64_t pool_bytes = shape_pool_bytes(conf_shape(hop));
    return (struct needs){
        pool_bytes,
        spread_locked_bytes(spread, transport, pulls ? pool_bytes : 0) +
            has_direct * spread_locked_bytes(spread, transport, 0),
    };
}

int receiver_setup_read(struct receiver_setup *setup, const struct conf *conf, bool is_real,
                        struct error *err)
{
    const struct rail_plan *plan = &setup->broker.plan;
    if (destination_read(&setup->broker, conf, receiver_destination_keys, is_real, err) < 0 ||
        gpu_site_read(&setup->broker.gpu_site, conf, "receiver.gpu", is_real, err) < 0)
        return error_code(err);
    const struct needs needs = receiver_needs(conf, plan->transport, rail_plan_count(plan));
    return endpoint_check_locked(plan->transport, needs.locked_bytes, err);
}
