/* A receiver succeeds only if its file, pipe or command has had all of the stream. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "payload/outframing.h"
#include "support/process.h"

#define FIRST "one\ntwo\nthree\n"
#define REST "four\nfive\n"
#define PREFIXED "\1\0\0\0a\3\0\0\0b\nc"
#define PASSTHROUGH "broker.forward_strategy=passthrough broker.passthrough_persist=false"

static struct process *broker;
static unsigned stream;
static int given_fd = -1;

static void send_input(const char *settings)
{
    run(0, "srcd %s input pipeline.stream=s%u %s", address_of(broker), stream, settings);
}

static void send_lines(const char *text, bool keeps_open)
{
    file_write_text("input", text);
    send_input(keeps_open ? "sender.framing=lines sender.on_eof=keep_open"
                          : "sender.framing=lines");
}

static struct process *start_receiver(const char *words)
{
    return spawn("sinkd %s pipeline.stream=s%u %s", address_of(broker), stream, words);
}

static const char *receive(int status, const char *words)
{
    return errors_of(finished(start_receiver(words), status));
}

static void write_to_given_fd(void)
{
    dup2(given_fd, STDOUT_FILENO);
}

/* It takes over `fd`, as its standard output. */
static struct process *start_writing(int fd, const char *settings)
{
    char words[256];
    given_fd = fd;
    before_next_exec = write_to_given_fd;
    struct process *receiver =
        start_receiver(text_format(words, sizeof(words), "receiver.output=- %s", settings));
    close(fd);
    return receiver;
}

static struct process *start_redirected(int flags, const char *settings)
{
    return start_writing(open("copy", O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644), settings);
}

static void stop_after(struct process *receiver, uint64_t bytes)
{
    await_counter(receiver, COUNTER_bytes_delivered, bytes);
    end_process(receiver, SIGTERM);
}

static void write_script(const char *text)
{
    file_write_text("script", text);
}

static void a_file_that_is_changed_under_the_receiver_is_a_failure(void **state)
{
    static const char *const changes[][2] = {
        { ": >copy", "cut short" },
        { "rm copy", "removed, moved or replaced" },
        { "cp copy other && mv other copy", "removed, moved or replaced" },
        { "printf X | dd of=copy conv=notrunc status=none", "was changed" },
    };
    broker = start_broker("");
    for (unsigned i = 0; i < 4 * COUNT_OF(changes); i++, stream++) {
        bool is_redirected = i % 2 == 1;
        bool has_more = i / 2 % 2 == 1;
        unlink("copy");
        send_lines(FIRST, true);
        struct process *receiver = is_redirected ? start_redirected(0, "") : start_receiver("copy");
        await_counter(receiver, COUNTER_bytes_delivered, strlen(FIRST));
        assert_int_equal(shell("%s", changes[i / 4][0]), 0);
        if (has_more)
            send_lines(REST, false);
        else
            run(0, "weir stream end s%u %s", stream, address_of(broker));
        check_contains(errors_of(finished(receiver, 1)), changes[i / 4][1]);
    }
}

static void a_file_may_be_read_and_touched(void **state)
{
    broker = start_broker("");
    send_lines(FIRST, true);
    struct process *receiver = start_receiver("copy");
    await_counter(receiver, COUNTER_bytes_delivered, strlen(FIRST));
    assert_int_equal(shell("cat copy >/dev/null && touch copy && chmod 600 copy"), 0);
    send_lines(REST, false);
    expect_exit(receiver, 0);
    assert_file_holds("copy", FIRST REST);
}

static void a_rotated_file_is_checked_before_the_next_begins(void **state)
{
    broker = start_broker("");
    send_lines(FIRST, true);
    struct process *receiver = start_receiver("copy receiver.rotate=14");
    await_counter(receiver, COUNTER_bytes_delivered, strlen(FIRST));
    assert_int_equal(truncate("copy.00000000000000000000", 0), 0);
    send_lines(REST, false);
    check_contains(errors_of(finished(receiver, 1)), "cut short");
}

static void nothing_left_to_get_is_no_success(void **state)
{
    broker = start_broker("");
    send_lines(FIRST, false);
    expect_exit(start_redirected(O_TRUNC, ""), 0);
    assert_file_holds("copy", FIRST);
    check_contains(errors_of(finished(start_redirected(O_APPEND, ""), 2)), "receiver.from");
    check_contains(errors_of(finished(start_redirected(O_TRUNC, ""), 2)), "receiver.from");
    check_contains(receive(2, "/dev/null"), "receiver.from");
    check_contains(receive(2, "-- touch ran"), "receiver.from");
    assert_int_equal(count_matches("ran"), 0);
    expect_exit(start_redirected(O_TRUNC, "receiver.from=start"), 0);
    assert_file_holds("copy", FIRST);

    stream++;
    send_lines("", false);
    for (unsigned i = 0; i < 2; i++) /* an empty copy is a whole one */
        expect_exit(start_redirected(O_TRUNC, ""), 0);
}

