/* Where real daemons' threads run, and which addresses their rails take. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "support/process.h"
#include "support/topology.h"

#define TWO_RAILS "broker.address=127.0.0.1:0,127.0.0.2:0 "

static void cores_pins_the_reactor(void **state)
{
    cpu_set_t set;
    char text[64];
    int cpu = sched_getcpu();
    struct process *daemons[] = {
        spawn("brokerd broker.address=127.0.0.1:0 broker.cores=%d", cpu),
        spawn("srcd generate broker.address=shm://localhost:1 sender.cores=%d", cpu),
        spawn("sinkd broker.address=shm://localhost:1 receiver.cores=%d", cpu),
    };
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        await_ready(daemons[i]);
        assert_int_equal(sched_getaffinity(daemons[i]->pid, sizeof(set), &set), 0);
        assert_true(CPU_COUNT(&set) == 1 && CPU_ISSET((size_t)cpu, &set));
        assert_int_equal(daemons[i]->counters.file->cores[0].cpu, cpu);
        await_message(daemons[i], text_format(text, sizeof(text), "threads: 1 on CPU %d", cpu));
    }
}

static void find_two_cpus(int cpus[2])
{
    cpu_set_t allowed;
    unsigned count = 0;
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    for (int cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
        if (CPU_ISSET((size_t)cpu, &allowed))
            cpus[count++] = cpu;
    if (count < 2)
        fail_with("this test needs two CPUs");
}

/* Two of the CPUs that we have, as two sockets. The loopback interface is on the second. */
static void pretend_two_sockets(int cpus[2])
{
    char shape[128];
    find_two_cpus(cpus);
    text_format(shape, sizeof(shape), "pack:2 [numa] core:1 pu:1(indexes=%d,%d)", cpus[0], cpus[1]);
    pretend_topology(shape, (const char *[]){ "ib0 ib1", "lo ib3" });
}

static void streams_and_daemons_go_to_the_socket_of_their_nic(void **state)
{
    char settings[64];
    int cpus[2];
    pretend_two_sockets(cpus);
    struct process *broker = start_broker(
        text_format(settings, sizeof(settings), "broker.cores=%d,%d", cpus[0], cpus[1]));
    for (unsigned i = 0; i < 3; i++) {
        struct process *receiver = spawn("sinkd %s pipeline.stream=s%u", address_of(broker), i);
        await_counter(receiver, COUNTER_links, 1);
        check_contains(
            errors_of(receiver),
            text_format(settings, sizeof(settings), "threads: 1 on CPU %d (NUMA node 1)", cpus[1]));
    }
    stop_pretending();
    const struct stats_core *cores = broker->counters.file->cores;
    assert_int_equal(cores[0].streams, 0);
    assert_int_equal(cores[1].streams, 3);
    assert_int_equal(cores[1].cpu, cpus[1]);
}

#define ENDLESS "pipeline.total_data_bytes=1TiB sender.rate=200MB/s"
#define BOUNDED "broker.retention.bytes=64MiB broker.retention.wait_for_receivers=false"

static void spare_cores_help_with_checksums(void **state)
{
    char text[256];
    char cores[32];
    int cpus[2];
    find_two_cpus(cpus);
    text_format(cores, sizeof(cores), "cores=%d,%d", cpus[0], cpus[1]);
    text_format(text, sizeof(text), "[numa] pack:2 core:1 pu:1(indexes=%d,%d)", cpus[0], cpus[1]);
    pretend_topology(text, (const char *[]){ "lo", "ib0" });
    /* The broker then sums only what arrives, or only what it reads back. */
    static const char *const passes[] = {
        "broker.forward_strategy=reuse_after_persist",
        "broker.forward_strategy=reload_from_file pipeline.verify_checksums=false",
    };
    for (size_t i = 0; i < COUNT_OF(passes); i++) {
        struct process *broker = start_broker(
            text_format(text, sizeof(text), "broker.%s %s " BOUNDED, cores, passes[i]));
        struct process *sender = spawn("srcd %s sender.%s " ENDLESS, address_of(broker), cores);
        await_counter(sender, COUNTER_bytes_summed_elsewhere, 1);
        if (i == 0)
            await_counter(broker, COUNTER_bytes_summed_elsewhere, 1);
        struct process *receiver =
            spawn("sinkd %s receiver.%s receiver.lag=skip", address_of(broker), cores);
        struct process *daemons[] = { receiver, broker, sender };
        for (size_t j = 0; j < COUNT_OF(daemons); j++)
            await_counter(daemons[j], COUNTER_bytes_summed_elsewhere, 1);
        assert_int_equal(counter_of(broker, COUNTER_checksum_errors), 0);
        assert_int_equal(counter_of(receiver, COUNTER_checksum_errors), 0);
        end_process(receiver, SIGTERM);
        end_process(sender, SIGTERM);
        end_process(broker, SIGTERM);
        assert_int_equal(broker->exit_status, 0);
        assert_int_equal(shell("rm -r log"), 0);
    }
    stop_pretending();
}

