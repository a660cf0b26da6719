#include "brokerd/pinning.h"

#include "brokerd/feed.h"

uint64_t pinning_cost(const struct link *link, uint64_t pool_bytes)
{
    if (link == NULL)
        return 0;
    return spread_locked_bytes((struct spread){ link->hello.rails, link->hello.channels },
                               link->transport,
                               link->hello.transfer_mode == MODE_RPC_INLINE ? 0 : pool_bytes);
}

static uint64_t payload_bytes(const struct pool *pool, uint64_t count)
{
    return count * align_up(pool->layout.buffer_bytes, BLOCK_BYTES);
}

int pinning_update(struct stream *stream, uint32_t more_buffers, struct error *err)
{
    const struct route *route = &stream->route;
    uint64_t shared = payload_bytes(
        &route->pool, max_u64(route->pool.count, route->buffers_wanted + more_buffers));
    uint64_t bytes = pinning_cost(stream->inflow.link, shared);
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        bytes += pinning_cost(feed->link,
                              (feed->plan.buffers > 0 ? shared : 0) +
                                  payload_bytes(&feed->reader.pool, feed->reader.pool.count));

    struct budget *locked = stream->broker->setup.locked;
    stream->is_over_budget = bytes > locked->limit_bytes;
    if (bytes < stream->pinned_bytes)
        budget_return(locked, stream->pinned_bytes - bytes);
    else if (budget_take(locked, bytes - stream->pinned_bytes, "the stream", err) < 0)
        return error_code(err);
    stream->pinned_bytes = bytes;
    return 0;
}

void pinning_release(struct stream *stream)
{
    /* It fails only while a refused link is leaving, and then changes nothing. */
    struct error ignored;
    pinning_update(stream, 0, &ignored);
}