static void a_tail_goes_only_where_the_rest_is(void **state)
{
    broker = start_broker("");
    send_lines(FIRST, true);
    stop_after(start_redirected(O_TRUNC, ""), strlen(FIRST));
    struct process *late = start_receiver("late receiver.name=late receiver.from=end");
    await_stall(late, STALL_NO_SENDER);
    end_process(late, SIGTERM);
    send_lines(REST, false);

    check_contains(receive(2, "other receiver.name=late"), "receiver.from");
    check_contains(errors_of(finished(start_redirected(O_TRUNC, ""), 2)), "receiver.from");
    file_write_text("copy", FIRST "fo"); /* as a receiver that was killed leaves it */
    check_contains(errors_of(finished(start_redirected(O_APPEND, ""), 2)), "cut it back");
    file_write_text("copy", FIRST);
    expect_exit(start_redirected(O_APPEND, ""), 0);
    assert_file_holds("copy", FIRST REST);
}

static void read_exactly(int fd, const char *expected)
{
    for (char byte = 0; *expected != '\0'; expected++) {
        assert_int_equal(read(fd, &byte, 1), 1);
        assert_int_equal(byte, *expected);
    }
}

static void only_whole_messages_that_a_reader_took_are_confirmed(void **state)
{
    int ends[2];
    broker = start_broker("");
    send_lines(FIRST REST, false);
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    struct process *receiver = start_writing(ends[1], "");
    read_exactly(ends[0], "one\ntwo\nthr");
    close(ends[0]);
    check_contains(errors_of(finished(receiver, 1)), "whole only before position 2 (byte 8)");

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    receiver = start_writing(ends[1], "");
    read_exactly(ends[0], "three\n" REST);
    expect_exit(receiver, 0);
    close(ends[0]);
}

static void a_reader_that_dies_behind_a_full_pipe_loses_nothing(void **state)
{
    make_generated("input", 1000000);
    broker = start_broker("");
    send_input("sender_to_broker.message_size=1000");
    assert_int_equal(mkfifo("fifo", 0600), 0);
    struct process *receiver = start_receiver("fifo");
    assert_int_equal(shell("dd if=fifo of=copy bs=100500 count=1 iflag=fullblock status=none"), 0);
    expect_exit(receiver, 1);
    receiver = start_receiver("fifo");
    assert_int_equal(shell("truncate -s 100000 copy && cat fifo >>copy"), 0);
    expect_exit(receiver, 0);
    assert_same_files("copy", "input");
}

/* A socket drops what its reader has left, and so looks as if all had been read. */
static void a_sockets_reader_that_leaves_loses_nothing(void **state)
{
    int ends[2];
    make_generated("input", 1000000);
    broker = start_broker("");
    send_input("sender_to_broker.message_size=1000");
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    struct process *receiver = start_writing(ends[1], "");
    await_stall(receiver, STALL_OUTPUT);
    close(ends[0]);
    expect_exit(receiver, 1);
    receive(0, "copy");
    assert_same_files("copy", "input");
}

static void without_a_log_a_sender_fails_if_the_reader_leaves(void **state)
{
    int ends[2];
    broker = start_broker(PASSTHROUGH);
    file_write_text("input", FIRST);
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    struct process *receiver = start_writing(ends[1], "");
    struct process *sender = spawn("srcd %s input pipeline.stream=s%u", address_of(broker), stream);
    read_exactly(ends[0], "one");
    close(ends[0]);
    expect_exit(receiver, 1);
    expect_exit(sender, 1);
}

static void a_commands_status_counts_and_a_failed_one_keeps_the_cursor(void **state)
{
    static const char *const failures[][2] = {
        { "cat >copy; exit 7", "the command sh exited with status 7" },
        { "cat >copy; kill -9 $$", "killed by signal 9" },
        { "read line", "exited before it had read all" },
    };
    broker = start_broker("");
    send_lines(FIRST, false);
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        write_script(failures[i][0]);
        check_contains(receive(1, "-- sh script"), failures[i][1]);
    }
    check_contains(receive(2, "-- ./missing"), "cannot run ./missing");
    check_contains(receive(2, "--check -- weir-has-no-such-program"),
                   "check its name and the PATH");
    write_script("cat >whole");
    receive(0, "-- sh script");
    assert_file_holds("whole", FIRST);
    receive(2, "-- sh script");
    assert_file_holds("whole", FIRST);
}

