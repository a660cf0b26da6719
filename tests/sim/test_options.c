/* Each option does what its name says, and what its alternative does not. */
#include "sim/sim.h"

#define TOTAL 600001
#define BATCH UINT64_C(40000)
#define WINDOW UINT64_C(8)
#define PASSTHROUGH "broker.forward_strategy=passthrough "
#define NO_PERSIST PASSTHROUGH "broker.passthrough_persist=false "

/* Runs until all that can happen has happened while something is held back. */
static struct sim *held(enum sim_role role, enum sim_hold hold, const char *settings)
{
    struct sim *sim = sim_create(1, "%s", settings);
    sim_start_pipeline(sim);
    (role == SIM_BROKER ? sim->broker : sim->receiver)->holds = hold;
    sim_run_for(sim, 3 * SECOND);
    return sim;
}

static void release_and_finish(struct sim *sim)
{
    sim->broker->holds = sim->receiver->holds = HOLD_NOTHING;
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static struct sim *finished(const char *settings)
{
    struct sim *sim = sim_create(1, "receiver.lag=block %s", settings);
    sim_start_pipeline(sim);
    sim_finish_pipeline(sim);
    return sim;
}

static void only_ack_on_receive_acknowledges_before_the_sync(void **state)
{
    struct sim *sim = held(SIM_BROKER, HOLD_SYNCS, "broker.ack_timing=ack_on_receive");
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), WINDOW * BATCH);
    release_and_finish(sim);

    sim = held(SIM_BROKER, HOLD_SYNCS, "broker.ack_timing=ack_on_persist");
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_received), WINDOW * BATCH);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), 0);
    assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_DISK);
    release_and_finish(sim);
}

static void a_stall_is_over_as_soon_as_a_byte_moves(void **state)
{
    struct sim *sim = held(SIM_BROKER, HOLD_SYNCS, "");
    assert_int_equal(sim_counter(sim->broker, COUNTER_stall), STALL_DISK);
    sim->broker->holds = HOLD_NOTHING;
    while (sim_counter(sim->sender, COUNTER_bytes_acknowledged) == 0)
        sim_run_steps(sim, 1);
    assert_int_equal(sim_counter(sim->broker, COUNTER_stall), STALL_NONE);
    assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_NONE);
    release_and_finish(sim);

    sim = held(SIM_RECEIVER, HOLD_OUTPUT, "");
    assert_int_equal(sim_counter(sim->receiver, COUNTER_stall), STALL_OUTPUT);
    sim->broker->holds = HOLD_ALL; /* so that nothing but the output moves */
    sim->receiver->holds = HOLD_NOTHING;
    while (sim_counter(sim->receiver, COUNTER_bytes_delivered) == 0)
        sim_run_steps(sim, 1);
    assert_int_equal(sim_counter(sim->receiver, COUNTER_stall), STALL_NONE);
    sim->broker->holds = HOLD_NOTHING;
    release_and_finish(sim);
}

static void the_sender_waits_for_the_sync_whatever_the_ack_timing(void **state)
{
    struct sim *sim = held(SIM_BROKER, HOLD_SYNCS,
                           "broker.ack_timing=ack_on_receive pipeline.total_data_bytes=99");
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), 99);
    assert_false(sim->sender->is_done);
    release_and_finish(sim);
}

static void only_some_strategies_deliver_before_the_sync(void **state)
{
    static const struct {
        const char *settings;
        uint64_t delivered;
    } cases[] = {
        { "broker.forward_strategy=forward_immediate", WINDOW * BATCH },
        { PASSTHROUGH, WINDOW * BATCH },
        { "broker.forward_strategy=reuse_after_persist", 0 },
        { "broker.forward_strategy=reload_from_file", 0 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sim *sim = held(SIM_BROKER, HOLD_SYNCS, cases[i].settings);
        assert_int_equal(sim->receiver->output_bytes, cases[i].delivered);
        release_and_finish(sim);
    }
}

static void only_passthrough_delivers_before_the_broker_has_pulled(void **state)
{
    struct sim *sim = held(SIM_BROKER, HOLD_PULLS, PASSTHROUGH "broker.ack_timing=ack_on_receive");
    assert_int_equal(sim->receiver->output_bytes, WINDOW * BATCH);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), 0);
    release_and_finish(sim);

    sim = held(SIM_BROKER, HOLD_PULLS, "broker.forward_strategy=forward_immediate");
    assert_int_equal(sim->receiver->output_bytes, 0);
    assert_int_equal(sim_counter(sim->broker, COUNTER_stall), STALL_NETWORK);
    release_and_finish(sim);
}

