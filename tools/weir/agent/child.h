/* One daemon that an agent has started. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "base/json.h"
#include "stats/view.h"

struct child {
    const char *program;
    pid_t pid; /* 0 until it is started */
    bool has_exited;
    int wait_status;
    struct rusage usage;
    int messages; /* a file that holds its standard error */
    char counter_path[PATH_MAX];
    struct stats_view counters;
};

/* Runs the program that lies beside this one, with -s for each of the settings. */
int child_start(struct child *child, const json_t *settings, struct error *err);
/* Returns whether it still runs. */
bool child_check(struct child *child);
/* { "running", "ready", "exit_status", "signal", "silence_ns", "peak_resident_bytes", "cpu_ns",
 * "messages", "stats" } */
json_t *child_to_json(struct child *child, bool is_full);
/* Asks it to stop, and kills it if it does not. */
void child_stop(struct child *child);
void child_clean_up(struct child *child);

/* Sleeps until a child exits, or for at most this long. */
void child_await_any(uint64_t timeout_ns);
