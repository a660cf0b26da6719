/* A real broker with many streams: listing them, watching them, and limits of their own. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "store/superblock.h"
#include "support/confine.h"
#include "support/process.h"

#define SMALL " sender_to_broker.message_size=1000 broker.segment_size=64KiB "

static struct process *broker;

static struct process *ask(int status, const char *words)
{
    return run(status, "weir stream %s %s", words, address_of(broker));
}

static void send_to(const char *stream, unsigned bytes)
{
    run(0, "srcd %s pipeline.stream=%s pipeline.total_data_bytes=%u" SMALL, address_of(broker),
        stream, bytes);
}

static void restart(const char *settings)
{
    end_process(broker, SIGTERM);
    broker = restart_broker(broker, settings);
    await_message(broker, "the log has ");
}

static uint64_t stat_number(const char *words, const char *path)
{
    json_t *status = json_loads(output_of(ask(0, words)), 0, NULL);
    uint64_t number = number_at(status, path);
    json_decref(status);
    return number;
}

static void forbid_syncs(void)
{
    fail_call(SYS_fsync, EIO);
    fail_call(SYS_fdatasync, EIO);
}

static void list_and_stat_sync_nothing_and_list_opens_nothing(void **state)
{
    broker = start_broker("");
    send_to("s0", 5000);
    run(0, "sinkd %s pipeline.stream=s0 receiver.until=2 out", address_of(broker));
    end_process(broker, SIGTERM);
    assert_int_equal(shell("for i in $(seq 99); do cp -r log/s0 log/s$i; done"), 0);
    before_next_exec = forbid_syncs;
    broker = restart_broker(broker, "");
    await_message(broker, "the log has 100 streams");
    json_t *one = json_loads(output_of(ask(0, "stat s42 --json")), 0, NULL);
    assert_int_equal(number_at(one, "end.offset"), 5000);
    assert_string_equal(json_string_value(json_at(one, "retention.kept_by")), "cursor");
    /* A stream that had to be loaded would be found damaged. */
    assert_int_equal(shell("truncate -s 0 log/s[1-3]?/superblock"), 0);
    json_t *all = json_loads(output_of(ask(0, "list --json")), 0, NULL);
    assert_int_equal(json_array_size(all), 100);
    size_t same_count = 0;
    JSON_EACH(listed, all)
        same_count += (size_t)json_equal(listed, one);
    assert_int_equal(same_count, 1);
    json_decref(one);
    json_decref(all);
    check_contains(errors_of(ask(1, "stat s20")), "is damaged");
    assert_int_equal(shell("rm -r log/s20 log/s50"), 0);
    assert_null(strstr(output_of(ask(0, "list")), "s50"));
    end_process(broker, SIGTERM);
    assert_int_equal(broker->exit_status, 0);
}

static bool is_shown(const char *stream)
{
    const struct stats_file *file = broker->counters.file;
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        if (strcmp(file->streams[i].name, stream) == 0)
            return true;
    return false;
}

static void monitoring_keeps_the_streams_that_were_last_in_use(void **state)
{
    static const char *const newest[] = { "x", "y", "z" };
    broker = start_broker("");
    send_to("s0", 1000);
    end_process(broker, SIGTERM);
    assert_int_equal(shell("for i in $(seq 79); do cp -r log/s0 log/s$i; done"), 0);
    /* Each core loads eight at a time, and those take entries too. */
    char one_core[32];
    broker = restart_broker(
        broker, text_format(one_core, sizeof(one_core), "broker.cores=%d", sched_getcpu()));
    await_message(broker, "the log has 80 streams");
    for (size_t i = 0; i < COUNT_OF(newest); i++)
        send_to(newest[i], 1000);
    ask(0, "stat s1");
    /* A name that is no stream takes an entry too, for a moment. */
    ask(1, "stat absent");
    assert_int_equal(counter_of(broker, COUNTER_bytes_durable), 3000);
    for (size_t i = 0; i < COUNT_OF(newest); i++)
        assert_true(is_shown(newest[i]));
    assert_true(stats_stream_count(broker->counters.file) <= STATS_CLOSED_MIN + 8);
}

