/* A log whose files are taken away, or whose disk fails, never passes for one that is whole. */
#include "sim/stories.h"

#define LOCK "weir-log/.lock"
#define SUPERBLOCK "weir-log/default/superblock"
#define SEGMENT(n) "weir-log/default/000000000000000" #n ".segment"

static const struct {
    const char *path;
    enum sim_tamper tampering;
    const char *news;
} tamperings[] = {
    { SEGMENT(0), TAMPER_REMOVE, SEGMENT(0) " was removed or moved away while the broker" },
    { SEGMENT(0), TAMPER_EMPTY, SEGMENT(0) " was cut short while the broker" },
    { SUPERBLOCK, TAMPER_REMOVE, SUPERBLOCK " was removed" },
    { SUPERBLOCK, TAMPER_REPLACE, SUPERBLOCK " was replaced" },
    { LOCK, TAMPER_REMOVE, LOCK " was removed" },
    { LOCK, TAMPER_REPLACE, LOCK " was replaced" },
    { SEGMENT(0), TAMPER_REPLACE, SEGMENT(0) " was replaced" }, /* harmless once it is closed */
};

/* All that the sender has read is durable, and it reads no more until resume(). */
static struct sim *paused_after(uint64_t seed, uint64_t bytes, const char *settings)
{
    struct sim *sim = sim_create(seed, "sender_to_broker.max_concurrent_batches=1 %s", settings);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "");
    while (sim_counter(sim->broker, COUNTER_bytes_durable) < bytes)
        sim_run_steps(sim, 1);
    sim->sender->holds = HOLD_INPUT;
    sim_run_for(sim, 2 * SECOND);
    assert_false(sim->sender->is_done);
    return sim;
}

static void resume(struct sim *sim, int exit_status)
{
    sim->sender->holds = HOLD_NOTHING;
    sim_expect_exit(sim->sender, exit_status);
}

static void expect_stop(struct sim *sim, int exit_status)
{
    sim_stop(sim->broker);
    assert_int_equal(sim->broker->exit_status, exit_status);
}

static void nothing_is_durable_once_a_file_is_taken_away(void **state)
{
    for (size_t i = 0; i < COUNT_OF(tamperings); i++) {
        struct sim *sim = paused_after(i, 1, "broker.segment_size=4MiB");
        uint64_t before = sim_counter(sim->sender, COUNTER_bytes_acknowledged);
        sim_disk_steal(sim, tamperings[i].path, tamperings[i].tampering);
        resume(sim, 1);
        check_contains(sim_messages(), tamperings[i].news);
        assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), before);
        expect_stop(sim, 1);
        sim_destroy(sim);
    }
}

static void a_restarted_broker_has_the_file_sent_again(void **state)
{
    struct sim *sim = paused_after(1, 1, "broker.segment_size=4MiB");
    sim_disk_steal(sim, SEGMENT(0), TAMPER_REMOVE);
    sim->sender->holds = HOLD_NOTHING;
    sim_run_for(sim, SECOND);
    expect_stop(sim, 1);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_finish_pipeline(sim);
    expect_stop(sim, 0);
    sim_destroy(sim);
}

/* A receiver keeps the stream in the broker's memory, so nothing has it read from the disk anew. */
static void a_broker_does_not_vouch_from_memory(void **state)
{
    for (size_t i = 0; i + 1 < COUNT_OF(tamperings); i++) {
        struct sim *sim = sim_create(i, "broker.segment_size=4MiB");
        sim_start_pipeline(sim);
        sim->receiver->holds = HOLD_OUTPUT;
        sim_expect_exit(sim->sender, 0);
        sim_run_for(sim, 2 * SECOND);
        sim_disk_steal(sim, tamperings[i].path, tamperings[i].tampering);
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
        check_contains(sim_messages(), tamperings[i].news);
        sim_destroy(sim);
    }
}

static void a_sender_fails_if_an_earlier_segment_of_its_input_is_gone(void **state)
{
    static const char *const inputs[] = { "", "sender.input=pipe", "sender.on_eof=keep_open" };
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        struct sim *sim = paused_after(i, 300000, inputs[i]);
        sim_disk_steal(sim, SEGMENT(1), TAMPER_REMOVE);
        resume(sim, 1);
        check_contains(sim_messages(), i == 1 ? "of this input are lost"
                                              : "positions 8 to 15 of this input are lost");
        sim_destroy(sim);
    }
}

/* Another broker may have the folder by now, and files under the same names. */
static void a_broker_that_has_lost_its_lock_changes_nothing(void **state)
{
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct sim *sim = paused_after(seed, 1 + seed * 40000, "");
        sim_disk_steal(sim, LOCK, TAMPER_REMOVE);
        uint64_t call_count = sim->disk->call_count;
        resume(sim, 1);
        sim_expect_exit(sim_start(sim, SIM_SENDER, "pipeline.stream=other"), 1);
        expect_stop(sim, 1);
        assert_int_equal(sim->disk->call_count, call_count);
        sim_start_pipeline(sim);
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

/* One that found no space is made again whole, so that loses nothing. */
static void a_write_that_fails_to_sync_itself_is_not_acknowledged(void **state)
{
    for (unsigned is_short = 0; is_short < 2; is_short++) {
        struct sim *sim = paused_after(is_short, 1, "");
        uint64_t count = sim->disk->durable_write_count;
        sim->after_step = sim_check_promises;
        sim->disk->sync_error = is_short ? -ENOSPC : -EIO;
        sim->disk->failing_sync = sim->disk->sync_count + 1;
        resume(sim, !is_short);
        assert_true(sim->disk->durable_write_count > count);
        check_contains(sim_messages(), "cannot write " SEGMENT(0));
        assert_int_equal(sim_disk_survivor(sim).has_ended, is_short);
        expect_stop(sim, !is_short);
        sim_destroy(sim);
    }
}

static void a_lone_write_that_waited_for_space_checks_its_file_anew(void **state)
{
    struct sim *sim = paused_after(1, 1, "");
    uint64_t durable = sim_counter(sim->broker, COUNTER_bytes_durable);
    sim->disk->refuses_writes = true;
    sim->sender->holds = HOLD_NOTHING;
    sim_run_for(sim, 2 * SECOND);
    sim_disk_steal(sim, SEGMENT(0), TAMPER_REMOVE);
    sim->disk->refuses_writes = false;
    sim_expect_exit(sim->sender, 1);
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_durable), durable);
    expect_stop(sim, 1);
    sim_destroy(sim);
}

