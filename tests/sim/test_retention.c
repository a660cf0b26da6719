/* Whom retention waits for, and what those who come after it are told. */
#include "sim/stories.h"

#define TOTAL 4000000
#define RETAINS "pipeline.total_data_bytes=4MB broker.retention.bytes=512KiB receiver.output=file"
#define HOLD_TEXT                                                                        \
    "retention waits for the cursor of archive; if that receiver is gone for good, run " \
    "\"weir stream forget default archive\""

static uint64_t first_kept(struct sim *sim)
{
    sim_run_for(sim, 2 * SECOND);
    return sim_disk_survivor(sim).first.offset;
}

static struct sim *outgrown(void)
{
    struct sim *sim = sim_create(1, RETAINS);
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    assert_true(first_kept(sim) > 3000000);
    return sim;
}

static void a_receiver_fails_if_the_start_is_gone_and_leaves_no_cursor(void **state)
{
    static const char *const starts[] = { "", "receiver.from=start", "receiver.from=0", "" };
    struct sim *sim = outgrown();
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, starts[i]), 1);
        assert_false(sim->receiver->sink->is_begun);
    }
    check_contains(sim_messages(), "retention has deleted positions 0 to ");
    check_contains(sim_messages(), ", or \"oldest\" for whatever is kept");
    sim_run_for(sim, 2 * SECOND);
    assert_int_equal(sim_disk_survivor(sim).cursor_count, 0);
    sim_destroy(sim);
}

static void oldest_and_a_viewer_take_what_is_kept(void **state)
{
    static const char *const starts[] = {
        "receiver.from=oldest",
        "receiver.lag=skip",
        "receiver.lag=skip receiver.from=start",
        "receiver.lag=skip receiver.from=7",
    };
    struct sim *sim = outgrown();
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, starts[i]), 0);
        assert_int_equal(sim->receiver->sink->base, first_kept(sim));
    }
    sim_destroy(sim);
}

static void a_repeated_send_says_that_the_start_is_gone(void **state)
{
    struct sim *sim = outgrown();
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    assert_null(strstr(sim_messages(), "holds all"));
    check_contains(sim_messages(), "but retention has deleted some of them since");
    sim_destroy(sim);
}

static void each_deletion_is_logged(void **state)
{
    struct sim *sim = outgrown();
    uint64_t position = 0;
    for (const char *at = sim_messages();
         (at = strstr(at, "retention deletes positions ")) != NULL;) {
        char *rest = NULL;
        assert_int_equal(strtoull(at + strlen("retention deletes positions "), &rest, 10),
                         position);
        position = strtoull(rest + strlen(" to "), NULL, 10) + 1;
        at = rest;
    }
    assert_int_equal(position, sim_disk_survivor(sim).first.position);
    check_contains(sim_messages(), "by broker.retention.bytes");
    sim_destroy(sim);
}

/* It leaves a cursor at position 0, and the sender is yet to read anything. */
static struct sim *left_by_a_receiver(const char *settings)
{
    struct sim *sim = sim_create(1, RETAINS " %s", settings);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "receiver.name=archive");
    sim_start(sim, SIM_SENDER, "")->holds = HOLD_INPUT;
    sim_run_for(sim, SECOND);
    sim_stop(sim->receiver);
    sim->sender->holds = HOLD_NOTHING;
    return sim;
}

static void by_default_retention_waits_for_a_known_receiver(void **state)
{
    struct sim *sim = left_by_a_receiver("");
    sim_expect_exit(sim->sender, 0);
    assert_int_equal(first_kept(sim), 0);
    check_contains(sim_messages(), HOLD_TEXT);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=archive"), 0);
    assert_int_equal(sim_counter(sim->receiver, COUNTER_bytes_delivered), TOTAL);
    assert_true(first_kept(sim) > 3000000);
    sim_destroy(sim);
}

static void retention_that_is_told_not_to_wait_passes_a_cursor(void **state)
{
    struct sim *sim = left_by_a_receiver("broker.retention.wait_for_receivers=false");
    sim_expect_exit(sim->sender, 0);
    assert_true(first_kept(sim) > 3000000);
    assert_null(strstr(sim_messages(), "retention waits"));
    sim_destroy(sim);
}

