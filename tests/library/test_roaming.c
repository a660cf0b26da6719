/* Clients of a real cluster find their streams wherever those are, and wherever they move. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library/program.h"
#include "support/brokers.h"

#define INPUT_BYTES 300000
#define FRAME_BYTES 5000
#define SMALL " sender_to_broker.message_size=10000 "
#define UNCOPIED "cluster.replicas=1 "
#define TIGHT "broker.segment_size=64KiB broker.retention.bytes=1"

static int enter(void **state)
{
    int status = scratch_enter(state);
    make_input("input", INPUT_BYTES);
    return status | mkdir("out", 0700);
}

static void send_stream(const char *stream, const char *more)
{
    run(0, "srcd %s pipeline.stream=%s" SMALL "input %s", any_broker(), stream, more);
}

static struct process *follow(unsigned broker)
{
    struct process *receiver = spawn(
        "sinkd %s pipeline.stream=run-* receiver.name=archive receiver.output=out/{stream}" SMALL,
        address_of(brokers[broker]));
    await_message(receiver, "watching for streams");
    return receiver;
}

static void await_copy(struct process *receiver, const char *stream)
{
    char text[128];
    await_message(receiver, text_format(text, sizeof(text), "stream %s: it has ended", stream));
    assert_same_files("input", text_format(text, sizeof(text), "out/%s", stream));
}

static const char *stop(struct process *receiver, int status)
{
    kill(receiver->pid, SIGTERM);
    return errors_of(finished(receiver, status));
}

static struct process *ask(unsigned broker, int status, const char *words)
{
    return run(status, "weir stream %s %s", words, address_of(brokers[broker]));
}

static json_t *ask_json(unsigned broker, const char *words)
{
    json_t *answer = json_loads(output_of(ask(broker, 0, words)), 0, NULL);
    assert_non_null(answer);
    return answer;
}

/* Every other broker then knows that it is down. */
static void kill_broker(unsigned number)
{
    char text[32];
    end_process(brokers[number], SIGKILL);
    for (unsigned i = 0; i < BROKERS_MAX; i++)
        if (brokers[i] != NULL && !brokers[i]->has_exited)
            await_message(brokers[i],
                          text_format(text, sizeof(text), "broker b%u is down", number));
}

static void expect_name(weir_handle *watcher, const char *name)
{
    struct weir_message message;
    check_call(weir_receive(watcher, &message, PATIENCE));
    assert_string_equal(message.data, name);
    check_call(weir_release(watcher, &message));
}

static void a_program_that_knows_one_address_outlives_that_broker(void **state)
{
    weir_handle *watcher = NULL;
    struct weir_message message;
    start_brokers(3, "");
    run(0, "srcd %s pipeline.stream=run-1 sender.on_eof=keep_open /dev/null", any_broker());
    unsigned primary = await_primary("run-1", 3);
    serve_at(address_of(brokers[primary]));
    check_call(try_open(&watcher, (struct weir_options){ .role = WEIR_WATCHER, .stream = "run-*" },
                        "", PATIENCE));
    expect_name(watcher, "run-1");
    weir_handle *sender = open_sender("pipeline.stream=run-1", 0);
    weir_handle *receiver = open_receiver("reader", "pipeline.stream=run-1");
    send_numbered(sender, 0, 20, FRAME_BYTES);
    receive_numbered(receiver, 0, 10, FRAME_BYTES);

    end_process(brokers[primary], SIGKILL);
    send_numbered(sender, 20, 40, FRAME_BYTES);
    finish_sender(sender);
    receive_numbered(receiver, 10, 40, FRAME_BYTES);
    finish_receiver(receiver, WEIR_END);
    send_stream("run-2", "");
    expect_name(watcher, "run-2");
    check_result(weir_receive(watcher, &message, 0), WEIR_TIMEOUT);
    check_call(weir_close(watcher, PATIENCE));
}

