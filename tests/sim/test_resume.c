/* A sender takes a stream up where it stands, or says why it cannot. */
#include "sim/sim.h"

#define TOTAL 600001
#define WINDOW_BYTES 320000
#define KEEP_OPEN " sender.on_eof=keep_open"
#define NO_PERSIST "broker.forward_strategy=passthrough broker.passthrough_persist=false"

static struct sim *started(const char *settings)
{
    struct sim *sim = sim_create(1, "%s", settings);
    sim_start_pipeline(sim);
    sim->after_step = sim_check_promises;
    return sim;
}

static struct sim *midway(const char *settings)
{
    struct sim *sim = started(settings);
    while (sim->receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    return sim;
}

/* The broker has a window that it has received and not synced, and then loses all of it. */
static struct sim *after_losing_a_window(const char *settings)
{
    struct sim *sim = started(settings);
    sim->broker->holds = HOLD_WRITES;
    sim->disk->refuses_writes = true;
    sim_run_for(sim, SECOND);
    sim_crash(sim->broker, CRASH_POWER_CUT);
    sim->disk->refuses_writes = false;
    return sim;
}

static void a_restarted_sender_sends_only_the_rest(void **state)
{
    struct sim *sim = midway("");
    sim_crash(sim->sender, CRASH_KILL);
    sim_run_for(sim, SECOND);
    uint64_t stored = sim_disk_survivor(sim).end.offset;
    sim_start(sim, SIM_SENDER, "sender_to_broker.messages_per_batch=7");
    sim_finish_pipeline(sim);
    assert_in_range(stored, 1, TOTAL - 1);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_sent), TOTAL - stored);
    assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), TOTAL - stored);
    sim_destroy(sim);
}

/* The broker gets further than its acks tell, at whichever step the link is lost. */
static void what_a_lost_link_never_acknowledged_is_counted_on_the_next(void **state)
{
    static const char *const settings[] = { "sender.input=pipe", "",
                                            "broker.ack_timing=ack_on_receive",
                                            "broker.forward_strategy=passthrough" };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        unsigned unheard_count = 0;
        for (uint64_t steps = 0; steps < 400; steps += steps < 120 ? 1 : 7) {
            struct sim *sim = started(settings[i]);
            sim_run_steps(sim, steps);
            sim_cut_rail(sim, 0);
            sim_run_for(sim, SECOND);
            unheard_count += sim_disk_survivor(sim).end.offset >
                             sim_counter(sim->sender, COUNTER_bytes_acknowledged);
            bool will_return = !sim_has_said(sim->receiver, "are delivered");
            sim->rails[0].is_down = false;
            sim_finish_pipeline(sim);
            assert_int_equal(sim_counter(sim->sender, COUNTER_bytes_acknowledged), TOTAL);
            sim_run_for(sim, SECOND);
            if (will_return) {
                assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_acknowledged), TOTAL);
                assert_int_equal(sim_counter(sim->broker, COUNTER_bytes_delivered), TOTAL);
            }
            sim_destroy(sim);
        }
        assert_true(unheard_count > 0);
    }
}

static void another_input_is_refused_and_changes_nothing(void **state)
{
    for (unsigned has_ended = 0; has_ended < 2; has_ended++) {
        struct sim *sim = midway("");
        if (has_ended)
            sim_finish_pipeline(sim);
        else
            sim_crash(sim->sender, CRASH_KILL);
        sim_run_for(sim, SECOND);
        const struct mark end = sim_disk_survivor(sim).end;
        sim_start(sim, SIM_SENDER, "")->odd_byte = end.offset / 2;
        sim_expect_exit(sim->sender, 1);
        check_contains(sim_messages(),
                       "input is not the input that the broker holds at positions 0");
        sim_expect_exit(sim_start(sim, SIM_SENDER, "pipeline.total_data_bytes=5"), 1);
        sim_expect_exit(sim_start(sim, SIM_SENDER, "sender_to_broker.message_size=4KiB"),
                        EXIT_USAGE);
        check_contains(sim_messages(), "a message_size of 10000B, and this sender has 4KiB");
        sim_expect_exit(sim_start(sim, SIM_SENDER, "sender.input=pipe"), 1);
        check_contains(sim_messages(), "a pipe cannot be compared");
        assert_int_equal(sim->sender->input_offset, 0);
        assert_true(mark_equal(sim_disk_survivor(sim).end, end));
        sim_destroy(sim);
    }
}

