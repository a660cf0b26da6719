/*
 * An agent does a run's work on one host. It answers one request at a time, and when its
 * coordinator goes away it stops its daemons and cleans up.
 *
 *   "op"          with                          is answered by
 *   hello         protocol, interfaces          protocol, rank, host, rdma_hosts, interface_hosts
 *   clock                                       monotonic_ns, unix_ns
 *   begin         clock_offset_ns, key
 *   look          path                          kind: missing, file, folder, device or pipe
 *   make_folder   path
 *   check         daemons                       input_bytes: [BYTES, or -1 if nobody knows]
 *   start_etcd    host, parent                  url, credentials
 *   trust_etcd    credentials
 *   claim         daemons
 *   count_brokers                               registered; or trouble, if it may pass
 *   examine       daemons
 *   make_logs     parent, bytes: [N], keep      log_dirs, file_system
 *   start         daemons
 *   start_mix     daemons, prefix, warmup_ns, keep
 *   go            at_ns
 *   poll          wait_ms, full                 now_ns, daemons: [see child_to_json()],
 *                                               and if full, quotas: see quotas_read(), since `go`;
 *                                               in a mix, load: see load_to_json()
 *   stop
 *   reset
 *   listen        rank, size, address, ...      address, transport
 *   connect       addresses
 *   selftest      bytes, duration_ns            collectives: see selftest_run()
 *   test_provider bytes, duration_ns            provider, if any: see selftest_run_provider()
 *   probe         peer, duration_ns             latency_ns, bytes_per_second
 *   part
 *
 * A run lasts from `begin` to `reset`, and its times are the coordinator's. From `listen` to `part`
 * the agent is a rank of a communicator. A failure is answered with { "error" }. A daemon is
 * { "number", "role", "settings": [{ "key", "value", "origin" }] }. A mix takes the settings
 * of one sender, and runs in the agent's own process.
 */
#pragma once

#include <sys/types.h>

#include "weir/agent/allowed_paths.h"
#include "weir/control/control.h"

/* What an agent is told on its own host, and no coordinator can change. */
struct agent_policy {
    struct allowed_paths allowed;
    uint64_t rank;
    bool leaves_group; /* which a launcher may kill at one stroke, before it has cleaned up */
};

/* The asking end of an agent's process. */
struct agent {
    struct control control;
    pid_t pid;
};

/* Starts one on this host, behind a socket pair. It closes `foreign_fd`, which may be -1. */
int agent_start(struct agent *agent, const struct agent_policy *policy, int foreign_fd,
                struct error *err);
/* Returns once the agent has cleaned up. */
void agent_shut_down(struct agent *agent);