/* Members take turns, since each may be given any message. Returns once all have had the end. */
static void work(weir_handle *members[2], unsigned *counts, unsigned most)
{
    bool has_ended[2] = { false };
    for (unsigned turn = 0; most > 0 && !(has_ended[0] && has_ended[1]); turn++) {
        struct weir_message message;
        assert_true(turn < PATIENCE);
        int result = weir_receive(members[turn % 2], &message, 1);
        has_ended[turn % 2] = result == WEIR_END;
        if (result == WEIR_END || result == WEIR_TIMEOUT)
            continue;
        check_call(result);
        assert_numbered(&message, FRAME_BYTES, message.position);
        counts[message.position]++;
        check_call(weir_release(members[turn % 2], &message));
        most--;
    }
}

static void a_group_finishes_every_message_across_a_failover(void **state)
{
    unsigned counts[60] = { 0 };
    start_brokers(3, "");
    serve_at(any_broker());
    weir_handle *sender = open_sender("", 0);
    weir_handle *members[2] = { open_receiver(NULL, "receiver.group=workers"),
                                open_receiver(NULL, "receiver.group=workers") };
    send_numbered(sender, 0, 30, FRAME_BYTES);
    work(members, counts, 15);

    end_process(brokers[await_primary("default", 3)], SIGKILL);
    send_numbered(sender, 30, 60, FRAME_BYTES);
    finish_sender(sender);
    work(members, counts, UINT_MAX);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_in_range(counts[i], 1, i < 30 ? 2 : 1);
    check_call(weir_close(members[0], PATIENCE));
    check_call(weir_close(members[1], PATIENCE));
}

static void a_pattern_gets_each_stream_once_across_a_failover(void **state)
{
    start_brokers(3, "");
    send_stream("run-1", "");
    send_stream("other", "");
    send_stream("run-open", "sender.on_eof=keep_open");
    unsigned primary = await_primary("run-open", 3);
    unsigned survivor = (primary + 1) % 3;
    struct process *receiver = follow(primary);
    send_stream("run-2", "");
    await_copy(receiver, "run-1");
    await_copy(receiver, "run-2");
    check_contains(output_of(ask(survivor, 0, "patterns")),
                   "run-*                archive              yes");
    check_contains(errors_of(ask(survivor, 1, "forget run-* archive")), "is attached");

    end_process(brokers[primary], SIGKILL);
    send_stream("run-3", "");
    ask(survivor, 0, "end run-open");
    await_copy(receiver, "run-3");
    await_copy(receiver, "run-open");
    check_contains(stop(receiver, 0), "4 whole, 0 incomplete, 0 deleted too soon, 0 missed");

    /* The copies that were left behind say that these are unfinished. */
    assert_int_equal(shell("rm out/*"), 0);
    join_broker(primary, "");
    check_contains(stop(follow(primary), 0), "0 whole, 0 incomplete");
    assert_int_equal(count_matches("out/*"), 0);
}

static uint64_t first_kept(unsigned broker, const char *stream)
{
    char words[128];
    json_t *status = ask_json(broker, text_format(words, sizeof(words), "stat --json %s", stream));
    uint64_t position = number_at(status, "first.position");
    json_decref(status);
    return position;
}

static void await_pattern_in_etcd(void)
{
    for (unsigned looks = 0;
         strstr(etcd_server_ask(&brokers_etcd, "get --prefix /"), "patterns/archive+run-*") == NULL;
         looks++) {
        assert_true(looks < PATIENCE / 50);
        usleep(50000);
    }
}

static void retention_waits_for_a_pattern_on_a_broker_that_never_met_it(void **state)
{
    start_brokers(1, UNCOPIED TIGHT);
    etcd_server_back_up(&brokers_etcd);
    stop(follow(0), 0);
    etcd_server_restore(&brokers_etcd);
    await_pattern_in_etcd();
    join_broker(1, "");
    kill_broker(0);
    send_stream("run-1", "");
    assert_int_equal(first_kept(1, "run-1"), 0);

    join_broker(0, "");
    check_contains(errors_of(ask(0, 0, "forget run-* archive")), "is dropped, with 1 cursor");
    end_process(brokers[1], SIGTERM);
    join_broker(1, "");
    assert_null(strstr(output_of(ask(1, 0, "patterns")), "archive"));
    assert_true(first_kept(0, "run-1") > 0);
}

