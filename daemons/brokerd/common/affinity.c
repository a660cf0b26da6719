#include "brokerd/common/affinity.h"

#include <stdlib.h>

#include "daemon/allocate.h"

struct assignment {
    struct list node;
    uint32_t stream_hash;
    unsigned core;
    unsigned expected_count; /* connections that are on their way to it */
};

void affinity_init(struct affinity *affinity, unsigned core_count)
{
    *affinity = (struct affinity){ .lock = PTHREAD_MUTEX_INITIALIZER, .core_count = core_count };
    list_init(&affinity->assignments);
}

static struct assignment *find(struct affinity *affinity, uint32_t stream_hash)
{
    LIST_EACH(assignment, &affinity->assignments, struct assignment, node)
        if (assignment->stream_hash == stream_hash)
            return assignment;
    return NULL;
}

static struct assignment *find_or_add(struct affinity *affinity, uint32_t stream_hash,
                                      unsigned core)
{
    struct assignment *assignment = find(affinity, stream_hash);
    if (assignment != NULL)
        return assignment;
    assignment = allocate(1, sizeof(*assignment));
    *assignment = (struct assignment){ .stream_hash = stream_hash, .core = core };
    list_append(&affinity->assignments, &assignment->node);
    affinity->loads[core]++;
    return assignment;
}

unsigned affinity_expect(struct affinity *affinity, uint32_t stream_hash, const bool *is_near)
{
    unsigned best = 0;
    pthread_mutex_lock(&affinity->lock);
    for (unsigned i = 1; i < affinity->core_count; i++)
        if (is_near[i] && (!is_near[best] || affinity->loads[i] < affinity->loads[best]))
            best = i;
    struct assignment *assignment = find_or_add(affinity, stream_hash, best);
    assignment->expected_count++;
    best = assignment->core;
    pthread_mutex_unlock(&affinity->lock);
    return best;
}

void affinity_arrived(struct affinity *affinity, uint32_t stream_hash)
{
    pthread_mutex_lock(&affinity->lock);
    find_or_add(affinity, stream_hash, 0)->expected_count--;
    pthread_mutex_unlock(&affinity->lock);
}

bool affinity_claim(struct affinity *affinity, uint32_t stream_hash, unsigned core)
{
    pthread_mutex_lock(&affinity->lock);
    bool is_ours = find_or_add(affinity, stream_hash, core)->core == core;
    pthread_mutex_unlock(&affinity->lock);
    return is_ours;
}

unsigned affinity_sweep(struct affinity *affinity, unsigned core,
                        bool (*is_used)(uint32_t stream_hash, void *context), void *context)
{
    pthread_mutex_lock(&affinity->lock);
    LIST_EACH(assignment, &affinity->assignments, struct assignment, node) {
        if (assignment->core == core && assignment->expected_count == 0 &&
            !is_used(assignment->stream_hash, context)) {
            affinity->loads[core]--;
            list_remove(&assignment->node);
            free(assignment);
        }
    }
    unsigned count = affinity->loads[core];
    pthread_mutex_unlock(&affinity->lock);
    return count;
}
