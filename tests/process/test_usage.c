/* What the daemons say to a command line or a host that will not do. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/devices.h"
#include "support/confine.h"
#include "support/process.h"

static void every_program_has_help_and_a_version(void **state)
{
    static const char *const programs[] = { "srcd",         "brokerd",     "sinkd",
                                            "weir",         "weir run",    "weir log",
                                            "weir stream",  "weir keygen", "weir doctor",
                                            "weir compare", "rdma-stat" };
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        check_contains(output_of(run(0, "%s --help", programs[i])), "Example:");
        check_contains(output_of(run(0, "%s --version", programs[i])), WEIR_VERSION);
        check_contains(errors_of(run(2, "%s --frobnicate", programs[i])),
                       "unknown flag --frobnicate");
    }
    check_contains(output_of(run(0, "srcd --help-keys")),
                   "broker.concurrent_writes (default: \"8\")");
}

static void what_cannot_work_is_refused_at_start(void **state)
{
    static const char *const cases[][2] = {
        { "brokerd broker.forward_strategy=passthrough sender_to_broker.transfer_mode=rpc_inline",
          "use rdma_registered" },
        { "sinkd broker.forward_strategy=passthrough broker_to_receiver.message_size=4KiB",
          "make the two sizes equal" },
        { "brokerd broker.concurrent_writes=0",
          "broker.concurrent_writes: 0 is out of range; use 1 to" },
        { "srcd pipeline.total_data_bytes=99999999TiB", "overflows" },
        { "brokerd broker.log_dir=/proc/weir", "cannot write to the log folder /proc/weir" },
        { "brokerd broker.log_dir=full/log", "Not a directory" },
        { "srcd sender.input=missing", "sender.input: cannot read missing" },
        { "srcd sender.input=. sender.framing=lines", "a dataset has no lines framing" },
        { "srcd sender.manifest=.", "give a file" },
        { "srcd sender.input=full sender.part=5/4", "is no part" },
        { "sinkd receiver.output=. receiver.lag=skip", "a dataset is rebuilt whole" },
        { "sinkd receiver.output=missing/output", "receiver.output: cannot write missing/output" },
        { "sinkd receiver.from=latest",
          "use resume, start, oldest, end, a message's position, a time" },
        { "sinkd receiver.output=out receiver.rotate=10m", "write a size such as" },
        { "sinkd receiver.output=- receiver.rotate=1h", "only files can be rotated" },
        { "sinkd receiver.name=../name", "is not a name" },
        { "srcd sender.framing=lines", "generated data has no lines framing" },
        { "srcd sender.framing=fixed pipeline.total_data_bytes=1MB", "would be partial" },
        { "brokerd broker.address=0.0.0.0:0", "or set pipeline.trust_network = true" },
        { "srcd sender.address=0.0.0.0:0", "or set pipeline.trust_network = true" },
        { "srcd pipeline.key_file=missing", "cannot read missing" },
        { "sinkd receiver.output=full receiver.from=start",
          "already holds data; move it away, or set receiver.overwrite" },
        { "srcd pipeline.network_protocol=pigeon",
          "no transport \"pigeon\"; use one of verbs, tcp, shm" },
        { "srcd broker.address=127.0.0.1:0", "port 0 cannot be connected to" },
        { "sinkd pipeline.stream=../etc", "is not a name" },
        { "brokerd broker.cores=1000", "CPU 1000 is not one that this process may use" },
        { "srcd sender.bind=ib99",
          "no interface or address of this host that could reach 127.0.0.1; there are: lo" },
        { "sinkd receiver.bind=lo,192.0.2.1", "receiver.bind: \"192.0.2.1\" is no interface" },
        { "srcd sender.bind=127.0.0.1 sender.connect=127.0.0.1:1,[::1]:1",
          "127.0.0.1 cannot reach ::1" },
        { "srcd sender_to_broker.channels=9", "9 is too many for 1 rail" },
        { "srcd sender.address=tcp://127.0.0.1:0,shm://localhost:0", "give them one scheme" },
        { "srcd sender.cores=first", "is not a list of CPUs" },
        { "srcd -c missing.conf", "cannot open the configuration file missing.conf" },
        { "brokerd stray", "unexpected argument" },
        { "srcd one two", "unexpected argument" },
        { "srcd file -- cat", "give a file, or a command" },
    };
    file_write_text("full", "precious");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_contains(errors_of(run(2, "%s", cases[i][0])), cases[i][1]);
        check_contains(errors_of(run(2, "%s --check", cases[i][0])), cases[i][1]);
    }
    check_contains(errors_of(run(2, "sinkd --")), "give a file, or a command");
    file_write_text("expected", "precious");
    assert_same_files("full", "expected");
}

static void a_named_transport_never_falls_back(void **state)
{
    const char *errors =
        errors_of(run(2, "srcd pipeline.network_protocol=verbs sender_to_broker.message_size=1"));
    check_contains(errors, host_has_rdma_device() ? "loopback" : "this host has none");
}

static void check_changes_nothing_and_minds_only_its_own_role(void **state)
{
    run(0, "brokerd --check broker.log_dir=new/log sender.input=missing");
    run(0, "sinkd --check receiver.output=output broker.log_dir=/proc/weir");
    run(0,
        "srcd generate --check -c " WEIR_CONF_DIR "/default.conf receiver.output=missing/output");
    assert_int_equal(access("new", F_OK) & access("output", F_OK), -1);
}

static void a_second_broker_on_one_folder_is_refused(void **state)
{
    start_broker("");
    check_contains(errors_of(run(2, "brokerd broker.address=127.0.0.1:0 broker.log_dir=./log")),
                   "another broker is using ./log");
    run(0, "brokerd --check broker.log_dir=log");
}

static void auto_falls_back_from_io_uring_and_says_so(void **state)
{
    before_next_exec = forbid_io_uring;
    check_contains(errors_of(run(2, "brokerd broker.io_engine=io_uring")),
                   "io_uring is not available");
    before_next_exec = forbid_io_uring;
    struct process *weir = run(0, "weir run pipeline.total_data_bytes=10MB");
    check_contains(errors_of(weir), "Using threads");
    check_contains(output_of(weir), "threads,");
}

static void overwrite_replaces_an_output(void **state)
{
    file_write_text("input", "new");
    file_write_text("output", "old, and longer");
    run(0, "weir run sender.input=input receiver.output=output receiver.overwrite=true");
    assert_same_files("output", "input");
    check_contains(
        errors_of(
            run(2, "weir run sender.input=input receiver.output=./input receiver.overwrite=true")),
        "the same file");
    assert_same_files("output", "input");
}

static void a_receiver_that_never_starts_leaves_the_output_alone(void **state)
{
    file_write_text("output", "old");
    file_write_text("expected", "old");
    run(1, "sinkd receiver.output=output receiver.overwrite=true broker.address=shm://localhost:1 "
           "pipeline.reconnect_timeout=0");
    assert_same_files("output", "expected");

    struct process *broker = start_broker("");
    struct process *first =
        spawn("sinkd %s receiver.output=output receiver.overwrite=true", address_of(broker));
    await_counter(first, COUNTER_links, 1);
    check_contains(
        errors_of(
            run(2, "sinkd %s receiver.output=output receiver.overwrite=true pipeline.stream=other",
                address_of(broker))),
        "another receiver is writing output");
    assert_same_files("output", "expected");
    run(0, "srcd %s pipeline.total_data_bytes=0", address_of(broker));
    expect_exit(first, 0);
    assert_same_files("output", "/dev/null");
}

static void a_long_linger_fills_the_batch(void **state)
{
    assert_int_equal(mkfifo("input", 0600), 0);
    struct process *broker = start_broker("");
    struct process *sender =
        spawn("srcd %s sender.input=input sender.linger=1h", address_of(broker));
    int input = open("input", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(input, "drip", 4), 4);
    await_stall(sender, STALL_INPUT);
    assert_int_equal(write(input, "drop", 4), 4);
    close(input);
    expect_exit(sender, 0);
    assert_int_equal(counter_of(sender, COUNTER_batches_sent), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(every_program_has_help_and_a_version),
        process_test(what_cannot_work_is_refused_at_start),
        process_test(a_named_transport_never_falls_back),
        process_test(check_changes_nothing_and_minds_only_its_own_role),
        process_test(a_second_broker_on_one_folder_is_refused),
        process_test(auto_falls_back_from_io_uring_and_says_so),
        process_test(overwrite_replaces_an_output),
        process_test(a_receiver_that_never_starts_leaves_the_output_alone),
        process_test(a_long_linger_fills_the_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
