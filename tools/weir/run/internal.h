/* What the parts of a run share. A function that fails has set `error`. */
#pragma once

#include "weir/run/result.h"

#define RUN_ORIGIN "weir run"

struct run {
    const struct run_plan *plan;
    struct conf *conf;
    struct hosts *hosts;
    struct record record;
    uint64_t *stream_bytes; /* that each is to send; UINT64_MAX if nobody knows. A mix has none */
    bool is_over;           /* so the brokers may exit */
    size_t spare_brokers;   /* that may be lost, once the streams flow */
    uint64_t stalled_ns;    /* since when a stream has waited for its cluster, or 0 */
    bool is_usage_error;
    struct error error;
};

/* Sets a key for all daemons, or for one. */
int run_choose(struct run *run, const char *key, const char *value);
void run_choose_own(struct run *run, size_t instance, const char *key, const char *value);

/* Sends each host its daemons of these roles, each a ROLE_BIT: all of them, or only its first. */
int run_ask_about(struct run *run, const char *op, unsigned roles, bool only_first);

/* Gives each daemon its stream, its input or output, and its name. */
int run_assign_paths(struct run *run);
int run_prepare(struct run *run);

/* These are for a run with replicas, in this order. The first is before any daemon starts. */
int run_prepare_cluster(struct run *run);
int run_await_registration(struct run *run);
void run_point_at_cluster(struct run *run);
/* Waits until every stream has all its replicas in sync. */
int run_await_replicas(struct run *run);
/* After each poll. A stream would wait for its cluster for ever, and a run must end. */
int run_check_cluster(struct run *run);

/* Brings the record up to date. Fails if a daemon has, or has hung. */
int run_poll(struct run *run, uint64_t wait_ms, bool is_full);
/* Whether a daemon is a broker that has died or hung. */
bool run_has_lost(const struct run *run, size_t instance);
/* Repeats the daemons' lines that have `label`. */
void run_show_messages(const struct run *run, const char *label);
/* NULL if it has none. */
const char *run_stall_of(const struct run *run, size_t instance);
