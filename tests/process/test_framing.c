/* Message boundaries, from real files and pipes. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define BYTES(text) text, sizeof(text) - 1

struct conversion {
    const char *from;
    const char *input;
    size_t input_bytes;
    const char *to;
    const char *output;
    size_t output_bytes;
};

static void each_framing_is_read_and_written(void **state)
{
    static const struct conversion conversions[] = {
        { "lines", BYTES("a\n\nbc\r\n"), "bytes", BYTES("a\n\nbc\r\n") },
        { "lines", BYTES("a\n\nbcd\n"), "lines", BYTES("a\n\nbcd\n") },
        { "lines", BYTES("a\nbc\n"), "length_prefixed", BYTES("\2\0\0\0a\n\3\0\0\0bc\n") },
        { "length_prefixed", BYTES("\1\0\0\0a\4\0\0\0b\0\nc"), "length_prefixed",
          BYTES("\1\0\0\0a\4\0\0\0b\0\nc") },
        { "length_prefixed", BYTES("\1\0\0\0a\2\0\0\0bc"), "lines", BYTES("a\nbc\n") },
        { "length_prefixed", BYTES("\1\0\0\0a\2\0\0\0bc"), "bytes", BYTES("abc") },
        { "fixed", BYTES("abcdefgh"), "fixed", BYTES("abcdefgh") },
        { "bytes", BYTES("abcdef"), "lines", BYTES("abcd\nef\n") },
        { "lines", BYTES(""), "lines", BYTES("") },
    };
    for (const struct conversion *each = conversions; each < conversions + COUNT_OF(conversions);
         each++) {
        file_write("input", each->input, each->input_bytes);
        file_write("expected", each->output, each->output_bytes);
        run(0,
            "weir run sender.input=input sender.framing=%s receiver.framing=%s "
            "sender_to_broker.message_size=4 receiver.output=output receiver.overwrite=true",
            each->from, each->to);
        assert_same_files("output", "expected");
    }
}

static void short_lines_share_batches(void **state)
{
    assert_int_equal(shell("seq 300000 >input"), 0);
    struct process *broker = start_broker("");
    struct process *sender =
        run(0, "srcd %s sender.input=input sender.framing=lines", address_of(broker));
    assert_int_equal(counter_of(sender, COUNTER_messages_sent), 300000);
    assert_int_equal(counter_of(sender, COUNTER_batches_sent), divide_up(300000, 65536));
    run(0, "sinkd %s receiver.output=output receiver.from=299998", address_of(broker));
    assert_file_holds("output", "299999\n300000\n");
}

static void what_is_no_whole_message_is_reported_and_the_rest_is_kept(void **state)
{
    static const struct {
        const char *framing;
        const char *input;
        size_t input_bytes;
        const char *kept;
        const char *news;
    } cases[] = {
        { "lines", BYTES("ab\ncd"), "ab\n", "partial last message of 2 bytes, at byte 3" },
        { "lines", BYTES("ab\ncdef\n"), "ab\n", "the line at byte 3 is longer than 4B; raise" },
        { "fixed", BYTES("abcdef"), "abcd", "partial last message of 2 bytes, at byte 4" },
        { "length_prefixed", BYTES("\1\0\0\0a\2\0"), "a", "message of 2 bytes, at byte 5" },
        { "length_prefixed", BYTES("\1\0\0\0a\0\0\0\0"), "a", "the length at byte 5 is 0" },
        { "length_prefixed", BYTES("\0\0\0\1a"), "", "is 16777216, and must be 1 to 4" },
    };
    struct process *broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        file_write("input", cases[i].input, cases[i].input_bytes);
        check_contains(errors_of(run(1,
                                     "srcd %s sender.input=input sender.framing=%s "
                                     "sender_to_broker.message_size=4 pipeline.stream=s%zu",
                                     address_of(broker), cases[i].framing, i)),
                       cases[i].news);
        assert_string_equal(output_of(run(0, "weir log cat --framing bytes log s%zu", i)),
                            cases[i].kept);
    }

    /* The stream stays open, so each remedy works. */
    file_write_text("input", "ab\ncdef\n");
    file_write("prefixed", BYTES("\1\0\0\0a\2\0\0\0bc"));
    for (size_t i = 0; i < 2; i++) {
        run(0, "srcd %s sender.input=input sender.framing=lines pipeline.stream=s%zu",
            address_of(broker), i);
        assert_same_files(run(0, "weir log cat log s%zu", i)->out, "input");
    }
    run(0, "srcd %s sender.input=prefixed sender.framing=length_prefixed pipeline.stream=s3",
        address_of(broker));
    assert_same_files(run(0, "weir log cat log s3")->out, "prefixed");
}

