/* The daemons and `weir run`, with their data on the stand-in driver's GPUs. */
#include <signal.h>

#include "host/vicinity.h"
#include "payload/generator.h"
#include "payload/gpu_ring.h"
#include "support/process.h"
#include "support/topology.h"

#define NO_LOG "broker.forward_strategy=passthrough broker.passthrough_persist=false "
/* Of each side's rails, only the middle one leaves by an address that the interface lo lists. */
#define THREE_RAILS                                                                     \
    "pipeline.network_protocol=tcp broker.address=127.0.0.2:0,127.0.0.1:0,127.0.0.3:0 " \
    "sender.bind=127.0.0.4,127.0.0.1,127.0.0.5 receiver.bind=127.0.0.6,127.0.0.1,127.0.0.7 "

static void assert_file_has_generated(const char *path, uint64_t at, uint64_t offset,
                                      uint64_t bytes)
{
    size_t size = 0;
    char *data = file_read(path, &size);
    uint8_t *expected = malloc(bytes);
    generator_fill(expected, offset, bytes);
    assert_true(size >= at + bytes && memcmp(data + at, expected, bytes) == 0);
    free(expected);
    free(data);
}

/* The lengths vary, so that a batch straddles the end of each ring. */
static void data_goes_round_the_rings_of_srcd_and_sinkd(void **state)
{
    const uint64_t more = 3 * MIB + 5;
    struct process *broker = start_broker(NO_LOG "broker.passthrough_receivers=2");
    setenv("WEIR_TEST_GPU_DUMP", "gpu", true);
    struct process *to_gpu = spawn("sinkd %s receiver.gpu=1 receiver.name=gpu", address_of(broker));
    unsetenv("WEIR_TEST_GPU_DUMP");
    struct process *to_file = spawn("sinkd %s output", address_of(broker));
    run(0,
        "srcd %s sender.gpu=0 sender.size_distribution=uniform pipeline.total_data_bytes=%" PRIu64,
        address_of(broker), GPU_RING_BYTES + more);
    expect_exit(to_gpu, 0);
    expect_exit(to_file, 0);
    assert_file_has_generated("output", 0, 0, GPU_RING_BYTES);
    assert_file_has_generated("output", GPU_RING_BYTES, 0, more);
    assert_file_has_generated("gpu.1", 0, 0, GPU_RING_BYTES);
}

static json_t *gpu_at(json_t *result, size_t index, const char *role, unsigned ordinal,
                      uint64_t bytes)
{
    json_t *gpu = json_array_get(json_at(result, "gpus"), index);
    assert_string_equal(json_find_text(gpu, "role"), role);
    assert_int_equal(number_at(gpu, "gpu"), ordinal);
    assert_int_equal(number_at(gpu, "bytes"), bytes);
    return gpu;
}

static void a_run_deals_out_its_gpus_and_reports_each(void **state)
{
    struct process *weir =
        run(0, "weir run --json result --senders 3 pipeline.network_protocol=tcp "
               "pipeline.total_data_bytes=2MiB sender.gpu=0,1 receiver.gpu=1");
    json_t *result = json_load_file("result", 0, NULL);
    assert_int_equal(json_array_size(json_at(result, "gpus")), 3);
    gpu_at(result, 0, "sender", 0, 4 * MIB);
    gpu_at(result, 1, "sender", 1, 2 * MIB);
    json_t *rails = json_at(gpu_at(result, 2, "receiver", 1, 6 * MIB), "rails");
    assert_int_equal(json_array_size(rails), 1);
    assert_in_range(number_at(json_array_get(rails, 0), "bytes"), 6 * MIB, 7 * MIB);
    check_contains(output_of(weir), "1 (0000:51:00.0): 6");
    json_decref(result);
}

static json_t *run_on_three_rails(const char *settings)
{
    run(0, "weir run --json result pipeline.total_data_bytes=16MiB " THREE_RAILS "%s", settings);
    return json_load_file("result", 0, NULL);
}

static void expect_place(json_t *result, const char *role, size_t rail_count, size_t cpu)
{
    json_t *rails = json_at(json_at(result, role), "rails");
    json_t *core = json_array_get(json_at(json_at(result, role), "cores"), 0);
    char text[24];
    assert_int_equal(json_array_size(rails), rail_count);
    if (rail_count == 1)
        assert_string_equal(json_find_text(json_array_get(rails, 0), "address"), "127.0.0.1");
    assert_string_equal(json_find_text(core, "cpus"), text_format(text, sizeof(text), "%zu", cpu));
}

