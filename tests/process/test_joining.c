/* A broker joins a cluster with its log folders, its name and its addresses, or is told why not. */
#include <signal.h>
#include <unistd.h>

#include "support/brokers.h"

#define NO_ETCD "cluster.etcd=http://127.0.0.1:1"
#define TWO_FOLDERS "broker.log_dir=one,two"

static void expect_refusal(int status, const char *settings, const char *more, const char *words)
{
    check_contains(
        errors_of(run(status, "brokerd broker.address=127.0.0.1:0 %s %s", settings, more)), words);
}

static struct process *join(const struct etcd_server *etcd, const char *settings)
{
    struct process *broker =
        spawn("brokerd broker.address=127.0.0.1:0 %s %s", etcd->settings, settings);
    await_message(broker, "joined the cluster");
    await_ready(broker);
    return broker;
}

static void a_check_finds_mistakes_without_etcd(void **state)
{
    static const char *const cases[][2] = {
        { "broker.ack_timing=ack_on_receive", "use ack_on_persist" },
        { "broker.forward_strategy=passthrough", "does not work in a cluster" },
        { "broker.address=0.0.0.0:7470 pipeline.trust_network=true", "set broker.advertise" },
        { "broker.advertise=shm://127.0.0.1:7470", "does not listen" },
        { "cluster.etcd=https://127.0.0.1:1 cluster.etcd_ca_file=none", "cannot read none" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(2, "--check " NO_ETCD, cases[i][0], cases[i][1]);
    run(0, "brokerd --check " NO_ETCD);
    assert_int_equal(count_matches("weir-log"), 0);
}

static bool has_libcurl(const struct process *broker)
{
    return shell("grep -q libcurl /proc/%d/maps", broker->pid) == 0;
}

static void a_folder_that_has_joined_stays_with_its_cluster_and_name(void **state)
{
    struct etcd_server etcd = { .has_tls = true };
    etcd_servers_start(&etcd, 1);
    struct process *broker = start_broker("");
    assert_false(has_libcurl(broker));
    end_process(broker, SIGTERM);
    broker = join(&etcd, "broker.log_dir=log broker.name=first");
    assert_true(has_libcurl(broker));
    expect_refusal(1, etcd.settings, "broker.log_dir=twin broker.name=first",
                   "another broker called first is running");
    end_process(broker, SIGTERM);
    expect_exit(broker, 0);

    expect_refusal(2, "broker.log_dir=log", "", "log has joined a cluster");
    expect_refusal(2, "broker.log_dir=log", "--check", "set cluster.etcd");
    expect_refusal(1, etcd.settings, "broker.log_dir=log broker.name=second",
                   "belongs to the broker first");
    join(&etcd, "broker.log_dir=other broker.name=first cluster.prefix=/other/");
    expect_refusal(1, etcd.settings, "broker.log_dir=log broker.name=first cluster.prefix=/other/",
                   "check cluster.etcd and cluster.prefix");
    expect_refusal(2, etcd.settings, "--check broker.log_dir=log,other", "different clusters");
    expect_refusal(2, etcd.settings, "broker.log_dir=log,twin", "different brokers");
    join(&etcd, "broker.log_dir=log broker.name=first");
}

static void a_broker_on_tls_sends_nothing_to_another_in_the_clear(void **state)
{
    run(0, "weir keygen key");
    start_brokers(0, "pipeline.key_file=key");
    launch_broker(0, "broker.address=tcp://127.0.0.1:0");
    await_message(launch_broker(1, "broker.address=tls://127.0.0.1:0"), "broker b0 is ");
    check_contains(errors_of(brokers[1]), "b0 is down: the link to it would not be encrypted");
}

static void a_broker_registers_what_it_advertises_under_its_hosts_name(void **state)
{
    struct etcd_server etcd = { 0 };
    char host[256] = "";
    char expected[512];
    etcd_servers_start(&etcd, 1);
    file_write_text("weir.conf", "cluster = { replicas = 3; };");
    struct process *broker = join(&etcd, "-c weir.conf broker.advertise=127.0.0.2:0");
    gethostname(host, sizeof(host) - 1);
    check_contains(etcd_server_ask(&etcd, "get /weir/brokers/%s", host),
                   text_format(expected, sizeof(expected), "\"tcp://127.0.0.2%s\"",
                               strrchr(address_of(broker), ':')));
    file_write_text("weir.conf", "cluster = { replicas = 2; };");
    kill(broker->pid, SIGHUP);
    await_message(broker, "cluster.replicas needs a restart");
}

static void a_broker_that_gave_up_a_disk_gets_its_streams_back(void **state)
{
    char settings[256];
    make_input("input", 300000);
    assert_int_equal(shell("mkdir one two"), 0);
    start_brokers(0, "cluster.replicas=2");
    join_broker(0, TWO_FOLDERS);
    join_broker(1, "");
    for (unsigned i = 0; i < 2; i++)
        run(0, "srcd input pipeline.stream=s%u %s", i, any_broker());
    end_process(brokers[0], SIGTERM);
    const char *lost = count_matches("one/s?") > 0 ? "one" : "two";
    assert_int_equal(shell("ls -A %s | sed -n 's/^.self-//p' | tr -d '\\n' >id; rm -r %s; mkdir %s",
                           lost, lost, lost),
                     0);
    expect_refusal(2, brokers_etcd.settings, TWO_FOLDERS, "needs all of its folders");

    char *id = file_read("id", NULL);
    join_broker(
        0, text_format(settings, sizeof(settings), TWO_FOLDERS " broker.lost_log_dirs=%s", id));
    free(id);
    assert_int_equal(count_matches("[ot]*/.cluster-*"), 2);
    for (unsigned i = 0; i < 2; i++) {
        run(0, "sinkd pipeline.stream=s%u receiver.output=out%u %s", i, i, any_broker());
        assert_same_files("input", text_format(settings, sizeof(settings), "out%u", i));
    }
    await_matches("[ot]*/s?", 2);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_check_finds_mistakes_without_etcd),
        process_test(a_folder_that_has_joined_stays_with_its_cluster_and_name),
        process_test(a_broker_registers_what_it_advertises_under_its_hosts_name),
        brokers_test(a_broker_on_tls_sends_nothing_to_another_in_the_clear),
        brokers_test(a_broker_that_gave_up_a_disk_gets_its_streams_back),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
