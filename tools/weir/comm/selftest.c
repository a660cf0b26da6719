#include "weir/comm/selftest.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "weir/comm/collectives.h"
#include "weir/comm/timebase.h"
#include "weir/common/sort.h"

#define REPEATS_MAX 1000

enum selftest {
    SELFTEST_BARRIER,
    SELFTEST_BROADCAST,
    SELFTEST_REDUCE,
    SELFTEST_ALLREDUCE,
    SELFTEST_GATHER,
    SELFTEST_ALLGATHER,
    SELFTEST_SCATTER,
    SELFTEST_ALLTOALL,
    SELFTEST_REDUCE_SCATTER,
    SELFTEST_COUNT,
};

static const struct {
    const char *name;
    bool has_blocks; /* one for each rank, on the way in or out */
} selftests[SELFTEST_COUNT] = {
    { "barrier", false },   { "broadcast", false }, { "reduce", false },
    { "allreduce", false }, { "gather", true },     { "allgather", true },
    { "scatter", true },    { "alltoall", true },   { "reduce_scatter", true },
};

struct exercise {
    struct comm *comm;
    enum selftest selftest;
    uint64_t count; /* of words in a block */
    uint32_t root;
    uint64_t *in;
    uint64_t *out;
};

/* When this rank entered and left each repeat of one exercise. */
struct timing {
    enum selftest selftest;
    uint64_t bytes;
    uint64_t repeats;
    uint64_t starts_ns[REPEATS_MAX];
    uint64_t ends_ns[REPEATS_MAX];
};

static const struct reduction least = { ELEMENT_UINT64, COMBINE_MIN };
static const struct reduction most = { ELEMENT_UINT64, COMBINE_MAX };
static const struct reduction sum = { ELEMENT_UINT64, COMBINE_SUM };

static int perform(const struct exercise *exercise)
{
    struct comm *comm = exercise->comm;
    uint64_t bytes = exercise->count * sizeof(uint64_t);
    switch (exercise->selftest) {
    case SELFTEST_BARRIER:
        return comm_barrier(comm);
    case SELFTEST_BROADCAST:
        return comm_broadcast(comm,
                              comm_rank(comm) == exercise->root ? exercise->in : exercise->out,
                              bytes, exercise->root);
    case SELFTEST_REDUCE:
        return comm_reduce(comm, exercise->in, exercise->out, exercise->count, sum, exercise->root);
    case SELFTEST_ALLREDUCE:
        return comm_allreduce(comm, exercise->in, exercise->out, exercise->count, sum);
    case SELFTEST_GATHER:
        return comm_gather(comm, exercise->in, exercise->out, bytes, exercise->root);
    case SELFTEST_ALLGATHER:
        return comm_allgather(comm, exercise->in, exercise->out, bytes);
    case SELFTEST_SCATTER:
        return comm_scatter(comm, exercise->in, exercise->out, bytes, exercise->root);
    case SELFTEST_ALLTOALL:
        return comm_alltoall(comm, exercise->in, exercise->out, bytes);
    default:
        return comm_reduce_scatter(comm, exercise->in, exercise->out, exercise->count, sum);
    }
}

/* It is linear in the rank, so the sum over ranks needs no loop. */
static uint64_t word_of(uint64_t rank, uint64_t index)
{
    return (rank + 1) * (index + 1) * 0x9e3779b97f4a7c15;
}

/* Gives 0 for a word that the collective leaves alone. */
static uint64_t expected_at(const struct exercise *exercise, uint64_t index)
{
    uint64_t rank = comm_rank(exercise->comm);
    uint64_t size = comm_size(exercise->comm);
    uint64_t all = size * (size + 1) / 2 - 1;
    uint64_t block = index / exercise->count;
    uint64_t within = index % exercise->count;
    uint64_t own = rank * exercise->count + within;
    bool is_root = rank == exercise->root;
    const uint64_t words[SELFTEST_COUNT] = {
        [SELFTEST_BROADCAST] = is_root ? 0 : word_of(exercise->root, index),
        [SELFTEST_REDUCE] = is_root ? word_of(all, index) : 0,
        [SELFTEST_ALLREDUCE] = word_of(all, index),
        [SELFTEST_GATHER] = is_root ? word_of(block, within) : 0,
        [SELFTEST_ALLGATHER] = word_of(block, within),
        [SELFTEST_SCATTER] = block == 0 ? word_of(exercise->root, own) : 0,
        [SELFTEST_ALLTOALL] = word_of(block, own),
        [SELFTEST_REDUCE_SCATTER] = block == 0 ? word_of(all, own) : 0,
    };
    return words[exercise->selftest];
}

