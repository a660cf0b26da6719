/* A gap or an abort reaches every receiver, wherever the broker loses power. */
#include "sim/stories.h"

#define TOTAL 600001

static void survive_power_cuts(const char *settings, void (*prepare)(struct sim_node *sender),
                               const char *news)
{
    for (uint64_t steps = 0;; steps += 3) {
        struct sim *sim = sim_create(1 + steps, "sender.input=pipe %s", settings);
        sim_start_pipeline(sim);
        struct sim_node *early = sim->receiver;
        prepare(sim->sender);
        for (uint64_t i = 0; i < steps && !sim->sender->is_done; i++)
            sim_run_steps(sim, 1);
        bool was_done = sim->sender->is_done;
        sim_crash(sim->broker, CRASH_POWER_CUT);
        sim_start(sim, SIM_BROKER, "");
        sim_expect_exit(sim->sender, 1);
        sim_expect_exit(early, EXIT_INCOMPLETE);
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), EXIT_INCOMPLETE);
        check_contains(sim_messages(), news);
        assert_int_equal(early->output_bytes, TOTAL);
        assert_int_equal(sim->receiver->output_bytes, TOTAL);
        sim_destroy(sim);
        if (was_done)
            return;
    }
}

static void make_it_abort(struct sim_node *sender)
{
    sender->aborts = true;
}

static void make_it_drop(struct sim_node *sender)
{
    sender->drop_at = TOTAL / 2;
}

static void an_abort_survives_a_power_cut_at_any_step(void **state)
{
    survive_power_cuts("", make_it_abort, "its sender aborted it");
    survive_power_cuts("broker.forward_strategy=forward_immediate", make_it_abort,
                       "the producer crashed");
}

static void a_gap_survives_a_power_cut_at_any_step(void **state)
{
    survive_power_cuts("", make_it_drop, "it is incomplete: it has a gap at");
}

static void every_strategy_passes_both_on(void **state)
{
    for (unsigned i = 0; i < 2 * STRATEGY_COUNT; i++) {
        struct sim *sim = sim_create(1, "sender.input=pipe %s", strategy_settings[i / 2]);
        sim_start_pipeline(sim);
        (i % 2 == 0 ? make_it_abort : make_it_drop)(sim->sender);
        sim_expect_exit(sim->sender, 1);
        sim_expect_exit(sim->receiver, EXIT_INCOMPLETE);
        assert_int_equal(sim->receiver->output_bytes, TOTAL);
        sim_destroy(sim);
    }
}

static void without_a_log_receivers_fail_with_their_sender(void **state)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct sim *sim = sim_create(seed, "broker.forward_strategy=passthrough "
                                           "broker.passthrough_persist=false "
                                           "pipeline.reconnect_timeout=forever");
        sim_start_pipeline(sim);
        while (sim->receiver->output_bytes == 0)
            sim_run_steps(sim, 1);
        sim_stop(sim->sender);
        sim_expect_exit(sim->sender, 1);
        sim_expect_exit(sim->receiver, 1);
        check_contains(sim_messages(), "without a log the stream cannot go on");
        sim_destroy(sim);
    }
}

static void no_gap_is_forgotten_when_there_are_too_many_to_list(void **state)
{
    static struct gap_list list;
    for (uint64_t position = 10; position <= 20 * (uint64_t)GAPS_MAX; position += 10)
        assert_true(gap_list_add(&list, (struct mark){ position, position, 0 }));
    assert_false(gap_list_add(&list, (struct mark){ 20 * (uint64_t)GAPS_MAX, 0, 0 }));
    assert_int_equal(list.count, GAPS_MAX);
    for (uint64_t position = 10; position <= 20 * (uint64_t)GAPS_MAX; position += 10)
        assert_in_range(position, gap_list_find(&list, position)->position,
                        gap_list_find(&list, position)->last_position);
    assert_null(gap_list_find(&list, 20 * (uint64_t)GAPS_MAX + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_abort_survives_a_power_cut_at_any_step),
        cmocka_unit_test(a_gap_survives_a_power_cut_at_any_step),
        cmocka_unit_test(every_strategy_passes_both_on),
        cmocka_unit_test(without_a_log_receivers_fail_with_their_sender),
        cmocka_unit_test(no_gap_is_forgotten_when_there_are_too_many_to_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
