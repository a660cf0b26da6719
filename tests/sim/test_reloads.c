/* A broker with several keys, and what a reload does to its links and its streams. */
#include "sim/stories.h"

#define TOTAL 4000000
#define SETTINGS "pipeline.total_data_bytes=4MB sender_to_broker.message_size=16KiB "

static const struct key first = { .is_set = true };
static const struct key second = { .is_set = true, .bytes = { 2 } };
static const struct key reading = { .is_set = true, .only_reads = true, .bytes = { 3 } };

static void give_keys(struct sim_node *node, struct key_set set)
{
    struct error err;
    check_ok(conf_set_keys(&node->conf, &set, &err), &err);
}

/* A client does not know what its key is worth. */
static struct sim_node *start_with(struct sim *sim, enum sim_role role, struct key key)
{
    struct sim_node *node = sim_start(sim, role, "");
    key.only_reads = false;
    give_keys(node, (struct key_set){ { key }, 1 });
    return node;
}

static struct sim *start_keyed(const char *strategy)
{
    struct sim *sim =
        sim_create(1, SETTINGS "sender_to_broker.channels=4 receiver.name=reader-a %s", strategy);
    sim->has_key = true;
    sim->rail_count = sim->servers->core_count = 2;
    give_keys(sim_start(sim, SIM_BROKER, ""), (struct key_set){ { first, second, reading }, 3 });
    return sim;
}

static void every_mix_of_keys_works_on_every_rail_and_strategy(void **state)
{
    const struct key *const keys[] = { &first, &second, &reading };
    for (unsigned strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        for (unsigned mix = 0; mix < 2 * COUNT_OF(keys); mix++) {
            struct sim *sim = start_keyed(strategy_settings[strategy]);
            start_with(sim, SIM_RECEIVER, *keys[mix / 2]);
            sim_run_for(sim, 100 * MILLISECOND);
            start_with(sim, SIM_SENDER, *keys[mix % 2]);
            sim_finish_pipeline(sim);
            assert_true(sim->rails[0].pulled_bytes > 0 && sim->rails[1].pulled_bytes > 0);
            assert_null(strstr(sim_messages(), "turned away"));
            sim_destroy(sim);
        }
    }
}

static void a_read_key_cannot_send(void **state)
{
    struct sim *sim = start_keyed("");
    sim_expect_exit(start_with(sim, SIM_SENDER, reading), 2);
    assert_true(sim_has_said(sim->sender, "this key can only read"));
    assert_false(sim_disk_survivor(sim).exists);
    sim_destroy(sim);
}

static struct link *link_at_broker(struct sim *sim, enum peer_role role)
{
    for (unsigned i = 0; i < sim->broker->core_count; i++) {
        struct broker *broker = sim->broker->cores[i].instance;
        LIST_EACH(link, &broker->acceptor.links, struct link, node)
            if (link->hello.role == role)
                return link;
    }
    fail_with("the broker has no such link");
}

static void a_direct_key_is_worth_nothing_at_the_broker(void **state)
{
    struct key keys[2];
    struct error err;
    struct sim *sim = start_keyed(strategy_settings[FIRST_PASSTHROUGH]);
    start_with(sim, SIM_SENDER, first);
    sim_run_for(sim, 100 * MILLISECOND);
    for (unsigned i = 0; i < 2; i++) {
        check_ok(link_make_direct_key(link_at_broker(sim, PEER_SENDER), i, &keys[i], &err), &err);
        sim_expect_exit(start_with(sim, SIM_RECEIVER, keys[i]), 2);
        assert_true(sim_has_said(sim->receiver, "different keys"));
    }
    assert_false(key_equal(&keys[0], &keys[1]));
    sim_destroy(sim);
}

static void an_old_peer_needs_the_senders_key_in_passthrough(void **state)
{
    for (enum peer_role old = PEER_SENDER; old <= PEER_RECEIVER; old++) {
        for (unsigned is_same = 0; is_same < 2; is_same++) {
            struct sim *sim = start_keyed(strategy_settings[FIRST_PASSTHROUGH]);
            const struct key keys[] = {
                [SIM_SENDER] = second, [SIM_RECEIVER] = is_same ? second : reading
            };
            enum sim_role early = old == PEER_SENDER ? SIM_SENDER : SIM_RECEIVER;
            enum sim_role late = old == PEER_SENDER ? SIM_RECEIVER : SIM_SENDER;
            start_with(sim, early, keys[early]);
            sim_run_for(sim, 100 * MILLISECOND);
            link_at_broker(sim, old)->peer_features &= ~(uint32_t)FEATURE_DIRECT_KEYS;
            start_with(sim, late, keys[late]);
            sim_expect_exit(sim->receiver, is_same ? 0 : 2);
            assert_true(is_same || sim_has_said(sim->receiver, old == PEER_SENDER
                                                                   ? "the sender is too old"
                                                                   : "the receiver is too old"));
            sim_destroy(sim);
        }
    }
}

static struct sim *flowing(const char *strategy, struct key senders, struct key receivers)
{
    struct sim *sim = start_keyed(strategy);
    start_with(sim, SIM_RECEIVER, receivers);
    sim_run_for(sim, 100 * MILLISECOND);
    start_with(sim, SIM_SENDER, senders);
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    return sim;
}

