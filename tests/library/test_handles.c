/* A handle's life: its ends, its cursor, its errors, and what it leaves behind in the process. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library/program.h"

static const struct weir_options a_sender = { .role = WEIR_SENDER };

static uint64_t next_of(weir_handle *handle)
{
    struct weir_progress progress;
    check_call(weir_progress(handle, &progress));
    return progress.next;
}

static void only_a_sender_that_resumes_follows_one_that_stopped_or_aborted(void **state)
{
    struct weir_message message = { .data = "x", .bytes = 1 };
    serve("");
    weir_handle *sender = open_sender("", WEIR_RESUME);
    send_numbered(sender, 0, 3, 100);
    check_call(weir_close(sender, PATIENCE));
    check_result(try_open(&sender, a_sender, "", PATIENCE), WEIR_REFUSED);
    check_contains(weir_last_error()->text, "cut short at position 3 (byte 300); resume it");
    assert_null(sender);

    sender = open_sender("", WEIR_RESUME);
    assert_int_equal(next_of(sender), 3);
    send_numbered(sender, 3, 5, 100);
    check_call(weir_abort(sender, "the lamp failed", PATIENCE));
    check_result(weir_end(sender, PATIENCE), WEIR_MISUSE);
    check_call(weir_close(sender, 0));
    weir_handle *receiver = open_receiver(NULL, "");
    receive_numbered(receiver, 0, 5, 100);
    check_result(weir_receive(receiver, &message, PATIENCE), WEIR_INCOMPLETE);
    check_contains(weir_last_error()->text, "the lamp failed");
    check_call(weir_close(receiver, PATIENCE));

    sender = open_sender("", WEIR_RESUME);
    send_numbered(sender, 5, 8, 100);
    finish_sender(sender);
    receiver = open_receiver(NULL, "");
    receive_numbered(receiver, 0, 8, 100);
    finish_receiver(receiver, WEIR_END);

    check_result(try_open(&sender, a_sender, "", PATIENCE), WEIR_REFUSED);
    sender = open_sender("", WEIR_RESUME);
    assert_int_equal(next_of(sender), 8);
    check_result(weir_send(sender, &message, 0, PATIENCE), WEIR_REFUSED);
    finish_sender(sender);
}

#define LOSE_FLAG "--lose-a-sender"

/* In a process of its own, this leaves one durable message and ends with no farewell. */
static int lose_a_sender(const char *broker_address)
{
    const char *settings[] = { "sender.on_eof=keep_open", "pipeline.trust_network=true", NULL };
    const struct weir_options given = { sizeof(given), WEIR_SENDER, .address = broker_address,
                                        .settings = settings };
    struct weir_message message = { .data = "lost", .bytes = 4 };
    weir_handle *sender = NULL;
    return weir_open(&sender, &given, PATIENCE) < 0 ||
           weir_send(sender, &message, 0, PATIENCE) < 0 ||
           weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE) < 0;
}

static void a_lost_sender_of_an_open_stream_leaves_a_gap(void **state)
{
    static const char keep_open[] = "sender.on_eof=keep_open";
    struct weir_message message;
    struct process *broker = serve("");
    weir_handle *sender = open_sender(keep_open, 0);
    send_numbered(sender, 0, 2, 10);
    check_call(weir_close(sender, PATIENCE));
    run(0, "/proc/self/exe " LOSE_FLAG " %s", strchr(address_of(broker), '=') + 1);
    sender = open_sender(keep_open, 0);
    send_numbered(sender, 3, 5, 10);
    check_call(weir_wait(sender, WEIR_DURABLE, 4, PATIENCE));
    run(0, "weir stream end %s", address_of(broker));
    check_result(weir_loan(sender, &message, 1, PATIENCE), WEIR_REFUSED);
    check_call(weir_close(sender, PATIENCE));

    weir_handle *receiver = open_receiver(NULL, "");
    for (uint64_t position = 0; position < 5; position++) {
        check_call(weir_receive(receiver, &message, PATIENCE));
        assert_int_equal(message.flags & WEIR_AFTER_GAP, position == 3);
        check_call(weir_release(receiver, &message));
    }
    finish_receiver(receiver, WEIR_INCOMPLETE);
}

