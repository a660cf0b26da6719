#include "brokerd/store/removals.h"

#include <string.h>

void removals_add(struct removals *removals, const struct removal *removal)
{
    uint64_t index = removals->count++ % REMOVALS_MAX;
    removals->hashes[index] = name_hash(removal->name);
    removals->items[index] = *removal;
}

struct removal *removals_find(struct removals *removals, const char *name)
{
    uint32_t hash = name_hash(name);
    for (uint64_t i = 0; i < min_u64(removals->count, REMOVALS_MAX); i++)
        if (removals->hashes[i] == hash && strcmp(removals->items[i].name, name) == 0)
            return &removals->items[i];
    return NULL;
}
