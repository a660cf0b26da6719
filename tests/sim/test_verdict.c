/* What a report makes of the counters, where the simulator decides what is slow. */
#include "sim/cluster.h"
#include "sim/measure.h"
#include "weir/agent/copies.h"
#include "weir/report/summary.h"
#include "weir/run/verdict.h"

#define SHAPE                                                              \
    "pipeline.total_data_bytes=16MiB sender_to_broker.message_size=64KiB " \
    "sender_to_broker.messages_per_batch=1 "
#define SLOW_NS (5 * MILLISECOND) /* for one batch */

/* The share that the verdict quotes is the sum of those rows of the table that it speaks of. */
static void check_against_table(const char *text, json_t *stages)
{
    static const char *const activities[][2] = {
        { "input", "for the input" },       { "pull", "on hop 1" },
        { "write", "in writes and syncs" }, { "sync", "writes and syncs" },
        { "reload", "in reads" },           { "forward", "on hop 2" },
        { "output", "for the output" },     { "replicate", "for followers" },
    };
    const char *quote = strstr(text, "batches spend ");
    json_t *result = json_pack("{sO}", "stages_ns", stages);
    json_t *bars = json_array();
    json_t *table = summary_stages(result, bars);
    uint64_t sum = 0;
    JSON_EACH(row, table)
        for (size_t i = 0; i < COUNT_OF(activities); i++)
            if (strcmp(json_string_value(json_array_get(row, 0)), activities[i][0]) == 0 &&
                strstr(text, activities[i][1]) != NULL)
                sum += strtoul(json_string_value(json_array_get(row, 2)), NULL, 10);
    assert_int_equal(quote != NULL ? strtoul(quote + strlen("batches spend "), NULL, 10) : 0,
                     min_u64(sum, 100));
    json_decref(table);
    json_decref(bars);
    json_decref(result);
}

/* `stage` may be NULL. A batch spends its own delay there, and that of up to two windows ahead. */
static void expect_verdict(struct sim *sim, const char *bottleneck, const char *stage)
{
    struct period period = sim_measure(sim);
    json_t *verdict = verdict_of(&period, NULL);
    json_t *stages = period_stages(&period);
    if (strcmp(json_find_text(verdict, "bottleneck"), bottleneck) != 0)
        sim_fail(sim, "expected %s, but: %s", bottleneck, json_find_text(verdict, "text"));
    check_contains(json_find_text(verdict, "text"), json_find_text(verdict, "setting"));
    check_against_table(json_find_text(verdict, "text"), stages);
    if (stage != NULL)
        assert_in_range(json_find_count(stages, stage), SLOW_NS * 9 / 10, 17 * SLOW_NS);
    json_decref(verdict);
    json_decref(stages);
    period_destroy(&period);
    sim_destroy(sim);
}

static struct sim *start(const char *strategy, const char *more)
{
    struct sim *sim = sim_create(1, SHAPE "broker.forward_strategy=%s %s", strategy, more);
    sim_start_pipeline(sim);
    return sim;
}

static void each_slow_part_is_named(void **state)
{
    static const char *const variations[] = {
        "receiver.lag=block", "receiver.lag=catch_up",
        "receiver.lag=block broker.ack_timing=ack_on_receive"
    };
    for (const char *const *strategy = forward_strategy_names; *strategy != NULL; strategy++) {
        for (size_t i = 0; i < COUNT_OF(variations); i++) {
            struct sim *sim = start(*strategy, variations[i]);
            sim->sender->payload_delay_ns = SLOW_NS;
            expect_verdict(sim, "input", "input");
            sim = start(*strategy, variations[i]);
            sim->rails[0].ns_per_kib = SLOW_NS / 64;
            expect_verdict(sim, "network", "pull");
            sim = start(*strategy, variations[i]);
            sim->disk->write_delay_ns = SLOW_NS;
            expect_verdict(sim, "disk", "write");
            sim = start(*strategy, variations[i]);
            sim->receiver->payload_delay_ns = SLOW_NS;
            expect_verdict(sim, "output", "output");
        }
    }
}

static void slow_reads_are_the_disks(void **state)
{
    struct sim *sim = start("reload_from_file", "receiver.lag=block");
    sim->disk->read_delay_ns = 8 * SLOW_NS;
    expect_verdict(sim, "disk", NULL);
}

