/*
 * The ofi transport on fabrics that are not here: on the stand-ins of stand_in_provider.c, with a
 * /dev of the test's own, and with RDMA devices that the linker's --wrap makes up.
 */
#include <infiniband/verbs.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/process.h"
#include "support/cluster.h"
#include "transport/ends.h"
#include "transport/ofi_loader.h"
#include "weir/doctor/checks.h"

#define SMALL \
    "sender.input=generate sender_to_broker.message_size=64KiB pipeline.total_data_bytes=256KiB "
#define OPEN_MPI_KEY "OMPI_MCA_orte_precondition_transports"
#define UUID "0123abcd-0000-1111-2222-333344445555"

static struct ibv_device devices[] = { { .name = "irdma0" }, { .name = "mlx5_0" } };
static struct ibv_device *device_list[COUNT_OF(devices) + 1];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAP(type, name, parameters) \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

WRAP(struct ibv_device **, ibv_get_device_list, (int *count))
{
    if (count != NULL)
        *count = (device_list[0] != NULL) + (device_list[1] != NULL);
    return device_list;
}

WRAP(void, ibv_free_device_list, (struct ibv_device * *list))
{
}

WRAP(struct ibv_context *, ibv_open_device, (struct ibv_device * device))
{
    static struct ibv_context context;
    context.device = device;
    return &context;
}

WRAP(int, ibv_query_device, (struct ibv_context * context, struct ibv_device_attr *limits))
{
    *limits = (struct ibv_device_attr){ .max_srq = context->device == &devices[0] ? 0 : 1024 };
    return 0;
}

