/* A wait ends when it should, and no sooner: by the descriptor, in growth and at a close. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "library/program.h"

static void await_durable_by_progress(weir_handle *sender, uint64_t position)
{
    struct weir_progress progress = { 0 };
    for (unsigned i = 0; i < PATIENCE && progress.durable <= position; i++, usleep(1000))
        check_call(weir_progress(sender, &progress));
}

static void one_calls_timeout_does_not_hide_that_another_may_succeed(void **state)
{
    struct weir_message message;
    weir_handle *receiver = NULL;
    struct process *broker = serve("");
    kill(broker->pid, SIGSTOP);
    check_call(try_open(&receiver, (struct weir_options){ .role = WEIR_RECEIVER }, "", 0));
    check_result(weir_wait(receiver, WEIR_CONNECTED, 0, 0), WEIR_TIMEOUT);
    assert_false(is_readable(receiver, 0));
    kill(broker->pid, SIGCONT);
    assert_true(is_readable(receiver, PATIENCE));
    /* As another thread might, which does not poll. */
    check_result(weir_receive(receiver, &message, 1), WEIR_TIMEOUT);
    check_result(weir_receive(receiver, &message, 1), WEIR_TIMEOUT);
    assert_true(is_readable(receiver, 0));
    check_result(weir_receive(receiver, &message, 0), WEIR_TIMEOUT);
    assert_true(is_readable(receiver, 0));
    /* A call that is never made again does not keep the program spinning. */
    check_result(weir_receive(receiver, &message, 0), WEIR_TIMEOUT);
    assert_false(is_readable(receiver, 0));
    check_call(weir_close(receiver, PATIENCE));
}

static void growth_without_a_log_does_not_wait_for_an_acknowledgement(void **state)
{
    serve(NO_LOG);
    weir_handle *receiver = open_receiver(NULL, SMALL_SHAPE);
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    send_numbered(sender, 0, 2, 100);
    receive_numbered(receiver, 0, 2, 100);
    send_numbered(sender, 2, 3, 2 * MIB);
    receive_numbered(receiver, 2, 3, 2 * MIB);
    check_result(weir_wait(sender, WEIR_DURABLE, 0, 100), WEIR_TIMEOUT);
    check_call(weir_acknowledge(receiver, NULL));
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
}

static void an_acknowledgement_counts_after_a_new_link_with_nothing_to_send(void **state)
{
    struct weir_message loan;
    serve(NO_LOG);
    weir_handle *receiver = open_receiver(NULL, SMALL_SHAPE);
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    send_numbered(sender, 0, 2, 100);
    receive_numbered(receiver, 0, 2, 100);
    check_call(weir_loan(sender, &loan, 2 * MIB, PATIENCE));
    check_result(weir_wait(sender, WEIR_DURABLE, 0, 200), WEIR_TIMEOUT);
    check_call(weir_acknowledge(receiver, NULL));
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
}

static void a_message_in_the_way_of_growth_is_no_reason_to_wait(void **state)
{
    uint8_t *memory = aligned_alloc(4096, 8 * MIB);
    const struct weir_options given = { .role = WEIR_RECEIVER,
                                        .memory = memory,
                                        .memory_bytes = 8 * MIB };
    struct weir_message held;
    struct weir_message next;
    weir_handle *receiver = NULL;
    serve("");
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    check_call(try_open(&receiver, given, SMALL_SHAPE, PATIENCE));
    send_numbered(sender, 0, 1, 100);
    check_call(weir_receive(receiver, &held, PATIENCE));
    send_numbered(sender, 1, 2, 2 * MIB);
    finish_sender(sender);
    check_result(weir_receive(receiver, &next, PATIENCE), WEIR_NO_BUFFER);
    assert_numbered(&held, 100, 0);
    check_call(weir_release(receiver, &held));
    receive_numbered(receiver, 1, 2, 2 * MIB);
    finish_receiver(receiver, WEIR_END);
    free(memory);
}