static struct sim *start_replicated(const char *strategy, uint64_t primary_ns, uint64_t follower_ns)
{
    struct sim *sim = sim_create_cluster(
        1, 3,
        SHAPE "pipeline.total_data_bytes=4MiB cluster.replicas=3 receiver.lag=block "
              "broker.forward_strategy=%s",
        strategy);
    sim_start_replicated(sim, primary_ns, follower_ns);
    return sim;
}

/* Followers write while the primary does, so they are to blame only for what they take longer. */
static void slow_followers_are_told_from_a_slow_primary(void **state)
{
    static const char *const strategies[] = { "reuse_after_persist", "reload_from_file" };
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        expect_verdict(start_replicated(strategies[i], 0, SLOW_NS), "replication", "replicate");
        expect_verdict(start_replicated(strategies[i], SLOW_NS, 0), "disk", "write");
        expect_verdict(start_replicated(strategies[i], SLOW_NS, SLOW_NS), "disk", "write");
    }
    struct sim *sim = start_replicated("reuse_after_persist", 0, 0);
    sim->receiver->payload_delay_ns = SLOW_NS;
    expect_verdict(sim, "output", "output");
}

static void a_follower_that_drops_out_shows_in_the_counters(void **state)
{
    for (uint64_t drops_out = 0; drops_out < 2; drops_out++) {
        struct sim *sim = start_replicated("reuse_after_persist", SLOW_NS, SLOW_NS);
        struct sim_stream *stream = sim->sender->stream;
        sim_run_until_promised(stream, 16);
        if (drops_out)
            sim_isolate(sim, sim_place_of(sim_replica(stream, 1)));
        sim_finish_stream(sim->sender, sim->receiver);
        json_t *copies = copies_to_json(stats_file(sim_primary(stream)->broker->stats));
        assert_int_equal(json_find_count(copies, "default.in_sync"), 3 - drops_out);
        json_decref(copies);
        sim_heal(sim);
        sim_destroy(sim);
    }
}

static void a_rate_is_the_limit_only_if_it_was_kept(void **state)
{
    expect_verdict(start("reuse_after_persist", "sender.rate=16MiB/s"), "rate", NULL);
    struct sim *sim = start("reuse_after_persist", "sender.rate=16MiB/s");
    sim->disk->write_delay_ns = 2 * SLOW_NS;
    expect_verdict(sim, "disk", NULL);
}

/* Few batches, so that the last one's interval is a large part of the run. */
static void a_paced_run_measures_its_rate(void **state)
{
    static const char *const loads[] = { "320KiB", "100KiB", "1MiB sender.burst=512KiB" };
    for (size_t i = 0; i < COUNT_OF(loads); i++) {
        char settings[128];
        struct sim *sim =
            start("reuse_after_persist",
                  text_format(settings, sizeof(settings),
                              "sender.rate=160KiB/s pipeline.total_data_bytes=%s", loads[i]));
        struct period period = sim_measure(sim);
        assert_in_range(period_throughput(&period), 159 * KIB, 160 * KIB);
        period_destroy(&period);
        sim_destroy(sim);
    }
}

static void what_a_viewer_skips_is_no_throughput(void **state)
{
    struct sim *sim = start("reuse_after_persist", "sender.rate=64MiB/s receiver.lag=skip");
    sim->receiver->payload_delay_ns = SLOW_NS; /* 12.5 MiB/s */
    struct period period = sim_measure(sim);
    json_t *verdict = verdict_of(&period, NULL);
    assert_true(sample_value(period.counts, ROLE_RECEIVER, COUNTER_bytes_dropped) > 0);
    assert_in_range(period_throughput(&period), MIB, 13 * MIB);
    assert_string_not_equal(json_find_text(verdict, "bottleneck"), "rate");
    json_decref(verdict);
    period_destroy(&period);
    sim_destroy(sim);
}

/* In its pause the receiver falls 1,500 batches behind, and the broker keeps the times of 1,024. */
static void the_slowest_messages_are_not_left_out_of_the_latency(void **state)
{
    struct sim *sim =
        start("reuse_after_persist", "sender_to_broker.message_size=4KiB sender.rate=4000KiB/s "
                                     "receiver.lag=catch_up");
    sim_run_for(sim, 100 * MILLISECOND);
    sim->receiver->holds = HOLD_ALL;
    sim_run_for(sim, 1500 * MILLISECOND);
    sim->receiver->holds = HOLD_NOTHING;
    struct period period = sim_measure(sim);
    json_t *latency = period_latency(&period);
    assert_in_range(json_find_count(latency, "untimed"), 300, 1000);
    assert_int_equal(json_find_count(latency, "untimed") + json_find_count(latency, "count"), 4096);
    assert_true(json_is_integer(json_find(latency, "p50")));
    for (const char *const *name = (const char *const[]){ "mean", "p95", "p99", "max", NULL };
         *name != NULL; name++)
        assert_true(json_is_null(json_find(latency, *name)));
    json_decref(latency);
    period_destroy(&period);
    sim_destroy(sim);
}

