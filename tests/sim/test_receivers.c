/* Where receivers start, what their cursors hold, and what retention leaves them. */
#include "sim/stories.h"

#define TOTAL 600001
#define LONG " pipeline.total_data_bytes=4MB"
#define LIMIT (512 * KIB)
#define RETAINS LONG " broker.retention.bytes=512KiB"
#define WAITS RETAINS " broker.retention.wait_for_receivers=true"
#define OVERTAKES RETAINS " broker.retention.wait_for_receivers=false"
#define SUPERBLOCK_FILE_BYTES (72 * KIB)

static struct sim *stored(const char *settings)
{
    struct sim *sim = sim_create(1, "%s", settings);
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_run_for(sim, 2 * SECOND);
    return sim;
}

static uint64_t receive(struct sim *sim, const char *settings)
{
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, settings), 0);
    return sim_counter(sim->receiver, COUNTER_bytes_delivered);
}

static void from_chooses_the_first_message(void **state)
{
    struct sim *sim = stored("receiver.output=pipe");
    assert_int_equal(receive(sim, ""), TOTAL);
    assert_int_equal(receive(sim, ""), 0);
    assert_int_equal(receive(sim, "receiver.from=start"), TOTAL);
    assert_int_equal(receive(sim, "receiver.from=end receiver.name=new"), 0);
    for (uint64_t position = 0; position <= 61; position += position < 12 ? 1 : 7) {
        char settings[64];
        text_format(settings, sizeof(settings), "receiver.from=%" PRIu64, position);
        assert_int_equal(receive(sim, settings), TOTAL - min_u64(TOTAL, position * 10000));
    }
    check_contains(sim_messages(), "starting at position 19 (byte 190000)");
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.from=62"), 1);
    check_contains(sim_messages(), "receiver.from is 62, and the stream has only 61 messages");
    sim_destroy(sim);
}

static void from_end_joins_a_live_stream(void **state)
{
    struct sim *sim = sim_create(1, LONG);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "");
    while (sim_counter(sim->broker, COUNTER_bytes_durable) < MIB)
        sim_run_steps(sim, 1);
    assert_in_range(receive(sim, "receiver.from=end"), MIB, 4000000 - MIB);
    sim_destroy(sim);
}

static void a_cursor_outlasts_a_power_cut_and_some_receivers_keep_none(void **state)
{
    struct sim *sim = stored("");
    static const char *const cases[] = {
        "receiver.name=kept receiver.output=file",
        "receiver.name=discarding",
        ("receiver.name=viewer receiver.output=pipe receiver.lag=skip "
         "broker_to_receiver.max_concurrent_batches=64"),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(receive(sim, cases[i]), TOTAL);
    sim_run_for(sim, 10 * MILLISECOND);
    sim_crash(sim->broker, CRASH_POWER_CUT);
    sim_start(sim, SIM_BROKER, "");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(receive(sim, cases[i]), i == 0 ? 0 : TOTAL);
    sim_destroy(sim);
}

static void a_file_holds_nothing_until_its_cursor_is_durable(void **state)
{
    /* This strategy has data for the receiver while every job of the disk's is still waiting. */
    struct sim *sim = sim_create(1, "receiver.output=file broker.segment_size=8MiB "
                                    "broker.forward_strategy=forward_immediate");
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "")->holds = HOLD_INPUT;
    sim_run_for(sim, 2 * SECOND);
    sim->job_delay_ns = 50 * MILLISECOND;
    sim_start(sim, SIM_RECEIVER, "");
    sim_run_for(sim, 5 * MILLISECOND);
    sim->sender->holds = HOLD_NOTHING;
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    assert_int_equal(sim_disk_survivor(sim).cursor_count, 1);
    sim_crash(sim->broker, CRASH_POWER_CUT);
    sim_crash(sim->receiver, CRASH_KILL);
    sim_start(sim, SIM_BROKER, "");
    receive(sim, "");
    check_contains(sim_messages(), "where the cursor is");
    sim_destroy(sim);
}

static void retention_that_damage_holds_up_rests(void **state)
{
    struct sim *sim = stored("");
    sim_stop(sim->broker);
    sim_disk_flip_bit(sim, "weir-log/default/0000000000000001.segment", 70);
    char settings[64];
    sim_start(sim, SIM_BROKER,
              text_format(settings, sizeof(settings), "broker.retention.bytes=%" PRIu64,
                          sim_disk_used_bytes(sim->disk) - SUPERBLOCK_FILE_BYTES - 1));
    sim_run_for(sim, SECOND);
    uint64_t call_count = sim->disk->call_count;
    sim_run_for(sim, 100 * SECOND);
    assert_int_equal(sim->disk->call_count, call_count);
    sim_destroy(sim);
}