static void only_the_passthrough_ack_waits_for_a_receiver(void **state)
{
    struct sim *sim = held(SIM_RECEIVER, HOLD_PULLS, PASSTHROUGH);
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_durable), WINDOW * BATCH);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), 0);
    release_and_finish(sim);

    sim = held(SIM_RECEIVER, HOLD_PULLS, "receiver.lag=block pipeline.total_data_bytes=2MB");
    assert_true(sim_counter(sim->sender, COUNTER_bytes_sent) > WINDOW * BATCH);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged),
                     sim_counter(sim->sender, COUNTER_bytes_sent));
    release_and_finish(sim);
}

static void no_payload_reaches_the_broker_in_passthrough_without_persist(void **state)
{
    struct sim *sim = finished(NO_PERSIST);
    assert_int_equal(sim->broker->pulled_bytes, 0);
    assert_in_range(sim->broker->message_bytes_in, 1, 9999); /* less than one message */
    assert_int_equal(sim->broker->exposures.peak, 0);
    assert_true(list_is_empty(&sim->disk->files));
    assert_int_equal(sim->receiver->pulled_bytes, TOTAL);
    sim_destroy(sim);

    sim = finished(PASSTHROUGH);
    assert_int_equal(sim->broker->pulled_bytes, TOTAL);
    assert_int_equal(sim_counter(sim->broker, COUNTER_registrations), 0);
    sim_destroy(sim);
}

static void passthrough_waits_for_its_receivers(void **state)
{
    struct sim *sim = held(SIM_BROKER, HOLD_NOTHING, NO_PERSIST "broker.passthrough_receivers=2");
    struct sim_node *first = sim->receiver;
    assert_int_equal(sim_counter(sim->sender, COUNTER_batches_sent), 0);
    assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_NO_RECEIVERS);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=second"), 0);
    sim_expect_exit(first, 0);
    release_and_finish(sim);
}

static void a_passthrough_latecomer_reads_the_log_or_is_refused(void **state)
{
    for (int persists = 0; persists <= 1; persists++) {
        struct sim *sim = held(SIM_RECEIVER, HOLD_OUTPUT, persists ? PASSTHROUGH : NO_PERSIST);
        struct sim_node *first = sim->receiver;
        first->holds = HOLD_NOTHING;
        while (sim_counter(sim->sender, COUNTER_bytes_acknowledged) == 0)
            sim_run_for(sim, 10 * MICROSECOND);
        first->holds = HOLD_OUTPUT;
        struct sim_node *late = sim_start(sim, SIM_RECEIVER, "receiver.name=late");
        sim_run_for(sim, SECOND);
        first->holds = HOLD_NOTHING;
        sim_expect_exit(late, persists ? 0 : 1);
        sim_expect_exit(first, 0);
        sim_expect_exit(sim->sender, 0);
        if (persists)
            assert_true(sim_counter(sim->broker, COUNTER_bytes_reloaded) >= BATCH);
        else
            check_contains(sim_messages(), "keeps nothing for a latecomer");
        sim_destroy(sim);
    }
}

static void reload_from_file_reads_every_byte_back(void **state)
{
    struct sim *sim = finished("broker.forward_strategy=reload_from_file");
    assert_true(sim->disk->bytes_read >= TOTAL);
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_reloaded), TOTAL);
    sim_destroy(sim);

    sim = finished("broker.forward_strategy=reuse_after_persist");
    assert_int_equal(sim->disk->bytes_read, 0);
    sim_destroy(sim);
}

