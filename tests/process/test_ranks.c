/* Runs under a launcher, whose ranks meet in a folder or in Redis. */
#include <signal.h>
#include <sys/stat.h>

#include "support/cluster.h"

#define MPIRUN "/usr/bin/env mpirun --allow-run-as-root --oversubscribe --bind-to none "
#define RUN      \
    WEIR_BIN_DIR \
    "/weir run --ranks sender_to_broker.message_size=16KiB pipeline.total_data_bytes=1MiB "
#define REDIS_SERVER "/usr/bin/env redis-server --bind 127.0.0.1 --port 6400 --logfile /dev/stderr"
#define REDIS "--rendezvous redis://127.0.0.1:6400 "

static void expect_streams(const char *path, size_t hosts, size_t streams)
{
    json_t *result = load_json(path);
    assert_int_equal(json_array_size(json_at(result, "hosts")), hosts);
    assert_int_equal(json_array_size(json_at(result, "streams")), streams);
    assert_int_equal(number_at(result, "broker.bytes_durable"), streams * MIB);
    json_decref(result);
}

static void three_ranks_are_sender_broker_and_receiver(void **state)
{
    make_input("input", MIB);
    const char *report = output_of(
        run(0, MPIRUN "-np 3 " RUN "--json result sender.input=input receiver.output=output"));
    check_contains(report, "rank-1  broker");
    assert_null(strstr(strstr(report, "Parameters") + 1, "Parameters"));
    expect_streams("result", 3, 1);
    assert_same_files("input", "output");
    assert_int_equal(count_matches(".weir-ranks-*") + count_matches("weir-log/*"), 0);
    await_process_count(0);
    check_contains(errors_of(run(2, MPIRUN "-np 3 " RUN "sender.input=missing")),
                   "cannot read missing");
    await_process_count(0);
}

static void every_rank_takes_part_in_a_mix(void **state)
{
    run(0, MPIRUN "-np 3 " WEIR_BIN_DIR "/weir run --ranks --json result workload.mix=put:1,get:3 "
                  "workload.operations=12 workload.prepare=2 workload.concurrency=2");
    json_t *result = load_json("result");
    assert_int_equal(number_at(result, "operations.put.count"), 3 * 3);
    assert_int_equal(number_at(result, "operations.get.count"), 3 * 9);
    json_decref(result);
}

static void an_interrupted_job_leaves_nothing(void **state)
{
    struct process *job = spawn(MPIRUN "-np 3 " RUN "sender.rate=1KiB/s");
    await_message(job, "delivered");
    end_process(job, SIGINT);
    await_process_count(0);
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
}

static void two_jobs_at_once_do_not_mix(void **state)
{
    /* Two launchers that start together race to make their common temporary folder. */
    assert_int_equal(shell("mkdir tmp1 tmp2"), 0);
    struct process *one =
        spawn(MPIRUN "--mca orte_tmpdir_base tmp1 -np 4 " RUN "--json one --senders 2");
    struct process *other = spawn(MPIRUN "--mca orte_tmpdir_base tmp2 -np 4 " RUN
                                         "--json other --senders 6 --brokers 2");
    expect_exit(one, 0);
    expect_exit(other, 0);
    expect_streams("one", 4, 2);
    expect_streams("other", 4, 6);
}

/* On a busy host it may find something slow, but nothing may fail. */
static void check_fabric(const char *rendezvous)
{
    await_exit(spawn(MPIRUN "-np 3 " WEIR_BIN_DIR
                            "/weir fabric --ranks --duration 5ms --json fabric "
                            "--size 64KiB pipeline.network_protocol=ofi+tcp %s",
                     rendezvous));
    json_t *result = load_json("fabric");
    assert_string_equal(json_find_text(result, "error"), "");
    assert_string_equal(json_find_text(result, "transport"), "ofi+tcp");
    assert_int_equal(json_array_size(json_at(result, "links")), 6);
    assert_int_equal(json_array_size(json_at(result, "provider.collectives")), 9);
    check_contains(json_find_text(result, "command"), "/weir fabric --ranks --duration 5ms");
    assert_true(json_equal(json_at(result, "build"),
                           json_at(json_array_get(json_at(result, "hosts"), 2), "build")));
    json_decref(result);
    assert_int_equal(remove("fabric"), 0);
}

static void the_fabric_is_checked_through_either_rendezvous(void **state)
{
    await_message(spawn(REDIS_SERVER), "Ready to accept");
    check_fabric("");
    check_fabric(REDIS);
}

static void ranks_meet_in_redis(void **state)
{
    check_contains(errors_of(run(1, MPIRUN "-np 1 " RUN REDIS)), "Redis: Connection refused");
    await_message(spawn(REDIS_SERVER), "Ready to accept");
    run(0, MPIRUN "-np 3 " RUN REDIS "--json result");
    expect_streams("result", 3, 1);
    /* With a key of the user's, they need no folder in common. */
    assert_int_equal(mkdir("elsewhere", 0777) | shell("cp -p key elsewhere"), 0);
    file_write_text("apart", "[ $OMPI_COMM_WORLD_RANK = 0 ] || cd elsewhere; exec \"$@\"");
    run(0, MPIRUN "-np 4 sh apart " RUN REDIS "--json result pipeline.key_file=key");
    expect_streams("result", 4, 2);
    assert_int_equal(shell("redis-cli -p 6400 info commandstats | grep -q cmdstat_del:calls=2, && "
                           "test $(redis-cli -p 6400 dbsize) = 0"),
                     0);
    assert_int_equal(count_matches(".weir-ranks-*"), 0);
}

static struct process *spawn_task(const char *rank, const char *more)
{
    setenv("SLURM_PROCID", rank, true);
    struct process *task = spawn(RUN "--json result %s", more);
    unsetenv("SLURM_PROCID");
    return task;
}

static void what_a_killed_attempt_left_is_replaced(void **state)
{
    struct stat status;
    check_contains(errors_of(run(2, RUN)), "start this with srun or mpirun");
    setenv("SLURM_STEP_NUM_TASKS", "2", true);
    setenv("SLURM_JOB_ID", "77", true);
    setenv("SLURM_STEP_ID", "0", true);
    check_contains(errors_of(finished(spawn_task("0", "pipeline.reconnect_timeout=1s"), 1)),
                   "have not come within 1 s: 1");
    struct process *first = spawn_task("0", "");
    await_matches(".weir-ranks-2-77-0/entry", 1);
    assert_int_equal(stat(".weir-ranks-2-77-0/key", &status), 0);
    assert_int_equal(status.st_mode & ACCESSPERMS, 0600);
    end_process(first, SIGKILL);
    struct process *second = spawn_task("1", "");
    expect_exit(spawn_task("0", ""), 0);
    expect_exit(second, 0);
    expect_streams("result", 2, 1);
    assert_int_equal(count_matches(".weir-ranks-*"), 0);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cluster_test(three_ranks_are_sender_broker_and_receiver),
        cluster_test(every_rank_takes_part_in_a_mix),
        cluster_test(an_interrupted_job_leaves_nothing),
        cluster_test(two_jobs_at_once_do_not_mix),
        cluster_test(ranks_meet_in_redis),
        cluster_test(the_fabric_is_checked_through_either_rendezvous),
        cluster_test(what_a_killed_attempt_left_is_replaced),
    };
    choose_transport(argc, argv);
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
