/* weir doctor, on hosts that are fit and hosts that are not. */
#include <signal.h>
#include <unistd.h>

#include "host/cpus.h"
#include "support/confine.h"
#include "support/process.h"
#include "support/topology.h"

/* Looks for a finding whose text has a part, and whose fix has another. */
static void expect(struct process *doctor, const char *check, const char *status, const char *part,
                   const char *fix)
{
    json_t *report = json_loads(output_of(doctor), 0, NULL);
    bool is_found = false;
    JSON_EACH(finding, json_find(report, "findings")) {
        is_found |= strcmp(json_find_text(finding, "check"), check) == 0 &&
                    strcmp(json_find_text(finding, "status"), status) == 0 &&
                    strstr(json_find_text(finding, "text"), part) != NULL &&
                    strstr(json_find_text(finding, "fix"), fix) != NULL;
        assert_int_equal(json_find(finding, "fix") == NULL,
                         strcmp(json_find_text(finding, "status"), "ok") == 0);
    }
    assert_int_equal(json_is_true(json_find(report, "ok")), doctor->exit_status == 0);
    json_decref(report);
    if (!is_found)
        fail_with("no %s finding on %s has \"%s\" and \"%s\":\n%s", status, check, part, fix,
                  output_of(doctor));
}

static void a_fit_host_passes_and_hears_its_broker(void **state)
{
    run(0, "weir keygen key");
    run(0, "weir keygen other");
    struct process *broker = start_broker("pipeline.key_file=key");
    struct process *doctor =
        run(0, "weir doctor --json pipeline.key_file=key broker.log_dir=new/log %s",
            address_of(broker));
    expect(doctor, "broker", "ok", "it answers", "");
    expect(doctor, "free space", "ok", "weir-test-", "");
    assert_int_equal(access("new", F_OK), -1);
    if (test_is_on_verbs()) {
        expect(doctor, "port", "ok", "is active", "");
        expect(doctor, "address", "ok", "with GID", "");
        expect(doctor, "read depth", "ok", "on each queue pair", "");
        check_contains(output_of(doctor), "\"MTU\"");
    }
    expect(run(1, "weir doctor --json pipeline.key_file=other %s", address_of(broker)), "broker",
           "failed", "key", "key_file");

    end_process(broker, SIGTERM);
    expect(run(1, "weir doctor --json --role sender pipeline.key_file=key %s", address_of(broker)),
           "broker", "failed", "cannot connect", "start brokerd");
    const char *text =
        output_of(run(0, "weir doctor pipeline.key_file=key %s", address_of(broker)));
    check_contains(text, "fix: start it");
}

static void it_names_the_fix_for_locked_memory(void **state)
{
    before_next_exec = become_ordinary_user;
    expect(run(1, "weir doctor --json --role sender broker.address=verbs://%s:1", test_host()),
           "locked memory", "failed", "the limit is 8 MiB, and srcd would pin 33.2 MiB",
           "ulimit -l unlimited");
    before_next_exec = become_ordinary_user;
    expect(run(0, "weir doctor --json broker.address=shm://localhost:1"), "locked memory", "ok",
           "8 MiB, and only verbs pins any", "");
}

static void it_names_the_fix_for_loopback_on_verbs(void **state)
{
    expect(run(1, "weir doctor --json pipeline.network_protocol=verbs"), "address", "failed",
           "verbs cannot use the loopback address 127.0.0.1",
           test_is_on_verbs() ? test_host() : "use the address of an RDMA interface");
}

static void it_names_the_fix_for_seccomp(void **state)
{
    static const char doctor[] =
        "weir doctor --json broker.address=shm://localhost:1 broker.io_engine=%s";
    before_next_exec = forbid_io_uring;
    expect(run(0, doctor, "auto"), "io_uring", "warning", "seccomp", "allow io_uring_setup");
    before_next_exec = forbid_io_uring;
    expect(run(1, doctor, "io_uring"), "io_uring", "failed", "seccomp", "allow io_uring_setup");
    before_next_exec = die_on_io_uring;
    expect(run(1, doctor, "auto"), "io_uring", "failed", "seccomp", "threads");
    before_next_exec = die_on_io_uring;
    expect(run(0, doctor, "threads"), "io_uring", "ok", "not used", "");
}

