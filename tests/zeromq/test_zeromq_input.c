/* srcd takes messages from real ZeroMQ peers, and sinkd gives them back. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/envelope.h"
#include "support/sockets.h"
#include "zeromq/peer.h"

#define PULL "zmq+pull:@" INPUT_ENDPOINT
#define PUSH "zmq+push:@" OUTPUT_ENDPOINT

/* A sanitizer keeps freed memory, and has its own beside the rest. */
#ifdef WEIR_SANITIZED
#define MEMORY_GROWTH_MAX (2 * GIB)
#else
#define MEMORY_GROWTH_MAX (160 * MIB)
#endif

static void messages_come_out_part_for_part(void **state)
{
    static const struct layout layouts[] = {
        { 1, { 100 } },      { 1, { 0 } }, { 3, { 0, 0, 0 } }, { 4, { 0, 7, 0, 1 } },
        { 2, { 40000, 0 } }, { 1, { 1 } }, { 1, { 5 * MIB } }, { 3, { 9, 6 * MIB, 3 } },
        { 1, { 33 } },
    };
    serve("");
    struct process *sender = start_daemon("srcd", "zmq+pull:@tcp://127.0.0.1:*", "");
    void *source = peer_open(ZMQ_PUSH, daemon_endpoint(sender), 0);
    void *target = peer_open(ZMQ_PULL, "@tcp://127.0.0.1:*", 0);
    char output[128];
    text_format(output, sizeof(output), "zmq+push:%s", peer_endpoint(target));
    struct process *receiver = start_daemon("sinkd", output, "");
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        peer_send(source, 2 * i, 2 * i + 2, layouts[i]);
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        peer_expect(target, 2 * i, 2 * i + 2, layouts[i]);
    peer_close(target, true);
    end_stream();
    expect_exit(sender, 0);
    expect_exit(receiver, 0);
}

static void a_subscriber_takes_every_topic(void **state)
{
    const struct layout layout = { 2, { 8, 500 } };
    char subscription[2];
    serve("");
    void *source = peer_open(ZMQ_XPUB, "@" INPUT_ENDPOINT, 0);
    struct process *sender = start_daemon("srcd", "zmq+sub:" INPUT_ENDPOINT, "");
    assert_int_equal(zmq_recv(source, subscription, sizeof(subscription), 0), 1);
    peer_send(source, 0, 3000, layout);
    struct process *receiver = start_daemon("sinkd", PUSH, "");
    peer_expect(peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0), 0, 3000, layout);
    end_stream();
    expect_exit(sender, 0);
    expect_exit(receiver, 0);
}

static void a_stop_keeps_what_has_come_and_a_kill_leaves_a_gap(void **state)
{
    const struct layout layout = ONE_PART(100);
    serve("");
    struct process *sender = start_daemon("srcd", PULL, "");
    void *source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    peer_send(source, 0, 20000, layout);
    peer_close(source, false);
    end_process(sender, SIGTERM);
    expect_exit(sender, 0);

    sender = start_daemon("srcd", PULL, "");
    source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    peer_send(source, 20000, 20010, layout);
    peer_close(source, false);
    await_counter(sender, COUNTER_bytes_acknowledged, 1000);
    assert_null(strstr(errors_of(sender), "gap"));
    end_process(sender, SIGKILL);

    sender = start_daemon("srcd", PULL, "");
    peer_send(peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0), 20010, 20020, layout);
    struct process *receiver = start_daemon("sinkd", PUSH, "");
    peer_expect(peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0), 0, 20020, layout);
    end_stream();
    expect_exit(sender, 0);
    expect_exit(receiver, 3);
    check_contains(errors_of(receiver), "gap at position 20010");
}

static void keep_data(void *data, void *hint)
{
}

static void send_parts(void *peer, size_t count, size_t bytes)
{
    static uint8_t zeros[MIB];
    zmq_msg_t part;
    while (count-- > 0) {
        zmq_msg_init_data(&part, zeros, bytes, keep_data, NULL);
        assert_true(zmq_msg_send(&part, peer, count > 0 ? ZMQ_SNDMORE : 0) >= 0);
    }
}

