/* Roles that come back with other settings. A stream may fail of that, but never pass for whole. */
#include "sim/stories.h"

#define UNCHECKED "pipeline.verify_checksums=false"
#define CHECKED "pipeline.verify_checksums=true"
#define RESTARTS_MAX 4

static void restart_broker(struct sim *sim, const char *strategy, const char *settings)
{
    char text[256];
    sim_stop(sim->broker);
    sim_start(sim, SIM_BROKER, text_format(text, sizeof(text), "%s %s", strategy, settings));
}

/* With no receiver yet, the sender holds its first window, which has no checksums. */
static struct sim *held_without_checksums(uint64_t seed, const char *input)
{
    struct sim *sim = sim_create(seed, UNCHECKED " sender.input=%s", input);
    sim_start(sim, SIM_BROKER, strategy_settings[NO_LOG]);
    sim_start(sim, SIM_SENDER, "");
    sim_run_for(sim, SECOND);
    return sim;
}

static void held_batches_get_checksums_when_a_broker_asks_for_them(void **state)
{
    for (unsigned seed = 0; seed < 2 * STRATEGY_COUNT; seed++) {
        struct sim *sim = held_without_checksums(seed, seed % 2 == 0 ? "file" : "pipe");
        sim->after_step = sim_check_promises;
        restart_broker(sim, strategy_settings[seed / 2], seed / 2 == NO_LOG ? CHECKED : "");
        sim_start(sim, SIM_RECEIVER, CHECKED);
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void a_log_checks_a_sender_that_began_under_another_broker(void **state)
{
    struct sim *sim = held_without_checksums(1, "file");
    restart_broker(sim, "", "");
    sim->broker->flip_at_byte = 1234;
    sim_run_until_done(sim, sim->sender);
    assert_int_equal(sim_counter(sim->broker, COUNTER_checksum_errors), 1);
    sim_disk_survivor(sim); /* which checks that the log has none of it */
    sim_destroy(sim);
}

static void run_until_delivered(struct sim *sim, uint64_t bytes)
{
    while (sim->receiver->output_bytes < bytes) {
        if (sim->sender->is_done || sim->receiver->is_done)
            sim_fail(sim, "a daemon has left early");
        sim_run_steps(sim, 1);
    }
}

/* The receiver's mark holds the checksums, and the file is read again from the log's end. */
static void checksums_go_on_while_a_broker_has_no_use_for_them(void **state)
{
    struct sim *sim = sim_create(1, UNCHECKED " pipeline.total_data_bytes=3MB %s",
                                 strategy_settings[FIRST_PASSTHROUGH]);
    sim_start_pipeline(sim);
    run_until_delivered(sim, 500000);
    /* A broker without a log has nothing for a receiver that is behind the sender. */
    sim->sender->holds = HOLD_INPUT;
    sim_run_for(sim, SECOND);
    restart_broker(sim, strategy_settings[NO_LOG], "");
    sim->sender->holds = HOLD_NOTHING;
    run_until_delivered(sim, 1500000);
    restart_broker(sim, "", "");
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void receivers_go_on_when_checksums_begin_midway(void **state)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct sim *sim = sim_create(seed, UNCHECKED " pipeline.total_data_bytes=2MB %s",
                                     strategy_settings[NO_LOG]);
        sim_start_pipeline(sim);
        run_until_delivered(sim, 700000);
        sim_crash(sim->broker, CRASH_KILL);
        sim_start(sim, SIM_BROKER, CHECKED);
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void start_anyhow(struct sim *sim, enum sim_role role)
{
    char settings[512];
    text_format(settings, sizeof(settings), "%s", sim_random(sim, 4) == 0 ? CHECKED : UNCHECKED);
    if (role == SIM_BROKER) {
        const char *strategy = strategy_settings[PICK(sim, 0, 1, 2, 3, NO_LOG, NO_LOG, NO_LOG)];
        text_append(settings, sizeof(settings), " %s broker.ack_timing=%s", strategy,
                    ack_timing_names[sim_random(sim, ACK_TIMING_COUNT)]);
        text_append(settings, sizeof(settings), " broker.segment_size=%" PRIu64,
                    PICK(sim, 64 * KIB, 128 * KIB, MIB));
        text_append(settings, sizeof(settings), " broker.concurrent_writes=%" PRIu64,
                    PICK(sim, 1, 8));
    } else {
        add_random_hop(sim, settings, sizeof(settings),
                       role == SIM_SENDER ? "sender_to_broker" : "broker_to_receiver", 10000,
                       false);
    }
    sim_start(sim, role, settings);
}

static void restart_anyhow(struct sim *sim)
{
    struct sim_node *nodes[] = { sim->broker, sim->broker, sim->broker, sim->sender,
                                 sim->receiver };
    struct sim_node *victim = nodes[sim_random(sim, COUNT_OF(nodes))];
    if (victim->is_done)
        return;
    if (sim_random(sim, 2) == 0)
        sim_stop(victim);
    else
        sim_crash(victim, CRASH_KILL);
    start_anyhow(sim, victim->role);
}

/* The log's bytes and the output's are compared with the input as they are written. */
static void change_settings(uint64_t seed)
{
    struct sim *sim = sim_create(seed, "pipeline.peer_timeout=2s pipeline.reconnect_timeout=5s");
    uint64_t restarts = 1 + sim_random(sim, RESTARTS_MAX);
    start_anyhow(sim, SIM_BROKER);
    start_anyhow(sim, SIM_SENDER);
    if (sim_random(sim, 2) == 0) {
        sim_run_for(sim, SECOND);
        sim_stop(sim->broker);
        start_anyhow(sim, SIM_BROKER);
    }
    start_anyhow(sim, SIM_RECEIVER);
    while (restarts-- > 0) {
        for (uint64_t steps = sim_random(sim, 150); steps > 0 && !sim->sender->is_done; steps--)
            sim_run_steps(sim, 1);
        restart_anyhow(sim);
        sim_disk_survivor(sim);
    }
    sim_run_for(sim, 30 * SECOND);
    sim_stop(sim->sender);
    sim_stop(sim->receiver);

    uint64_t total = sim->sender->conf.pipeline.total_data_bytes;
    const struct survivor survivor = sim_disk_survivor(sim);
    if (sim->receiver->exit_status == 0 && sim->receiver->output_bytes != total)
        sim_fail(sim, "the receiver exited 0 with data missing");
    if (sim->sender->exit_status == 0 && strstr(sim_messages(), "are delivered\n") == NULL &&
        !(survivor.has_ended && survivor.end.offset == total))
        sim_fail(sim, "the sender exited 0 before all was durable");
    if (strstr(sim_messages(), "wrong checksum") != NULL)
        sim_fail(sim, "a batch went without its checksums");
    sim_destroy(sim);
}

static void no_change_of_settings_makes_a_success_untrue(void **state)
{
    run_seeds(300, change_settings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_batches_get_checksums_when_a_broker_asks_for_them),
        cmocka_unit_test(a_log_checks_a_sender_that_began_under_another_broker),
        cmocka_unit_test(checksums_go_on_while_a_broker_has_no_use_for_them),
        cmocka_unit_test(receivers_go_on_when_checksums_begin_midway),
        cmocka_unit_test(no_change_of_settings_makes_a_success_untrue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
