/* A receiver's files: resuming them, refusing them, and rotating them. */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "support/confine.h"
#include "support/process.h"

#define FIRST "one\ntwo\nthree\n"
#define REST "four\nfive\n"
#define SERIES(position) "output.0000000000000000000" #position

static struct process *broker;

static void append(const char *text, const char *on_eof)
{
    file_write_text("input", text);
    run(0, "srcd %s sender.input=input sender.framing=lines sender.on_eof=%s", address_of(broker),
        on_eof);
}

static struct process *start_receiver(const char *settings)
{
    return spawn("sinkd %s receiver.output=output %s", address_of(broker), settings);
}

static const char *receive(int status, const char *settings)
{
    return errors_of(finished(start_receiver(settings), status));
}

/* A receiver has stopped after FIRST, and the stream has ended after REST. */
static void stop_halfway(const char *settings)
{
    broker = start_broker("");
    append(FIRST, "keep_open");
    struct process *receiver = start_receiver(settings);
    await_counter(receiver, COUNTER_bytes_delivered, strlen(FIRST));
    end_process(receiver, SIGTERM);
    append(REST, "end");
}

static void a_file_is_cut_back_to_the_cursor(void **state)
{
    stop_halfway("");
    check_contains(receive(2, "receiver.output=-"), "cursor belongs to a file");
    end_process(broker, SIGTERM);
    broker = restart_broker(broker, "");
    assert_int_equal(shell("echo a tail that was never confirmed >>output"), 0);
    check_contains(receive(0, ""), "starting at position 3 (byte 14), where the cursor is");
    assert_file_holds("output", FIRST REST);
    check_contains(receive(0, ""), "0 bytes, in 0 messages, are delivered");
    assert_file_holds("output", FIRST REST);
}

static void a_file_that_does_not_match_the_cursor_is_left_alone(void **state)
{
    static const char *const cases[][2] = {
        { "one\ntwo\n", "output is shorter now, but this receiver's output held 14 bytes" },
        { "one\nTWO\nthree\nmore", "output does not hold what this receiver wrote" },
    };
    stop_halfway("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        file_write_text("output", cases[i][0]);
        check_contains(receive(2, "receiver.overwrite=true"), cases[i][1]);
        assert_file_holds("output", cases[i][0]);
    }
    assert_int_equal(rename("output", "moved"), 0);
    check_contains(receive(2, ""), "output is missing");
    assert_int_equal(access("output", F_OK), -1);

    file_write_text("output", FIRST "someone else's");
    check_contains(receive(2, ""), "is not the file that this receiver began");
    assert_file_holds("output", FIRST "someone else's");
    file_write_text("output", FIRST); /* as when it is restored from a copy */
    receive(0, "");
    assert_file_holds("output", FIRST REST);
}

static void a_foreign_file_is_replaced_only_when_asked(void **state)
{
    broker = start_broker("");
    append("", "keep_open");
    struct process *receiver = spawn("sinkd %s receiver.output=mistake", address_of(broker));
    await_stall(receiver, STALL_NO_SENDER);
    end_process(receiver, SIGTERM);
    append(FIRST, "end");

    file_write_text("output", "precious");
    check_contains(receive(2, ""), "already holds data"); /* with a cursor that has no bytes */
    check_contains(receive(2, "receiver.name=new"), "already holds data");
    assert_file_holds("output", "precious");
    receive(0, "receiver.overwrite=true");
    assert_file_holds("output", FIRST);
    receive(0, "receiver.overwrite=true receiver.from=2");
    assert_file_holds("output", "three\n");
}

static void a_pipe_goes_on_from_the_cursor_and_says_where(void **state)
{
    stop_halfway("receiver.output=-");
    check_contains(receive(2, ""), "is from a pipe, so output would lack what came before");
    struct process *receiver = run(0, "sinkd %s -- tee rest", address_of(broker));
    assert_file_holds("rest", REST);
    check_contains(errors_of(receiver), "starting at position 3 (byte 14)");
}