static void each_daemon_takes_the_rails_and_cores_nearest_to_its_gpu(void **state)
{
    size_t cpus[2];
    pretend_sockets((const char *[]){ "gpu0", "gpu1 lo" }, cpus);
    json_t *result = run_on_three_rails("sender.gpu=1 receiver.gpu=0");
    expect_place(result, "sender", 1, cpus[1]);
    expect_place(result, "receiver", 3, cpus[0]);
    json_decref(result);

    result = run_on_three_rails(NO_LOG "sender.gpu=0 receiver.gpu=1");
    expect_place(result, "receiver", 1, cpus[1]);
    json_decref(result);

    result = run_on_three_rails(NO_LOG "sender.gpu=1");
    expect_place(result, "sender", 1, cpus[1]);
    json_decref(result);
    stop_pretending();
}

static void a_far_rail_serves_when_the_near_one_is_down(void **state)
{
    size_t cpus[2];
    struct process *broker = start_broker("broker.address=127.0.0.2:0");
    const char *address = broker->counters.file->facts[FACT_address];
    pretend_sockets((const char *[]){ "gpu0 lo", "gpu1" }, cpus);
    /* The broker has that port only on its own address. */
    run(0,
        "srcd %s sender.gpu=0 pipeline.total_data_bytes=1MiB sender.connect=%s,127.0.0.1%s "
        "sender.bind=127.0.0.4,127.0.0.1",
        address_of(broker), address, strrchr(address, ':'));
    stop_pretending();
}

static void a_nic_on_the_same_switch_is_nearer_than_one_on_the_same_socket(void **state)
{
    struct vicinity vicinity;
    size_t cpus[2];
    pretend_sockets((const char *[]){ "[ gpu0 ib0 ] ib1", "gpu1 ib2" }, cpus);
    hwloc_topology_t topology = topology_load();
    stop_pretending();
    vicinity_find(&vicinity, topology, "0000:50:00.0", cpus_allowed());
    assert_int_equal(vicinity_distance(&vicinity, "ib0"), 0);
    assert_int_equal(vicinity_distance(&vicinity, "mlx5_0"), 0);
    assert_in_range(vicinity_distance(&vicinity, "ib1"), 1, DISTANCE_FAR - 1);
    assert_int_equal(vicinity_distance(&vicinity, "ib2"), DISTANCE_FAR);
    assert_int_equal(vicinity.binding.numa_node, 0);
    vicinity_find(&vicinity, topology, "0000:5F:00.0", cpus_allowed());
    assert_true(vicinity.neighbour_count == 0 && CPU_COUNT(&vicinity.binding.cpus) == 0);
    hwloc_topology_destroy(topology);
}

static void a_daemon_loads_the_driver_only_for_a_gpu(void **state)
{
    struct process *broker = start_broker("");
    struct process *daemons[] = { spawn("sinkd %s", address_of(broker)),
                                  spawn("sinkd %s receiver.gpu=0 receiver.name=gpu",
                                        address_of(broker)) };
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        await_ready(daemons[i]);
        assert_int_equal(shell("grep -q libcuda /proc/%d/maps", daemons[i]->pid) == 0, i);
        end_process(daemons[i], SIGTERM);
    }
}

static void settings_that_cannot_work_are_refused(void **state)
{
    static const char *const cases[][2] = {
        { "srcd generate sender.gpu=first", "give a GPU's number" },
        { "srcd generate sender.gpu=0,", "give a GPU's number" },
        { "srcd generate sender.gpu=0,1", "only weir run deals out a list" },
        { "srcd generate sender.gpu=7", "there is no GPU 7" },
        { "srcd /dev/null sender.gpu=0", "only generated data" },
        { "sinkd output receiver.gpu=0", "written nowhere else" },
    };
    struct process *broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(errors_of(run(2, "%s %s", cases[i][0], address_of(broker))), cases[i][1]);
    check_contains(errors_of(run(2, "weir run workload.mix=put:1 receiver.gpu=0")),
                   "a mix keeps its objects");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(data_goes_round_the_rings_of_srcd_and_sinkd),
        process_test(a_run_deals_out_its_gpus_and_reports_each),
        process_test(each_daemon_takes_the_rails_and_cores_nearest_to_its_gpu),
        process_test(a_far_rail_serves_when_the_near_one_is_down),
        process_test(a_nic_on_the_same_switch_is_nearer_than_one_on_the_same_socket),
        process_test(a_daemon_loads_the_driver_only_for_a_gpu),
        process_test(settings_that_cannot_work_are_refused),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
