/* What each collective is called, and which blocks a rank gives to it and gets from it. */
#pragma once

#include "transport/group.h"

enum block_use {
    BLOCKS_NONE,
    BLOCKS_ONE,
    BLOCKS_ONE_AT_ROOT,
    BLOCKS_ONE_ELSEWHERE,
    BLOCKS_ALL, /* one for each rank */
    BLOCKS_ALL_AT_ROOT,
};

struct collective_shape {
    const char *name;
    enum block_use in;
    enum block_use out;
};

extern const struct collective_shape collective_shapes[COLLECTIVE_COUNT];

static inline bool shape_has_block_for_each_rank(const struct collective_shape *shape)
{
    return shape->in >= BLOCKS_ALL || shape->out >= BLOCKS_ALL;
}