/* Where the machine is too slow for the stop's deadline, the next sender records the gap. */
static void a_stop_under_a_busy_peer_leaves_a_gap(void **state)
{
    serve("");
    struct process *sender =
        start_daemon("srcd", PULL,
                     "pipeline.peer_timeout=3s "
                     "sender.rate=64MiB/s sender_to_broker.message_size=64KiB");
    void *source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    for (unsigned i = 0; i < 20000; i++)
        send_parts(source, 1, 64 * KIB);
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    end_process(sender, SIGTERM);
    expect_exit(sender, 1);
    sender = start_daemon("srcd", "zmq+pull:@ipc://other.sock", "");
    await_counter(sender, COUNTER_durable_offset, 1);
    end_stream();
    expect_exit(start_daemon("sinkd", "discard", ""), 3);
}

/* No libzmq stops in the middle of a message, so this peer speaks its protocol by hand. */
static void an_end_in_the_middle_of_a_message_leaves_a_gap(void **state)
{
    static const char greeting[64] = "\xff\0\0\0\0\0\0\0\0\x7f\3\0NULL";
    static const char ready[] = "\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH";
    static const char part_of_8_mib[MIB] = "\2\0\0\0\0\0\x80\0\0";
    const struct sockaddr_un address = { AF_UNIX, "in.sock" };
    char answer[sizeof(greeting) + sizeof(ready) - 1];
    serve("");
    struct process *sender = start_daemon("srcd", PULL, "");
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, (const struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(write(fd, greeting, sizeof(greeting)), sizeof(greeting));
    assert_int_equal(recv(fd, answer, sizeof(answer), MSG_WAITALL), sizeof(answer));
    assert_int_equal(write(fd, ready, sizeof(ready) - 1), sizeof(ready) - 1);
    assert_int_equal(write(fd, part_of_8_mib, MIB), MIB);
    end_stream();
    expect_exit(sender, 1);
    check_contains(errors_of(sender), "was still sending");
    expect_exit(start_daemon("sinkd", "discard", ""), 3);
    close(fd);
}

/* Small messages come first, as they would lead a limit that counts messages astray. */
static void stall_under(size_t bytes, int queued)
{
    const struct layout small = ONE_PART(8);
    struct process *broker = serve("pipeline.peer_timeout=100s");
    struct process *sender = start_daemon("srcd", PULL, "pipeline.peer_timeout=100s");
    zmq_pollitem_t source = { peer_open(ZMQ_PUSH, INPUT_ENDPOINT, queued), .events = ZMQ_POLLOUT };
    peer_send(source.socket, 0, 2000, small);
    await_counter(sender, COUNTER_bytes_acknowledged, 2000 * small.bytes[0]);
    uint64_t memory_max = peak_memory_of(sender) + MEMORY_GROWTH_MAX;
    uint64_t end = 2000;
    kill(broker->pid, SIGSTOP);
    while (zmq_poll(&source, 1, 300) > 0) {
        while (peer_try_send(source.socket, end, ONE_PART(bytes), ZMQ_DONTWAIT) && ++end % 64 != 0)
            continue;
        assert_in_range((end - 2000) * (bytes + sizeof(zmq_msg_t)), 0, 400 * MIB);
    }
    assert_in_range(peak_memory_of(sender), 0, memory_max);
    kill(broker->pid, SIGCONT);

    start_daemon("sinkd", PUSH, "");
    void *target = peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 100);
    peer_expect(target, 0, 2000, small);
    peer_expect(target, 2000, end, ONE_PART(bytes));
}

static void a_stalled_broker_pushes_back_on_large_messages(void **state)
{
    stall_under(2 * MIB, 2);
}

static void a_stalled_broker_pushes_back_on_small_messages(void **state)
{
    stall_under(8, 1000);
}

