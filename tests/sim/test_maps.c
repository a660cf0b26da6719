/* Brokers and receivers that map the sender's pool, and what keeps that safe. */
#include "sim/stories.h"

#define BATCH (32 * KIB)
#define TOTAL (100 * BATCH)

static struct sim *create(uint64_t seed, const char *settings)
{
    struct sim *sim = sim_create(seed,
                                 "sender_to_broker.message_size=8KiB pipeline.peer_timeout=2s "
                                 "pipeline.total_data_bytes=%" PRIu64 " %s",
                                 TOTAL, settings);
    sim_allow_maps(true);
    sim->after_step = sim_check_promises;
    return sim;
}

static uint64_t mapped_by(const struct sim_node *node)
{
    return sim_counter(node, COUNTER_bytes_mapped);
}

static void a_batch_is_mapped_only_where_the_promises_hold(void **state)
{
    static const struct {
        const char *settings;
        bool by_broker, by_receiver;
    } cases[] = {
        { "", true, true },
        { "sender_to_broker.message_size=8191", true, true },
        { "sender_to_broker.transfer_mode=rdma_direct "
          "broker_to_receiver.transfer_mode=rdma_registered",
          true, true },
        { "broker.forward_strategy=passthrough", true, true },
        { "broker.forward_strategy=passthrough broker.passthrough_persist=false", false, true },
        { "broker.forward_strategy=reload_from_file", true, false },
        { "broker_to_receiver.transfer_mode=rdma_direct", true, false },
        { "broker_to_receiver.transfer_mode=rpc_inline", true, false },
        { "broker.forward_strategy=forward_immediate", false, false },
        { "broker.ack_timing=ack_on_receive", false, false },
        { "sender_to_broker.transfer_mode=rpc_inline", false, false },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sim *sim = create(i, cases[i].settings);
        sim_start_pipeline(sim);
        sim_finish_pipeline(sim);
        if ((mapped_by(sim->broker) > 0) != cases[i].by_broker ||
            (mapped_by(sim->receiver) > 0) != cases[i].by_receiver)
            sim_fail(sim, "with \"%s\" the wrong daemons map", cases[i].settings);
        sim_destroy(sim);
    }
}

/* Its output has yet to take batches that it has mapped. */
static struct sim_node *start_stuck_receiver(struct sim *sim, const char *settings)
{
    struct sim_node *receiver = sim_start(sim, SIM_RECEIVER, settings);
    receiver->holds = HOLD_OUTPUT;
    sim_run_for(sim, 100 * MILLISECOND);
    return receiver;
}

static void a_reader_that_is_given_up_on_keeps_its_bytes(void **state)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct sim *sim = create(seed, seed % 2 == 0 ? "" : "broker.forward_strategy=passthrough");
        sim_start(sim, SIM_BROKER, "");
        start_stuck_receiver(sim, "receiver.lag=block pipeline.verify_checksums=false");
        sim_start(sim, SIM_SENDER, "");
        sim_run_for(sim, 100 * MILLISECOND);
        assert_true(mapped_by(sim->receiver) > 0);
        sim->receiver->holds = HOLD_ALL;
        if (seed >= 4) {
            sim_crash(sim->broker, seed >= 6 ? CRASH_POWER_CUT : CRASH_KILL);
            sim_start(sim, SIM_BROKER, "broker.forward_strategy=reuse_after_persist");
        }
        sim_expect_exit(sim->sender, 0);
        sim->receiver->holds = HOLD_NOTHING;
        sim_expect_exit(sim->receiver, 0); /* which compares each byte */
        sim_destroy(sim);
    }
}

/* Each attaches later, and so keeps other buffers, until the reserve is spent. */
static void no_number_of_stuck_readers_holds_the_sender_back(void **state)
{
    struct sim *sim = create(1, "sender.rate=3MiB/s sender_to_broker.max_concurrent_batches=2");
    struct sim_node *receivers[8];
    char settings[64];
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "");
    for (size_t i = 0; i < COUNT_OF(receivers); i++)
        receivers[i] =
            start_stuck_receiver(sim, text_format(settings, sizeof(settings),
                                                  "receiver.name=r%zu receiver.from=end", i));
    sim_expect_exit(sim->sender, 0);
    assert_true(mapped_by(receivers[0]) + mapped_by(receivers[1]) > 0);
    assert_int_equal(mapped_by(receivers[COUNT_OF(receivers) - 1]), 0);
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        receivers[i]->holds = HOLD_NOTHING;
        sim_expect_exit(receivers[i], 0);
    }
    sim_destroy(sim);
}

static void bytes_that_change_before_their_write_are_never_called_durable(void **state)
{
    unsigned count = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct sim *sim = create(seed, seed % 2 == 0 ? "" : "pipeline.verify_checksums=false");
        sim_start_pipeline(sim);
        struct sim_node *other_receiver = sim_start(sim, SIM_RECEIVER, "pipeline.stream=other");
        struct sim_node *other_sender = sim_start(sim, SIM_SENDER, "pipeline.stream=other");
        struct sim_node *receiver = &sim->nodes[1];
        struct sim_node *sender = &sim->nodes[2];
        while (sim_counter(sender, COUNTER_bytes_acknowledged) < seed * BATCH + 1)
            sim_run_steps(sim, 1);
        sim->broker->holds = HOLD_WRITES;
        uint64_t offset = sim_counter(sender, COUNTER_bytes_sent);
        sim_run_for(sim, 10 * MILLISECOND);
        if (sim_counter(sender, COUNTER_bytes_sent) == offset) {
            sim->broker->holds = HOLD_NOTHING;
            sim_destroy(sim);
            continue;
        }
        sim_flip_exposed(sender, offset);
        sim->broker->holds = HOLD_NOTHING;
        sim_run_until_done(sim, sender);
        /* Otherwise the broker had pulled that batch, and its own copy was sound. */
        if (sender->exit_status != 0) {
            count++;
            assert_true(sim_has_said(sender, "has changed in the sender's memory"));
            assert_in_range(sim_counter(sender, COUNTER_bytes_acknowledged), 1, offset);
            sender = sim_start(sim, SIM_SENDER, "");
        }
        sim_finish_stream(sender, receiver);
        sim_finish_stream(other_sender, other_receiver);
        assert_int_equal(sim_counter(other_sender, COUNTER_links_lost), 0);
        assert_null(strstr(sim_messages(), "damaged"));
        sim_stop(sim->broker);
        assert_int_equal(sim->broker->exit_status, 0);
        sim_destroy(sim);
    }
    assert_true(count >= 8);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_is_mapped_only_where_the_promises_hold),
        cmocka_unit_test(a_reader_that_is_given_up_on_keeps_its_bytes),
        cmocka_unit_test(no_number_of_stuck_readers_holds_the_sender_back),
        cmocka_unit_test(bytes_that_change_before_their_write_are_never_called_durable),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
