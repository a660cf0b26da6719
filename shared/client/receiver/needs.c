#include "client/receiver/needs.h"

#include "hop/rail.h"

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
