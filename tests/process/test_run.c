/* weir run: its report, its log, and what it does when a daemon fails. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/process.h"

static void the_result_has_the_figures(void **state)
{
    static const char *const ladder[] = { "min", "p50", "p95", "p99", "max" };
    struct process *weir =
        run(0, "weir run pipeline.total_data_bytes=50000001 --json result.json "
               "broker.forward_strategy=reload_from_file broker_to_receiver.messages_per_batch=1");
    json_t *result = json_load_file("result.json", 0, NULL);
    assert_int_equal(number_at(result, "schema"), 1);
    assert_true(json_is_true(json_at(result, "ok")));
    assert_int_equal(number_at(result, "bytes"), 50000001);
    assert_int_equal(number_at(result, "messages"), 48);
    assert_int_equal(number_at(result, "checksum_errors"), 0);
    assert_int_equal(number_at(result, "sender.batches"), 12);
    assert_int_equal(number_at(result, "sender.ack_latency_ns.count"), 12);
    assert_int_equal(number_at(result, "broker.bytes_durable"), 50000001);
    assert_int_equal(number_at(result, "broker.bytes_reloaded"), 50000001);
    assert_int_equal(number_at(result, "receiver.batches"), 48);
    assert_int_equal(number_at(result, "config.sender_to_broker.message_size"), MIB);
    assert_string_equal(json_string_value(json_at(result, "config.receiver.lag")), "block");
    json_t *latency = json_at(result, "sender.ack_latency_ns");
    for (size_t i = 1; i < COUNT_OF(ladder); i++)
        assert_in_range(number_at(latency, ladder[i - 1]), 1, number_at(latency, ladder[i]));
    double seconds = json_real_value(json_at(result, "seconds"));
    assert_true(seconds * SECOND >= (double)number_at(latency, "max") / 2);
    assert_in_range((uint64_t)(seconds * json_real_value(json_at(result, "bytes_per_second"))),
                    50000000, 50000002);
    json_decref(result);

    check_contains(errors_of(weir), "so the run uses");
    check_contains(output_of(weir), "12 sent, 48 received");
    assert_int_equal(
        count_matches("weir-log/*") + count_matches("*.counters") + count_matches("*.sock"), 0);
}

#ifndef WEIR_SANITIZED /* whose own memory would be counted */
static void resident_memory_stays_near_the_pools(void **state)
{
    static const char *const roles[] = { "sender", "broker", "receiver" };
    /* On shm the sender has a reserve, and the others map its pool. */
    static const uint64_t pools_mib[][3] = { { 96, 70, 32 }, { 32, 70, 32 } };
    static const uint64_t mapped_mib[][3] = { { 0, 96, 96 }, { 0, 0, 0 } };
    for (unsigned uses_tcp = 0; uses_tcp < 2; uses_tcp++) {
        struct process *weir = run(
            0, "weir run --json - pipeline.total_data_bytes=400MiB pipeline.network_protocol=%s",
            uses_tcp ? "tcp" : "shm");
        json_t *result = json_loads(output_of(weir), 0, NULL);
        for (size_t i = 0; i < COUNT_OF(roles); i++) {
            json_t *role = json_at(result, roles[i]);
            assert_int_equal(number_at(role, "pool_bytes") / MIB, pools_mib[uses_tcp][i]);
            assert_in_range(number_at(role, "resident_peak_bytes"), 4 * MIB,
                            (pools_mib[uses_tcp][i] + mapped_mib[uses_tcp][i] + 32) * MIB);
        }
        json_decref(result);
    }
}
#endif

static void the_generator_makes_the_same_bytes_when_nothing_sums_them(void **state)
{
    run(0, "weir run pipeline.network_protocol=tcp pipeline.total_data_bytes=7000001 "
           "pipeline.verify_checksums=false "
           "broker.forward_strategy=passthrough broker.passthrough_persist=false "
           "receiver.output=output "
           "sender_to_broker.message_size=300001 sender_to_broker.max_concurrent_batches=2");
    make_generated("expected", 7000001);
    assert_same_files("output", "expected");
}

