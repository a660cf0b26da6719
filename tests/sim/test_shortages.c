/* A client waits out what its broker or its own host lacks just now, but not what can never fit. */
#include "base/units.h"
#include "sim/stories.h"

#define PATIENT "pipeline.reconnect_timeout=forever sender.input=pipe"
#define LONG_NS (20 * SECOND)

static struct budget *budget_of(struct sim_node *broker, bool is_pinned)
{
    return is_pinned ? &broker->locked : &broker->budget;
}

/* As other streams would. Returns how much that was. */
static uint64_t take_the_rest(struct budget *budget)
{
    struct error err;
    uint64_t bytes = budget->limit_bytes - atomic_load(&budget->used_bytes);
    check_ok(budget_take(budget, bytes, "the test", &err), &err);
    return bytes;
}

static void expect_waiting(struct sim_node *node, const char *reason)
{
    sim_run_for(node->sim, LONG_NS);
    if (node->is_done)
        sim_fail(node->sim, "it did not wait");
    check_contains(sim_messages(), reason);
}

static void finish(struct sim *sim)
{
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void a_sender_waits_for_memory_and_leaves_its_pipe_unread(void **state)
{
    for (unsigned way = 0; way < 2 * STRATEGY_COUNT; way++) {
        struct sim *sim = sim_create(way, PATIENT " %s", strategy_settings[way / 2]);
        sim_start_pipeline(sim);
        struct budget *budget = budget_of(sim->broker, way % 2 == 1);
        uint64_t taken = take_the_rest(budget);
        expect_waiting(sim->sender, "are taken just now");
        assert_int_equal(sim->sender->input_offset, 0);
        budget_return(budget, taken);
        finish(sim);
    }
}

/* Here the sender has the only copy of what it has read. */
static void both_clients_wait_for_a_restarted_broker_that_is_short(void **state)
{
    for (unsigned way = 0; way < 2 * STRATEGY_COUNT; way++) {
        struct sim *sim = sim_create(way, PATIENT " %s sender_to_broker.max_concurrent_batches=2",
                                     strategy_settings[way / 2]);
        sim_start_pipeline(sim);
        while (sim->receiver->output_bytes == 0)
            sim_run_steps(sim, 1);
        sim_crash(sim->broker, CRASH_KILL);
        sim_start(sim, SIM_BROKER, "pipeline.reconnect_timeout=5s");
        struct budget *budget = budget_of(sim->broker, way % 2 == 1);
        uint64_t taken = take_the_rest(budget);
        expect_waiting(sim->sender, "are taken just now");
        assert_false(sim->receiver->is_done);
        budget_return(budget, taken);
        finish(sim);
    }
}

static void a_new_receiver_waits_for_memory(void **state)
{
    for (unsigned is_pinned = 0; is_pinned < 2; is_pinned++) {
        struct sim *sim = sim_create(1, PATIENT);
        struct budget *budget = budget_of(sim_start(sim, SIM_BROKER, ""), is_pinned);
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
        sim_run_for(sim, SECOND);
        uint64_t taken = take_the_rest(budget);
        expect_waiting(sim_start(sim, SIM_RECEIVER, ""), "are taken just now");
        budget_return(budget, taken);
        finish(sim);
    }
}

static void the_wait_ends_with_reconnect_timeout(void **state)
{
    struct sim *sim = sim_create(1, "pipeline.reconnect_timeout=5s");
    struct budget *budget = &sim_start(sim, SIM_BROKER, "")->budget;
    uint64_t taken = take_the_rest(budget);
    uint64_t start_ns = sim->now_ns;
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
    assert_in_range(sim->now_ns - start_ns, 5 * SECOND, 6 * SECOND);
    check_contains(sim_messages(), "raise broker.memory_limit");
    budget_return(budget, taken);
    sim_destroy(sim);
}

static void waiting_clients_do_not_flood_the_logs(void **state)
{
    struct sim *sim = sim_create(1, PATIENT " sender.input=file");
    sim_start_pipeline(sim);
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    sim_crash(sim->broker, CRASH_KILL);
    struct budget *budget = &sim_start(sim, SIM_BROKER, "")->budget;
    uint64_t taken = take_the_rest(budget);
    sim_run_for(sim, SECOND);
    unsigned lines = 0;
    const char *news = sim_messages() + strlen(sim_messages());
    for (sim_run_for(sim, LONG_NS); *news != '\0'; news++)
        lines += *news == '\n';
    if (lines > 2)
        sim_fail(sim, "%u lines were printed in %s", lines, format_duration(LONG_NS).text);
    budget_return(budget, taken);
    finish(sim);
}

/* Whatever the limit, a client alone on its broker finishes or is refused at once. */
static bool fits_alone(unsigned strategy, enum sim_role role, bool is_pinned, uint64_t limit_bytes)
{
    struct sim *sim = sim_create(limit_bytes, PATIENT " pipeline.total_data_bytes=1 %s",
                                 strategy_settings[strategy]);
    sim_start(sim, SIM_BROKER, "");
    if (role == SIM_RECEIVER && strategy < FIRST_PASSTHROUGH)
        sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_run_for(sim, SECOND);
    budget_of(sim->broker, is_pinned)->limit_bytes = limit_bytes;
    struct sim_node *client = sim_start(sim, role, "");
    if (sim->sender == NULL)
        sim_start(sim, SIM_SENDER, "");
    sim_run_for(sim, SECOND);
    bool is_refused = strstr(sim_messages(), "which is only") != NULL;
    if (is_refused ? !client->is_done && !sim->sender->is_done
                   : !client->is_done || client->exit_status != 0)
        sim_fail(sim, "node %td waits for what it can never get", client - sim->nodes);
    sim_destroy(sim);
    return !is_refused;
}

static void what_can_never_fit_is_refused_at_once_to_the_byte(void **state)
{
    for (unsigned way = 0; way < 4 * STRATEGY_COUNT; way++) {
        enum sim_role role = way % 2 == 0 ? SIM_SENDER : SIM_RECEIVER;
        uint64_t too_little = 0;
        uint64_t enough = 16 * MIB;
        if (role == SIM_SENDER && way / 4 >= FIRST_PASSTHROUGH)
            continue; /* which waits for a receiver */
        while (too_little + 1 < enough) {
            uint64_t middle = (too_little + enough) / 2;
            *(fits_alone(way / 4, role, way / 2 % 2 == 1, middle) ? &enough : &too_little) = middle;
        }
        assert_in_range(too_little, 1, 8 * MIB);
    }
}

/* Otherwise each would wait for the other. */
static void a_receiver_gives_way_to_a_sender_that_does_not_fit_beside_it(void **state)
{
    for (unsigned way = 0; way < 2 * FIRST_PASSTHROUGH; way++) {
        struct sim *sim = sim_create(way, PATIENT " %s", strategy_settings[way / 2]);
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_SENDER, "");
        while (sim_counter(sim->sender, COUNTER_bytes_acknowledged) == 0)
            sim_run_steps(sim, 1);
        uint64_t alone_bytes = atomic_load(&budget_of(sim->broker, way % 2 == 1)->used_bytes);
        sim->sender->holds = HOLD_ALL;
        sim_stop(sim->broker);
        struct budget *budget = budget_of(sim_start(sim, SIM_BROKER, ""), way % 2 == 1);
        sim_start(sim, SIM_RECEIVER, "");
        sim_run_for(sim, SECOND);
        budget->limit_bytes = max_u64(alone_bytes, atomic_load(&budget->used_bytes));
        sim->sender->holds = HOLD_NOTHING;
        sim_finish_pipeline(sim);
        check_contains(sim_messages(), "its memory is needed for the stream's sender");
        sim_destroy(sim);
    }
}