static void a_broker_exits_1_after_any_failed_sync(void **state)
{
    for (unsigned way = 0; way < 4; way++) {
        struct sim *sim = paused_after(
            way, 1,
            way < 2 ? "sender_to_broker.max_concurrent_batches=2 broker.segment_size=1MiB" : "");
        sim->disk->sync_error = way % 2 == 0 ? -EIO : -ENOSPC;
        if (way < 2) {
            sim->disk->spares_durable_writes = true;
            sim->disk->failing_sync = sim->disk->sync_count + 1;
        } else {
            sim_crash(sim->broker, CRASH_KILL);
            sim_run_for(sim, MILLISECOND);
            sim->disk->failing_call = sim->disk->call_count + 3; /* recovery's */
            sim_start(sim, SIM_BROKER, "");
        }
        resume(sim, 1);
        check_contains(sim_messages(), "cannot sync " SEGMENT(0));
        expect_stop(sim, 1);
        sim_destroy(sim);
    }
}

/* Returns whether there were that many reads. */
static bool fail_reads(uint64_t first, uint64_t count, unsigned strategy)
{
    struct sim *sim = paused_after(first, 300000, strategy_settings[strategy]);
    uint64_t acknowledged = sim_counter(sim->sender, COUNTER_bytes_acknowledged);
    sim_crash(sim->broker, first % 2 == 0 ? CRASH_KILL : CRASH_POWER_CUT);
    sim->disk->failing_read = sim->disk->read_count + first;
    sim->disk->failing_read_count = count;
    sim->after_step = sim_check_promises;
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "receiver.output=file");
    sim_run_for(sim, SECOND);
    assert_true(sim_disk_survivor(sim).end.offset >= acknowledged);
    resume(sim, 0);
    sim_run_until_done(sim, sim->receiver);
    bool has_failed = sim->disk->read_count >= sim->disk->failing_read;
    if (sim->receiver->exit_status != 0) {
        check_contains(sim_messages(), "Input/output error");
        sim->disk->failing_read = 0;
        sim_start(sim, SIM_RECEIVER, "receiver.output=file");
    }
    sim_finish_pipeline(sim);
    if (strstr(sim_messages(), "damaged") != NULL)
        sim_fail(sim, "a failed read was taken for damage");
    expect_stop(sim, 0);
    sim_destroy(sim);
    return has_failed;
}

static void a_failed_read_is_never_taken_for_the_end_or_for_damage(void **state)
{
    for (uint64_t count = 1; count <= 3; count++) {
        /* The number of reads differs by strategy, so this goes on until each has run out. */
        uint64_t failed_count = 0;
        for (uint64_t first = 1, misses = 0; misses < FIRST_PASSTHROUGH; first++) {
            bool has_failed =
                fail_reads(first, count, (unsigned)(first + count) % FIRST_PASSTHROUGH);
            misses = has_failed ? 0 : misses + 1;
            failed_count += has_failed;
        }
        assert_true(failed_count >= 20);
    }
}

static void a_failed_read_does_not_hide_a_missing_segment(void **state)
{
    for (uint64_t first = 1; first < 50; first++) {
        struct sim *sim = sim_create(first, "pipeline.reconnect_timeout=5s");
        sim_start_pipeline(sim);
        sim_finish_pipeline(sim);
        sim_stop(sim->broker);
        sim_disk_steal(sim, SEGMENT(1), TAMPER_REMOVE);
        sim->disk->failing_read = sim->disk->read_count + first;
        sim_start(sim, SIM_BROKER, "");
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
        check_contains(sim_messages(), "positions 8 to 15 of this input are lost");
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_durable_once_a_file_is_taken_away),
        cmocka_unit_test(a_restarted_broker_has_the_file_sent_again),
        cmocka_unit_test(a_broker_does_not_vouch_from_memory),
        cmocka_unit_test(a_sender_fails_if_an_earlier_segment_of_its_input_is_gone),
        cmocka_unit_test(a_broker_that_has_lost_its_lock_changes_nothing),
        cmocka_unit_test(a_broker_exits_1_after_any_failed_sync),
        cmocka_unit_test(a_lone_write_that_waited_for_space_checks_its_file_anew),
        cmocka_unit_test(a_write_that_fails_to_sync_itself_is_not_acknowledged),
        cmocka_unit_test(a_failed_read_is_never_taken_for_the_end_or_for_damage),
        cmocka_unit_test(a_failed_read_does_not_hide_a_missing_segment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
