#include "store/flaws.h"

#include <string.h>

struct flaw *flaws_find(struct flaws *flaws, uint64_t position)
{
    for (struct flaw *flaw = flaws->items; flaw < flaws->items + flaws->count; flaw++)
        if (!flaw->is_aside && flaw->positions.first <= position && position < flaw->positions.end)
            return flaw;
    return NULL;
}

struct flaw *flaws_find_aside(struct flaws *flaws, const struct aside *aside)
{
    for (struct flaw *flaw = flaws->items; flaw < flaws->items + flaws->count; flaw++)
        if (flaw->is_aside && flaw->aside.position == aside->position &&
            strcmp(flaw->aside.group, aside->group) == 0)
            return flaw;
    return NULL;
}

/* One that nobody can repair gives way to one that somebody may. */
static void add(struct flaws *flaws, const struct flaw *flaw)
{
    for (unsigned i = 0; i < flaws->count && flaws->count == FLAWS_MAX; i++)
        if (flaws->items[i].state == FLAW_LASTING)
            flaws_remove(flaws, &flaws->items[i]);
    if (flaws->count < FLAWS_MAX)
        flaws->items[flaws->count++] = *flaw;
}

void flaws_add(struct flaws *flaws, struct span positions)
{
    if (positions.first < positions.end && flaws_find(flaws, positions.first) == NULL)
        add(flaws, &(struct flaw){ .positions = positions });
}

void flaws_add_aside(struct flaws *flaws, const struct aside *aside)
{
    if (flaws_find_aside(flaws, aside) == NULL)
        add(flaws,
            &(struct flaw){ { aside->position, aside->position + 1 }, true, .aside = *aside });
}

void flaws_remove(struct flaws *flaws, struct flaw *flaw)
{
    memmove(flaw, flaw + 1, (size_t)(flaws->items + --flaws->count - flaw) * sizeof(*flaw));
}

void flaws_clear(struct flaws *flaws, struct span positions)
{
    for (unsigned i = flaws->count; i-- > 0;) {
        struct span *own = &flaws->items[i].positions;
        if (flaws->items[i].is_aside || own->first < positions.first || own->first >= positions.end)
            continue;
        own->first = positions.end;
        if (own->first >= own->end)
            flaws_remove(flaws, &flaws->items[i]);
    }
}

void flaws_keep(struct flaws *flaws, struct span positions, const struct aside_index *index)
{
    flaws_clear(flaws, (struct span){ 0, positions.first });
    flaws_clear(flaws, (struct span){ positions.end, UINT64_MAX });
    for (unsigned i = flaws->count; i-- > 0;) {
        const struct aside *aside = &flaws->items[i].aside;
        if (flaws->items[i].is_aside &&
            aside_index_find(index, aside->position, aside->group) == NULL)
            flaws_remove(flaws, &flaws->items[i]);
    }
}

unsigned flaws_count(const struct flaws *flaws, enum flaw_state state)
{
    unsigned count = 0;
    for (unsigned i = 0; i < flaws->count; i++)
        count += flaws->items[i].state == state;
    return count;
}

struct span flaws_latest(const struct flaws *flaws)
{
    struct span latest = { 0 };
    for (const struct flaw *flaw = flaws->items; flaw < flaws->items + flaws->count; flaw++)
        if (!flaw->is_aside && flaw->positions.end > latest.end)
            latest = flaw->positions;
    return latest;
}
