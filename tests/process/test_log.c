/* weir log and a restarted broker, on logs that are whole, torn and damaged. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/superblock.h"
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

static void expect_cat(int status, size_t bytes)
{
    make_input("expected", bytes);
    assert_same_files(run(status, "weir log cat log default")->out, "expected");
}

static void a_whole_log_is_listed_and_verified(void **state)
{
    check_contains(output_of(run(0, "weir log list log")),
                   "default                  ended               40             409600         4");
    check_contains(output_of(run(0, "weir log verify log")),
                   "default: ok, ended, 40 messages, 409600 bytes\n");
    check_contains(errors_of(run(2, "weir log cat log other")), "holds no stream \"other\"");
    check_contains(errors_of(run(2, "weir log verify log/default")), "holds no stream");
    check_contains(errors_of(run(2, "weir log list missing")), "No such file");
}

static void damage_is_named_and_later_records_still_count(void **state)
{
    static const off_t offsets[] = { RECORD + 1, RECORD + 17, RECORD + 70, RECORD + 30000 };
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        file_flip_bit(SEGMENT(1), offsets[i]);
        check_contains(output_of(run(1, "weir log verify log")),
                       "positions 16 to 19 (bytes 163840 to 204799) are lost");
        expect_cat(1, 163840);
        file_flip_bit(SEGMENT(1), offsets[i]);
    }
    file_flip_bit(SEGMENT(3), 5000); /* the superblock vouches for the last batch */
    check_contains(output_of(run(1, "weir log verify log")), "positions 36 to 39");
}

