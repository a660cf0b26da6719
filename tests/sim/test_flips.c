/* A bit that flips in flight costs a link and no data. One that keeps flipping ends the client. */
#include "payload/generator.h"
#include "sim/stories.h"

#define PATIENT                                                                     \
    "pipeline.reconnect_timeout=forever sender_to_broker.max_concurrent_batches=2 " \
    "pipeline.total_data_bytes=200001"
/* In the message at position 12. */
#define ODD_OFFSET 123456

static struct flip {
    enum sim_traffic traffic;
    uint64_t countdown;
    uint64_t count;
} flip;

static void flip_once(struct sim_node *node, enum sim_traffic traffic, uint8_t *data, size_t bytes)
{
    if (traffic != flip.traffic || flip.countdown-- != 0)
        return;
    /* Most of what steers a link is near the front. */
    size_t range = sim_random(node->sim, 2) == 0 ? bytes : min_u64(bytes, 64);
    data[sim_random(node->sim, range)] ^= (uint8_t)(1 << sim_random(node->sim, 8));
    flip.count++;
}

static uint8_t *find_odd_byte(uint8_t *data, size_t bytes, uint64_t offset)
{
    uint8_t wanted[32];
    generator_fill(wanted, offset, sizeof(wanted));
    return memmem(data, bytes, wanted, sizeof(wanted));
}

static void flip_in_one_message(struct sim_node *node, enum sim_traffic traffic, uint8_t *data,
                                size_t bytes)
{
    uint8_t *odd = find_odd_byte(data, bytes, ODD_OFFSET);
    if (odd != NULL && flip.count < flip.countdown) {
        *odd ^= 4;
        flip.count++;
    }
}

static struct sim_node *node_in(struct sim *sim, enum sim_role role)
{
    return role == SIM_SENDER ? sim->sender : role == SIM_BROKER ? sim->broker : sim->receiver;
}

static uint64_t flipped_stories;

static void one_flip_anywhere(uint64_t seed)
{
    uint64_t strategy = seed % STRATEGY_COUNT;
    const char *mode = strategy < FIRST_PASSTHROUGH && seed / 5 % 3 == 0 ? "rpc_inline"
                       : seed / 5 % 3 == 1                               ? "rdma_direct"
                                                                         : "rdma_registered";
    struct sim *sim = sim_create(seed,
                                 PATIENT " sender.input=pipe %s sender_to_broker.transfer_mode=%s "
                                         "broker_to_receiver.transfer_mode=%s",
                                 strategy_settings[strategy], mode, mode);
    sim->has_key = sim_random(sim, 2) == 0;
    sim->rail_count = (unsigned)PICK(sim, 1, 1, 2);
    sim->after_step = sim_check_promises;
    sim_start(sim, SIM_BROKER, "pipeline.reconnect_timeout=30s");
    sim_start(sim, SIM_RECEIVER, "");
    sim_start(sim, SIM_SENDER, "");
    flip = (struct flip){ .traffic = (enum sim_traffic)PICK(sim, TRAFFIC_GREETING, TRAFFIC_PAYLOAD,
                                                            TRAFFIC_CONTROL, TRAFFIC_CONTROL,
                                                            TRAFFIC_CONTROL) };
    flip.countdown = sim_random(sim, flip.traffic == TRAFFIC_CONTROL ? 16 : 3);
    node_in(sim, (enum sim_role)sim_random(sim, 3))->garble = flip_once;
    sim_expect_exit(sim->receiver, 0);
    sim_run_until_done(sim, sim->sender);
    /* Without a log, the proof that all was delivered can leave with the receiver. */
    if (strategy != NO_LOG || strstr(sim_messages(), "without a log the stream cannot") == NULL)
        sim_finish_pipeline(sim);
    flipped_stories += flip.count;
    sim_destroy(sim);
}

static void one_flipped_bit_anywhere_costs_no_data(void **state)
{
    run_seeds(450, one_flip_anywhere);
    assert_true(flipped_stories > 150 || getenv("WEIR_SEEDS") != NULL);
}

static struct sim *flipping(unsigned strategy, enum sim_role victim, uint64_t times)
{
    struct sim *sim = sim_create(strategy, PATIENT " %s", strategy_settings[strategy]);
    sim_start_pipeline(sim);
    flip = (struct flip){ .countdown = times };
    node_in(sim, victim)->garble = flip_in_one_message;
    return sim;
}

