/* A real file through the three real daemons, on the transport that is named. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define ODD 1500001
#define MODES(first, second) \
    " sender_to_broker.transfer_mode=" #first " broker_to_receiver.transfer_mode=" #second
#define STRATEGY(strategy, timing) \
    " broker.forward_strategy=" #strategy " broker.ack_timing=" #timing
#define NO_PERSIST " broker.passthrough_persist=false"
#define HOP(hop, size, per_batch, window)                                               \
    " " #hop ".message_size=" #size " " #hop ".messages_per_batch=" #per_batch " " #hop \
    ".max_concurrent_batches=" #window
#define SMALL HOP(sender_to_broker, 33333, 3, 4) " broker.segment_size=512KiB"

struct journey {
    const char *name;
    size_t bytes;
    const char *settings;
};

/* Each strategy meets both ack timings and each mode on each hop, and all nine pairs of modes
 * occur. */
static const struct journey journeys[] = {
    { "reload_inline_inline", ODD,
      STRATEGY(reload_from_file, ack_on_receive) MODES(rpc_inline, rpc_inline) },
    { "reload_direct_registered", ODD,
      STRATEGY(reload_from_file, ack_on_persist) MODES(
          rdma_direct,
          rdma_registered) " broker.io_engine=threads broker_to_receiver.messages_per_batch=2" },
    { "reload_registered_direct", ODD,
      STRATEGY(reload_from_file, ack_on_persist) MODES(
          rdma_registered,
          rdma_direct) " broker_to_receiver.message_size=1MiB pipeline.verify_checksums=false" },
    { "reuse_inline_direct", ODD,
      STRATEGY(reuse_after_persist, ack_on_persist) MODES(
          rpc_inline, rdma_direct) " broker_to_receiver.messages_per_batch=7 receiver.lag=block" },
    { "reuse_direct_inline", ODD,
      STRATEGY(reuse_after_persist, ack_on_receive)
          MODES(rdma_direct, rpc_inline) " broker_to_receiver.message_size=100" },
    { "reuse_registered_registered", ODD,
      STRATEGY(reuse_after_persist, ack_on_persist)
          MODES(rdma_registered, rdma_registered) " sender_to_broker.channels=3" },
    { "immediate_inline_registered", ODD,
      STRATEGY(forward_immediate, ack_on_persist)
          MODES(rpc_inline, rdma_registered) " broker.io_engine=threads" },
    { "immediate_direct_direct", ODD,
      STRATEGY(forward_immediate, ack_on_receive)
          MODES(rdma_direct, rdma_direct) " broker_to_receiver.messages_per_batch=2 "
                                          "receiver.lag=block sender_to_broker.channels=2" },
    { "immediate_registered_inline", ODD,
      STRATEGY(forward_immediate, ack_on_receive)
          MODES(rdma_registered, rpc_inline) " pipeline.verify_checksums=false" },
    { "passthrough_registered", ODD,
      STRATEGY(passthrough, ack_on_persist)
          MODES(rdma_registered, rpc_inline) " broker_to_receiver.messages_per_batch=7" },
    { "passthrough_direct", ODD,
      STRATEGY(passthrough, ack_on_receive)
          MODES(rdma_direct, rdma_registered) " sender_to_broker.channels=2" },
    { "passthrough_registered_no_persist", ODD,
      STRATEGY(passthrough, ack_on_receive) NO_PERSIST " pipeline.verify_checksums=false" },
    { "passthrough_direct_no_persist", ODD,
      STRATEGY(passthrough, ack_on_persist) MODES(rdma_direct, rdma_direct) NO_PERSIST
      " broker_to_receiver.messages_per_batch=2" },
    { "empty", 0, "" },
    { "empty_passthrough", 0, STRATEGY(passthrough, ack_on_persist) NO_PERSIST },
    { "one_byte", 1, MODES(rdma_direct, rpc_inline) },
    { "4095_bytes", 4095,
      HOP(sender_to_broker, 4KiB, 1, 1) STRATEGY(reload_from_file, ack_on_persist) },
    { "4097_bytes", 4097,
      HOP(sender_to_broker, 4KiB, 1, 1) STRATEGY(forward_immediate, ack_on_receive) },
    { "one_byte_messages", 20001, HOP(sender_to_broker, 1, 4096, 2) },
    { "wide_window", 700001,
      HOP(sender_to_broker, 4KiB, 1,
          64) " broker.concurrent_rdma_pulls=32 broker.concurrent_writes=32" },
    { "message_above_8MiB", 9500001,
      HOP(sender_to_broker, 9MiB, 1, 2) " broker.concurrent_rdma_pulls=1 "
                                        "broker.concurrent_writes=1" },
};

static void stop_and_check_log(struct process *broker, bool persists)
{
    kill(broker->pid, SIGTERM);
    expect_exit(broker, 0);
    if (persists)
        assert_same_files(run(0, "weir log cat log default")->out, "input");
    else
        assert_int_equal(access("log", F_OK), -1);
}

static void a_file_arrives_byte_for_byte(void **state)
{
    const struct journey *journey = *state;
    char settings[1024];
    make_input("input", journey->bytes);
    struct process *broker =
        start_broker(text_format(settings, sizeof(settings), SMALL "%s", journey->settings));
    struct process *receiver =
        spawn("sinkd %s receiver.output=output %s", address_of(broker), settings);
    await_counter(receiver, COUNTER_links, 1);
    run(0, "srcd %s sender.input=input %s", address_of(broker), settings);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
    stop_and_check_log(broker, strstr(settings, NO_PERSIST) == NULL);
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
    if (strcmp(test_scheme, "verbs") == 0)
        assert_true(receiver->counters.file->facts[FACT_device][0] != '\0');
}

