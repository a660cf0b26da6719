#include "weir/run/run.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"
#include "stats/stats.h"
#include "weir/run/internal.h"

#define STARTING_POLL_MS 1
#define RUNNING_POLL_MS 100

static const char *const programs[] = { "brokerd", "sinkd", "srcd" };

static volatile sig_atomic_t is_interrupted;

static void on_signal(int number)
{
    is_interrupted = true;
}

void run_catch_signals(void)
{
    const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

bool run_is_interrupted(void)
{
    return is_interrupted;
}

static json_t *field(const struct run *run, const char *program, const char *key)
{
    return json_object_get(json_object_get(run->record.daemons, program), key);
}

static const char *stall_of(const struct run *run, const char *program)
{
    const char *stall = json_string_value(json_object_get(field(run, program, "stats"), "stall"));
    return stall != NULL ? stall : stall_defs[STALL_NONE].name;
}

static bool has_exited(const struct run *run, const char *program)
{
    return json_is_false(field(run, program, "running"));
}

static bool has_failed(const struct run *run, const char *program)
{
    return has_exited(run, program) &&
           (json_integer_value(field(run, program, "exit_status")) != 0 ||
            strcmp(program, "brokerd") == 0);
}

/* Repeats a daemon's lines; with `label`, only those that have it. */
static void show_messages(const struct run *run, const char *program, const char *label)
{
    const char *text = json_string_value(field(run, program, "messages"));
    for (size_t length = 0; text != NULL && *text != '\0';
         text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (label == NULL || memmem(text, length, label, strlen(label)) != NULL)
            fprintf(stderr, "%.*s\n", (int)length, text);
    }
}

static int explain_exit(struct run *run, const char *program)
{
    int signal = (int)json_integer_value(field(run, program, "signal"));
    int status = (int)json_integer_value(field(run, program, "exit_status"));
    const char *messages = json_string_value(field(run, program, "messages"));
    const char *cause = messages == NULL ? NULL : strstr(messages, ": error: ");
    if (signal != 0 || cause == NULL)
        show_messages(run, program, NULL);
    if (signal != 0)
        return error_set(&run->error, -EINTR, "%s was killed by SIG%s", program,
                         sigabbrev_np(signal));
    run->is_usage_error = status == EXIT_USAGE;
    if (cause == NULL)
        return error_set(&run->error, -EIO, "%s exited early, with status %d", program, status);
    cause += strlen(": error: ");
    return error_set(&run->error, -EIO, "%s failed: %.*s", program, (int)strcspn(cause, "\n"),
                     cause);
}

/* One daemon's end brings down the others, so the likeliest first cause is looked for first. */
static int check_daemons(struct run *run)
{
    if (is_interrupted)
        return error_set(&run->error, -EINTR, "interrupted");
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        uint64_t silence_ns = (uint64_t)json_integer_value(field(run, programs[i], "silence_ns"));
        if (json_integer_value(field(run, programs[i], "signal")) != 0)
            return explain_exit(run, programs[i]);
        if (silence_ns > run->conf->pipeline.peer_timeout_ns + 2 * STATS_HEARTBEAT_NS)
            return error_set(&run->error, -ETIMEDOUT, "%s has not run for %s", programs[i],
                             format_duration(silence_ns).text);
    }
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        if (has_failed(run, programs[i]))
            return explain_exit(run, programs[i]);
    if (strcmp(stall_of(run, "brokerd"), stall_defs[STALL_DISK_FULL].name) == 0)
        return error_set(&run->error, -ENOSPC,
                         "the log's disk is full; send less, set broker.retention.bytes, or "
                         "choose another broker.log_dir");
    return 0;
}

static int poll_daemons(struct run *run, uint64_t wait_ms, bool is_full)
{
    return run_ask(
        run, json_pack("{ss so sb}", "op", "poll", "wait_ms", json_count(wait_ms), "full", is_full),
        &run->record.daemons);
}

static int await(struct run *run, bool (*is_reached)(const struct run *run))
{
    do {
        if (poll_daemons(run, STARTING_POLL_MS, false) < 0 || check_daemons(run) < 0)
            return error_code(&run->error);
    } while (!is_reached(run));
    return 0;
}

static int start(struct run *run, const char *program)
{
    return run_ask(
        run,
        json_pack("{ss ss so}", "op", "start", "program", program, "settings", run_settings(run)),
        NULL);
}

