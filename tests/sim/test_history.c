/* What a broker's past costs it, and retention for a whole disk. */
#include "sim/stories.h"

#define APPENDS "sender.on_eof=keep_open pipeline.total_data_bytes=1000"
/* A stream of this size takes 372 KiB with its superblock, so three fit. */
#define THREE_FIT "pipeline.total_data_bytes=200000 broker.retention.total_bytes=1200KB"

static uint64_t cost_of_appending(struct sim *sim, unsigned first, unsigned count)
{
    uint64_t before = sim->disk->bytes_scanned + sim->disk->bytes_read;
    for (uint64_t i = first; i < first + count; i++) {
        sim_start(sim, SIM_SENDER, APPENDS)->input_base = 1000 * i;
        sim_expect_exit(sim->sender, 0);
        sim_run_for(sim, 100 * MILLISECOND);
    }
    return sim->disk->bytes_scanned + sim->disk->bytes_read - before;
}

static void ten_times_the_appenders_read_ten_times_as_much(void **state)
{
    struct sim *sim = sim_create(1, "broker.retention.age=1d");
    sim->servers->core_count = 2;
    sim_start(sim, SIM_BROKER, "");
    cost_of_appending(sim, 0, 1);
    uint64_t names = sim->disk->names_listed;
    uint64_t few = cost_of_appending(sim, 1, 5);
    assert_in_range(few, 1, 5 * BLOCK_BYTES);
    assert_int_equal(cost_of_appending(sim, 6, 50), 10 * few);
    assert_int_equal(sim_disk_survivor(sim).end.offset, 56000);
    sim_start(sim, SIM_SENDER, "pipeline.total_data_bytes=100000")->input_base = 56000;
    sim_expect_exit(sim->sender, 0);
    sim_expect_exit(
        sim_start(sim, SIM_RECEIVER, "receiver.from=61 pipeline.total_data_bytes=156000"), 0);
    assert_int_equal(sim->disk->names_listed, names);
    sim_destroy(sim);
}

static void restart(struct sim *sim, const char *settings)
{
    sim_run_for(sim, SECOND);
    sim_crash(sim->broker, CRASH_KILL);
    sim_start(sim, SIM_BROKER, settings);
    sim_run_for(sim, 2 * SECOND);
}

static void a_stream_that_was_left_settled_is_not_recovered(void **state)
{
    static const char *const ways[] = { "", "sender.on_eof=keep_open", "broker.retention.age=1d" };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct sim *sim = sim_create(1,
                                     "sender_to_broker.message_size=4KiB broker.segment_size=8MiB "
                                     "sender_to_broker.messages_per_batch=1 "
                                     "pipeline.total_data_bytes=2MB %s",
                                     ways[i]);
        sim_start(sim, SIM_BROKER, "");
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
        if (i == 1) /* which keeps the stream in memory */
            sim_start(sim, SIM_RECEIVER, "receiver.from=end pipeline.reconnect_timeout=0");
        sim_run_for(sim, 10 * SECOND);
        uint64_t calls = sim->disk->call_count;
        uint64_t scanned = sim->disk->bytes_scanned;
        restart(sim, "");
        check_contains(sim_messages(), "the log has 1 stream in 2");
        assert_int_equal(sim->disk->call_count, calls);
        assert_in_range(sim->disk->bytes_scanned - scanned, 1, 8 * BLOCK_BYTES);
        sim_destroy(sim);
    }
}

/* A receiver that exits 0 was told that the stream has ended, which no power cut may then undo. */
static void what_a_killed_broker_had_not_synced_is_not_taken_for_settled(void **state)
{
    unsigned ended_count = 0;
    for (uint64_t call = 1, calls = 1; call <= calls; call++) {
        struct sim *sim = sim_create(call, "pipeline.total_data_bytes=20000");
        sim->disk->fatal_call = call;
        sim->disk->fatal_crash = CRASH_KILL;
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_SENDER, "pipeline.reconnect_timeout=0");
        sim_run_for(sim, SECOND);
        calls = sim->broker->is_dead ? call + 1 : call;
        sim->disk->fatal_call = 0;
        restart(sim, "");
        sim_start(sim, SIM_RECEIVER, "receiver.lag=skip");
        sim_run_for(sim, SECOND);
        const struct survivor survivor = sim_disk_survivor(sim);
        assert_true(sim->receiver->output_bytes <= survivor.end.offset);
        assert_int_equal(sim->receiver->is_done, survivor.has_ended);
        ended_count += survivor.has_ended;
        sim_destroy(sim);
    }
    assert_true(ended_count > 2);
}