/* Without the barriers, a root would run ahead, and the others find their messages waiting. */
static void repeat(const struct exercise *exercise, struct timing *timing, uint64_t repeats)
{
    timing->repeats = repeats;
    for (uint64_t i = 0; i < repeats; i++) {
        comm_barrier(exercise->comm);
        timing->starts_ns[i] = clock_now_ns();
        perform(exercise);
        timing->ends_ns[i] = clock_now_ns();
    }
}

static void check_and_time(struct comm *comm, enum selftest selftest, uint64_t bytes,
                           uint64_t duration_ns, struct timing *timing)
{
    uint64_t blocks = selftests[selftest].has_blocks ? comm_size(comm) : 1;
    uint64_t count = max_u64(bytes / sizeof(uint64_t) / blocks, 1);
    const struct exercise exercise = { comm,
                                       selftest,
                                       count,
                                       comm_size(comm) - 1,
                                       allocate(count * blocks, sizeof(uint64_t)),
                                       allocate(count * blocks, sizeof(uint64_t)) };
    uint64_t slowest_ns = 0;
    for (uint64_t i = 0; i < count * blocks; i++)
        exercise.in[i] = word_of(comm_rank(comm), i);
    comm_barrier(comm);
    uint64_t start_ns = clock_now_ns();
    repeat(&exercise, timing, 1);
    uint64_t ns = clock_now_ns() - start_ns;
    for (uint64_t i = 0; i < count * blocks; i++)
        if (exercise.out[i] != expected_at(&exercise, i))
            comm_fail(comm, -EBADMSG, "%s gave a wrong result; suspect the network or the memory",
                      selftests[selftest].name);
    comm_allreduce(comm, &ns, &slowest_ns, 1, most);
    uint64_t repeats = min_u64(duration_ns / max_u64(slowest_ns, 1), REPEATS_MAX);
    if (repeats > 1)
        repeat(&exercise, timing, repeats);
    timing->selftest = selftest;
    timing->bytes = selftest == SELFTEST_BARRIER ? 0 : count * blocks * sizeof(uint64_t);
    free(exercise.in);
    free(exercise.out);
}

/* A repeat lasts from the first rank's start to the last rank's end. */
static json_t *combine(struct comm *comm, const struct timebase *timebase, struct timing *timing)
{
    uint64_t first_ns[REPEATS_MAX] = { 0 };
    uint64_t last_ns[REPEATS_MAX] = { 0 };
    double spans_ns[REPEATS_MAX];
    for (uint64_t i = 0; i < timing->repeats; i++) {
        timing->starts_ns[i] = timebase_convert(timebase, timing->starts_ns[i]);
        timing->ends_ns[i] = timebase_convert(timebase, timing->ends_ns[i]);
    }
    comm_allreduce(comm, timing->starts_ns, first_ns, timing->repeats, least);
    if (comm_allreduce(comm, timing->ends_ns, last_ns, timing->repeats, most) < 0)
        return NULL;
    for (uint64_t i = 0; i < timing->repeats; i++)
        spans_ns[i] = (double)(last_ns[i] - first_ns[i]);
    return json_pack("{ss so so}", "name", selftests[timing->selftest].name, "bytes",
                     json_count(timing->bytes), "ns",
                     json_count((uint64_t)median_of_numbers(spans_ns, timing->repeats)));
}

json_t *selftest_run(struct comm *comm, uint64_t large_bytes, uint64_t duration_ns)
{
    struct timing *timings = allocate(2 * (size_t)SELFTEST_COUNT, sizeof(*timings));
    size_t count = 0;
    struct timebase timebase = { .before = timebase_read(comm, duration_ns) };
    for (enum selftest selftest = 0; selftest < SELFTEST_COUNT; selftest++) {
        check_and_time(comm, selftest, 0, duration_ns, &timings[count++]);
        if (selftest != SELFTEST_BARRIER)
            check_and_time(comm, selftest, large_bytes, duration_ns, &timings[count++]);
    }
    timebase.after = timebase_read(comm, duration_ns);
    json_t *times = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(times, combine(comm, &timebase, &timings[i]));
    free(timings);
    if (comm_error(comm)->code == 0)
        return times;
    json_decref(times);
    return NULL;
}
