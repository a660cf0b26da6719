/* What goes wrong is caught and named, and never passes for data or for durability. */
#include "sim/sim.h"
#include "store/superblock.h"

#define TOTAL 600001
#define TIMEOUT_NS (10 * SECOND)

static const char *const strategies[] = {
    "broker.forward_strategy=reload_from_file",
    "broker.forward_strategy=reuse_after_persist",
    "broker.forward_strategy=forward_immediate broker.ack_timing=ack_on_receive",
    "broker.forward_strategy=passthrough sender_to_broker.transfer_mode=rdma_direct",
    "broker.forward_strategy=passthrough broker.passthrough_persist=false",
};

static struct sim *started(uint64_t seed, const char *settings)
{
    struct sim *sim = sim_create(seed, "%s", settings);
    sim_start_pipeline(sim);
    return sim;
}

static void without_verifying_only_the_log_shows_a_flipped_bit(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.verify_checksums=false");
    sim_start(sim, SIM_BROKER, "")->flip_at_byte = 123456;
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    assert_int_equal(sim_counter(sim->broker, COUNTER_checksum_errors), 0);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, ""), 1);
    check_contains(sim_messages(), "is damaged");
    sim_destroy(sim);
}

static void damage_stops_a_receiver_just_before_it_and_names_the_way_on(void **state)
{
    static const uint64_t offsets[] = { 144 + 20, 144 + 66, 4096 + 5 }; /* header, table, payload */
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        struct sim *sim = started(i, "");
        sim_finish_pipeline(sim);
        sim_disk_flip_bit(sim, "weir-log/default/0000000000000001.segment", offsets[i]);
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 1);
        assert_int_equal(sim->receiver->output_bytes, 80000);
        check_contains(sim_messages(), "is damaged, and positions 8 to 11 are lost; to go on after "
                                       "them, set receiver.from = 12");
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late receiver.from=10"), 1);
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late receiver.from=12"), 0);
        assert_int_equal(sim_counter(sim->receiver, COUNTER_bytes_delivered), TOTAL - 120000);
        sim_destroy(sim);
    }
}

static void a_viewer_passes_over_damage_and_counts_it(void **state)
{
    static const char *const paths[] = {
        "weir-log/default/0000000000000000.segment", "weir-log/default/0000000000000001.segment",
        "weir-log/default/0000000000000002.segment", /* which holds only the last batch */
    };
    for (uint64_t seed = 0; seed < 4 * COUNT_OF(paths); seed++) {
        struct sim *sim = started(seed, "pipeline.total_data_bytes=200000");
        sim_finish_pipeline(sim);
        sim_disk_flip_bit(sim, paths[seed % COUNT_OF(paths)], 4096 + 5);
        struct sim_node *viewer =
            sim_start(sim, SIM_RECEIVER, "receiver.name=viewer receiver.lag=skip");
        sim_run_until_done(sim, viewer);
        assert_int_equal(viewer->exit_status, 0);
        check_contains(sim_messages(), "its log is damaged, so positions");
        assert_int_equal(sim_counter(viewer, COUNTER_bytes_dropped), 40000);
        assert_int_equal(sim_counter(viewer, COUNTER_bytes_delivered), 160000);
        assert_int_equal(sim_counter(sim->broker, COUNTER_messages_dropped), 4);
        sim_destroy(sim);
    }
}

static void damage_that_takes_no_message_stops_nobody(void **state)
{
    struct sim *sim = started(1, "");
    sim_finish_pipeline(sim);
    sim_stop(sim->broker);
    sim_disk_flip_bit(sim, "weir-log/default/0000000000000002.segment", 70);
    sim_disk_flip_bit(sim, "weir-log/default/superblock", 33); /* one of its two copies */
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 0);
    sim_destroy(sim);
}

