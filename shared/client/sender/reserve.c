#include "client/sender/reserve.h"

#define RESERVE_BYTES_MAX (256 * MIB)

/* One window is on its way to the ack, while receivers are still reading the last. */
uint32_t reserve_count(const struct transport *transport, struct shape shape)
{
    if (transport == NULL || transport->map == NULL ||
        shape.batch_bytes < transport->mapped_bytes_min)
        return 0;
    return (uint32_t)min_u64(2 * (uint64_t)shape.window, RESERVE_BYTES_MAX / shape.batch_bytes);
}

void reserve_init(struct reserve *reserve, const struct transport *transport, struct shape shape)
{
    *reserve =
        (struct reserve){ transport, shape.batch_bytes, .count = reserve_count(transport, shape) };
    list_init(&reserve->aside);
}

static void drop(struct reserve *reserve, struct reserve_claim *claim)
{
    struct buffer *buffer = claim->buffer;
    list_remove(&claim->node);
    claim->buffer = NULL;
    reserve->aside_count--;
    reserve->used_count--;
    buffer_drop(buffer);
}

void reserve_destroy(struct reserve *reserve)
{
    LIST_EACH(claim, &reserve->aside, struct reserve_claim, node)
        drop(reserve, claim);
}

void reserve_collect(struct reserve *reserve)
{
    LIST_EACH(claim, &reserve->aside, struct reserve_claim, node)
        if (!reserve->transport->is_mapped(claim->buffer, reserve->buffer_bytes))
            drop(reserve, claim);
}

bool reserve_back(struct reserve *reserve, struct reserve_claim *claim, struct buffer *buffer,
                  uint64_t bytes)
{
    if (claim->buffer != NULL)
        return true;
    if (reserve->count == 0 || bytes < reserve->transport->mapped_bytes_min)
        return false;
    if (reserve->used_count == reserve->count)
        reserve_collect(reserve);
    if (reserve->used_count == reserve->count)
        return false;
    reserve->used_count++;
    claim->buffer = buffer;
    return true;
}

void reserve_set_aside(struct reserve *reserve, struct reserve_claim *claim)
{
    if (claim->buffer == NULL)
        return;
    buffer_hold(claim->buffer);
    list_append(&reserve->aside, &claim->node);
    reserve->aside_count++;
}