WRAP(int, ibv_close_device, (struct ibv_context * context))
{
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int leave(void **state)
{
    static const char *const variables[] = { "FI_OPX_UUID",          "FI_PSM2_UUID", "FI_PSM3_UUID",
                                             "SLINGSHOT_VNIS",       "SLURM_JOB_ID", OPEN_MPI_KEY,
                                             "FI_MR_CACHE_MAX_COUNT" };
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    memset((void *)device_list, 0, sizeof(device_list));
    test_scheme = "tcp";
    return shell("rm -f /dev/cxi* /dev/hfi1_*") | processes_leave(state);
}

#define provider_test(name) cmocka_unit_test_setup_teardown(name, cluster_enter, leave)

static struct process *send_to(struct process *broker, const char *stream, int status)
{
    return run(status, "srcd " SMALL "pipeline.stream=%s %s", stream, address_of(broker));
}

static void peers_in_different_jobs_share_a_key(void **state)
{
    static const char *const cases[][4] = {
        { "ofi+psm2", OPEN_MPI_KEY, "1-1", "2-2" },
        { "ofi+psm3", OPEN_MPI_KEY, "1-1", "2-2" },
        { "ofi+opx", "SLURM_JOB_ID", "1001", "1002" },
        { "ofi+cxi", "SLINGSHOT_VNIS", "11,70", "12,70" },
    };
    file_write_text("/dev/hfi1_1", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_scheme = cases[i][0];
        setenv(cases[i][1], cases[i][2], true);
        struct process *broker = start_broker("");
        setenv(cases[i][1], cases[i][3], true);
        send_to(broker, test_scheme + strlen("ofi+"), 0);
        end_process(broker, SIGTERM);
    }
}

static void peers_with_different_keys_are_told_so(void **state)
{
    static const char *const cases[][5] = {
        { "ofi+psm3", "FI_PSM3_UUID", UUID, "0123abcd-0000-1111-2222-333344445556",
          "give both ends the same FI_PSM3_UUID" },
        { "ofi+opx", "FI_OPX_UUID", "abc1", "abc2", "give both ends the same FI_OPX_UUID" },
        { "ofi+cxi", "SLINGSHOT_VNIS", "11", "12", "Slingshot VNI 11, and this end on 12" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_scheme = cases[i][0];
        setenv(cases[i][1], cases[i][2], true);
        struct process *broker = start_broker("");
        setenv(cases[i][1], cases[i][3], true);
        check_contains(errors_of(send_to(broker, "lost", 2)), cases[i][4]);
        end_process(broker, SIGTERM);
    }
}

static void a_key_that_cannot_work_is_refused_at_the_start(void **state)
{
    static const char *const cases[][2] = { { "psm2", "FI_PSM2_UUID is no job key" },
                                            { "opx", "FI_OPX_UUID is no job key" },
                                            { "cxi", "--network=single_node_vni" } };
    setenv("FI_PSM2_UUID", "0123abcd", true);
    setenv("FI_OPX_UUID", UUID, true);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(
            errors_of(run(2, "brokerd broker.address=ofi+%s://127.0.0.1:0", cases[i][0])),
            cases[i][1]);
}

static void a_run_gives_its_key_to_every_agent(void **state)
{
    setenv("FI_PSM3_UUID", "ffffffff-0000-1111-2222-333344445555", true);
    start_agent(1, 0);
    unsetenv("FI_PSM3_UUID");
    start_agent(2, 0);
    setenv("FI_PSM3_UUID", UUID, true);
    run(0, "weir run --hosts 10.7.0.1,10.7.0.2 pipeline.key_file=key "
           "pipeline.network_protocol=ofi+psm3 " SMALL);
}

static void slingshot_keeps_its_cache_and_gets_small_buffers(void **state)
{
    const char *elsewhere = output_of(run(0, "weir conf --ofi-env"));
    check_contains(elsewhere, "FI_MR_CACHE_MAX_COUNT=0\n");
    assert_true(strstr(elsewhere, "FI_CXI") == NULL && strstr(elsewhere, "UUID") == NULL);
    file_write_text("/dev/cxi2", ""); /* a container may have no other */
    const char *there = output_of(run(0, "weir conf --ofi-env"));
    assert_null(strstr(there, "FI_MR_CACHE_MAX_COUNT"));
    check_contains(there, "FI_CXI_OFLOW_BUF_SIZE=2097152\n");
}

static void the_doctor_names_the_vni_a_closed_device_and_a_missing_cache(void **state)
{
    setenv("SLINGSHOT_VNIS", "11,70", true);
    setenv("FI_MR_CACHE_MAX_COUNT", "0", true);
    assert_int_equal(shell("touch /dev/cxi0 /dev/cxi1 && mount -o bind,ro /dev/cxi1 /dev/cxi1"), 0);
    const char *report = output_of(run(0, "weir doctor --json pipeline.network_protocol=ofi+cxi"));
    assert_int_equal(umount("/dev/cxi1"), 0);
    check_contains(report, "cxi on VNI 70");
    check_contains(report, "\"/dev/cxi0\"");
    check_contains(report, "/dev/cxi1 cannot be opened");
    check_contains(report, "DeviceAllow=char-ucxi");
    check_contains(report, "cxi would register memory for each pull");
}

static void note_shared_queues(void *is_asked_for, const char *name, const char *value)
{
    *(bool *)is_asked_for |= strcmp(name, "FI_OFI_RXM_USE_SRX") == 0;
}

static bool asks_for_shared_queues(void)
{
    bool is_asked_for = false;
    ofi_loader_each_variable(note_shared_queues, &is_asked_for);
    return is_asked_for;
}

static void a_nic_without_shared_queues_is_not_hidden_or_else_is_named(void **state)
{
    struct conf conf;
    struct error err;
    assert_true(asks_for_shared_queues());
    device_list[0] = &devices[0];
    assert_false(asks_for_shared_queues());
    device_list[1] = &devices[1];
    assert_true(asks_for_shared_queues());

    json_t *report = json_pack("{s[]}", "findings");
    conf_init(&conf);
    check_ok(conf_assign(&conf, "pipeline.network_protocol=ofi+verbs", &err), &err);
    checks_list_providers(report, &conf);
    const json_t *finding = json_array_get(json_find(report, "findings"), 1);
    check_contains(json_find_text(finding, "text"), "irdma0 has no shared receive queue");
    check_contains(json_find_text(finding, "fix"), "FI_OFI_RXM_USE_SRX=0");
    json_decref(report);
    conf_destroy(&conf);
}

static void on_idle_enough(struct timer *timer)
{
    task_defer(t.core, &t.wake);
}

/* Nothing else wakes the loop here, so a port that slept on its descriptor would never go on. */
static void an_idle_port_answers_though_nothing_wakes_its_descriptor(void **state)
{
    static const char *const schemes[] = { "ofi+psm2", "ofi+psm3", "ofi+novel" };
    struct timer pause;
    timer_init(&pause, on_idle_enough);
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        test_scheme = schemes[i];
        set_up(state);
        for (unsigned end = 0; end < 4; end++) {
            timer_set(t.core, &pause, clock_now_ns() + 20 * MILLISECOND);
            UNTIL(!list_is_linked(&pause.node));
            const struct descriptor source = expose(end % 2, EXPOSE_SOURCE, 0, MIB)->descriptor;
            assert_true(pull_once(!(end % 2), source, 0, MIB));
        }
        assert_int_equal(tear_down(state), 0);
    }
}

static void pulls_on_opx_are_as_large_as_on_any(void **state)
{
    test_scheme = "ofi+opx";
    set_up(state);
    assert_true(t.ends[0].channel->pull_bytes_max >= MIB);
    assert_true(pull_once(0, expose(1, EXPOSE_SOURCE, 0, MIB)->descriptor, 0, MIB));
    assert_int_equal(tear_down(state), 0);
}

static void the_shm_of_libfabric_2_joins_only_two_processes(void **state)
{
    test_scheme = "ofi+shm";
    set_up_listener(state);
    dial(0, &t.listener->address, NULL);
    answer(1, NULL);
    UNTIL(t.ends[0].has_failed && t.ends[1].has_failed);
    for (unsigned i = 0; i < 2; i++) {
        assert_false(t.ends[i].is_open);
        check_contains(t.ends[i].channel->error.text, "both ends in one process");
    }
    send_to(start_broker(""), "apart", 0);
    assert_int_equal(tear_down(state), 0);
}

static bool make_own_dev(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           shell("set -e; mount -t tmpfs tmpfs /mnt; cd /mnt; mkdir shm; ln -s /proc/self/fd fd; "
                 "for node in null zero urandom; do touch $node; mount --bind /dev/$node $node; "
                 "done; mount -t tmpfs tmpfs shm; mount -n --move /mnt /dev") == 0;
}

int main(int argc, char *argv[])
{
    /* Those that load libfabric here come last, since that sets variables which children get. */
    const struct CMUnitTest tests[] = {
        provider_test(peers_in_different_jobs_share_a_key),
        provider_test(peers_with_different_keys_are_told_so),
        provider_test(a_key_that_cannot_work_is_refused_at_the_start),
        provider_test(a_run_gives_its_key_to_every_agent),
        provider_test(slingshot_keeps_its_cache_and_gets_small_buffers),
        provider_test(the_doctor_names_the_vni_a_closed_device_and_a_missing_cache),
        provider_test(a_nic_without_shared_queues_is_not_hidden_or_else_is_named),
        cmocka_unit_test(an_idle_port_answers_though_nothing_wakes_its_descriptor),
        cmocka_unit_test(pulls_on_opx_are_as_large_as_on_any),
        cmocka_unit_test(the_shm_of_libfabric_2_joins_only_two_processes),
    };
    int status = cluster_create();
    if (status != 0 || !make_own_dev())
        return status != 0 ? status : EXIT_FAILURE;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    setenv("FI_PROVIDER_PATH", WEIR_STAND_IN_DIR, true);
    signal(SIGPIPE, SIG_IGN);
    process_prepare();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
