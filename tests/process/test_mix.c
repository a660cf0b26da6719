/* Weighted mixes of operations, on one host. */
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>

#include "support/cluster.h"

#define USUAL "workload.mix=put:30,get:40,list:5,stat:20,delete:5 "
#define ENDLESS "--json result --duration 1000s workload.concurrency=2 "

static const char *on_the_broker(void)
{
    static char settings[256];
    return text_format(settings, sizeof(settings),
                       "pipeline.network_protocol=%s pipeline.peer_timeout=60s", test_scheme);
}

static void expect_usual_counts(const char *target)
{
    static const struct {
        const char *name;
        uint64_t count;
        uint64_t bytes;
    } expected[] = { { "put", 12, 12 * 70001UL },
                     { "get", 16, 16 * 70001UL },
                     { "list", 2, 0 },
                     { "stat", 8, 0 },
                     { "delete", 2, 0 } };
    run(0,
        "weir run --json result " USUAL "workload.operations=40 workload.prepare=6 "
        "workload.concurrency=4 workload.object_size=70001 %s",
        target);
    json_t *result = load_json("result");
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        json_t *operation = json_at(json_at(result, "operations"), expected[i].name);
        assert_int_equal(number_at(operation, "count"), expected[i].count);
        assert_int_equal(number_at(operation, "latency_ns.count"), expected[i].count);
        assert_int_equal(number_at(operation, "bytes"), expected[i].bytes);
        assert_int_equal(number_at(operation, "errors"), 0);
    }
    assert_int_equal(number_at(result, "prepared"), 6);
    json_decref(result);
}

static void counts_match_the_weights_on_the_broker(void **state)
{
    expect_usual_counts(on_the_broker());
    json_t *result = load_json("result");
    assert_string_equal(json_find_text(result, "transport"), test_scheme);
    json_decref(result);
    /* Those were pulled, and these go inline. */
    run(0, "weir run workload.mix=put:1,get:1 workload.operations=4 workload.prepare=1 %s",
        on_the_broker());
    assert_int_equal(count_matches("weir-log/*"), 0);
}

static void counts_match_the_weights_in_a_folder(void **state)
{
    expect_usual_counts("workload.target=direct://deep/down");
    assert_int_equal(count_matches("deep") + count_matches("weir-log"), 0);
    expect_usual_counts("workload.target=file://kept --keep");
    assert_int_equal(count_matches("kept/mix-*/mix-*"), 6 + 12 - 2);
}

static void counts_match_the_weights_with_replicas(void **state)
{
    expect_usual_counts("cluster.replicas=2");
}

static void no_operation_loses_its_object_to_a_delete(void **state)
{
    const char *const targets[] = { on_the_broker(), "workload.target=file://." };
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        struct process *weir =
            run(0,
                "weir run --json result workload.mix=get:1,stat:1,delete:2 workload.prepare=1 "
                "workload.operations=80 workload.concurrency=8 %s",
                targets[i]);
        json_t *result = load_json("result");
        assert_int_equal(number_at(result, "operations.delete.count"), 40);
        assert_int_equal(number_at(result, "operations.put.count"), 0);
        assert_true(number_at(result, "refills") >= 39);
        check_contains(output_of(weir), "found no free object");
        json_decref(result);
    }
}

static void objects_of_any_size_are_whole(void **state)
{
    const char *const targets[] = { on_the_broker(), "workload.target=direct://." };
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        run(0,
            "weir run --json result workload.prepare=1:tiny:1,1:large:5242881 "
            "workload.mix=get:1:tiny,get:1:large,put:2:varied:uniform:1:9000 "
            "workload.operations=8 workload.concurrency=2 %s",
            targets[i]);
        json_t *result = load_json("result");
        assert_int_equal(number_at(result, "operations.get.bytes"), 2 * (1 + 5242881));
        assert_in_range(number_at(result, "operations.put.bytes"), 4, 4 * 9000);
        json_decref(result);
    }
}

/* The second object is begun only once the first is whole, since one thread prepares them. */
static void expect_corruption_to_fail(const char *target, const char *second, const char *first,
                                      const char *cause)
{
    glob_t found;
    struct process *weir = spawn("weir run " ENDLESS "workload.mix=get:1 workload.prepare=2 "
                                 "workload.concurrency=1 %s",
                                 target);
    await_matches(second, 1);
    assert_int_equal(glob(first, 0, NULL, &found), 0);
    file_flip_bit(found.gl_pathv[0], 30000);
    globfree(&found);
    expect_exit(weir, 1);
    check_contains(errors_of(weir), "the get of mix-");
    check_contains(errors_of(weir), cause);
    json_t *result = load_json("result");
    assert_true(json_is_false(json_at(result, "ok")));
    assert_int_equal(number_at(result, "operations.get.errors"), 1);
    assert_null(json_find(result, "operations_per_second"));
    json_decref(result);
    assert_int_equal(count_matches(first), 0);
}

