/* A misuse that the arguments alone do not show is an error too, and harms nothing. */
#include "library/program.h"

static void a_copy_of_a_loan_is_given_back_only_once(void **state)
{
    struct weir_message loan;
    serve("");
    weir_handle *sender = open_sender("", 0);
    check_call(weir_loan(sender, &loan, 100, PATIENCE));
    fill_numbered(loan.data, 100, 0);
    struct weir_message copy = loan;
    check_call(weir_send(sender, &loan, 0, PATIENCE));
    check_call(weir_loan(sender, &loan, 100, PATIENCE));
    check_result(weir_send(sender, &copy, 0, PATIENCE), WEIR_MISUSE);
    check_result(weir_release(sender, &copy), WEIR_MISUSE);
    copy = loan;
    check_call(weir_release(sender, &copy));
    check_result(weir_release(sender, &loan), WEIR_MISUSE);
    loan.data = "of the program's own";
    loan.bytes = 2;
    check_call(weir_send(sender, &loan, 0, PATIENCE));
    assert_int_equal(loan.position, 1);
    finish_sender(sender);
}

static void a_received_message_is_released_once_and_ends_with_its_handle(void **state)
{
    struct weir_message held[100];
    serve("");
    weir_handle *sender = open_sender("", 0);
    send_numbered(sender, 0, COUNT_OF(held), 10);
    finish_sender(sender);
    weir_handle *receiver = open_receiver("archive", "");
    for (size_t i = 0; i < COUNT_OF(held); i++)
        check_call(weir_receive(receiver, &held[i], PATIENCE));
    for (size_t i = 2; i < COUNT_OF(held); i++) {
        struct weir_message copy = held[i];
        check_call(weir_release(receiver, &copy));
        check_result(weir_release(receiver, &held[i]), WEIR_MISUSE);
    }
    check_call(weir_close(receiver, PATIENCE));

    /* The next handle is likely to lie where that one did. */
    receiver = open_receiver("archive", "");
    check_call(weir_receive(receiver, &held[2], PATIENCE));
    check_result(weir_release(receiver, &held[0]), WEIR_MISUSE);
    check_result(weir_acknowledge(receiver, &held[1]), WEIR_MISUSE);
    check_call(weir_close(receiver, PATIENCE));
}

static void memory_stays_registered_until_unregistering_has_succeeded(void **state)
{
    static uint8_t memory[100];
    serve("");
    weir_handle *sender = open_sender("", 0);
    check_call(weir_register(sender, memory, sizeof(memory)));
    check_result(weir_unregister(sender, memory, 0), WEIR_TIMEOUT);
    assert_true(is_readable(sender, PATIENCE));
    check_result(weir_register(sender, memory, sizeof(memory)), WEIR_MISUSE);
    check_call(weir_unregister(sender, memory, PATIENCE));
    check_call(weir_register(sender, memory, sizeof(memory)));
    finish_sender(sender);
}

static void a_seek_without_a_log_does_not_break_the_stream(void **state)
{
    serve(NO_LOG);
    weir_handle *receiver = open_receiver(NULL, "");
    weir_handle *sender = open_sender("", 0);
    send_numbered(sender, 0, 2, 10);
    receive_numbered(receiver, 0, 1, 10);
    check_result(weir_seek(receiver, "start"), WEIR_MISUSE);
    check_contains(weir_last_error()->text, "needs a log");
    receive_numbered(receiver, 1, 2, 10);
    check_call(weir_acknowledge(receiver, NULL));
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_copy_of_a_loan_is_given_back_only_once),
        process_test(a_received_message_is_released_once_and_ends_with_its_handle),
        process_test(memory_stays_registered_until_unregistering_has_succeeded),
        process_test(a_seek_without_a_log_does_not_break_the_stream),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