static void clients_wait_for_a_stream_slot(void **state)
{
    static struct counters *slots[STATS_STREAMS_MAX];
    struct sim *sim = sim_create(1, PATIENT);
    struct stats *stats = sim_start(sim, SIM_BROKER, "")->stats;
    struct error err;
    for (unsigned i = 0; i < STATS_STREAMS_MAX; i++)
        assert_non_null(slots[i] = stats_open_stream(stats, "other", &err));
    sim_start(sim, SIM_RECEIVER, "");
    expect_waiting(sim_start(sim, SIM_SENDER, ""), "the broker already serves 1024 streams");
    assert_false(sim->receiver->is_done);
    stats_close_stream(slots[7]);
    finish(sim);
}

static void a_host_that_cannot_map_a_pool_is_waited_for(void **state)
{
    for (unsigned is_broker = 0; is_broker < 2; is_broker++) {
        struct sim *sim = sim_create(1, PATIENT);
        sim_start_pipeline(sim);
        struct sim_node *node = is_broker ? sim->broker : sim->receiver;
        node->map_error = -ENOMEM;
        expect_waiting(is_broker ? sim->sender : sim->receiver, "Cannot allocate memory");
        node->map_error = 0;
        finish(sim);
    }
}

static void a_passthrough_sender_waits_for_an_address_that_has_worked(void **state)
{
    struct sim *sim = sim_create(1, PATIENT " broker.forward_strategy=passthrough "
                                            "sender_to_broker.max_concurrent_batches=2");
    sim_start_pipeline(sim);
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    sim->sender->listen_error = -EADDRNOTAVAIL;
    sim_crash(sim->broker, CRASH_KILL);
    sim_start(sim, SIM_BROKER, "");
    expect_waiting(sim->sender, "cannot listen");
    sim->sender->listen_error = 0;
    finish(sim);
}