static void a_command_that_was_stopped_well_goes_on_after_what_it_had(void **state)
{
    broker = start_broker("");
    write_script("cat >>copy");
    send_lines(FIRST, true);
    struct process *receiver = start_receiver("-- sh script");
    stop_after(receiver, strlen(FIRST));
    assert_int_equal(receiver->exit_status, 1);
    send_lines(REST, false);
    receive(0, "-- sh script");
    assert_file_holds("copy", FIRST REST);
}

static void a_receiver_keeps_the_streams_framing(void **state)
{
    broker = start_broker("");
    struct process *early = start_receiver("early receiver.name=early");
    file_write("input", PREFIXED, sizeof(PREFIXED) - 1);
    send_input("sender.framing=length_prefixed");
    expect_exit(early, 0);
    assert_same_files("early", "input");
    end_process(broker, SIGTERM);
    broker = restart_broker(broker, "");
    receive(0, "late");
    assert_same_files("late", "input");
    receive(0, "plain receiver.name=plain receiver.framing=bytes");
    assert_file_holds("plain", "ab\nc");
}

static void a_resume_with_another_framing_is_refused(void **state)
{
    static const char *const outputs[] = { "copy", "series receiver.rotate=1", "/dev/null" };
    char words[128];
    broker = start_broker("");
    file_write("input", PREFIXED, sizeof(PREFIXED) - 1);
    for (size_t i = 0; i < COUNT_OF(outputs); i++, stream++) {
        text_format(words, sizeof(words), "%s receiver.framing=lines", outputs[i]);
        send_input("sender.framing=length_prefixed sender.on_eof=keep_open");
        stop_after(start_receiver(words), 4);
        send_input("sender.framing=length_prefixed");
        check_contains(receive(2, outputs[i]), "begun with receiver.framing = lines");
        receive(0, words);
    }
    assert_file_holds("copy", "a\nb\nc\na\nb\nc\n");
}

/* Returns the framing that a file of two messages, of four bytes in all, goes on in; or -1. */
static int go_on_in(const char *held, size_t bytes, uint64_t first, enum framing wanted)
{
    const struct output_start start = {
        .mark = { .position = first + 2, .offset = first + 4 },
        .is_at_cursor = true,
        .bookmark = { .file_position = first, .file_bytes = bytes, .file_identity = 1 },
        .content = { .framing = FRAMING_LENGTH_PREFIXED },
    };
    struct outframing framing = { .wanted = wanted };
    struct error err;
    file_write("copy", held, bytes);
    int fd = open("copy", O_RDONLY | O_CLOEXEC);
    int status = outframing_resume(&framing, &start, fd, &err);
    close(fd);
    return status < 0 ? -1 : (int)framing.chosen;
}

static void a_cursor_that_names_no_framing_goes_by_its_file(void **state)
{
    for (uint64_t first = 0; first < 2; first++) {
        assert_int_equal(go_on_in("ab\nc", 4, first, FRAMING_AUTO), FRAMING_BYTES);
        assert_int_equal(go_on_in("ab\nc", 4, first, FRAMING_LENGTH_PREFIXED), -1);
        assert_int_equal(go_on_in(PREFIXED, 12, first, FRAMING_AUTO), FRAMING_LENGTH_PREFIXED);
        assert_int_equal(go_on_in(PREFIXED, 12, first, FRAMING_BYTES), -1);
        assert_int_equal(go_on_in("a\nb\nc\n", 6, first, FRAMING_LINES), FRAMING_LINES);
    }
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_file_that_is_changed_under_the_receiver_is_a_failure),
        process_test(a_file_may_be_read_and_touched),
        process_test(a_rotated_file_is_checked_before_the_next_begins),
        process_test(nothing_left_to_get_is_no_success),
        process_test(a_tail_goes_only_where_the_rest_is),
        process_test(only_whole_messages_that_a_reader_took_are_confirmed),
        process_test(a_reader_that_dies_behind_a_full_pipe_loses_nothing),
        process_test(a_sockets_reader_that_leaves_loses_nothing),
        process_test(without_a_log_a_sender_fails_if_the_reader_leaves),
        process_test(a_commands_status_counts_and_a_failed_one_keeps_the_cursor),
        process_test(a_command_that_was_stopped_well_goes_on_after_what_it_had),
        process_test(a_receiver_keeps_the_streams_framing),
        process_test(a_resume_with_another_framing_is_refused),
        process_test(a_cursor_that_names_no_framing_goes_by_its_file),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
