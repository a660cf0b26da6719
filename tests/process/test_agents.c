/* Runs that drive agents on other hosts, each a network namespace. */
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/cluster.h"
#include "weir/control/secure.h"

#define THREE "--hosts 10.7.0.1,10.7.0.2,10.7.0.3 pipeline.key_file=key "
#define SMALL "sender_to_broker.message_size=16KiB pipeline.total_data_bytes=1MiB "
#define ENDLESS \
    "--json result --duration 1000s sender.rate=1MiB/s sender_to_broker.message_size=16KiB "

static struct process *agents[10];

static void start_agents(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        agents[i] = start_agent(i + 1, 0);
}

static uint64_t sum_over(json_t *array, const char *path)
{
    uint64_t sum = 0;
    JSON_EACH(item, array)
        sum += number_at(item, path);
    return sum;
}

static void assert_same_keys(json_t *one, json_t *other)
{
    const char *key = NULL;
    json_t *value = NULL;
    assert_int_equal(json_object_size(one), json_object_size(other));
    json_object_foreach(one, key, value)
        if (json_object_get(other, key) == NULL)
            fail_with("one result lacks %s", key);
}

static void ten_hosts_add_up(void **state)
{
    static const char *const counts[] = { "sender.bytes",   "broker.bytes_durable",
                                          "receiver.bytes", "latency_ns.count",
                                          "latency_ns.sum", "sender.ack_latency_ns.count" };
    start_agents(10);
    assert_int_equal(shell("seq -f '10.7.0.%%g sender=2 receiver' 10 >hosts && echo '10.7.0.4 "
                           "broker=2\n10.7.0.9 broker' >>hosts"),
                     0);
    struct process *weir =
        run(0, "weir run --hosts-file hosts --json all.json --export-mode both --start-delay auto "
               "pipeline.key_file=key receiver.output=out/ " SMALL);
    check_contains(output_of(weir), "slowest host");
    json_t *all = load_json("all.json");
    json_t *hosts = json_at(all, "hosts");
    assert_int_equal(number_at(all, "bytes"), 20 * MIB);
    assert_int_equal(sum_over(json_at(all, "streams"), "bytes"), 20 * MIB);
    assert_int_equal(number_at(json_array_get(hosts, 8), "broker.bytes_durable"), 6 * MIB);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_int_equal(sum_over(hosts, counts[i]), number_at(all, counts[i]));
    assert_int_equal(sum_over(json_at(all, "series"), "bytes_delivered"), 20 * MIB);
    JSON_EACH(host, hosts)
        assert_int_equal(json_array_size(json_at(host, "timeline")),
                         json_array_size(json_at(all, "timeline")));
    make_generated("expected", MIB);
    assert_int_equal(count_matches("out/sender-*"), 20);
    assert_same_files("out/sender-19", "expected");

    run(0, "weir run --json local.json " SMALL);
    json_t *local = load_json("local.json");
    json_t *one = load_json("all.10.7.0.7.json");
    assert_int_equal(count_matches("all.*.json"), 10);
    assert_int_equal(number_at(one, "bytes"), 2 * MIB);
    assert_same_keys(all, local);
    assert_same_keys(all, one);
    assert_same_keys(json_array_get(hosts, 0), json_array_get(json_at(local, "hosts"), 0));
    json_decref(all);
    json_decref(local);
    json_decref(one);
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
}

static void replicas_go_to_different_hosts(void **state)
{
    start_agents(3);
    run(0, "weir run --json result cluster.replicas=3 receiver.output=out " THREE SMALL);
    json_t *result = load_json("result");
    json_t *hosts = json_at(result, "hosts");
    const char *primary = json_find_text(json_array_get(json_at(result, "streams"), 0), "broker");
    assert_int_equal(number_at(result, "cluster.in_sync"), 3);
    JSON_EACH(host, hosts) {
        assert_int_equal(number_at(host, "broker.daemons"), 1);
        assert_int_equal(number_at(host, "broker.bytes_durable"),
                         strcmp(json_find_text(host, "label"), primary) == 0 ? MIB : 0);
    }
    json_decref(result);
    make_generated("expected", MIB);
    assert_same_files("out", "expected");
    check_contains(
        errors_of(run(2, "weir run cluster.replicas=3 cluster.etcd=https://10.7.0.1:2379 "
                         "cluster.etcd_ca_file=../ca.pem " THREE SMALL)),
        "outside the agent's folders");
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
}