static void a_cursor_follows_what_is_acknowledged(void **state)
{
    struct weir_message third;
    struct process *broker = serve("");
    weir_handle *sender = open_sender("", 0);
    send_numbered(sender, 0, 10, 100);
    weir_handle *receiver = open_receiver("archive", "");
    receive_numbered(receiver, 0, 2, 100);
    check_call(weir_receive(receiver, &third, PATIENCE));
    receive_numbered(receiver, 3, 6, 100);
    check_call(weir_acknowledge(receiver, &third));
    check_call(weir_close(receiver, PATIENCE));

    /* A new link goes on after what the program has, and does not pass for an acknowledgement. */
    receiver = open_receiver("archive", "");
    check_call(weir_receive(receiver, &third, PATIENCE));
    receive_numbered(receiver, 4, 10, 100);
    end_process(broker, SIGKILL);
    restart_broker(broker, "");
    send_numbered(sender, 10, 12, 100);
    receive_numbered(receiver, 10, 12, 100);
    assert_numbered(&third, 100, 3);
    check_call(weir_close(receiver, PATIENCE));
    finish_sender(sender);

    receiver = open_receiver("archive", "");
    receive_numbered(receiver, 3, 12, 100);
    finish_receiver(receiver, WEIR_END);
    finish_receiver(open_receiver("archive", ""), WEIR_END);
}

static void a_receiver_seeks(void **state)
{
    struct weir_message message;
    serve("");
    weir_handle *sender = open_sender("", 0);
    send_numbered(sender, 0, 50, 100);
    finish_sender(sender);
    weir_handle *receiver = open_receiver(NULL, "");
    check_call(weir_seek(receiver, "48"));
    receive_numbered(receiver, 48, 50, 100);
    check_result(weir_receive(receiver, &message, PATIENCE), WEIR_END);
    check_result(weir_seek(receiver, "soon"), WEIR_MISUSE);
    check_call(weir_seek(receiver, "51"));
    check_result(weir_receive(receiver, &message, PATIENCE), WEIR_REFUSED);
    check_contains(weir_last_error()->text, "has only 50 messages");
    check_call(weir_seek(receiver, "start"));
    check_call(weir_receive(receiver, &message, PATIENCE));
    check_call(weir_seek(receiver, "7"));
    receive_numbered(receiver, 7, 50, 100);
    assert_numbered(&message, 100, 0);
    finish_receiver(receiver, WEIR_END);
}

static void the_descriptor_says_when_to_call_again(void **state)
{
    struct weir_message message;
    serve("");
    weir_handle *sender = open_sender("", 0);
    weir_handle *receiver = open_receiver(NULL, "");
    send_numbered(sender, 0, 1, 10);
    receive_numbered(receiver, 0, 1, 10);
    check_result(weir_receive(receiver, &message, 0), WEIR_TIMEOUT);
    assert_false(is_readable(receiver, 100));
    send_numbered(sender, 1, 2, 10);
    assert_true(is_readable(receiver, PATIENCE));
    check_call(weir_receive(receiver, &message, 0));
    while (weir_end(sender, 0) == WEIR_TIMEOUT)
        assert_true(is_readable(sender, PATIENCE));
    check_call(weir_close(sender, 0));
    finish_receiver(receiver, WEIR_END);
}

static void a_dead_broker_is_an_error_that_says_what_is_stored(void **state)
{
    struct process *broker = serve("");
    weir_handle *sender = open_sender("pipeline.reconnect_timeout=200ms", 0);
    send_numbered(sender, 0, 2, 10);
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    kill(broker->pid, SIGSTOP);
    send_numbered(sender, 2, 3, 10);
    end_process(broker, SIGKILL);
    check_result(weir_wait(sender, WEIR_DURABLE, 2, PATIENCE), WEIR_AWAY);
    assert_int_equal(weir_last_error()->fate, WEIR_MAYBE_STORED);
    check_call(weir_wait(sender, WEIR_DURABLE, 1, 0));
    check_result(weir_send(sender, &(struct weir_message){ 0 }, 0, PATIENCE), WEIR_AWAY);
    assert_int_equal(weir_last_error()->fate, WEIR_NOT_STORED);
    check_result(weir_close(sender, PATIENCE), WEIR_AWAY);

    check_result(try_open(&sender, a_sender, "", 300), WEIR_TIMEOUT);
    check_contains(weir_last_error()->text, "cannot connect to");
    check_call(try_open(&sender, a_sender, "", 0));
    check_result(weir_send(sender, &(struct weir_message){ 0 }, 0, 0), WEIR_TIMEOUT);
    check_call(weir_close(sender, PATIENCE));
}