static void a_message_gets_three_tries_on_either_hop(void **state)
{
    /* The last is a broker without a log, which pulls nothing. */
    for (unsigned way = 0; way < 2 * STRATEGY_COUNT - 1; way++) {
        enum sim_role victim = way % 2 == 0 ? SIM_RECEIVER : SIM_BROKER;
        struct sim *sim = flipping(way / 2, victim, 2);
        sim_finish_pipeline(sim);
        assert_in_range(sim_counter(node_in(sim, victim), COUNTER_checksum_errors), 1, 2);
        check_contains(sim_messages(), "the message at position 12 arrived with a wrong checksum");
        sim_destroy(sim);

        sim = flipping(way / 2, victim, UINT64_MAX);
        sim_expect_exit(victim == SIM_BROKER ? sim->sender : sim->receiver, 1);
        assert_int_equal(sim_counter(node_in(sim, victim), COUNTER_checksum_errors), 3);
        check_contains(sim_messages(), "3 times in the same place");
        sim_disk_survivor(sim); /* which checks that the log has none of it */
        sim_destroy(sim);
    }
}

static void flip_now_and_then(struct sim_node *node, enum sim_traffic traffic, uint8_t *data,
                              size_t bytes)
{
    uint8_t *odd = traffic == TRAFFIC_CONTROL
                       ? (++flip.countdown % 15 == 0 ? data + bytes / 2 : NULL)
                       : find_odd_byte(data, bytes, ODD_OFFSET + flip.count * 500000);
    if (traffic == flip.traffic && odd != NULL) {
        *odd ^= 1;
        flip.count++;
    }
}

static void flips_in_different_places_never_add_up(void **state)
{
    for (unsigned way = 0; way < 4; way++) {
        struct sim *sim = sim_create(way, PATIENT " pipeline.total_data_bytes=4MB");
        sim_start_pipeline(sim);
        struct sim_node *victim = way < 2 ? sim->broker : sim->receiver;
        flip = (struct flip){ .traffic = way % 2 == 0 ? TRAFFIC_PAYLOAD : TRAFFIC_CONTROL };
        victim->garble = flip_now_and_then;
        sim_finish_pipeline(sim);
        assert_true(sim_counter(victim, COUNTER_links_lost) > 3);
        sim_destroy(sim);
    }
}

static void flip_every_time(struct sim_node *node, enum sim_traffic traffic, uint8_t *data,
                            size_t bytes)
{
    if (traffic == TRAFFIC_CONTROL)
        data[bytes - 1] ^= 1;
}

static void control_messages_that_are_always_wrong_end_a_client(void **state)
{
    for (enum sim_role victim = SIM_SENDER; victim <= SIM_RECEIVER; victim++) {
        struct sim *sim = sim_create(1, PATIENT);
        sim_start_pipeline(sim);
        node_in(sim, victim)->garble = flip_every_time;
        sim_expect_exit(victim == SIM_RECEIVER ? sim->receiver : sim->sender, 1);
        check_contains(sim_messages(), "3 times in the same place");
        check_contains(sim_messages(), "a control message arrived with a wrong checksum");
        sim_destroy(sim);
    }
}

static void a_sender_whose_own_copy_changed_fails_at_the_first_mismatch(void **state)
{
    for (unsigned strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        struct sim *sim = sim_create(strategy, PATIENT " %s", strategy_settings[strategy]);
        sim_start_pipeline(sim);
        sim->broker->holds = sim->receiver->holds = HOLD_PULLS;
        sim_run_for(sim, SECOND);
        sim_flip_exposed(sim->sender, 12345);
        sim->broker->holds = sim->receiver->holds = HOLD_NOTHING;
        sim_expect_exit(sim->sender, 1);
        check_contains(sim_messages(), "position 1 has changed in the sender's memory");
        assert_in_range(sim_counter(sim->broker, COUNTER_checksum_errors), 0, 1);
        assert_in_range(sim_counter(sim->receiver, COUNTER_checksum_errors), 0, 1);
        sim_disk_survivor(sim);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_flipped_bit_anywhere_costs_no_data),
        cmocka_unit_test(a_message_gets_three_tries_on_either_hop),
        cmocka_unit_test(flips_in_different_places_never_add_up),
        cmocka_unit_test(control_messages_that_are_always_wrong_end_a_client),
        cmocka_unit_test(a_sender_whose_own_copy_changed_fails_at_the_first_mismatch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
