#include "weir/comm/selftest.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "weir/comm/collectives.h"
#include "weir/comm/provided.h"
#include "weir/comm/shape.h"
#include "weir/comm/timebase.h"
#include "weir/common/sort.h"

#define REPEATS_MAX 1000
#define BARRIER_HOLD_NS (5 * MILLISECOND)

struct exercise {
    struct comm *comm;
    bool is_providers;
    struct collective_call call;
    uint64_t word_count; /* in each of its two buffers */
};

/* When this rank entered and left each repeat of one exercise. */
struct timing {
    enum collective collective;
    uint64_t bytes;
    uint64_t calls; /* to the provider in each repeat; 0 for Weir's own */
    uint64_t repeats;
    uint64_t starts_ns[REPEATS_MAX];
    uint64_t ends_ns[REPEATS_MAX];
};

static const struct reduction least = { ELEMENT_UINT64, COMBINE_MIN };
static const struct reduction most = { ELEMENT_UINT64, COMBINE_MAX };
static const struct reduction sum = { ELEMENT_UINT64, COMBINE_SUM };

static int perform_own(struct comm *comm, const struct collective_call *call)
{
    uint64_t bytes = call->count * sizeof(uint64_t);
    switch (call->collective) {
    case COLLECTIVE_BARRIER:
        return comm_barrier(comm);
    case COLLECTIVE_BROADCAST:
        return comm_broadcast(comm, comm_rank(comm) == call->root ? call->in : call->out, bytes,
                              call->root);
    case COLLECTIVE_REDUCE:
        return comm_reduce(comm, call->in, call->out, call->count, sum, call->root);
    case COLLECTIVE_ALLREDUCE:
        return comm_allreduce(comm, call->in, call->out, call->count, sum);
    case COLLECTIVE_GATHER:
        return comm_gather(comm, call->in, call->out, bytes, call->root);
    case COLLECTIVE_ALLGATHER:
        return comm_allgather(comm, call->in, call->out, bytes);
    case COLLECTIVE_SCATTER:
        return comm_scatter(comm, call->in, call->out, bytes, call->root);
    case COLLECTIVE_ALLTOALL:
        return comm_alltoall(comm, call->in, call->out, bytes);
    default:
        return comm_reduce_scatter(comm, call->in, call->out, call->count, sum);
    }
}

static int perform(const struct exercise *exercise)
{
    return (exercise->is_providers ? provided_perform : perform_own)(exercise->comm,
                                                                     &exercise->call);
}

/* It is linear in the rank, so the sum over ranks needs no loop. */
static uint64_t word_of(uint64_t rank, uint64_t index)
{
    return (rank + 1) * (index + 1) * 0x9e3779b97f4a7c15;
}

