#include "brokerd/needs.h"

#include "brokerd/feed/sizing.h"
#include "brokerd/store/kinds.h"

static uint64_t pinned_on_hop(const struct hop_conf *hop, const struct transport *transport,
                              unsigned rails, uint64_t pool_bytes)
{
    return spread_locked_bytes(spread_over(rails, hop->channels), transport,
                               hop->transfer_mode != MODE_RPC_INLINE ? pool_bytes : 0);
}

struct needs broker_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails)
{
    const struct shape hop1 = conf_shape(&conf->sender_to_broker);
    const enum batch_source source = strategy_of(&conf->broker).source;
    const struct store_kind *store = store_kind_for(conf);
    struct feed_sizing sizing =
        sizing_make(hop1, conf_shape(&conf->broker_to_receiver), SIZE_UNKNOWN);
    sizing_add_live(&sizing, hop1, source, SIZE_UNKNOWN);
    bool reads_back = source == SOURCE_LOG || conf->receiver.lag != LAG_BLOCK;
    uint64_t live = store->takes_payload
                        ? (hop1.window + sizing.buffers) * align_up(hop1.batch_bytes, BLOCK_BYTES)
                        : 0;
    uint64_t reloaded = reads_back ? store->reader_cost(&hop1, sizing.window_bytes) : 0;
    uint64_t served = (source == SOURCE_BUFFER ? live : 0) + reloaded;
    return (struct needs){
        live + reloaded,
        pinned_on_hop(&conf->sender_to_broker, transport, rails, live) +
            pinned_on_hop(&conf->broker_to_receiver, transport, rails, served),
    };
}
