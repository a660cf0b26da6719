/* weir run: load shapes, requirements, and the forms of its result. */
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"
#include "weir/report/progress.h"

#define SMALL "weir run pipeline.network_protocol=shm sender_to_broker.message_size=64KiB "

static json_t *result_of(struct process *weir)
{
    return json_loads(output_of(weir), 0, NULL);
}

static void a_warm_up_is_sent_but_not_measured(void **state)
{
    json_t *result = result_of(
        run(0, SMALL "sender.rate=8MiB/s --warmup 500ms --duration 2s --json - --series series"));
    uint64_t sum = 0;
    assert_in_range(number_at(result, "bytes"), MIB, 20 * MIB + 256 * KIB);
    assert_true(json_find_number(result, "warmup_seconds") >= 0.5);
    assert_in_range(number_at(result, "measured_bytes"), 1, number_at(result, "bytes") - 1);
    assert_true(number_at(result, "latency_ns.count") < number_at(result, "messages"));
    assert_true(json_array_size(json_at(result, "series")) >= 3);
    JSON_EACH(step, json_at(result, "series"))
        sum += number_at(step, "bytes_delivered");
    assert_int_equal(sum, number_at(result, "bytes"));
    assert_int_equal(
        shell("test $(awk 'NR > 1 { sum += $5 } END { print sum }' series) = %" PRIu64, sum), 0);
    json_decref(result);
    check_contains(errors_of(run(1, SMALL "pipeline.total_data_bytes=1 --warmup 1h")),
                   "shorten --warmup");
}

/* A slow host can only lower it. The simulator's test has the other bound. */
static void a_paced_run_reports_no_more_than_its_rate(void **state)
{
    json_t *result = result_of(run(
        0, "weir run pipeline.network_protocol=shm sender.rate=10MiB/s --duration 800ms --json -"));
    assert_in_range(json_find_number(result, "bytes_per_second"), 1, 10 * MIB);
    assert_true(json_find_number(result, "sender.seconds") >= 0.8);
    const json_t *stream = json_array_get(json_at(result, "streams"), 0);
    assert_true(json_find_number(stream, "bytes") <=
                10 * MIB * json_find_number(stream, "seconds"));
    json_decref(result);
    struct process *weir =
        run(0, SMALL "pipeline.total_data_bytes=64KiB sender.rate=64B/s --senders 2");
    check_contains(output_of(weir), "throughput        128 B/s");
    check_contains(output_of(weir), "64 B/s from each sender");
    check_contains(output_of(weir), "Warning: The run was over in less than half");
}

static void sizes_follow_their_distribution(void **state)
{
    static const struct {
        const char *settings;
        uint64_t mean;
    } cases[] = {
        { "sender.size_distribution=uniform", 32768 },
        { "sender.size_distribution=uniform sender.size_min=32KiB", 49152 },
        { "sender.size_distribution=lognormal", 10400 },
        { "sender.size_distribution=lognormal sender.size_median=32KiB", 33650 },
    };
    make_generated("expected", 64 * MIB);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *result =
            result_of(run(0,
                          SMALL "pipeline.total_data_bytes=64MiB receiver.output=output "
                                "receiver.overwrite=true --json - %s",
                          cases[i].settings));
        assert_in_range(64 * MIB / number_at(result, "messages"), cases[i].mean * 95 / 100,
                        cases[i].mean * 105 / 100);
        assert_same_files("output", "expected");
        json_decref(result);
    }
}

static void requirements_set_the_exit_status(void **state)
{
    run(0, SMALL "pipeline.total_data_bytes=1MiB --require=throughput>=1kB/s --require=p99.9<=1h "
                 "--require=at_risk<=0");
    struct process *weir = run(
        1, SMALL "pipeline.total_data_bytes=1MiB --require=p99<=1h --require=throughput>=1PiB/s");
    check_contains(errors_of(weir), "does not meet throughput>=1PiB/s");
    check_contains(output_of(weir), "meets             p99<=1h");
    run(1, SMALL "pipeline.total_data_bytes=0 --require=p99<=1h");
    check_contains(errors_of(run(2, SMALL "--require p99")), "in quotes");
    check_contains(errors_of(run(2, SMALL "--require p98<1s")), "use one of throughput");
}

static void what_was_not_measured_is_null(void **state)
{
    json_t *result = result_of(run(
        0, SMALL "pipeline.total_data_bytes=0 --json - --html page --tsv table --series series"));
    assert_true(json_is_null(json_at(result, "latency_ns.p999")));
    assert_true(json_is_null(json_at(result, "cpu_seconds_per_gib.total")));
    assert_true(json_is_null(json_at(result, "stages_ns.pull")));
    assert_true(json_is_null(json_at(result, "verdict.bottleneck")));
    assert_int_equal(shell("! grep -qiwE 'nan|inf' page table series"), 0);
    json_decref(result);
}

static void a_log_in_memory_is_warned_of(void **state)
{
    char folder[] = "/dev/shm/weir-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    struct process *weir = run(0, SMALL "pipeline.total_data_bytes=1MiB broker.log_dir=%s", folder);
    assert_int_equal(rmdir(folder), 0);
    check_contains(output_of(weir), "Warning: The log is on tmpfs");
}

