/* Whether a run's daemons are well, and if not, which one to blame. */
#include <string.h>

#include "base/units.h"
#include "stats/stats.h"
#include "weir/run/internal.h"

#define ERROR_LABEL ": error: "
#define DAEMONS_SHOWN_MAX 6

struct title {
    char text[2 * HOST_BYTES];
};

/* "srcd", or as much of "srcd of sender-2 on node7" as tells it from the others. */
static struct title title_of(const struct run *run, size_t number)
{
    const struct layout *layout = &run->record.layout;
    const struct part *part = &layout->parts[number];
    struct title title;
    text_format(title.text, sizeof(title.text), "%s", role_defs[part->role].program);
    if (layout->streams > 1 && part->role != ROLE_BROKER)
        text_append(title.text, sizeof(title.text), " of %s", layout->names[part->stream].label);
    if (run->crew->is_cluster)
        text_append(title.text, sizeof(title.text), " on %s", run->crew->members[part->host].name);
    return title;
}

/* With no `label`, all its lines. Returns whether there was one. */
static bool show_lines(const struct run *run, size_t part, const char *label)
{
    const char *text = json_find_text(record_daemon(&run->record, part), "messages");
    const char *host = run->crew->members[run->record.layout.parts[part].host].name;
    bool has_shown = false;
    for (size_t length = 0; *text != '\0'; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (label != NULL && memmem(text, length, label, strlen(label)) == NULL)
            continue;
        fprintf(stderr, "%s%s%.*s\n", run->crew->is_cluster ? host : "",
                run->crew->is_cluster ? ": " : "", (int)length, text);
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

const char *run_stall_of(const struct run *run, size_t part)
{
    const char *stall = json_find_text(record_daemon(&run->record, part), "stats.stall");
    return stall[0] == '\0' || strcmp(stall, stall_defs[STALL_NONE].name) == 0 ? NULL : stall;
}

static int explain_exit(struct run *run, size_t part)
{
    const json_t *daemon = record_daemon(&run->record, part);
    const struct title title = title_of(run, part);
    int signal = (int)json_find_count(daemon, "signal");
    int status = (int)json_find_count(daemon, "exit_status");
    const char *cause = strstr(json_find_text(daemon, "messages"), ERROR_LABEL);
    if (signal != 0 || cause == NULL)
        show_lines(run, part, NULL);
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

/* One daemon's end brings down the others, so the likeliest first cause is looked for first. */
int run_check_daemons(struct run *run)
{
    const struct record *record = &run->record;
    for (size_t i = 0; i < record->layout.count; i++) {
        uint64_t silence_ns = json_find_count(record_daemon(record, i), "silence_ns");
        if (json_find_count(record_daemon(record, i), "signal") != 0)
            return explain_exit(run, i);
        if (silence_ns > run->conf->pipeline.peer_timeout_ns + 2 * STATS_HEARTBEAT_NS)
            return error_set(&run->error, -ETIMEDOUT, "%s has not run for %s",
                             title_of(run, i).text, format_duration(silence_ns).text);
    }
    for (size_t i = 0; i < record->layout.count; i++)
        if (json_is_false(json_find(record_daemon(record, i), "running")) &&
            (json_find_count(record_daemon(record, i), "exit_status") != 0 ||
             (i < record->layout.brokers && !run->is_over)))
            return explain_exit(run, i);
    for (size_t i = 0; i < record->layout.brokers; i++) {
        if (run_stall_of(run, i) == NULL ||
            strcmp(run_stall_of(run, i), stall_defs[STALL_DISK_FULL].name) != 0)
            continue;
        error_format(&run->error, -ENOSPC,
                     "the log's disk is full; send less, set broker.retention.bytes, or choose "
                     "another broker.log_dir");
        return crew_blame(run->crew, &run->crew->members[record->layout.parts[i].host],
                          &run->error);
    }
    return 0;
}
