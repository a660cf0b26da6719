/* The communicator on the transport that is named, against plain sequential computation. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "daemon/process.h"
#include "support/process.h"
#include "weir/comm/collectives.h"
#include "weir/comm/internal.h"
#include "weir/comm/probe.h"
#include "weir/comm/selftest.h"
#include "weir/comm/timebase.h"

#define RANKS_MAX 8
#define LARGE 20011 /* elements: many pieces, and enough for the rings */

typedef void rank_fn(struct comm *comm);

static struct board {
    pthread_barrier_t listening;
    struct address addresses[RANKS_MAX];
    atomic_uint arrived;
} * board;

/* A rank is a process of its own, where cmocka's assertions would not return to the test. */
#define CHECK(condition) ASSERT(condition)

static _Noreturn void be_rank(uint32_t rank, uint32_t size, uint64_t timeout_ns, rank_fn *play)
{
    struct comm_setup setup = {
        .rank = rank, .size = size, .timeout_ns = timeout_ns, .key.is_set = true, .stop_fd = -1
    };
    struct comm *comm = NULL;
    struct error err;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGSEGV, SIG_DFL);
    text_format(setup.address.scheme, SCHEME_BYTES, "%s", test_scheme);
    text_format(setup.address.host, HOST_BYTES, "%s", test_host());
    CHECK(address_resolve(&setup.address, &err) == 0 && comm_create(&comm, &setup, &err) == 0);
    board->addresses[rank] = *comm_address(comm);
    pthread_barrier_wait(&board->listening);
    CHECK(comm_connect(comm, board->addresses) == 0);
    play(comm);
    CHECK(comm_error(comm)->code != 0 || comm_leave(comm) == 0);
    comm_destroy(comm);
    _exit(EXIT_SUCCESS);
}

/* The last `doomed` ranks are not expected to end well. */
static void run_ranks(uint32_t size, uint32_t doomed, uint64_t timeout_ns, rank_fn *play)
{
    pthread_barrierattr_t shared;
    pid_t pids[RANKS_MAX] = { 0 };
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->listening, &shared, size);
    for (uint32_t rank = 0; rank < size; rank++)
        if ((pids[rank] = fork()) == 0)
            be_rank(rank, size, timeout_ns, play);
    for (uint32_t rank = 0; rank < size; rank++) {
        int status = 0;
        if (rank >= size - doomed)
            kill(pids[rank], SIGKILL);
        waitpid(pids[rank], &status, 0);
        assert_true(status == 0 || rank >= size - doomed);
    }
    munmap(board, sizeof(*board));
}

static uint8_t byte_of(uint32_t rank, uint64_t index)
{
    return (uint8_t)(((index + 1) * 2654435761U + (uint64_t)rank * 977 * 65536) >> 16);
}

static bool holds(const uint8_t *data, uint32_t rank, uint64_t first, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes; i++)
        if (data[i] != byte_of(rank, first + i))
            return false;
    return true;
}

static void move_blocks(struct comm *comm, uint64_t bytes, uint32_t root)
{
    uint32_t rank = comm_rank(comm);
    uint64_t all_bytes = comm_size(comm) * bytes;
    uint8_t *in = allocate(all_bytes, 1);
    uint8_t *out = allocate(all_bytes + 1, 1);
    for (uint64_t i = 0; i < all_bytes; i++)
        in[i] = byte_of(rank, i);
    CHECK(comm_broadcast(comm, memcpy(out, in, bytes), bytes, root) == 0 &&
          holds(out, root, 0, bytes));
    CHECK(comm_scatter(comm, rank == root ? in : NULL, memset(out, 0, bytes), bytes, root) == 0);
    CHECK(holds(out, root, rank * bytes, bytes));
    CHECK(comm_gather(comm, in, rank == root ? memset(out, 0, all_bytes) : NULL, bytes, root) == 0);
    for (uint32_t from = 0; from < comm_size(comm) && rank == root; from++)
        CHECK(holds(out + from * bytes, from, 0, bytes));
    CHECK(comm_allgather(comm, in, memset(out, 0, all_bytes), bytes) == 0);
    for (uint32_t from = 0; from < comm_size(comm); from++)
        CHECK(holds(out + from * bytes, from, 0, bytes));
    CHECK(comm_alltoall(comm, in, out, bytes) == 0 && out[all_bytes] == 0);
    for (uint32_t from = 0; from < comm_size(comm); from++)
        CHECK(holds(out + from * bytes, from, rank * bytes, bytes));
    free(in);
    free(out);
}

/* Small and whole, so that reals are exact in any order. Unsigned types take the negative ones as
 * large. */
