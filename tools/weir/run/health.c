/* Whether a run's daemons are well, and if not, which one to blame. */
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "stats/stats.h"
#include "weir/run/internal.h"

#define ERROR_LABEL ": error: "
#define DAEMONS_SHOWN_MAX 6
#define ROOT_CAUSE_POLL_MS 20
#define NOBODY SIZE_MAX

struct title {
    char text[2 * HOST_BYTES];
};

/* "srcd", or as much of "srcd of sender-2 on node7" as tells it from the others. */
static struct title title_of(const struct run *run, size_t number)
{
    const struct layout *layout = &run->record.layout;
    const struct instance *instance = &layout->instances[number];
    struct title title;
    text_format(title.text, sizeof(title.text), "%s", role_defs[instance->role].program);
    if (layout->streams > 1 && instance->role != ROLE_BROKER)
        text_append(title.text, sizeof(title.text), " of %s",
                    layout->names[instance->stream].label);
    if (layout->replicas > 0 && instance->role == ROLE_BROKER)
        text_append(title.text, sizeof(title.text), " (%s)",
                    record_own_setting(&run->record, number, "broker.name"));
    if (run->hosts->is_cluster)
        text_append(title.text, sizeof(title.text), " on %s",
                    run->hosts->items[instance->host].name);
    return title;
}

/* With no `label`, all its lines. Returns whether there was one. */
static bool show_lines(const struct run *run, size_t instance, const char *label)
{
    const char *text = json_find_text(record_daemon(&run->record, instance), "messages");
    const char *host = run->hosts->items[run->record.layout.instances[instance].host].name;
    bool has_shown = false;
    for (size_t length = 0; *text != '\0'; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (label != NULL && memmem(text, length, label, strlen(label)) == NULL)
            continue;
        fprintf(stderr, "%s%s%.*s\n", run->hosts->is_cluster ? host : "",
                run->hosts->is_cluster ? ": " : "", (int)length, text);
        has_shown = true;
    }
    return has_shown;
}

void run_show_messages(const struct run *run, const char *label)
{
    unsigned shown = 0;
    for (size_t i = 0; i < run->record.layout.count && shown < DAEMONS_SHOWN_MAX; i++)
        shown += show_lines(run, i, label);
}

const char *run_stall_of(const struct run *run, size_t instance)
{
    const char *stall = json_find_text(record_daemon(&run->record, instance), "stats.stall");
    return stall[0] == '\0' || strcmp(stall, stall_defs[STALL_NONE].name) == 0 ? NULL : stall;
}

static int explain_exit(struct run *run, size_t instance)
{
    const json_t *daemon = record_daemon(&run->record, instance);
    const struct title title = title_of(run, instance);
    int signal = (int)json_find_count(daemon, "signal");
    int status = (int)json_find_count(daemon, "exit_status");
    const char *cause = strstr(json_find_text(daemon, "messages"), ERROR_LABEL);
    if (signal != 0 || cause == NULL)
        show_lines(run, instance, NULL);
    if (signal != 0)
        return error_set(&run->error, -EINTR, "%s was killed by SIG%s", title.text,
                         sigabbrev_np(signal) != NULL ? sigabbrev_np(signal) : "RT");
    run->is_usage_error = status == EXIT_USAGE;
    if (cause == NULL)
        return error_set(&run->error, -EIO, "%s exited early, with status %d", title.text, status);
    cause += strlen(ERROR_LABEL);
    return error_set(&run->error, -EIO, "%s failed: %.*s", title.text, (int)strcspn(cause, "\n"),
                     cause);
}

static int explain(struct run *run, size_t instance)
{
    const json_t *daemon = record_daemon(&run->record, instance);
    if (json_is_false(json_find(daemon, "running")))
        return explain_exit(run, instance);
    return error_set(&run->error, -ETIMEDOUT, "%s has not run for %s", title_of(run, instance).text,
                     format_duration(json_find_count(daemon, "silence_ns")).text);
}

/* The first of the first `count` daemons to have exited when or as it should not. */
static size_t find_failed(const struct run *run, size_t count)
{
    const struct record *record = &run->record;
    for (size_t i = 0; i < count; i++)
        if (json_is_false(json_find(record_daemon(record, i), "running")) &&
            (json_find_count(record_daemon(record, i), "exit_status") != 0 ||
             (i < record->layout.brokers && !run->is_over)))
            return i;
    return NOBODY;
}

/* A daemon whose end no other can have caused: one killed or hung, or a broker. */
static size_t find_first_cause(const struct run *run)
{
    const struct record *record = &run->record;
    uint64_t hung_ns = run->conf->pipeline.peer_timeout_ns + 2 * STATS_HEARTBEAT_NS;
    for (size_t i = 0; i < record->layout.count; i++)
        if (json_find_count(record_daemon(record, i), "signal") != 0 ||
            json_find_count(record_daemon(record, i), "silence_ns") > hung_ns)
            return i;
    return find_failed(run, record->layout.brokers);
}

static bool is_any_silent_for(const struct record *record, uint64_t time_ns)
{
    for (size_t i = 0; i < record->layout.count; i++)
        if (json_is_true(json_find(record_daemon(record, i), "running")) &&
            json_find_count(record_daemon(record, i), "silence_ns") >= time_ns)
            return true;
    return false;
}

static int ask_agents(struct run *run, uint64_t wait_ms, bool is_full)
{
    if (hosts_ask_all(
            run->hosts,
            json_pack("{ss so sb}", "op", "poll", "wait_ms", json_count(wait_ms), "full", is_full),
            &run->error) < 0)
        return error_code(&run->error);
    record_poll(&run->record);
    return 0;
}

/* A process closes its sockets before its parent can learn of its end, so those it brings down may
 * be seen to exit first. `failed` is to blame only once all others have run since, or exited. */
static int find_root_cause(struct run *run, size_t failed)
{
    uint64_t seen_ns = clock_now_ns();
    uint64_t since_ns = 0;
    while (find_first_cause(run) == NOBODY) {
        if (!is_any_silent_for(&run->record, since_ns))
            return explain(run, failed);
        since_ns = clock_now_ns() - seen_ns;
        if (ask_agents(run, ROOT_CAUSE_POLL_MS, false) < 0)
            return error_code(&run->error);
    }
    return explain(run, find_first_cause(run));
}

int run_poll(struct run *run, uint64_t wait_ms, bool is_full)
{
    const struct record *record = &run->record;
    if (ask_agents(run, wait_ms, is_full) < 0)
        return error_code(&run->error);
    size_t failed = find_failed(run, record->layout.count);
    if (failed != NOBODY || find_first_cause(run) != NOBODY)
        return find_root_cause(run, failed);
    for (size_t i = 0; i < record->layout.brokers; i++) {
        if (run_stall_of(run, i) == NULL ||
            strcmp(run_stall_of(run, i), stall_defs[STALL_DISK_FULL].name) != 0)
            continue;
        error_format(&run->error, -ENOSPC,
                     "the log's disk is full; send less, set broker.retention.bytes, or choose "
                     "another broker.log_dir");
        return hosts_add_context(run->hosts, &run->hosts->items[record->layout.instances[i].host],
                                 &run->error);
    }
    return run_check_cluster(run);
}
