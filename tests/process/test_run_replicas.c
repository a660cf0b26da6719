/* weir run and weir sweep with cluster.replicas, on one host. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/cluster.h"
#include "support/etcd.h"

#define SHAPE "sender_to_broker.message_size=16KiB broker.segment_size=1MiB "
#define RUN "weir run --json result " SHAPE
#define SMALL RUN "pipeline.total_data_bytes=2MiB "
#define PIPED                                                           \
    RUN "cluster.replicas=3 sender.input=pipe receiver.output=output "  \
        "pipeline.peer_timeout=24h sender_to_broker.message_size=4KiB " \
        "sender_to_broker.messages_per_batch=1 "
#define ENDLESS RUN "--duration 1000s sender.rate=1MiB/s receiver.output=output "

static void assert_nothing_is_left(size_t own_processes)
{
    await_process_count(own_processes);
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
}

static void await_size(const char *path, uint64_t bytes)
{
    uint64_t deadline_ns = clock_now_ns() + 120 * SECOND;
    for (struct stat status; stat(path, &status) < 0 || (uint64_t)status.st_size < bytes;
         usleep(1000))
        if (clock_now_ns() > deadline_ns)
            fail_with("%s has not reached %" PRIu64 " bytes", path, bytes);
}

static void a_stream_is_counted_once_and_stored_three_times(void **state)
{
    make_input("input", 2 * MIB + 1);
    struct process *weir =
        run(0,
            RUN "cluster.replicas=3 pipeline.network_protocol=%s sender.input=input --keep "
                "receiver.output=output --tsv row --html page pipeline.peer_timeout=60s",
            test_scheme);
    assert_same_files("output", "input");
    json_t *result = load_json("result");
    assert_int_equal(number_at(result, "cluster.replicas"), 3);
    assert_int_equal(number_at(result, "cluster.in_sync"), 3);
    assert_int_equal(number_at(result, "cluster.takeovers"), 0);
    assert_int_equal(number_at(result, "cluster.bytes_replicated"), 2 * (2 * MIB + 1));
    assert_int_equal(number_at(result, "broker.daemons"), 3);
    assert_int_equal(number_at(result, "broker.bytes_durable"), 2 * MIB + 1);
    assert_int_equal(number_at(result, "broker.transfer_latency_ns.count"),
                     number_at(result, "sender.batches"));
    assert_true(json_is_integer(json_at(result, "stages_ns.replicate")));
    uint64_t cpu_ns = 0;
    JSON_EACH(broker, json_at(result, "cluster.brokers")) {
        const char *folder = json_find_text(broker, "log_dir");
        const char *served =
            json_find_text(json_array_get(json_at(result, "streams"), 0), "log_dir");
        assert_same_files(run(0, "weir log cat %s default", folder)->out, "input");
        assert_int_equal(number_at(broker, "primary_of"), strcmp(folder, served) == 0);
        cpu_ns += number_at(broker, "cpu_ns");
    }
    assert_in_range(json_find_number(result, "cpu_seconds_per_gib.broker") * SECOND / 512,
                    cpu_ns * 99 / 100, cpu_ns * 101 / 100);
    json_decref(result);
    assert_null(strstr(errors_of(weir), "was stopped"));
    check_contains(output_of(weir), "3 whole, 3 in sync throughout, 0 takeovers");
    assert_int_equal(shell("grep -q '3 whole' page && grep -q '\treplicas\tin_sync\t' row && "
                           "grep -q '\t\t3\t3\t0\t' row"),
                     0);
    assert_int_equal(count_matches("weir-log/*"), 3);
    assert_int_equal(count_matches("run-*"), 0);
}

static void brokers_that_lead_and_follow_count_only_what_they_lead(void **state)
{
    run(0, SMALL "cluster.replicas=2 --brokers 3 --senders 4 pipeline.network_protocol=shm");
    json_t *result = load_json("result");
    uint64_t led = 0;
    uint64_t stored = 0;
    JSON_EACH(broker, json_at(result, "cluster.brokers")) {
        led += number_at(broker, "primary_of");
        stored += number_at(broker, "bytes_durable");
    }
    assert_int_equal(led, 4);
    assert_int_equal(stored, 16 * MIB);
    assert_int_equal(number_at(result, "cluster.replicas"), 2);
    assert_int_equal(number_at(result, "broker.bytes_received"), 8 * MIB);
    json_decref(result);
    assert_nothing_is_left(0);
}

static void hide_programs(void)
{
    setenv("PATH", "/nonexistent", true);
}

static void what_cannot_be_replicated_is_refused(void **state)
{
    static const char *const cases[][2] = {
        { "cluster.replicas=2 broker.ack_timing=ack_on_receive", "use ack_on_persist" },
        { "cluster.replicas=2 broker.forward_strategy=forward_immediate", "reuse_after_persist" },
        { "cluster.replicas=1 broker.forward_strategy=passthrough", "leave out cluster.replicas" },
        { "cluster.replicas=3 --brokers 2", "the run has 2 brokers" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_contains(errors_of(run(2, SMALL "%s", cases[i][0])), cases[i][1]);
        assert_int_equal(count_matches("weir-log"), 0);
    }
    before_next_exec = hide_programs;
    check_contains(errors_of(run(2, SMALL "cluster.replicas=2")), "no such program in the PATH");
    assert_nothing_is_left(0);
}

static void a_sweep_prices_replicas(void **state)
{
    run(0, "weir sweep --output out --repeats 1 pipeline.total_data_bytes=2MiB " SHAPE
           "--vary=cluster.replicas=1,2 --vary=broker.ack_timing=ack_on_persist,ack_on_receive");
    json_t *result = load_json("out/results.json");
    JSON_EACH(point, json_at(result, "points"))
        assert_string_equal(json_find_text(point, "status"), point_index < 3 ? "ok" : "skipped");
    check_contains(json_find_text(json_array_get(json_at(result, "points"), 3), "reason"),
                   "cluster.replicas is 2");
    json_decref(result);
    assert_nothing_is_left(0);
}

/* It is the one that has had followers. */
static pid_t find_primary(void)
{
    glob_t found = { 0 };
    pid_t pid = 0;
    glob("run-*-brokerd" STATS_SUFFIX, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stats_view view;
        struct error err;
        check_ok(stats_view_open(&view, found.gl_pathv[i], &err), &err);
        pid = stats_total(view.file, COUNTER_bytes_replicated) > 0 ? (pid_t)view.file->pid : pid;
        stats_view_close(&view);
    }
    globfree(&found);
    assert_true(pid > 0);
    return pid;
}

