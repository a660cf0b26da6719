/* Those with a root follow a binomial tree. The others take a ring, or doubling distances. */
#include "weir/comm/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/comm/internal.h"

/* Below this, the few steps of a tree beat the ring's smaller messages. */
#define RING_BYTES_MIN (64 * KIB)

/*
 * One collective, with the ranks counted from its root. In the tree, a rank's subtree is the
 * `span` ranks from it on, as far as there are any, and its parent is that far back.
 */
struct round {
    struct comm *comm;
    uint64_t tag;
    uint32_t size;
    uint32_t root;
    uint32_t relative_rank;
    uint32_t span; /* that rank's lowest set bit; the root's covers all */
};

static uint32_t subtree_span(uint32_t relative_rank, uint32_t size)
{
    uint32_t span = 1;
    while (span < size && (relative_rank & span) == 0)
        span *= 2;
    return span;
}

static struct round begin(struct comm *comm, uint32_t root)
{
    uint32_t size = comm_size(comm);
    ASSERT(root < size);
    uint32_t relative_rank = (comm_rank(comm) + size - root) % size;
    uint64_t tag = COMM_USER_TAGS + comm->collective_count++;
    return (
        struct round){ comm, tag, size, root, relative_rank, subtree_span(relative_rank, size) };
}

static void copy(void *to, const void *from, uint64_t bytes)
{
    if (bytes > 0)
        memcpy(to, from, bytes);
}

static uint8_t *at(const void *data, uint64_t offset)
{
    return offset > 0 ? (uint8_t *)data + offset : (uint8_t *)data;
}

/* Between the order of ranks and that of places: the byte at `first` becomes the first. */
static void copy_rotated(void *to, const void *from, uint64_t bytes, uint64_t first)
{
    copy(to, at(from, first), bytes - first);
    copy(at(to, bytes - first), from, first);
}

/* A failure stays with the communicator, and makes every later step return at once. */
static void send_to(const struct round *round, uint32_t relative_rank, const void *data,
                    uint64_t bytes)
{
    struct comm_request request;
    comm_send(round->comm, &request, (relative_rank + round->root) % round->size, round->tag, data,
              bytes);
    comm_wait(round->comm, &request);
}

static void receive_from(const struct round *round, uint32_t relative_rank, void *data,
                         uint64_t bytes)
{
    struct comm_request request;
    comm_receive(round->comm, &request, (relative_rank + round->root) % round->size, round->tag,
                 data, bytes);
    comm_wait(round->comm, &request);
}

/* Sends to the rank that is `distance` ahead, and receives from the one that far behind. */
static void shift(const struct round *round, uint32_t distance, const void *out, uint64_t out_bytes,
                  void *in, uint64_t in_bytes)
{
    struct comm_request request;
    comm_receive(round->comm, &request,
                 (round->relative_rank + round->size - distance) % round->size, round->tag, in,
                 in_bytes);
    send_to(round, round->relative_rank + distance, out, out_bytes);
    comm_wait(round->comm, &request);
}

static uint64_t own_subtree(const struct round *round)
{
    return min_u64(round->span, round->size - round->relative_rank);
}

/* The places under the child that is `step` ahead, with itself. 0 if there is no such child. */
static uint64_t child_subtree(const struct round *round, uint32_t step)
{
    return step < own_subtree(round) ? min_u64(step, own_subtree(round) - step) : 0;
}

int comm_barrier(struct comm *comm)
{
    const struct round round = begin(comm, 0);
    for (uint32_t distance = 1; distance < round.size; distance *= 2)
        shift(&round, distance, NULL, 0, NULL, 0);
    return comm->error.code;
}

int comm_broadcast(struct comm *comm, void *data, uint64_t bytes, uint32_t root)
{
    const struct round round = begin(comm, root);
    if (round.relative_rank > 0)
        receive_from(&round, round.relative_rank - round.span, data, bytes);
    for (uint32_t step = round.span / 2; step > 0; step /= 2)
        if (child_subtree(&round, step) > 0)
            send_to(&round, round.relative_rank + step, data, bytes);
    return comm->error.code;
}

int comm_gather(struct comm *comm, const void *own, void *all, uint64_t bytes, uint32_t root)
{
    const struct round round = begin(comm, root);
    uint64_t held_bytes = own_subtree(&round) * bytes;
    uint8_t *held = allocate(held_bytes, 1);
    copy(held, own, bytes);
    for (uint32_t step = 1; child_subtree(&round, step) > 0; step *= 2)
        receive_from(&round, round.relative_rank + step, held + step * bytes,
                     child_subtree(&round, step) * bytes);
    if (round.relative_rank > 0)
        send_to(&round, round.relative_rank - round.span, held, held_bytes);
    else
        copy_rotated(all, held, held_bytes, held_bytes - root * bytes);
    free(held);
    return comm->error.code;
}