static void a_fixed_receiver_refuses_a_short_frame(void **state)
{
    file_write_text("input", "abcdef");
    check_contains(errors_of(run(1, "weir run sender.input=input sender_to_broker.message_size=4 "
                                    "receiver.framing=fixed receiver.output=output")),
                   "the message at position 1 has 2 bytes, and a frame has 4");
    assert_file_holds("output", "abcd");

    struct process *broker = start_broker("");
    run(0, "srcd %s sender.input=input sender_to_broker.message_size=4", address_of(broker));
    check_contains(errors_of(run(1, "sinkd %s receiver.framing=fixed receiver.output=/dev/full",
                                 address_of(broker))),
                   "No space left");
}

static int damaged_fd;

static void read_the_damaged_file(void)
{
    dup2(damaged_fd, STDIN_FILENO);
}

/* Read through /proc, a mapping fails as a bad sector does where it passes the end of its file. */
static void a_sender_goes_on_after_a_read_error_within_a_message(void **state)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    make_generated("input", 2 * page_bytes);
    make_generated("half", page_bytes);
    int half = open("half", O_RDONLY | O_CLOEXEC);
    void *mapping = mmap(NULL, 2 * page_bytes, PROT_READ, MAP_SHARED, half, 0);
    damaged_fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    assert_true(lseek(damaged_fd, (off_t)(uintptr_t)mapping, SEEK_SET) > 0);

    const char *cut = "sender_to_broker.message_size=1000 sender_to_broker.messages_per_batch=100";
    struct process *broker = start_broker("");
    before_next_exec = read_the_damaged_file;
    struct process *sender = run(1, "srcd %s sender.input=- %s", address_of(broker), cut);
    check_contains(errors_of(sender), "Input/output error");
    check_contains(errors_of(run(0, "srcd %s sender.input=input %s", address_of(broker), cut)),
                   "going on from");
    assert_same_files(run(0, "weir log cat log default")->out, "input");
    munmap(mapping, 2 * page_bytes);
    close(damaged_fd);
    close(half);
}

static void write_and_leave(const char *text)
{
    int fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(fifo, text, strlen(text)), strlen(text));
    close(fifo);
}

static void a_trickle_is_cut_only_between_frames(void **state)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    struct process *broker = start_broker("");
    struct process *receiver =
        spawn("sinkd %s receiver.output=output receiver.framing=lines", address_of(broker));
    struct process *sender =
        spawn("srcd %s sender.input=fifo sender.framing=fixed sender_to_broker.message_size=4 "
              "sender.on_eof=keep_open",
              address_of(broker));
    int fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(fifo, "abcdef", 6), 6);
    await_counter(receiver, COUNTER_bytes_delivered, 4);
    assert_int_equal(write(fifo, "ghi", 3), 3);
    await_counter(receiver, COUNTER_bytes_delivered, 8);

    /* A writer that dies in the middle of a frame must not shift the next one's. */
    close(fifo);
    await_message(sender, "a partial last message of 1 bytes");
    write_and_leave("jklm");
    await_counter(receiver, COUNTER_bytes_delivered, 12);
    write_and_leave("nopq");
    run(0, "weir stream end %s", address_of(broker));
    check_contains(errors_of(finished(sender, 1)), "1 bytes of partial messages were not sent");
    check_contains(errors_of(finished(receiver, 3)), "it has a gap at position 2 (byte 8)");
    assert_file_holds("output", "abcd\nefgh\njklm\nnopq\n");
}

