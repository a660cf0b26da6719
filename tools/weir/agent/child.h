/* One daemon that an agent has started. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "base/json.h"
#include "conf/conf.h"
#include "stats/view.h"

struct child {
    enum role role;
    uint64_t number;          /* the coordinator's for it */
    uint64_t clock_offset_ns; /* from this host's monotonic time to the coordinator's */
    bool is_in_cluster;       /* as a broker, which may follow streams */
    pid_t pid;
    bool has_exited;
    int wait_status;
    struct rusage usage;
    int messages; /* a file that holds its standard error */
    char counter_path[PATH_MAX];
    struct stats_view counters;
};

/* The caller has set the first four fields. Runs the program that lies beside this one. A sender
 * waits for child_release(). */
int child_start(struct child *child, const struct conf *conf, struct error *err);
void child_release(struct child *child);
/* { "number", "running", "ready", "exit_status", "signal", "silence_ns", "resident_peak_bytes",
 * "cpu_ns", "messages", "stats", "copies" }. Short of `is_full`, there is only enough to follow a
 * run. */
json_t *child_to_json(struct child *child, bool is_full);
void child_clean_up(struct child *child);

/* Asks them to stop, and kills those that have not within the time. */
void children_stop(struct child *children, size_t count, uint64_t timeout_ns);
/* Sleeps until a child exits, or for at most this long. */
void child_await_any(uint64_t timeout_ns);
