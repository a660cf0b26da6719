/* A stream that ends well holds exactly its input: files that change, and commands that fail. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define SMALL " sender_to_broker.message_size=1000 "
#define NO_LOG "broker.forward_strategy=passthrough broker.passthrough_persist=false"

static struct process *broker;
static unsigned stream;
static const char *receiver_settings = "";

static const char *state_of_stream(void)
{
    return output_of(run(0, "weir stream stat s%u %s", stream, address_of(broker)));
}

static struct process *start_receiver(void)
{
    return spawn("sinkd %s pipeline.stream=s%u copy%u" SMALL "%s", address_of(broker), stream,
                 stream, receiver_settings);
}

static struct process *start_sender(const char *words)
{
    return spawn("srcd %s pipeline.stream=s%u" SMALL "%s", address_of(broker), stream, words);
}

/* A sender that is held has read its first batch, and no more than its window. */
static struct process *send_during(const char *words, const char *change, struct process **receiver)
{
    char held[256];
    *receiver = start_receiver();
    struct process *sender = start_sender(text_format(held, sizeof(held), "--hold %s", words));
    await_counter(sender, COUNTER_held, 1);
    assert_int_equal(shell("%s", change), 0);
    kill(sender->pid, SIGUSR1);
    return sender;
}

static void begin_case(void)
{
    stream++;
    assert_int_equal(shell("rm -rf in && mkdir in && seq 40000 >in/file"), 0);
}

static void a_file_that_changes_aborts_its_stream(void **state)
{
    static const char *const cases[][2] = {
        { "in/file", "printf X | dd of=in/file conv=notrunc status=none" },
        { "in/file sender.framing=lines", "seq 2 40001 >in/file" },
        { "in/file", "truncate -s 100000 in/file" },
        { "in/file", "touch -r in/file time && printf X 1<>in/file && touch -r time in/file" },
        { "in", "touch -r in/file time && printf X 1<>in/file && touch -r time in/file" },
    };
    struct process *receiver = NULL;
    broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin_case();
        struct process *sender = send_during(cases[i][0], cases[i][1], &receiver);
        check_contains(errors_of(finished(sender, 1)), "in/file changed while it was");
        check_contains(errors_of(finished(receiver, 3)), "its sender aborted it");
        check_contains(state_of_stream(), "state   aborted");
    }
    check_contains(errors_of(finished(start_sender("in/file"), 1)), "its sender aborted it at");

    /* The very input that was sent reopens the stream. */
    begin_case();
    expect_exit(send_during("in/file", cases[0][1], &receiver), 1);
    expect_exit(receiver, 3);
    assert_int_equal(shell("seq 40000 >in/file"), 0);
    expect_exit(start_sender("in/file"), 0);
    expect_exit(start_receiver(), 0);
    assert_int_equal(shell("cmp in/file copy%u", stream), 0);
}

static void a_change_is_noticed_with_checksums_off(void **state)
{
    struct process *receiver = NULL;
    broker = start_broker(NO_LOG " pipeline.verify_checksums=false");
    receiver_settings = "pipeline.verify_checksums=false";
    begin_case();
    expect_exit(
        send_during("in/file pipeline.verify_checksums=false", "printf X 1<>in/file", &receiver),
        1);
    receiver_settings = "";
    expect_exit(receiver, 3);
}

static void a_file_that_is_only_touched_is_sent(void **state)
{
    static const char *const inputs[] = { "in/file", "in/file sender.framing=lines", "in" };
    struct process *receiver = NULL;
    broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        begin_case();
        expect_exit(send_during(inputs[i], "touch in/file && chmod 600 in/file", &receiver), 0);
        expect_exit(receiver, 0);
        assert_int_equal(
            shell(i < 2 ? "cmp in/file copy%u" : "tar -xOf copy%u file | cmp - in/file", stream),
            0);
    }
}