static void a_peer_that_leaves_during_a_stall_loses_nothing(void **state)
{
    const struct layout layout = ONE_PART(1000);
    struct process *broker = serve("");
    struct process *sender = start_daemon("srcd", PULL, "sender_to_broker.message_size=1KiB");
    void *source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    await_message(sender, "a peer has connected");
    kill(broker->pid, SIGSTOP);
    peer_send(source, 0, 50, layout);
    await_stall(sender, STALL_BROKER);
    peer_send(source, 50, 60, layout);
    peer_close(source, false);
    kill(broker->pid, SIGCONT);
    start_daemon("sinkd", PUSH, "");
    peer_expect(peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0), 0, 60, layout);
}

static void what_cannot_fit_leaves_a_gap_and_the_rest_goes_on(void **state)
{
    const struct layout layout = ONE_PART(100);
    serve("");
    struct process *sender = start_daemon("srcd", PULL, "sender_to_broker.message_size=64KiB");
    struct process *receiver = start_daemon("sinkd", PUSH, "");
    void *source = peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0);
    void *target = peer_open(ZMQ_PULL, OUTPUT_ENDPOINT, 0);
    peer_send(source, 0, 1, layout);
    send_parts(source, 1, 64 * KIB + 1);
    peer_send(source, 1, 2, layout);
    send_parts(source, 2, 40 * KIB);
    peer_send(source, 2, 3, layout);
    send_parts(source, PARTS_MAX + 1, 0);
    peer_send(source, 3, 4, layout);
    peer_expect(target, 0, 4, layout);

    uint64_t memory_max = peak_memory_of(sender) + 2 * MEMORY_GROWTH_MAX;
    send_parts(source, 8192, MIB);
    await_message(sender, "without ending");
    assert_in_range(peak_memory_of(sender), 0, memory_max);
    peer_send(peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0), 4, 5, layout);
    peer_expect(target, 4, 5, layout);
    end_stream();
    expect_exit(sender, 1);
    check_contains(errors_of(sender), "lost in 4 places");
    expect_exit(receiver, 3);
    for (unsigned position = 1; position <= 4; position++) {
        char text[32];
        check_contains(errors_of(receiver),
                       text_format(text, sizeof(text), "gap at position %u", position));
    }
}

static void a_sender_that_is_refused_takes_nothing_from_its_peer(void **state)
{
    const char *address = address_of(serve(""));
    make_input("input", 10);
    run(0, "srcd input %s", address);
    peer_send(peer_open(ZMQ_PUSH, INPUT_ENDPOINT, 0), 0, 10, ONE_PART(100));
    check_contains(errors_of(run(1, "srcd " PULL " %s", address)), "it has ended");
    struct process *sender = start_daemon("srcd", PULL, "pipeline.stream=other");
    await_counter(sender, COUNTER_bytes_acknowledged, 1000);

    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    run(1, "srcd zmq+pull:tcp://127.0.0.1:%u %s", ntohs(listen_on_loopback(fd).sin_port), address);
    assert_int_equal(accept(fd, NULL, NULL), -1);
    close(fd);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        zeromq_test(messages_come_out_part_for_part),
        zeromq_test(a_subscriber_takes_every_topic),
        zeromq_test(a_stop_keeps_what_has_come_and_a_kill_leaves_a_gap),
        zeromq_test(a_stop_under_a_busy_peer_leaves_a_gap),
        zeromq_test(an_end_in_the_middle_of_a_message_leaves_a_gap),
        zeromq_test(a_stalled_broker_pushes_back_on_large_messages),
        zeromq_test(a_stalled_broker_pushes_back_on_small_messages),
        zeromq_test(a_peer_that_leaves_during_a_stall_loses_nothing),
        zeromq_test(what_cannot_fit_leaves_a_gap_and_the_rest_goes_on),
        zeromq_test(a_sender_that_is_refused_takes_nothing_from_its_peer),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
