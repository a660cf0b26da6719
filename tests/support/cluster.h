/* Hosts that are network namespaces, on a bridge in a namespace of the test's own. */
#pragma once

#include "support/process.h"

#define SKIPPED 77

/* Moves this process there. Returns the exit status for a host that does not allow it, or 0. */
int cluster_create(void);

/* A cmocka setup that also leaves a "key". */
int cluster_enter(void **state);
#define cluster_test(name) cmocka_unit_test_setup_teardown(name, cluster_enter, processes_leave)

/* Starts an agent on a new host, "10.7.0.NUMBER", whose monotonic clock is seconds ahead. */
struct process *start_agent(unsigned number, int ahead_s);
/* Has the next child start on an agent's host. */
void next_joins_host(const struct process *agent);
/* Runs a command on an agent's host. */
void on_host(const struct process *agent, const char *command);

/* Waits until only so many processes other than this one work in the test's folder. */
void await_process_count(size_t count);
/* The caller frees it. */
json_t *load_json(const char *path);
