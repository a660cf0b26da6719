/* File systems of the test's own, which lose power or fill up. It takes root and a loop device. */
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/confine.h"
#include "support/disks.h"

#define EXIT_SKIPPED 77
#define ON_DISK " broker.log_dir=disk/log "

static int remove_disk(void **state)
{
    disk_remove("disk");
    return processes_leave(state);
}

static void cut_power(struct process *daemon)
{
    disk_shut_down("disk");
    if (daemon != NULL)
        end_process(daemon, SIGKILL);
    disk_restart("disk");
}

static uint64_t verified_bytes(void)
{
    const char *verdict = output_of(run(0, "weir log verify disk/log"));
    check_contains(verdict, " messages, ");
    return strtoull(strstr(verdict, " messages, ") + strlen(" messages, "), NULL, 10);
}

static void a_power_cut_loses_nothing_acknowledged(void **state)
{
    static const char *const brokers[] = {
        ON_DISK "broker.io_engine=auto",
        ON_DISK "broker.io_engine=threads",
        ON_DISK "broker.io_engine=auto broker.segment_size=1MiB",
    };
    disk_make("disk", 1024);
    struct process *broker = start_broker(brokers[0]);
    struct process *sender =
        spawn("srcd %s pipeline.total_data_bytes=1TiB sender_to_broker.message_size=10KiB",
              address_of(broker));
    for (size_t i = 0; i < 2 * COUNT_OF(brokers); i++) {
        await_counter(broker, COUNTER_bytes_durable, (1 + i) * MIB);
        cut_power(broker);
        await_counter(sender, COUNTER_links_lost, i + 1);
        assert_in_range(counter_of(sender, COUNTER_bytes_acknowledged), 1, verified_bytes());
        broker = restart_broker(broker, brokers[(i + 1) % COUNT_OF(brokers)]);
    }
    await_counter(broker, COUNTER_bytes_durable, 1);
    end_process(sender, SIGTERM);
    assert_null(strstr(errors_of(sender), "the broker has lost"));
    run(0, "weir stream end %s", address_of(broker));
    run(3, "sinkd %s receiver.output=output", address_of(broker)); /* its input was cut short */
    make_generated("expected", verified_bytes());
    assert_same_files("output", "expected");
}

static void a_power_cut_on_recycled_segments_loses_nothing_and_revives_nothing(void **state)
{
    static const char settings[] = ON_DISK "broker.retention.bytes=2MiB";
    disk_make("disk", 96);
    struct process *broker = start_broker(settings);
    struct process *sender =
        spawn("srcd %s pipeline.total_data_bytes=1TiB sender_to_broker.message_size=10KiB",
              address_of(broker));
    for (size_t i = 0; i < 4; i++) {
        await_counter(broker, COUNTER_segments_recycled, 3 + i);
        cut_power(broker);
        await_counter(sender, COUNTER_links_lost, i + 1);
        assert_in_range(verified_bytes(), counter_of(sender, COUNTER_bytes_acknowledged),
                        counter_of(sender, COUNTER_bytes_sent));
        broker = restart_broker(broker, settings);
    }
    await_counter(broker, COUNTER_bytes_durable, 1);
    end_process(sender, SIGTERM);
    end_process(broker, SIGTERM);
    make_generated("expected", verified_bytes());
    assert_int_equal(shell("tail -c $(wc -c <%1$s) expected | cmp - %1$s",
                           run(0, "weir log cat --from oldest disk/log default")->out),
                     0);
}

/* As on FUSE, whose syncfs() succeeds and does nothing. */
static void make_syncfs_idle(void)
{
    fail_call(SYS_fstatfs, ENOSYS);
    fail_call(SYS_syncfs, 0);
}

static void a_dataset_outlasts_a_power_cut_and_its_partial_folder_does_not(void **state)
{
    disk_make("disk", 64);
    run(0, "weir dataset create in --total-files 200 --file-size 5000");
    struct process *broker = start_broker("");
    run(0, "srcd %s in", address_of(broker));
    for (unsigned i = 0; i < 2; i++) {
        before_next_exec = i == 0 ? make_syncfs_idle : NULL;
        run(0, "sinkd %s disk/out%u/ receiver.from=start", address_of(broker), i);
        cut_power(NULL);
        assert_int_equal(shell("diff -r in disk/out%u", i), 0);
    }
}

static void a_dataset_goes_on_within_a_file_after_a_power_cut(void **state)
{
    disk_make("disk", 64);
    assert_int_equal(shell("mkdir in && echo small >in/a"), 0);
    make_generated("in/large", 2 * MIB);
    struct process *broker = start_broker("");
    struct process *sender =
        spawn("srcd %s in sender.rate=1KB/s sender.burst=500KB sender_to_broker.message_size=7001",
              address_of(broker));
    before_next_exec = make_syncfs_idle;
    struct process *receiver = spawn("sinkd %s disk/out/", address_of(broker));
    await_counter(broker, COUNTER_bytes_delivered, 300000);
    cut_power(receiver);
    end_process(sender, SIGKILL);
    run(0, "srcd %s in sender_to_broker.message_size=7001", address_of(broker));
    check_contains(errors_of(run(0, "sinkd %s disk/out/", address_of(broker))),
                   "where the cursor is");
    assert_int_equal(shell("diff -r in disk/out"), 0);
}