static void a_stop_reads_on_to_the_end_of_a_message(void **state)
{
    static const struct {
        const char *framing;
        const char *text;
        size_t bytes;
        size_t begun;
        const char *stored;
    } cases[] = {
        { "lines", BYTES("ab\ncde\nf"), 4, "ab\ncde\n" },
        { "fixed", BYTES("abcdefghi"), 5, "abcdefgh" },
        { "length_prefixed", BYTES("\1\0\0\0a\2\0\0\0bc\1"), 7, "abc" },
    };
    struct process *broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char rest[8];
        assert_int_equal(shell("rm -f fifo && mkfifo fifo"), 0);
        int fifo = open("fifo", O_RDWR | O_CLOEXEC);
        struct process *sender =
            spawn("srcd %s sender.input=fifo sender.on_eof=keep_open sender.framing=%s "
                  "sender_to_broker.message_size=4 pipeline.stream=s%zu pipeline.peer_timeout=1h",
                  address_of(broker), cases[i].framing, i);
        assert_int_equal(write(fifo, cases[i].text, cases[i].begun), cases[i].begun);
        await_counter(sender, COUNTER_bytes_acknowledged, 1);
        kill(sender->pid, SIGTERM);
        await_message(sender, "stopping on SIGTERM");
        await_stall(sender, STALL_INPUT);
        size_t bytes = cases[i].bytes - cases[i].begun;
        assert_int_equal(write(fifo, cases[i].text + cases[i].begun, bytes), bytes);
        expect_exit(sender, 0);
        assert_string_equal(output_of(run(0, "weir log cat --framing bytes log s%zu", i)),
                            cases[i].stored);
        assert_int_equal(read(fifo, rest, sizeof(rest)), 1);
        close(fifo);
    }
}

static void a_fifo_may_be_made_anew_but_not_turned_into_a_file(void **state)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    struct process *broker = start_broker("");
    struct process *sender =
        spawn("srcd %s sender.input=fifo sender.on_eof=keep_open", address_of(broker));
    await_counter(sender, COUNTER_links, 1);
    assert_int_equal(shell("mkfifo new && mv new fifo"), 0);
    write_and_leave("one");
    await_counter(sender, COUNTER_bytes_acknowledged, 3);
    assert_int_equal(shell("echo two >new && mv new fifo"), 0);
    check_contains(errors_of(finished(sender, 1)), "fifo is no longer a FIFO");
    assert_string_equal(output_of(run(0, "weir log cat log default")), "one");
}

static void a_second_sender_takes_nothing_from_the_first_ones_fifo(void **state)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int fifo = open("fifo", O_RDWR | O_CLOEXEC);
    struct process *broker = start_broker("pipeline.peer_timeout=1h");
    struct process *first = spawn("srcd %s sender.input=fifo", address_of(broker));
    await_message(broker, "attached at position 0");
    kill(first->pid, SIGSTOP);
    await_silence(first, SECOND);
    assert_int_equal(write(fifo, "mine", 4), 4);
    struct process *second =
        spawn("srcd %s sender.input=fifo sender.buffer=1MiB", address_of(broker));
    await_stall(second, STALL_CONNECTING);
    kill(first->pid, SIGCONT);
    expect_exit(second, 1);
    close(fifo);
    expect_exit(first, 0);
    assert_string_equal(output_of(run(0, "weir log cat log default")), "mine");
}

/* The writer would block if the sender took no more than its window. */
static void the_buffer_absorbs_a_trickle_without_a_broker(void **state)
{
    make_input("input", 4 * MIB);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    struct process *broker = start_broker("");
    end_process(broker, SIGTERM);
    struct process *sender = spawn("srcd %s sender.input=fifo sender_to_broker.message_size=16KiB "
                                   "sender.buffer=4MiB sender.linger=0",
                                   address_of(broker));
    assert_int_equal(shell("timeout 150 dd if=input of=fifo bs=1000 status=none"), 0);
    restart_broker(broker, "");
    expect_exit(sender, 0);
    assert_same_files(run(0, "weir log cat log default")->out, "input");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(each_framing_is_read_and_written),
        process_test(short_lines_share_batches),
        process_test(what_is_no_whole_message_is_reported_and_the_rest_is_kept),
        process_test(a_fixed_receiver_refuses_a_short_frame),
        process_test(a_sender_goes_on_after_a_read_error_within_a_message),
        process_test(a_trickle_is_cut_only_between_frames),
        process_test(a_stop_reads_on_to_the_end_of_a_message),
        process_test(a_fifo_may_be_made_anew_but_not_turned_into_a_file),
        process_test(a_second_sender_takes_nothing_from_the_first_ones_fifo),
        process_test(the_buffer_absorbs_a_trickle_without_a_broker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
