/* Brokers join a cluster and leave it, and an operator steps in where it cannot help itself. */
#include <signal.h>

#include "support/brokers.h"
#include "support/transfer.h"

#define STREAM "flow"

/* Leaves a stream of the file "input" in a log folder that has never been in a cluster. */
static void store_alone(unsigned number, const char *stream)
{
    char settings[64];
    make_generated("input", 3 * MIB + 5);
    struct process *alone = start_broker(
        text_format(settings, sizeof(settings), "broker.log_dir=%s", log_dir_of(number)));
    run(0, "srcd %s input pipeline.stream=%s", address_of(alone), stream);
    end_process(alone, SIGTERM);
}

static void expect_stream(const char *stream, const char *input)
{
    assert_same_files(
        run(0, "sinkd %s - pipeline.stream=%s receiver.from=start", any_broker(), stream)->out,
        input);
}

static void a_lone_brokers_streams_gain_replicas_and_outlive_its_disk(void **state)
{
    store_alone(0, "old");
    start_brokers(1, "");
    expect_stream("old", "input");
    join_broker(1, "");
    join_broker(2, "");
    assert_int_equal(await_primary("old", 3), 0);
    end_process(brokers[0], SIGKILL);
    check_contains(errors_of(run(2, "brokerd broker.address=127.0.0.1:0 broker.log_dir=b0/log")),
                   "cluster.etcd");
    assert_int_equal(shell("rm -r b0/log"), 0);
    expect_stream("old", "input");
}

static void a_stream_whose_name_is_taken_is_left_untouched_until_it_is_renamed(void **state)
{
    store_alone(2, STREAM);
    assert_int_equal(shell("cp -r b2/log/" STREAM " before"), 0);
    start_brokers(2, "");
    const struct transfer transfer = transfer_start(STREAM, any_broker());
    transfer_await_progress(&transfer);
    await_message(join_broker(2, ""), "another stream of this name");
    await_message(brokers[await_primary(STREAM, 2)], "from before it joined the cluster");
    transfer_await_progress(&transfer);
    end_process(brokers[2], SIGTERM);
    assert_int_equal(shell("diff -r b2/log/" STREAM " before"), 0);

    assert_int_equal(rename("b2/log/" STREAM, "b2/log/renamed"), 0);
    join_broker(2, "");
    await_primary("renamed", 3);
    await_primary(STREAM, 3);
    transfer_finish(&transfer);
    transfer_expect_copy(&transfer, log_dir_of(2));
    expect_stream("renamed", "input");
}

static void an_operators_promotion_records_a_gap(void **state)
{
    static const char more[] = "pipeline.stream=" STREAM " sender.on_eof=keep_open";
    file_write_text("first", "kept\n");
    file_write_text("second", "lost\n");
    file_write_text("third", "after\n");
    start_brokers(3, "");
    run(0, "srcd %s - <first %s", any_broker(), more);
    unsigned behind = (await_primary(STREAM, 3) + 1) % 3;
    check_contains(errors_of(run(1, "weir cluster promote " STREAM " b%u %s %s", behind,
                                 any_broker(), brokers_etcd.settings)),
                   "needs no promotion");
    end_process(brokers[behind], SIGKILL);
    run(0, "srcd %s - <second %s", any_broker(), more);
    unsigned old = await_primary(STREAM, 2);
    end_process(brokers[old], SIGKILL);
    end_process(brokers[3 - old - behind], SIGKILL);

    join_broker(behind, "");
    struct process *receiver = spawn("sinkd %s output pipeline.stream=" STREAM, any_broker());
    await_message(receiver, "every replica that is in sync is down");
    await_stall(receiver, STALL_NO_PRIMARY);
    assert_int_equal(counter_of(receiver, COUNTER_bytes_delivered), 0);
    run(0, "weir cluster promote " STREAM " b%u %s %s", behind, any_broker(),
        brokers_etcd.settings);

    join_broker(old, "");
    run(0, "srcd %s - <third pipeline.stream=" STREAM, any_broker());
    check_contains(errors_of(finished(receiver, 3)), "gap");
    assert_file_holds("output", "kept\nafter\n");
    assert_string_equal(output_of(run(3, "weir log cat %s " STREAM, log_dir_of(old))),
                        "kept\nafter\n");
}

static void expect_no_complaint(struct process *client)
{
    assert_null(strstr(errors_of(client), "warning"));
    assert_null(strstr(errors_of(client), "error"));
}

static void a_drain_shows_at_no_client(void **state)
{
    char folders[32];
    make_generated("input", MIB);
    start_brokers(3, "");
    run(0, "srcd %s input pipeline.stream=idle", any_broker());
    const struct transfer transfer = transfer_start(STREAM, any_broker());
    transfer_await_progress(&transfer);
    unsigned drained = await_primary(STREAM, 3);
    join_broker(3, "");
    run(0, "weir cluster drain b%u %s %s", drained, any_broker(), brokers_etcd.settings);
    await_matches(text_format(folders, sizeof(folders), "%s/*/", log_dir_of(drained)), 0);
    end_process(brokers[drained], SIGTERM);
    transfer_await_progress(&transfer);
    await_successor(STREAM, drained, 3);
    await_primary("idle", 3);
    transfer_finish(&transfer);
    expect_no_complaint(transfer.sender);
    expect_no_complaint(transfer.receiver);
    transfer_expect_copy(&transfer, log_dir_of(3));
    assert_same_files(run(0, "weir log cat %s idle", log_dir_of(3))->out, "input");
}

static void a_broker_with_another_key_gets_no_replica_until_it_has_the_right_one(void **state)
{
    char settings[256];
    run(0, "weir keygen key");
    run(0, "weir keygen other");
    start_brokers(2, "pipeline.key_file=key");
    const struct transfer transfer = transfer_start(
        STREAM, text_format(settings, sizeof(settings), "%s pipeline.key_file=key", any_broker()));
    transfer_await_progress(&transfer);
    await_message(launch_broker(2, "pipeline.key_file=other"), "different keys");
    transfer_await_progress(&transfer);
    end_process(brokers[2], SIGTERM);
    assert_int_equal(count_matches("b2/log/" STREAM), 0);

    join_broker(2, "");
    end_process(brokers[await_primary(STREAM, 3)], SIGKILL);
    transfer_await_progress(&transfer);
    transfer_finish(&transfer);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        brokers_test(a_lone_brokers_streams_gain_replicas_and_outlive_its_disk),
        brokers_test(a_stream_whose_name_is_taken_is_left_untouched_until_it_is_renamed),
        brokers_test(an_operators_promotion_records_a_gap),
        brokers_test(a_drain_shows_at_no_client),
        brokers_test(a_broker_with_another_key_gets_no_replica_until_it_has_the_right_one),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