static void another_version_in_one_copy_of_the_superblock_is_only_damage(void **state)
{
    static const char path[] = "weir-log/default/superblock";
    const uint64_t version_at = offsetof(struct superblock, version);
    for (uint64_t copies = 1; copies <= 2; copies++) {
        struct sim *sim = started(1, "");
        sim_finish_pipeline(sim);
        sim_stop(sim->broker);
        for (uint64_t i = 0; i < copies; i++)
            sim_disk_flip_bit(sim, path, i * SUPERBLOCK_BYTES + version_at);
        sim_start(sim, SIM_BROKER, "");
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), copies == 2);
        assert_int_equal(strstr(sim_messages(), "has log format 0") != NULL, copies == 2);
        sim_destroy(sim);
    }
}

static void a_failed_write_or_sync_is_never_acknowledged(void **state)
{
    for (uint64_t n = 0; n < 24; n++) {
        struct sim *sim = started(n, n % 4 < 2 ? "broker.forward_strategy=forward_immediate" : "");
        *(n % 2 ? &sim->disk->failing_write : &sim->disk->failing_sync) = 1 + n / 4;
        sim->after_step = sim_check_promises;
        sim_expect_exit(sim->sender, 1);
        check_contains(sim_messages(), "Input/output error; nothing more is stored until");
        assert_true(sim_counter(sim->sender, COUNTER_bytes_acknowledged) < TOTAL);
        assert_true(sim->receiver->output_bytes >= sim_counter(sim->broker, COUNTER_bytes_durable));
        assert_int_equal(sim_counter(sim->receiver, COUNTER_stall), STALL_DISK_FAILED);
        if (n % 2 == 0)
            assert_int_equal(sim->disk->sync_count, sim->disk->failing_sync);

        /* Not even once every peer has left is the failure forgotten. */
        sim_stop(sim->receiver);
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
        sim_stop(sim->broker);
        sim_start_pipeline(sim);
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void a_full_disk_makes_the_sender_wait_and_nothing_else(void **state)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        struct sim *sim = started(seed, seed % 2 ? "broker.ack_timing=ack_on_receive" : "");
        sim->after_step = sim_check_promises;
        sim->disk->capacity_bytes = seed < 2 ? 400 * KIB : UINT64_MAX;
        while (seed >= 2 && sim_counter(sim->broker, COUNTER_bytes_durable) == 0)
            sim_run_steps(sim, 1);
        sim->disk->refuses_writes = seed >= 2;
        sim_run_for(sim, 100 * SECOND);
        check_contains(sim_messages(), "the broker says: its disk is full, so the sender waits");
        assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_DISK_FULL);
        uint64_t stored = sim_counter(sim->broker, COUNTER_bytes_durable);
        assert_in_range(stored, seed < 2 ? 200000 : 1, TOTAL - 1);

        sim_stop(sim->broker);
        assert_int_equal(sim->broker->exit_status, seed % 2); /* it had released what it lost */
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_RECEIVER, "receiver.name=late receiver.output=file");
        sim_run_for(sim, 100 * SECOND);
        assert_true(sim->receiver->output_bytes >= stored && !sim->sender->is_done);
        sim->disk->capacity_bytes = UINT64_MAX;
        sim->disk->refuses_writes = false;
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void a_disk_failure_is_reported_even_while_stopping(void **state)
{
    struct sim *sim = started(1, "broker.ack_timing=ack_on_receive");
    sim->broker->holds = HOLD_SYNCS;
    sim_run_for(sim, SECOND);
    sim->disk->failing_sync = 1;
    sim_signal(sim->broker);
    sim->broker->holds = HOLD_NOTHING;
    sim_stop(sim->broker);
    assert_int_equal(sim->broker->exit_status, 1);
    check_contains(
        sim_messages(),
        "positions 0 to 31 (bytes 0 to 319999) were received but are not durable: cannot sync");
    sim_destroy(sim);
}

