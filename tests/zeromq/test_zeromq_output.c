/* sinkd gives a stream to real ZeroMQ peers that are late or slow, or leave. */
#include <signal.h>

#include "zeromq/peer.h"

#define PUSH "zmq+push:@" OUTPUT_ENDPOINT
#define PUB "zmq+pub:@" OUTPUT_ENDPOINT
#define CONNECTING_PUSH "zmq+push:" OUTPUT_ENDPOINT
#define TCP_PUSH "zmq+push:@tcp://127.0.0.1:*"
#define SMALL_BATCHES "broker_to_receiver.message_size=16KiB"

static const char *broker_address;

/* The sender stays, and keeps the stream open. */
static void fill_stream(uint64_t count, size_t bytes, const char *settings)
{
    broker_address = address_of(serve(""));
    struct process *sender = start_daemon("srcd", "zmq+pull:@" INPUT_ENDPOINT, settings);
    void *source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    peer_send(source, 0, count, ONE_PART(bytes));
    await_counter(sender, COUNTER_bytes_acknowledged, count * bytes);
    peer_close(source, true);
}

static void a_stop_and_a_restart_give_each_message_once(void **state)
{
    const struct layout layout = ONE_PART(1000);
    fill_stream(500, 1000, "");
    void *target = peer_open(ZMQ_PULL, "@" OUTPUT_ENDPOINT, 0);
    struct process *receiver = start_daemon("sinkd", CONNECTING_PUSH, SMALL_BATCHES);
    peer_send(peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0), 500, 20000, layout);
    peer_expect(target, 0, 100, layout);
    end_process(receiver, SIGTERM);
    expect_exit(receiver, 1);
    receiver = start_daemon("sinkd", CONNECTING_PUSH, "");
    /* The two connections are read in turn. */
    static bool has_come[20000];
    for (size_t count = 100; count < COUNT_OF(has_come); count++) {
        uint64_t number = peer_take(target, 1000);
        assert_in_range(number, 100, COUNT_OF(has_come) - 1);
        assert_false(has_come[number]);
        has_come[number] = true;
    }
    end_stream();
    expect_exit(receiver, 0);
}

static void the_cursor_waits_for_a_peer(void **state)
{
    static const char *const outputs[] = { PUSH, PUB, CONNECTING_PUSH };
    fill_stream(100, 1000, "");
    end_stream();
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        struct process *receiver = start_daemon("sinkd", outputs[i], "pipeline.peer_timeout=1s");
        await_counter(receiver, COUNTER_received_offset, 1);
        end_process(receiver, i == 0 ? SIGTERM : SIGKILL);
        assert_int_not_equal(receiver->exit_status, 0);
    }
    struct process *receiver = start_daemon("sinkd", PUSH, "");
    peer_expect(peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0), 0, 100, ONE_PART(1000));
    expect_exit(receiver, 0);
}

static void a_slow_peer_gets_the_end(void **state)
{
    static const char *const outputs[] = { PUSH, TCP_PUSH, PUB, "zmq+pub:@tcp://127.0.0.1:*" };
    fill_stream(10000, 1000, "");
    end_stream();
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        struct process *receiver = start_daemon("sinkd", outputs[i], "receiver.from=start");
        await_counter(receiver, COUNTER_received_offset, 1);
        void *target = peer_open(i < 2 ? ZMQ_PULL : ZMQ_SUB, daemon_endpoint(receiver), 4);
        peer_expect(target, 0, 10000, ONE_PART(1000));
        peer_close(target, true);
        expect_exit(receiver, 0);
    }
}

/* The last one has batches so small that the kernel holds all of one, and libzmq none. */
static void a_peer_that_leaves_halfway_fails_the_end_and_the_next_gets_the_rest(void **state)
{
    static const char words[] = "going on from position ";
    const struct layout layout = ONE_PART(16 * KIB);
    struct process *receivers[3];
    void *targets[COUNT_OF(receivers)];
    fill_stream(1200, 16 * KIB, "sender_to_broker.message_size=16KiB");
    end_stream();
    receivers[0] = start_daemon("sinkd", PUSH, "receiver.name=a");
    receivers[1] = start_daemon("sinkd", TCP_PUSH, "receiver.name=b");
    receivers[2] =
        start_daemon("sinkd", "zmq+push:@ipc://c.sock", "receiver.name=c " SMALL_BATCHES);
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        targets[i] = peer_open(ZMQ_PULL, daemon_endpoint(receivers[i]), 1);
        peer_expect(targets[i], 0, 3, layout);
    }
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        await_stall(receivers[i], STALL_OUTPUT);
        peer_close(targets[i], true);
        await_message(receivers[i], words);
        uint64_t next = strtoull(strstr(errors_of(receivers[i]), words) + strlen(words), NULL, 10);
        assert_in_range(next, 3, 1199);
        peer_expect(peer_open(ZMQ_PULL, daemon_endpoint(receivers[i]), 0), next, 1200, layout);
        expect_exit(receivers[i], 1);
        check_contains(errors_of(receivers[i]), "may be lost");
    }
}

static void workers_share_a_stream_and_a_stranger_changes_nothing(void **state)
{
    fill_stream(0, 0, "");
    struct process *receiver = start_daemon("sinkd", PUSH, "");
    void *first = peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0);
    await_message(receiver, "a peer has connected");
    assert_int_equal(truncate(receiver->err, 0), 0);
    void *second = peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0);
    await_message(receiver, "sinkd: " PUSH ": a peer has connected");
    peer_open(ZMQ_PUSH, OUTPUT_ENDPOINT, 0);
    await_message(receiver, "of the matching type");
    peer_send(peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0), 0, 2000, ONE_PART(100));
    for (uint64_t number = 0; number < 2000; number += 2) {
        uint64_t one = peer_take(first, 100);
        uint64_t other = peer_take(second, 100);
        assert_int_equal(min_u64(one, other), number);
        assert_int_equal(max_u64(one, other), number + 1);
    }
    end_stream();
    expect_exit(receiver, 0);
}

