/* A real file through the three real daemons, on the transport that is named. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/choices.h"
#include "support/process.h"

#define ODD 1500001
#define NO_PERSIST " broker.passthrough_persist=false"
#define UNVERIFIED " pipeline.verify_checksums=false"
#define THREADS " broker.io_engine=threads"
#define BLOCKS " receiver.lag=block"
#define SPLIT " broker_to_receiver.messages_per_batch=2"
#define GATHER " broker_to_receiver.messages_per_batch=7"
#define CHANNELS " sender_to_broker.channels=3"
#define LIMITS(n) " broker.concurrent_rdma_pulls=" #n " broker.concurrent_writes=" #n
#define SHAPE(size, per_batch, window)                                                         \
    " sender_to_broker.message_size=" #size " sender_to_broker.messages_per_batch=" #per_batch \
    " sender_to_broker.max_concurrent_batches=" #window
#define SMALL SHAPE(33333, 3, 4) " broker.segment_size=512KiB"

#define RELOAD FORWARD_RELOAD_FROM_FILE
#define REUSE FORWARD_REUSE_AFTER_PERSIST
#define AT_ONCE FORWARD_IMMEDIATE
#define PASS FORWARD_PASSTHROUGH
#define INLINE MODE_RPC_INLINE
#define DIRECT MODE_RDMA_DIRECT
#define POOLED MODE_RDMA_REGISTERED

struct scenario {
    size_t bytes;
    enum forward_strategy strategy;
    enum ack_timing timing;
    enum transfer_mode hop1;
    enum transfer_mode hop2;
    const char *more;
};

/* Each strategy meets both ack timings and every mode, and all nine pairs of modes occur. */
/* clang-format off */
static const struct scenario scenarios[] = {
    { ODD,     RELOAD,  ACK_ON_RECEIVE, INLINE, INLINE, "" },
    { ODD,     RELOAD,  ACK_ON_PERSIST, DIRECT, POOLED, THREADS SPLIT },
    { ODD,     RELOAD,  ACK_ON_PERSIST, POOLED, DIRECT, UNVERIFIED GATHER },
    { ODD,     REUSE,   ACK_ON_PERSIST, INLINE, DIRECT, GATHER BLOCKS },
    { ODD,     REUSE,   ACK_ON_RECEIVE, DIRECT, INLINE, " broker_to_receiver.message_size=100" },
    { ODD,     REUSE,   ACK_ON_PERSIST, POOLED, POOLED, CHANNELS },
    { ODD,     AT_ONCE, ACK_ON_PERSIST, INLINE, POOLED, THREADS },
    { ODD,     AT_ONCE, ACK_ON_RECEIVE, DIRECT, DIRECT, SPLIT BLOCKS CHANNELS },
    { ODD,     AT_ONCE, ACK_ON_RECEIVE, POOLED, INLINE, " broker_to_receiver.message_size=1MiB" },
    { ODD,     PASS,    ACK_ON_PERSIST, POOLED, INLINE, GATHER },
    { ODD,     PASS,    ACK_ON_RECEIVE, DIRECT, POOLED, CHANNELS },
    { ODD,     PASS,    ACK_ON_RECEIVE, POOLED, POOLED, NO_PERSIST UNVERIFIED },
    { ODD,     PASS,    ACK_ON_PERSIST, DIRECT, DIRECT, NO_PERSIST SPLIT },
    { 0,       REUSE,   ACK_ON_PERSIST, POOLED, POOLED, "" },
    { 0,       PASS,    ACK_ON_PERSIST, POOLED, POOLED, NO_PERSIST },
    { 1,       REUSE,   ACK_ON_PERSIST, DIRECT, INLINE, "" },
    { 4095,    RELOAD,  ACK_ON_PERSIST, POOLED, POOLED, SHAPE(4KiB, 1, 1) },
    { 4097,    AT_ONCE, ACK_ON_RECEIVE, POOLED, POOLED, SHAPE(4KiB, 1, 1) },
    { 20001,   REUSE,   ACK_ON_PERSIST, POOLED, POOLED, SHAPE(1, 4096, 2) },
    { 700001,  REUSE,   ACK_ON_PERSIST, POOLED, POOLED, SHAPE(4KiB, 1, 64) LIMITS(32) },
    /* One message is above Soft-RoCE's limit of 8 MiB. */
    { 9500001, REUSE,   ACK_ON_PERSIST, POOLED, POOLED, SHAPE(9MiB, 1, 2) LIMITS(1) },
};
/* clang-format on */