static void misuse_is_an_error(void **state)
{
    static char meta[WEIR_META_BYTES_MAX + 1];
    struct weir_message message = { .data = "abc", .bytes = 3 };
    weir_handle *handle = NULL;
    serve("");
    check_result(weir_open(&handle, &a_sender, 0), WEIR_MISUSE);
    check_result(try_open(&handle, (struct weir_options){ 0 }, "", 0), WEIR_MISUSE);
    check_result(try_open(&handle, a_sender, "sender.bufer=1", 0), WEIR_SETTINGS);
    check_contains(weir_last_error()->text, "sender.buffer");
    check_result(try_open(&handle, a_sender, "sender.framing=lines", 0), WEIR_SETTINGS);
    check_result(try_open(&handle, a_sender, "broker.address=owl://localhost:1", PATIENCE),
                 WEIR_SETTINGS);
    check_result(weir_send(NULL, &message, 0, 0), WEIR_MISUSE);
    check_call(weir_close(NULL, 0));

    weir_handle *sender = open_sender("", 0);
    weir_handle *receiver = open_receiver(NULL, "");
    check_result(weir_send(receiver, &message, 0, 0), WEIR_MISUSE);
    check_result(weir_receive(sender, &message, 0), WEIR_MISUSE);
    check_result(weir_release(sender, &message), WEIR_MISUSE);
    check_result(weir_acknowledge(receiver, &message), WEIR_MISUSE);
    check_result(weir_send(sender, &message, WEIR_KEEP, 0), WEIR_MISUSE);
    check_result(weir_wait(sender, WEIR_DURABLE, 0, 0), WEIR_MISUSE);
    message.part_bytes = (const uint32_t[]){ 1, 1 };
    message.part_count = 2;
    check_result(weir_send(sender, &message, 0, 0), WEIR_MISUSE);
    message = (struct weir_message){ .meta = meta, .meta_bytes = sizeof(meta) };
    check_result(weir_send(sender, &message, 0, 0), WEIR_TOO_LARGE);
    check_call(weir_loan(sender, &message, 10, PATIENCE));
    message.bytes = 11;
    check_result(weir_send(sender, &message, 0, 0), WEIR_MISUSE);
    check_call(weir_release(sender, &message));
    send_numbered(sender, 0, 1, 10);
    finish_sender(sender);
    receive_numbered(receiver, 0, 1, 10);
    finish_receiver(receiver, WEIR_END);
}

static void a_child_cannot_use_its_parents_handle(void **state)
{
    struct weir_message message = { .data = "x", .bytes = 1 };
    int status = -1;
    serve("");
    weir_handle *sender = open_sender("", 0);
    pid_t child = fork();
    if (child == 0)
        _exit(weir_send(sender, &message, 0, 0) != WEIR_FORKED ||
              weir_close(sender, 0) != WEIR_FORKED);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    send_numbered(sender, 0, 1, 10);
    finish_sender(sender);
}

