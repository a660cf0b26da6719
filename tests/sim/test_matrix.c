/* Every combination of the options delivers the input, whatever order things complete in. */
#include "sim/stories.h"

/* Takes the next digit of a number whose digits have different bases. */
static unsigned digit(uint64_t *number, size_t base)
{
    unsigned value = (unsigned)(*number % base);
    *number /= base;
    return value;
}

static void every_combination_delivers(void **state)
{
    static const unsigned hop2_batches[] = { 4, 3, 9 };
    unsigned ran = 0;
    for (uint64_t seed = 0;; seed++) {
        uint64_t rest = seed;
        unsigned strategy = digit(&rest, STRATEGY_COUNT);
        unsigned timing = digit(&rest, ACK_TIMING_COUNT);
        unsigned mode1 = digit(&rest, MODE_COUNT);
        unsigned mode2 = digit(&rest, MODE_COUNT);
        unsigned lag = digit(&rest, LAG_SKIP);
        unsigned verifies = digit(&rest, 2);
        unsigned batch = hop2_batches[digit(&rest, COUNT_OF(hop2_batches))];
        if (rest > 0)
            break;
        if (strategy >= FIRST_PASSTHROUGH && mode1 == MODE_RPC_INLINE)
            continue;
        struct sim *sim = sim_create(
            seed,
            "%s broker.ack_timing=%s sender_to_broker.transfer_mode=%s "
            "broker_to_receiver.transfer_mode=%s "
            "receiver.lag=%s pipeline.verify_checksums=%s broker_to_receiver.messages_per_batch=%u",
            strategy_settings[strategy], ack_timing_names[timing], transfer_mode_names[mode1],
            transfer_mode_names[mode2], lag_policy_names[lag], verifies ? "true" : "false", batch);
        sim_start_pipeline(sim);
        sim_finish_pipeline(sim);
        if (lag == LAG_BLOCK && strategy > 0)
            assert_int_equal(sim->disk->bytes_read, 0);
        sim_destroy(sim);
        ran++;
    }
    assert_int_equal(ran, 936);
}

static struct sim_node *start_random_receiver(struct sim *sim, uint64_t message_bytes,
                                              bool passes_through)
{
    char settings[512];
    text_format(settings, sizeof(settings), "receiver.name=r%u receiver.lag=%s", sim->node_count,
                lag_policy_names[sim_random(sim, LAG_SKIP)]);
    add_random_hop(sim, settings, sizeof(settings), "broker_to_receiver",
                   passes_through ? message_bytes : PICK(sim, 1, message_bytes, 30000), true);
    return sim_start(sim, SIM_RECEIVER, settings);
}

/* Parts of the system stop and go at random, so receivers fall behind, read the log and rejoin. */
static void stutter(struct sim *sim)
{
    for (unsigned round = 0; round < 12; round++) {
        for (unsigned i = 0; i < sim->node_count; i++)
            sim->nodes[i].holds = sim_random(sim, 3) == 0 ? 1U << sim_random(sim, 6) : HOLD_NOTHING;
        sim_run_for(sim, sim_random(sim, 4 * MILLISECOND));
    }
    for (unsigned i = 0; i < sim->node_count; i++)
        sim->nodes[i].holds = HOLD_NOTHING;
}

static void run_random_story(uint64_t seed)
{
    unsigned strategy = (unsigned)(seed % STRATEGY_COUNT);
    bool passes_through = strategy >= FIRST_PASSTHROUGH;
    struct sim *sim = sim_create(seed, "%s", strategy_settings[strategy]);
    uint64_t message_bytes = PICK(sim, 1, 13, 4096, 4097, 70001);
    uint64_t total =
        sim_random(sim, message_bytes < 100 ? 3000 * message_bytes / 4 : 60 * message_bytes);
    uint64_t pulls = PICK(sim, 1, 3, 32);
    uint64_t writes = PICK(sim, 1, 3, 32);
    text_append(sim->settings, sizeof(sim->settings),
                " pipeline.total_data_bytes=%" PRIu64
                " broker.ack_timing=%s broker.concurrent_rdma_pulls=%" PRIu64
                " broker.concurrent_writes=%" PRIu64 " broker.passthrough_receivers=2",
                total, ack_timing_names[sim_random(sim, ACK_TIMING_COUNT)], pulls, writes);
    add_random_hop(sim, sim->settings, sizeof(sim->settings), "sender_to_broker", message_bytes,
                   !passes_through);
    sim_start(sim, SIM_SENDER, sim_random(sim, 2) == 0 ? "sender.input=pipe" : "");
    struct sim_node *first = start_random_receiver(sim, message_bytes, passes_through);
    sim_start(sim, SIM_BROKER, "");
    struct sim_node *second = start_random_receiver(sim, message_bytes, passes_through);
    stutter(sim);
    if (conf_persists(&sim->broker->conf.broker))
        start_random_receiver(sim, message_bytes, passes_through);
    stutter(sim);
    sim_finish_pipeline(sim);
    sim_expect_exit(first, 0);
    sim_expect_exit(second, 0);
    sim_destroy(sim);
}

static void random_shapes_and_latecomers_deliver(void **state)
{
    run_seeds(400, run_random_story);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_delivers),
        cmocka_unit_test(random_shapes_and_latecomers_deliver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
