/* A receiver succeeds only if its folder holds all of the dataset. */
#include <signal.h>
#include <sys/syscall.h>

#include "support/confine.h"
#include "support/process.h"

#define MAKE_INPUTS                                                                       \
    "mkdir -p in/sub more && echo one >in/a && echo two >in/sub/b && ln -s a in/link && " \
    "echo three >more/c"

static struct process *broker;
static unsigned stream;

static void send_folder(const char *words)
{
    run(0, "srcd %s pipeline.stream=s%u %s", address_of(broker), stream, words);
}

static struct process *start_receiver(const char *words)
{
    return spawn("sinkd %s pipeline.stream=s%u %s", address_of(broker), stream, words);
}

static const char *receive(int status, const char *words)
{
    return errors_of(finished(start_receiver(words), status));
}

static int enter(void **state)
{
    int status = scratch_enter(state);
    broker = start_broker("");
    return status < 0 ? status : shell(MAKE_INPUTS);
}

/* It has all of "in", and waits for more. */
static struct process *receive_first(const char *words)
{
    send_folder("in sender.on_eof=keep_open");
    struct process *receiver = start_receiver(words);
    await_counter(receiver, COUNTER_files_delivered, 3);
    return receiver;
}

static void only_the_same_folder_has_had_it_all(void **state)
{
    send_folder("in");
    receive(0, "out/");
    check_contains(receive(2, "new/"), "receiver.from");
    assert_int_equal(count_matches("new"), 0);
    check_contains(receive(2, "more"), "receiver.from");
    assert_int_equal(count_matches("more/.weir-*"), 0);
    check_contains(receive(2, "file"), "receiver.from");
    check_contains(receive(2, "receiver.output=-"), "receiver.from");
    assert_int_equal(rename("out", "moved"), 0);
    receive(0, "moved/");
    assert_int_equal(shell("diff -r in moved && rm -r moved/*"), 0);
    check_contains(receive(2, "moved/"), "receiver.from");
    receive(0, "new/ receiver.from=start");
    assert_int_equal(shell("diff -r in new"), 0);
}

static void an_unpacked_file_is_not_taken_for_another(void **state)
{
    send_folder("in/a sender.part=1/1");
    receive(0, "one receiver.unpack=true");
    receive(0, "one receiver.unpack=true");
    file_write_text("other", "");
    check_contains(receive(2, "other receiver.unpack=true"), "receiver.from");
    assert_int_equal(remove("one"), 0);
    check_contains(receive(2, "one receiver.unpack=true"), "receiver.from");
}

static void a_tail_goes_only_into_the_folder_or_a_copy_of_it(void **state)
{
    end_process(receive_first("out/"), SIGTERM);
    send_folder("more");
    check_contains(receive(2, "new/"), "receiver.from");
    assert_int_equal(shell("cp -a out copy && rm out/a"), 0);
    check_contains(receive(2, "out/"), "out/a was removed or changed");
    assert_int_equal(shell("printf torn >>copy/.weir-partial-s%u+default/placed", stream), 0);
    receive(0, "copy/");
    assert_int_equal(shell("cp more/c in && diff -r in copy"), 0);
}

static void a_folder_that_is_changed_under_the_receiver_is_a_failure(void **state)
{
    static const char *const changes[][2] = {
        { "rm -r out", "out" },
        { "mv out gone && mkdir out", "out was removed, moved or replaced" },
        { "rm -r out/*", "was removed or changed" },
        { ": >out/sub/b", "out/sub/b was removed or changed" },
        { "echo ONE >out/a && touch -d 2001-01-01 out/a", "out/a was removed or changed" },
        { "ln -sfn b out/link", "out/link was removed or changed" },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(changes); i++, stream++) {
        assert_int_equal(shell("rm -rf out gone"), 0);
        struct process *receiver = receive_first("out/");
        assert_int_equal(shell("%s", changes[i / 2][0]), 0);
        if (i % 2 == 0)
            send_folder("more");
        else
            run(0, "weir stream end s%u %s", stream, address_of(broker));
        check_contains(errors_of(finished(receiver, 1)), changes[i / 2][1]);
        check_contains(receive(2, "out/"), "receiver.from");
    }
}

static void a_file_may_be_touched_or_replaced_by_the_stream(void **state)
{
    struct process *receiver = receive_first("out/ receiver.overwrite=true");
    assert_int_equal(shell("touch -d 2001-01-01 out/sub/b && echo newer >more/a"), 0);
    send_folder("more");
    expect_exit(receiver, 0);
    assert_file_holds("out/a", "newer\n");
}

static void a_partial_file_that_was_cut_is_not_continued(void **state)
{
    make_generated("more/large", 4 * MIB);
    struct process *sender = spawn("srcd %s pipeline.stream=s%u more sender.rate=1KB/s "
                                   "sender.burst=500KB sender_to_broker.message_size=7001",
                                   address_of(broker), stream);
    struct process *receiver = start_receiver("out/");
    await_counter(receiver, COUNTER_bytes_delivered, 300000);
    end_process(receiver, SIGTERM);
    end_process(sender, SIGKILL);
    assert_int_equal(shell("truncate -s 0 out/.weir-partial-*/[0-9]*"), 0);
    check_contains(receive(2, "out/"), "receiver.from");
}

static void hide_the_file_system_and_fail_syncfs(void)
{
    fail_call(SYS_fstatfs, ENOSYS);
    fail_call(SYS_syncfs, EIO);
}

static void an_unknown_file_system_is_never_synced_as_a_whole(void **state)
{
    run(0, "weir dataset create many --total-files 200 --file-size 10");
    send_folder("many");
    before_next_exec = hide_the_file_system_and_fail_syncfs;
    receive(0, "out/");
    assert_int_equal(shell("diff -r many out"), 0);
}

#define folder_test(name) cmocka_unit_test_setup_teardown(name, enter, processes_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(only_the_same_folder_has_had_it_all),
        folder_test(an_unpacked_file_is_not_taken_for_another),
        folder_test(a_tail_goes_only_into_the_folder_or_a_copy_of_it),
        folder_test(a_folder_that_is_changed_under_the_receiver_is_a_failure),
        folder_test(a_file_may_be_touched_or_replaced_by_the_stream),
        folder_test(a_partial_file_that_was_cut_is_not_continued),
        folder_test(an_unknown_file_system_is_never_synced_as_a_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