static void a_child_opens_its_own_handles_except_on_rdma(void **state)
{
    static const struct weir_options kinds[] = { { .role = WEIR_SENDER },
                                                 { .role = WEIR_RECEIVER },
                                                 { .role = WEIR_LIST } };
    weir_handle *handle = NULL;
    int status = -1;
    serve("");
    check_call(weir_close(open_receiver(NULL, ""), PATIENCE));
    pid_t child = fork();
    for (size_t i = 0; child == 0 && i < COUNT_OF(kinds); i++) {
        int result = try_open(&handle, kinds[i], "", PATIENCE);
        bool blames_fork = result == WEIR_SETTINGS && strstr(weir_last_error()->text, "fork");
        if (test_is_on_verbs() ? !blames_fork : result != WEIR_OK)
            _exit(1);
    }
    if (child == 0)
        _exit(0);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static json_t *ask(enum weir_role role, const char *stream)
{
    weir_handle *handle = NULL;
    struct weir_message message;
    check_call(try_open(&handle, (struct weir_options){ .role = role, .stream = stream }, "", 0));
    check_call(weir_receive(handle, &message, PATIENCE));
    json_t *answer = json_loadb(message.data, message.bytes, 0, NULL);
    check_result(weir_receive(handle, &message, PATIENCE), WEIR_END);
    check_call(weir_close(handle, 0));
    return answer;
}

static void streams_are_listed_inspected_and_deleted(void **state)
{
    weir_handle *handle = NULL;
    struct process *broker = serve("");
    weir_handle *sender = open_sender("pipeline.stream=camera", 0);
    send_numbered(sender, 0, 3, 10);
    finish_sender(sender);
    json_t *answers[] = { ask(WEIR_LIST, NULL), ask(WEIR_STAT, "camera"),
                          ask(WEIR_DELETE, "camera") };
    assert_string_equal(json_string_value(json_array_get(answers[0], 0)), "camera");
    assert_int_equal(number_at(answers[1], "end.position"), 3);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        json_decref(answers[i]);
    const struct weir_options again = { .role = WEIR_DELETE, .stream = "camera" };
    check_result(try_open(&handle, again, "", PATIENCE), WEIR_REFUSED);
    kill(broker->pid, SIGSTOP);
    check_result(try_open(&handle, again, "", 50), WEIR_TIMEOUT);
    kill(broker->pid, SIGCONT);
}

static void open_and_close(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        weir_handle *sender = open_sender("", WEIR_RESUME);
        uint64_t next = next_of(sender);
        weir_handle *receiver = open_receiver("reader", "");
        send_numbered(sender, next, next + 1, 10);
        receive_numbered(receiver, next, next + 1, 10);
        check_call(weir_acknowledge(receiver, NULL));
        check_call(weir_close(receiver, PATIENCE));
        weir_close(sender, i % 2 == 0 ? PATIENCE : 0);
    }
}

/* A sanitizer has its own heap, and its own check for leaks. */
static void opening_and_closing_leaks_nothing(void **state)
{
    const char *rounds = getenv("WEIR_OPENS");
    serve("");
    open_and_close(6);
    size_t descriptors = count_matches("/proc/self/fd/*");
    size_t threads = count_matches("/proc/self/task/*");
    size_t heap_bytes = mallinfo2().uordblks;
    open_and_close(rounds != NULL ? (unsigned)strtoul(rounds, NULL, 10) : 20);
    assert_int_equal(count_matches("/proc/self/fd/*"), descriptors);
    assert_in_range(mallinfo2().uordblks, 0, heap_bytes + 16 * KIB);
    assert_int_equal(shell("! grep -q weir-pool /proc/%d/maps", getpid()), 0);
    /* A thread that has been joined may be listed for a moment longer. */
    for (unsigned i = 0; i < 1000 && count_matches("/proc/self/task/*") > threads; i++)
        usleep(10000);
    assert_in_range(count_matches("/proc/self/task/*"), 1, threads);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(only_a_sender_that_resumes_follows_one_that_stopped_or_aborted),
        process_test(a_lost_sender_of_an_open_stream_leaves_a_gap),
        process_test(a_cursor_follows_what_is_acknowledged),
        process_test(a_receiver_seeks),
        process_test(the_descriptor_says_when_to_call_again),
        process_test(a_dead_broker_is_an_error_that_says_what_is_stored),
        process_test(misuse_is_an_error),
        process_test(a_child_cannot_use_its_parents_handle),
        process_test(a_child_opens_its_own_handles_except_on_rdma),
        process_test(streams_are_listed_inspected_and_deleted),
        process_test(opening_and_closing_leaks_nothing),
    };
    if (argc == 3 && strcmp(argv[1], LOSE_FLAG) == 0)
        _exit(lose_a_sender(argv[2]));
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
