/* Histograms and the counter file. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "stats/json.h"
#include "stats/view.h"
#include "support/process.h"

static void percentiles_are_within_one_percent(void **state)
{
    static struct histogram halves[2];
    static struct histogram all;
    const uint64_t count = 100000;
    for (uint64_t i = 1; i <= count; i++)
        histogram_record(&halves[i % 2], i * i);
    histogram_merge(&all, &halves[0]);
    histogram_merge(&all, &halves[1]);
    assert_int_equal(cell_get(&all.min), 1);
    assert_int_equal(cell_get(&all.max), count * count);
    for (uint64_t rank = 1; rank < count; rank += 997) {
        uint64_t exact = rank * rank;
        assert_in_range(histogram_percentile(&all, ((double)rank - 0.5) / (double)count),
                        exact - exact / 100, exact + exact / 100);
    }
    histogram_record(&all, UINT64_MAX / 2);
    assert_int_equal(cell_get(&all.buckets[HISTOGRAM_BUCKETS - 1]), 1);
}

static void catching_up_gives_only_the_new_samples(void **state)
{
    static struct histogram live;
    static struct histogram seen;
    static struct histogram gains[3];
    for (uint64_t i = 0; i < 1000; i++)
        histogram_record(&live, 10);
    histogram_catch_up(&seen, &live, &gains[0]);
    histogram_record(&live, 50);
    histogram_record(&live, 60);
    histogram_catch_up(&seen, &live, &gains[1]);
    histogram_catch_up(&seen, &live, &gains[2]);
    assert_int_equal(gains[0].count, 1000);
    assert_int_equal(gains[1].sum, 110);
    assert_int_equal(histogram_percentile(&gains[1], 0.5), 50);
    assert_int_equal(gains[2].count, 0);
    assert_int_equal(histogram_count_below(&live, 60), 1001);
    assert_int_equal(histogram_count_below(&live, UINT64_MAX), 1002);
}

/* Ten million messages a second, each 50 ms on its way, for a day. */
static void the_mean_outlasts_the_sum(void **state)
{
    static struct histogram day;
    for (unsigned second = 0; second < 86400; second++)
        histogram_record_many(&day, 50 * MILLISECOND, 10000000);
    json_t *summary = histogram_to_json(&day);
    assert_in_range(json_find_count(summary, "mean"), 50 * MILLISECOND - 1, 50 * MILLISECOND);
    json_decref(summary);
}

static void one_still_core_makes_a_daemon_silent(void **state)
{
    struct stats *stats = NULL;
    struct error err;
    check_ok(stats_create(&stats, NULL, ROLE_BROKER, &err), &err);
    struct stats_file *file = stats_file(stats);
    file->core_count = 3; /* the last has ended */
    file->cores[0].heartbeat_ns = clock_now_ns();
    file->cores[1].heartbeat_ns = file->cores[0].heartbeat_ns - SECOND;
    uint64_t silence_ns = stats_silence_ns(file);
    assert_in_range(silence_ns, SECOND, clock_now_ns() - file->cores[1].heartbeat_ns);
    stats_destroy(stats);
}

static void totals_outlive_the_entries_of_closed_streams(void **state)
{
    struct stats *stats = NULL;
    struct error err;
    check_ok(stats_create(&stats, NULL, ROLE_SENDER, &err), &err);
    for (unsigned i = 0; i < 3000; i++) {
        char name[16];
        struct counters *counters =
            stats_open_stream(stats, text_format(name, sizeof(name), "s%u", i), &err);
        counter_add(counters, COUNTER_bytes_sent, 2);
        stats_close_stream(counters);
    }
    assert_int_equal(stats_total(stats_file(stats), COUNTER_bytes_sent), 6000);
    assert_int_equal(atomic_load(&stats_file(stats)->stream_count), 64);
    stats_destroy(stats);
}

static void only_a_groups_folder_opens_the_file_beyond_the_umask(void **state)
{
    static const mode_t modes[][2] = { { 0750, 0640 }, { 0700, 0600 }, { 0755, 0600 } };
    mode_t mask = umask(077);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct stats *stats = NULL;
        struct error err;
        struct stat file;
        assert_int_equal(mkdir("run", 0700) | chmod("run", modes[i][0]), 0);
        check_ok(stats_create(&stats, "run/a" STATS_SUFFIX, ROLE_BROKER, &err), &err);
        stats_destroy(stats);
        assert_int_equal(stat("run/a" STATS_SUFFIX, &file), 0);
        assert_int_equal(file.st_mode & ACCESSPERMS, modes[i][1]);
        assert_int_equal(unlink("run/a" STATS_SUFFIX) | rmdir("run"), 0);
    }
    umask(mask);
}

static void moments_are_not_added_up(void **state)
{
    struct stats *stats = NULL;
    struct error err;
    check_ok(stats_create(&stats, NULL, ROLE_BROKER, &err), &err);
    for (uint64_t i = 0; i < 3; i++) { /* the first has not started */
        struct counters *counters =
            stats_open_stream(stats, ((const char *[]){ "a", "b", "c" })[i], &err);
        counter_set(counters, COUNTER_started_at_ns, 10 * i);
        counter_set(counters, COUNTER_finished_at_ns, 100 * i);
    }
    assert_int_equal(stats_total(stats_file(stats), COUNTER_started_at_ns), 10);
    assert_int_equal(stats_total(stats_file(stats), COUNTER_finished_at_ns), 200);
    stats_destroy(stats);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_within_one_percent),
        cmocka_unit_test(catching_up_gives_only_the_new_samples),
        cmocka_unit_test(the_mean_outlasts_the_sum),
        cmocka_unit_test(one_still_core_makes_a_daemon_silent),
        process_test(only_a_groups_folder_opens_the_file_beyond_the_umask),
        cmocka_unit_test(moments_are_not_added_up),
        cmocka_unit_test(totals_outlive_the_entries_of_closed_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