static void a_receiver_that_was_there_first_gets_live_batches_after_a_restart(void **state)
{
    struct sim *sim = stored("sender.on_eof=keep_open");
    sim_stop(sim->broker);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "receiver.lag=block pipeline.total_data_bytes=1200002");
    sim_run_for(sim, SECOND);
    sim_start(sim, SIM_SENDER, "sender.on_eof=end")->input_base = TOTAL;
    sim_expect_exit(sim->receiver, 0);
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_reloaded), TOTAL);
    sim_destroy(sim);
}

static void a_viewer_gets_the_newest_and_holds_nobody_back(void **state)
{
    for (unsigned strategy = 0; strategy < NO_LOG; strategy++) {
        struct sim *sim = sim_create(strategy, "%s" LONG, strategy_settings[strategy]);
        sim_start(sim, SIM_BROKER, "");
        struct sim_node *viewer = sim_start(
            sim, SIM_RECEIVER, "receiver.name=viewer receiver.lag=skip receiver.output=pipe");
        viewer->holds = HOLD_OUTPUT;
        sim_start(sim, SIM_RECEIVER, "receiver.lag=block");
        sim_run_for(sim, SECOND);
        sim_start(sim, SIM_SENDER, "");
        sim_finish_pipeline(sim);
        viewer->holds = HOLD_NOTHING;
        sim_expect_exit(viewer, 0); /* which has the last byte */
        uint64_t delivered = sim_counter(viewer, COUNTER_bytes_delivered);
        assert_in_range(delivered, 40000, 320000 + 40000);
        assert_int_equal(delivered + sim_counter(viewer, COUNTER_bytes_dropped), 4000000);
        assert_int_equal(sim_counter(viewer, COUNTER_messages_dropped),
                         (4000000 - delivered) / 10000);
        assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_delivered), 4000000 + delivered);
        sim_destroy(sim);
    }
}

static void by_default_everything_is_kept(void **state)
{
    struct sim *sim = stored(LONG);
    sim_run_for(sim, 86400 * SECOND);
    assert_int_equal(receive(sim, ""), 4000000);
    sim_destroy(sim);
}

static void watch_the_disk(struct sim *sim)
{
    assert_true(sim_disk_used_bytes(sim->disk) < 3 * LIMIT);
    sim_check_promises(sim);
}

static void retention_by_size_bounds_the_log(void **state)
{
    struct sim *sim = sim_create(1, RETAINS " broker.segment_size=1GiB receiver.lag=block");
    sim->after_step = watch_the_disk;
    sim_start_pipeline(sim);
    sim_finish_pipeline(sim);
    sim_run_for(sim, SECOND);
    assert_in_range(sim_disk_used_bytes(sim->disk) - SUPERBLOCK_FILE_BYTES, LIMIT * 3 / 4, LIMIT);
    uint64_t first = sim_disk_survivor(sim).first.offset;
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_expired), first);
    assert_true(sim_counter(sim->broker, COUNTER_segments_recycled) > sim->disk->segments_made);
    assert_int_equal(receive(sim, "receiver.name=late receiver.from=oldest"), 4000000 - first);
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0); /* the end outlives retention */
    sim_destroy(sim);
}

static void crash_on_recycled_segments(uint64_t seed)
{
    struct sim *sim = sim_create(seed,
                                 "pipeline.total_data_bytes=1MB broker.retention.bytes=256KiB "
                                 "sender_to_broker.message_size=%d",
                                 seed % 2 == 0 ? 1000 : 9000);
    sim->after_step = watch_the_disk;
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "");
    while (sim_counter(sim->broker, COUNTER_segments_recycled) < 2) {
        assert_false(sim->sender->is_done);
        sim_run_steps(sim, 1);
    }
    sim_run_steps(sim, sim_random(sim, 200));
    bool is_quiet = seed % 3 == 0;
    sim->sender->holds = is_quiet ? HOLD_INPUT : HOLD_NOTHING;
    sim_run_for(sim, is_quiet ? SECOND / 2 : 0);
    sim_crash(sim->broker, CRASH_POWER_CUT);
    sim->sender->holds = HOLD_NOTHING;
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim->sender, 0);
    assert_int_equal(sim_disk_survivor(sim).end.offset, 1000000);
    assert_null(strstr(sim_messages(), is_quiet ? "torn" : "damaged"));
    sim_destroy(sim);
}

static void the_old_records_of_a_recycled_segment_are_neither_new_nor_torn(void **state)
{
    run_seeds(60, crash_on_recycled_segments);
}