static void a_file_that_grows_is_sent_whole_or_left_open(void **state)
{
    struct process *receiver = NULL;
    broker = start_broker("");
    begin_case();
    expect_exit(send_during("in/file", "seq 100 >>in/file", &receiver), 0);
    expect_exit(receiver, 0);
    assert_int_equal(shell("cmp in/file copy%u", stream), 0);

    /* This one has been read to its end when it grows. */
    stream++;
    assert_int_equal(shell("seq 500 >short"), 0);
    struct process *sender = send_during("short", "echo more >>short", &receiver);
    check_contains(errors_of(finished(sender, 1)), "short grew while it was being sent");
    check_contains(state_of_stream(), "state   open");
    expect_exit(start_sender("short"), 0);
    expect_exit(receiver, 0);
    assert_int_equal(shell("cmp short copy%u", stream), 0);
}

static void a_size_that_is_wrong_is_not_believed(void **state)
{
    broker = start_broker("");
    stream++;
    expect_exit(start_sender("/proc/version"), 0);
    expect_exit(start_receiver(), 0);
    assert_int_equal(shell("cat /proc/version | cmp - copy%u", stream), 0);
    stream++;
    file_write_text("list", "version\n");
    check_contains(errors_of(finished(start_sender("/proc sender.manifest=list"), 1)),
                   "does not have the 0 bytes that its size claims");
}

static void write_script(const char *text)
{
    char script[256];
    file_write_text("producer", text_format(script, sizeof(script), "#!/bin/sh\n%s\n", text));
    assert_int_equal(chmod("producer", 0700), 0);
}

