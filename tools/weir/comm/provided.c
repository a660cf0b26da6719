#include "weir/comm/provided.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "weir/comm/collectives.h"
#include "weir/comm/internal.h"
#include "weir/comm/shape.h"

#define STAGE_WORDS (16 * MIB / sizeof(uint64_t))

static int await_group(struct comm *comm, const char *what)
{
    const struct group *group = comm->group;
    uint64_t deadline_ns = clock_now_ns() + comm->setup.timeout_ns;
    while (group->is_busy && comm->error.code == 0)
        if (comm->is_stopped)
            comm_fail(comm, -EINTR, "it was stopped");
        else if (clock_now_ns() > deadline_ns)
            comm_fail(comm, -ETIMEDOUT, "the provider's %s did not finish within %s", what,
                      format_duration(comm->setup.timeout_ns).text);
        else
            loop_turn(comm->core);
    if (group->error.code != 0)
        comm_fail(comm, group->error.code, "the provider's %s failed: %s", what, group->error.text);
    return comm->error.code;
}

/* Returns whether there is any collective that all have. */
static bool agree_on_limits(struct comm *comm)
{
    uint64_t *limits = comm->group->counts_max;
    uint64_t own[COLLECTIVE_COUNT];
    bool has_any = false;
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
        own[i] = min_u64(limits[i], STAGE_WORDS / comm_size(comm));
    own[COLLECTIVE_BROADCAST] -= own[COLLECTIVE_BROADCAST] % comm->group->broadcast_step;
    comm_allreduce(comm, own, limits, COLLECTIVE_COUNT,
                   (struct reduction){ ELEMENT_UINT64, COMBINE_MIN });
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
        has_any |= limits[i] > 0;
    return has_any && comm->error.code == 0;
}

static void join(struct comm *comm)
{
    uint8_t *names = allocate(comm_size(comm), GROUP_NAME_BYTES);
    comm->stage = allocate(2 * STAGE_WORDS, sizeof(uint64_t));
    if (comm_allgather(comm, comm->group->name, names, GROUP_NAME_BYTES) == 0) {
        comm->group->ops->join(comm->group, names);
        await_group(comm, "join");
    }
    free(names);
}

const struct group *provided_join(struct comm *comm)
{
    const struct group_ops *ops = transport_group_ops(comm->transport);
    const struct group_setup setup = { comm->core, comm->transport, comm_address(comm),
                                       comm_rank(comm), comm_size(comm) };
    struct error err;
    if (ops == NULL)
        return NULL;
    if (comm->group != NULL)
        comm_fail(comm, -EALREADY, "the provider's collectives have been run already");
    else if (ops->open(&comm->group, &setup, &err) < 0)
        comm_fail(comm, err.code, "%s", err.text);
    else if (agree_on_limits(comm))
        join(comm);
    return comm->error.code == 0 ? comm->group : NULL;
}

uint64_t provided_call_count(const struct comm *comm, const struct collective_call *call)
{
    return divide_up(call->count, comm->group->counts_max[call->collective]);
}

/* Copies the first `count` words of each of some blocks. */
static void copy_blocks(uint64_t *to, uint64_t to_stride, const uint64_t *from,
                        uint64_t from_stride, uint64_t count, uint64_t blocks)
{
    for (uint64_t i = 0; i < blocks; i++)
        memcpy(to + i * to_stride, from + i * from_stride, count * sizeof(uint64_t));
}

static uint64_t blocks_at(const struct comm *comm, enum block_use use, uint32_t root)
{
    bool is_root = comm_rank(comm) == root;
    const uint64_t counts[] = {
        [BLOCKS_NONE] = 0,
        [BLOCKS_ONE] = 1,
        [BLOCKS_ALL] = comm_size(comm),
        [BLOCKS_ONE_AT_ROOT] = is_root,
        [BLOCKS_ONE_ELSEWHERE] = !is_root,
        [BLOCKS_ALL_AT_ROOT] = is_root ? comm_size(comm) : 0,
    };
    return counts[use];
}

/* The provider sees only the stage, which outlasts a call that never ends. */
int provided_perform(struct comm *comm, const struct collective_call *call)
{
    struct group *group = comm->group;
    const struct collective_shape *shape = &collective_shapes[call->collective];
    uint64_t step = call->collective == COLLECTIVE_BROADCAST ? group->broadcast_step : 1;
    for (uint64_t done = 0, count = 0; done < call->count && comm->error.code == 0; done += count) {
        count = min_u64(call->count - done, group->counts_max[call->collective]);
        const struct collective_call part = { call->collective, divide_up(count, step) * step,
                                              call->root, comm->stage, comm->stage + STAGE_WORDS };
        uint64_t out_blocks = blocks_at(comm, shape->out, call->root);
        copy_blocks(part.in, count, call->in + done, call->count, count,
                    blocks_at(comm, shape->in, call->root));
        /* Or an earlier call's result could pass for this one's. */
        memset(part.out, 0, out_blocks * count * sizeof(uint64_t));
        group->ops->start(group, &part);
        if (await_group(comm, shape->name) == 0)
            copy_blocks(call->out + done, call->count, part.out, count, count, out_blocks);
    }
    return comm->error.code;
}
