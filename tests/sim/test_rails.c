/* Links over several rails: how they share the pulls, and what the loss of one costs. */
#include "sim/stories.h"
#include "stats/view.h"

#define TOTAL (24 * MIB)
#define LONG_STREAM "pipeline.total_data_bytes=24MiB sender_to_broker.message_size=64KiB "
#define NS_PER_KIB (20 * MICROSECOND)

static struct sim *start(unsigned rail_count, const char *strategy, const char *settings)
{
    struct sim *sim =
        sim_create(1, "pipeline.peer_timeout=200ms receiver.lag=block %s %s", strategy, settings);
    sim->rail_count = rail_count;
    sim->has_key = true;
    sim_start_pipeline(sim);
    return sim;
}

static uint64_t time_to_carry(unsigned rail_count, uint64_t second_ns_per_kib)
{
    struct sim *sim = start(rail_count, strategy_settings[NO_LOG], LONG_STREAM);
    sim->rails[0].ns_per_kib = NS_PER_KIB;
    sim->rails[1].ns_per_kib = second_ns_per_kib;
    sim_finish_pipeline(sim);
    uint64_t ns = sim_counter(sim->sender, COUNTER_finished_at_ns) -
                  sim_counter(sim->sender, COUNTER_started_at_ns);
    assert_int_equal(sim->rails[0].pulled_bytes + sim->rails[1].pulled_bytes, TOTAL);
    sim_destroy(sim);
    return ns;
}

static void rails_add_up_and_a_slow_one_does_not_set_the_pace(void **state)
{
    uint64_t alone_ns = time_to_carry(1, 0);
    assert_in_range(time_to_carry(2, NS_PER_KIB), 0, alone_ns * 52 / 100);
    assert_in_range(time_to_carry(2, 3 * NS_PER_KIB), 0, alone_ns * 80 / 100);
    assert_in_range(time_to_carry(2, 30 * NS_PER_KIB), 0, alone_ns * 110 / 100);
}

struct figures {
    uint64_t bytes_in;
    uint64_t bytes_out;
    uint64_t errors;
};

static struct figures rail_of(const struct sim_node *node, const char *address)
{
    const struct stats_traffic *traffic = &stats_file(node->stats)->traffic;
    struct traffic sum = { 0 };
    for (uint32_t i = 0; i < traffic_rail_count(traffic); i++)
        if (strcmp(traffic->rails[i].address, address) == 0)
            traffic_sum_rail(traffic, i, &sum);
    return (struct figures){ sum.bytes_in, sum.bytes_out, sum.errors };
}

static uint32_t channels_of(const struct sim_node *node)
{
    return traffic_channel_count(&stats_file(node->stats)->traffic);
}

static void channels_are_dealt_out_and_counted_at_both_ends(void **state)
{
    struct sim *sim =
        start(3, "", "broker_to_receiver.channels=7 sender_to_broker.max_concurrent_batches=32");
    sim_finish_pipeline(sim);
    assert_int_equal(channels_of(sim->sender), 3);
    assert_int_equal(channels_of(sim->receiver), 7);
    assert_int_equal(channels_of(sim->broker), 10);
    uint64_t sent = 0;
    for (unsigned i = 0; i < 3; i++) {
        char address[16];
        text_format(address, sizeof(address), "127.0.0.%u", i + 1);
        struct figures sender = rail_of(sim->sender, address);
        struct figures receiver = rail_of(sim->receiver, address);
        /* What is beyond the payload is control messages. */
        assert_in_range(sender.bytes_out + receiver.bytes_in, sim->rails[i].pulled_bytes,
                        sim->rails[i].pulled_bytes + 8 * KIB);
        assert_true(sim->rails[i].pulled_bytes > 0);
        assert_int_equal(sender.errors + receiver.errors, 0);
        sent += sender.bytes_out;
    }
    assert_in_range(sent, 600001, 600001 + 8 * KIB);
    sim_destroy(sim);

    sim = start(3, "", "sender_to_broker.channels=2");
    sim_finish_pipeline(sim);
    assert_int_equal(sim->rails[2].pulled_bytes, 0);
    sim_destroy(sim);
}

static void run_until_pulled(struct sim *sim, unsigned rail, uint64_t bytes)
{
    for (uint64_t until = sim->rails[rail].pulled_bytes + bytes;
         sim->rails[rail].pulled_bytes < until;) {
        assert_false(sim->sender->is_done);
        sim_run_steps(sim, 1);
    }
}

static void lose_a_rail_for_a_while(unsigned strategy, unsigned lost, const char *mode)
{
    char settings[256];
    struct sim *sim = start(2, strategy_settings[strategy],
                            text_format(settings, sizeof(settings),
                                        "pipeline.total_data_bytes=3MB sender.input=pipe "
                                        "sender_to_broker.transfer_mode=%s",
                                        mode));
    sim->rails[0].ns_per_kib = sim->rails[1].ns_per_kib = 50 * NS_PER_KIB;
    run_until_pulled(sim, lost, 100 * KIB);
    sim_cut_rail(sim, lost);
    run_until_pulled(sim, !lost, 700 * KIB);
    sim->rails[lost].is_down = false;
    run_until_pulled(sim, lost, 100 * KIB);
    sim_finish_pipeline(sim);
    assert_true(rail_of(sim->sender, lost == 0 ? "127.0.0.1" : "127.0.0.2").errors > 0);
    check_contains(sim_messages(), "is back");
    if (lost == 1) {
        assert_int_equal(sim_counter(sim->broker, COUNTER_links_lost), 0);
        assert_int_equal(rail_of(sim->sender, "127.0.0.1").errors, 0);
        check_contains(sim_messages(), "the rail to sim://127.0.0.2:7470 is down");
    }
    sim_destroy(sim);
}