int comm_scatter(struct comm *comm, const void *all, void *own, uint64_t bytes, uint32_t root)
{
    const struct round round = begin(comm, root);
    uint64_t held_bytes = own_subtree(&round) * bytes;
    uint8_t *held = allocate(held_bytes, 1);
    if (round.relative_rank > 0)
        receive_from(&round, round.relative_rank - round.span, held, held_bytes);
    else
        copy_rotated(held, all, held_bytes, root * bytes);
    for (uint32_t step = round.span / 2; step > 0; step /= 2)
        if (child_subtree(&round, step) > 0)
            send_to(&round, round.relative_rank + step, held + step * bytes,
                    child_subtree(&round, step) * bytes);
    copy(own, held, bytes);
    free(held);
    return comm->error.code;
}

int comm_alltoall(struct comm *comm, const void *all_out, void *all_in, uint64_t bytes)
{
    const struct round round = begin(comm, 0);
    copy(at(all_in, round.relative_rank * bytes), at(all_out, round.relative_rank * bytes), bytes);
    for (uint32_t distance = 1; distance < round.size; distance++)
        shift(&round, distance, at(all_out, (round.relative_rank + distance) % round.size * bytes),
              bytes, at(all_in, (round.relative_rank + round.size - distance) % round.size * bytes),
              bytes);
    return comm->error.code;
}

/* An array in a nearly equal block for each rank. */
struct blocks {
    uint8_t *data;
    uint64_t count;
    uint64_t element_bytes;
};

struct block {
    uint8_t *data;
    uint64_t bytes;
};

/* That of the rank which is `back` behind this one. */
static struct block block_behind(const struct round *round, struct blocks blocks, uint32_t back)
{
    uint64_t index = (round->relative_rank + round->size - back) % round->size;
    uint64_t first = blocks.count * index / round->size;
    uint64_t end = blocks.count * (index + 1) / round->size;
    return (struct block){ at(blocks.data, first * blocks.element_bytes),
                           (end - first) * blocks.element_bytes };
}

/* From each rank having its own block to each having all. */
static void ring_spread(const struct round *round, struct blocks blocks)
{
    for (uint32_t back = 0; back + 1 < round->size; back++) {
        const struct block out = block_behind(round, blocks, back);
        const struct block in = block_behind(round, blocks, back + 1);
        shift(round, 1, out.data, out.bytes, in.data, in.bytes);
    }
}

/* Each rank's own block becomes the total. */
static void ring_combine(const struct round *round, struct blocks blocks,
                         struct reduction reduction)
{
    uint8_t *more = allocate(divide_up(blocks.count, round->size), blocks.element_bytes);
    for (uint32_t back = 1; back < round->size; back++) {
        const struct block out = block_behind(round, blocks, back);
        const struct block in = block_behind(round, blocks, back + 1);
        shift(round, 1, out.data, out.bytes, more, in.bytes);
        reduction_apply(reduction, in.data, more, in.bytes / blocks.element_bytes);
    }
    free(more);
}

int comm_allgather(struct comm *comm, const void *own, void *all, uint64_t bytes)
{
    const struct round round = begin(comm, 0);
    copy(at(all, round.relative_rank * bytes), own, bytes);
    ring_spread(&round, (struct blocks){ all, round.size, bytes });
    return comm->error.code;
}

int comm_reduce(struct comm *comm, const void *own, void *total, uint64_t count,
                struct reduction reduction, uint32_t root)
{
    ASSERT(reduction_is_valid(reduction));
    const struct round round = begin(comm, root);
    uint64_t bytes = count * element_bytes(reduction.element);
    uint8_t *held = allocate(2 * bytes, 1);
    copy(held, own, bytes);
    for (uint32_t step = 1; child_subtree(&round, step) > 0; step *= 2) {
        receive_from(&round, round.relative_rank + step, held + bytes, bytes);
        reduction_apply(reduction, held, held + bytes, count);
    }
    if (round.relative_rank > 0)
        send_to(&round, round.relative_rank - round.span, held, bytes);
    else
        copy(total, held, bytes);
    free(held);
    return comm->error.code;
}

int comm_allreduce(struct comm *comm, const void *own, void *total, uint64_t count,
                   struct reduction reduction)
{
    const struct blocks blocks = { total, count, element_bytes(reduction.element) };
    uint64_t bytes = count * blocks.element_bytes;
    if (bytes < RING_BYTES_MIN) {
        comm_reduce(comm, own, total, count, reduction, 0);
        return comm_broadcast(comm, total, bytes, 0);
    }
    const struct round round = begin(comm, 0);
    copy(total, own, bytes);
    ring_combine(&round, blocks, reduction);
    ring_spread(&round, blocks);
    return comm->error.code;
}

int comm_reduce_scatter(struct comm *comm, const void *all, void *total, uint64_t count,
                        struct reduction reduction)
{
    const struct round round = begin(comm, 0);
    struct blocks blocks = { NULL, count * round.size, element_bytes(reduction.element) };
    blocks.data = allocate(blocks.count, blocks.element_bytes);
    copy(blocks.data, all, blocks.count * blocks.element_bytes);
    ring_combine(&round, blocks, reduction);
    copy(total, block_behind(&round, blocks, 0).data, count * blocks.element_bytes);
    free(blocks.data);
    return comm->error.code;
}