static void each_fault_has_its_fix(void **state)
{
    static const char *const cases[][5] = {
        { "broker.log_dir=/proc/weir", "log folder", "failed", "cannot write", "choose a folder" },
        { "broker.log_dir=/dev/shm/weir-none", "durability", "warning", "in memory", "on a disk" },
        { "broker.retention.bytes=1000PiB", "free space", "failed", "may grow to",
          "lower broker.retention" },
        { "--role sender sender.input=missing", "input", "failed", "cannot read missing", "" },
        { "--role sinkd receiver.output=no/file", "output", "failed", "No such file",
          "give a file" },
        { "--role broker broker.cores=1000", "cores", "failed", "CPU 1000", "" },
        { "--role broker broker.address=192.0.2.1:0", "address", "failed", "not this host's",
          "correct" },
        { "--role broker broker.address=0.0.0.0:0", "key", "failed", "anyone", "weir keygen" },
        { "broker.memory_limit=8MiB", "memory", "failed", "memory_limit is 8 MiB", "raise it" },
        { "--role sender", "input", "warning", "generate by default", "set sender.input" },
        { "--role sender", "broker", "failed", "shm://", "WEIR_RUNTIME_DIR" },
        { "--role sender sender.address=0.0.0.0:0", "key", "failed", "anyone", "weir keygen" },
        { "pipeline.key_file=missing", "key", "failed", "cannot read", "weir keygen" },
        { ("sender_to_broker.message_size=1GiB sender_to_broker.messages_per_batch=64 "
           "sender_to_broker.max_concurrent_batches=256"),
          "memory", "failed", "16 TiB", "lower" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct process *doctor =
            spawn("weir doctor --json broker.address=shm://localhost:1 %s", cases[i][0]);
        await_exit(doctor);
        expect(doctor, cases[i][1], cases[i][2], cases[i][3], cases[i][4]);
    }
    check_contains(errors_of(run(2, "weir doctor --role nurse")), "use sender, broker or receiver");
    check_contains(errors_of(run(2, "weir doctor missing.conf")), "cannot open");
}

static void it_tells_when_threads_are_far_from_the_nic(void **state)
{
    char shape[128];
    size_t first = 0;
    while (!CPU_ISSET(first, cpus_allowed()))
        first++;
    /* The other socket's one CPU is none that we have. */
    pretend_topology(
        text_format(shape, sizeof(shape), "package:2 [numa] pu:1(indexes=%zu,1023)", first),
        (const char *const[]){ "ib0", "lo" });
    struct process *doctor = run(
        0, "weir doctor --json --role broker broker.address=127.0.0.1:0 broker.cores=%zu", first);
    expect(doctor, "NUMA distance", "warning", "away from lo on node 1",
           "give broker.cores some of CPUs 1023");
    pretend_topology(shape, (const char *const[]){ "lo", "ib0" });
    doctor = run(0, "weir doctor --json --role broker broker.address=127.0.0.1:0");
    stop_pretending();
    expect(doctor, "NUMA distance", "ok", "on node 0, with lo", "");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest anywhere[] = {
        process_test(a_fit_host_passes_and_hears_its_broker),
        process_test(it_names_the_fix_for_locked_memory),
        process_test(it_names_the_fix_for_loopback_on_verbs),
    };
    const struct CMUnitTest once[] = {
        process_test(it_names_the_fix_for_seccomp),
        process_test(each_fault_has_its_fix),
        process_test(it_tells_when_threads_are_far_from_the_nic),
    };
    choose_transport(argc, argv);
    int failures = cmocka_run_group_tests(anywhere, NULL, NULL);
    return failures + (test_is_on_verbs() ? 0 : cmocka_run_group_tests(once, NULL, NULL));
}
