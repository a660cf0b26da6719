/* Those with a root follow a binomial tree. The others go round a ring, or by doubling distances.
 */
#include "weir/comm/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "weir/comm/internal.h"

/* Below this, the few steps of a tree beat the ring's smaller messages. */
#define RING_BYTES_MIN (64 * KIB)

/* One collective, with the ranks counted from its root. */
struct round {
    struct comm *comm;
    uint64_t tag;
    uint32_t size;
    uint32_t root;
    uint32_t place;
};

static struct round begin(struct comm *comm, uint32_t root)
{
    uint32_t size = comm_size(comm);
    ASSERT(root < size);
    return (struct round){ comm, COMM_USER_TAGS + comm->collective_count++, size, root,
                           (comm_rank(comm) + size - root) % size };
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

/* A failure stays with the communicator, and makes every later step return at once. */
static void send_to(const struct round *round, uint32_t place, const void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_send(round->comm, &request, (place + round->root) % round->size, round->tag, data, bytes);
    comm_wait(round->comm, &request);
}

static void receive_from(const struct round *round, uint32_t place, void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_receive(round->comm, &request, (place + round->root) % round->size, round->tag, data,
                 bytes);
    comm_wait(round->comm, &request);
}

/* Sends to the rank that is `distance` ahead, and receives from the one that far behind. */
static void shift(const struct round *round, uint32_t distance, const void *out, uint64_t out_bytes,
                  void *in, uint64_t in_bytes)
{
    struct comm_request request;
    comm_receive(round->comm, &request, (round->place + round->size - distance) % round->size,
                 round->tag, in, in_bytes);
    send_to(round, round->place + distance, out, out_bytes);
    comm_wait(round->comm, &request);
}

/* The subtree of a place is the places from it up to its lowest set bit, and its parent that far
 * back. */
static uint32_t reach_of(const struct round *round)
{
    uint32_t reach = 1;
    while (reach < round->size && (round->place & reach) == 0)
        reach *= 2;
    return reach;
}

static uint64_t subtree_size(const struct round *round, uint32_t place, uint32_t reach)
{
    return min_u64(reach, round->size - place);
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
    uint32_t reach = reach_of(&round);
    if (round.place > 0)
        receive_from(&round, round.place - reach, data, bytes);
    while ((reach /= 2) > 0)
        if (round.place + reach < round.size)
            send_to(&round, round.place + reach, data, bytes);
    return comm->error.code;
}

int comm_gather(struct comm *comm, const void *own, void *all, uint64_t bytes, uint32_t root)
{
    const struct round round = begin(comm, root);
    uint32_t reach = reach_of(&round);
    uint64_t held_bytes = subtree_size(&round, round.place, reach) * bytes;
    uint8_t *held = allocate(held_bytes, 1);
    copy(held, own, bytes);
    for (uint32_t step = 1; step < reach && round.place + step < round.size; step *= 2)
        receive_from(&round, round.place + step, held + step * bytes,
                     subtree_size(&round, round.place + step, step) * bytes);
    if (round.place > 0) {
        send_to(&round, round.place - reach, held, held_bytes);
    } else {
        copy(at(all, root * bytes), held, held_bytes - root * bytes);
        copy(all, held + held_bytes - root * bytes, root * bytes);
    }
    free(held);
    return comm->error.code;
}

int comm_scatter(struct comm *comm, const void *all, void *own, uint64_t bytes, uint32_t root)
{
    const struct round round = begin(comm, root);
    uint32_t reach = reach_of(&round);
    uint64_t held_bytes = subtree_size(&round, round.place, reach) * bytes;
    uint8_t *held = allocate(held_bytes, 1);
    if (round.place > 0) {
        receive_from(&round, round.place - reach, held, held_bytes);
    } else {
        copy(held, at(all, root * bytes), held_bytes - root * bytes);
        copy(held + held_bytes - root * bytes, all, root * bytes);
    }
    while ((reach /= 2) > 0)
        if (round.place + reach < round.size)
            send_to(&round, round.place + reach, held + reach * bytes,
                    subtree_size(&round, round.place + reach, reach) * bytes);
    copy(own, held, bytes);
    free(held);
    return comm->error.code;
}

int comm_alltoall(struct comm *comm, const void *all_out, void *all_in, uint64_t bytes)
{
    const struct round round = begin(comm, 0);
    copy(at(all_in, round.place * bytes), at(all_out, round.place * bytes), bytes);
    for (uint32_t distance = 1; distance < round.size; distance++)
        shift(&round, distance, at(all_out, (round.place + distance) % round.size * bytes), bytes,
              at(all_in, (round.place + round.size - distance) % round.size * bytes), bytes);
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
    uint64_t index = (round->place + round->size - back) % round->size;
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
    copy(at(all, round.place * bytes), own, bytes);
    ring_spread(&round, (struct blocks){ all, round.size, bytes });
    return comm->error.code;
}

int comm_reduce(struct comm *comm, const void *own, void *total, uint64_t count,
                struct reduction reduction, uint32_t root)
{
    ASSERT(reduction_is_valid(reduction));
    const struct round round = begin(comm, root);
    uint32_t reach = reach_of(&round);
    uint64_t bytes = count * element_bytes(reduction.element);
    uint8_t *held = allocate(2 * bytes, 1);
    copy(held, own, bytes);
    for (uint32_t step = 1; step < reach && round.place + step < round.size; step *= 2) {
        receive_from(&round, round.place + step, held + bytes, bytes);
        reduction_apply(reduction, held, held + bytes, count);
    }
    if (round.place > 0)
        send_to(&round, round.place - reach, held, bytes);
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