static void expect_a_mix_on_each_host(const char *path)
{
    json_t *result = load_json(path);
    json_t *hosts = json_at(result, "hosts");
    json_t *prefixes = json_object();
    JSON_EACH(host, hosts) {
        assert_int_equal(number_at(host, "operations.put.count"), 9);
        assert_int_equal(number_at(host, "operations.get.bytes"), 12 * (64 * KIB));
        assert_int_equal(number_at(host, "operations.delete.count"), 3);
        json_object_set_new(prefixes, json_find_text(host, "prefix"), json_true());
    }
    assert_int_equal(json_object_size(prefixes), 3);
    assert_int_equal(number_at(result, "prepared"), 3 * 8);
    assert_int_equal(number_at(result, "operations.stat.count"), 3 * 3);
    assert_int_equal(number_at(result, "operations.list.latency_ns.count"), 3 * 3);
    assert_int_equal(number_at(result, "operations.get.latency_ns.sum"),
                     sum_over(hosts, "operations.get.latency_ns.sum"));
    /* The clocks are hours apart. */
    assert_true(number_at(result, "start_skew_ns") < 600 * SECOND);
    json_decref(prefixes);
    json_decref(result);
}

#define MIX                                                                                      \
    "workload.mix=put:3,get:4,list:1,stat:1,delete:1 workload.operations=30 workload.prepare=8 " \
    "workload.concurrency=3 "

static void three_hosts_run_one_mix(void **state)
{
    for (unsigned i = 0; i < 3; i++)
        agents[i] = start_agent(i + 1, (int)i * 7200);
    run(0, "weir run --json broker.json --export-mode both " MIX THREE);
    expect_a_mix_on_each_host("broker.json");
    json_t *one = load_json("broker.10.7.0.3.json");
    assert_int_equal(number_at(one, "operation_count"), 30);
    json_decref(one);
    run(0, "weir run --json folder.json workload.target=file://. " MIX THREE);
    expect_a_mix_on_each_host("folder.json");
    check_contains(errors_of(run(2, "weir run workload.target=file://../outside " MIX THREE)),
                   "outside the agent's folders");
    assert_int_equal(count_matches("weir-log/*") + count_matches("mix-*"), 0);
}

static void the_slowest_host_is_named(void **state)
{
    start_agents(5);
    on_host(agents[1], "tc qdisc add dev eth0 root tbf rate 3mbit burst 16k latency 1s");
    run(0, "weir run --json result --hosts 10.7.0.1,10.7.0.2,10.7.0.3,10.7.0.4,10.7.0.5 "
           "--interface eth0 "
           "pipeline.key_file=key " SMALL);
    json_t *result = load_json("result");
    assert_string_equal(json_find_text(result, "slowest.host"), "10.7.0.2");
    assert_string_equal(json_find_text(result, "slowest.role"), "sender");
    assert_true(json_find_number(result, "slowest.shortfall") > 0);
    json_decref(result);
}

static void no_host_reports_more_than_its_senders_rate(void **state)
{
    start_agents(4);
    run(0, "weir run --json result --hosts 10.7.0.1,10.7.0.2,10.7.0.3,10.7.0.4 sender.rate=1KiB/s "
           "pipeline.key_file=key pipeline.total_data_bytes=1MiB");
    json_t *result = load_json("result");
    assert_int_equal(json_find_number(result, "bytes_per_second"), 2 * KIB);
    JSON_EACH(host, json_at(result, "hosts"))
        assert_int_equal(json_find_number(host, "bytes_per_second"),
                         number_at(host, "sender.daemons") > 0 ? KIB : 2 * KIB);
    json_decref(result);
}