static void a_command_that_fails_aborts_its_stream(void **state)
{
    static const char *const cases[][3] = {
        { "", "echo one; exit 7", "the command ./producer exited with status 7" },
        { NO_LOG, "echo one; printf half; kill -9 $$", "was killed by signal 9" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        stream++;
        broker = start_broker(cases[i][0]);
        write_script(cases[i][1]);
        struct process *receiver = start_receiver();
        check_contains(errors_of(finished(start_sender("sender.framing=lines -- ./producer"), 1)),
                       cases[i][2]);
        check_contains(errors_of(finished(receiver, 3)), cases[i][2]);
        assert_int_equal(shell("echo one | cmp - copy%u", stream), 0);
        end_process(broker, SIGTERM);
    }
    struct process *cat = run(3, "weir log cat log s%u", stream - 1);
    assert_string_equal(output_of(cat), "one\n");
    check_contains(errors_of(cat), "exited with status 7");
    check_contains(output_of(run(0, "weir log list log")), "aborted");
}

static void a_command_runs_only_for_a_stream_that_takes_it(void **state)
{
    broker = start_broker("");
    stream++;
    write_script("echo ran >>runs; seq 50000");
    expect_exit(start_sender("-- ./producer"), 0);
    expect_exit(start_receiver(), 0);
    assert_int_equal(shell("seq 50000 | cmp - copy%u", stream), 0);
    expect_exit(start_sender("-- ./producer"), 1);
    assert_file_holds("runs", "ran\n");
    check_contains(errors_of(finished(start_sender("-- no-such-program"), 2)), "no-such-program");
}

static void a_stop_is_passed_to_the_command(void **state)
{
    broker = start_broker("");
    stream++;
    write_script("trap 'echo bye; exit' TERM; echo hello; while :; do sleep 0.05; done");
    struct process *sender = start_sender("sender.on_eof=keep_open -- ./producer");
    await_counter(sender, COUNTER_bytes_acknowledged, 6);
    end_process(sender, SIGTERM);
    assert_int_equal(sender->exit_status, 0);

    /* One that the signal kills was cut short, which is no reason to abort. */
    write_script("echo again; exec sleep 1000");
    sender = start_sender("sender.on_eof=keep_open -- ./producer");
    await_counter(sender, COUNTER_bytes_acknowledged, 6);
    end_process(sender, SIGTERM);
    assert_int_equal(sender->exit_status, 1);
    check_contains(state_of_stream(), "state   open");
    assert_string_equal(output_of(run(0, "weir log cat log s%u", stream)), "hello\nbye\nagain\n");
}

static void an_operator_aborts_a_stream_in_any_state(void **state)
{
    broker = start_broker("");
    begin_case();
    check_contains(errors_of(run(1, "weir stream abort %s", address_of(broker))), "no such stream");
    expect_exit(start_sender("in/file"), 0);
    run(0, "weir stream abort s%u --reason bad\tcalibration %s", stream, address_of(broker));
    end_process(broker, SIGKILL);
    broker = restart_broker(broker, "");
    check_contains(state_of_stream(), "abort   by the operator: bad?calibration\n");
    check_contains(errors_of(finished(start_receiver(), 3)), "an operator aborted it");
    assert_int_equal(shell("cmp in/file copy%u", stream), 0);
    check_contains(errors_of(finished(start_sender("in/file"), 1)), "bad?calibration");
    run(1, "weir stream end s%u %s", stream, address_of(broker));

    stream++;
    struct process *receiver = start_receiver();
    struct process *sender = start_sender("in/file sender.rate=1KB/s");
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    run(0, "weir stream abort s%u %s", stream, address_of(broker));
    check_contains(errors_of(finished(sender, 1)), "an operator has aborted it");
    expect_exit(receiver, 3);
}

static void receivers_hear_of_an_abort_without_a_log(void **state)
{
    broker = start_broker(NO_LOG);
    begin_case();
    receiver_settings = "pipeline.reconnect_timeout=forever";
    struct process *receiver = start_receiver();
    receiver_settings = "";
    struct process *sender = start_sender("in/file sender.rate=1KB/s");
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    run(0, "weir stream abort s%u %s", stream, address_of(broker));
    expect_exit(sender, 1);
    check_contains(errors_of(finished(receiver, 1)), "an operator has aborted it");
}

static void a_folder_that_ends_in_a_gap_is_incomplete(void **state)
{
    broker = start_broker("");
    begin_case();
    assert_int_equal(shell("mkdir copy%u", stream), 0);
    struct process *sender = start_sender("in sender.rate=1KB/s");
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    end_process(sender, SIGTERM);
    run(0, "weir stream end s%u %s", stream, address_of(broker));
    for (int i = 0; i < 2; i++)
        check_contains(errors_of(finished(start_receiver(), 3)), "it has a gap at");
}

static void data_is_generated_only_when_that_is_asked_for(void **state)
{
    glob_t files;
    check_contains(errors_of(run(2, "srcd --check")), "there is no input");
    assert_int_equal(glob(WEIR_CONF_DIR "/*.conf", 0, NULL, &files), 0);
    assert_int_equal(glob(WEIR_CONF_DIR "/../packaging/weir.conf", GLOB_APPEND, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        check_contains(errors_of(run(2, "srcd --check -c %s pipeline.network_protocol=tcp",
                                     files.gl_pathv[i])),
                       "there is no input");
    globfree(&files);
    check_contains(errors_of(run(2, "srcd --check -c %s", run(0, "weir conf --all")->out)),
                   "there is no input");
    run(0, "srcd --check sender.input=generate");
    run(0, "srcd --check pipeline.total_data_bytes=1GiB");
    run(0, "srcd --check sender.duration=1s");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_file_that_changes_aborts_its_stream),
        process_test(a_change_is_noticed_with_checksums_off),
        process_test(a_file_that_is_only_touched_is_sent),
        process_test(a_file_that_grows_is_sent_whole_or_left_open),
        process_test(a_size_that_is_wrong_is_not_believed),
        process_test(a_command_that_fails_aborts_its_stream),
        process_test(a_command_runs_only_for_a_stream_that_takes_it),
        process_test(a_stop_is_passed_to_the_command),
        process_test(an_operator_aborts_a_stream_in_any_state),
        process_test(receivers_hear_of_an_abort_without_a_log),
        process_test(a_folder_that_ends_in_a_gap_is_incomplete),
        process_test(data_is_generated_only_when_that_is_asked_for),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
