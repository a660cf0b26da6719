/* One sinkd follows every stream that matches a pattern, and the broker keeps those for it. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define INPUT_BYTES 300000
#define SMALL " sender_to_broker.message_size=10000 "
#define OPEN " sender.on_eof=keep_open"
#define FILES " receiver.output=out/{stream}"
#define TIGHT "broker.segment_size=64KiB broker.retention.bytes=1"

static struct process *broker;

static int enter(void **state)
{
    int status = scratch_enter(state);
    make_input("input", INPUT_BYTES);
    return status | mkdir("out", 0700);
}

static void send_stream(const char *stream, const char *more)
{
    run(0, "srcd %s pipeline.stream=%s" SMALL "input %s", address_of(broker), stream, more);
}

static struct process *follow(const char *more)
{
    struct process *receiver =
        spawn("sinkd %s pipeline.stream=run-* receiver.name=archive" SMALL "%s", address_of(broker),
              more);
    await_message(receiver, "watching for streams");
    return receiver;
}

static void await_whole(struct process *receiver, const char *stream)
{
    char text[128];
    await_message(receiver, text_format(text, sizeof(text), "stream %s: it has ended", stream));
}

static void await_copy(struct process *receiver, const char *stream)
{
    char path[128];
    await_whole(receiver, stream);
    assert_same_files("input", text_format(path, sizeof(path), "out/%s", stream));
}

static const char *stop(struct process *receiver, int status)
{
    kill(receiver->pid, SIGTERM);
    return errors_of(finished(receiver, status));
}

static struct process *ask(int status, const char *words)
{
    return run(status, "weir stream %s %s", words, address_of(broker));
}

static uint64_t first_kept(const char *stream)
{
    char words[128];
    text_format(words, sizeof(words), "stat --json %s", stream);
    json_t *status = json_loads(output_of(ask(0, words)), 0, NULL);
    uint64_t position = number_at(status, "first.position");
    json_decref(status);
    return position;
}

static void restart(int signal, const char *settings)
{
    end_process(broker, signal);
    broker = restart_broker(broker, settings);
}

static void one_receiver_gets_the_streams_that_exist_and_those_to_come(void **state)
{
    broker = start_broker("");
    send_stream("run-1", "");
    send_stream("other", "");
    struct process *receiver = follow(FILES);
    send_stream("run-2", "");
    await_copy(receiver, "run-1");
    await_copy(receiver, "run-2");
    check_contains(stop(receiver, 0), "2 whole, 0 incomplete");
    assert_int_equal(count_matches("out/*"), 2);
}

static void a_restart_leaves_finished_streams_alone(void **state)
{
    file_write_text("empty", "");
    broker = start_broker("");
    run(0, "srcd %s pipeline.stream=run-empty empty", address_of(broker));
    send_stream("run-1", "");
    send_stream("run-open", OPEN);
    struct process *receiver = follow(FILES);
    await_whole(receiver, "run-empty");
    await_counter(receiver, COUNTER_bytes_delivered, 2 * (uint64_t)INPUT_BYTES);
    await_copy(receiver, "run-1");
    check_contains(stop(receiver, 1), "stream run-open: it is not finished");
    assert_int_equal(unlink("out/run-empty") | unlink("out/run-1"), 0);

    /* Its cursor is at the end already, but it has yet to hear how the stream ended. */
    ask(0, "abort run-open");
    restart(SIGTERM, "");
    receiver = follow(FILES);
    await_message(receiver, "stream run-open: it is incomplete");
    check_contains(stop(receiver, 3), "0 whole, 1 incomplete");
    assert_int_equal(unlink("out/run-open"), 0);
    restart(SIGTERM, "");
    check_contains(stop(follow(FILES), 0), "0 whole, 0 incomplete");
    assert_int_equal(count_matches("out/*"), 0);
}

/* Its files must never change. The receiver has finished run-1, and not begun run-2. */
static void a_log_with_a_finished_cursor_opens(void **state)
{
    assert_int_equal(shell("cp -r '%s/finished-cursors/.' . && mkdir log/.patterns && "
                           "touch 'log/.patterns/archive+run-*'",
                           WEIR_FIXTURE_DIR),
                     0);
    broker = start_broker("");
    check_contains(output_of(ask(0, "patterns")), "run-*                archive              no");
    struct process *receiver = follow(FILES);
    await_whole(receiver, "run-2");
    check_contains(stop(receiver, 0), "1 whole, 0 incomplete");
    assert_file_holds("out/run-2", "two\n");
    assert_int_equal(count_matches("out/*"), 1);
}

