/* rdma-stat, on daemons that run, hang and die. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/process.h"

#define BYTES 1000003
#define LONG_NAME "a-stream-whose-name-is-as-long-as-any-name-can-ever-be-00000001"

static json_t *find_daemon(json_t *sample, const struct process *daemon)
{
    size_t index = 0;
    json_t *entry = NULL;
    json_array_foreach(json_at(sample, "daemons"), index, entry)
        if (json_integer_value(json_at(entry, "pid")) == daemon->pid)
            return entry;
    fail_with("rdma-stat did not find process %d", daemon->pid);
}

static void a_live_pipeline_has_rates(void **state)
{
    static const char endless[] =
        "broker.forward_strategy=passthrough broker.passthrough_persist=false "
        "pipeline.total_data_bytes=1PiB sender_to_broker.message_size=16KiB";
    struct process *broker = start_broker(endless);
    struct process *receiver = spawn("sinkd %s %s", address_of(broker), endless);
    struct process *sender = spawn("srcd %s %s", address_of(broker), endless);
    await_counter(receiver, COUNTER_bytes_delivered, 1);
    uint64_t before = counter_of(sender, COUNTER_bytes_sent);
    json_t *sample = json_loads(output_of(run(0, "rdma-stat --json 0.5 1")), 0, NULL);
    uint64_t after = counter_of(sender, COUNTER_bytes_sent);

    json_t *entry = find_daemon(sample, sender);
    double rate = json_real_value(json_at(entry, "per_second.bytes_sent"));
    assert_in_range((uint64_t)(rate * json_real_value(json_at(sample, "interval_seconds"))), 1,
                    after - before);
    assert_in_range(json_integer_value(json_at(entry, "counters.bytes_sent")), before, after);
    assert_true(json_integer_value(json_at(entry, "histograms.ack_latency_ns.p99")) > 0);
    assert_non_null(json_at(entry, "counters.links"));
    assert_null(json_find(entry, "counters.bytes_durable"));
    json_t *stream = json_array_get(json_at(entry, "streams"), 0);
    assert_in_range(json_find_count(stream, "recent.ack_latency_ns.count"), 1,
                    json_find_count(entry, "histograms.ack_latency_ns.count") - 1);
    assert_null(json_find(stream, "counters.durable_offset"));
    assert_true(
        json_is_null(json_at(find_daemon(sample, broker), "histograms.sync_latency_ns.p99")));
    json_decref(sample);

    const char *table = output_of(run(0, "rdma-stat 100ms 2"));
    check_contains(table, "DISK/s");
    check_contains(strstr(table, "sinkd") + 1, "sinkd   default:default");
    assert_null(strstr(table, "DELIVERED"));
}

static void assert_fits(const char *text)
{
    for (size_t length = 0; *text != '\0'; text += length + 1)
        if ((length = strcspn(text, "\n")) > 80)
            fail_with("too wide: %.*s", (int)length, text);
}

static void check_metrics(const char *path)
{
    if (test_is_on_verbs()) /* a guest can fetch no promtool */
        return;
    int status = shell("%s/promtool check metrics <%s", WEIR_TEST_DIR, path);
    if (WEXITSTATUS(status) == 77 && getenv("CI") == NULL)
        skip();
    assert_int_equal(status, 0);
}

static void check_rail(json_t *daemon)
{
    json_t *rail = json_array_get(json_at(daemon, "rails"), 0);
    assert_true(json_find_count(rail, "bytes_in") >= BYTES);
    assert_true(json_find_count(rail, "nic.packets_out") > 0);
    assert_non_null(json_at(rail, "nic.errors"));
    if (strncmp(json_find_text(rail, "device"), "rxe", 3) == 0) /* which counts only packets */
        assert_null(json_find(rail, "nic.bytes_out"));
    else
        assert_true(json_find_count(rail, "nic.bytes_out") >= BYTES);
}