static void a_lone_brokers_pattern_joins_the_cluster(void **state)
{
    file_plant("b0/log/.patterns/archive+run-*", "");
    start_brokers(2, "");
    await_pattern_in_etcd();
}

static void a_list_has_each_stream_once_and_any_broker_takes_a_command(void **state)
{
    static const char *const names[] = { "a", "b", "c" };
    start_brokers(3, "cluster.replicas=2");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        send_stream(names[i], "sender.on_eof=keep_open");
    for (unsigned broker = 0; broker < 3; broker++) {
        json_t *streams = ask_json(broker, "list --json");
        assert_int_equal(json_array_size(streams), COUNT_OF(names));
        JSON_EACH(stream, streams) {
            assert_string_equal(json_find_text(stream, "name"),
                                names[stream_index % COUNT_OF(names)]);
            assert_int_equal(number_at(stream, "end.offset"), INPUT_BYTES);
            assert_int_equal(json_array_size(json_at(stream, "replicas")), 2);
        }
        json_decref(streams);
    }
    unsigned primary = await_primary("a", 2);
    check_contains(output_of(ask(0, 0, "list")), "PRIMARY");
    ask((primary + 1) % 3, 0, "set --hold a");
    check_contains(errors_of(ask((primary + 2) % 3, 1, "delete a")), "it is on hold");
    ask((primary + 2) % 3, 0, "set --release a");
    ask((primary + 1) % 3, 0, "end a");
    check_contains(output_of(ask((primary + 2) % 3, 0, "read a")), "\"position\":29");
    ask((primary + 2) % 3, 0, "delete a");
    assert_null(strstr(output_of(ask(primary, 0, "list")), "\na "));
}

static void streams_that_cannot_be_reached_are_named_and_awaited(void **state)
{
    start_brokers(2, UNCOPIED);
    send_stream("run-1", "");
    unsigned away = await_primary("run-1", 1);
    kill_broker(away);
    send_stream("run-2", "");
    struct process *list = ask(1 - away, 1, "list");
    check_contains(output_of(list), "run-1                unreachable");
    check_contains(output_of(list), "run-2                ended");
    check_contains(errors_of(list), "1 stream cannot be reached");

    struct process *receiver = follow(1 - away);
    await_copy(receiver, "run-2");
    check_contains(stop(receiver, 1), "may have more streams");
    receiver = follow(1 - away);
    check_contains(errors_of(receiver), "cannot be reached");
    join_broker(away, "");
    await_copy(receiver, "run-1");
    check_contains(stop(receiver, 0), "1 whole, 0 incomplete, 0 deleted too soon, 0 missed");
}

/* With this peer_timeout, a client that waited for the first broker would outlast the test. */
static void a_silent_broker_is_passed_over(void **state)
{
    start_brokers(2, UNCOPIED);
    run(0, "weir cluster drain b0 %s", brokers_etcd.settings);
    kill(brokers[0]->pid, SIGSTOP);
    send_stream("a", "pipeline.peer_timeout=1h");
    run(0, "weir stream delete a pipeline.peer_timeout=1h %s", any_broker());
    end_process(brokers[0], SIGKILL);
    end_process(brokers[1], SIGKILL);
    check_contains(errors_of(run(1, "weir stream list %s", any_broker())),
                   "none of the cluster's brokers answers");
}

static const char *addresses_of(unsigned broker)
{
    return brokers[broker]->counters.file->facts[FACT_address];
}

static const char *first_port_of(unsigned broker)
{
    static char ports[BROKERS_MAX][8];
    const char *port = strchr(strchr(addresses_of(broker), '/'), ':') + 1;
    return text_format(ports[broker], sizeof(ports[broker]), "%.*s", (int)strcspn(port, ","), port);
}