#define FOUR "--hosts 10.7.0.1,10.7.0.2,10.7.0.3,10.7.0.4 pipeline.key_file=key "
#define FABRIC "weir fabric --json result --html page --duration 20ms --size 16KiB " FOUR

/* Other links may look slow too on a busy host, so only the slowed one is asserted. */
static void the_fabric_check_finds_a_slow_link_and_a_slow_host(void **state)
{
    start_agents(4);
    on_host(agents[0], "tc qdisc add dev eth0 root handle 1: htb; "
                       "tc class add dev eth0 parent 1: classid 1:1 htb rate 2mbit; "
                       "tc filter add dev eth0 parent 1: u32 match ip dst 10.7.0.3 flowid 1:1");
    check_contains(output_of(run(1, FABRIC)), "Slow from");
    json_t *result = load_json("result");
    json_t *link = json_array_get(json_at(result, "links"), 1);
    assert_string_equal(json_find_text(link, "from"), "10.7.0.1");
    assert_string_equal(json_find_text(link, "to"), "10.7.0.3");
    assert_true(json_is_true(json_at(link, "is_slow")));
    assert_true(json_find_number(link, "bytes_per_second") < 1e6);
    assert_int_equal(json_array_size(json_at(result, "collectives")), 17);
    json_decref(result);
    assert_int_equal(shell("grep -q '1.00)\" title=\"10.7.0.1 to 10.7.0.3: ' page"), 0);

    on_host(agents[0], "tc qdisc replace dev eth0 root tbf rate 2mbit burst 4k latency 1s");
    check_contains(output_of(run(1, FABRIC)), "10.7.0.1 is slow with most");
    check_contains(errors_of(run(2, FABRIC "pipeline.network_protocol=ofi+none")), "offers");
}

/* An error of 500 s would stand out from any slowness of the test's host. */
static void a_clock_that_is_off_changes_neither_start_nor_latency(void **state)
{
    static const int ahead_s[] = { 0, 500, 1000, 1500 };
    for (unsigned i = 0; i < COUNT_OF(ahead_s); i++)
        start_agent(i + 1, ahead_s[i]);
    run(0, "weir run --json result --hosts 10.7.0.1,10.7.0.2,10.7.0.3,10.7.0.4 "
           "pipeline.key_file=key " SMALL);
    json_t *result = load_json("result");
    assert_true(number_at(result, "start_skew_ns") < 100 * SECOND);
    assert_true(json_find_number(result, "seconds") > 0 &&
                json_find_number(result, "seconds") < 100);
    assert_true(number_at(result, "latency_ns.min") > 0);
    assert_true(number_at(result, "latency_ns.max") < 100 * SECOND);
    json_decref(result);

    assert_in_range(await_exit(spawn(FABRIC)), 0, 1); /* a link may look slow */
    result = load_json("result");
    assert_int_equal(json_array_size(json_at(result, "collectives")), 17);
    JSON_EACH(collective, json_at(result, "collectives"))
        assert_in_range(number_at(collective, "ns"), 1, 100 * SECOND);
    json_decref(result);
}

static struct process *start_endless_run(void)
{
    start_agents(3);
    struct process *weir = spawn("weir run " THREE ENDLESS);
    await_message(weir, "delivered");
    return weir;
}

static void expect_abort(struct process *weir, const char *why, size_t agents_left)
{
    check_contains(errors_of(finished(weir, 1)), why);
    assert_string_equal(output_of(weir), "");
    json_t *result = load_json("result");
    assert_true(json_is_false(json_at(result, "ok")));
    assert_null(json_find(result, "bytes"));
    json_decref(result);
    await_process_count(agents_left);
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
}