static void an_idle_stream_gives_its_pages_back_and_goes_on(void **state)
{
    struct sim *sim = sim_create(1, "sender.on_eof=keep_open pipeline.total_data_bytes=1000");
    struct sim_node *broker = sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_run_for(sim, SECOND);
    uint64_t warmed = broker->warmed_bytes;
    sim_start(sim, SIM_RECEIVER, "");
    sim_run_for(sim, 10 * SECOND);
    assert_int_equal(sim->receiver->output_bytes, 1000);
    assert_int_equal(broker->warmed_bytes, warmed);
    for (uint64_t round = 0; round < 2; round++) {
        uint64_t discarded = broker->discarded_bytes;
        sim_start(sim, SIM_SENDER, "pipeline.total_data_bytes=1MB")->input_base =
            1000 + round * 1000000;
        sim_expect_exit(sim->sender, 0);
        sim_run_for(sim, 2 * SECOND);
        assert_int_equal(broker->discarded_bytes, discarded);
        sim_run_for(sim, 10 * SECOND);
        assert_true(broker->discarded_bytes - discarded >=
                    sim_counter(broker, COUNTER_pool_buffers) * 40000);
        assert_true(broker->discarded_bytes > discarded);
    }
    assert_int_equal(sim->receiver->output_bytes, 2001000);
    sim_destroy(sim);
}

static void a_log_that_lacks_a_descriptor_says_so_and_waits(void **state)
{
    struct sim *sim = sim_create(1, "%s", "");
    sim_start_pipeline(sim);
    sim->disk->create_error = -EMFILE;
    sim_run_for(sim, 10 * SECOND);
    assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_DESCRIPTORS);
    assert_true(sim_has_said(sim->sender, "it is out of file descriptors, so the sender waits"));
    assert_true(sim_has_said(sim->broker, "ulimit -Hn"));
    assert_null(strstr(sim_messages(), "space"));
    assert_null(strstr(sim_messages(), "is full"));
    sim->disk->create_error = 0;
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static struct sim_node *start_on(struct sim *sim, enum sim_role role, char name, const char *more)
{
    char settings[256];
    return sim_start(sim, role,
                     text_format(settings, sizeof(settings), "pipeline.stream=%c %s", name, more));
}

static void send_each(struct sim *sim, const char *names, const char *more)
{
    for (; *names != '\0'; names++) {
        sim_expect_exit(start_on(sim, SIM_SENDER, *names, more), 0);
        sim_run_for(sim, SECOND);
    }
}

static void expect_kept(struct sim *sim, const char *names)
{
    sim_run_for(sim, 2 * SECOND);
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++)
        if (sim_log_survivor(stream->logs).exists != (strstr(names, stream->name) != NULL))
            sim_fail(sim, "%s should be kept, and %s is amiss", names, stream->name);
}

static void the_oldest_finished_streams_go_first(void **state)
{
    for (unsigned cores = 1; cores <= 3; cores += 2) {
        struct sim *sim = sim_create(cores, THREE_FIT);
        sim->servers->core_count = cores;
        sim_start(sim, SIM_BROKER, "");
        send_each(sim, "o", "sender.on_eof=keep_open");
        send_each(sim, "zbyc", "");
        expect_kept(sim, "oyc");
        assert_true(sim_disk_used_bytes(sim->disk) <= 1200000);
        assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_expired), 400000);
        check_contains(sim_messages(), "stream z: retention removes it");
        assert_null(strstr(sim_messages(), "no more can be removed"));
        sim_destroy(sim);
    }
}

static void a_new_broker_knows_all_ages_before_it_removes_any(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.total_data_bytes=200000");
    sim_start(sim, SIM_BROKER, "");
    send_each(sim, "hgfedcba", "");
    restart(sim, THREE_FIT);
    expect_kept(sim, "cba");
    sim_destroy(sim);
}

static void reload(struct sim *sim, const char *setting)
{
    struct error err;
    check_ok(conf_assign(&sim->broker->conf, setting, &err), &err);
    broker_reload(sim->broker->cores->instance, &sim->broker->conf);
}

static void a_changed_setting_reaches_streams_that_are_not_in_memory(void **state)
{
    struct sim *sim = sim_create(1, THREE_FIT " broker.retention.wait_for_receivers=true");
    sim_start(sim, SIM_BROKER, "");
    send_each(sim, "abcd", "");
    expect_kept(sim, "abcd");
    check_contains(sim_messages(), "in 3 streams waiting for a first receiver (a, ...)");
    reload(sim, "broker.retention.wait_for_receivers=false");
    expect_kept(sim, "bcd");
    reload(sim, "broker.retention.total_bytes=400KB");
    expect_kept(sim, "d");
    reload(sim, "broker.retention.age=1s");
    expect_kept(sim, "d");
    assert_int_equal(sim_log_survivor(sim_stream_named(sim, "d")->logs).first.offset, 200000);
    sim_destroy(sim);
}

