/* A pipe outlasts its sender. The next one loses nothing, records a gap, or refuses to guess. */
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define BYTES "sender.on_eof=keep_open sender_to_broker.message_size=8 "
#define FRAMES BYTES "sender.framing=fixed "
#define BUFFER "sender.buffer=1KiB "

static struct process *broker;
static int writer;
static int unnamed[2];

static void open_fifo(void)
{
    unlink("fifo");
    assert_int_equal(mkfifo("fifo", 0600), 0);
    writer = open("fifo", O_RDWR | O_CLOEXEC);
}

static int waiting_bytes(void)
{
    int bytes = 0;
    assert_int_equal(ioctl(writer, FIONREAD, &bytes), 0);
    return bytes;
}

static void put(const char *text)
{
    assert_int_equal(write(writer, text, strlen(text)), strlen(text));
}

/* Returns once a sender has taken all of it. */
static void feed(const char *text)
{
    put(text);
    for (unsigned tries = 0; waiting_bytes() > 0; tries++) {
        assert_true(tries < 180000);
        usleep(1000);
    }
}

static struct process *start_sender(const char *words)
{
    return spawn("srcd %s %s", address_of(broker), words);
}

static void expect_refusal(const char *words, const char *news)
{
    int bytes = waiting_bytes();
    check_contains(errors_of(finished(start_sender(words), 2)), news);
    assert_int_equal(waiting_bytes(), bytes);
}

static const char *end_and_receive(struct process *sender, int status, const char *text)
{
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    run(0, "weir stream end %s", address_of(broker));
    expect_exit(sender, 0);
    struct process *receiver = run(status, "sinkd %s copy", address_of(broker));
    assert_file_holds("copy", text);
    close(writer);
    return errors_of(receiver);
}

static void a_sender_killed_within_a_frame_is_followed_only_on_the_operators_word(void **state)
{
    open_fifo();
    broker = start_broker("");
    struct process *sender = start_sender(FRAMES "fifo");
    feed("AAAAAAAABBB");
    await_counter(sender, COUNTER_bytes_acknowledged, 8);
    check_contains(errors_of(run(1, "weir stream gap %s", address_of(broker))), "has a sender");
    end_process(sender, SIGKILL);
    put("BBBBBCCCCCCCC");
    expect_refusal(FRAMES "fifo", "run \"weir stream gap default\"");
    expect_refusal(FRAMES BUFFER "fifo", "run \"weir stream gap default\"");

    close(writer);
    run(0, "weir stream gap %s", address_of(broker));
    writer = open("fifo", O_RDWR | O_CLOEXEC);
    put("DDDDDDDD");
    check_contains(end_and_receive(start_sender(FRAMES "fifo"), 3, "AAAAAAAADDDDDDDD"),
                   "a gap at position 1 (byte 8)");
    check_contains(output_of(run(0, "weir stream stat %s", address_of(broker))),
                   "lost    a gap at position 1 (byte 8)");
    /* The same output still has the gap, and one that starts after it has none. */
    run(3, "sinkd %s copy", address_of(broker));
    run(0, "sinkd %s tail receiver.name=tail receiver.from=1", address_of(broker));
}

static void a_kill_within_the_first_frame_counts_too(void **state)
{
    open_fifo();
    broker = start_broker("");
    struct process *sender = start_sender(FRAMES "fifo");
    feed("AAA");
    end_process(sender, SIGKILL);
    expect_refusal(FRAMES "fifo", "weir stream gap");
    close(writer);
}

static void plain_bytes_go_on_after_a_gap(void **state)
{
    open_fifo();
    broker = start_broker("");
    struct process *sender = start_sender(BYTES "fifo");
    feed("one");
    await_counter(sender, COUNTER_bytes_acknowledged, 3);
    end_process(sender, SIGKILL);
    put("two");
    check_contains(end_and_receive(start_sender(BYTES "fifo"), 3, "onetwo"), "a gap at position 1");
    run(3, "weir log cat log default");
}

static void a_clean_stop_needs_no_operator_even_while_the_broker_is_away(void **state)
{
    open_fifo();
    broker = start_broker("");
    for (unsigned is_away = 0; is_away < 2; is_away++) {
        struct process *sender = start_sender(FRAMES "fifo pipeline.peer_timeout=1s");
        feed(is_away ? "BBBBBBBB" : "AAAAAAAA");
        await_counter(sender, COUNTER_bytes_acknowledged, 8);
        if (is_away)
            end_process(broker, SIGKILL);
        end_process(sender, SIGTERM);
    }
    broker = restart_broker(broker, "");
    put("CCCCCCCC");
    end_and_receive(start_sender(FRAMES "fifo"), 0, "AAAAAAAABBBBBBBBCCCCCCCC");
    assert_int_equal(count_matches("pipe-*"), 0);
}

static void what_was_buffered_before_any_broker_knew_is_a_loss_too(void **state)
{
    open_fifo();
    broker = start_broker("");
    end_process(broker, SIGTERM);
    struct process *sender = start_sender(FRAMES BUFFER "fifo");
    feed("AAAAAAAABBB");
    end_process(sender, SIGKILL);
    broker = restart_broker(broker, "");
    put("BBBBB");
    expect_refusal(FRAMES BUFFER "fifo", "make the pipe anew");
    close(writer);
    open_fifo();
    put("CCCCCCCC");
    check_contains(end_and_receive(start_sender(FRAMES BUFFER "fifo"), 3, "CCCCCCCC"),
                   "a gap at position 0");
}

static void read_the_unnamed_pipe(void)
{
    dup2(unnamed[0], STDIN_FILENO);
}

static void only_a_new_unnamed_pipe_is_known_to_start_at_a_frame(void **state)
{
    broker = start_broker("");
    assert_int_equal(pipe2(unnamed, O_CLOEXEC), 0);
    writer = unnamed[1];
    before_next_exec = read_the_unnamed_pipe;
    struct process *sender = start_sender(FRAMES "-");
    feed("AAAAAAAABBB");
    await_counter(sender, COUNTER_bytes_acknowledged, 8);
    end_process(sender, SIGKILL);
    before_next_exec = read_the_unnamed_pipe;
    expect_refusal(FRAMES "-", "weir stream gap");

    close(unnamed[0]);
    close(unnamed[1]);
    assert_int_equal(pipe2(unnamed, O_CLOEXEC), 0);
    writer = unnamed[1];
    put("CCCCCCCC");
    before_next_exec = read_the_unnamed_pipe;
    end_and_receive(start_sender(FRAMES "-"), 3, "AAAAAAAACCCCCCCC");
    close(unnamed[0]);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_sender_killed_within_a_frame_is_followed_only_on_the_operators_word),
        process_test(a_kill_within_the_first_frame_counts_too),
        process_test(plain_bytes_go_on_after_a_gap),
        process_test(a_clean_stop_needs_no_operator_even_while_the_broker_is_away),
        process_test(what_was_buffered_before_any_broker_knew_is_a_loss_too),
        process_test(only_a_new_unnamed_pipe_is_known_to_start_at_a_frame),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
