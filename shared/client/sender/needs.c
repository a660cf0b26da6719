#include "client/sender/needs.h"

#include "hop/rail.h"

/* Each link registers the pool for itself: the broker's, and in passthrough each receiver's. */
struct needs sender_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails)
{
    const struct hop_conf *hop = &conf->sender_to_broker;
    unsigned links = conf_persists(&conf->broker);
    if (conf->broker.forward_strategy == FORWARD_PASSTHROUGH)
        links += conf->broker.passthrough_receivers;
    uint64_t pool_bytes = shape_pool_bytes(conf_shape(hop)) + conf->sender.buffer;
    uint64_t exposed_bytes = hop->transfer_mode == MODE_RPC_INLINE ? 0 : pool_bytes;
    return (struct needs){
        pool_bytes,
        links * spread_locked_bytes(spread_over(rails, hop->channels), transport, exposed_bytes),
    };
}
