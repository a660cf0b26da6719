/* These tests give weir compare real and invented results, and check what a result records. */
#include <math.h>

#include "base/moment.h"
#include "support/process.h"

#define SMALL                                                       \
    "pipeline.network_protocol=shm pipeline.total_data_bytes=1MiB " \
    "sender_to_broker.message_size=16KiB "
#define OLD WEIR_FIXTURE_DIR "/results-0.1.0/"
#define GATE " --max-regression 5%%"

/* Adds runs whose throughput and p99 lie 1% apart, starting at these. */
static void invent(const char *path, unsigned count, double throughput, double p99)
{
    FILE *file = fopen(path, "ae");
    for (unsigned i = 0; i < count; i++)
        fprintf(file,
                "{\"schema\": 1, \"ok\": true,\n\"bytes_per_second\": %f, \"latency_ns\": "
                "{\"p99\": %f}}\n",
                throughput * (1 + i / 100.0), p99 * (1 + i / 100.0));
    assert_int_equal(fclose(file), 0);
}

static json_t *parse(struct process *weir)
{
    return json_loads(output_of(weir), 0, NULL);
}

static void only_a_real_regression_beyond_the_limit_fails(void **state)
{
    static const struct {
        double throughput;
        double p99;
        int status;
        const char *outcome;
    } cases[] = {
        { 1000, 1000, 0, "noise" }, { 995, 1005, 0, "noise" }, { 1200, 800, 0, "better" },
        { 960, 1000, 0, "worse" },  { 930, 1000, 1, "worse" }, { 1200, 1070, 1, "worse" },
    };
    invent("a", 5, 1000, 1000);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        file_write_text("b", "");
        invent("b", 5, cases[i].throughput, cases[i].p99);
        json_t *result = parse(run(cases[i].status, "weir compare a b --json" GATE));
        const json_t *first = json_array_get(json_at(result, "figures"), 0);
        assert_string_equal(json_find_text(result, "verdict.outcome"), cases[i].outcome);
        assert_true(fabs(json_find_number(first, "change") - (cases[i].throughput / 1000 - 1)) <
                    1e-6);
        json_decref(result);
        run(0, "weir compare a b");
    }
    check_contains(output_of(run(1, "weir compare a b" GATE)), "REGRESSED");
    check_contains(output_of(run(0, "weir compare a b --figure throughput" GATE)), "ruled out");
}

static void a_large_change_within_larger_noise_is_not_claimed(void **state)
{
    invent("a", 3, 1000, 1000);
    invent("b", 2, 1000, 1000);
    invent("b", 1, 300, 1000);
    const char *said = output_of(run(0, "weir compare a b" GATE));
    check_contains(said, "No difference stands out");
    check_contains(said, "leaves room");
}

/* Alone, this change would count. */
static void more_figures_need_more_evidence(void **state)
{
    invent("a", 5, 1000, 1000);
    invent("b", 5, 975, 1000);
    check_contains(output_of(run(0, "weir compare a b --figure throughput")), "B is worse");
    check_contains(output_of(run(0, "weir compare a b")), "No difference");
}

static void too_few_runs_cannot_tell(void **state)
{
    invent("a", 5, 1000, 1000);
    for (unsigned copies = 0; copies < 3; copies++) {
        invent("b", 2, 10, 1000);
        check_contains(output_of(run(0, "weir compare a b")), "cannot tell");
        run(3, "weir compare a b" GATE);
    }
    check_contains(output_of(run(0, "weir compare a b")), "more than once");
    check_contains(output_of(run(3, "weir compare a a --figure cpu" GATE)), "not measured");
    invent("c", 4, 1000, 1000);
    invent("c", 1, 1000, 0);
    run(3, "weir compare a c" GATE);
}

static void files_may_come_from_any_editor(void **state)
{
    static const char *const forms[] = {
        "sed 's/$/\\r/' b",
        "sed 's/^{/\\xef\\xbb\\xbf{/' b",
        "tr -d '\\n' <b",
        "echo [; sed '$!s/}$/},/' b; echo ]",
    };
    invent("a", 3, 1000, 1000);
    invent("b", 3, 800, 1000);
    struct process *plain = run(0, "weir compare a b");
    assert_int_equal(shell("mkdir odd && cp a odd"), 0);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        assert_int_equal(shell("{ %s; } >odd/b && cd odd && " WEIR_BIN_DIR
                               "/weir compare a b >../said",
                               forms[i]),
                         0);
        assert_same_files("said", plain->out);
    }
}

static void a_bad_file_is_named_with_its_fault(void **state)
{
    static const char *const cases[][2] = {
        { "true", "it is empty" },
        { "head -c -9 a", "bad:6: it is cut short" },
        { "cat a; echo Parameters; cat a", "bad:7: it is not the JSON" },
        { "iconv -t UTF-16 a", "save it as UTF-8" },
        { "head -c 9999 /dev/zero", "not the JSON" },
        { "yes [ | head -n 99999", "not the JSON" },
        { "echo '{\"schema\": 1, \"ok\": true, \"links\": []}'", "not from weir run" },
        { "sed 's/: 1,/: 2,/' a", "newer Weir" },
        { "sed 's/: 1020.000000,/: \"1020\",/' a", "bad:5: its bytes_per_second is not a number" },
        { "sed 's/: 1020.000000,/: -1,/' a", "is not a number" },
        { "sed 's/: 1020.000000,/: 1e300,/' a", "is not a number" },
        { "cat " OLD "sweep.json", "two of a kind" },
        { "cat a " OLD "sweep.json", "another kind of result" },
        { WEIR_BIN_DIR "/weir run -s sender.input=absent --json - 2>/dev/null; true",
          "that run failed" },
    };
    invent("a", 3, 1000, 1000);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(shell("{ %s; } >bad", cases[i][0]), 0);
        check_contains(errors_of(run(2, "weir compare a bad")), cases[i][1]);
    }
    check_contains(errors_of(run(2, "weir compare a absent")), "cannot read absent");
    check_contains(errors_of(run(2, "weir compare a")), "give the two results");
    check_contains(errors_of(run(2, "weir compare a a a")), "give two files");
    check_contains(errors_of(run(2, "weir compare a a --max-regression 0.05")), "percentage");
    check_contains(errors_of(run(2, "weir compare a a --figure speed")), "use one of");
}