static void sending_a_finished_stream_again_does_nothing(void **state)
{
    struct sim *sim = started("");
    sim_finish_pipeline(sim);
    uint64_t write_count = sim->disk->write_count;
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    check_contains(sim_messages(), "already holds all 600001 bytes of input; nothing was sent");
    sim_expect_exit(sim_start(sim, SIM_SENDER, "pipeline.total_data_bytes=600002"), 1);
    assert_int_equal(sim->disk->write_count, write_count);
    sim_destroy(sim);
}

static void only_a_pipe_with_ack_on_receive_loses_to_a_crash(void **state)
{
    static const char *const safe[] = { "broker.ack_timing=ack_on_receive", "sender.input=pipe" };
    for (size_t i = 0; i < COUNT_OF(safe); i++) {
        struct sim *sim = after_losing_a_window(safe[i]);
        sim_start(sim, SIM_BROKER, "");
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
    struct sim *sim = after_losing_a_window("broker.ack_timing=ack_on_receive sender.input=pipe");
    char span[128];
    text_format(span, sizeof(span), "(bytes 0 to %" PRIu64 "), which cannot be read again",
                sim_counter(sim->sender, COUNTER_bytes_acknowledged) - 1);
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim->sender, 1);
    check_contains(sim_messages(), "the broker has lost positions 0 to");
    check_contains(sim_messages(), span);
    sim_destroy(sim);
}

static void a_damaged_tail_is_named_and_sent_again(void **state)
{
    struct sim *sim = started("broker.segment_size=8MiB receiver.output=file");
    sim->after_step = NULL;
    while (sim->sender->input_offset < WINDOW_BYTES)
        sim_run_steps(sim, 1);
    sim->sender->holds = HOLD_INPUT;
    sim_run_for(sim, 2 * SECOND);
    sim_crash(sim->broker, CRASH_KILL);
    sim_disk_flip_bit(sim, "weir-log/default/0000000000000000.segment", 7 * 45056 + 5000);
    sim_start(sim, SIM_BROKER, "");
    sim->sender->holds = HOLD_NOTHING;
    sim_finish_pipeline(sim);
    check_contains(sim_messages(),
                   "positions 28 to 31 (bytes 280000 to 319999), at its tail, are lost");
    check_contains(sim_messages(), "which were durable; sending them again");
    sim_destroy(sim);
}

static void a_receiver_that_got_ahead_goes_on_only_with_the_same_bytes(void **state)
{
    for (unsigned way = 0; way < 4; way++) {
        bool differs = way % 2 == 1;
        struct sim *sim =
            after_losing_a_window(way < 2 ? "broker.forward_strategy=forward_immediate"
                                          : "broker.forward_strategy=passthrough");
        assert_int_equal(sim->receiver->output_bytes, WINDOW_BYTES);
        sim->after_step = NULL;
        sim_crash(sim->sender, CRASH_KILL);
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_SENDER, "")->odd_byte = differs ? 1234 : 0;
        sim_expect_exit(sim->receiver, differs);
        assert_int_equal(sim->receiver->output_bytes, differs ? WINDOW_BYTES : TOTAL);
        if (differs)
            check_contains(sim_messages(),
                           "before position 32 (byte 320000) is not what the stream");
        sim_destroy(sim);
    }
}

static void a_live_name_is_refused_and_a_dead_one_waited_out(void **state)
{
    struct sim *sim = midway("receiver.output=file");
    struct sim_node *sender = sim->sender;
    struct sim_node *receiver = sim->receiver;
    sender->holds = HOLD_INPUT;
    uint64_t began_ns = sim->now_ns;
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
    check_contains(sim_messages(), "already has a sender");
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, ""), 1);
    check_contains(sim_messages(), "already has a receiver named default");
    assert_true(sim->now_ns - began_ns < 100 * MILLISECOND);

    sim_crash(sender, CRASH_POWER_CUT);
    sim_crash(receiver, CRASH_POWER_CUT);
    sim_start(sim, SIM_SENDER, "pipeline.reconnect_timeout=0");
    sim_start(sim, SIM_RECEIVER, "pipeline.reconnect_timeout=0");
    sim_run_for(sim, 5 * SECOND);
    assert_int_equal(sim_counter(sim->sender, COUNTER_links), 0);
    sim_finish_pipeline(sim);
    sim_destroy(sim);
}

static void a_lost_broker_is_tried_for_reconnect_timeout(void **state)
{
    struct sim *sim = midway("pipeline.reconnect_timeout=20s");
    sim_crash(sim->broker, CRASH_KILL);
    sim_run_for(sim, 19 * SECOND);
    assert_false(sim->sender->is_done || sim->receiver->is_done);
    sim_run_for(sim, 2 * SECOND);
    assert_true(sim->sender->exit_status == 1 && sim->receiver->exit_status == 1);
    check_contains(sim_messages(), "runs there; only what came before position");
    sim_destroy(sim);
}

