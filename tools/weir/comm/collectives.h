/*
 * Operations of all ranks. Each calls the same ones in the same order, with the same sizes and
 * root. `bytes` and `count` are those of one rank's block, and `all` holds a block for every rank,
 * in their order. What only the root uses may be NULL elsewhere. Inputs and outputs do not overlap.
 *
 * Elements are combined in no set order, so real numbers may round differently.
 */
#pragma once

#include "weir/comm/comm.h"
#include "weir/comm/reduction.h"

int comm_barrier(struct comm *comm);
int comm_broadcast(struct comm *comm, void *data, uint64_t bytes, uint32_t root);
int comm_gather(struct comm *comm, const void *own, void *all, uint64_t bytes, uint32_t root);
int comm_scatter(struct comm *comm, const void *all, void *own, uint64_t bytes, uint32_t root);
int comm_allgather(struct comm *comm, const void *own, void *all, uint64_t bytes);
int comm_alltoall(struct comm *comm, const void *all_out, void *all_in, uint64_t bytes);
int comm_reduce(struct comm *comm, const void *own, void *total, uint64_t count,
                struct reduction reduction, uint32_t root);
int comm_allreduce(struct comm *comm, const void *own, void *total, uint64_t count,
                   struct reduction reduction);
/* Each rank gets the total of its own block. */
int comm_reduce_scatter(struct comm *comm, const void *all, void *total, uint64_t count,
                        struct reduction reduction);