static void keep_keeps_only_its_own_log(void **state)
{
    assert_int_equal(mkdir("logs", 0700), 0);
    file_write_text("logs/other", "not the run's");
    make_input("input", 100001);
    run(0, "weir run broker.log_dir=logs sender.input=input");
    struct process *weir = run(0, "weir run --keep broker.log_dir=logs sender.input=- <input "
                                  "receiver.output=- --json result");
    assert_same_files(weir->out, "input");
    check_contains(errors_of(weir), "log kept in");
    assert_int_equal(count_matches("logs/*"), 2);
    json_t *result = json_load_file("result", 0, NULL);
    assert_same_files(
        run(0, "weir log cat %s default", json_string_value(json_at(result, "log_dir")))->out,
        "input");
    json_decref(result);
}

static void fill_standard_output(void)
{
    dup2(open("/dev/full", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
}

static void the_report_and_the_data_keep_out_of_each_others_way(void **state)
{
    make_input("input", 100001);
    make_input("original", 100001);
    check_contains(errors_of(run(2, "weir run sender.input=input --json ./input")),
                   "give another file");
    check_contains(errors_of(run(2, "weir run receiver.output=new --json new")),
                   "give another file");
    check_contains(errors_of(run(2, "weir run receiver.output=- --json -")), "give another file");
    assert_same_files("input", "original");
    assert_same_files(run(0, "weir run sender.input=input receiver.output=/dev/stdout")->out,
                      "input");
    before_next_exec = fill_standard_output;
    check_contains(errors_of(run(1, "weir run sender.input=input")), "cannot write the report");
}

static void an_output_that_fails_is_reported(void **state)
{
    static const char *const commands[] = { "doctor", "doctor --json", "conf --all" };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        before_next_exec = fill_standard_output;
        check_contains(errors_of(run(1, "weir %s", commands[i])), "cannot write standard output");
    }
}

static void every_help_has_the_same_parts(void **state)
{
    static const char *const commands[] = { "weir",        "weir run",    "weir sweep",
                                            "weir fabric", "weir agent",  "weir dataset",
                                            "weir conf",   "weir doctor", "weir stream",
                                            "weir log",    "weir keygen", "rdma-stat" };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        char start[32];
        const char *help = output_of(run(0, "%s --help", commands[i]));
        const char *example = strstr(help, "\n\nExample:\n  ");
        assert_ptr_equal(strstr(help, text_format(start, sizeof(start), "Usage: %s ", commands[i])),
                         help);
        assert_non_null(example);
        check_contains(example, commands[i]);
        check_contains(example, "\n\nExit status: 0 ");
    }
}

static void files_and_settings_count_in_their_order(void **state)
{
    file_write_text("-file", "pipeline = { stream = \"filed\"; };");
    check_contains(output_of(run(0, "weir conf ./-file pipeline.stream=typed")), "typed");
    check_contains(output_of(run(0, "weir conf pipeline.stream=typed -- -file")), "filed");
}

static void each_profile_runs(void **state)
{
    static const char *const profiles[] = { "default", "high_throughput", "strong_consistency",
                                            "passthrough" };
    for (size_t i = 0; i < COUNT_OF(profiles); i++)
        check_contains(
            output_of(run(0,
                          "weir run " WEIR_CONF_DIR "/%s.conf pipeline.network_protocol=shm "
                          "pipeline.total_data_bytes=150MB",
                          profiles[i])),
            "143 MiB in");
}

static void a_log_that_cannot_fit_is_refused(void **state)
{
    check_contains(errors_of(run(2, "weir run pipeline.total_data_bytes=900PiB")),
                   "free; send less");
}

static pid_t pid_of(const char *program)
{
    char pattern[64];
    glob_t found = { 0 };
    struct stats_view view;
    struct error err;
    assert_int_equal(
        glob(text_format(pattern, sizeof(pattern), "run-*-%s.counters", program), 0, NULL, &found),
        0);
    check_ok(stats_view_open(&view, found.gl_pathv[0], &err), &err);
    pid_t pid = (pid_t)view.file->pid;
    stats_view_close(&view);
    globfree(&found);
    return pid;
}