static void later_senders_append_while_receivers_wait(void **state)
{
    static const char *const strategies[] = { "", "broker.forward_strategy=reload_from_file",
                                              "broker.forward_strategy=passthrough", NO_PERSIST };
    static const char *const later[] = {
        "sender.input=pipe" KEEP_OPEN,
        "sender_to_broker.messages_per_batch=9" KEEP_OPEN,
        "",
    };
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        struct sim *sim = sim_create(i, "%s pipeline.total_data_bytes=150001", strategies[i]);
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_RECEIVER, "pipeline.total_data_bytes=600004");
        sim_expect_exit(sim_start(sim, SIM_SENDER, KEEP_OPEN), 0);
        for (size_t k = 0; k < COUNT_OF(later); k++) {
            sim_run_for(sim, 100 * SECOND);
            assert_false(sim->receiver->is_done);
            assert_int_equal(sim->receiver->output_bytes, (k + 1) * 150001);
            sim_start(sim, SIM_SENDER, later[k])->input_base = (k + 1) * 150001;
            sim_expect_exit(sim->sender, 0);
        }
        sim_expect_exit(sim->receiver, 0);
        assert_int_equal(sim_counter(sim->receiver, COUNTER_links_lost), 0);
        sim_destroy(sim);
    }
}

/* However late it dies, running it again leaves the input in the stream once. */
static void an_appending_sender_that_is_killed_resumes_its_own_input(void **state)
{
    for (uint64_t steps = 0;; steps += 3) {
        struct sim *sim = started("pipeline.total_data_bytes=90001" KEEP_OPEN);
        sim_expect_exit(sim->sender, 0);
        sim_start(sim, SIM_SENDER, "")->input_base = 90001;
        sim_run_steps(sim, steps);
        bool has_succeeded = sim_counter(sim->sender, COUNTER_finished_at_ns) != 0;
        if (!has_succeeded) {
            sim_crash(sim->sender, CRASH_KILL);
            sim_start(sim, SIM_SENDER, "")->input_base = 90001;
        }
        sim_expect_exit(sim->sender, 0);
        assert_int_equal(sim_disk_survivor(sim).end.offset, 2 * 90001);
        sim_destroy(sim);
        if (has_succeeded)
            return;
    }
}

static void an_input_whose_sender_said_no_goodbye_is_still_followed(void **state)
{
    struct sim *sim = started("pipeline.total_data_bytes=90001" KEEP_OPEN);
    while (sim_counter(sim->sender, COUNTER_finished_at_ns) == 0)
        sim_run_steps(sim, 1);
    sim_crash(sim->broker, CRASH_POWER_CUT);
    sim_expect_exit(sim->sender, 0);
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "")->input_base = 90001;
    sim_expect_exit(sim->sender, 0);
    check_contains(sim_messages(), "comparing input with");
    assert_int_equal(sim_disk_survivor(sim).end.offset, 2 * 90001);
    sim_destroy(sim);
}

static void a_sender_does_not_vouch_for_what_the_broker_knows_is_lost(void **state)
{
    static const char segment[] = "weir-log/default/0000000000000001.segment";
    struct sim *sim = started("");
    sim_finish_pipeline(sim);
    sim_disk_flip_bit(sim, segment, 5000);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 1);
    sim_stop(sim->broker);
    sim->after_step = NULL;
    sim_start(sim, SIM_BROKER, "");
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 1);
    check_contains(sim_messages(), "positions 8 to 11 of this input are lost from it; keep input");
    sim_run_for(sim, SECOND);
    sim_disk_flip_bit(sim, segment, 5000); /* as when it is restored from a copy */
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_destroy(sim);
}

static void the_buffer_takes_a_pipe_while_the_broker_is_away(void **state)
{
    for (uint64_t buffer = 0; buffer <= 2000000; buffer += 2000000) {
        struct sim *sim = sim_create(
            1, "sender.input=pipe pipeline.total_data_bytes=5MB sender.buffer=%" PRIu64, buffer);
        sim_start(sim, SIM_SENDER, "");
        sim_run_for(sim, SECOND);
        assert_in_range(sim->sender->input_offset, buffer, buffer == 0 ? 0 : buffer + WINDOW_BYTES);
        sim_start(sim, SIM_BROKER, "");
        sim_start(sim, SIM_RECEIVER, "");
        while (sim_counter(sim->sender, COUNTER_bytes_acknowledged) < 2500000)
            sim_run_steps(sim, 1);
        sim_crash(sim->broker, CRASH_KILL);
        sim_run_for(sim, SECOND);
        assert_in_range(sim->sender->input_offset -
                            sim_counter(sim->sender, COUNTER_bytes_acknowledged),
                        buffer + 1, buffer + WINDOW_BYTES);
        sim_start(sim, SIM_BROKER, "");
        sim_finish_pipeline(sim);
        sim_destroy(sim);
    }
}