static void a_path_that_the_strategy_does_not_name_is_warned_of(void **state)
{
    assert_int_equal(mkfifo("output", 0600), 0);
    struct process *weir =
        spawn(SMALL "pipeline.total_data_bytes=32MiB receiver.lag=catch_up receiver.output=output");
    assert_int_equal(shell("{ until " WEIR_BIN_DIR
                           "/weir log list weir-log/run-* 2>&1 | grep -q ended; do :; done; "
                           "cat >/dev/null; } <output"),
                     0);
    check_contains(output_of(finished(weir, 0)), "A receiver fell behind");
}

static void names_stay_text(void **state)
{
    make_input("+SUM(A1)<img>&\t\"x", 1000);
    run(0, SMALL "sender.input=+SUM(A1)<img>&\t\"x --html page --tsv table");
    char *page = file_read("page", NULL);
    char *table = file_read("table", NULL);
    check_contains(page, "+SUM(A1)&#60;img&#62;&#38;\t&#34;x");
    assert_null(strstr(page, "<img"));
    assert_null(strstr(page, "http"));
    check_contains(table, "\t'+SUM(A1)<img>&\\t\"x\t");
    assert_int_equal(shell("test $(awk -F '\\t' '{ print NF }' table | uniq | wc -l) = 1"), 0);
    free(page);
    free(table);
}

static void a_mochi_file_runs_and_converts(void **state)
{
    file_write_text("job.yaml", "pipeline: { total_data_bytes: 3000000, network_protocol: na+sm, "
                                "thallium: { rpc_thread_count: 2 } }\n"
                                "broker: { output_file: scratch/run.dat }\n");
    struct process *weir = run(0, "weir run job.yaml");
    check_contains(
        errors_of(weir),
        "page cache; these keys have no meaning here: pipeline.thallium.rpc_thread_count");
    check_contains(output_of(weir), "2.86 MiB in");
    assert_int_equal(count_matches("scratch") + count_matches("scratch/*"), 1);
    struct process *conf = run(0, "weir conf " WEIR_FIXTURE_DIR "/mochi.yaml");
    check_contains(output_of(conf), "total_data_bytes = \"8GiB\";");
    assert_same_files(run(0, "weir conf --all %s", conf->out)->out,
                      run(0, "weir conf --all " WEIR_FIXTURE_DIR "/mochi.yaml")->out);
}

static void a_mochi_search_template_is_refused(void **state)
{
    static const char *const settings[] = { "messages_per_batch: { _range: [1, 8] }",
                                            "message_size: { _ordinal: [4096, 65536] }",
                                            "transfer_mode: { _categorical: [rpc_inline] }" };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char text[256];
        file_write_text("job.yaml",
                        text_format(text, sizeof(text),
                                    "pipeline: { total_data_bytes: 1, network_protocol: na+sm }\n"
                                    "sender_to_broker: { %s }\n",
                                    settings[i]));
        const char *errors = errors_of(run(2, "weir run job.yaml"));
        check_contains(errors, "job.yaml:2");
        check_contains(errors, "weir sweep, with --budget");
    }
}

static void bits_are_refused_wherever_bytes_are_meant(void **state)
{
    static const char *const commands[] = {
        SMALL "--duration 1ms sender.rate=10Gib/s",
        SMALL "pipeline.total_data_bytes=8Mb",
        SMALL "--duration 1ms --require=throughput>=1Kib/s",
        SMALL "--duration 1ms --require=at_risk<=8Mb",
        "weir sweep --duration 1ms --vary=sender_to_broker.message_size=64KiB,64Kib",
        "weir fabric --size 8Mb",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        check_contains(errors_of(run(2, "%s", commands[i])), " bits");
}

static void progress_forgets_the_run_before(void **state)
{
    struct progress progress = { 0 };
    progress_describe(&progress, 0, 4 * GIB, NULL, SECOND);
    check_contains(progress_describe(&progress, 2 * GIB, 4 * GIB, NULL, 2 * SECOND),
                   "(50%), 2 GiB/s");
    assert_string_equal(progress_describe(&progress, 0, 0, NULL, 3 * SECOND), "");
    assert_null(strstr(progress_describe(&progress, MIB, 4 * GIB, NULL, 4 * SECOND), "/s"));
    check_contains(progress_describe(&progress, 3 * MIB, 4 * GIB, "input", 5 * SECOND),
                   "2 MiB/s, stalled: input");
    check_contains(progress_describe(&progress, 4 * GIB - 1, 4 * GIB, NULL, 6 * SECOND), "(99%)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_warm_up_is_sent_but_not_measured),
        process_test(a_paced_run_reports_no_more_than_its_rate),
        process_test(sizes_follow_their_distribution),
        process_test(requirements_set_the_exit_status),
        process_test(what_was_not_measured_is_null),
        process_test(a_log_in_memory_is_warned_of),
        process_test(a_path_that_the_strategy_does_not_name_is_warned_of),
        process_test(names_stay_text),
        process_test(a_mochi_file_runs_and_converts),
        process_test(a_mochi_search_template_is_refused),
        process_test(bits_are_refused_wherever_bytes_are_meant),
        cmocka_unit_test(progress_forgets_the_run_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
