#include "store/aside_index.h"

#include <stdlib.h>
#include <string.h>

static int compare(const void *one, const void *other)
{
    uint64_t a = ((const struct aside *)one)->position;
    uint64_t b = ((const struct aside *)other)->position;
    return (a > b) - (a < b);
}

void aside_index_sort(struct aside_index *index)
{
    if (index->count > 0)
        qsort(index->items, index->count, sizeof(*index->items), compare);
}

size_t aside_index_count_before(const struct aside_index *index, uint64_t position)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (index->items[middle].position < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct aside *aside_index_next(const struct aside_index *index, struct span positions,
                                     const char *group)
{
    for (size_t i = aside_index_count_before(index, positions.first);
         i < index->count && index->items[i].position < positions.end; i++)
        if (strcmp(index->items[i].group, group) == 0)
            return &index->items[i];
    return NULL;
}

const struct aside *aside_index_find(const struct aside_index *index, uint64_t position,
                                     const char *group)
{
    return aside_index_next(index, (struct span){ position, position + 1 }, group);
}

void aside_index_drop(struct aside_index *index, const struct aside *aside)
{
    const struct aside *found = aside_index_find(index, aside->position, aside->group);
    if (found == NULL)
        return;
    size_t at = (size_t)(found - index->items);
    memmove(index->items + at, index->items + at + 1, (--index->count - at) * sizeof(*aside));
    index->changes++;
}

bool aside_index_put(struct aside_index *index, const struct aside *aside)
{
    struct aside *items =
        reallocarray(index->items, align_up(index->count + 1, 64), sizeof(*items));
    if (items == NULL)
        return false;
    index->items = items;
    aside_index_drop(index, aside);
    size_t at = aside_index_count_before(index, aside->position);
    memmove(items + at + 1, items + at, (index->count++ - at) * sizeof(*items));
    items[at] = *aside;
    index->changes++;
    return true;
}

const struct aside *aside_index_in_force(const struct aside_index *index, uint64_t position)
{
    for (size_t i = aside_index_count_before(index, position); i-- > 0;)
        if (index->items[i].kind == ASIDE_BROADCAST)
            return &index->items[i];
    return NULL;
}

const struct aside *aside_index_obsolete(const struct aside_index *index, uint64_t position)
{
    for (size_t i = 0; i + 1 < index->count && index->items[i + 1].position <= position; i++)
        if (index->items[i].kind == ASIDE_BROADCAST && index->items[i + 1].kind == ASIDE_BROADCAST)
            return &index->items[i];
    return NULL;
}

const struct aside *aside_index_next_of(const struct aside_index *index, enum aside_kind kind,
                                        uint64_t position, const char *group)
{
    for (size_t i = aside_index_count_before(index, position); i < index->count; i++)
        if (index->items[i].kind == kind && strcmp(index->items[i].group, group) == 0)
            return &index->items[i];
    return NULL;
}

uint64_t aside_index_count(const struct aside_index *index, enum aside_kind kind, const char *group)
{
    uint64_t count = 0;
    for (size_t i = 0; i < index->count; i++)
        count += index->items[i].kind == kind && strcmp(index->items[i].group, group) == 0;
    return count;
}