/* A journey's settings are also its test's name. */
static char scenario_settings[COUNT_OF(scenarios)][512];

static const char *describe(size_t index)
{
    const struct scenario *scenario = &scenarios[index];
    return text_format(scenario_settings[index], sizeof(scenario_settings[index]),
                       "broker.forward_strategy=%s broker.ack_timing=%s "
                       "sender_to_broker.transfer_mode=%s broker_to_receiver.transfer_mode=%s%s",
                       forward_strategy_names[scenario->strategy],
                       ack_timing_names[scenario->timing], transfer_mode_names[scenario->hop1],
                       transfer_mode_names[scenario->hop2], scenario->more);
}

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
    const struct scenario *scenario = *state;
    char settings[1024];
    make_input("input", scenario->bytes);
    struct process *broker = start_broker(text_format(settings, sizeof(settings), SMALL " %s",
                                                      scenario_settings[scenario - scenarios]));
    struct process *receiver =
        spawn("sinkd %s receiver.output=output %s", address_of(broker), settings);
    await_counter(receiver, COUNTER_links, 1);
    run(0, "srcd %s sender.input=input %s", address_of(broker), settings);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
    stop_and_check_log(broker, strstr(settings, NO_PERSIST) == NULL);
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
    if (test_is_on_verbs())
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
    check_contains(errors_of(run(1, "srcd generate %s" SMALL, address_of(broker))),
                   "is not the input");
    check_contains(errors_of(run(0, "srcd %s sender.input=input" SMALL, address_of(broker))),
                   "nothing was sent");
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
    struct process *broker = start_broker("broker.forward_strategy=passthrough");
    struct process *receiver = spawn("sinkd %s receiver.output=output" SMALL, address_of(broker));
    struct process *sender =
        run(0, "srcd %s sender.input=input sender.address=shm://localhost:77" SMALL,
            address_of(broker));
    check_contains(errors_of(sender), "receivers will pull from shm://");
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void every_link_proves_the_key(void **state)
{
    static const char *const callers[] = { "srcd input" SMALL, "sinkd" SMALL, "weir stream list" };
    make_input("input", 300001);
    run(0, "weir keygen right");
    run(0, "weir keygen wrong");
    struct process *broker = start_broker(
        "broker.forward_strategy=passthrough pipeline.key_file=right pipeline.trust_network=false");
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        check_contains(
            errors_of(run(2, "%s %s pipeline.key_file=", callers[i], address_of(broker))),
            test_is_on_tls() ? "tls needs a key"
                             : "the listening side has a key and the connecting side has none");
        check_contains(
            errors_of(run(2, "%s %s pipeline.key_file=wrong", callers[i], address_of(broker))),
            "the two sides have different keys");
    }
    struct process *receiver =
        spawn("sinkd %s receiver.output=output pipeline.key_file=right" SMALL CHANNELS,
              address_of(broker));
    run(0, "srcd %s sender.input=input pipeline.key_file=right" SMALL CHANNELS, address_of(broker));
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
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
    struct CMUnitTest tests[COUNT_OF(scenarios) + 6] = {
        [COUNT_OF(scenarios)] =
            process_test(daemons_start_in_any_order_and_a_stored_stream_is_served_again),
        process_test(a_trickle_passes_through_fifos_without_waiting_for_a_batch),
        process_test(streams_spread_over_cores_and_transports),
        process_test(receivers_pull_from_the_senders_own_address),
        process_test(every_link_proves_the_key),
        process_test(weir_run_takes_the_transport),
    };
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        tests[i] = (struct CMUnitTest){ describe(i), a_file_arrives_byte_for_byte, scratch_enter,
                                        processes_leave, (void *)&scenarios[i] };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
