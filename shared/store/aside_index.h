/* An index lists a stream's broadcasts and parked messages, in the order of their positions. */
#pragma once

#include "store/aside.h"

struct aside_index {
    struct aside *items;
    size_t count;
    uint64_t changes;
};

void aside_index_sort(struct aside_index *index);
/* Adds one, or changes its kind. Returns false when memory has run out. */
bool aside_index_put(struct aside_index *index, const struct aside *aside);
void aside_index_drop(struct aside_index *index, const struct aside *aside);
size_t aside_index_count_before(const struct aside_index *index, uint64_t position);

/* What the results point to lasts until the next change. Each is NULL if there is none. */

/* The group's message at a position, or with "", the broadcast there. */
const struct aside *aside_index_find(const struct aside_index *index, uint64_t position,
                                     const char *group);
/* The first of the group's messages, or with "" of the broadcasts, within those positions. */
const struct aside *aside_index_next(const struct aside_index *index, struct span positions,
                                     const char *group);
/* The last broadcast before a position. */
const struct aside *aside_index_in_force(const struct aside_index *index, uint64_t position);
/* A broadcast that is in force neither from a position on, nor for any parked message. */
const struct aside *aside_index_obsolete(const struct aside_index *index, uint64_t position);

/* The messages of that kind that a group has. */
uint64_t aside_index_count(const struct aside_index *index, enum aside_kind kind,
                           const char *group);
/* The first of them from a position on. */
const struct aside *aside_index_next_of(const struct aside_index *index, enum aside_kind kind,
                                        uint64_t position, const char *group);