static void a_withdrawn_key_ends_its_links_and_no_others(void **state)
{
    struct sim *sim = flowing("", second, reading);
    give_keys(sim->broker, (struct key_set){ { second }, 1 });
    sim_broker_reload(sim->broker, NULL);
    sim_expect_exit(sim->receiver, 2);
    assert_true(sim_has_said(sim->receiver, "key was withdrawn"));
    assert_true(sim->receiver->output_bytes < TOTAL);
    sim_expect_exit(sim->sender, 0);
    assert_int_equal(sim_counter(sim->sender, COUNTER_links_lost), 0);
    sim_destroy(sim);
}

static void a_key_that_comes_to_only_read_loses_only_its_sender(void **state)
{
    struct sim *sim = flowing("", second, second);
    struct key demoted = second;
    demoted.only_reads = true;
    give_keys(sim->broker, (struct key_set){ { first, demoted }, 2 });
    sim_broker_reload(sim->broker, NULL);
    sim_expect_exit(sim->sender, 2);
    assert_true(sim_has_said(sim->sender, "this key can only read"));
    assert_int_equal(sim_counter(sim->receiver, COUNTER_links_lost), 0);
    sim_destroy(sim);
}

static void a_stream_goes_on_with_the_next_key(void **state)
{
    for (unsigned strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        struct sim *sim = flowing(strategy_settings[strategy], first, reading);
        give_keys(sim->sender, (struct key_set){ { second }, 1 });
        give_keys(sim->broker, (struct key_set){ { second, reading }, 2 });
        sim_broker_reload(sim->broker, NULL);
        sim_finish_pipeline(sim);
        assert_int_equal(sim_counter(sim->sender, COUNTER_links_lost), 1);
        sim_destroy(sim);
    }
}

static uint64_t first_kept(struct sim *sim, const char *stream)
{
    return sim_log_survivor(sim_log_of(sim_stream_named(sim, stream), sim->servers)).first.offset;
}

static void retention_reaches_idle_and_loaded_streams_on_every_core(void **state)
{
    static const char *const limits[] = { "broker.retention.bytes=512KiB",
                                          "broker.retention.age=5s" };
    static const char *const names[] = { "a", "b", "c", "d", "loaded" };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct sim *sim = sim_create(1, SETTINGS "broker.segment_size=256KiB");
        char settings[64];
        sim->servers->core_count = 3;
        sim_start(sim, SIM_BROKER, "");
        for (size_t n = 0; n < COUNT_OF(names); n++) {
            text_format(settings, sizeof(settings), "pipeline.stream=%s sender.on_eof=keep_open",
                        names[n]);
            sim_expect_exit(sim_start(sim, SIM_SENDER, settings), 0);
        }
        sim_start(sim, SIM_RECEIVER, "pipeline.stream=loaded");
        sim_run_for(sim, 10 * SECOND);
        assert_int_equal(first_kept(sim, "a") + first_kept(sim, "loaded"), 0);
        sim_broker_reload(sim->broker, limits[i]);
        sim_run_for(sim, 2 * SECOND);
        for (size_t n = 0; n < COUNT_OF(names); n++)
            assert_true(first_kept(sim, names[n]) > 3000000);
        sim_destroy(sim);
    }
}

static void a_total_that_is_lowered_removes_idle_streams(void **state)
{
    struct sim *sim = sim_create(1, SETTINGS);
    sim->servers->core_count = 3;
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, "pipeline.stream=a"), 0);
    sim_expect_exit(sim_start(sim, SIM_SENDER, "pipeline.stream=b"), 0);
    sim_run_for(sim, 10 * SECOND);
    uint64_t limit = sim_disk_used_bytes(sim->disk) * 3 / 4;
    char setting[64];
    sim_broker_reload(sim->broker, text_format(setting, sizeof(setting),
                                               "broker.retention.total_bytes=%" PRIu64, limit));
    sim_run_for(sim, 2 * SECOND);
    assert_in_range(sim_disk_used_bytes(sim->disk), TOTAL, limit);
    sim_destroy(sim);
}

static void a_limit_that_is_lifted_deletes_nothing_more(void **state)
{
    struct sim *sim = sim_create(1, SETTINGS "broker.retention.age=1h");
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_run_for(sim, SECOND);
    sim_broker_reload(sim->broker, "broker.retention.age=forever");
    sim_run_for(sim, 7200 * SECOND);
    assert_int_equal(first_kept(sim, "default"), 0);
    sim_destroy(sim);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mix_of_keys_works_on_every_rail_and_strategy),
        cmocka_unit_test(a_read_key_cannot_send),
        cmocka_unit_test(a_direct_key_is_worth_nothing_at_the_broker),
        cmocka_unit_test(an_old_peer_needs_the_senders_key_in_passthrough),
        cmocka_unit_test(a_withdrawn_key_ends_its_links_and_no_others),
        cmocka_unit_test(a_key_that_comes_to_only_read_loses_only_its_sender),
        cmocka_unit_test(a_stream_goes_on_with_the_next_key),
        cmocka_unit_test(retention_reaches_idle_and_loaded_streams_on_every_core),
        cmocka_unit_test(a_total_that_is_lowered_removes_idle_streams),
        cmocka_unit_test(a_limit_that_is_lifted_deletes_nothing_more),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