static void a_killed_agent_ends_the_run(void **state)
{
    struct process *weir = start_endless_run();
    end_process(agents[1], SIGKILL);
    expect_abort(weir, "lost 10.7.0.2", 2);
}

static void a_host_that_is_cut_off_ends_the_run(void **state)
{
    struct process *weir = start_endless_run();
    on_host(agents[2],
            "nft add table inet cut; "
            "nft add chain inet cut in \"{ type filter hook input priority 0; policy drop; }\"; "
            "nft add chain inet cut out \"{ type filter hook output priority 0; policy drop; }\"");
    expect_abort(weir, "lost 10.7.0.3: it has missed 3 heartbeats", 3);
    check_contains(errors_of(agents[2]), "lost the coordinator");
}

static void an_interrupt_ends_the_run(void **state)
{
    struct process *weir = start_endless_run();
    kill(weir->pid, SIGINT);
    expect_abort(weir, "interrupted", 3);
}

static void agents_outlive_a_killed_coordinator_and_serve_a_sweep(void **state)
{
    end_process(start_endless_run(), SIGKILL);
    await_process_count(3);
    assert_int_equal(count_matches("weir-log/*") + count_matches("run-*"), 0);
    run(0, "weir sweep --output sweep --repeats 1 "
           "--vary=broker.forward_strategy=passthrough,reload_from_file " THREE SMALL);
    json_t *result = load_json("sweep/results.json");
    assert_int_equal(json_array_size(json_at(result, "hosts")), 3);
    JSON_EACH(point, json_at(result, "points"))
        assert_string_equal(json_find_text(point, "status"), "ok");
    json_decref(result);
    for (unsigned i = 0; i < 3; i++) {
        kill(agents[i]->pid, SIGTERM);
        expect_exit(agents[i], 0);
    }
}

static void a_wrong_key_and_a_path_outside_are_refused(void **state)
{
    static const char *const outside[] = {
        "sender.input=/etc/passwd",
        "sender.input=link/passwd",
        "sender.input=-",
        "receiver.output=../escaped",
        "receiver.output=new/../../escaped",
        "receiver.output=dangling",
        "receiver.output=link/escaped/ --senders 2",
        "broker.log_dir=link/log",
        "sender.manifest=key",
    };
    start_agents(3);
    assert_int_equal(symlink("/etc", "link") | symlink("../escaped", "dangling"), 0);
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        check_contains(errors_of(run(2, "weir run " THREE SMALL "%s", outside[i])),
                       "outside the agent's folders");
    run(0, "weir keygen other");
    check_contains(errors_of(run(2, "weir run " THREE "pipeline.key_file=other")),
                   "has refused the key");
    check_contains(errors_of(run(2, "weir run --hosts 10.7.0.1")), "set pipeline.key_file");
    check_contains(errors_of(run(1, "weir run --hosts 10.7.0.1:1024 pipeline.key_file=key")),
                   "cannot reach an agent at 10.7.0.1:1024");
    check_contains(errors_of(run(2, "weir run " THREE "--interface ib7")),
                   "10.7.0.1: --interface: no interface \"ib7\"");
    check_contains(errors_of(run(2, "weir run " THREE "broker.memory_limit=2MiB")),
                   "10.7.0.2: the pre-flight failed on memory");
    check_contains(errors_of(run(2, "weir agent --listen 127.0.0.1:0 --allow .")), "needs a key");
}

static void senders_that_see_different_files_cannot_divide_them(void **state)
{
    assert_int_equal(shell("mkdir -p a/in b/in && touch a/in/one b/in/other"), 0);
    await_message(spawn("weir agent --listen 127.0.0.1:7501 --allow a pipeline.key_file=key"),
                  "listening");
    await_message(spawn("weir agent --listen 127.0.0.1:7502 --allow b pipeline.key_file=key"),
                  "listening");
    file_write_text("hosts", "127.0.0.1:7501 sender broker\n127.0.0.1:7502 sender receiver");
    check_contains(
        errors_of(run(1, "weir run --hosts-file hosts pipeline.key_file=key sender.input=in")),
        "saw different files");
}