static void a_stream_has_its_own_limits_until_they_are_cleared(void **state)
{
    broker = start_broker(SMALL);
    send_to("own", 500000);
    send_to("free", 500000);
    check_contains(output_of(ask(0, "set own --bytes 300KiB")), "limit   bytes 300KiB");
    check_contains(output_of(ask(0, "set free --bytes unlimited --age forever")),
                   "limit   age forever");
    assert_in_range(stat_number("stat own --json", "stored_bytes"), 200 * KIB, 300 * KIB);
    check_contains(errors_of(broker), "by its own limit of bytes");
    restart("broker.retention.bytes=100KiB");
    assert_int_equal(stat_number("stat own --json", "retention.bytes"), 300 * KIB);
    assert_in_range(stat_number("stat own --json", "stored_bytes"), 200 * KIB, 300 * KIB);
    assert_int_equal(stat_number("stat free --json", "first.offset"), 0);
    ask(0, "set own --bytes default");
    assert_in_range(stat_number("stat own --json", "stored_bytes"), 1, 100 * KIB);
    ask(0, "set free --clear --age 1ms");
    assert_int_equal(stat_number("stat free --json", "first.offset"), 500000);
    check_contains(errors_of(ask(1, "set absent --hold")), "there is no such stream");
    check_contains(errors_of(ask(2, "set own")), "takes --bytes");
    check_contains(errors_of(ask(2, "stat own --hold")), "takes --bytes");
    check_contains(errors_of(ask(2, "set own --bytes 0")), "--bytes");
    check_contains(errors_of(ask(2, "set own --age soon")), "--age");
}

static uint32_t version_of(const char *path, unsigned copy)
{
    size_t bytes = 0;
    char *file = file_read(path, &bytes);
    uint32_t version = 0;
    memcpy(&version, file + copy * SUPERBLOCK_BYTES + offsetof(struct superblock, version), 4);
    free(file);
    return version;
}

static void nothing_deletes_a_stream_on_hold(void **state)
{
    broker = start_broker(SMALL);
    send_to("held", 200000);
    send_to("other", 1000);
    check_contains(output_of(ask(0, "set held --hold")), "hold    nothing of it is deleted");
    assert_int_equal(version_of("log/held/superblock", 0), LOG_FORMAT_FEATURES);
    assert_int_equal(version_of("log/held/superblock", 1), LOG_FORMAT_FEATURES);
    restart("broker.retention.total_bytes=1 broker.retention.bytes=1 broker.retention.age=1ms");
    await_matches("log/*", 1);
    check_contains(errors_of(ask(0, "list")), "in 1 stream on hold (held)");
    check_contains(errors_of(ask(1, "delete held")), "weir stream set held --release");
    assert_int_equal(stat_number("stat held --json", "first.offset"), 0);
    check_contains(errors_of(ask(1, "stat other")), "broker.retention.total_bytes removed it");
    ask(0, "delete other");
    assert_null(strstr(errors_of(ask(1, "stat other")), "removed it"));
    ask(0, "set held --release");
    await_matches("log/*", 0);
}

static void a_log_with_limits_and_the_mark_of_a_settled_one_opens(void **state)
{
    assert_int_equal(shell("cp -r '%s/limits-and-settled/.' .", WEIR_FIXTURE_DIR), 0);
    before_next_exec = forbid_syncs;
    broker = start_broker("");
    check_contains(output_of(ask(0, "stat held")),
                   "limit   bytes 1GiB, in place of the broker's\n"
                   "limit   age forever, in place of the broker's\nhold ");
    assert_string_equal(
        output_of(run(0, "sinkd %s pipeline.stream=held receiver.lag=skip receiver.output=-",
                      address_of(broker))),
        "one\ntwo\n");
}

static void each_log_folder_has_the_total_to_itself(void **state)
{
    assert_int_equal(shell("mkdir one two"), 0);
    broker = start_broker("broker.log_dir=one,two broker.retention.total_bytes=200KiB");
    for (char name[] = "a"; name[0] <= 'f'; name[0]++)
        send_to(name, 1000);
    await_matches("one/*", 2);
    await_matches("two/*", 2);
    assert_int_equal(count_matches("*/[ef]"), 2);
}

static void a_broker_without_a_log_has_no_limits_to_set(void **state)
{
    broker = start_broker("broker.forward_strategy=passthrough broker.passthrough_persist=false");
    check_contains(errors_of(ask(1, "set default --hold")), "keeps no log");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(list_and_stat_sync_nothing_and_list_opens_nothing),
        process_test(monitoring_keeps_the_streams_that_were_last_in_use),
        process_test(a_stream_has_its_own_limits_until_they_are_cleared),
        process_test(nothing_deletes_a_stream_on_hold),
        process_test(a_log_with_limits_and_the_mark_of_a_settled_one_opens),
        process_test(each_log_folder_has_the_total_to_itself),
        process_test(a_broker_without_a_log_has_no_limits_to_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