static void a_receiver_that_stopped_at_until_has_not_finished(void **state)
{
    broker = start_broker("");
    send_stream("run-1", OPEN);
    run(0, "sinkd %s pipeline.stream=run-1 receiver.name=archive receiver.until=30" SMALL FILES,
        address_of(broker));
    ask(0, "abort run-1");
    await_message(follow(FILES), "stream run-1: it is incomplete");
}

static void no_stream_is_missed_when_the_broker_is_killed(void **state)
{
    broker = start_broker("broker.cores=0-1");
    struct process *receiver = follow(FILES);
    kill(receiver->pid, SIGSTOP);
    send_stream("run-1", "");
    restart(SIGKILL, "broker.cores=0-1");
    send_stream("run-2", "");
    kill(receiver->pid, SIGCONT);
    await_copy(receiver, "run-1");
    await_copy(receiver, "run-2");
    send_stream("run-3", "");
    await_copy(receiver, "run-3");
    check_contains(stop(receiver, 0), "3 whole");
}

static void retention_waits_for_a_receiver_that_is_down(void **state)
{
    assert_int_equal(mkdir("a", 0700) | mkdir("b", 0700), 0);
    broker = start_broker("broker.log_dir=a,b broker.segment_size=64KiB");
    send_stream("run-old", "");
    /* It registers its pattern, and cannot write the stream that exists. */
    file_write_text("out/run-old", "in the way");
    stop(follow(FILES), 1);
    assert_int_equal(unlink("out/run-old"), 0);
    assert_int_equal(count_matches("?/.patterns/archive+run-*"), 2);
    restart(SIGKILL, "broker.log_dir=a,b " TIGHT);
    send_stream("run-new", "");
    send_stream("other", "");
    assert_true(first_kept("other") > 0);
    check_contains(output_of(ask(0, "stat run-new")), "retention waits for the cursor of archive");
    check_contains(output_of(ask(0, "patterns")), "run-*                archive              no");

    struct process *receiver = follow(FILES);
    await_copy(receiver, "run-old");
    await_copy(receiver, "run-new");
    stop(receiver, 0);
    await_message(broker, "stream run-new: retention deletes");
}

static void a_total_keeps_a_stream_until_its_end_has_been_heard(void **state)
{
    broker = start_broker("broker.retention.total_bytes=100KiB");
    struct process *receiver = follow(FILES);
    send_stream("run-1", OPEN);
    await_counter(receiver, COUNTER_bytes_delivered, INPUT_BYTES);
    stop(receiver, 1);
    ask(0, "abort run-1");
    send_stream("run-2", "");
    send_stream("other", "");
    await_message(broker, "stream other: retention removes it");
    receiver = follow(FILES);
    await_message(broker, "stream run-1: retention removes it");
    await_message(broker, "stream run-2: retention removes it");
    check_contains(stop(receiver, 3), "1 whole, 1 incomplete, 0 deleted too soon");
    assert_same_files("input", "out/run-2");
}

static void an_operator_gives_up_a_stream_or_drops_the_pattern(void **state)
{
    broker = start_broker(TIGHT);
    struct process *receiver = follow(FILES);
    check_contains(output_of(ask(0, "patterns --json")), "\"is_attached\": true");
    check_contains(errors_of(ask(1, "forget run-* archive")), "is attached; stop it first");
    stop(receiver, 0);
    send_stream("run-1", "");
    send_stream("run-2", "");
    send_stream("run-open", OPEN);
    check_contains(errors_of(ask(1, "forget run-open archive")), "end it first");
    check_contains(errors_of(ask(0, "forget run-1 archive")), "counts as finished");
    assert_true(first_kept("run-1") > 0);
    assert_int_equal(first_kept("run-2"), 0);

    check_contains(errors_of(ask(0, "forget run-* archive")), "with 3 cursors");
    assert_true(first_kept("run-2") > 0);
    check_contains(errors_of(ask(1, "forget run-* archive")), "follows no pattern");
    restart(SIGKILL, TIGHT);
    assert_string_equal(output_of(ask(0, "patterns --json")), "[]\n");
    send_stream("run-3", "");
    assert_true(first_kept("run-3") > 0);
}