static void feed(int fd, unsigned batches)
{
    static const char batch[4 * KIB];
    for (unsigned i = 0; i < batches; i++)
        assert_int_equal(write(fd, batch, sizeof(batch)), sizeof(batch));
}

/* The primary is stopped first, so that the sender has batches to offer again. */
static void a_run_outlasts_a_broker_only_with_a_replica_to_spare(void **state)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    for (int spare = 0; spare < 2; spare++) {
        int fd = open("pipe", O_RDWR | O_CLOEXEC);
        unlink("output");
        struct process *weir = spawn(PIPED "cluster.min_replicas=%d", 3 - spare);
        feed(fd, 10);
        await_size("output", 40 * KIB);
        pid_t primary = find_primary();
        kill(primary, SIGSTOP);
        feed(fd, 20);
        kill(primary, SIGKILL);
        close(fd);
        expect_exit(weir, 1 - spare);
        check_contains(spare ? output_of(weir) : errors_of(weir),
                       spare ? "2 whole, 2 in sync throughout, 1 takeover" : "killed by SIGKILL");
        assert_nothing_is_left(0);
    }
    json_t *result = load_json("result");
    assert_int_equal(number_at(result, "bytes"), 120 * KIB);
    assert_true(json_array_size(json_at(result, "warnings")) >= 2);
    json_decref(result);
}

/* The etcd is the one process whose folder lies under the log's. */
#define OWN_ETCD                                                                               \
    "for p in /proc/[0-9]*; do case $(readlink $p/cwd) in $PWD/weir-log/*) pid=${p#/proc/};; " \
    "esac; done; "

