/* weir sweep, on real runs. */
#include <signal.h>
#include <sys/stat.h>

#include "base/units.h"
#include "support/process.h"

#define SWEEP                                                                         \
    "weir sweep --output out pipeline.network_protocol=shm broker.segment_size=1MiB " \
    "sender_to_broker.message_size=16KiB "
#define TINY SWEEP "pipeline.total_data_bytes=1MiB "

static json_t *result;

static json_t *point_at(size_t index)
{
    json_decref(result);
    result = json_load_file("out/results.json", 0, NULL);
    return json_array_get(json_at(result, "points"), index);
}

static void assert_run_count(unsigned count)
{
    assert_int_equal(shell("test $(grep -c '\"status\":\"ok\"' out/runs.jsonl) = %u", count), 0);
}

static void strategies_are_ranked_and_the_winner_runs(void **state)
{
    struct process *weir = run(0, TINY "--strategies --repeats 2 --rank-by at_risk");
    check_contains(output_of(weir), "forward_immediate, ack_on_receive");
    check_contains(output_of(weir), "passthrough, no persist: it gave no at_risk");
    check_contains(errors_of(weir), "[16/16]");
    assert_int_equal(number_at(point_at(0), "figures.at_risk_peak_bytes.max"), 0);
    assert_int_equal(number_at(point_at(7), "runs"), 2);
    assert_int_equal(shell("test $(wc -l <out/results.tsv) = 9 && grep -q '<svg' out/report.html"),
                     0);
    assert_int_equal(count_matches("weir-log/*"), 0);
    check_contains(
        output_of(run(0, "weir run out/best.conf")),
        json_string_value(json_object_get(json_at(result, "best"), "broker.forward_strategy")));
}

static void points_that_cannot_run_are_explained(void **state)
{
    make_input("good<b>", 100000);
    struct process *weir =
        run(0, SWEEP "--repeats 1 broker.forward_strategy=passthrough sender.framing=bytes "
                     "--vary=sender_to_broker.transfer_mode=rpc_inline,rdma_direct "
                     "--vary=receiver.output=/dev/full,discard sender.input=good<b>");
    check_contains(output_of(weir), "The best is sender_to_broker.transfer_mode=rdma_direct");
    assert_string_equal(json_find_text(point_at(1), "status"), "failed");
    check_contains(json_find_text(point_at(1), "reason"), "No space left");
    assert_string_equal(json_find_text(point_at(3), "status"), "skipped");
    check_contains(json_find_text(point_at(3), "reason"), "nothing to pull");
    assert_int_equal(count_matches("weir-log/*"), 0);
}

static void a_template_is_searched_within_its_budget(void **state)
{
    file_write_text("search.yaml",
                    "sender_to_broker:\n"
                    "  messages_per_batch: { _range: [1, 16] }\n"
                    "  transfer_mode: { _categorical: [rpc_inline, rdma_registered] }\n"
                    "broker: { abt_io: { concurrent_writes: { _ordinal: [1, 4] } } }\n");
    run(0, TINY "search.yaml --budget 4 --repeats 1");
    assert_run_count(4);
    assert_non_null(json_object_get(json_at(point_at(0), "settings"), "broker.concurrent_writes"));
    assert_true(json_find_number(result, "grid_points") == 64);
    run(0, "weir run out/best.conf");
}

static void names_stay_text(void **state)
{
    make_input("<i>", 1000);
    run(0, SWEEP "--repeats 1 --vary=sender.input=<i>,@<u>");
    assert_int_equal(
        shell("! grep -qE '<(i|u)>' out/report.html && grep -q '@&#60;u' out/report.html"), 0);
    assert_int_equal(shell("grep -q \"\t'@<u>\t\" out/results.tsv"), 0);
}

static void an_interrupted_sweep_resumes(void **state)
{
    const char *command = SWEEP
        "--duration 300ms sender.rate=4MiB/s --repeats 2 --vary=broker.concurrent_writes=1,2,3";
    struct process *weir = spawn("%s", command);
    await_message(weir, "[1/6]");
    kill(weir->pid, SIGSTOP);
    check_contains(errors_of(run(2, "%s", command)), "another sweep is using out");
    kill(weir->pid, SIGINT);
    kill(weir->pid, SIGCONT);
    check_contains(errors_of(finished(weir, 1)), "repeat the command with --output out");
    assert_int_equal(count_matches("out/best.conf") + count_matches("weir-log/*"), 0);
    assert_int_equal(shell("printf '{\"cut short' >>out/runs.jsonl"), 0);
    check_contains(errors_of(run(0, "%s", command)), "resuming after");
    assert_run_count(6);
    check_contains(errors_of(run(0, "%s", command)), "resuming after 6 runs");
    check_contains(errors_of(run(2, "%s broker.io_engine=threads", command)),
                   "holds another sweep");
    assert_run_count(6);
}

static void a_missed_requirement_cannot_win(void **state)
{
    run(0, SWEEP
        "--repeats 1 --rank-by time --vary=pipeline.total_data_bytes=0,1MiB --require=p99<1h");
    assert_string_equal(json_find_text(point_at(0), "name"), "pipeline.total_data_bytes=1MiB");
    check_contains(
        output_of(
            run(1, SWEEP "--repeats 1 --vary=pipeline.total_data_bytes=0,1MiB --require=p99<1ns")),
        "Nothing meets");
    assert_int_equal(count_matches("out/best.conf"), 0);
}