static int64_t value_of(uint32_t rank, uint64_t index)
{
    return byte_of(rank, index) % 9 - 3;
}

static int64_t combine(struct reduction how, int64_t a, int64_t b)
{
    bool is_unsigned = how.element < ELEMENT_FLOAT && how.element % 2 == 1;
    bool is_less = is_unsigned ? (uint64_t)a < (uint64_t)b : a < b;
    const int64_t results[COMBINER_COUNT] = { a + b,  a * b,  is_less ? a : b, is_less ? b : a,
                                              a && b, a || b, !a != !b,        a & b,
                                              a | b,  a ^ b };
    return results[how.combiner];
}

static void store(enum element element, uint8_t *data, uint64_t index, int64_t value)
{
    if (element == ELEMENT_FLOAT)
        ((float *)(void *)data)[index] = (float)value;
    else if (element == ELEMENT_DOUBLE)
        ((double *)(void *)data)[index] = (double)value;
    else
        memcpy(data + index * element_bytes(element), &value, element_bytes(element));
}

static bool is_total(struct comm *comm, struct reduction how, const uint8_t *data, uint64_t first,
                     uint64_t count)
{
    bool is_right = true;
    for (uint64_t i = 0; i < count; i++) {
        int64_t total = value_of(0, first + i);
        for (uint32_t rank = 1; rank < comm_size(comm); rank++)
            total = combine(how, total, value_of(rank, first + i));
        const void *got = data + i * element_bytes(how.element);
        is_right &= how.element == ELEMENT_FLOAT ? *(const float *)got == (float)total
                    : how.element == ELEMENT_DOUBLE
                        ? *(const double *)got == (double)total
                        : memcmp(got, &total, element_bytes(how.element)) == 0;
    }
    return is_right;
}

static void reduce(struct comm *comm, struct reduction how, uint64_t count, uint32_t root)
{
    uint32_t rank = comm_rank(comm);
    uint64_t bytes = count * element_bytes(how.element);
    uint8_t *in = allocate(comm_size(comm) * bytes, 1);
    uint8_t *out = allocate(bytes, 1);
    for (uint64_t i = 0; i < comm_size(comm) * count; i++)
        store(how.element, in, i, value_of(rank, i));
    CHECK(comm_reduce(comm, in, rank == root ? memset(out, 77, bytes) : NULL, count, how, root) ==
          0);
    CHECK(rank != root || is_total(comm, how, out, 0, count));
    CHECK(comm_allreduce(comm, in, memset(out, 77, bytes), count, how) == 0 &&
          is_total(comm, how, out, 0, count));
    CHECK(comm_reduce_scatter(comm, in, memset(out, 77, bytes), count, how) == 0);
    CHECK(is_total(comm, how, out, rank * count, count));
    free(in);
    free(out);
}

static void play_every_collective(struct comm *comm)
{
    static const uint64_t counts[] = { 0, 1, 7, LARGE };
    uint32_t size = comm_size(comm);
    CHECK(size > 0);
    for (uint32_t root = 0; root < size; root++) {
        atomic_fetch_add(&board->arrived, 1);
        CHECK(comm_barrier(comm) == 0 && atomic_load(&board->arrived) >= (root + 1) * size);
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            move_blocks(comm, 3 * counts[i], root);
            reduce(comm, (struct reduction){ ELEMENT_INT32, COMBINE_SUM }, counts[i], root);
        }
    }
    for (unsigned i = 0; i < ELEMENT_COUNT * COMBINER_COUNT; i++) {
        const struct reduction how = { i / COMBINER_COUNT, i % COMBINER_COUNT };
        if (reduction_is_valid(how))
            reduce(comm, how, 101, i % size);
    }
}

static void every_collective_equals_the_sequential_result(void **state)
{
    static const uint32_t sizes[] = { 1, 2, 3, 5, 8 };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (!test_is_on_verbs() || sizes[i] == 2)
            run_ranks(sizes[i], 0, 120 * SECOND, play_every_collective);
}

static void play_tags(struct comm *comm)
{
    static uint8_t data[3][100000];
    struct comm_request requests[3];
    struct probe probe;
    if (comm_rank(comm) == 0) {
        for (size_t i = 0; i < 3; i++)
            comm_send(comm, &requests[i], 1, i / 2, memset(data[i], (int)i + 1, sizeof(data[i])),
                      sizeof(data[i]));
        CHECK(comm_wait(comm, &requests[2]) == 0);
    } else {
        comm_receive(comm, &requests[2], 0, 1, data[2], sizeof(data[2]));
        CHECK(!requests[2].is_done);
        while (!requests[2].is_done)
            CHECK(comm_progress(comm) == 0);
        for (size_t i = 0; i < 2; i++)
            comm_receive(comm, &requests[i], 0, 0, data[i], sizeof(data[i]));
        for (size_t i = 0; i < 3; i++)
            CHECK(requests[i].is_done && data[i][0] == i + 1 && data[i][99999] == i + 1);
    }
    CHECK(comm_probe(comm, 1 - comm_rank(comm), MILLISECOND, &probe) == 0);
    CHECK(probe.latency_ns > 0 && probe.bytes_per_second > 0);
}