static void a_short_run_gets_no_verdict(void **state)
{
    expect_verdict(start("reuse_after_persist", "pipeline.total_data_bytes=100KiB"), "", NULL);
}

/* A quarter of the messages fall due in the pause, though only a window of them is under way. */
static void a_pause_of_the_broker_shows_in_the_tail(void **state)
{
    for (uint64_t pause_ns = 0; pause_ns <= SECOND; pause_ns += SECOND) {
        struct sim *sim = start("reuse_after_persist", "sender.rate=4MiB/s");
        sim_run_for(sim, SECOND);
        sim->broker->holds = HOLD_ALL;
        sim_run_for(sim, pause_ns);
        sim->broker->holds = HOLD_NOTHING;
        struct period period = sim_measure(sim);
        const struct histogram *latency =
            sample_histogram(period.counts, ROLE_RECEIVER, HISTOGRAM_end_to_end_latency_ns);
        assert_int_equal(latency->count, 256);
        assert_in_range(histogram_percentile(latency, 0.5), 1, 20 * MILLISECOND);
        assert_in_range(histogram_percentile(latency, 0.9), pause_ns * 55 / 100,
                        pause_ns * 65 / 100 + 20 * MILLISECOND);
        assert_in_range(histogram_percentile(latency, 0.999), pause_ns * 95 / 100,
                        pause_ns + 20 * MILLISECOND);
        period_destroy(&period);
        sim_destroy(sim);
    }
}

static void a_burst_waits_behind_itself(void **state)
{
    uint64_t worst_ns[2];
    for (unsigned bursts = 0; bursts < 2; bursts++) {
        struct sim *sim =
            start("reuse_after_persist",
                  bursts ? "sender.rate=4MiB/s sender.burst=2MiB" : "sender.rate=4MiB/s");
        sim->rails[0].ns_per_kib = MILLISECOND / 64;
        struct period period = sim_measure(sim);
        assert_in_range(period.ns, 3400 * MILLISECOND, 4100 * MILLISECOND);
        worst_ns[bursts] =
            sample_histogram(period.counts, ROLE_RECEIVER, HISTOGRAM_end_to_end_latency_ns)->max;
        period_destroy(&period);
        sim_destroy(sim);
    }
    assert_in_range(worst_ns[0], 2 * MILLISECOND, 8 * MILLISECOND);
    assert_in_range(worst_ns[1], 64 * MILLISECOND, 80 * MILLISECOND);
}

static void only_an_early_ack_puts_bytes_at_risk(void **state)
{
    for (uint64_t is_early = 0; is_early < 2; is_early++) {
        struct sim *sim =
            start("reuse_after_persist", is_early ? "broker.ack_timing=ack_on_receive" : "");
        sim->disk->write_delay_ns = SLOW_NS;
        struct period period = sim_measure(sim);
        assert_in_range(sample_value(period.counts, ROLE_BROKER, COUNTER_at_risk_peak_bytes),
                        is_early * 256 * KIB, is_early * 2 * MIB);
        period_destroy(&period);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_slow_part_is_named),
        cmocka_unit_test(slow_reads_are_the_disks),
        cmocka_unit_test(slow_followers_are_told_from_a_slow_primary),
        cmocka_unit_test(a_follower_that_drops_out_shows_in_the_counters),
        cmocka_unit_test(a_rate_is_the_limit_only_if_it_was_kept),
        cmocka_unit_test(a_paced_run_measures_its_rate),
        cmocka_unit_test(what_a_viewer_skips_is_no_throughput),
        cmocka_unit_test(the_slowest_messages_are_not_left_out_of_the_latency),
        cmocka_unit_test(a_short_run_gets_no_verdict),
        cmocka_unit_test(a_pause_of_the_broker_shows_in_the_tail),
        cmocka_unit_test(a_burst_waits_behind_itself),
        cmocka_unit_test(only_an_early_ack_puts_bytes_at_risk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