static void each_transfer_mode_moves_payload_its_own_way(void **state)
{
    static const struct {
        uint64_t pulled;
        uint64_t registrations;
    } expected[] = {
        [MODE_RPC_INLINE] = { 0, 0 },
        [MODE_RDMA_DIRECT] = { TOTAL, 16 },
        [MODE_RDMA_REGISTERED] = { TOTAL, 1 },
    };
    for (unsigned first = 0; first < MODE_COUNT; first++) {
        char settings[128];
        unsigned second = (first + 1) % MODE_COUNT;
        struct sim *sim = finished(
            text_format(settings, sizeof(settings),
                        "sender_to_broker.transfer_mode=%s broker_to_receiver.transfer_mode=%s",
                        transfer_mode_names[first], transfer_mode_names[second]));
        assert_int_equal(sim->broker->pulled_bytes, expected[first].pulled);
        assert_int_equal(sim_counter(sim->sender, COUNTER_registrations),
                         expected[first].registrations);
        assert_int_equal(sim->receiver->pulled_bytes, expected[second].pulled);
        /* The broker's pool has one region for the sender's window, and one for the receiver's. */
        assert_int_equal(sim_counter(sim->broker, COUNTER_registrations),
                         expected[second].registrations + (second == MODE_RDMA_REGISTERED));
        assert_true(sim->sender->exposures.peak <= WINDOW);
        sim_destroy(sim);
    }
}

/* The input's last batch is a short one. */
static void auto_inlines_only_small_batches_and_none_in_passthrough(void **state)
{
    static const struct {
        const char *settings;
        uint64_t pulled;
    } cases[] = {
        { "pipeline.total_data_bytes=80001", 80000 },
        { "pipeline.total_data_bytes=8192", 0 },
        { "pipeline.total_data_bytes=8193", 8193 },
        { "pipeline.total_data_bytes=100 sender_to_broker.transfer_mode=rdma_registered", 100 },
        { "pipeline.total_data_bytes=100 broker.forward_strategy=passthrough", 100 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sim *sim = finished(cases[i].settings);
        assert_int_equal(sim->broker->pulled_bytes, cases[i].pulled);
        assert_int_equal(sim->receiver->pulled_bytes, cases[i].pulled);
        assert_int_equal(sim_counter(sim->sender, COUNTER_batches_inlined), i < 2);
        sim_destroy(sim);
    }
}

static void auto_pulls_a_batch_of_4_kib_that_is_not_alone(void **state)
{
    static const char settings[] = "pipeline.total_data_bytes=256KiB "
                                   "sender_to_broker.messages_per_batch=1 sender_to_broker.";
    static const struct {
        const char *more;
        bool are_all_inline;
    } cases[] = {
        { "message_size=4KiB sender_to_broker.max_concurrent_batches=1", true },
        { "message_size=4KiB sender_to_broker.max_concurrent_batches=16", false },
        { "message_size=2KiB sender_to_broker.max_concurrent_batches=16", true },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        text_format(text, sizeof(text), "%s%s", settings, cases[i].more);
        struct sim *sim = finished(text);
        assert_int_equal(sim->broker->pulled_bytes == 0, cases[i].are_all_inline);
        sim_destroy(sim);
    }
}

static void only_a_sender_of_small_lone_batches_gets_the_fast_writes(void **state)
{
    struct sim *sim = finished("sender_to_broker.messages_per_batch=1 broker.segment_size=4MiB "
                               "sender_to_broker.max_concurrent_batches=1");
    assert_int_equal(sim->disk->durable_write_count, sim->disk->write_count - 1);
    assert_int_equal(sim_counter(sim->broker, COUNTER_syncs), sim->disk->write_count);
    assert_true(sim->disk->zeros_count > 0);
    sim_destroy(sim);
    sim = finished("sender_to_broker.messages_per_batch=10 broker.segment_size=4MiB");
    assert_int_equal(sim->disk->zeros_count + sim->disk->durable_write_count, 0);
    sim_destroy(sim);
}

static void each_limit_is_reached_and_never_passed(void **state)
{
    static const uint64_t limits[] = { 1, 5, 32, 64 };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        uint64_t limit = limits[i];
        struct sim *sim =
            sim_create(limit,
                       "pipeline.total_data_bytes=12MB broker.segment_size=8MiB "
                       "sender_to_broker.max_concurrent_batches=64 "
                       "broker.concurrent_rdma_pulls=%" PRIu64 " broker.concurrent_writes=%" PRIu64
                       " receiver.concurrent_rdma_pulls=%" PRIu64,
                       limit, limit, limit);
        sim_start_pipeline(sim);
        sim->broker->holds = HOLD_WRITES;
        sim->receiver->holds = HOLD_PULLS;
        sim_run_for(sim, SECOND);
        sim->broker->holds = HOLD_PULLS;
        sim_run_for(sim, SECOND);
        sim->broker->holds = sim->receiver->holds = HOLD_NOTHING;
        sim_finish_pipeline(sim);
        assert_int_equal(sim->broker->pulls.peak, limit);
        assert_int_equal(sim->receiver->pulls.peak, limit);
        assert_int_equal(sim->disk->writes.peak, limit);
        sim_destroy(sim);

        sim = sim_create(
            limit,
            "pipeline.total_data_bytes=8MB sender_to_broker.max_concurrent_batches=%" PRIu64
            " broker_to_receiver.max_concurrent_batches=%" PRIu64,
            limit, limit + 1);
        sim_start_pipeline(sim);
        sim->broker->holds = sim->receiver->holds = HOLD_PULLS;
        sim_run_for(sim, SECOND);
        sim->broker->holds = HOLD_NOTHING;
        sim_run_for(sim, SECOND);
        sim->receiver->holds = HOLD_NOTHING;
        sim_finish_pipeline(sim);
        assert_int_equal(sim->sender->window.peak, limit);
        assert_int_equal(sim->broker->window.peak, limit + 1);
        sim_destroy(sim);
    }
}