/* Stands in for a pipeline that keeps up with 100 MiB/s, and whose p99 grows with the rate. */
static void forge_repeat(FILE *journal, unsigned repeat, uint64_t ns_per_kib)
{
    for (uint64_t kib = 0; kib <= 100 * KIB; kib += 25) {
        char id[128];
        if (kib > 0)
            text_format(id, sizeof(id), "%u {\"sender.rate\":\"%s\"}", repeat,
                        format_exact_rate(kib * KIB).text);
        else
            text_format(id, sizeof(id), "%u {\"sender.rate\":\"unlimited\",\"sender.burst\":\"0\"}",
                        repeat);
        uint64_t rate = kib > 0 ? kib * KIB : 100 * MIB;
        json_t *line = json_pack("{ss ss ss ss s{sI sI si}}", "id", id, "status", "ok", "transport",
                                 "shm", "bottleneck", kib > 0 ? "rate" : "disk", "figures",
                                 "bytes_per_second", (json_int_t)rate, "p99_ns",
                                 (json_int_t)kib * (json_int_t)ns_per_kib, "at_risk_peak_bytes", 0);
        json_dumpf(line, journal, 0);
        fputc('\n', journal);
        json_decref(line);
    }
}

static void max_rate_bisects(void **state)
{
    const char *command = TINY "--max-rate --repeats 1";
    run(1, "%s --require=p99<1ns", command);
    FILE *journal = fopen("out/runs.jsonl", "we");
    forge_repeat(journal, 1, 1);
    forge_repeat(journal, 2, 2);
    forge_repeat(journal, 3, 1);
    forge_repeat(journal, 4, SECOND);
    fclose(journal);
    check_contains(output_of(run(0, "%s --require=p99<=40960ns", command)),
                   "The highest rate that holds is 39.8 MiB/s");
    assert_int_equal(shell("grep -q 'rate = \"40800KiB/s\"' out/best.conf"), 0);
    run(1, "%s --require=p99<=40960ns --require=throughput>=50MiB/s", command);

    /* The second repeat fails at 25 MiB/s, which the others pass. */
    struct process *weir = run(0, "%s --require=p99<=40960ns --repeats 3", command);
    check_contains(output_of(weir), "The highest rate that holds is 19.9 MiB/s");
    check_contains(output_of(weir), "required          p99<=40960ns");
    assert_int_equal(json_find_number(point_at(0), "figures.bytes_per_second.max"), 20400 * KIB);
    assert_int_equal(shell("grep -q 'rate = \"20400KiB/s\"' out/best.conf"), 0);
    assert_int_equal(shell("grep -q 'p99&#60;=40960ns' out/report.html"), 0);

    /* The fourth fails at every rate. */
    run(1, "%s --require=p99<=40960ns --repeats 4", command);
    assert_true(json_is_null(json_at(point_at(0), "figures.max_rate")));
}

static void a_winner_that_can_lose_data_says_so(void **state)
{
    static const char *const cases[][2] = {
        { "broker.forward_strategy=passthrough --vary=broker.passthrough_persist=false", "no log" },
        { "--vary=broker.ack_timing=ack_on_receive", "not durable" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run(0, TINY "--repeats 1 %s", cases[i][0]);
        point_at(0);
        check_contains(json_find_text(result, "verdict.text"), cases[i][1]);
        assert_int_equal(shell("grep -q '^# .*%s' out/best.conf && rm -r out", cases[i][1]), 0);
    }
    run(0, TINY "--repeats 1 --vary=broker.ack_timing=ack_on_persist");
    assert_int_equal(shell("test $(grep -c '^#' out/best.conf) = 1"), 0);
}

static void mistakes_cost_no_run(void **state)
{
    static const char *const cases[][2] = {
        { "", "give --vary" },
        { "--vary=broker.ack_timin=x", "broker.ack_timing" },
        { "--vary=broker.concurrent_writes=1,x", "--vary: broker.concurrent_writes" },
        { "--vary broker.concurrent_writes", "KEY=a,b,c" },
        { "--strategies --vary=broker.ack_timing=ack_on_receive", "varied twice" },
        { "--strategies --repeats 0", "1 to 100" },
        { "--max-rate --rank-by p99", "leave out --rank-by" },
        { "--strategies --output theirs", "give another --output" },
        { "--strategies --output pipe sender.input=-", "reads it many times" },
        { "--strategies --output file receiver.output=copy", "receiver.overwrite" },
    };
    assert_int_equal(mkdir("theirs", 0700), 0);
    file_write_text("theirs/results.tsv", "mine");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(errors_of(run(2, TINY "%s", cases[i][0])), cases[i][1]);
    assert_file_holds("theirs/results.tsv", "mine");
    assert_int_equal(count_matches("out") + count_matches("weir-log"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(strategies_are_ranked_and_the_winner_runs),
        process_test(points_that_cannot_run_are_explained),
        process_test(a_template_is_searched_within_its_budget),
        process_test(names_stay_text),
        process_test(an_interrupted_sweep_resumes),
        process_test(a_missed_requirement_cannot_win),
        process_test(max_rate_bisects),
        process_test(a_winner_that_can_lose_data_says_so),
        process_test(mistakes_cost_no_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