static void a_stream_that_is_made_again_does_not_overwrite_its_predecessor(void **state)
{
    broker = start_broker("");
    struct process *receiver = follow(FILES);
    send_stream("run-1", "");
    await_copy(receiver, "run-1");
    await_message(broker, "has all of it");
    ask(0, "delete run-1");
    file_write_text("second", "second");
    run(0, "srcd %s pipeline.stream=run-1 second", address_of(broker));
    await_message(receiver, "out/run-1 already holds data");
    assert_same_files("input", "out/run-1");

    /* The others go on, and this one does once its trouble has passed. */
    send_stream("run-2", "");
    await_copy(receiver, "run-2");
    assert_int_equal(rename("out/run-1", "first"), 0);
    await_message(receiver, "6 bytes, in 1 message");
    check_contains(stop(receiver, 0), "3 whole");
    assert_file_holds("out/run-1", "second");
}

static void datasets_go_to_folders_which_a_successor_leaves_alone(void **state)
{
    assert_int_equal(mkdir("in", 0700), 0);
    file_write_text("in/a", "first");
    broker = start_broker("");
    struct process *receiver = follow("receiver.output=out/{stream}/");
    run(0, "srcd %s pipeline.stream=run-1 in", address_of(broker));
    await_whole(receiver, "run-1");
    await_message(broker, "has all of it");
    ask(0, "delete run-1");
    file_write_text("in/a", "second");
    run(0, "srcd %s pipeline.stream=run-1 in", address_of(broker));
    await_message(receiver, "stream run-1: trying again");
    check_contains(stop(receiver, 1), "receiver.overwrite");
    assert_file_holds("out/run-1/a", "first");
}

static void a_stream_that_is_deleted_too_soon_fails_the_receiver(void **state)
{
    broker = start_broker("");
    struct process *receiver = follow("receiver.output=out/{stream}/data");
    file_write_text("out/run-1", "no folder");
    send_stream("run-1", "");
    await_message(receiver, "stream run-1: cannot make the folder out/run-1");
    ask(0, "delete run-1");
    await_message(receiver, "stream run-1: it was deleted before");
    send_stream("run-2", "");
    await_whole(receiver, "run-2");
    assert_same_files("input", "out/run-2/data");
    check_contains(stop(receiver, 1), "1 whole, 0 incomplete, 1 deleted too soon");
}

static void a_stream_that_is_settled_elsewhere_fails_the_receiver(void **state)
{
    file_write_text("out/run-1", "in the way");
    file_write_text("out/run-2", "in the way");
    broker = start_broker("");
    send_stream("run-1", "");
    send_stream("run-2", "");
    struct process *receiver = follow(FILES);
    await_message(receiver, "stream run-1: trying again");
    await_message(receiver, "stream run-2: trying again");

    /* It hears of neither as it happens. */
    kill(receiver->pid, SIGSTOP);
    restart(SIGTERM, "");
    run(0, "sinkd %s pipeline.stream=run-1 receiver.name=archive copy", address_of(broker));
    ask(0, "delete run-2");
    kill(receiver->pid, SIGCONT);
    await_message(receiver, "stream run-1: this receiver has missed it");
    send_stream("run-3", "");
    await_copy(receiver, "run-3");
    const char *errors = stop(receiver, 1);
    /* The broker tells of a deletion only while it has that name in memory. */
    if (strstr(errors, "1 deleted too soon, 1 missed, 0 not finished") == NULL)
        check_contains(errors, "0 deleted too soon, 2 missed, 0 not finished");
}

static void an_idle_stream_gives_way_and_is_called_back(void **state)
{
    broker = start_broker("");
    struct process *receiver = follow("receiver.max_streams=1" FILES);
    send_stream("run-idle", OPEN);
    send_stream("run-1", "");
    await_copy(receiver, "run-1");
    check_contains(errors_of(receiver), "stream run-idle: it is idle, and gives way");
    send_stream("run-idle", OPEN);
    await_counter(receiver, COUNTER_bytes_delivered, 3 * (uint64_t)INPUT_BYTES);
    ask(0, "end run-idle");
    await_whole(receiver, "run-idle");
    assert_null(strstr(stop(receiver, 0), "error"));
    assert_null(strstr(errors_of(broker), "warning"));
    assert_int_equal(shell("cat input input | cmp - out/run-idle"), 0);
}

static void open_streams_leave_a_command_for_those_that_end(void **state)
{
    broker = start_broker("");
    struct process *receiver = follow("receiver.max_streams=2 -- cp /dev/stdin out/{stream}");
    send_stream("run-a", OPEN);
    send_stream("run-b", OPEN);
    send_stream("run-1", "");
    await_copy(receiver, "run-1");
    assert_int_equal(count_matches("out/run-b"), 0);
    ask(0, "end run-a");
    ask(0, "end run-b");
    await_copy(receiver, "run-a");
    await_copy(receiver, "run-b");
    stop(receiver, 0);
}