static void auto_keeps_as_many_bytes_of_pulls_in_flight_whatever_the_batch(void **state)
{
    static const uint64_t cases[][2] = { { MIB, 8 }, { 64 * KIB, 32 }, { KIB, PULLS_MAX } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char settings[256];
        struct sim *sim = held(SIM_BROKER, HOLD_PULLS,
                               text_format(settings, sizeof(settings),
                                           "pipeline.total_data_bytes=5MB broker.segment_size=8MiB "
                                           "broker_to_receiver.max_concurrent_batches=2 "
                                           "sender_to_broker.max_concurrent_batches=200 "
                                           "sender_to_broker.transfer_mode=rdma_registered "
                                           "sender_to_broker.message_size=%" PRIu64,
                                           cases[i][0]));
        assert_int_equal(sim->broker->pulls.peak, cases[i][1]);
        release_and_finish(sim);
    }
}

static void a_large_batch_is_logged_and_forwarded_from_where_it_landed(void **state)
{
    /* The sender's link never finishes closing, so the pool stays exposed to it. */
    struct sim *sim = held(
        SIM_BROKER, HOLD_DRAINS,
        "receiver.lag=block sender_to_broker.message_size=10KiB pipeline.total_data_bytes=600KiB");
    assert_int_equal(sim->disk->bytes_in_place, 600 * KIB);
    assert_int_equal(sim->receiver->pulled_in_place, 600 * KIB);
    release_and_finish(sim);
}

static void two_channels_deliver_in_order_though_pulls_do_not_complete_so(void **state)
{
    struct sim *sim = finished("sender_to_broker.channels=2");
    assert_int_equal(sim->broker->pulling_channels, 2);
    assert_int_equal(sim->receiver->pulling_channels, 2);
    assert_true(sim->broker->reordered_pulls > 0 && sim->receiver->reordered_pulls > 0);
    sim_destroy(sim);

    sim = finished("broker_to_receiver.channels=3");
    assert_int_equal(sim->broker->pulling_channels, 1);
    assert_int_equal(sim->receiver->pulling_channels, 3);
    sim_destroy(sim);
}

