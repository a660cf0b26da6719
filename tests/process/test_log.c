/* weir log, on logs that are whole, torn and damaged. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

/* Ten records of 40960 bytes, each behind one block of header, and three to a segment. */
#define BYTES 409600
#define RECORD (4096 + 40960)
#define SEGMENT(n) "log/default/000000000000000" #n ".segment"

static int make_log(void **state)
{
    assert_int_equal(scratch_enter(state), 0);
    make_input("input", BYTES);
    struct process *broker = start_broker("broker.segment_size=160KiB");
    run(0, "srcd %s sender.input=input sender_to_broker.message_size=10KiB", address_of(broker));
    kill(broker->pid, SIGTERM);
    expect_exit(broker, 0);
    return 0;
}

static void flip(const char *path, off_t offset)
{
    char byte = 0;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 4;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

static void expect_cat(int status, size_t bytes)
{
    make_input("expected", bytes);
    assert_same_files(run(status, "weir log cat log default")->out, "expected");
}

static void a_whole_log_is_listed_and_verified(void **state)
{
    check_contains(output_of(run(0, "weir log list log")),
                   "default                  ended              40             409600         4");
    check_contains(output_of(run(0, "weir log verify log")),
                   "default: ok, ended, 40 messages, 409600 bytes\n");
    check_contains(errors_of(run(2, "weir log cat log other")), "holds no stream \"other\"");
    check_contains(errors_of(run(2, "weir log verify log/default")), "holds no stream");
    check_contains(errors_of(run(2, "weir log list missing")), "No such file");
}

static void damage_is_named_and_later_records_still_count(void **state)
{
    static const off_t places[] = { RECORD + 1, RECORD + 17, RECORD + 70, RECORD + 30000 };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        flip(SEGMENT(1), places[i]);
        check_contains(output_of(run(1, "weir log verify log")),
                       "positions 16 to 19 (bytes 163840 to 204799) are lost");
        expect_cat(1, 163840);
        flip(SEGMENT(1), places[i]);
    }
    flip(SEGMENT(3), 5000); /* the end record vouches for the last batch */
    check_contains(output_of(run(1, "weir log verify log")), "positions 36 to 39");
}

static void a_missing_segment_is_damage(void **state)
{
    assert_int_equal(unlink(SEGMENT(1)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 12 to 23");
    assert_int_equal(unlink(SEGMENT(0)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 0 to 23");
    struct process *broker = start_broker("");
    check_contains(errors_of(run(1, "sinkd %s", address_of(broker))), SEGMENT(0) " is missing");
}

static void a_lost_end_or_identity_is_damage(void **state)
{
    assert_int_equal(unlink(SEGMENT(3)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 36 to 39");
    expect_cat(1, 368640);
    struct process *broker = start_broker("");
    check_contains(errors_of(run(1, "sinkd %s", address_of(broker))),
                   "the end of log/default is missing");
    assert_int_equal(unlink(SEGMENT(0)) | unlink(SEGMENT(1)) | unlink(SEGMENT(2)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 0 to 39");
    file_write_text(SEGMENT(0), "");
    assert_int_equal(unlink("log/default/identity"), 0);
    check_contains(errors_of(run(1, "weir log verify log")), "identity is missing");
}

/* The same records, from a sender that never reached its end. */
static void make_open_log(void)
{
    assert_int_equal(rename("log", "ended") | mkfifo("fifo", 0600), 0);
    struct process *broker = start_broker("broker.segment_size=160KiB");
    spawn("srcd %s sender.input=fifo sender.linger=1h sender_to_broker.message_size=10KiB",
          address_of(broker));
    char *data = file_read("input", NULL);
    int fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(fifo, data, BYTES), BYTES);
    await_counter(broker, COUNTER_bytes_durable, BYTES);
    kill(broker->pid, SIGTERM);
    expect_exit(broker, 0);
    close(fifo);
    free(data);
}

static void a_torn_tail_is_where_the_log_ends(void **state)
{
    make_open_log();
    assert_int_equal(truncate(SEGMENT(3), 20000), 0);
    check_contains(output_of(run(0, "weir log verify log")),
                   "ok, open, 36 messages, 368640 bytes, and then a tail");
    check_contains(output_of(run(0, "weir log list log")), "open               36");
    expect_cat(0, 368640);

    struct process *broker = start_broker("");
    struct process *receiver = run(1, "sinkd %s receiver.output=output", address_of(broker));
    check_contains(errors_of(receiver), "its sender left before the end");
    assert_same_files("output", "expected");
}

static void another_format_is_refused(void **state)
{
    flip("log/default/identity", 8);
    check_contains(errors_of(run(1, "weir log verify log")), "has log format 5");
    flip("log/default/identity", 8);
    flip("log/default/identity", 33);
    check_contains(errors_of(run(1, "weir log list log")), "identity is damaged");
}

#define log_test(name) cmocka_unit_test_setup_teardown(name, make_log, processes_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        log_test(a_whole_log_is_listed_and_verified),
        log_test(damage_is_named_and_later_records_still_count),
        log_test(a_missing_segment_is_damage),
        log_test(a_lost_end_or_identity_is_damage),
        log_test(a_torn_tail_is_where_the_log_ends),
        log_test(another_format_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
