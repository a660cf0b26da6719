#include "brokerd/common/waiters.h"

#define REMEMBERED_NS (10 * SECOND)

/* Its own entry, or else the one that is longest out of use. */
static size_t index_for(const struct waiters *waiters, const struct link *link)
{
    size_t oldest = 0;
    for (size_t i = 0; i < WAITERS_MAX; i++) {
        if (id_equal(waiters->items[i].instance, link->hello.instance))
            return i;
        if (waiters->items[i].until_ns < waiters->items[oldest].until_ns)
            oldest = i;
    }
    return oldest;
}

bool waiters_include(const struct waiters *waiters, const struct link *link)
{
    const struct waiter *waiter = &waiters->items[index_for(waiters, link)];
    return id_equal(waiter->instance, link->hello.instance) &&
           core_now(link->core) < waiter->until_ns;
}

bool waiters_note(struct waiters *waiters, const struct link *link)
{
    enum error_kind kind = error_kind_of(link->why.code);
    if (link->ending != ENDING_BY_US || (kind != ERROR_SHORTAGE && kind != ERROR_AWAY))
        return true;
    bool is_new = !waiters_include(waiters, link);
    waiters->items[index_for(waiters, link)] =
        (struct waiter){ link->hello.instance, core_now(link->core) + REMEMBERED_NS };
    return is_new;
}