/* One receiver has it all and stays, and another has left with a part. */
static void the_totals_are_the_size_of_the_output(void **state)
{
    static const char open_ended[] =
        "pipeline.stream=" LONG_NAME " sender.on_eof=keep_open "
        "sender_to_broker.message_size=64KiB pipeline.peer_timeout=60s";
    struct process *broker = start_broker("pipeline.peer_timeout=60s");
    struct process *early = spawn("sinkd %s %s receiver.name=early receiver.output=part",
                                  address_of(broker), open_ended);
    struct process *receiver =
        spawn("sinkd %s %s receiver.output=output", address_of(broker), open_ended);
    run(0, "srcd %s %s pipeline.total_data_bytes=3", address_of(broker), open_ended);
    await_counter(early, COUNTER_bytes_delivered, 3);
    await_counter(broker, COUNTER_bytes_delivered, 6);
    end_process(early, SIGTERM);
    make_input("input", BYTES - 3);
    run(0, "srcd %s %s sender.input=input", address_of(broker), open_ended);
    await_counter(broker, COUNTER_bytes_delivered, BYTES + 3);
    await_stall(broker, STALL_NO_SENDER);

    struct stat output;
    assert_int_equal(stat("output", &output), 0);
    assert_int_equal(output.st_size, BYTES);
    json_t *sample = json_loads(output_of(run(0, "rdma-stat --json 1ms 1")), 0, NULL);
    json_t *stream = json_array_get(json_at(find_daemon(sample, broker), "streams"), 0);
    static const char *const totals[] = { "bytes_received", "bytes_durable", "received_offset",
                                          "durable_offset" };
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        assert_int_equal(json_find_count(json_at(stream, "counters"), totals[i]), BYTES);
    assert_int_equal(json_find_count(stream, "counters.delivered_offset"), 3);
    assert_int_equal(json_find_count(stream, "counters.lag_bytes"), BYTES - 3);
    assert_int_equal(json_find_count(stream, "batches.free"),
                     json_find_count(stream, "counters.pool_buffers"));
    assert_string_equal(json_find_text(stream, "stall"), "no_sender");
    assert_int_equal(json_find_count(find_daemon(sample, receiver), "counters.bytes_delivered"),
                     BYTES);
    check_rail(find_daemon(sample, receiver));
    json_decref(sample);

    const char *tables = output_of(run(0, "rdma-stat"));
    assert_fits(tables);
    check_contains(tables, "a-strea~00000001");
    check_contains(tables, "early                    away                    3  977K");
    check_contains(tables, "default                  attached          1000003    0B");

    run(0, "rdma-stat --prometheus -o weir.prom");
    char *page = file_read("weir.prom", NULL);
    char line[256];
    check_contains(
        page,
        text_format(line, sizeof(line),
                    "weir_bytes_durable_total{program=\"brokerd\",pid=\"%d\",stream=\"" LONG_NAME
                    "\"} %d\n",
                    broker->pid, BYTES));
    assert_null(strstr(page, "weir_bytes_durable_total{program=\"sinkd\""));
    free(page);
    check_metrics("weir.prom");
}

/* The receiver's pipe is never read, so every buffer on the way fills. */
static void a_stall_shows_its_cause_and_where_the_batches_are(void **state)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    int reader = open("pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct process *broker = start_broker("broker.ack_timing=ack_on_receive");
    struct process *receiver =
        spawn("sinkd %s receiver.output=pipe receiver.lag=block", address_of(broker));
    await_counter(receiver, COUNTER_links, 1);
    struct process *sender = spawn("srcd generate %s", address_of(broker));
    /* A busy host can stall on the way there too. The broker holds a window, and lends 9. */
    await_counter(broker, COUNTER_bytes_acknowledged, 4 * MIB * 8);
    await_counter(broker, COUNTER_bytes_durable, 4 * MIB * (8 + 9 + 8));
    await_counter(sender, COUNTER_bytes_acknowledged, 4 * MIB * (8 + 9 + 8));
    await_stall(receiver, STALL_OUTPUT);
    await_stall(broker, STALL_RECEIVER);
    await_stall(sender, STALL_RECEIVER);
    const char *tables = output_of(run(0, "rdma-stat --all 1ms 1"));
    check_contains(tables, "100%      - receiver\n");
    check_contains(tables, "100%      - output\n");
    check_contains(tables, " 8 queued\n");
    check_contains(tables, " 8 durable");
    check_contains(tables, " 8 writing\n");
    assert_int_equal(counter_of(broker, COUNTER_at_risk_bytes), 0);
    assert_in_range(counter_of(broker, COUNTER_at_risk_peak_bytes), 4 * MIB, 32 * MIB);
    close(reader);
}

static void a_sender_with_an_idle_pipe_uses_none_of_its_pool(void **state)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    int writer = open("pipe", O_RDWR | O_CLOEXEC);
    struct process *sender = spawn("srcd %s sender.input=pipe", address_of(start_broker("")));
    await_stall(sender, STALL_INPUT);
    check_contains(output_of(run(0, "rdma-stat 1ms 1")),
                   "srcd    default              -      -    0B    0B     -   0%      - input\n");
    close(writer);
}

