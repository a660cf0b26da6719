/*
 * An agent does a run's work on one host. It answers one JSON request at a time, and when its
 * coordinator goes away it stops its daemons and cleans up.
 *
 *   {"op": "survey", "settings": [...]}           -> {"host", "input_bytes", "rdma_host"}
 *   {"op": "make_log", "parent", "bytes", "keep"} -> {"log_dir", "file_system"}
 *   {"op": "make_key"}                            -> {"path"}
 *   {"op": "start", "program", "settings": [...]} -> {}
 *   {"op": "poll", "wait_ms", "full"}             -> {"now_ns", PROGRAM: see child_to_json(), ...}
 *   {"op": "stop"}                                -> {}
 *
 * A setting is {"key", "value", "origin"}. A request that fails is answered with {"error"}.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

/* The coordinator's end. */
struct agent {
    FILE *replies;
    pid_t pid;
};

/* Starts an agent for this host, behind a socket pair. */
int agent_start_local(struct agent *agent, struct error *err);
/* Takes over the request. Returns the reply, or NULL. */
json_t *agent_ask(struct agent *agent, json_t *request, struct error *err);
/* Returns once the agent has cleaned up. */
void agent_dismiss(struct agent *agent);