static void await_two_rails(const char *stream, const char *settings)
{
    struct process *receiver =
        spawn("sinkd pipeline.stream=%s receiver.output=discard" SMALL "%s", stream, settings);
    await_counter(receiver, COUNTER_bytes_delivered, INPUT_BYTES);
    for (size_t count = 0, looks = 0; count != 2; looks++) {
        assert_true(looks < PATIENCE / 20);
        json_t *sample = json_loads(output_of(run(0, "rdma-stat --json")), 0, NULL);
        count = 0;
        JSON_EACH(daemon, json_at(sample, "daemons"))
            JSON_EACH(rail, json_at(daemon, "rails"))
                count += number_at(daemon, "pid") == (uint64_t)receiver->pid
                             ? number_at(rail, "open_channels")
                             : 0;
        json_decref(sample);
    }
    end_process(receiver, SIGKILL);
}

static void every_way_to_a_broker_leads_to_all_rails_of_the_primary(void **state)
{
    char settings[256];
    start_brokers(2, UNCOPIED "broker.address=tcp://127.0.0.1:0,tcp://127.0.0.2:0");
    send_stream("a", "sender.on_eof=keep_open");
    const char *primary = first_port_of(await_primary("a", 1));
    const char *other = first_port_of(1 - await_primary("a", 1));
    await_two_rails(
        "a", text_format(settings, sizeof(settings), "cluster.brokers=127.0.0.1:%s", primary));
    await_two_rails("a", text_format(settings, sizeof(settings),
                                     "cluster.brokers=localhost:%s receiver.bind=lo", other));
    /* Two brokers, mistaken for the rails of one. */
    await_two_rails("a", text_format(settings, sizeof(settings),
                                     "receiver.connect=127.0.0.1:%s,127.0.0.1:%s", other, primary));
    check_contains(
        errors_of(run(2, "srcd input cluster.brokers=tcp://127.0.0.1:%s,shm://127.0.0.1:%s",
                      primary, other)),
        "use one transport");
}

/* The primary gives the other's address on shm as its own, so that one redirects to itself. */
static void a_loop_of_redirects_ends_in_an_error(void **state)
{
    char settings[256];
    start_brokers(1, UNCOPIED "broker.address=shm://127.0.0.1:0,tcp://127.0.0.1:0");
    join_broker(1, text_format(settings, sizeof(settings),
                               "broker.address=tcp://127.0.0.1:0,shm://127.0.0.1:0 "
                               "broker.advertise=tcp://127.0.0.1:0,shm://127.0.0.1:%s",
                               first_port_of(0)));
    run(0, "weir cluster drain b0 %s", brokers_etcd.settings);
    run(0, "srcd input %s", address_of(brokers[1]));
    struct process *stat = ask(0, 1, "stat pipeline.peer_timeout=500ms");
    check_contains(errors_of(stat), "the brokers do not agree where it is");
    /* It makes some fifteen rounds, and without rests would make thousands. */
    assert_in_range(stat->usage.ru_nvcsw, 1, 1000);
}

static void a_total_removes_a_stream_from_every_replica(void **state)
{
    start_brokers(3, "broker.segment_size=64KiB");
    end_process(brokers[2], SIGTERM);
    join_broker(2, "broker.retention.total_bytes=500KiB");
    struct process *receiver = follow(0);
    stop(receiver, 0);
    send_stream("run-1", "");
    send_stream("other-1", "");
    send_stream("other-2", "");
    await_matches("b?/log/other-*", 0);
    assert_int_equal(count_matches("b?/log/run-1"), 3);
    json_t *streams = ask_json(0, "list --json");
    assert_int_equal(json_array_size(streams), 1);
    json_decref(streams);
}