static void daemons_start_in_any_order_and_a_stored_stream_is_served_again(void **state)
{
    char address[STATS_FACT_BYTES];
    make_input("input", ODD);
    struct process *broker = start_broker("");
    text_format(address, sizeof(address), "%s", address_of(broker));
    kill(broker->pid, SIGTERM);
    expect_exit(broker, 0);

    struct process *sender = spawn("srcd %s sender.input=- <input" SMALL, address);
    await_message(sender, "trying again");
    broker = start_broker(address);
    expect_exit(sender, 0);
    stop_and_check_log(broker, true);

    broker = start_broker("");
    assert_same_files(run(0, "sinkd %s receiver.output=-" SMALL, address_of(broker))->out, "input");
    assert_int_equal(counter_of(broker, COUNTER_bytes_reloaded), ODD);
    check_contains(errors_of(run(1, "srcd %s" SMALL, address_of(broker))),
                   "already holds that stream");
    stop_and_check_log(broker, true);
}

static void a_trickle_passes_through_fifos_without_waiting_for_a_batch(void **state)
{
    char got[8] = "";
    assert_int_equal(mkfifo("in", 0600) | mkfifo("out", 0600), 0);
    struct process *broker = start_broker("");
    struct process *receiver = spawn("sinkd %s receiver.output=out" SMALL, address_of(broker));
    struct process *sender = spawn("srcd %s sender.input=in" SMALL, address_of(broker));
    await_counter(sender, COUNTER_links, 1); /* a FIFO without a writer has not ended */
    int in = open("in", O_WRONLY | O_CLOEXEC);
    int out = open("out", O_RDONLY | O_CLOEXEC);
    for (unsigned i = 0; i < 3; i++) {
        assert_int_equal(write(in, "drip", 4), 4);
        assert_int_equal(read(out, got, sizeof(got)), 4);
        assert_string_equal(got, "drip");
    }
    close(in);
    assert_int_equal(read(out, got, sizeof(got)), 0);
    close(out);
    expect_exit(sender, 0);
    expect_exit(receiver, 0);
    assert_int_equal(counter_of(sender, COUNTER_batches_sent), 3);
}

static void streams_spread_over_cores_and_transports(void **state)
{
    char settings[256];
    char addresses[STATS_FACT_BYTES];
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    text_format(settings, sizeof(settings),
                "broker.address=%s://%s:0,shm://localhost:0 broker.cores=", test_scheme,
                test_host());
    for (size_t cpu = 0, count = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            text_append(settings, sizeof(settings), "%s%zu", count++ > 0 ? "," : "", cpu);
    make_input("input", 300001);
    struct process *broker = start_broker(settings);
    char *second =
        text_format(addresses, sizeof(addresses), "%s", broker->counters.file->facts[FACT_address]);
    const char *first = strsep(&second, ",");

    struct process *daemons[8];
    for (size_t i = 0; i < 4; i++) {
        daemons[2 * i] =
            spawn("sinkd receiver.connect=%s pipeline.stream=s%zu receiver.output=s%zu" SMALL,
                  i < 2 ? first : second, i, i);
        daemons[2 * i + 1] =
            spawn("srcd sender.connect=%s pipeline.stream=s%zu sender.input=input" SMALL, first, i);
    }
    for (size_t i = 0; i < COUNT_OF(daemons); i++)
        expect_exit(daemons[i], 0);
    for (size_t i = 0; i < 4; i++)
        assert_same_files(text_format(settings, sizeof(settings), "s%zu", i), "input");
    kill(broker->pid, SIGINT);
    expect_exit(broker, 0);
}

static void receivers_pull_from_the_senders_own_address(void **state)
{
    make_input("input", 300001);
    struct process *broker = start_broker(STRATEGY(passthrough, ack_on_persist));
    struct process *receiver = spawn("sinkd %s receiver.output=output" SMALL, address_of(broker));
    struct process *sender =
        run(0, "srcd %s sender.input=input sender.address=shm://localhost:77" SMALL,
            address_of(broker));
    check_contains(errors_of(sender), "receivers will pull from shm://");
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void weir_run_takes_the_transport(void **state)
{
    make_input("input", ODD);
    const char *named = strcmp(test_scheme, "verbs") == 0 ? "" : " pipeline.network_protocol=";
    struct process *weir =
        run(0, "weir run --json - sender.input=input receiver.output=output%s%s" SMALL, named,
            named[0] != '\0' ? test_scheme : "");
    json_t *result = json_loads(output_of(weir), 0, NULL);
    assert_string_equal(json_string_value(json_at(result, "transport")), test_scheme);
    assert_int_equal(json_integer_value(json_at(result, "bytes")), ODD);
    json_decref(result);
    assert_same_files("output", "input");
}

int main(int argc, char *argv[])
{
    struct CMUnitTest tests[COUNT_OF(journeys) + 5] = {
        [COUNT_OF(journeys)] =
            process_test(daemons_start_in_any_order_and_a_stored_stream_is_served_again),
        process_test(a_trickle_passes_through_fifos_without_waiting_for_a_batch),
        process_test(streams_spread_over_cores_and_transports),
        process_test(receivers_pull_from_the_senders_own_address),
        process_test(weir_run_takes_the_transport),
    };
    for (size_t i = 0; i < COUNT_OF(journeys); i++)
        tests[i] = (struct CMUnitTest){ journeys[i].name, a_file_arrives_byte_for_byte,
                                        scratch_enter, processes_leave, (void *)&journeys[i] };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