/* What would bind beyond loopback is only ever checked. */
static void names_are_checked(void **state)
{
    static const struct {
        const char *words;
        const char *complaint; /* NULL if it is good */
    } cases[] = {
        { "srcd zmq+pull:@tcp://127.0.0.1:5555", NULL },
        { "srcd zmq+sub:@tcp://[::1]:5555", NULL },
        { "srcd zmq+sub:tcp://127.0.0.2:0;localhost:5555", NULL },
        { "sinkd zmq+pub:@ipc://@abstract", NULL },
        { "srcd zmq+pull:@tcp://*:5555 pipeline.trust_network=true", NULL },
        { "srcd zmq+pull:@tcp://*:5555", "pipeline.trust_network = true" },
        { "srcd zmq+sub:@tcp://0.0.0.0:* pipeline.key_file=key", "could write to the stream" },
        { "sinkd zmq+push:@tcp://[::]:5555", "could read the stream" },
        { "sinkd zmq+pub:@tcp://lo:5555", "pipeline.trust_network = true" },
        { "sinkd zmq+pub:@tcp://localhost:5555", "such as 127.0.0.1" },
        { "srcd zmq+push:tcp://127.0.0.1:5555", "write zmq+pull:ENDPOINT or zmq+sub:" },
        { "sinkd zmq:tcp://127.0.0.1:5555", "write zmq+push:ENDPOINT or zmq+pub:" },
        { "srcd zmq+pull:127.0.0.1:5555", "write tcp://HOST:PORT or ipc://PATH" },
        { "srcd zmq+pull:inproc://name", "is not an endpoint" },
        { "srcd zmq+pull:tcp://127.0.0.1", "write tcp://HOST:PORT" },
        { "srcd zmq+pull:tcp://127.0.0.1:65536", "write tcp://HOST:PORT" },
        { "srcd zmq+pull:tcp://a+b:5555", "write tcp://HOST:PORT" },
        { "srcd zmq+pull:tcp://*:5555", "\"@\" before the endpoint" },
        { "srcd zmq+pull:ipc://", "must have 1 to 107 bytes" },
        { "srcd zmq+pull:@ipc://key", "is no socket" },
        { "sinkd zmq+push:@ipc://missing/socket", "cannot make the socket" },
        { "srcd zmq+pull:ipc://in sender.framing=lines", "whole messages" },
        { "srcd zmq+pull:ipc://in sender.part=1/2", "no dataset" },
        { "sinkd zmq+push:ipc://out receiver.rotate=1GiB", "receiver.rotate: ZeroMQ gets" },
        { "sinkd zmq+push:ipc://out receiver.framing=lines", "receiver.framing: ZeroMQ gets" },
    };
    run(0, "weir keygen key");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *complaint = cases[i].complaint;
        check_contains(errors_of(run(complaint != NULL ? 2 : 0, "%s --check", cases[i].words)),
                       complaint != NULL ? complaint : "is good");
    }
}

static void a_socket_is_not_taken_from_its_owner(void **state)
{
    fill_stream(0, 0, "");
    check_contains(errors_of(run(2, "sinkd zmq+push:@" INPUT_ENDPOINT " %s", broker_address)),
                   "already in use");
    check_contains(output_of(run(1,
                                 "weir doctor --role receiver %s "
                                 "receiver.output=zmq+pub:@tcp://*:5555",
                                 broker_address)),
                   "could read the stream");
}

static void a_run_takes_one_such_output_and_no_such_input(void **state)
{
    check_contains(errors_of(run(2, "weir run sender.input=zmq+pull:" INPUT_ENDPOINT)),
                   "ZeroMQ has no end");
    check_contains(errors_of(run(2, "weir run --receivers 2 receiver.output=" PUSH)),
                   "cannot share it");
    check_contains(errors_of(run(2, "weir sweep --strategies receiver.output=" PUSH)),
                   "many times");
    void *target = peer_open(ZMQ_PULL, "@" OUTPUT_ENDPOINT, 0);
    run(0, "weir run pipeline.total_data_bytes=3MiB receiver.output=zmq+push:" OUTPUT_ENDPOINT);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(zmq_recv(target, &(char){ 0 }, 1, 0), MIB);
}

static void an_agent_with_folders_opens_no_socket(void **state)
{
    run(0, "weir keygen key");
    await_message(spawn("weir agent --listen 127.0.0.1:7531 --allow . pipeline.key_file=key"),
                  "listening");
    file_write_text("hosts", "127.0.0.1:7531 sender broker receiver");
    check_contains(errors_of(run(2, "weir run --hosts-file hosts pipeline.key_file=key "
                                    "receiver.output=" PUSH)),
                   "outside the agent's folders");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        zeromq_test(a_stop_and_a_restart_give_each_message_once),
        zeromq_test(the_cursor_waits_for_a_peer),
        zeromq_test(a_slow_peer_gets_the_end),
        zeromq_test(a_peer_that_leaves_halfway_fails_the_end_and_the_next_gets_the_rest),
        zeromq_test(workers_share_a_stream_and_a_stranger_changes_nothing),
        zeromq_test(names_are_checked),
        zeromq_test(a_socket_is_not_taken_from_its_owner),
        zeromq_test(a_run_takes_one_such_output_and_no_such_input),
        zeromq_test(an_agent_with_folders_opens_no_socket),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