static void polling_in_vain_is_not_busy(void **state)
{
    struct process *broker = start_broker("pipeline.poll=busy");
    const struct stats_core *core = broker->counters.file->cores;
    uint64_t busy_ns = core->busy_ns;
    uint64_t cpu_ns = core->cpu_ns;
    while (core->cpu_ns < cpu_ns + SECOND / 2)
        run(0, "rdma-stat 100ms 1");
    assert_true(core->busy_ns - busy_ns < (core->cpu_ns - cpu_ns) / 2);
}

static void hung_and_dead_daemons_are_marked(void **state)
{
    check_contains(errors_of(run(0, "rdma-stat 1ms 1")), "no daemon");
    struct process *broker = start_broker("");
    run(0, "srcd %s pipeline.total_data_bytes=3MiB", address_of(broker));
    kill(broker->pid, SIGSTOP);
    await_silence(broker, 3 * SECOND);
    const char *tables = output_of(run(0, "rdma-stat"));
    check_contains(tables, "brokerd default             0B     0B    0B    0B     - ");
    check_contains(tables, "- hung\n");
    check_contains(tables, "3145728          3145728                -\n");
    end_process(broker, SIGKILL);
    tables = output_of(run(0, "rdma-stat --all 1ms 1"));
    check_contains(tables, "brokerd default              -      -     -    0B     - ");
    check_contains(tables, "- dead\n");
    check_contains(tables, "- exited\n");
    struct process *metrics = run(0, "rdma-stat --prometheus");
    check_contains(output_of(metrics), "state=\"dead\"} 1");
    check_metrics(metrics->out);
}

static void rows_show_a_receiver_that_is_behind_and_no_stream_that_never_was(void **state)
{
    struct process *broker = start_broker("");
    run(1, "weir stream stat typo %s", address_of(broker));
    struct process *receiver = spawn("sinkd %s receiver.output=output", address_of(broker));
    run(0, "srcd %s sender.on_eof=keep_open pipeline.total_data_bytes=1", address_of(broker));
    await_counter(broker, COUNTER_bytes_delivered, 1);
    end_process(receiver, SIGTERM);
    run(0, "srcd %s pipeline.total_data_bytes=3MiB", address_of(broker));
    end_process(broker, SIGTERM);
    check_contains(output_of(run(0, "rdma-stat 1ms 1")),
                   "brokerd default              -      -     -    0B    3M");
    assert_null(strstr(output_of(run(0, "rdma-stat --json 1ms 1")), "\"name\":\"typo\""));
}

static void a_page_stays_as_closed_as_it_was(void **state)
{
    static const char *const modes[] = { "600", "640", "644" };
    umask(022);
    run(0, "rdma-stat --prometheus -o page");
    assert_int_equal(shell("test $(stat -c %%a page) = 644"), 0);
    if (geteuid() == 0)
        assert_int_equal(chown("page", 0, 54321), 0);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        assert_int_equal(shell("chmod %s page && stat -c '%%a %%g' page >before", modes[i]), 0);
        run(0, "rdma-stat --prometheus -o page");
        assert_int_equal(shell("stat -c '%%a %%g' page | cmp - before"), 0);
    }
}

static void mistakes_are_named(void **state)
{
    check_contains(errors_of(run(2, "rdma-stat --json --prometheus")), "only one of");
    check_contains(errors_of(run(2, "rdma-stat -o page")), "-o goes with --prometheus");
    check_contains(errors_of(run(1, "rdma-stat --prometheus -o no/page")), "cannot create");
    check_contains(errors_of(run(1, "rdma-stat --prometheus -o .")), "is not a file");
    file_write_text("other" STATS_SUFFIX, "not counters");
    const char *errors = errors_of(run(0, "rdma-stat --json 1ms 3"));
    check_contains(errors, "not a counter file");
    assert_string_equal(strchr(errors, '\n'), "\n");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest anywhere[] = { process_test(the_totals_are_the_size_of_the_output) };
    const struct CMUnitTest once[] = {
        process_test(a_live_pipeline_has_rates),
        process_test(a_stall_shows_its_cause_and_where_the_batches_are),
        process_test(a_sender_with_an_idle_pipe_uses_none_of_its_pool),
        process_test(polling_in_vain_is_not_busy),
        process_test(hung_and_dead_daemons_are_marked),
        process_test(rows_show_a_receiver_that_is_behind_and_no_stream_that_never_was),
        process_test(a_page_stays_as_closed_as_it_was),
        process_test(mistakes_are_named),
    };
    choose_transport(argc, argv);
    int failures = cmocka_run_group_tests(anywhere, NULL, NULL);
    return failures + (test_is_on_verbs() ? 0 : cmocka_run_group_tests(once, NULL, NULL));
}
