#include "brokerd/homes.h"

#include <stdlib.h>

#include "daemon/allocate.h"

struct home {
    struct list node;
    uint32_t stream_hash;
    unsigned core;
    unsigned expected_count; /* connections that are on their way to it */
};

void homes_init(struct homes *homes, unsigned core_count)
{
    *homes = (struct homes){ .lock = PTHREAD_MUTEX_INITIALIZER, .core_count = core_count };
    list_init(&homes->homes);
}

static struct home *find(struct homes *homes, uint32_t stream_hash)
{
    LIST_EACH(home, &homes->homes, struct home, node)
        if (home->stream_hash == stream_hash)
            return home;
    return NULL;
}

static struct home *find_or_add(struct homes *homes, uint32_t stream_hash, unsigned core)
{
    struct home *home = find(homes, stream_hash);
    if (home != NULL)
        return home;
    home = allocate(1, sizeof(*home));
    *home = (struct home){ .stream_hash = stream_hash, .core = core };
    list_append(&homes->homes, &home->node);
    homes->loads[core]++;
    return home;
}

unsigned homes_expect(struct homes *homes, uint32_t stream_hash, const bool *is_near)
{
    unsigned best = 0;
    pthread_mutex_lock(&homes->lock);
    for (unsigned i = 1; i < homes->core_count; i++)
        if (is_near[i] && (!is_near[best] || homes->loads[i] < homes->loads[best]))
            best = i;
    struct home *home = find_or_add(homes, stream_hash, best);
    home->expected_count++;
    best = home->core;
    pthread_mutex_unlock(&homes->lock);
    return best;
}

void homes_arrived(struct homes *homes, uint32_t stream_hash)
{
    pthread_mutex_lock(&homes->lock);
    find_or_add(homes, stream_hash, 0)->expected_count--;
    pthread_mutex_unlock(&homes->lock);
}

bool homes_claim(struct homes *homes, uint32_t stream_hash, unsigned core)
{
    pthread_mutex_lock(&homes->lock);
    bool is_ours = find_or_add(homes, stream_hash, core)->core == core;
    pthread_mutex_unlock(&homes->lock);
    return is_ours;
}

unsigned homes_sweep(struct homes *homes, unsigned core,
                     bool (*is_used)(uint32_t stream_hash, void *context), void *context)
{
    pthread_mutex_lock(&homes->lock);
    LIST_EACH(home, &homes->homes, struct home, node) {
        if (home->core == core && home->expected_count == 0 &&
            !is_used(home->stream_hash, context)) {
            homes->loads[core]--;
            list_remove(&home->node);
            free(home);
        }
    }
    unsigned count = homes->loads[core];
    pthread_mutex_unlock(&homes->lock);
    return count;
}