static void a_rail_that_dies_costs_no_data_and_is_used_again(void **state)
{
    for (unsigned strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        for (unsigned lost = 0; lost < 2; lost++) {
            lose_a_rail_for_a_while(strategy, lost, "rdma_registered");
            lose_a_rail_for_a_while(strategy, lost, "rdma_direct");
        }
    }
}

static void expect_output_within(struct sim *sim, uint64_t bytes, uint64_t limit_ns)
{
    uint64_t since_ns = sim->now_ns;
    for (uint64_t until = sim->receiver->output_bytes + bytes; sim->receiver->output_bytes < until;)
        sim_run_steps(sim, 1);
    if (sim->now_ns - since_ns > limit_ns)
        sim_fail(sim, "the output has stood still for too long");
}

static void a_dead_rail_is_left_within_a_second(void **state)
{
    for (unsigned seed = 0; seed < 4 * STRATEGY_COUNT; seed++) {
        struct sim *sim =
            start(2, strategy_settings[seed / 4],
                  "pipeline.peer_timeout=10s pipeline.total_data_bytes=8MiB "
                  "sender_to_broker.transfer_mode=rdma_registered sender.rate=20MiB/s");
        sim->sender->holds = HOLD_INPUT;
        sim_run_for(sim, SECOND + 13 * MILLISECOND * seed);
        sim->sender->holds = HOLD_NOTHING;
        run_until_pulled(sim, seed % 2, 100 * KIB);
        sim_cut_rail(sim, seed % 2);
        expect_output_within(sim, 2 * MIB, SECOND + 100 * MILLISECOND); /* which they take */
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void a_dead_rail_does_not_keep_a_client_out(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.peer_timeout=10s");
    sim->rail_count = 2;
    sim_cut_rail(sim, 0);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_start(sim, SIM_SENDER, "");
    expect_output_within(sim, 1, SECOND);
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void a_pause_costs_no_rail(void **state)
{
    struct sim *sim = start(3, "", LONG_STREAM "pipeline.peer_timeout=10s sender.rate=10MiB/s");
    struct sim_node *const nodes[] = { sim->sender, sim->broker, sim->receiver };
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        run_until_pulled(sim, 0, 100 * KIB);
        nodes[i]->holds = HOLD_ALL;
        sim_run_for(sim, 5 * SECOND);
        nodes[i]->holds = HOLD_NOTHING;
    }
    sim_finish_pipeline(sim);
    assert_null(strstr(sim_messages(), "is down"));
    assert_int_equal(sim_counter(sim->broker, COUNTER_links_lost), 0);
    sim_destroy(sim);
}

static void a_rail_that_connects_and_carries_nothing_is_tried_ever_more_rarely(void **state)
{
    struct sim *sim = start(2, strategy_settings[NO_LOG], LONG_STREAM);
    sim->rails[0].ns_per_kib = 10 * NS_PER_KIB; /* five seconds in all */
    sim->rails[1].drops_payload = true;
    sim_finish_pipeline(sim);
    assert_in_range(sim->rails[1].dropped_count, 2, 3);
    sim_destroy(sim);
}

static void every_rail_is_tried_however_short_the_patience(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.reconnect_timeout=0 sender_to_broker.channels=1 "
                                    "sender_to_broker.transfer_mode=rdma_registered");
    sim->rail_count = 3;
    sim->rails[0].is_down = sim->rails[1].is_down = true;
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    assert_int_equal(sim->rails[2].pulled_bytes, 600001);

    sim_cut_rail(sim, 2);
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
    sim_destroy(sim);
}

static size_t spoil_proofs_on_rails(struct sim *sim, uint8_t *message, size_t bytes)
{
    if (message[0] == FRAME_PROOF && sim_counter(sim->broker, COUNTER_links) > 0)
        message[bytes - 1] ^= 1;
    return bytes;
}

static void a_rail_that_does_not_prove_the_key_gets_no_memory(void **state)
{
    struct sim *sim = sim_create(1, " ");
    sim->rail_count = 2;
    sim->has_key = true;
    sim->tamper = spoil_proofs_on_rails;
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    check_contains(sim_messages(), "did not prove the key");
    assert_int_equal(sim->sender->exposures.peak, 1);
    assert_int_equal(sim->rails[1].pulled_bytes, 0);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rails_add_up_and_a_slow_one_does_not_set_the_pace),
        cmocka_unit_test(channels_are_dealt_out_and_counted_at_both_ends),
        cmocka_unit_test(a_rail_that_dies_costs_no_data_and_is_used_again),
        cmocka_unit_test(a_dead_rail_is_left_within_a_second),
        cmocka_unit_test(a_dead_rail_does_not_keep_a_client_out),
        cmocka_unit_test(a_pause_costs_no_rail),
        cmocka_unit_test(a_rail_that_connects_and_carries_nothing_is_tried_ever_more_rarely),
        cmocka_unit_test(every_rail_is_tried_however_short_the_patience),
        cmocka_unit_test(a_rail_that_does_not_prove_the_key_gets_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