/* The folder of this link cannot be synced, so only the file's own will do. */
static void the_folder_that_is_synced_is_the_one_a_link_leads_to(void **state)
{
    broker = start_broker("");
    append(FIRST, "end");
    assert_string_equal(output_of(finished(start_receiver("receiver.output=/proc/self/fd/1"), 0)),
                        FIRST);
}

static void become_a_user_whose_syncfs_fails(void)
{
    become_ordinary_user();
    fail_call(SYS_syncfs, EIO);
}

static void a_drop_folder_is_synced_with_its_file_system(void **state)
{
    broker = start_broker("pipeline.trust_network=true"); /* for the other user */
    append(FIRST, "end");
    assert_int_equal(shell("mkdir -m 333 drop"), 0);
    before_next_exec = become_a_user_whose_syncfs_fails;
    check_contains(receive(1, "receiver.output=drop/output"), "cannot sync the folder");
    before_next_exec = become_ordinary_user;
    receive(0, "receiver.output=drop/output");
    assert_int_equal(shell("chmod 700 drop"), 0);
    assert_file_holds("drop/output", FIRST);
}

static void files_rotate_by_size_and_resume(void **state)
{
    stop_halfway("receiver.rotate=11");
    assert_file_holds(SERIES(0), "one\ntwo\n");
    assert_int_equal(shell("echo unconfirmed >>" SERIES(2) " && cp -a " SERIES(2) " " SERIES(3)),
                     0);
    /* Only where files have attributes can another's be told from one of the series. */
    if (getxattr(SERIES(3), "user.weir.series", NULL, 0) >= 0 || errno != ENOTSUP) {
        file_write_text(SERIES(9), "precious");
        check_contains(receive(2, "receiver.rotate=11"), SERIES(9) " already holds data");
        assert_int_equal(unlink(SERIES(9)), 0);
    }
    assert_int_equal(unlink(SERIES(0)), 0); /* a finished file may be taken away */
    receive(0, "receiver.rotate=11");
    assert_file_holds(SERIES(2), "three\nfour\n");
    assert_file_holds(SERIES(4), "five\n");
    assert_int_equal(access(SERIES(3), F_OK) & access("output", F_OK), -1);

    check_contains(receive(2, "receiver.rotate=1 receiver.name=new"), "already holds data");
    receive(0, "receiver.rotate=1,1h receiver.name=new receiver.overwrite=true");
    assert_int_equal(shell("test $(ls output.* | wc -l) = 5 && cat output.* >whole"), 0);
    assert_file_holds("whole", FIRST REST);
}

static void files_rotate_by_age(void **state)
{
    broker = start_broker("");
    struct process *young = start_receiver("receiver.rotate=1h receiver.name=young "
                                           "receiver.output=young");
    struct process *receiver = start_receiver("receiver.rotate=500ms");
    append("one\n", "keep_open");
    await_counter(receiver, COUNTER_bytes_delivered, 4);
    await_message(receiver, "nothing has moved");
    append("two\n", "end");
    expect_exit(receiver, 0);
    expect_exit(young, 0);
    assert_file_holds(SERIES(0), "one\n");
    assert_file_holds(SERIES(1), "two\n");
    assert_file_holds("young.00000000000000000000", "one\ntwo\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_file_is_cut_back_to_the_cursor),
        process_test(a_file_that_does_not_match_the_cursor_is_left_alone),
        process_test(a_foreign_file_is_replaced_only_when_asked),
        process_test(a_pipe_goes_on_from_the_cursor_and_says_where),
        process_test(the_folder_that_is_synced_is_the_one_a_link_leads_to),
        process_test(a_drop_folder_is_synced_with_its_file_system),
        process_test(files_rotate_by_size_and_resume),
        process_test(files_rotate_by_age),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