static void shared_checksums_catch_damage_and_are_off_unless_cores_are_listed(void **state)
{
    char settings[64];
    int cpus[2];
    find_two_cpus(cpus);
    make_input("input", 9000001);
    struct process *broker = start_broker("");
    run(0, "srcd %s input", address_of(broker));
    assert_int_equal(counter_of(broker, COUNTER_bytes_summed_elsewhere), 0);
    end_process(broker, SIGTERM);
    broker = start_broker(
        text_format(settings, sizeof(settings), "broker.cores=%d,%d", cpus[0], cpus[1]));
    run(0, "sinkd %s output receiver.name=first", address_of(broker));
    assert_same_files("output", "input");
    assert_int_equal(shell("echo damage | dd of=$(ls log/default/*0.segment) bs=1 seek=2500000 "
                           "conv=notrunc,fsync 2>/dev/null"),
                     0);
    check_contains(errors_of(run(1, "sinkd %s", address_of(broker))), "damaged");
    assert_int_not_equal(counter_of(broker, COUNTER_checksum_errors), 0);
}

static uint64_t sleep_count(const struct process *daemon)
{
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char text[4096] = "";
    FILE *file = fopen(text_format(text, sizeof(text), "/proc/%d/status", daemon->pid), "re");
    assert_non_null(file);
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    check_contains(text, label);
    return strtoull(strstr(text, label) + strlen(label), NULL, 10);
}

static void await_heartbeats(struct process *daemon, unsigned count)
{
    for (; count > 0; count--)
        for (uint64_t last = daemon->counters.file->cores[0].heartbeat_ns;
             daemon->counters.file->cores[0].heartbeat_ns == last;)
            assert_int_equal(sched_yield(), 0);
}

static void only_busy_polling_keeps_an_idle_daemon_awake(void **state)
{
    static const char *const modes[] = { "adaptive", "sleep", "busy" };
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct process *broker =
            spawn("brokerd broker.address=127.0.0.1:0 pipeline.poll=%s "
                  "broker.forward_strategy=passthrough broker.passthrough_persist=false",
                  modes[i]);
        await_ready(broker);
        await_heartbeats(broker, 1);
        uint64_t before = sleep_count(broker);
        await_heartbeats(broker, 3);
        assert_int_equal(sleep_count(broker) == before, strcmp(modes[i], "busy") == 0);
        end_process(broker, SIGTERM);
    }
}

static json_t *run_on_rails(const char *settings)
{
    make_input("input", 9000001);
    run(0,
        "weir run --json result sender.input=input receiver.output=output receiver.overwrite=true "
        "pipeline.network_protocol=tcp %s",
        settings);
    assert_same_files("output", "input");
    return json_load_file("result", 0, NULL);
}

static void expect_rail(json_t *result, const char *path, size_t index, const char *address,
                        const char *way)
{
    json_t *rail = json_array_get(json_at(result, path), index);
    assert_string_equal(json_string_value(json_at(rail, "address")), address);
    assert_true(json_integer_value(json_at(rail, way)) >= (json_int_t)(64 * KIB));
    assert_int_equal(json_integer_value(json_at(rail, "errors")), 0);
}

static void every_address_is_a_rail_and_bind_picks_the_near_end(void **state)
{
    json_t *result = run_on_rails(TWO_RAILS "sender.bind=lo,127.0.0.9 sender_to_broker.channels=4");
    expect_rail(result, "sender.rails", 0, "127.0.0.1", "bytes_out");
    expect_rail(result, "sender.rails", 1, "127.0.0.9", "bytes_out");
    expect_rail(result, "broker.rails", 1, "127.0.0.2", "bytes_in");
    assert_int_equal(json_array_size(json_at(result, "sender.channels")), 4);
    json_decref(result);

    result = run_on_rails("broker.forward_strategy=passthrough broker.passthrough_persist=false "
                          "sender.bind=127.0.0.3,127.0.0.4 receiver.bind=127.0.0.5,127.0.0.6");
    expect_rail(result, "receiver.rails", 0, "127.0.0.5", "bytes_in");
    expect_rail(result, "receiver.rails", 1, "127.0.0.6", "bytes_in");
    json_decref(result);
}

/* The first is an address for documentation, which no host has. */
static void a_rail_that_the_sender_lacks_keeps_its_place(void **state)
{
    json_t *result =
        run_on_rails("broker.forward_strategy=passthrough broker.passthrough_persist=false "
                     "sender.address=192.0.2.1:0,127.0.0.4:0 receiver.bind=127.0.0.5,127.0.0.6");
    expect_rail(result, "receiver.rails", 1, "127.0.0.6", "bytes_in");
    assert_true(json_integer_value(json_at(json_array_get(json_at(result, "receiver.rails"), 0),
                                           "bytes_in")) < (json_int_t)(64 * KIB));
    json_decref(result);
}

static void an_operator_gets_through_on_any_rail(void **state)
{
    struct process *broker = start_broker("");
    run(0, "weir stream list broker.address=tcp://127.0.0.1:1,%s",
        broker->counters.file->facts[FACT_address]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(cores_pins_the_reactor),
        process_test(streams_and_daemons_go_to_the_socket_of_their_nic),
        process_test(spare_cores_help_with_checksums),
        process_test(shared_checksums_catch_damage_and_are_off_unless_cores_are_listed),
        process_test(only_busy_polling_keeps_an_idle_daemon_awake),
        process_test(every_address_is_a_rail_and_bind_picks_the_near_end),
        process_test(a_rail_that_the_sender_lacks_keeps_its_place),
        process_test(an_operator_gets_through_on_any_rail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