static void retention_by_age_needs_no_peer_and_outlasts_a_restart(void **state)
{
    struct sim *sim = stored("broker.retention.age=1h");
    sim_run_for(sim, 3000 * SECOND);
    sim_stop(sim->broker);
    sim_start(sim, SIM_BROKER, "");
    sim_run_for(sim, 590 * SECOND);
    assert_int_equal(sim_disk_survivor(sim).first.offset, 0);
    sim_run_for(sim, 20 * SECOND);
    const struct survivor survivor = sim_disk_survivor(sim);
    assert_true(survivor.first.offset == TOTAL && survivor.has_ended);
    assert_int_equal(sim_disk_used_bytes(sim->disk), SUPERBLOCK_FILE_BYTES);
    assert_int_equal(receive(sim, "receiver.from=oldest"), 0);
    sim_destroy(sim);
}

static void a_receiver_that_falls_off_the_log_is_told_where_it_goes_on(void **state)
{
    struct sim *sim = sim_create(1, OVERTAKES " receiver.output=file");
    char advice[128];
    sim_start_pipeline(sim);
    sim->receiver->holds = HOLD_OUTPUT;
    sim_expect_exit(sim->sender, 0);
    sim_run_for(sim, SECOND);
    sim->receiver->holds = HOLD_NOTHING;
    sim_expect_exit(sim->receiver, 1);
    uint64_t first = sim_disk_survivor(sim).first.position;
    text_format(advice, sizeof(advice),
                "retention has deleted positions %" PRIu64 " to %" PRIu64
                "; to go on after them, set receiver.from = %" PRIu64,
                sim->receiver->output_bytes / 10000, first - 1, first);
    check_contains(sim_messages(), advice);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, ""), 1); /* and so is its cursor */
    assert_false(sim->receiver->output_bytes > 0);
    sim_destroy(sim);
}

static void waiting_for_receivers_deletes_only_what_every_cursor_has_passed(void **state)
{
    struct sim *sim = stored(WAITS " receiver.output=file");
    assert_int_equal(receive(sim, "receiver.name=discarding receiver.output=discard"), 4000000);
    assert_int_equal(sim_disk_survivor(sim).first.offset, 0);
    struct sim_node *slow = sim_start(sim, SIM_RECEIVER, "receiver.name=slow");
    while (slow->output_bytes < MIB)
        sim_run_steps(sim, 1);
    slow->holds = HOLD_OUTPUT;
    sim_run_for(sim, SECOND);
    sim_crash(slow, CRASH_KILL);
    receive(sim, "receiver.from=oldest");
    sim_run_for(sim, 2 * SECOND);
    assert_in_range(sim_disk_survivor(sim).first.offset, slow->sink->synced - 100000,
                    slow->sink->synced);
    receive(sim, "receiver.name=slow");
    sim_run_for(sim, 2 * SECOND);
    assert_true(sim_disk_used_bytes(sim->disk) <= LIMIT + SUPERBLOCK_FILE_BYTES);
    sim_destroy(sim);
}

static void a_read_in_flight_pins_its_segment(void **state)
{
    struct sim *sim = sim_create(1, RETAINS " broker.forward_strategy=reload_from_file");
    sim_start_pipeline(sim);
    sim->broker->holds = HOLD_READS;
    sim_expect_exit(sim->sender, 0);
    sim_run_for(sim, 2 * SECOND);
    assert_int_equal(sim_disk_survivor(sim).first.offset, 0);
    sim->broker->holds = HOLD_NOTHING;
    sim_expect_exit(sim->receiver, 1);
    assert_true(sim_disk_survivor(sim).first.offset > 3000000);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(from_chooses_the_first_message),
        cmocka_unit_test(from_end_joins_a_live_stream),
        cmocka_unit_test(a_cursor_outlasts_a_power_cut_and_some_receivers_keep_none),
        cmocka_unit_test(a_file_holds_nothing_until_its_cursor_is_durable),
        cmocka_unit_test(retention_that_damage_holds_up_rests),
        cmocka_unit_test(a_receiver_that_was_there_first_gets_live_batches_after_a_restart),
        cmocka_unit_test(a_viewer_gets_the_newest_and_holds_nobody_back),
        cmocka_unit_test(by_default_everything_is_kept),
        cmocka_unit_test(retention_by_size_bounds_the_log),
        cmocka_unit_test(the_old_records_of_a_recycled_segment_are_neither_new_nor_torn),
        cmocka_unit_test(retention_by_age_needs_no_peer_and_outlasts_a_restart),
        cmocka_unit_test(a_receiver_that_falls_off_the_log_is_told_where_it_goes_on),
        cmocka_unit_test(waiting_for_receivers_deletes_only_what_every_cursor_has_passed),
        cmocka_unit_test(a_read_in_flight_pins_its_segment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