static void a_returning_sender_waits_while_a_newcomer_is_compared(void **state)
{
    struct sim *sim = sim_create(1, PATIENT " sender.input=file "
                                            "sender_to_broker.max_concurrent_batches=2");
    sim_start_pipeline(sim);
    struct sim_node *first = sim->sender;
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    first->holds = HOLD_ALL;
    sim_crash(sim->broker, CRASH_KILL);
    sim_start(sim, SIM_BROKER, "");
    struct sim_node *newcomer = sim_start(sim, SIM_SENDER, "");
    newcomer->holds = HOLD_INPUT;
    newcomer->odd_byte = 5;
    sim_run_for(sim, SECOND);
    first->holds = HOLD_NOTHING;
    expect_waiting(first, "it already has a sender");
    newcomer->holds = HOLD_NOTHING;
    sim_expect_exit(newcomer, 1);
    sim->sender = first;
    finish(sim);
}

static void any_disk_error_in_making_a_stream_is_waited_out(void **state)
{
    for (uint64_t call = 1;; call++) {
        struct sim *sim = sim_create(call, PATIENT);
        sim_start_pipeline(sim);
        sim->after_step = sim_check_promises;
        sim->disk->failing_call = sim->disk->call_count + call;
        while (sim->disk->call_count < sim->disk->failing_call && sim->sender->input_offset == 0)
            sim_run_steps(sim, 1);
        if (sim->sender->input_offset > 0) {
            assert_true(call > 3);
            sim_destroy(sim);
            return;
        }
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sender_waits_for_memory_and_leaves_its_pipe_unread),
        cmocka_unit_test(both_clients_wait_for_a_restarted_broker_that_is_short),
        cmocka_unit_test(a_new_receiver_waits_for_memory),
        cmocka_unit_test(the_wait_ends_with_reconnect_timeout),
        cmocka_unit_test(waiting_clients_do_not_flood_the_logs),
        cmocka_unit_test(what_can_never_fit_is_refused_at_once_to_the_byte),
        cmocka_unit_test(a_receiver_gives_way_to_a_sender_that_does_not_fit_beside_it),
        cmocka_unit_test(clients_wait_for_a_stream_slot),
        cmocka_unit_test(a_host_that_cannot_map_a_pool_is_waited_for),
        cmocka_unit_test(a_passthrough_sender_waits_for_an_address_that_has_worked),
        cmocka_unit_test(a_returning_sender_waits_while_a_newcomer_is_compared),
        cmocka_unit_test(any_disk_error_in_making_a_stream_is_waited_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
