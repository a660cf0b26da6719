/* A cluster's network splits, or all of it loses power. This takes root and loop devices. */
#include <signal.h>

#include "support/brokers.h"
#include "support/cluster.h"
#include "support/disks.h"
#include "support/transfer.h"

#define STREAM "flow"
#define COMMON " pipeline.peer_timeout=1s pipeline.key_file=key "
/* The test's own host, which has etcd and the clients. */
#define HUB "10.7.0.254"

static struct process *hosts[3];

static struct transfer start_on_three_hosts(void)
{
    char settings[256];
    brokers_etcd.host = HUB;
    start_brokers(0, COMMON);
    for (unsigned i = 0; i < 3; i++) {
        hosts[i] = start_agent(i + 1, 0);
        next_joins_host(hosts[i]);
        join_broker(i, text_format(settings, sizeof(settings),
                                   "broker.address=tcp://10.7.0.%u:7470", i + 1));
    }
    const struct transfer transfer =
        transfer_start(STREAM, text_format(settings, sizeof(settings), "%s" COMMON, any_broker()));
    transfer_await_progress(&transfer);
    return transfer;
}

/* Its host drops every packet but those that the two rules accept, and tells nobody. */
static void cut_off(unsigned broker, const char *in, const char *out)
{
    char rules[512];
    file_write_text(
        "rules",
        text_format(rules, sizeof(rules),
                    "table inet cut {\n"
                    "chain input { type filter hook input priority 0; policy drop; %s }\n"
                    "chain output { type filter hook output priority 0; policy drop; %s }\n}\n",
                    in, out));
    on_host(hosts[broker], "nft -f rules");
}

static void expect_failover_and_healing(const struct transfer *transfer, unsigned old)
{
    transfer_await_progress(transfer);
    await_successor(STREAM, old, 2);
    transfer_await_progress(transfer);
    on_host(hosts[old], "nft delete table inet cut");
    await_successor(STREAM, old, 3);
    transfer_await_progress(transfer);
    transfer_finish(transfer);
    transfer_expect_copy(transfer, log_dir_of(old));
}

static void a_primary_is_cut_off_from_everyone(void **state)
{
    const struct transfer transfer = start_on_three_hosts();
    unsigned old = await_primary(STREAM, 3);
    cut_off(old, "", "");
    expect_failover_and_healing(&transfer, old);
}

/* They go on sending to it, so it has to send them away itself, and then to give up what it took.
 */
static void a_primary_is_cut_off_from_all_but_its_clients(void **state)
{
    const struct transfer transfer = start_on_three_hosts();
    unsigned old = await_primary(STREAM, 3);
    cut_off(old, "ip saddr " HUB " tcp dport 7470 accept;",
            "ip daddr " HUB " tcp sport 7470 accept;");
    expect_failover_and_healing(&transfer, old);
    check_contains(errors_of(transfer.sender), "it needs etcd to change its replicas");
}

/* From another host, the first address leads to the caller's own broker. */
static void a_loopback_address_is_not_given_to_other_hosts(void **state)
{
    char settings[256];
    brokers_etcd.host = HUB;
    start_brokers(0, COMMON);
    for (unsigned i = 0; i < 2; i++) {
        next_joins_host(start_agent(i + 1, 0));
        text_format(settings, sizeof(settings),
                    "broker.address=tcp://127.0.0.1:7470,tls://10.7.0.%u:0", i + 1);
        await_message(launch_broker(i, settings), "joined the cluster");
    }
    await_message(brokers[1], "broker b0 is ");
    check_contains(errors_of(brokers[1]), "broker b0 is up");
    assert_null(strstr(etcd_server_ask(&brokers_etcd, "get --prefix /"), "127.0.0.1"));
}

static const char *const disks[] = { "b0", "b1", "b2", "etcd" };

static int remove_disks(void **state)
{
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        disk_remove(disks[i]);
    return brokers_leave(state);
}

/* None may live to see another fail, so all stand still before the first disk does. */
static void cut_all_power(void)
{
    struct process *const daemons[] = { brokers[0], brokers[1], brokers[2], brokers_etcd.process };
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        kill(daemons[i]->pid, SIGSTOP);
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        disk_shut_down(disks[i]);
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        end_process(daemons[i], SIGKILL);
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        disk_restart(disks[i]);
}

static uint64_t bytes_kept_by(unsigned broker)
{
    const char *verdict = output_of(run(0, "weir log verify %s", log_dir_of(broker)));
    check_contains(verdict, " messages, ");
    return strtoull(strstr(verdict, " messages, ") + strlen(" messages, "), NULL, 10);
}

static void all_lose_power_together(void **state)
{
    const char *wanted = getenv("WEIR_CUTS");
    uint64_t cuts = wanted != NULL ? strtoull(wanted, NULL, 10) : 2;
    for (size_t i = 0; i < COUNT_OF(disks); i++)
        disk_make(disks[i], 1024);
    start_brokers(3, "");
    const struct transfer transfer = transfer_start(STREAM, any_broker());
    for (uint64_t cut = 0; cut < cuts; cut++) {
        await_primary(STREAM, 3);
        transfer_await_progress(&transfer);
        cut_all_power();
        uint64_t acknowledged = counter_of(transfer.sender, COUNTER_bytes_acknowledged);
        for (unsigned i = 0; i < 3; i++)
            assert_in_range(acknowledged, 1, bytes_kept_by(i));
        etcd_server_revive(&brokers_etcd);
        for (unsigned i = 0; i < 3; i++)
            join_broker((unsigned)(cut + i) % 3, "");
    }
    await_primary(STREAM, 3);
    transfer_await_progress(&transfer);
    transfer_finish(&transfer);
    for (unsigned i = 0; i < 3; i++)
        transfer_expect_copy(&transfer, log_dir_of(i));
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_primary_is_cut_off_from_everyone, cluster_enter,
                                        brokers_leave),
        cmocka_unit_test_setup_teardown(a_primary_is_cut_off_from_all_but_its_clients,
                                        cluster_enter, brokers_leave),
        cmocka_unit_test_setup_teardown(a_loopback_address_is_not_given_to_other_hosts,
                                        cluster_enter, brokers_leave),
        cmocka_unit_test_setup_teardown(all_lose_power_together, scratch_enter, remove_disks),
    };
    if (!disks_can_be_had()) {
        fputs("These tests need root and a loop device.\n", stderr);
        return getenv("CI") != NULL ? EXIT_FAILURE : SKIPPED;
    }
    choose_transport(argc, argv);
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