static bool broker_is_ready(const struct run *run)
{
    return json_is_true(field(run, "brokerd", "ready"));
}

static bool receiver_is_attached(const struct run *run)
{
    return daemon_counter(run->record.daemons, "sinkd", "links") > 0;
}

static void note_progress(struct run *run)
{
    const json_t *daemons = run->record.daemons;
    const char *stall = stall_of(run, "srcd");
    const struct moment moment = { json_find_count(daemons, "now_ns"),
                                   { daemon_counter(daemons, "srcd", "bytes_sent"),
                                     daemon_counter(daemons, "brokerd", "bytes_durable"),
                                     daemon_counter(daemons, "sinkd", "bytes_delivered") } };
    timeline_add(&run->record.timeline, moment);
    if (run->plan->on_progress != NULL)
        run->plan->on_progress(moment.bytes[TRACK_DELIVERED], run->total_bytes,
                               strcmp(stall, stall_defs[STALL_NONE].name) == 0 ? NULL : stall);
}

/* Gives FOREVER if there is no warm-up to wait for, or it has yet to start. */
static uint64_t time_until_warm(const struct run *run)
{
    uint64_t start_ns = daemon_counter(run->record.daemons, "srcd", "started_at_ns");
    uint64_t now_ns = json_find_count(run->record.daemons, "now_ns");
    if (run->plan->warmup_ns == 0 || run->record.warm != NULL || start_ns == 0)
        return FOREVER;
    return max_u64(clock_after(start_ns, run->plan->warmup_ns), now_ns) - now_ns;
}

static int watch(struct run *run)
{
    while (!has_exited(run, "srcd") || !has_exited(run, "sinkd")) {
        uint64_t wait_ms = divide_up(time_until_warm(run), MILLISECOND);
        if (poll_daemons(run, min_u64(wait_ms, RUNNING_POLL_MS), wait_ms <= RUNNING_POLL_MS) < 0 ||
            check_daemons(run) < 0)
            return error_code(&run->error);
        if (wait_ms <= RUNNING_POLL_MS && time_until_warm(run) == 0 &&
            daemon_counter(run->record.daemons, "srcd", "finished_at_ns") == 0)
            run->record.warm = json_incref(run->record.daemons);
        note_progress(run);
    }
    if (run->plan->warmup_ns > 0 && run->record.warm == NULL)
        return error_set(&run->error, -ENODATA,
                         "the stream ended within the warm-up; send more, or shorten --warmup");
    return 0;
}

static int drive(struct run *run)
{
    if (start(run, "brokerd") < 0 || await(run, broker_is_ready) < 0 ||
        run_choose(run, "broker.address", daemon_fact(run->record.daemons, "brokerd", "address")) <
            0 ||
        start(run, "sinkd") < 0 || await(run, receiver_is_attached) < 0 || start(run, "srcd") < 0 ||
        watch(run) < 0 || run_ask(run, json_pack("{ss}", "op", "stop"), NULL) < 0 ||
        poll_daemons(run, 0, true) < 0)
        return error_code(&run->error);
    if (json_integer_value(field(run, "brokerd", "exit_status")) != 0)
        return explain_exit(run, "brokerd");
    note_progress(run);
    return result_check_totals(run->conf, run->record.daemons, &run->error);
}

int run_pipeline(const struct run_plan *plan, struct conf *conf, json_t **result)
{
    struct run run = { .plan = plan, .conf = conf };
    int status = agent_start_local(&run.agent, &run.error);
    if (status == 0) {
        status = run_prepare(&run);
        run.is_usage_error = status < 0;
        status = status < 0 ? status : drive(&run);
        agent_dismiss(&run.agent);
    }
    if (plan->on_progress != NULL)
        plan->on_progress(0, 0, NULL);
    for (size_t i = 0; !plan->is_quiet && i < COUNT_OF(programs); i++) {
        show_messages(&run, programs[i], ": warning: ");
        if (status < 0 && !run.is_usage_error && !is_interrupted)
            show_messages(&run, programs[i], ": error: ");
    }
    *result =
        status == 0 ? result_of_run(plan, conf, &run.record) : result_of_failure(conf, &run.error);
    record_destroy(&run.record);
    return status == 0 ? EXIT_SUCCESS : run.is_usage_error ? EXIT_USAGE : EXIT_FAILURE;
}