static void messages_match_by_tag_and_keep_their_order(void **state)
{
    run_ranks(2, 0, 120 * SECOND, play_tags);
}

#define LINK_DELAY_NS (2 * MILLISECOND)

/* A long wire: a message carries the time when it is due, and its sender does not wait for that. */
static const struct transport *real_transport;
static const struct channel_events *real_events;
static uint8_t *claimed;

static uint8_t *claim_for_delay(struct channel *channel)
{
    return claimed = real_transport->claim(channel);
}

static bool is_data(const uint8_t *piece)
{
    return memcmp(piece, &(uint64_t){ PIECE_DATA }, sizeof(uint64_t)) == 0;
}

static void send_with_delay(struct channel *channel, size_t bytes)
{
    struct timespec due = clock_timespec(clock_now_ns() + LINK_DELAY_NS);
    memcpy(claimed + bytes, &due, sizeof(due));
    real_transport->send(channel, bytes + (is_data(claimed) ? sizeof(due) : 0));
}

static void on_delayed_message(struct channel *channel, const uint8_t *data, size_t bytes)
{
    struct timespec due;
    if (is_data(data)) {
        bytes -= sizeof(due);
        memcpy(&due, data + bytes, sizeof(due));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    real_events->on_message(channel, data, bytes);
}

static void play_over_a_long_wire(struct comm *comm)
{
    static struct transport transport;
    static struct channel_events events;
    struct channel *channel = comm->peers[1 - comm_rank(comm)].channel;
    transport = *(real_transport = comm->transport);
    events = *(real_events = channel->events);
    transport.claim = claim_for_delay;
    transport.send = send_with_delay;
    events.on_message = on_delayed_message;
    comm->transport = &transport;
    channel->events = &events;
    for (atomic_fetch_add(&board->arrived, 1); atomic_load(&board->arrived) < 2;)
        CHECK(comm_progress(comm) == 0);
    json_t *times = selftest_run(comm, 64, 10 * LINK_DELAY_NS);
    CHECK(json_array_size(times) == 17);
    JSON_EACH(time, times)
        CHECK(json_find_count(time, "ns") >= LINK_DELAY_NS / 2);
    json_decref(times);
}

/* A busy host only adds to the times. */
static void no_collective_is_quicker_than_its_links(void **state)
{
    run_ranks(2, 0, 120 * SECOND, play_over_a_long_wire);
}

static void a_drifting_clock_is_converted(void **state)
{
    const struct timebase timebase = { { 10 * SECOND, -5000000000 }, { 12 * SECOND, -4999999000 } };
    assert_int_equal(timebase_convert(&timebase, 10 * SECOND), 5 * SECOND);
    assert_int_equal(timebase_convert(&timebase, 11 * SECOND), 6 * SECOND + 500);
}

static int fault;

/* Rank 0 waits for the victim, and rank 1 for rank 0. */
static void play_a_fault(struct comm *comm)
{
    struct comm_request request;
    CHECK(comm_barrier(comm) == 0 || comm_rank(comm) < 2);
    if (comm_rank(comm) == 2)
        raise(fault);
    comm_receive(comm, &request, comm_rank(comm) == 0 ? 2 : 0, 0, NULL, 0);
    CHECK(comm_wait(comm, &request) < 0 && strstr(comm_error(comm)->text, "rank") != NULL);
    CHECK(comm_barrier(comm) < 0);
}

static void a_dead_or_frozen_rank_is_an_error(void **state)
{
    fault = SIGKILL;
    run_ranks(3, 1, 1000 * SECOND, play_a_fault);
    fault = SIGSTOP;
    run_ranks(3, 1, test_is_on_verbs() ? 8 * SECOND : 3 * SECOND, play_a_fault);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(every_collective_equals_the_sequential_result),
        process_test(messages_match_by_tag_and_keep_their_order),
        process_test(no_collective_is_quicker_than_its_links),
        cmocka_unit_test(a_drifting_clock_is_converted),
        process_test(a_dead_or_frozen_rank_is_an_error),
    };
    signal(SIGPIPE, SIG_IGN);
    process_prepare();
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