static void hop_2_splits_and_gathers_whole_messages(void **state)
{
    struct sim *sim = finished("broker_to_receiver.messages_per_batch=2");
    assert_int_equal(sim_counter(sim->sender, COUNTER_batches_sent), 16);
    assert_int_equal(sim_counter(sim->receiver, COUNTER_batches_received), 31);
    sim_destroy(sim);

    sim = finished("broker_to_receiver.message_size=1"); /* raised to fit one message */
    assert_int_equal(sim_counter(sim->receiver, COUNTER_batches_received), 61);
    sim_destroy(sim);

    /* While the one batch of its window is stuck, all the rest gathers for the next. */
    sim = held(SIM_RECEIVER, HOLD_OUTPUT,
               "broker_to_receiver.message_size=1MB broker_to_receiver.max_concurrent_batches=1");
    assert_int_equal(sim_counter(sim->receiver, COUNTER_batches_received),
                     1); /* a short one, not a wait */
    sim->receiver->holds = HOLD_NOTHING;
    sim_finish_pipeline(sim);
    assert_int_equal(sim_counter(sim->receiver, COUNTER_batches_received), 2);
    assert_int_equal(sim_counter(sim->receiver, COUNTER_messages_received), 61);
    sim_destroy(sim);
}

static void block_holds_the_sender_back(void **state)
{
    static const char *const strategies[] = { "reuse_after_persist", "reload_from_file" };
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        char settings[128];
        struct sim *sim = held(SIM_RECEIVER, HOLD_OUTPUT,
                               text_format(settings, sizeof(settings),
                                           "receiver.lag=block pipeline.total_data_bytes=4MB "
                                           "broker.forward_strategy=%s",
                                           strategies[i]));
        sim_run_for(sim, 60 * SECOND); /* back-pressure is never a timeout */
        assert_in_range(sim_counter(sim->sender, COUNTER_bytes_sent), WINDOW * BATCH,
                        (3 * WINDOW + 1) * BATCH);
        assert_int_equal(sim_counter(sim->sender, COUNTER_stall), STALL_RECEIVER);
        assert_int_equal(sim_counter(sim->receiver, COUNTER_stall), STALL_OUTPUT);
        check_contains(sim_messages(), "held back by a slow receiver");
        release_and_finish(sim);
    }
}

static void catch_up_reads_the_log_and_rejoins(void **state)
{
    struct sim *sim = sim_create(1, "receiver.lag=catch_up pipeline.total_data_bytes=8MB");
    sim_start_pipeline(sim);
    sim->receiver->holds = HOLD_OUTPUT;
    while (sim_counter(sim->broker, COUNTER_bytes_durable) < 2 * MIB)
        sim_run_for(sim, MILLISECOND);
    sim->sender->holds = HOLD_INPUT;
    sim->receiver->holds = HOLD_NOTHING;
    sim_run_for(sim, SECOND);
    uint64_t reloaded = sim_counter(sim->broker, COUNTER_bytes_reloaded);
    uint64_t delivered = sim->receiver->output_bytes;
    assert_true(reloaded > MIB);
    assert_int_equal(delivered, sim_counter(sim->sender, COUNTER_bytes_sent));

    sim->sender->holds = HOLD_NOTHING; /* one window's worth */
    sim_run_for(sim, 500 * MICROSECOND);
    sim->sender->holds = HOLD_INPUT;
    sim_run_for(sim, SECOND);
    assert_true(sim->receiver->output_bytes > delivered);
    assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_reloaded), reloaded);
    sim->sender->holds = HOLD_NOTHING;
    release_and_finish(sim);
}

/* Something more becomes durable during every read, so the log alone would never catch up. */
static void catch_up_rejoins_a_stream_that_never_pauses(void **state)
{
    struct sim *sim =
        sim_create(1, "pipeline.total_data_bytes=24MB broker_to_receiver.max_concurrent_batches=32 "
                      "receiver.concurrent_rdma_pulls=64 broker.segment_size=2MiB "
                      "sender_to_broker.max_concurrent_batches=3");
    sim->disk->read_delay_ns = 2 * MILLISECOND;
    sim_start_pipeline(sim);
    sim->receiver->holds = HOLD_OUTPUT;
    while (sim_counter(sim->broker, COUNTER_bytes_durable) < 5 * MIB)
        sim_run_for(sim, MILLISECOND);
    sim->receiver->holds = HOLD_NOTHING;
    sim_finish_pipeline(sim);
    assert_in_range(sim_counter(sim->broker, COUNTER_bytes_reloaded), 2 * MIB, 8 * MIB);
    sim_destroy(sim);
}

