/* A transfer from a pipe goes on while a cluster's brokers die, pause and return, and etcd does. */
#include <signal.h>

#include "support/brokers.h"
#include "support/transfer.h"

#define IMPATIENT " pipeline.peer_timeout=1s "
#define STREAM "flow"

static struct transfer start_flow(const char *settings)
{
    char all[1024];
    const struct transfer transfer =
        transfer_start(STREAM, text_format(all, sizeof(all), "%s %s", any_broker(), settings));
    transfer_await_progress(&transfer);
    return transfer;
}

/* With all of them in sync, the sender's success means that each has all of it. */
static void finish_on_three(const struct transfer *transfer)
{
    await_primary(STREAM, 3);
    transfer_await_progress(transfer);
    transfer_finish(transfer);
    for (unsigned i = 0; i < 3; i++)
        transfer_expect_copy(transfer, log_dir_of(i));
}

static void each_broker_in_turn_is_killed_and_its_disk_erased(void **state)
{
    bool was_erased[3] = { false };
    start_brokers(3, "");
    const struct transfer transfer = start_flow("");
    for (unsigned turn = 0; turn < 3; turn++) {
        unsigned victim = await_primary(STREAM, 3);
        while (was_erased[victim])
            victim = (victim + 1) % 3;
        was_erased[victim] = true;
        end_process(brokers[victim], SIGKILL);
        assert_int_equal(shell("rm -r %s", log_dir_of(victim)), 0);
        transfer_await_progress(&transfer);
        join_broker(victim, "");
    }
    finish_on_three(&transfer);
    run(0, "sinkd %s again pipeline.stream=" STREAM " receiver.name=late", any_broker());
    assert_same_files("again", STREAM ".input");
}

static void ruin_block(unsigned broker, unsigned segment)
{
    assert_int_equal(shell("dd if=/dev/zero of=%s/" STREAM "/%016u.segment bs=4096 seek=20 count=1 "
                           "conv=notrunc status=none",
                           log_dir_of(broker), segment),
                     0);
    run(1, "weir log verify %s", log_dir_of(broker));
}

static void two_damaged_replicas_repair_each_other_after_one_is_killed(void **state)
{
    start_brokers(2, "cluster.replicas=2 broker.segment_size=4MiB");
    assert_int_equal(shell("seq 3000000 >input"), 0);
    run(0, "srcd %s input pipeline.stream=" STREAM, any_broker());
    const unsigned primary = await_primary(STREAM, 2);
    const unsigned follower = 1 - primary;
    end_process(brokers[follower], SIGKILL);
    ruin_block(primary, 0);
    assert_int_equal(shell("rm %s/" STREAM "/%016u.segment", log_dir_of(follower), 3U), 0);
    await_message(join_broker(follower, ""), "from another replica");
    run(0, "sinkd %s output pipeline.stream=" STREAM, any_broker());
    assert_same_files("output", "input");
    for (unsigned i = 0; i < 2; i++)
        assert_same_files(run(0, "weir log cat %s " STREAM, log_dir_of(i))->out, "input");
}

/* Gives the old primary, which is a follower by then. */
static unsigned fail_over(const struct transfer *transfer)
{
    unsigned old = await_primary(STREAM, 3);
    end_process(brokers[old], SIGKILL);
    transfer_await_progress(transfer);
    struct process *successor = brokers[await_primary(STREAM, 2)];
    await_counter(successor, COUNTER_bytes_replicated, 1);
    join_broker(old, "");
    await_primary(STREAM, 3);
    return old;
}

/* A follower gets no batch but by pulling it, or the count would be 0. */
static void followers_pull_on_after_their_primary_is_killed(void **state)
{
    start_brokers(3, "sender_to_broker.transfer_mode=rdma_direct");
    const struct transfer transfer = start_flow("sender_to_broker.transfer_mode=rdma_direct");
    unsigned old = await_primary(STREAM, 3);
    end_process(brokers[old], SIGKILL);
    transfer_await_progress(&transfer);
    unsigned follower = 3 - old - await_primary(STREAM, 2);
    await_counter(brokers[follower], COUNTER_pulls,
                  counter_of(brokers[follower], COUNTER_pulls) + 1);
    if (test_is_on_verbs())
        check_contains(brokers[follower]->counters.file->facts[FACT_device], "rxe");
    transfer_finish(&transfer);
    transfer_expect_copy(&transfer, log_dir_of(follower));
}

static void followers_pull_on_every_rail(void **state)
{
    char rails[128];
    start_brokers(3, text_format(rails, sizeof(rails),
                                 "broker.address=%1$s://127.0.0.1:0,%1$s://127.0.0.2:0 "
                                 "sender_to_broker.transfer_mode=rdma_direct",
                                 test_scheme));
    const struct transfer transfer = start_flow("");
    unsigned old = fail_over(&transfer);
    const struct stats_traffic *traffic = &brokers[old]->counters.file->traffic;
    for (uint32_t rail = 0; rail < 2; rail++) {
        struct traffic sum = { 0 };
        for (unsigned looks = 0; sum.bytes_in < 64 * KIB; looks++) {
            assert_in_range(looks, 0, 1000);
            transfer_await_progress(&transfer);
            traffic_sum_rail(traffic, rail, &sum);
        }
    }
    finish_on_three(&transfer);
}

