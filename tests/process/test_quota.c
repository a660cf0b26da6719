/* These tests find CPU quotas in files that stand in for the kernel's, and in a real cgroup. */
#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"
#include "weir/common/quota.h"

static void expect_quota(const json_t *quota, const char *cgroup, double cpus,
                         uint64_t throttled_ns)
{
    assert_string_equal(json_find_text(quota, "cgroup"), cgroup);
    assert_true(fabs(json_find_number(quota, "cpus") - cpus) < 1e-6);
    assert_int_equal(json_find_count(quota, "throttled_ns"), throttled_ns);
}

static void each_quota_above_a_v2_cgroup_counts(void **state)
{
    file_plant("proc/self/cgroup", "0::/slurm/job:7/step/task\n");
    file_plant("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                                      "30 22 0:26 / /c\\040g rw shared:4 - cgroup2 cgroup2 rw\n");
    file_plant("c g/slurm/job:7/step/task/cpu.stat", "usage_usec 5\n");
    file_plant("c g/slurm/job:7/step/cpu.max", "50000 100000\n");
    file_plant("c g/slurm/job:7/step/cpu.stat",
               "nr_periods 9\nnr_throttled 8\nthrottled_usec 700\n");
    file_plant("c g/slurm/job:7/cpu.max", "max 100000\n");
    file_plant("c g/slurm/cpu.max", "100000 50000\n");
    file_plant("c g/slurm/cpu.stat", "nr_periods 10\nnr_throttled 1\nthrottled_usec 20\n");
    json_t *before = quotas_read(".");
    assert_int_equal(json_array_size(before), 2);
    expect_quota(json_array_get(before, 0), "/slurm/job:7/step", 0.5, 700 * MICROSECOND);
    expect_quota(json_array_get(before, 1), "/slurm", 2, 20 * MICROSECOND);

    /* Other jobs use up the outer one. */
    file_plant("c g/slurm/cpu.stat", "nr_periods 30\nnr_throttled 16\nthrottled_usec 320\n");
    json_t *after = quotas_read(".");
    json_t *between = quotas_between(before, after);
    const json_t *outer = json_array_get(between, 1);
    expect_quota(outer, "/slurm", 2, 300 * MICROSECOND);
    assert_int_equal(json_find_count(outer, "periods"), 20);
    assert_int_equal(json_find_count(outer, "throttled_periods"), 15);
    assert_true(quota_is_tighter(outer, json_array_get(between, 0)));
    json_decref(before);
    json_decref(after);
    json_decref(between);
}

static void a_container_sees_only_its_own_part_of_v1(void **state)
{
    file_plant("proc/self/cgroup",
               "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc/inner\n0::/docker/abc\n");
    file_plant("proc/self/mountinfo",
               "30 22 0:26 / /unified rw - cgroup2 cgroup2 rw\n"
               "31 22 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n"
               "32 22 0:28 /docker/abc /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    file_plant("cpu/inner/cpu.cfs_quota_us", "-1\n");
    file_plant("cpu/inner/cpu.cfs_period_us", "100000\n");
    file_plant("cpu/cpu.cfs_quota_us", "150000\n");
    file_plant("cpu/cpu.cfs_period_us", "100000\n");
    file_plant("cpu/cpu.stat", "nr_periods 9\nnr_throttled 8\nthrottled_time 700\n");
    json_t *quotas = quotas_read(".");
    assert_int_equal(json_array_size(quotas), 1);
    expect_quota(json_array_get(quotas, 0), "/docker/abc", 1.5, 700);
    json_decref(quotas);
}

static void a_namespace_has_its_quota_at_the_root(void **state)
{
    static const struct {
        const char *membership;
        size_t count;
    } cases[] = {
        { "0::/\n", 1 }, { "0::/a\n", 1 }, { "0::/../a\n", 0 }, { "0::\n", 0 }, { "", 0 }
    };
    file_plant("proc/self/mountinfo", "odd - line\n30 22 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
    file_plant("cg/cpu.max", "25000 100000\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        file_plant("proc/self/cgroup", cases[i].membership);
        json_t *quotas = quotas_read(".");
        assert_int_equal(json_array_size(quotas), cases[i].count);
        JSON_EACH(quota, quotas)
            expect_quota(quota, "/", 0.25, 0);
        json_decref(quotas);
    }
}

static char outer[PATH_MAX];
static char inner[PATH_MAX];

static void join_inner(void)
{
    char path[PATH_MAX];
    int fd = open(text_format(path, sizeof(path), "%s/cgroup.procs", inner), O_WRONLY | O_CLOEXEC);
    if (write(fd, "0", 1) != 1)
        _exit(EXIT_FAILURE);
}

/* They lie below the test's own, so its limits still hold. v2 allows that only at the root. */
static bool make_cgroups(void)
{
    if (shell(
            "own=$(sed -nE 's/^[0-9]+:(.*,)?cpu(,[^:]*)?://p' /proc/self/cgroup); "
            "if [ -n \"$own\" ]; then printf /sys/fs/cgroup/cpu%%s \"$own\"; "
            "else printf /sys/fs/cgroup%%s \"$(sed -n 's/^0:://p' /proc/self/cgroup)\"; fi >own") !=
        0)
        return false;
    char *own = file_read("own", NULL);
    text_format(outer, sizeof(outer), "%s/weir-test-%d", own, getpid());
    text_format(inner, sizeof(inner), "%s/inner", outer);
    free(own);
    return mkdir(outer, 0755) == 0 && mkdir(inner, 0755) == 0 &&
           shell("cd '%s' && if [ -e cpu.max ]; then echo 1000 20000 >cpu.max; else "
                 "[ -e cpu.cfs_quota_us ] && echo 20000 >cpu.cfs_period_us && echo 1000 "
                 ">cpu.cfs_quota_us; fi",
                 outer) == 0;
}

static int remove_cgroups(void **state)
{
    int status = processes_leave(state);
    rmdir(inner);
    rmdir(outer);
    return status;
}

static void a_real_quota_is_named(void **state)
{
    if (!make_cgroups())
        skip();
    before_next_exec = join_inner;
    struct process *weir =
        run(0, "weir run pipeline.network_protocol=shm broker.forward_strategy=passthrough "
               "broker.passthrough_persist=false sender_to_broker.message_size=16KiB "
               "--warmup 100ms --duration 700ms --json -");
    json_t *result = json_loads(output_of(weir), 0, NULL);
    assert_string_equal(json_find_text(result, "verdict.bottleneck"), "quota");
    check_contains(json_find_text(result, "verdict.text"), basename(outer));
    check_contains(errors_of(weir), "CPU quota         0.05 CPUs");
    assert_true(json_equal(json_find(result, "cpu_quota"),
                           json_find(json_array_get(json_find(result, "hosts"), 0), "cpu_quota")));
    json_decref(result);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(each_quota_above_a_v2_cgroup_counts),
        process_test(a_container_sees_only_its_own_part_of_v1),
        process_test(a_namespace_has_its_quota_at_the_root),
        cmocka_unit_test_setup_teardown(a_real_quota_is_named, scratch_enter, remove_cgroups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