static void a_full_disk_names_the_cursor_that_keeps_it_full(void **state)
{
    struct sim *sim = left_by_a_receiver("");
    sim->disk->capacity_bytes = 2 * MIB;
    sim_run_for(sim, 10 * SECOND);
    check_contains(sim_messages(), "waiting for space on the broker's disk; " HOLD_TEXT);
    check_contains(sim_messages(), "the broker says: " HOLD_TEXT);
    sim_start(sim, SIM_RECEIVER, "receiver.name=archive");
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

#define HOUR (3600 * SECOND)
#define YEAR (8760 * HOUR)

static struct sim *aging(void)
{
    struct sim *sim = sim_create(1, "broker.retention.age=5h");
    sim_start(sim, SIM_BROKER, "");
    return sim;
}

static void send_and_wait(struct sim *sim, uint64_t wait_ns)
{
    uint64_t base = sim_disk_survivor(sim).end.offset;
    sim_start(sim, SIM_SENDER, "sender.on_eof=keep_open")->input_base = base;
    sim_expect_exit(sim->sender, 0);
    sim_run_for(sim, wait_ns);
}

/* Each look has the broker load the stream, and so read its files' times. */
static void expect_expiry_between(struct sim *sim, uint64_t earliest_ns, uint64_t latest_ns)
{
    const struct survivor before = sim_disk_survivor(sim);
    for (unsigned look = 0; look < 2; look++) {
        sim_start(sim, SIM_RECEIVER, "receiver.lag=skip receiver.from=end");
        sim_run_for(sim, SECOND);
        sim_stop(sim->receiver);
        assert_int_equal(first_kept(sim), before.first.offset);
        sim_run_for(sim,
                    look == 0 ? earliest_ns - 60 * SECOND : latest_ns - earliest_ns + 120 * SECOND);
    }
    assert_int_equal(first_kept(sim), before.end.offset);
}

static void a_step_of_the_wall_clock_ages_nothing(void **state)
{
    for (unsigned way = 0; way < 3; way++) {
        struct sim *sim = aging();
        send_and_wait(sim, 2 * HOUR + 60 * SECOND);
        if (way == 1)
            sim_stop(sim->broker);
        if (way == 2)
            sim_crash(sim->broker, CRASH_POWER_CUT);
        sim->disk->wall_offset_ns += YEAR;
        if (way > 0)
            sim_start(sim, SIM_BROKER, "");
        expect_expiry_between(sim, 3 * HOUR - 60 * SECOND, 3 * HOUR);
        /* Nor does the step keep what comes after it. */
        send_and_wait(sim, 0);
        expect_expiry_between(sim, 5 * HOUR, 5 * HOUR);
        sim_destroy(sim);
    }
}

static void what_was_written_while_the_clock_was_behind_stays_fresh(void **state)
{
    struct sim *sim = aging();
    sim->disk->wall_offset_ns -= YEAR;
    send_and_wait(sim, 60 * SECOND);
    sim->disk->wall_offset_ns += YEAR;
    expect_expiry_between(sim, 5 * HOUR - 60 * SECOND, 5 * HOUR);
    sim_destroy(sim);
}

static void a_stream_ages_on_a_host_that_keeps_rebooting(void **state)
{
    for (unsigned has_viewer = 0; has_viewer < 2; has_viewer++) {
        struct sim *sim = sim_create(1, "broker.retention.age=5h pipeline.peer_timeout=1h");
        sim_start(sim, SIM_BROKER, "");
        send_and_wait(sim, 0);
        if (has_viewer)
            sim_start(sim, SIM_RECEIVER, "receiver.lag=skip pipeline.reconnect_timeout=forever");
        for (unsigned boots = 0; boots < 3; boots++) {
            assert_int_equal(first_kept(sim), 0);
            sim_run_for(sim, 2 * HOUR + 600 * SECOND);
            sim_crash(sim->broker, CRASH_POWER_CUT);
            sim_start(sim, SIM_BROKER, "");
        }
        assert_true(first_kept(sim) > 0);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_receiver_fails_if_the_start_is_gone_and_leaves_no_cursor),
        cmocka_unit_test(oldest_and_a_viewer_take_what_is_kept),
        cmocka_unit_test(a_repeated_send_says_that_the_start_is_gone),
        cmocka_unit_test(each_deletion_is_logged),
        cmocka_unit_test(by_default_retention_waits_for_a_known_receiver),
        cmocka_unit_test(retention_that_is_told_not_to_wait_passes_a_cursor),
        cmocka_unit_test(a_full_disk_names_the_cursor_that_keeps_it_full),
        cmocka_unit_test(a_step_of_the_wall_clock_ages_nothing),
        cmocka_unit_test(what_was_written_while_the_clock_was_behind_stays_fresh),
        cmocka_unit_test(a_stream_ages_on_a_host_that_keeps_rebooting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
