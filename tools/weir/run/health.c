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

/* Whether it has exited when or as it should not. */
static bool has_failed(const struct run *run, size_t instance)
{
    const json_t *daemon = record_daemon(&run->record, instance);
    return json_is_false(json_find(daemon, "running")) &&
           (json_find_count(daemon, "exit_status") != 0 ||
            (instance < run->record.layout.brokers && !run->is_over));
}

static bool is_killed_or_hung(const struct run *run, size_t instance)
{
    const json_t *daemon = record_daemon(&run->record, instance);
    uint64_t hung_ns = run->conf->pipeline.peer_timeout_ns + 2 * STATS_HEARTBEAT_NS;
    return json_find_count(daemon, "signal") != 0 ||
           json_find_count(daemon, "silence_ns") > hung_ns;
}

bool run_has_lost(const struct run *run, size_t instance)
{
    return instance < run->record.layout.brokers &&
           (has_failed(run, instance) || is_killed_or_hung(run, instance));
}

/* Whether it is a lost broker that its cluster can do without. */
static bool is_spared(const struct run *run, size_t instance)
{
    size_t lost = 0;
    if (!run_has_lost(run, instance))
        return false;
    for (size_t i = 0; i < run->record.layout.brokers; i++)
        lost += run_has_lost(run, i);
    return lost <= run->spare_brokers;
}

/* Whether it has done all that it could with a dataset of which something was left out. */
static bool has_left_out(const struct run *run, size_t instance)
{
    const struct record *record = &run->record;
    enum role role = record->layout.instances[instance].role;
    uint64_t status = json_find_count(record_daemon(record, instance), "exit_status");
    if (!record->is_packed || role == ROLE_BROKER)
        return false;
    return role == ROLE_RECEIVER ? status == EXIT_INCOMPLETE
                                 : record_counter(record, instance, COUNTER_finished_at_ns) != 0;
}

/* Among the first `count` daemons. What was left out fails the run only once the rest is there. */
static size_t find_failed(const struct run *run, size_t count)
{
    bool is_running = record_is_running(&run->record);
    for (size_t i = 0; i < count; i++)
        if (has_failed(run, i) && !is_spared(run, i) && !(is_running && has_left_out(run, i)))
            return i;
    return NOBODY;
}

/* A daemon whose end no other can have caused: one killed or hung, or a broker. */
static size_t find_first_cause(const struct run *run)
{
    const struct record *record = &run->record;
    for (size_t i = 0; i < record->layout.count; i++)
        if (is_killed_or_hung(run, i) && !is_spared(run, i))
            return i;
    return find_failed(run, record->layout.brokers);
}

static bool is_any_silent_for(const struct run *run, uint64_t time_ns)
{
    const struct record *record = &run->record;
    for (size_t i = 0; i < record->layout.count; i++)
        if (json_is_true(json_find(record_daemon(record, i), "running")) &&
            json_find_count(record_daemon(record, i), "silence_ns") >= time_ns &&
            !is_spared(run, i))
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
        if (!is_any_silent_for(run, since_ns))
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