static void small_batches_share_a_write_and_writes_share_a_sync(void **state)
{
    struct sim *sim =
        finished("sender_to_broker.message_size=100 sender_to_broker.max_concurrent_batches=64 "
                 "broker.concurrent_writes=2 broker.concurrent_rdma_pulls=64");
    assert_true(sim->disk->write_count < sim_counter(sim->sender, COUNTER_batches_sent) / 4);
    sim_destroy(sim);

    sim = held(SIM_BROKER, HOLD_SYNCS, "broker.segment_size=1MiB pipeline.total_data_bytes=320000");
    assert_int_equal(sim->disk->write_count, WINDOW); /* they went on beside the sync */
    sim->broker->holds = HOLD_NOTHING;
    sim_finish_pipeline(sim);
    assert_int_equal(sim->disk->sync_count, 2); /* the held one, and one for all the rest */
    sim_destroy(sim);
}

static void segment_size_sets_how_many_files_there_are(void **state)
{
    struct sim *sim = finished("broker.segment_size=128KiB");
    assert_true(sim->disk->segments_made >= 8);
    sim_destroy(sim);
    sim = finished("broker.segment_size=8MiB");
    assert_int_equal(sim->disk->segments_made, 1);
    sim_destroy(sim);
}

static void a_stream_beyond_the_memory_limit_is_refused_with_the_numbers(void **state)
{
    struct sim *sim = sim_create(1, "broker.memory_limit=8MiB");
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, "sender_to_broker.message_size=16MiB"), 1);
    check_contains(sim_messages(),
                   "needs 18.3 MiB of the broker's memory, which is only 8 MiB in all");
    sim_start(sim, SIM_SENDER, "");
    release_and_finish(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_ack_on_receive_acknowledges_before_the_sync),
        cmocka_unit_test(a_stall_is_over_as_soon_as_a_byte_moves),
        cmocka_unit_test(the_sender_waits_for_the_sync_whatever_the_ack_timing),
        cmocka_unit_test(only_some_strategies_deliver_before_the_sync),
        cmocka_unit_test(only_passthrough_delivers_before_the_broker_has_pulled),
        cmocka_unit_test(only_the_passthrough_ack_waits_for_a_receiver),
        cmocka_unit_test(no_payload_reaches_the_broker_in_passthrough_without_persist),
        cmocka_unit_test(passthrough_waits_for_its_receivers),
        cmocka_unit_test(a_passthrough_latecomer_reads_the_log_or_is_refused),
        cmocka_unit_test(reload_from_file_reads_every_byte_back),
        cmocka_unit_test(each_transfer_mode_moves_payload_its_own_way),
        cmocka_unit_test(auto_inlines_only_small_batches_and_none_in_passthrough),
        cmocka_unit_test(auto_pulls_a_batch_of_4_kib_that_is_not_alone),
        cmocka_unit_test(only_a_sender_of_small_lone_batches_gets_the_fast_writes),
        cmocka_unit_test(each_limit_is_reached_and_never_passed),
        cmocka_unit_test(auto_keeps_as_many_bytes_of_pulls_in_flight_whatever_the_batch),
        cmocka_unit_test(a_large_batch_is_logged_and_forwarded_from_where_it_landed),
        cmocka_unit_test(two_channels_deliver_in_order_though_pulls_do_not_complete_so),
        cmocka_unit_test(hop_2_splits_and_gathers_whole_messages),
        cmocka_unit_test(block_holds_the_sender_back),
        cmocka_unit_test(catch_up_reads_the_log_and_rejoins),
        cmocka_unit_test(catch_up_rejoins_a_stream_that_never_pauses),
        cmocka_unit_test(small_batches_share_a_write_and_writes_share_a_sync),
        cmocka_unit_test(segment_size_sets_how_many_files_there_are),
        cmocka_unit_test(a_stream_beyond_the_memory_limit_is_refused_with_the_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
