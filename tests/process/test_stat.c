/* rdma-stat, on daemons that run, hang and die. */
#include <signal.h>

#include "support/process.h"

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
    assert_true(
        json_is_null(json_at(find_daemon(sample, broker), "histograms.sync_latency_ns.p99")));
    json_decref(sample);

    const char *table = output_of(run(0, "rdma-stat 100ms 2"));
    check_contains(table, "DURABLE/s");
    check_contains(strstr(table, "sinkd") + 1, "sinkd");
}

static void hung_and_dead_daemons_are_marked(void **state)
{
    check_contains(errors_of(run(0, "rdma-stat 1ms 1")), "no daemon");
    struct process *broker = start_broker("");
    run(0, "srcd %s pipeline.total_data_bytes=3MiB", address_of(broker));
    kill(broker->pid, SIGSTOP);
    const char *table = output_of(run(0, "rdma-stat 2.1 1"));
    check_contains(table, "hung           0 B        0 B        0 B     3 MiB");
    kill(broker->pid, SIGKILL);
    await_exit(broker);
    assert_null(strstr(output_of(run(0, "rdma-stat 1ms 1")), "hung"));
    check_contains(output_of(run(0, "rdma-stat 1ms 1")), "dead");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_live_pipeline_has_rates),
        process_test(hung_and_dead_daemons_are_marked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