static void a_receiver_beyond_the_locked_memory_limit_costs_only_itself(void **state)
{
    struct sim *sim = started(1, "pipeline.total_data_bytes=4MB");
    struct sim_node *first = sim->receiver;
    sim->broker->locked.limit_bytes = 4 * MIB;
    sim->sender->holds = HOLD_INPUT;
    sim_run_for(sim, SECOND);
    uint64_t pinned = atomic_load(&sim->broker->locked.used_bytes);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER,
                              "receiver.name=wide broker_to_receiver.max_concurrent_batches=32"),
                    1);
    check_contains(sim_messages(), "of the broker's locked memory");
    sim_run_for(sim, SECOND);
    assert_int_equal(atomic_load(&sim->broker->locked.used_bytes), pinned);
    sim->sender->holds = HOLD_NOTHING;
    sim->receiver = first;
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void run_until_midway(struct sim *sim)
{
    while (sim->receiver->output_bytes == 0)
        sim_run_for(sim, 10 * MICROSECOND);
}

static void a_silent_daemon_is_noticed_within_the_timeout_and_may_come_back(void **state)
{
    static const char *const news[] = { "lost the sender", "lost the broker",
                                        "lost receiver default" };
    for (uint64_t seed = 0; seed < 3 * COUNT_OF(strategies); seed++) {
        struct sim *sim =
            sim_create(seed, "%s pipeline.total_data_bytes=3MB", strategies[seed / 3]);
        sim_start_pipeline(sim);
        run_until_midway(sim);
        struct sim_node *nodes[] = { sim->sender, sim->broker, sim->receiver };
        struct sim_node *victim = nodes[seed % 3];
        victim->holds = HOLD_ALL;
        sim_run_for(sim, TIMEOUT_NS / 2);
        assert_null(strstr(sim_messages(), "lost"));
        sim_run_for(sim, TIMEOUT_NS / 2 + MILLISECOND);
        check_contains(sim_messages(), news[seed % 3]);

        victim->holds = HOLD_NOTHING;
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

/* Each is stopped at every stage of a short stream. The output is checked as it is written. */
static void no_daemon_exits_0_with_data_missing(void **state)
{
    for (uint64_t seed = 0; seed < 600; seed++) {
        struct sim *sim =
            sim_create(seed, "%s receiver.lag=%s broker_to_receiver.max_concurrent_batches=2",
                       strategies[seed % COUNT_OF(strategies)], lag_policy_names[seed % 2]);
        sim_start_pipeline(sim);
        sim_run_for(sim, seed * 15 * MICROSECOND);
        sim_stop(&sim->nodes[seed % 3]);
        sim_run_for(sim, 100 * SECOND);
        /* One whose peer never came is still waiting for it. */
        sim_stop(sim->sender);
        sim_stop(sim->receiver);
        if (sim->receiver->exit_status == 0)
            assert_int_equal(sim->receiver->output_bytes, TOTAL);
        if (sim->sender->exit_status == 0 && conf_persists(&sim->broker->conf.broker))
            assert_true(sim_disk_survivor(sim).end.offset == TOTAL &&
                        sim_disk_survivor(sim).has_ended);
        else if (sim->sender->exit_status == 0)
            assert_int_equal(sim->receiver->output_bytes, TOTAL);
        sim_destroy(sim);
    }
}

/*
 * A receiver's pulls stay in flight while the broker gives up on it, and it never hears so. They
 * land either while the owner's end is still draining, or after the stream has moved on.
 */
static void a_late_read_is_never_taken_for_data(void **state)
{
    static const char *const zerocopy_senders[] = { "reuse_after_persist", "forward_immediate",
                                                    "passthrough" };
    for (uint64_t seed = 0; seed < 4 * COUNT_OF(zerocopy_senders); seed++) {
        bool is_draining = seed % 2 == 1;
        struct sim *sim = sim_create(
            seed,
            "broker.forward_strategy=%s sender_to_broker.transfer_mode=%s "
            "pipeline.total_data_bytes=3MB pipeline.verify_checksums=false receiver.lag=block",
            zerocopy_senders[seed / 4], seed / 2 % 2 ? "rdma_direct" : "rdma_registered");
        sim_start(sim, SIM_BROKER, "pipeline.peer_timeout=1s");
        sim_start(sim, SIM_RECEIVER, "pipeline.peer_timeout=1h")->holds = HOLD_PULLS;
        sim_start(sim, SIM_SENDER, "pipeline.peer_timeout=1h");
        sim_run_for(sim, SECOND);
        assert_true(sim->receiver->pulls.now > 0);
        struct sim_node *owner = seed / 4 == 2 ? sim->sender : sim->broker;
        owner->holds = is_draining ? HOLD_DRAINS : HOLD_NOTHING;
        sim->receiver->holds = HOLD_ALL;
        if (is_draining)
            sim_run_for(sim, 3 * SECOND);
        while (!is_draining && sim_counter(sim->sender, COUNTER_bytes_sent) < 2 * MIB)
            sim_run_for(sim, 100 * MICROSECOND);
        sim->receiver->holds = HOLD_RESETS;
        sim_run_for(sim, SECOND);
        assert_int_equal(sim->receiver->refused_pulls == 0, is_draining);
        owner->holds = sim->receiver->holds = HOLD_NOTHING;
        sim_finish_pipeline(sim); /* which compares each byte */
        sim_destroy(sim);
    }
}

static void the_handshake_refuses_a_conflict_and_names_both_values(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.verify_checksums=false");
    sim_start(sim, SIM_BROKER, strategies[4]);
    sim_expect_exit(sim_start(sim, SIM_SENDER, "sender_to_broker.transfer_mode=rpc_inline"),
                    EXIT_USAGE);
    check_contains(sim_messages(),
                   "transfer_mode is rpc_inline, but the broker's forward_strategy is passthrough");
    sim_start(sim, SIM_SENDER, "");
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "broker_to_receiver.message_size=4KiB"),
                    EXIT_USAGE);
    check_contains(sim_messages(), "message_size is 4KiB and the sender's is 10000B");
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "pipeline.verify_checksums=true"), EXIT_USAGE);
    check_contains(sim_messages(), "true for the receiver but false for the sender");
    sim_start(sim, SIM_RECEIVER, "");
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void connecting_is_tried_for_reconnect_timeout(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.reconnect_timeout=20s");
    struct sim_node *impatient = sim_start(sim, SIM_SENDER, "");
    sim_start(sim, SIM_SENDER, "pipeline.reconnect_timeout=forever");
    sim_run_for(sim, 19 * SECOND);
    assert_false(impatient->is_done);
    sim_run_for(sim, 2 * SECOND);
    assert_true(impatient->is_done && impatient->exit_status == 1);
    check_contains(sim_messages(), "cannot connect to sim://127.0.0.1:7470");
    sim_run_for(sim, 500 * SECOND);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_verifying_only_the_log_shows_a_flipped_bit),
        cmocka_unit_test(damage_stops_a_receiver_just_before_it_and_names_the_way_on),
        cmocka_unit_test(a_viewer_passes_over_damage_and_counts_it),
        cmocka_unit_test(damage_that_takes_no_message_stops_nobody),
        cmocka_unit_test(another_version_in_one_copy_of_the_superblock_is_only_damage),
        cmocka_unit_test(a_full_disk_makes_the_sender_wait_and_nothing_else),
        cmocka_unit_test(a_failed_write_or_sync_is_never_acknowledged),
        cmocka_unit_test(a_disk_failure_is_reported_even_while_stopping),
        cmocka_unit_test(a_receiver_beyond_the_locked_memory_limit_costs_only_itself),
        cmocka_unit_test(a_silent_daemon_is_noticed_within_the_timeout_and_may_come_back),
        cmocka_unit_test(no_daemon_exits_0_with_data_missing),
        cmocka_unit_test(a_late_read_is_never_taken_for_data),
        cmocka_unit_test(the_handshake_refuses_a_conflict_and_names_both_values),
        cmocka_unit_test(connecting_is_tried_for_reconnect_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