static void a_cursor_or_a_peer_keeps_a_stream_and_is_named(void **state)
{
    struct sim *sim = sim_create(1, THREE_FIT " receiver.output=file");
    sim_start(sim, SIM_BROKER, "");
    send_each(sim, "ab", "");
    start_on(sim, SIM_RECEIVER, 'a', "receiver.until=1");
    sim_run_until_done(sim, sim->receiver);
    struct sim_node *viewer = start_on(sim, SIM_RECEIVER, 'b', "receiver.lag=skip");
    viewer->holds = HOLD_OUTPUT;
    send_each(sim, "cd", "");
    expect_kept(sim, "abd");
    send_each(sim, "ef", "sender.on_eof=keep_open");
    expect_kept(sim, "abef");
    check_contains(sim_messages(), "weir-log holds ");
    check_contains(sim_messages(), "in 2 streams still open (e, ...); ");
    check_contains(sim_messages(), "in 1 stream with a peer attached (b); ");
    check_contains(sim_messages(), "in 1 stream waiting for a cursor (a); ");
    sim_expect_exit(start_on(sim, SIM_RECEIVER, 'a', ""), 0);
    expect_kept(sim, "bef");
    viewer->holds = HOLD_NOTHING;
    sim_run_until_done(sim, viewer);
    assert_int_equal(viewer->exit_status, 0);
    sim_destroy(sim);
}

static void those_who_come_for_a_removed_stream_are_told(void **state)
{
    struct sim *sim = sim_create(1, THREE_FIT " receiver.output=file");
    sim_start(sim, SIM_BROKER, "");
    send_each(sim, "abcd", "");
    sim_expect_exit(start_on(sim, SIM_RECEIVER, 'a', ""), 1);
    assert_true(sim_has_said(sim->receiver, "broker.retention.total_bytes removed it at "));
    assert_true(sim_has_said(sim->receiver, "after it had ended at position 20 (byte 200000)"));
    send_each(sim, "a", "");
    assert_true(sim_has_said(sim->sender, "; this sender begins it anew"));
    sim_expect_exit(start_on(sim, SIM_RECEIVER, 'a', ""), 0);
    sim_destroy(sim);
}

static void a_removal_that_fails_or_is_cut_short_is_finished_later(void **state)
{
    for (uint64_t step = 0; step < 16; step++) {
        struct sim *sim = sim_create(step, "pipeline.total_data_bytes=200000");
        sim_start(sim, SIM_BROKER, "");
        send_each(sim, "abcd", "");
        sim->disk->fatal_crash = CRASH_POWER_CUT;
        *(step % 2 == 0 ? &sim->disk->fatal_call : &sim->disk->failing_call) =
            sim->disk->call_count + 1 + step / 2;
        restart(sim, THREE_FIT);
        sim->disk->fatal_call = 0;
        if (sim->broker->is_dead)
            sim_start(sim, SIM_BROKER, THREE_FIT);
        sim_run_for(sim, 700 * SECOND);
        if (sim_disk_used_bytes(sim->disk) > 1200000)
            sim_fail(sim, "the disk holds %" PRIu64 " bytes", sim_disk_used_bytes(sim->disk));
        assert_true(sim_log_survivor(sim_stream_named(sim, "c")->logs).exists);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_times_the_appenders_read_ten_times_as_much),
        cmocka_unit_test(a_stream_that_was_left_settled_is_not_recovered),
        cmocka_unit_test(what_a_killed_broker_had_not_synced_is_not_taken_for_settled),
        cmocka_unit_test(an_idle_stream_gives_its_pages_back_and_goes_on),
        cmocka_unit_test(a_log_that_lacks_a_descriptor_says_so_and_waits),
        cmocka_unit_test(the_oldest_finished_streams_go_first),
        cmocka_unit_test(a_new_broker_knows_all_ages_before_it_removes_any),
        cmocka_unit_test(a_changed_setting_reaches_streams_that_are_not_in_memory),
        cmocka_unit_test(a_cursor_or_a_peer_keeps_a_stream_and_is_named),
        cmocka_unit_test(those_who_come_for_a_removed_stream_are_told),
        cmocka_unit_test(a_removal_that_fails_or_is_cut_short_is_finished_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