static void every_run_of_a_command_gets_its_stream_from_the_start(void **state)
{
    static const char *const command = "-- sh copy {stream}";
    file_write_text("copy", "cat >out/$1 && echo $1 >>ends\n");
    broker = start_broker("");
    send_stream("run-grows", OPEN);
    send_stream("run-ends", OPEN);
    struct process *receiver = follow(command);
    await_counter(receiver, COUNTER_bytes_delivered, 2 * (uint64_t)INPUT_BYTES);
    stop(receiver, 1);
    assert_int_equal(count_matches("ends"), 0);

    send_stream("run-grows", OPEN);
    ask(0, "end run-grows");
    ask(0, "end run-ends");
    receiver = follow(command);
    await_whole(receiver, "run-grows");
    await_copy(receiver, "run-ends");
    check_contains(stop(receiver, 0), "2 whole");
    assert_int_equal(shell("cat input input | cmp - out/run-grows"), 0);
}

static void a_broker_without_a_log_is_followed_too(void **state)
{
    broker = start_broker("broker.forward_strategy=passthrough broker.passthrough_persist=false");
    struct process *early =
        spawn("srcd %s pipeline.stream=run-1" SMALL "input", address_of(broker));
    await_message(broker, "attached at position 0");
    struct process *receiver = follow(FILES);
    expect_exit(early, 0);
    send_stream("run-2", "");
    await_copy(receiver, "run-1");
    await_copy(receiver, "run-2");
    stop(receiver, 0);
}

static void a_name_is_only_ever_text(void **state)
{
    broker = start_broker("");
    send_stream("discard", "");
    struct process *receiver =
        spawn("sinkd %s pipeline.stream=?iscard receiver.name=all {stream}", address_of(broker));
    await_whole(receiver, "discard");
    assert_same_files("input", "discard");
}

static void settings_that_cannot_serve_a_pattern_are_refused(void **state)
{
    static const char *const cases[][2] = {
        { "sinkd out/all.dat", "would mix its streams" },
        { "sinkd out/{stream}", "set receiver.name" },
        { "sinkd -", "would mix its streams" },
        { "sinkd missing/{stream}", "cannot write missing/" },
        { "sinkd receiver.from=start out/{stream}", "from its cursor to its end" },
        { "sinkd receiver.until=5 out/{stream}", "from its cursor to its end" },
        { "srcd input", "is not a name but a pattern" },
        { "weir run", "is not a name but a pattern" },
        { "weir stream stat", "is not a name but a pattern" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(
            errors_of(run(2, "%s pipeline.stream=run-* broker.address=127.0.0.1:1", cases[i][0])),
            cases[i][1]);
    check_contains(errors_of(run(2, "sinkd pipeline.stream=run-* -- cat")), "could not tell");
    check_contains(errors_of(run(2, "sinkd pipeline.stream=* -- {stream}")), "may not choose");
    check_contains(errors_of(run(2, "sinkd pipeline.stream=../*")), "is not a name");
    run(0, "sinkd --check pipeline.stream=run-*");
}

#define pattern_test(name) cmocka_unit_test_setup_teardown(name, enter, processes_leave)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        pattern_test(one_receiver_gets_the_streams_that_exist_and_those_to_come),
        pattern_test(a_restart_leaves_finished_streams_alone),
        pattern_test(a_log_with_a_finished_cursor_opens),
        pattern_test(a_receiver_that_stopped_at_until_has_not_finished),
        pattern_test(no_stream_is_missed_when_the_broker_is_killed),
        pattern_test(retention_waits_for_a_receiver_that_is_down),
        pattern_test(a_total_keeps_a_stream_until_its_end_has_been_heard),
        pattern_test(an_operator_gives_up_a_stream_or_drops_the_pattern),
        pattern_test(a_stream_that_is_made_again_does_not_overwrite_its_predecessor),
        pattern_test(datasets_go_to_folders_which_a_successor_leaves_alone),
        pattern_test(a_stream_that_is_deleted_too_soon_fails_the_receiver),
        pattern_test(a_stream_that_is_settled_elsewhere_fails_the_receiver),
        pattern_test(an_idle_stream_gives_way_and_is_called_back),
        pattern_test(open_streams_leave_a_command_for_those_that_end),
        pattern_test(every_run_of_a_command_gets_its_stream_from_the_start),
        pattern_test(a_broker_without_a_log_is_followed_too),
        pattern_test(a_name_is_only_ever_text),
        pattern_test(settings_that_cannot_serve_a_pattern_are_refused),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