static void its_own_etcd_admits_only_its_brokers(void **state)
{
    struct process *weir = spawn(ENDLESS "cluster.replicas=2");
    await_size("output", 1);
    assert_int_equal(shell(OWN_ETCD "ss -Hltnp | grep \"pid=$pid,\" | awk '{ print $4 }' >ports && "
                                    "test $(wc -l <ports) = 1 && grep -q '^127.0.0.1:' ports"),
                     0);
    const char *ask =
        "etcdctl --endpoints=https://$(cat ports) --cacert=$(ls run-*-certificate.pem)";
    assert_int_equal(shell("%s --cert=$(ls run-*-certificate.pem) --key=$(ls run-*-key.pem) "
                           "--dial-timeout=60s --command-timeout=60s get --prefix / | grep -q "
                           "brokers/broker-1",
                           ask),
                     0);
    assert_int_not_equal(shell("%s --command-timeout=500ms get --prefix / 2>refusal", ask), 0);
    assert_int_equal(shell("test $(stat -c %%a run-*-key.pem) = 600"), 0);
    assert_int_equal(shell(OWN_ETCD "kill -KILL $pid"), 0);
    expect_exit(weir, 1);
    check_contains(errors_of(weir), "the run's etcd was killed");
    assert_nothing_is_left(0);
}

static void a_named_etcd_is_left_as_it_was(void **state)
{
    struct etcd_server etcd = { .has_tls = true };
    etcd_servers_start(&etcd, 1);
    etcd_server_ask(&etcd, "put /weir/id theirs");
    run(0, SMALL "cluster.replicas=2 %s", etcd.settings);
    json_t *result = load_json("result");
    assert_true(json_is_false(json_at(result, "cluster.has_own_etcd")));
    json_decref(result);
    assert_string_equal(etcd_server_ask(&etcd, "get --prefix /"), "/weir/id\ntheirs\n");

    struct process *weir = spawn(ENDLESS "cluster.replicas=2 %s", etcd.settings);
    await_size("output", 1);
    check_contains(etcd_server_ask(&etcd, "get --keys-only --prefix /weir-run-"),
                   "/streams/default");
    end_process(weir, SIGKILL);
    assert_nothing_is_left(1);
    assert_string_equal(etcd_server_ask(&etcd, "get --prefix /"), "/weir/id\ntheirs\n");

    /* With no replicas asked for, a cluster's file leads nowhere near that cluster. */
    etcd_server_kill(&etcd);
    run(0, SMALL "%s cluster.brokers=tcp://%s", etcd.settings, etcd.url + strlen("https://"));
    check_contains(errors_of(run(2, SMALL "cluster.replicas=2 %s", etcd.settings)), etcd.url);
    assert_nothing_is_left(0);
}

static uint64_t count_requests(const struct etcd_server *etcd)
{
    assert_int_equal(shell("curl --silent --fail --noproxy '*' %s/metrics | awk "
                           "'/^grpc_server_msg_received_total/ { n += $2 } END { print n }' "
                           ">count",
                           etcd->url),
                     0);
    return strtoull(output_of(run(0, "/bin/cat count")), NULL, 10);
}

/* Each broker asks now and then whether etcd is there, which peer_timeout puts off for hours. */
static void no_batch_causes_a_request_to_etcd(void **state)
{
    struct etcd_server etcd = { 0 };
    uint64_t counts[2];
    etcd_servers_start(&etcd, 1);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    int fd = open("pipe", O_RDWR | O_CLOEXEC);
    struct process *weir = spawn(PIPED "%s", etcd.settings);
    for (uint64_t half = 0; half < 2; half++) {
        feed(fd, 300);
        await_size("output", (half + 1) * 300 * 4 * KIB);
        counts[half] = count_requests(&etcd);
    }
    close(fd);
    expect_exit(weir, 0);
    assert_in_range(counts[0], 1, 100);
    assert_int_equal(counts[1], counts[0]);
    json_t *result = load_json("result");
    assert_true(number_at(result, "sender.batches") >= 600);
    assert_int_equal(number_at(result, "cluster.in_sync"), 3);
    json_decref(result);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_stream_is_counted_once_and_stored_three_times),
        process_test(brokers_that_lead_and_follow_count_only_what_they_lead),
        process_test(what_cannot_be_replicated_is_refused),
        process_test(a_sweep_prices_replicas),
        process_test(a_run_outlasts_a_broker_only_with_a_replica_to_spare),
        process_test(its_own_etcd_admits_only_its_brokers),
        process_test(a_named_etcd_is_left_as_it_was),
        process_test(no_batch_causes_a_request_to_etcd),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