/* In passthrough the log can have a message that a receiver is yet to pull from the sender. */
static void registered_memory_is_free_once_its_message_is_durable(void **state)
{
    static const char settings[] = SMALL_SHAPE "broker_to_receiver.max_concurrent_batches=2";
    static uint8_t memory[100];
    struct weir_message message = { .data = memory, .bytes = sizeof(memory) };
    struct weir_message held[2];
    serve("broker.forward_strategy=passthrough");
    weir_handle *receiver = open_receiver(NULL, settings);
    weir_handle *sender = open_sender(settings, 0);
    for (uint64_t i = 0; i < COUNT_OF(held); i++) {
        send_numbered(sender, i, i + 1, 100);
        check_call(weir_receive(receiver, &held[i], PATIENCE));
    }
    fill_numbered(memory, sizeof(memory), 2);
    check_call(weir_register(sender, memory, sizeof(memory)));
    check_call(weir_send(sender, &message, 0, PATIENCE));
    await_durable_by_progress(sender, 2);
    /* Only shm has made a copy. */
    check_result(weir_wait(sender, WEIR_DURABLE, 2, 0),
                 strcmp(test_scheme, "shm") == 0 ? WEIR_OK : WEIR_TIMEOUT);
    check_call(weir_release(receiver, &held[0]));
    check_call(weir_wait(sender, WEIR_DURABLE, 2, PATIENCE));
    memset(memory, 0, sizeof(memory));
    receive_numbered(receiver, 2, 3, 100);
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
}

static void a_viewer_that_falls_behind_growth_gets_whole_messages_and_the_end(void **state)
{
    struct weir_message message;
    uint64_t next = 1;
    serve("");
    weir_handle *viewer = open_receiver(NULL, SMALL_SHAPE "receiver.lag=skip");
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    send_numbered(sender, 0, 1, MIB / 2);
    receive_numbered(viewer, 0, 1, MIB / 2);
    send_numbered(sender, 1, 50, MIB / 2);
    send_numbered(sender, 50, 60, 2 * MIB);
    finish_sender(sender);
    while (weir_receive(viewer, &message, PATIENCE) == WEIR_OK) {
        assert_in_range(message.position, next, 59);
        assert_numbered(&message, message.position < 50 ? MIB / 2 : 2 * MIB, message.position);
        next = message.position + 1;
        check_call(weir_release(viewer, &message));
    }
    finish_receiver(viewer, WEIR_END);
}

/* Each round closes a little later: while dialing, growing, sending and seeking. */
static void a_handle_may_be_closed_at_any_moment(void **state)
{
    static uint8_t data[2 * MIB];
    serve("broker.forward_strategy=passthrough");
    for (unsigned round = 0; round < 40; round++) {
        const struct weir_options sending = { .role = WEIR_SENDER, .flags = WEIR_RESUME };
        struct weir_message message;
        weir_handle *sender = NULL;
        weir_handle *receiver = NULL;
        check_call(try_open(&sender, sending, SMALL_SHAPE, 0));
        check_call(try_open(&receiver, (struct weir_options){ .role = WEIR_RECEIVER },
                            SMALL_SHAPE "receiver.from=end", 0));
        for (unsigned step = 0; step < round; step++, usleep(200)) {
            message = (struct weir_message){ .data = data, .bytes = step % 8 ? 100 : sizeof(data) };
            int sent = weir_send(sender, &message, 0, 0);
            int received = weir_receive(receiver, &message, 0);
            assert_true(sent == WEIR_OK || sent == WEIR_TIMEOUT);
            assert_true(received == WEIR_OK || received == WEIR_TIMEOUT ||
                        received == WEIR_NO_BUFFER);
            if (step % 16 == 15)
                check_call(weir_seek(receiver, "start"));
        }
        weir_close(round % 2 == 0 ? sender : receiver, 0);
        weir_close(round % 2 == 0 ? receiver : sender, 0);
    }
    check_call(weir_close(open_sender(SMALL_SHAPE, WEIR_RESUME), PATIENCE));
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(one_calls_timeout_does_not_hide_that_another_may_succeed),
        process_test(growth_without_a_log_does_not_wait_for_an_acknowledgement),
        process_test(an_acknowledgement_counts_after_a_new_link_with_nothing_to_send),
        process_test(a_message_in_the_way_of_growth_is_no_reason_to_wait),
        process_test(registered_memory_is_free_once_its_message_is_durable),
        process_test(a_viewer_that_falls_behind_growth_gets_whole_messages_and_the_end),
        process_test(a_handle_may_be_closed_at_any_moment),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