static void a_stop_finishes_the_batches_in_flight_and_leaves_the_stream_open(void **state)
{
    static const char *const inputs[] = { "file", "pipe" };
    for (size_t i = 0; i < 3 * COUNT_OF(inputs); i++) {
        char settings[128];
        struct sim *sim = midway(text_format(
            settings, sizeof(settings),
            "pipeline.total_data_bytes=9MB receiver.output=file sender.input=%s", inputs[i % 2]));
        struct sim_node *const nodes[] = { sim->sender, sim->broker, sim->receiver };
        struct sim_node *victim = nodes[i / 2];
        uint64_t began_ns = sim->now_ns;
        uint64_t in_flight =
            victim != sim->receiver
                ? sim_counter(victim,
                              victim == sim->sender ? COUNTER_bytes_sent : COUNTER_bytes_received)
                : sim_counter(victim, COUNTER_bytes_received);
        sim_stop(victim);
        assert_true(sim->now_ns - began_ns < 100 * MILLISECOND);
        assert_int_equal(victim->exit_status, victim != sim->broker);
        if (victim == sim->receiver)
            assert_true(victim->sink->synced >= in_flight &&
                        victim->sink->synced == victim->output_bytes);
        else
            assert_true(sim_counter(sim->sender, COUNTER_bytes_acknowledged) >= in_flight);
        if (victim == sim->sender && i % 2 == 1)
            assert_int_equal(sim_disk_survivor(sim).end.offset, victim->input_offset);
        assert_false(sim_disk_survivor(sim).has_ended);
        sim_destroy(sim);
    }
}

static void a_stop_has_a_deadline(void **state)
{
    for (unsigned i = 0; i < 3; i++) {
        struct sim *sim = midway("pipeline.total_data_bytes=9MB");
        struct sim_node *const nodes[] = { sim->sender, sim->broker, sim->receiver };
        (i == 2 ? sim->receiver : sim->broker)->holds = i == 2 ? HOLD_OUTPUT : HOLD_PULLS;
        sim_run_for(sim, SECOND);
        sim_signal(nodes[i]);
        sim_run_for(sim, 4 * SECOND);
        assert_false(nodes[i]->is_done);
        sim_run_for(sim, 3 * SECOND);
        assert_true(nodes[i]->is_done);
        sim_destroy(sim);
    }
}

static void without_a_log_a_restarted_peer_fails_the_stream(void **state)
{
    for (enum sim_role role = SIM_SENDER; role <= SIM_RECEIVER; role += 2) {
        struct sim *sim = midway(NO_PERSIST " pipeline.total_data_bytes=9MB");
        struct sim_node *other = role == SIM_SENDER ? sim->receiver : sim->sender;
        sim_run_for(sim, MILLISECOND);
        sim_crash(role == SIM_SENDER ? sim->sender : sim->receiver, CRASH_KILL);
        sim_start(sim, role, "");
        sim_expect_exit(other, 1);
        check_contains(sim_messages(), "without a log the stream cannot go on");
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restarted_sender_sends_only_the_rest),
        cmocka_unit_test(what_a_lost_link_never_acknowledged_is_counted_on_the_next),
        cmocka_unit_test(another_input_is_refused_and_changes_nothing),
        cmocka_unit_test(sending_a_finished_stream_again_does_nothing),
        cmocka_unit_test(only_a_pipe_with_ack_on_receive_loses_to_a_crash),
        cmocka_unit_test(a_damaged_tail_is_named_and_sent_again),
        cmocka_unit_test(a_receiver_that_got_ahead_goes_on_only_with_the_same_bytes),
        cmocka_unit_test(a_live_name_is_refused_and_a_dead_one_waited_out),
        cmocka_unit_test(a_lost_broker_is_tried_for_reconnect_timeout),
        cmocka_unit_test(later_senders_append_while_receivers_wait),
        cmocka_unit_test(an_appending_sender_that_is_killed_resumes_its_own_input),
        cmocka_unit_test(an_input_whose_sender_said_no_goodbye_is_still_followed),
        cmocka_unit_test(a_sender_does_not_vouch_for_what_the_broker_knows_is_lost),
        cmocka_unit_test(the_buffer_takes_a_pipe_while_the_broker_is_away),
        cmocka_unit_test(a_stop_finishes_the_batches_in_flight_and_leaves_the_stream_open),
        cmocka_unit_test(a_stop_has_a_deadline),
        cmocka_unit_test(without_a_log_a_restarted_peer_fails_the_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