/* Gives 0 for a word that the collective leaves alone. */
static uint64_t expected_at(const struct comm *comm, const struct collective_call *call,
                            uint64_t index)
{
    uint64_t rank = comm_rank(comm);
    uint64_t size = comm_size(comm);
    uint64_t all = size * (size + 1) / 2 - 1;
    uint64_t block = index / call->count;
    uint64_t within = index % call->count;
    uint64_t own = rank * call->count + within;
    bool is_root = rank == call->root;
    const uint64_t words[COLLECTIVE_COUNT] = {
        [COLLECTIVE_BROADCAST] = is_root ? 0 : word_of(call->root, index),
        [COLLECTIVE_REDUCE] = is_root ? word_of(all, index) : 0,
        [COLLECTIVE_ALLREDUCE] = word_of(all, index),
        [COLLECTIVE_GATHER] = is_root ? word_of(block, within) : 0,
        [COLLECTIVE_ALLGATHER] = word_of(block, within),
        [COLLECTIVE_SCATTER] = block == 0 ? word_of(call->root, own) : 0,
        [COLLECTIVE_ALLTOALL] = word_of(block, own),
        [COLLECTIVE_REDUCE_SCATTER] = block == 0 ? word_of(all, own) : 0,
    };
    return words[call->collective];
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

static void fail_as_wrong(const struct exercise *exercise)
{
    comm_fail(exercise->comm, -EBADMSG, "%s%s gave a wrong result%s",
              exercise->is_providers ? "the provider's " : "",
              collective_shapes[exercise->call.collective].name,
              exercise->is_providers ? "" : "; suspect the network or the memory");
}

static void check_words(const struct exercise *exercise)
{
    for (uint64_t i = 0; i < exercise->word_count; i++)
        if (exercise->call.out[i] != expected_at(exercise->comm, &exercise->call, i))
            fail_as_wrong(exercise);
}

/* The root, which is the last rank, comes late, and no other rank may report before then that it is
 * through. */
static void check_barrier(const struct exercise *exercise)
{
    struct comm *comm = exercise->comm;
    uint32_t root = exercise->call.root;
    struct comm_request *reports = allocate(comm_size(comm), sizeof(*reports));
    if (comm_rank(comm) != root) {
        perform(exercise);
        comm_send(comm, reports, root, 0, NULL, 0);
        comm_wait(comm, reports);
        free(reports);
        return;
    }
    for (uint32_t rank = 0; rank < root; rank++)
        comm_receive(comm, &reports[rank], rank, 0, NULL, 0);
    uint64_t end_ns = clock_now_ns() + BARRIER_HOLD_NS;
    while (clock_now_ns() < end_ns)
        comm_progress(comm);
    for (uint32_t rank = 0; rank < root; rank++)
        if (reports[rank].is_done)
            comm_fail(comm, -EBADMSG, "%s barrier let rank %" PRIu32 " through too early",
                      exercise->is_providers ? "the provider's" : "the", rank);
    perform(exercise);
    for (uint32_t rank = 0; rank < root; rank++)
        comm_wait(comm, &reports[rank]);
    free(reports);
}

static void check_and_time(const struct exercise *exercise, uint64_t duration_ns,
                           struct timing *timing)
{
    struct comm *comm = exercise->comm;
    uint64_t slowest_ns = 0;
    comm_barrier(comm);
    if (exercise->call.collective == COLLECTIVE_BARRIER)
        check_barrier(exercise);
    else if (exercise->is_providers && exercise->call.count == 1)
        perform(exercise); /* untimed, since a provider may connect at the first use */
    uint64_t start_ns = clock_now_ns();
    repeat(exercise, timing, 1);
    uint64_t ns = clock_now_ns() - start_ns;
    check_words(exercise);
    comm_allreduce(comm, &ns, &slowest_ns, 1, most);
    uint64_t repeats = min_u64(duration_ns / max_u64(slowest_ns, 1), REPEATS_MAX);
    if (repeats > 1) {
        repeat(exercise, timing, repeats);
        check_words(exercise);
    }
}

static void run_exercise(struct comm *comm, bool is_providers, enum collective collective,
                         uint64_t bytes, uint64_t duration_ns, struct timing *timing)
{
    uint64_t blocks =
        shape_has_block_for_each_rank(&collective_shapes[collective]) ? comm_size(comm) : 1;
    uint64_t count = max_u64(bytes / sizeof(uint64_t) / blocks, 1);
    const struct collective_call call = { collective, count, comm_size(comm) - 1,
                                          allocate(count * blocks, sizeof(uint64_t)),
                                          allocate(count * blocks, sizeof(uint64_t)) };
    for (uint64_t i = 0; i < count * blocks; i++)
        call.in[i] = word_of(comm_rank(comm), i);
    check_and_time(&(struct exercise){ comm, is_providers, call, count * blocks }, duration_ns,
                   timing);
    timing->collective = collective;
    timing->bytes = collective == COLLECTIVE_BARRIER ? 0 : count * blocks * sizeof(uint64_t);
    timing->calls = is_providers ? provided_call_count(comm, &call) : 0;
    free(call.in);
    free(call.out);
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
    return json_pack("{ss ss so so so*}", "name", collective_shapes[timing->collective].name, "by",
                     timing->calls > 0 ? "provider" : "weir", "bytes", json_count(timing->bytes),
                     "ns", json_count((uint64_t)median_of_numbers(spans_ns, timing->repeats)),
                     "calls", timing->calls > 0 ? json_count(timing->calls) : NULL);
}

/* Those of a provider's group, or with none, Weir's own. */
static json_t *run_all(struct comm *comm, const struct group *group, uint64_t large_bytes,
                       uint64_t duration_ns)
{
    struct timing *timings = allocate(2 * (size_t)COLLECTIVE_COUNT, sizeof(*timings));
    size_t count = 0;
    struct timebase timebase = { .before = timebase_read(comm, duration_ns) };
    for (enum collective collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        if (group != NULL && group->counts_max[collective] == 0)
            continue;
        run_exercise(comm, group != NULL, collective, 0, duration_ns, &timings[count++]);
        if (collective != COLLECTIVE_BARRIER)
            run_exercise(comm, group != NULL, collective, large_bytes, duration_ns,
                         &timings[count++]);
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

json_t *selftest_run(struct comm *comm, uint64_t large_bytes, uint64_t duration_ns)
{
    return run_all(comm, NULL, large_bytes, duration_ns);
}

json_t *selftest_run_provider(struct comm *comm, uint64_t large_bytes, uint64_t duration_ns)
{
    const struct group *group = provided_join(comm);
    json_t *times = group != NULL ? run_all(comm, group, large_bytes, duration_ns) : NULL;
    if (times == NULL)
        return NULL;
    json_t *has = json_array();
    for (enum collective collective = 0; collective < COLLECTIVE_COUNT; collective++)
        if (group->counts_max[collective] > 0)
            json_array_append_new(has, json_string(collective_shapes[collective].name));
    return json_pack("{ss so so}", "name", group->provider, "has", has, "collectives", times);
}