static void rdma_stat_tells_followers_from_their_primary(void **state)
{
    start_brokers(3, "");
    serve_at(any_broker());
    weir_handle *sender = open_sender("", 0);
    weir_handle *receiver = open_receiver("reader", "");
    send_numbered(sender, 0, 10, FRAME_BYTES);
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    unsigned primary = await_primary("default", 3);
    uint64_t bytes = counter_of(brokers[primary], COUNTER_bytes_received);
    assert_true(bytes >= 10 * (uint64_t)FRAME_BYTES);
    for (unsigned i = 1; i < 3; i++) {
        struct process *follower = brokers[(primary + i) % 3];
        await_counter(follower, COUNTER_is_follower, 1);
        assert_int_equal(counter_of(follower, COUNTER_bytes_copied), bytes);
        assert_int_equal(counter_of(follower, COUNTER_bytes_received), 0);
    }
    const char *table = output_of(run(0, "rdma-stat --all"));
    check_contains(table, "primary        3");
    check_contains(table, "follower");
    const char *page = output_of(run(0, "rdma-stat --prometheus"));
    check_contains(page, "weir_is_follower{");
    check_contains(page, "cause=\"no_primary\"");
    finish_sender(sender);
    receive_numbered(receiver, 0, 10, FRAME_BYTES);
    finish_receiver(receiver, WEIR_END);
}

static void the_doctor_checks_etcd_the_brokers_and_their_number(void **state)
{
    run(0, "weir keygen key");
    run(0, "weir keygen other");
    start_brokers(2, "pipeline.key_file=key");
    char client[1200];
    char broker[1200];
    text_format(client, sizeof(client), "weir doctor --json pipeline.key_file=key %s",
                any_broker());
    text_format(broker, sizeof(broker),
                "weir doctor --json --role broker pipeline.key_file=key %s %s",
                address_of(brokers[0]), brokers_etcd.settings);
    const char *report = output_of(run(0, "%s", broker));
    check_contains(report, "it answers at http://");
    check_contains(report, "2 brokers reach etcd and one another");
    check_contains(report, "2 brokers can take a stream, and cluster.replicas is 3");
    join_broker(2, "");
    check_contains(output_of(run(0, "%s", client)), "3 replicas share 1 host");

    /* It takes the others' key, and proves one that they do not know. */
    kill_broker(2);
    launch_broker(2, "pipeline.key_file=other broker.extra_key_files=key");
    await_message(brokers[2], "joined the cluster");
    await_message(brokers[2], "broker b0 is down");
    check_contains(output_of(run(1, "%s", client)), "b2 does not reach b0");
    kill_broker(1);
    end_process(brokers[2], SIGKILL);
    report = output_of(run(1, "%s", client));
    check_contains(report, "b1 is down");
    check_contains(report, "none starts on fewer than 2");

    etcd_server_kill(&brokers_etcd);
    await_message(brokers[0], "until it answers");
    report = output_of(run(1, "%s", broker));
    check_contains(report, "b0 has lost etcd");
    check_contains(report, "\"check\": \"etcd\"");
}

#define roaming_test(name) cmocka_unit_test_setup_teardown(name, enter, brokers_leave)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        roaming_test(a_program_that_knows_one_address_outlives_that_broker),
        roaming_test(a_group_finishes_every_message_across_a_failover),
        roaming_test(a_pattern_gets_each_stream_once_across_a_failover),
        roaming_test(retention_waits_for_a_pattern_on_a_broker_that_never_met_it),
        roaming_test(a_lone_brokers_pattern_joins_the_cluster),
        roaming_test(a_list_has_each_stream_once_and_any_broker_takes_a_command),
        roaming_test(streams_that_cannot_be_reached_are_named_and_awaited),
        roaming_test(a_silent_broker_is_passed_over),
        roaming_test(every_way_to_a_broker_leads_to_all_rails_of_the_primary),
        roaming_test(a_loop_of_redirects_ends_in_an_error),
        roaming_test(a_total_removes_a_stream_from_every_replica),
        roaming_test(rdma_stat_tells_followers_from_their_primary),
        roaming_test(the_doctor_checks_etcd_the_brokers_and_their_number),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
