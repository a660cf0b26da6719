#include "weir/comm/shape.h"

const struct collective_shape collective_shapes[COLLECTIVE_COUNT] = {
    [COLLECTIVE_BARRIER] = { "barrier", BLOCKS_NONE, BLOCKS_NONE },
    [COLLECTIVE_BROADCAST] = { "broadcast", BLOCKS_ONE_AT_ROOT, BLOCKS_ONE_ELSEWHERE },
    [COLLECTIVE_REDUCE] = { "reduce", BLOCKS_ONE, BLOCKS_ONE_AT_ROOT },
    [COLLECTIVE_ALLREDUCE] = { "allreduce", BLOCKS_ONE, BLOCKS_ONE },
    [COLLECTIVE_GATHER] = { "gather", BLOCKS_ONE, BLOCKS_ALL_AT_ROOT },
    [COLLECTIVE_ALLGATHER] = { "allgather", BLOCKS_ONE, BLOCKS_ALL },
    [COLLECTIVE_SCATTER] = { "scatter", BLOCKS_ALL_AT_ROOT, BLOCKS_ONE },
    [COLLECTIVE_ALLTOALL] = { "alltoall", BLOCKS_ALL, BLOCKS_ALL },
    [COLLECTIVE_REDUCE_SCATTER] = { "reduce_scatter", BLOCKS_ALL, BLOCKS_ONE },
};
