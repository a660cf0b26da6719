#include "brokerd/feed/sender_pool.h"

/* With rdma_direct, the receiver would be passed the pool anew for each batch. */
static bool can_take_pool(const struct outlet *outlet)
{
    const struct link *link = outlet->link;
    return link->transport->exposes_foreign && (link->peer_features & FEATURE_MAPS) != 0 &&
           outlet->setup.mode != MODE_RDMA_DIRECT;
}

bool sender_pool_admit(struct sender_pool *passed, const struct outlet *outlet,
                       const struct intake *intake)
{
    struct peer_pool *pool = intake->mapped->pool;
    if (outlet->setup.mode == MODE_RPC_INLINE)
        return true;
    if (passed->pool == NULL && !pool->is_withdrawn && can_take_pool(outlet)) {
        buffer_hold(&pool->buffer);
        passed->pool = pool;
    }
    if (passed->pool != pool)
        return false;
    passed->until_position = intake->batch.end.position;
    return true;
}

void sender_pool_follow(struct sender_pool *passed, struct outlet *outlet)
{
    if (passed->pool == NULL || !passed->pool->is_withdrawn ||
        (!outlet_is_empty(outlet) && outlet->ack.released < passed->until_position))
        return;
    exports_forget(&outlet->exports, &passed->pool->region);
    sender_pool_drop(passed);
}

void sender_pool_drop(struct sender_pool *passed)
{
    if (passed->pool != NULL)
        buffer_drop(&passed->pool->buffer);
    passed->pool = NULL;
}