static void a_failure_is_shown_and_leaves_nothing_behind(void **state)
{
    static const struct {
        const char *program;
        int signal;
        const char *news;
    } cases[] = {
        { "srcd", SIGKILL, "srcd was killed by SIGKILL" },
        { "brokerd", SIGKILL, "brokerd was killed by SIGKILL" },
        { "sinkd", SIGTERM, "sinkd failed: stream default: the receiver was stopped" },
        { "sinkd", SIGSTOP, "sinkd has not run for" },
        { "brokerd", SIGSTOP, "brokerd has not run for" },
        { NULL, SIGINT, "interrupted" },
    };
    assert_int_equal(mkfifo("input", 0600) | mkfifo("output", 0600), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char byte = 0;
        struct process *weir =
            spawn("weir run sender.input=input receiver.output=output --json result "
                  "pipeline.network_protocol=tcp pipeline.peer_timeout=2s");
        int output = open("output", O_RDONLY | O_CLOEXEC);
        int input = open("input", O_WRONLY | O_CLOEXEC);
        assert_int_equal(write(input, "x", 1) + read(output, &byte, 1), 2);
        const pid_t pids[] = { pid_of("srcd"), pid_of("brokerd"), pid_of("sinkd") };
        kill(cases[i].program != NULL ? pid_of(cases[i].program) : weir->pid, cases[i].signal);
        check_contains(errors_of(finished(weir, 1)), cases[i].news);
        close(input);
        close(output);

        for (size_t k = 0; k < COUNT_OF(pids); k++)
            assert_int_equal(kill(pids[k], 0), -1);
        assert_int_equal(count_matches("weir-log/*"), 0);
        assert_string_equal(output_of(weir), "");
        json_t *result = json_load_file("result", 0, NULL);
        assert_true(json_is_false(json_at(result, "ok")));
        assert_null(json_object_get(result, "bytes_per_second"));
        json_decref(result);
    }
}

static void a_death_is_blamed_though_its_victim_exits_first(void **state)
{
    char sender[32];
    char byte = 0;
    assert_int_equal(mkfifo("input", 0600) | mkfifo("output", 0600), 0);
    struct process *weir =
        spawn("weir run sender.input=input receiver.output=output pipeline.network_protocol=tcp");
    int output = open("output", O_RDONLY | O_CLOEXEC);
    int input = open("input", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(input, "x", 1) + read(output, &byte, 1), 2);
    text_format(sender, sizeof(sender), "/proc/%d", pid_of("srcd"));
    pid_t broker = pid_of("brokerd");

    /* Until its tracer has waited for it, its parent cannot. */
    assert_int_equal(ptrace(PTRACE_SEIZE, broker, NULL, NULL), 0);
    kill(broker, SIGKILL);
    await_matches(sender, 0);
    assert_int_equal(waitpid(broker, NULL, 0), broker);
    check_contains(errors_of(finished(weir, 1)), "brokerd was killed by SIGKILL");
    close(input);
    close(output);
}

static void limit_file_size(void)
{
    const struct rlimit limit = { sizeof(struct stats_file), sizeof(struct stats_file) };
    _Static_assert(sizeof(struct stats_file) < 256 * MIB, "a segment must be larger");
    setrlimit(RLIMIT_FSIZE, &limit);
}

static void a_disk_that_fails_is_the_error_shown(void **state)
{
    before_next_exec = limit_file_size;
    struct process *weir =
        run(1, "weir run pipeline.network_protocol=tcp pipeline.total_data_bytes=500MB");
    check_contains(errors_of(weir), "brokerd: error: stream default: cannot reserve");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(the_result_has_the_figures),
#ifndef WEIR_SANITIZED
        process_test(resident_memory_stays_near_the_pools),
#endif
        process_test(the_generator_makes_the_same_bytes_when_nothing_sums_them),
        process_test(keep_keeps_only_its_own_log),
        process_test(the_report_and_the_data_keep_out_of_each_others_way),
        process_test(an_output_that_fails_is_reported),
        process_test(every_help_has_the_same_parts),
        process_test(files_and_settings_count_in_their_order),
        process_test(each_profile_runs),
        process_test(a_log_that_cannot_fit_is_refused),
        process_test(a_failure_is_shown_and_leaves_nothing_behind),
        process_test(a_death_is_blamed_though_its_victim_exits_first),
        process_test(a_disk_that_fails_is_the_error_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