static void a_full_disk_only_makes_the_sender_wait(void **state)
{
    disk_make("disk", 96);
    make_generated("input", 60 * MIB);
    assert_int_equal(shell("fallocate -l 55M disk/ballast"), 0);
    struct process *broker = start_broker(ON_DISK);
    struct process *sender = spawn("srcd %s sender.input=input", address_of(broker));
    await_message(sender, "its disk is full, so the sender waits");
    await_stall(sender, STALL_DISK_FULL);
    uint64_t stored = counter_of(broker, COUNTER_bytes_durable);
    assert_in_range(stored, 16 * MIB, 41 * MIB);

    end_process(broker, SIGTERM);
    assert_int_equal(broker->exit_status, 0);
    assert_int_not_equal(shell("cat /dev/zero >disk/crumbs 2>/dev/null"), 0);
    broker = restart_broker(broker, ON_DISK);
    struct process *receiver = spawn("sinkd %s receiver.output=output", address_of(broker));
    struct process *other =
        spawn("srcd %s pipeline.stream=other pipeline.total_data_bytes=1", address_of(broker));
    await_counter(receiver, COUNTER_bytes_delivered, stored);
    await_message(other, "its disk is full");

    assert_int_equal(unlink("disk/ballast"), 0);
    expect_exit(sender, 0);
    expect_exit(other, 0);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void retention_lets_a_stream_outgrow_the_disk(void **state)
{
    disk_make("disk", 64);
    make_generated("input", 200 * MIB);
    struct process *broker = start_broker(
        ON_DISK "broker.retention.bytes=16MiB broker.retention.wait_for_receivers=true");
    struct process *sender = spawn("srcd %s sender.input=input", address_of(broker));
    await_stall(sender, STALL_DISK_FULL);
    run(0, "sinkd %s receiver.output=output", address_of(broker));
    expect_exit(sender, 0);
    assert_same_files("output", "input");
}

#define TWO_DISKS " broker.log_dir=disk/log,log broker.segment_size=1MiB "
#define SLOWLY " generate sender.rate=100KB/s sender_to_broker.message_size=1KB "

/* The stream "first" is on the small disk, and "second" on the other. */
static struct process *start_on_two_disks(unsigned mib, const char *settings)
{
    disk_make("disk", mib);
    make_generated("input", 2 * MIB);
    assert_int_equal(shell("mkdir disk/log log"), 0);
    struct process *broker = start_broker(settings);
    run(0, "srcd %s input pipeline.stream=first sender.on_eof=keep_open", address_of(broker));
    run(0, "srcd %s input pipeline.stream=second", address_of(broker));
    assert_int_equal(count_matches("disk/log/first") + count_matches("log/second"), 2);
    return broker;
}

static void expect_the_other_disk_to_work(struct process *broker, const char *stream)
{
    run(0, "srcd %s input pipeline.stream=%s", address_of(broker), stream);
    assert_same_files(run(0, "weir log cat log %s", stream)->out, "input");
    run(0, "sinkd %s %s pipeline.stream=second receiver.from=start", address_of(broker), stream);
    assert_same_files(stream, "input");
}

static void a_full_disk_stops_only_its_own_streams(void **state)
{
    struct process *broker = start_on_two_disks(32, TWO_DISKS "broker.io_engine=threads");
    assert_int_not_equal(shell("cat /dev/zero >disk/ballast 2>/dev/null"), 0);
    expect_the_other_disk_to_work(broker, "third");
    struct process *sender =
        spawn("srcd %s pipeline.total_data_bytes=8MiB pipeline.stream=first", address_of(broker));
    await_stall(sender, STALL_DISK_FULL);
    expect_the_other_disk_to_work(broker, "fourth");
    assert_int_equal(unlink("disk/ballast"), 0);
    expect_exit(sender, 0);
}

static void a_failed_disk_stops_only_its_own_streams(void **state)
{
    static const char again[] = "input pipeline.stream=first pipeline.reconnect_timeout=0";
    struct process *broker = start_on_two_disks(32, TWO_DISKS);
    disk_shut_down("disk");
    expect_the_other_disk_to_work(broker, "third");
    run(1, "srcd %s %s", address_of(broker), again);
    end_process(broker, SIGKILL);
    while (umount("disk") < 0)
        assert_true(errno == EBUSY && sched_yield() == 0);

    broker = restart_broker(broker, TWO_DISKS);
    check_contains(errors_of(run(1, "srcd %s %s", address_of(broker), again)), "is missing");
    end_process(broker, SIGTERM);
    disk_mount("disk");
    assert_int_equal(shell("mount -o remount,ro disk"), 0);
    broker = restart_broker(broker, TWO_DISKS);
    expect_the_other_disk_to_work(broker, "fourth");
    check_contains(errors_of(run(1, "srcd %s %s", address_of(broker), again)), "Read-only");
    assert_int_equal(count_matches("log/first"), 0);
}

/* Its streams all share a core with the others, and outnumber the kernel's usual workers. */
static void a_hung_disk_holds_up_only_its_own_streams(void **state)
{
    char settings[128];
    text_format(settings, sizeof(settings), TWO_DISKS "broker.cores=%d", sched_getcpu());
    struct process *broker = start_on_two_disks(256, settings);
    struct process *senders[12];
    assert_int_equal(shell("echo seed >seed"), 0);
    run(0, "srcd %s seed sender.on_eof=keep_open pipeline.stream=seed", address_of(broker));
    for (unsigned i = 0; i < COUNT_OF(senders); i++) {
        assert_int_equal(shell("cp -a disk/log/seed disk/log/s%u", i), 0);
        senders[i] = spawn("srcd %s" SLOWLY "pipeline.stream=s%u", address_of(broker), i);
        await_counter(senders[i], COUNTER_bytes_acknowledged, 1);
    }
    disk_freeze("disk");
    expect_the_other_disk_to_work(broker, "third");
    expect_the_other_disk_to_work(broker, "fourth");
    run(0, "weir stream stat second %s", address_of(broker));
    uint64_t acknowledged = counter_of(senders[0], COUNTER_bytes_acknowledged);
    disk_thaw("disk");
    await_counter(senders[0], COUNTER_bytes_acknowledged, acknowledged + 1);
}

static void a_broker_starts_without_a_disk_that_hangs(void **state)
{
    struct process *broker = start_on_two_disks(32, TWO_DISKS);
    end_process(broker, SIGTERM);
    disk_freeze("disk");
    broker = restart_broker(broker, TWO_DISKS "pipeline.peer_timeout=2s");
    check_contains(errors_of(broker), "disk/log did not answer");
    expect_the_other_disk_to_work(broker, "third");
    run(1, "srcd %s input pipeline.stream=first pipeline.reconnect_timeout=0", address_of(broker));
}

/* As /dev/shm is, where a page that cannot be had is SIGBUS and not an error. */
static void a_full_runtime_folder_turns_away_only_what_is_new(void **state)
{
    static const char data[] = "pipeline.total_data_bytes=5MiB";
    assert_int_equal(shell("mkdir disk && mount -t tmpfs -o size=4M tmpfs disk"), 0);
    struct process *broker = spawn("brokerd --counters disk/broker broker.address=127.0.0.1:0");
    text_format(broker->counter_path, sizeof(broker->counter_path), "disk/broker");
    await_ready(broker);
    assert_int_not_equal(shell("cat /dev/zero >disk/ballast 2>/dev/null"), 0);

    check_contains(errors_of(run(2, "sinkd --counters disk/receiver %s", address_of(broker))),
                   "No space left on device; free some space there");
    struct process *receiver = spawn("sinkd %s", address_of(broker));
    await_counter(receiver, COUNTER_links, 1);
    check_contains(errors_of(run(1, "srcd %s generate pipeline.stream=other", address_of(broker))),
                   "counter file cannot take another stream");
    run(0, "srcd %s %s", address_of(broker), data);
    expect_exit(receiver, 0);
    assert_int_equal(unlink("disk/ballast"), 0);
    run(0, "srcd %s %s pipeline.stream=other", address_of(broker), data);
    end_process(broker, SIGTERM);
    assert_int_equal(broker->exit_status, 0);
}

#define disk_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, remove_disk)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        disk_test(a_power_cut_loses_nothing_acknowledged),
        disk_test(a_power_cut_on_recycled_segments_loses_nothing_and_revives_nothing),
        disk_test(a_dataset_outlasts_a_power_cut_and_its_partial_folder_does_not),
        disk_test(a_dataset_goes_on_within_a_file_after_a_power_cut),
        disk_test(a_full_disk_only_makes_the_sender_wait),
        disk_test(retention_lets_a_stream_outgrow_the_disk),
        disk_test(a_full_disk_stops_only_its_own_streams),
        disk_test(a_failed_disk_stops_only_its_own_streams),
        disk_test(a_hung_disk_holds_up_only_its_own_streams),
        disk_test(a_broker_starts_without_a_disk_that_hangs),
        disk_test(a_full_runtime_folder_turns_away_only_what_is_new),
    };
    if (!disks_can_be_had()) {
        fputs("These tests need root and a loop device.\n", stderr);
        return getenv("CI") != NULL ? EXIT_FAILURE : EXIT_SKIPPED;
    }
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
