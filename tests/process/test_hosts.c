/* Hosts that limit memory, do not tell their free space, or remove the runtime folder. */
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/cgroup.h"
#include "host/memory.h"
#include "support/confine.h"
#include "support/process.h"

#define SKIPPED 77
#define SMALL " pipeline.total_data_bytes=1MiB sender_to_broker.message_size=16KiB "

static void expect_limit(uint64_t bytes)
{
    const struct memory_limit limit = host_memory_limit(".");
    assert_int_equal(limit.bytes, bytes);
    assert_int_equal(limit.is_cgroups, bytes != host_memory_bytes());
}

static void the_least_limit_above_a_v2_cgroup_counts(void **state)
{
    expect_limit(host_memory_bytes());
    file_plant("proc/self/cgroup", "0::/slurm/job/task\n");
    file_plant("proc/self/mountinfo", "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
    file_plant("cg/slurm/job/task/memory.max", "max\n");
    file_plant("cg/slurm/other/memory.max", "4096\n");
    expect_limit(host_memory_bytes());
    file_plant("cg/slurm/job/memory.max", "9000000\n");
    file_plant("cg/slurm/memory.max", "8000000\n");
    expect_limit(8000000);
    file_plant("cg/slurm/job/task/memory.high", "7000000\n");
    expect_limit(7000000);
}

static void a_v1_container_inherits_limits_that_it_cannot_see(void **state)
{
    file_plant("proc/self/cgroup", "5:cpu:/elsewhere\n4:memory:/docker/abc\n0::/\n");
    file_plant("proc/self/mountinfo",
               "30 22 0:26 / /cg/cpu rw - cgroup cgroup rw,cpu\n"
               "31 22 0:27 /docker/abc /cg/memory rw - cgroup cgroup rw,memory\n");
    file_plant("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
    expect_limit(host_memory_bytes());
    file_plant("cg/memory/memory.limit_in_bytes", "9000000\n");
    expect_limit(9000000);
    file_plant("cg/memory/memory.stat", "cache 1\nhierarchical_memory_limit 8000000\nrss\n");
    expect_limit(8000000);
}

static char own_cgroup[PATH_MAX];

static void note_innermost(const struct cgroup *cgroup, void *context)
{
    if (own_cgroup[0] == '\0')
        text_format(own_cgroup, sizeof(own_cgroup), "%s", cgroup->folder);
}

/* For this process alone. */
static void mount_privately(const char *source, const char *point, const char *type,
                            unsigned long flags)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(source, point, type, flags, NULL) < 0)
        _exit(SKIPPED);
}

static void enter_stand_in(void)
{
    mount_privately("cgroup", own_cgroup, NULL, MS_BIND);
}

static void daemons_keep_within_their_cgroup(void **state)
{
    cgroups_each("", "memory", note_innermost, NULL);
    file_plant("cgroup/memory.max", "8388608\n");
    before_next_exec = enter_stand_in;
    struct process *check = spawn("brokerd --check broker.memory_limit=1GiB");
    if (await_exit(check) == SKIPPED)
        skip();
    check_contains(errors_of(check), "this cgroup has 8 MiB, so the kernel may kill the broker");

    before_next_exec = enter_stand_in;
    struct process *broker = start_broker("");
    static const char command[] = "srcd pipeline.total_data_bytes=16MiB";
    check_contains(errors_of(run(1, "%s %s", command, address_of(broker))), "only 6 MiB in all");
    before_next_exec = enter_stand_in;
    struct process *sender = spawn("%s %s", command, address_of(broker));
    assert_int_not_equal(await_exit(sender), 0);
    check_contains(errors_of(sender), "does not fit in this cgroup's 8 MiB");

    file_plant("cgroup/memory.max", "max\n");
    kill(broker->pid, SIGHUP);
    await_message(broker, "reloaded");
    run(0, "%s %s", command, address_of(broker));
}

static void hide_free_space(void)
{
    fail_call(SYS_statfs, ENOSYS);
}

static void a_disk_is_used_though_its_free_space_is_unknown(void **state)
{
    assert_int_equal(shell("mkdir a b"), 0);
    before_next_exec = hide_free_space;
    struct process *broker = start_broker("broker.log_dir=a,b");
    run(0, "srcd %s" SMALL, address_of(broker));
    before_next_exec = hide_free_space;
    run(0, "weir run" SMALL);
    before_next_exec = hide_free_space;
    check_contains(output_of(run(0, "weir doctor --role broker broker.address=127.0.0.1:0")),
                   "see for yourself");
}

static void mount_ramfs(void)
{
    mount_privately("none", "log", "ramfs", 0);
}

static void a_file_system_that_says_it_has_no_blocks_is_used(void **state)
{
    assert_int_equal(mkdir("log", 0700), 0);
    before_next_exec = mount_ramfs;
    struct process *weir = spawn("weir run broker.log_dir=log" SMALL);
    if (await_exit(weir) == SKIPPED)
        skip();
    expect_exit(weir, 0);
}

static void a_runtime_folder_is_made_again_with_all_that_was_in_it(void **state)
{
    struct stat status;
    assert_int_equal(shell("mkdir -m 750 runtime"), 0);
    setenv("WEIR_RUNTIME_DIR", "runtime", true);
    struct process *broker =
        spawn("/usr/bin/env " WEIR_BIN_DIR "/brokerd broker.address=shm://127.0.0.1:7551");
    text_format(broker->counter_path, sizeof(broker->counter_path), "runtime/brokerd-%d.counters",
                broker->pid);
    await_ready(broker);
    run(0, "srcd %s pipeline.stream=before" SMALL, address_of(broker));

    assert_int_equal(shell("mv runtime gone && rm -r gone"), 0);
    run(0, "srcd %s pipeline.stream=after" SMALL, address_of(broker));
    await_message(broker, "has been made again");
    run(0, "srcd %s pipeline.stream=last" SMALL, address_of(broker));
    stats_view_close(&broker->counters);
    await_ready(broker);
    assert_true(stats_view_is_alive(&broker->counters));
    assert_int_equal(counter_of(broker, COUNTER_bytes_durable), 3 * MIB);
    assert_int_equal(stat("runtime", &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0750);
    end_process(broker, SIGTERM);
    assert_int_equal(count_matches("runtime/*"), 0);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(the_least_limit_above_a_v2_cgroup_counts),
        process_test(a_v1_container_inherits_limits_that_it_cannot_see),
        process_test(daemons_keep_within_their_cgroup),
        process_test(a_disk_is_used_though_its_free_space_is_unknown),
        process_test(a_file_system_that_says_it_has_no_blocks_is_used),
        process_test(a_runtime_folder_is_made_again_with_all_that_was_in_it),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