static void a_corrupted_object_fails_the_run(void **state)
{
    expect_corruption_to_fail("workload.target=file://.", "mix-*/*-0-1", "mix-*/*-0-0", "corrupt");
    expect_corruption_to_fail(on_the_broker(), "weir-log/*/*-0-1", "weir-log/*/*-0-0/*.segment",
                              "damaged");
}

static void the_run_removes_only_what_it_made(void **state)
{
    file_plant("data/mix-000000000000-0/mix-000000000000-0-0", "another run's");
    struct process *weir = spawn("weir run " ENDLESS "workload.mix=put:1,delete:1,list:1 "
                                 "workload.target=file://data");
    await_matches("data/mix-*", 2);
    assert_int_equal(shell("for folder in data/mix-*; do echo mine >$folder/stranger; done"), 0);
    end_process(weir, SIGINT);
    assert_int_equal(count_matches("data/*/stranger"), 2);
    assert_int_equal(count_matches("data/*/mix-*"), 1);
    assert_file_holds("data/mix-000000000000-0/mix-000000000000-0-0", "another run's");
}

static void every_report_has_the_operations(void **state)
{
    file_write_text("mix.yaml", "target: s3://bucket/\nduration: 100ms\nconcurrency: 2\nworkload:\n"
                                "- {op: put, path: a/, weight: 1, object_size: 1000}\n"
                                "- {op: stat, path: a/*, weight: 1}\n");
    check_contains(errors_of(run(2, "weir run mix.yaml")), "cannot run on s3://");
    struct process *weir = run(
        1, "weir run mix.yaml workload.target=file://. workload.operations=10 --duration 1000s "
           "--warmup 20ms --tsv row --html page --series series --json result sender.rate=1MiB/s "
           "--require=ops>0 --require=put.p99<1000s --require=stat.max<=0s --require=get.p50<1s");
    check_contains(errors_of(weir), "does not meet stat.max<=0s");
    check_contains(errors_of(weir), "get.p50<1s: it measured no such figure");
    assert_null(strstr(errors_of(weir), "ops>0"));
    assert_null(strstr(errors_of(weir), "put.p99"));
    check_contains(output_of(weir), "no effect on a mix: sender.rate");
    assert_int_equal(
        shell(
            "grep -q '<h2>Operations' page && grep -q '>stat<' page && test $(wc -l <series) -gt 1 "
            "&& test $(awk -F'\\t' 'NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i } "
            "NR == 2 { print $at[\"put_bytes\"] }' row) = 5000"),
        0);
    run(0, "weir run mix.yaml workload.target=file://. --json timed");
    json_t *timed = load_json("timed");
    assert_true(json_find_number(timed, "seconds") >= 0.1);
    json_decref(timed);
}

static void a_sweep_ranks_targets_by_operations(void **state)
{
    struct process *weir = run(
        0,
        "weir sweep --output out --repeats 1 --vary=workload.target=broker,file://.,az://x " USUAL
        "workload.operations=20 workload.prepare=4 workload.concurrency=2");
    check_contains(output_of(weir), "cannot run on az://");
    json_t *result = load_json("out/results.json");
    json_t *points = json_at(result, "points");
    const char *figure = "figures.operations_per_second.median";
    assert_string_equal(json_find_text(result, "ranked_by"), "ops");
    assert_true(json_find_number(json_array_get(points, 0), figure) >=
                json_find_number(json_array_get(points, 1), figure));
    assert_true(json_find_number(json_array_get(points, 1), "figures.get_p99_ns.median") > 0);
    json_decref(result);
    run(0, "weir run out/best.conf");
}

static void what_a_mix_cannot_do_is_refused(void **state)
{
    static const char *const cases[][2] = {
        { "workload.concurrency=3", "set workload.mix too" },
        { USUAL "workload.target=/tmp", "file:///FOLDER" },
        { USUAL "workload.target=file:///dev/null/x", "cannot make the folder" },
        { USUAL "workload.duration=forever", "would never end" },
        { USUAL "broker.forward_strategy=passthrough", "from the log" },
        { USUAL "broker.retention.age=1s", "until it deletes it" },
        { USUAL "--senders 2", "set workload.concurrency" },
        { USUAL "--brokers 2", "give at most 1" },
        { USUAL "--require=ops>=fast", "such as 500/s" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(errors_of(run(2, "weir run %s", cases[i][0])), cases[i][1]);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(counts_match_the_weights_on_the_broker),
        process_test(counts_match_the_weights_in_a_folder),
        process_test(counts_match_the_weights_with_replicas),
        process_test(no_operation_loses_its_object_to_a_delete),
        process_test(objects_of_any_size_are_whole),
        process_test(a_corrupted_object_fails_the_run),
        process_test(the_run_removes_only_what_it_made),
        process_test(every_report_has_the_operations),
        process_test(a_sweep_ranks_targets_by_operations),
        process_test(what_a_mix_cannot_do_is_refused),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