static void a_missing_segment_is_damage(void **state)
{
    assert_int_equal(unlink(SEGMENT(1)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 12 to 23");
    assert_int_equal(unlink(SEGMENT(0)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 0 to 23");
    struct process *broker = start_broker("");
    await_message(broker, "is damaged: positions 0 to 23 (bytes 0 to 245759) are lost");
    check_contains(errors_of(run(1, "sinkd %s", address_of(broker))), "set receiver.from = 24");
    struct process *rest = run(0, "sinkd %s receiver.from=24", address_of(broker));
    assert_int_equal(counter_of(rest, COUNTER_bytes_delivered), BYTES - 245760);
    check_contains(output_of(run(0, "weir stream stat %s", address_of(broker))),
                   "damage  positions 0 to 23");
    run(1, "srcd %s sender.input=input sender_to_broker.message_size=10KiB", address_of(broker));
}

static void a_lost_end_or_superblock_is_damage(void **state)
{
    assert_int_equal(unlink(SEGMENT(3)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 36 to 39");
    expect_cat(1, 368640);
    struct process *broker = start_broker("");
    await_message(broker, "is damaged: positions 36 to 39");
    check_contains(errors_of(run(1, "sinkd %s receiver.output=output", address_of(broker))),
                   "positions 36 to 39 are lost; to go on after them, set receiver.from = 40");
    assert_same_files("output", "expected");
    end_process(broker, SIGTERM);
    assert_int_equal(unlink(SEGMENT(0)) | unlink(SEGMENT(1)) | unlink(SEGMENT(2)), 0);
    check_contains(output_of(run(1, "weir log verify log")), "positions 0 to 39");
    file_write_text(SEGMENT(0), "");
    assert_int_equal(unlink("log/default/superblock"), 0);
    check_contains(errors_of(run(1, "weir log verify log")), "superblock is missing");
    broker = start_broker("");
    check_contains(errors_of(run(1, "srcd %s input", address_of(broker))), "superblock is missing");
    run(0, "weir stream delete default %s", address_of(broker));
    run(0, "srcd %s sender.input=input", address_of(broker));
}

/* The same records, under a superblock that has heard of none of them, as a crash can leave it. */
static void make_open_log(void)
{
    assert_int_equal(rename("log", "ended") | mkfifo("fifo", 0600), 0);
    struct process *broker = start_broker("broker.segment_size=160KiB");
    struct process *sender =
        spawn("srcd %s sender.input=fifo sender.linger=1h sender_to_broker.message_size=10KiB "
              "sender_to_broker.max_concurrent_batches=1",
              address_of(broker));
    char *data = file_read("input", NULL);
    int fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    await_message(broker, "attached at position 0");
    assert_int_equal(shell("cp log/default/superblock ."), 0);
    assert_int_equal(write(fifo, data, BYTES), BYTES);
    await_counter(broker, COUNTER_bytes_durable, BYTES);
    end_process(broker, SIGKILL);
    end_process(sender, SIGKILL);
    assert_int_equal(rename("superblock", "log/default/superblock"), 0);
    close(fifo);
    free(data);
}

static void a_torn_tail_is_dropped_and_the_stream_goes_on(void **state)
{
    make_open_log();
    file_flip_bit(SEGMENT(3), 20000);
    check_contains(output_of(run(0, "weir log verify log")),
                   "ok, open, 36 messages, 368640 bytes, and then a tail");
    check_contains(output_of(run(0, "weir log list log")), "open                36");
    expect_cat(0, 368640);

    struct process *broker = start_broker("");
    await_message(broker, "dropped a torn tail, which was never durable, after position 36");
    run(0, "srcd %s sender.input=input sender_to_broker.message_size=10KiB", address_of(broker));
    run(0, "sinkd %s receiver.output=output", address_of(broker));
    assert_same_files("output", "input");
    check_contains(output_of(run(0, "weir log verify log")), "ok, ended, 40 messages");
}

static void recovery_keeps_the_records_after_damage(void **state)
{
    make_open_log();
    file_flip_bit(SEGMENT(2), RECORD + 17);
    assert_int_equal(unlink(SEGMENT(3)), 0);
    struct process *broker = start_broker("");
    await_message(broker, "is damaged: positions 28 to 31 (bytes 286720 to 327679) are lost");
    await_message(broker, "recovered; it is open at position 36");
    run(0, "weir stream end %s", address_of(broker));
    struct process *rest = run(3, "sinkd %s receiver.from=32", address_of(broker));
    assert_int_equal(counter_of(rest, COUNTER_bytes_delivered), 40960);
}

static void another_format_is_refused_untouched(void **state)
{
    file_flip_bit("log/default/superblock", 8);
    file_flip_bit("log/default/superblock", 32 * KIB + 8);
    assert_int_equal(shell("cp -r log/default before"), 0);
    check_contains(errors_of(run(1, "weir log verify log")), "has log format 5");
    struct process *broker = start_broker("broker.retention.age=1ms");
    static const char *const commands[] = { "srcd input", "sinkd", "weir stream end",
                                            "weir stream delete default", "weir stream list" };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        check_contains(errors_of(run(1, "%s %s", commands[i], address_of(broker))),
                       "has log format 5, and needs what this release does not know");
    end_process(broker, SIGTERM);
    assert_int_equal(shell("diff -r log/default before"), 0);
}

static void a_superblock_is_lost_only_with_both_copies(void **state)
{
    file_flip_bit("log/default/superblock", 33);
    run(0, "weir log verify log");
    file_flip_bit("log/default/superblock", 32 * KIB + 33);
    check_contains(errors_of(run(1, "weir log list log")), "superblock is damaged");
}

/* Its files must never change: they are what release 0.1 wrote. */
static void a_log_of_format_1_opens_with_its_cursor(void **state)
{
    assert_int_equal(shell("cp -r '%s/format-1/.' . && seq 20000 >input", WEIR_FIXTURE_DIR), 0);
    assert_same_files(run(0, "weir log cat log ended")->out, "input");
    struct process *broker = start_broker("");
    struct process *receiver =
        run(0, "sinkd %s pipeline.stream=ended receiver.name=archive receiver.output=archive",
            address_of(broker));
    check_contains(errors_of(receiver), "position 5000 (byte 23893), where the cursor is");
    assert_same_files("archive", "input");

    run(0, "srcd %s pipeline.stream=open sender.input=input sender.framing=lines",
        address_of(broker));
    receiver = run(0, "sinkd %s pipeline.stream=open receiver.output=-", address_of(broker));
    assert_same_files(receiver->out, "input");
}

/* Its files must never change either. */
static void a_log_with_a_gap_an_abort_and_a_mode_opens(void **state)
{
    assert_int_equal(shell("cp -r '%s/gaps-and-aborts/.' .", WEIR_FIXTURE_DIR), 0);
    struct process *broker = start_broker("");
    check_contains(errors_of(run(3, "sinkd %s pipeline.stream=gap gap", address_of(broker))),
                   "a gap at position 1 (byte 4)");
    assert_file_holds("gap", "one\ntwo\n");
    assert_int_equal(shell("test $((0$(stat -c %%a gap) & ~0640)) = 0"), 0);
    check_contains(
        errors_of(run(3, "sinkd %s pipeline.stream=aborted aborted", address_of(broker))),
        "the command sh exited with status 7");
    assert_file_holds("aborted", "one\n");
}

/* Nor must these. */
static void a_log_with_times_and_envelopes_opens(void **state)
{
    assert_int_equal(shell("cp -r '%s/times-and-envelopes/.' .", WEIR_FIXTURE_DIR), 0);
    assert_string_equal(output_of(run(0, "weir log cat log enveloped")), "one\ntwo\nthree\n");
    struct process *broker = start_broker("");
    assert_string_equal(
        output_of(run(0, "weir stream read enveloped --from 1 --until 2 %s", address_of(broker))),
        "{\"position\":1,\"time\":\"2026-12-29T15:25:35.886774715Z\","
        "\"time_ns\":1798557935886774715,\"bytes\":4,\"meta\":{\"frame\":1}}\n");
    run(0,
        "sinkd %s pipeline.stream=timed receiver.from=2026-12-29T15:25:35.857Z "
        "receiver.until=2026-12-29T15:25:35.86Z part",
        address_of(broker));
    assert_file_holds("part", "two\n");
}

/* Nor these. Release 0.1.0 refuses a superblock whose copies both have another version. */
static void a_replica_opens_and_shows_its_state(void **state)
{
    size_t bytes = 0;
    assert_int_equal(shell("cp -r '%s/replica/.' .", WEIR_FIXTURE_DIR), 0);
    assert_string_equal(output_of(run(0, "weir log cat log copied")), "one\ntwo\n");
    check_contains(output_of(run(0, "weir log list log")), "1  replica, epoch 1\n");
    check_contains(output_of(run(0, "weir log verify log")),
                   "copied: one of 2 replicas, 2 in sync, in epoch 1; acknowledged at least to "
                   "position 2 (byte 8)\n");
    char *file = file_read("log/copied/superblock", &bytes);
    for (unsigned copy = 0; copy < 2; copy++)
        assert_int_equal(file[copy * SUPERBLOCK_BYTES + offsetof(struct superblock, version)],
                         LOG_FORMAT_FEATURES);
    free(file);
}

static void a_log_of_format_1_has_no_times_and_says_so(void **state)
{
    static const char *const asks[] = { "receiver.from=-1h",
                                        "receiver.from=start receiver.until=now" };
    assert_int_equal(shell("cp -r '%s/format-1/.' . && seq 20000 >input", WEIR_FIXTURE_DIR), 0);
    struct process *broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(asks); i++)
        check_contains(
            errors_of(run(1, "sinkd %s pipeline.stream=ended %s", address_of(broker), asks[i])),
            "position 0 has no time, since release 0.1.0 stored it");
    check_contains(output_of(run(0, "weir stream stat ended %s", address_of(broker))),
                   "oldest  no time; release 0.1.0 stored none");
    struct process *reader = run(0, "weir stream read ended --until 1 %s", address_of(broker));
    assert_string_equal(output_of(reader),
                        "{\"position\":0,\"time\":null,\"time_ns\":null,\"bytes\":2}\n");
    check_contains(errors_of(reader), "release 0.1.0 stored none");

    /* What is added to it has times, but nobody can tell when the old messages stop. */
    run(0, "srcd %s pipeline.stream=open sender.input=input sender.framing=lines",
        address_of(broker));
    check_contains(
        errors_of(run(1, "sinkd %s pipeline.stream=open receiver.from=-1h", address_of(broker))),
        "has no time");
    check_contains(
        errors_of(run(0, "sinkd %s pipeline.stream=open receiver.from=now", address_of(broker))),
        "starting at position 20000");
}

/* With `sends_more` false, only the input's end is left to acknowledge. */
static void take_away(const char *command, const char *news, bool sends_more)
{
    assert_int_equal(shell("rm -rf log old fifo && mkfifo fifo"), 0);
    struct process *broker = start_broker("");
    struct process *sender =
        spawn("srcd %s sender.input=fifo pipeline.reconnect_timeout=0", address_of(broker));
    /* Open to read as well, since the sender may learn of the loss and go before the last write. */
    int fifo = open("fifo", O_RDWR | O_CLOEXEC);
    assert_int_equal(write(fifo, "before", 6), 6);
    await_counter(sender, COUNTER_bytes_acknowledged, 6);
    assert_int_equal(shell("%s", command), 0);
    if (sends_more)
        assert_int_equal(write(fifo, "after", 5), 5);
    close(fifo);
    expect_exit(sender, 1);
    check_contains(errors_of(sender), news);
    assert_int_equal(counter_of(sender, COUNTER_bytes_acknowledged), 6);
    end_process(broker, SIGTERM);
    assert_int_equal(broker->exit_status, 1);
}

static void nothing_is_durable_in_a_log_that_was_taken_away(void **state)
{
    static const char *const ways[][2] = {
        { "rm " SEGMENT(0), "0.segment was removed" },
        { "truncate -s 0 " SEGMENT(0), "0.segment was cut short" },
        { "rm log/.lock", "log/.lock was removed" },
        { "rm -r log/default", "superblock was removed" },
        { "mv log old && mkdir log", "log/.lock was removed" },
        { "mv log old && cp -a old log", "log/.lock was replaced" },
        { "mv log/default old && cp -a old log/default", "superblock was replaced" },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(ways); i++)
        take_away(ways[i / 2][0], ways[i / 2][1], i % 2 == 0);
}

static void of_two_brokers_on_one_folder_only_the_later_stores(void **state)
{
    struct process *first = start_broker("");
    assert_int_equal(unlink("log/.lock"), 0);
    struct process *second = start_broker("");
    run(0, "srcd %s pipeline.stream=new sender.input=input", address_of(second));
    check_contains(errors_of(run(1,
                                 "srcd %s pipeline.stream=more sender.input=input "
                                 "pipeline.reconnect_timeout=0",
                                 address_of(first))),
                   "log/.lock was replaced while the broker was using it; restart the broker");
    run(1, "weir stream delete new %s", address_of(first));
    assert_same_files(run(0, "weir log cat log new")->out, "input");
}

/* A test cannot step the host's clock, so it makes the log one from before a step of two days. */
static void a_step_of_the_wall_clock_deletes_nothing(void **state)
{
    static struct superblock superblock;
    int file = open("log/default/superblock", O_RDWR | O_CLOEXEC);
    assert_int_equal(read(file, &superblock, SUPERBLOCK_BYTES), SUPERBLOCK_BYTES);
    superblock.clock.booted_ns -= 48 * (3600 * SECOND);
    superblock_seal(&superblock);
    assert_int_equal(pwrite(file, &superblock, SUPERBLOCK_BYTES, 0), SUPERBLOCK_BYTES);
    close(file);
    for (int status = 0; status < 2; status++) {
        assert_int_equal(shell("touch -d '48 hours ago' log/default/*.segment"), 0);
        struct process *broker = start_broker("broker.retention.age=1d");
        await_message(broker, "recovered");
        end_process(broker, SIGTERM);
        /* The second time, no step accounts for their age. */
        expect_cat(status, status == 0 ? BYTES : 0);
        assert_int_equal(shell("! find log -name '*.segment' -mmin +60 | grep ."), 0);
    }
}

static void expect_private(const char *folder)
{
    assert_int_equal(shell("! find %s -type d ! -perm 700 -o -type f ! -perm 600 | grep .", folder),
                     0);
}

static void a_log_is_private_whatever_the_umask(void **state)
{
    mode_t before = umask(0);
    assert_int_equal(mkdir("other", 0777) | mkdir("other/default", 0777), 0);
    struct process *brokers[] = { start_broker(""), start_broker("broker.log_dir=other") };
    umask(before);
    for (size_t i = 0; i < COUNT_OF(brokers); i++)
        run(0, "srcd %s pipeline.total_data_bytes=1MB", address_of(brokers[i]));
    expect_private("log other");
}

static void an_old_log_becomes_private(void **state)
{
    assert_int_equal(
        shell("cp -r '%s/format-1/log' . && touch log/.lock && mv log/open elsewhere && "
              "ln -s ../elsewhere log/open && chmod -R a+rX log elsewhere",
              WEIR_FIXTURE_DIR),
        0);
    start_broker("");
    expect_private("log elsewhere");
}

static void what_shares_a_folder_with_a_log_keeps_its_mode(void **state)
{
    assert_int_equal(
        shell("umask 022 && mkdir -m 1777 tmp && mkdir log/work && touch log/work/notes && "
              "ln -s ../work/notes " SEGMENT(9) " && chmod -R a+rX log"),
        0);
    start_broker("");
    start_broker("broker.log_dir=tmp");
    expect_private("log/default log/.lock tmp/.lock");
    assert_int_equal(shell("stat -c %%a tmp log log/work log/work/notes >modes"), 0);
    assert_file_holds("modes", "1777\n755\n755\n644\n");
}

#define log_test(name) cmocka_unit_test_setup_teardown(name, make_log, processes_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        log_test(a_whole_log_is_listed_and_verified),
        log_test(damage_is_named_and_later_records_still_count),
        log_test(a_missing_segment_is_damage),
        log_test(a_lost_end_or_superblock_is_damage),
        log_test(a_torn_tail_is_dropped_and_the_stream_goes_on),
        log_test(recovery_keeps_the_records_after_damage),
        log_test(another_format_is_refused_untouched),
        log_test(a_superblock_is_lost_only_with_both_copies),
        process_test(a_log_of_format_1_opens_with_its_cursor),
        process_test(a_log_with_a_gap_an_abort_and_a_mode_opens),
        process_test(a_log_with_times_and_envelopes_opens),
        process_test(a_replica_opens_and_shows_its_state),
        process_test(a_log_of_format_1_has_no_times_and_says_so),
        process_test(nothing_is_durable_in_a_log_that_was_taken_away),
        log_test(of_two_brokers_on_one_folder_only_the_later_stores),
        log_test(a_step_of_the_wall_clock_deletes_nothing),
        process_test(a_log_is_private_whatever_the_umask),
        process_test(an_old_log_becomes_private),
        log_test(what_shares_a_folder_with_a_log_keeps_its_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