static void a_paused_primary_wakes_to_follow_its_successor(void **state)
{
    start_brokers(3, IMPATIENT);
    const struct transfer transfer = start_flow(IMPATIENT);
    unsigned old = await_primary(STREAM, 3);
    kill(brokers[old]->pid, SIGSTOP);
    transfer_await_progress(&transfer);
    await_successor(STREAM, old, 2);
    kill(brokers[old]->pid, SIGCONT);
    await_successor(STREAM, old, 3);
    finish_on_three(&transfer);
}

static void without_etcd_a_stream_goes_on_and_the_rest_waits(void **state)
{
    start_brokers(3, "");
    const struct transfer transfer = start_flow("");
    unsigned primary = await_primary(STREAM, 3);
    etcd_server_kill(&brokers_etcd);
    const struct transfer later = transfer_start("later", any_broker());
    await_message(later.sender, "it needs etcd to be placed");
    await_stall(later.sender, STALL_ETCD);
    transfer_await_progress(&transfer);

    end_process(brokers[primary], SIGKILL);
    await_message(transfer.sender, "needs etcd to fail over");
    await_stall(transfer.sender, STALL_ETCD);
    assert_int_equal(counter_of(later.sender, COUNTER_bytes_acknowledged), 0);

    etcd_server_revive(&brokers_etcd);
    transfer_await_progress(&transfer);
    transfer_await_progress(&later);
    transfer_finish(&transfer);
    transfer_finish(&later);
}

static void with_too_few_replicas_a_sender_waits(void **state)
{
    start_brokers(1, "");
    const struct transfer transfer = transfer_start(STREAM, any_broker());
    await_message(transfer.sender, "it needs 2 brokers to start on (cluster.min_replicas)");
    await_stall(transfer.sender, STALL_REPLICAS);
    assert_int_equal(counter_of(transfer.sender, COUNTER_bytes_acknowledged), 0);
    join_broker(1, "");
    transfer_await_progress(&transfer);

    unsigned follower = 1 - await_primary(STREAM, 2);
    end_process(brokers[follower], SIGKILL);
    await_message(transfer.sender,
                  "it needs 2 replicas in sync (cluster.min_replicas), and misses");
    await_stall(transfer.sender, STALL_REPLICAS);
    join_broker(follower, "");
    transfer_await_progress(&transfer);
    transfer_finish(&transfer);
    transfer_expect_copy(&transfer, log_dir_of(follower));
}

static void a_restored_etcd_is_put_right_by_a_primary_that_lives(void **state)
{
    start_brokers(3, "");
    const struct transfer transfer = start_flow("");
    await_primary(STREAM, 3);
    etcd_server_back_up(&brokers_etcd);
    unsigned old = fail_over(&transfer);
    etcd_server_restore(&brokers_etcd);
    check_contains(errors_of(brokers[await_successor(STREAM, old, 3)]), "writing it back");
    fail_over(&transfer);
    finish_on_three(&transfer);
}

static void a_restored_etcd_promotes_nobody(void **state)
{
    start_brokers(3, "");
    const struct transfer transfer = start_flow("");
    await_primary(STREAM, 3);
    etcd_server_back_up(&brokers_etcd);
    fail_over(&transfer);
    unsigned primary = await_primary(STREAM, 3);
    etcd_server_kill(&brokers_etcd);
    end_process(brokers[primary], SIGKILL);
    etcd_server_restore(&brokers_etcd);
    await_message(transfer.sender, "etcd has lost changes to its record");
    await_stall(transfer.sender, STALL_NO_PRIMARY);
    join_broker(primary, "");
    transfer_await_progress(&transfer);
    finish_on_three(&transfer);
}

static void a_replica_that_stays_away_is_replaced(void **state)
{
    start_brokers(3, "cluster.replace_after=300ms");
    const struct transfer transfer = start_flow("");
    unsigned away = (await_primary(STREAM, 3) + 1) % 3;
    join_broker(3, "");
    assert_int_equal(count_matches("b3/log/" STREAM), 0);
    end_process(brokers[away], SIGKILL);
    await_counter(brokers[3], COUNTER_bytes_copied, 1);
    transfer_await_progress(&transfer);
    await_primary(STREAM, 3);
    transfer_finish(&transfer);
    transfer_expect_copy(&transfer, log_dir_of(3));

    join_broker(away, "");
    await_message(brokers[away], "deleting the copy here, since other brokers hold it now");
    await_matches("b?/log/" STREAM, 3);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        brokers_test(each_broker_in_turn_is_killed_and_its_disk_erased),
        brokers_test(two_damaged_replicas_repair_each_other_after_one_is_killed),
        brokers_test(followers_pull_on_after_their_primary_is_killed),
        brokers_test(followers_pull_on_every_rail),
        brokers_test(a_paused_primary_wakes_to_follow_its_successor),
        brokers_test(without_etcd_a_stream_goes_on_and_the_rest_waits),
        brokers_test(with_too_few_replicas_a_sender_waits),
        brokers_test(a_restored_etcd_is_put_right_by_a_primary_that_lives),
        brokers_test(a_restored_etcd_promotes_nobody),
        brokers_test(a_replica_that_stays_away_is_replaced),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
