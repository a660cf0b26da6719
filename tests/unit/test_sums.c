/* Checksums that several threads share come out as those of one. */
#include <stdlib.h>

#include "base/checksum.h"
#include "host/cpus.h"
#include "reactor/sum_threads.h"
#include "reactor/sums.h"
#include "support/test.h"

#define BYTES (6 * MIB + 12345)
#define SHORT_BUDGET 1000

static struct {
    struct counters counters;
    struct message table[BYTES / 16];
    struct buffer buffer;
    struct batch batch;
    struct core core;
    struct sum_team team;
    _Atomic uint64_t stream_count;
    uint8_t data[BYTES];
} the;

static int start_team(void **state)
{
    const struct sum_thread_setup setup = { *cpus_allowed(), &the.stream_count, true };
    struct error err;
    uint64_t seed = 1;
    for (size_t i = 0; i < BYTES; i++)
        the.data[i] = (uint8_t)((seed = seed * 6364136223846793005U + 1) >> 56);
    the.buffer.data = the.data;
    for (; the.team.count < 3; the.team.count++)
        check_ok(sum_thread_start(&the.team.threads[the.team.count], &setup, &err), &err);
    the.core.sum_team = &the.team;
    return 0;
}

static int stop_team(void **state)
{
    while (the.team.count > 0)
        sum_thread_stop(the.team.threads[--the.team.count]);
    return 0;
}

/* Its messages take the two sizes in turn, and straddle its extents. */
static void make_batch(uint64_t bytes, const uint32_t sizes[2])
{
    struct batch *batch = &the.batch;
    batch_reset(batch, the.table);
    while (batch->bytes < bytes) {
        uint32_t size = (uint32_t)min_u64(sizes[batch->count % 2], bytes - batch->bytes);
        the.table[batch->count++] = (struct message){ .bytes = size };
        batch->bytes += size;
    }
    for (uint64_t at = 0; at < bytes; at += 700001)
        batch->extents[batch->extent_count++] =
            (struct extent){ &the.buffer, at, min_u64(700001, bytes - at) };
}

/* Every third slice finds the threads in use. Returns the wrong message, or the count. */
static uint32_t pass(bool verifies)
{
    struct batch_scan scan = { 0 };
    enum batch_scan_result result = BATCH_SCAN_MORE;
    for (unsigned slice = 1; result == BATCH_SCAN_MORE; slice++) {
        uint64_t budget = SLICE_BYTES / 3;
        the.core.sum_team = slice % 3 != 0 ? &the.team : NULL;
        result = verifies ? core_verify(&the.core, &the.batch, &scan, &budget, &the.counters)
                          : core_sum(&the.core, &the.batch, &scan, &budget, &the.counters);
    }
    assert_int_equal(result == BATCH_SCAN_DONE, scan.message == the.batch.count);
    return scan.message;
}

static uint64_t helped_bytes(void)
{
    return counter_get(&the.counters, COUNTER_bytes_summed_elsewhere);
}

static const uint32_t shapes[][2] = {
    { BYTES, 1 },  { MIB, MIB }, { 256 * KIB, 256 * KIB + 1 },
    { 900001, 3 }, { 1, 99 },    { 4096, 100003 },
};

static void other_threads_make_the_same_checksums(void **state)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        for (uint64_t before = helped_bytes(); helped_bytes() == before;) {
            make_batch(BYTES, shapes[i]);
            pass(false);
            const uint8_t *data = the.data;
            for (uint32_t j = 0; j < the.batch.count; data += the.table[j++].bytes)
                assert_int_equal(the.table[j].checksum,
                                 checksum_extend(0, data, the.table[j].bytes));
        }
        assert_int_equal(pass(true), the.batch.count);
    }
}

static uint32_t message_at(uint64_t offset)
{
    uint32_t index = 0;
    for (; offset >= the.table[index].bytes; index++)
        offset -= the.table[index].bytes;
    return index;
}

static void the_first_wrong_message_is_named(void **state)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        make_batch(BYTES, shapes[i]);
        pass(false);
        /* From the end, so that each has wrong ones after it. */
        for (int64_t at = BYTES - 1; at >= 0; at -= 200003) {
            the.data[at] ^= 1;
            assert_int_equal(pass(true), message_at((uint64_t)at));
        }
    }
}

static void a_small_batch_or_a_busy_cpu_gets_no_help(void **state)
{
    for (unsigned is_busy = 0; is_busy < 2; is_busy++) {
        struct batch_scan scan = { 0 };
        uint64_t budget = SHORT_BUDGET;
        the.core.sum_team = &the.team;
        atomic_store(&the.stream_count, is_busy);
        make_batch(is_busy ? BYTES : MIB - 1, shapes[0]);
        core_sum(&the.core, &the.batch, &scan, &budget, &the.counters);
        assert_int_equal(scan.bytes_seen, SHORT_BUDGET); /* a share would have been longer */
    }
    atomic_store(&the.stream_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_threads_make_the_same_checksums),
        cmocka_unit_test(the_first_wrong_message_is_named),
        cmocka_unit_test(a_small_batch_or_a_busy_cpu_gets_no_help),
    };
    return cmocka_run_group_tests(tests, start_team, stop_team);
}