static SSL_CTX *create_context(void)
{
    struct key key;
    struct error err;
    check_ok(key_load(&key, "key", &err), &err);
    return secure_create(&key, "");
}

static void expect_reply(struct control *control, json_t *request, const char *error)
{
    control_send(control, request);
    json_t *reply = control_await(control);
    assert_non_null(reply);
    check_contains(json_find_text(reply, "error"), error);
    json_decref(reply);
}

static void an_agent_refuses_another_protocol_and_other_programs(void **state)
{
    SSL_CTX *context = create_context();
    struct control control;
    struct address address;
    struct error err;
    start_agents(1);
    check_ok(secure_address(&address, "10.7.0.1", &err), &err);
    secure_dial(&control, context, &address);
    expect_reply(&control, json_pack("{ss si}", "op", "hello", "protocol", 99),
                 "and the coordinator 99");
    assert_string_equal(SSL_get_version(control.tls), "TLSv1.3");
    control_close(&control);
    secure_dial(&control, context, &address);
    expect_reply(&control, json_pack("{ss si}", "op", "hello", "protocol", CONTROL_PROTOCOL), "");
    expect_reply(&control, json_pack("{ss s[{ss}]}", "op", "start", "daemons", "role", "sh"),
                 "nothing else");
    control_close(&control);
    secure_destroy(context);
}

/* Stands in for an agent that is of another release, or far away. */
static const char *run_against_stand_in(const char *version, useconds_t delay_us, int status)
{
    SSL_CTX *context = create_context();
    struct control control;
    struct address address;
    struct error err;
    check_ok(secure_address(&address, "127.0.0.1:0", &err), &err);
    int listener = secure_listen(&address, &err);
    struct process *weir =
        spawn("weir run --hosts 127.0.0.1:%u pipeline.key_file=key", address.port);
    while (!secure_accept(&control, context, listener))
        control_wait(NULL, 0, &listener, 1, FOREVER);
    for (json_t *request = NULL; (request = control_await(&control)) != NULL;
         json_decref(request)) {
        usleep(delay_us);
        control_send(&control, json_pack("{si s{ss}}", "protocol", CONTROL_PROTOCOL, "host", "weir",
                                         version));
    }
    control_close(&control);
    close(listener);
    secure_destroy(context);
    return errors_of(finished(weir, status));
}

static void a_coordinator_refuses_another_release_and_an_unknown_clock(void **state)
{
    signal(SIGPIPE, SIG_IGN);
    check_contains(run_against_stand_in("0.0.1", 0, 2), "has Weir 0.0.1");
    check_contains(run_against_stand_in(WEIR_VERSION, 101000, 1), "above the limit of 50");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cluster_test(ten_hosts_add_up),
        cluster_test(replicas_go_to_different_hosts),
        cluster_test(three_hosts_run_one_mix),
        cluster_test(the_slowest_host_is_named),
        cluster_test(no_host_reports_more_than_its_senders_rate),
        cluster_test(the_fabric_check_finds_a_slow_link_and_a_slow_host),
        cluster_test(a_clock_that_is_off_changes_neither_start_nor_latency),
        cluster_test(a_killed_agent_ends_the_run),
        cluster_test(a_host_that_is_cut_off_ends_the_run),
        cluster_test(an_interrupt_ends_the_run),
        cluster_test(agents_outlive_a_killed_coordinator_and_serve_a_sweep),
        cluster_test(a_wrong_key_and_a_path_outside_are_refused),
        cluster_test(senders_that_see_different_files_cannot_divide_them),
        cluster_test(an_agent_refuses_another_protocol_and_other_programs),
        cluster_test(a_coordinator_refuses_another_release_and_an_unknown_clock),
    };
    choose_transport(argc, argv);
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