static void what_differs_between_real_runs_is_named(void **state)
{
    run(0, "weir run " SMALL "--json a");
    run(0, "weir run " SMALL "--json b broker.concurrent_writes=3");
    json_t *result = parse(run(0, "weir compare a b --json"));
    json_t *expected =
        json_pack("[{ss ss ss}]", "name", "broker.concurrent_writes", "a", "8", "b", "3");
    assert_true(json_equal(json_at(result, "differences"), expected));
    json_decref(expected);
    json_decref(result);
    const char *said = output_of(run(0, "weir compare " OLD "run.json a"));
    check_contains(said, "build: 0.1.0 > " WEIR_VERSION " (");
    check_contains(said, "pipeline.total_data_bytes: 16MiB > 1MiB");
    assert_int_equal(shell("cat a b >both"), 0);
    check_contains(output_of(run(0, "weir compare a both")), "not true repeats");
}

static void sweeps_are_compared_point_by_point(void **state)
{
    run(0, "weir sweep " SMALL
           "--vary=sender_to_broker.message_size=4KiB,64KiB --repeats 4 --output new");
    json_t *result = parse(run(0, "weir compare " OLD "sweep.json new --json"));
    assert_int_equal(json_array_size(json_at(result, "figures")), 4);
    JSON_EACH(figure, json_at(result, "figures")) {
        assert_string_equal(json_find_text(figure, "point"), "sender_to_broker.message_size=64KiB");
        assert_int_equal(number_at(figure, "a.runs"), 3);
        assert_int_equal(number_at(figure, "b.runs"), 4);
    }
    json_decref(result);
    check_contains(output_of(run(0, "weir compare " OLD "sweep.json new")), "1 point is only in B");

    json_t *sweep = json_load_file("new/results.json", 0, NULL);
    json_merge(json_array_get(json_at(sweep, "points"), 0),
               json_pack("{ss ss si}", "status", "failed", "reason", "it broke", "runs", 0));
    assert_int_equal(json_dump_file(sweep, "broken", 0), 0);
    json_decref(sweep);
    check_contains(output_of(run(1, "weir compare new broken" GATE)), "FAILED");
    run(3, "weir compare broken new" GATE);
    run(0, "weir compare new new" GATE);
}

static void check_provenance(const char *json, const char *page, const char *words)
{
    json_t *result = json_load_file(json, 0, NULL);
    char *html = file_read(page, NULL);
    struct moment date;
    struct error err;
    check_ok(moment_parse(json_find_text(result, "date"), &date, &err), &err);
    check_contains(json_find_text(result, "command"), words);
    assert_string_equal(json_find_text(result, "build.version"), WEIR_VERSION);
    assert_true(json_is_string(json_at(result, "build.type")));
    check_contains(html, json_string_value(json_at(result, "date")));
    check_contains(html, json_string_value(json_at(result, "build.compiler")));
    assert_null(strstr(html, "<img"));
    free(html);
    json_decref(result);
}

static void every_result_says_where_it_came_from(void **state)
{
    run(0, "weir run " SMALL "--json it's<img> --html page\xff");
    check_provenance("it's<img>", "page\xff", " --json 'it'\\''s<img>' --html $'page\\377'");
    run(2, "weir run sender.input=absent --json failed --html page");
    check_provenance("failed", "page", "weir run -s sender.input=absent");
    run(0, "weir sweep " SMALL "--vary=broker.concurrent_writes=1 --repeats 1 --output out");
    check_provenance("out/results.json", "out/report.html", " --repeats 1 --output out");
    run(0, "weir dataset create tree --total-files 1 --export-manifest list");
    assert_int_equal(shell("grep -q '^# Made on 2.* dataset create tree --total-files 1' list"), 0);
}

static void a_password_in_a_url_is_not_recorded(void **state)
{
    assert_int_equal(
        shell("mkdir -p 'x:/me:hunter@2@host' 'x:/host?p=hunter2' 'x:/host?p=hunter@2'"), 0);
    run(0, "weir run " SMALL "--json=x://me:hunter@2@host/json --html=x://host?p=hunter2/page "
           "--tsv=x://host?p=hunter@2/table");
    assert_int_equal(
        shell("grep -qF \"x://***@host/json' '--html=x://host?***' '--tsv=x://***'\" x:/*/json"),
        0);
    assert_int_equal(shell("grep -q hunter x:/*/json x:/*/page x:/*/table; test $? = 1"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(only_a_real_regression_beyond_the_limit_fails),
        process_test(a_large_change_within_larger_noise_is_not_claimed),
        process_test(more_figures_need_more_evidence),
        process_test(too_few_runs_cannot_tell),
        process_test(files_may_come_from_any_editor),
        process_test(a_bad_file_is_named_with_its_fault),
        process_test(what_differs_between_real_runs_is_named),
        process_test(sweeps_are_compared_point_by_point),
        process_test(every_result_says_where_it_came_from),
        process_test(a_password_in_a_url_is_not_recorded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
