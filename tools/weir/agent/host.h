/* What an agent does on its host for each request. */
#pragma once

#include "weir/agent/agent.h"
#include "weir/agent/child.h"
#include "weir/agent/own_etcd.h"
#include "weir/comm/comm.h"
#include "weir/mix/load.h"

struct agent_host {
    const struct agent_policy *policy;
    int control_fd;
    struct comm *comm;
    uint64_t clock_offset_ns;
    struct child *children;
    size_t child_count;
    struct load *load; /* of a mix */
    char scratch_key[PATH_MAX];
    json_t *quotas;          /* as they stood when the senders were released */
    json_t *scratch_folders; /* to be removed */
    struct own_etcd etcd;
    struct credentials credentials; /* of the run's own etcd, which may be on another host */
    struct conf *claim;             /* names the etcd and the prefix of the run's brokers */
};

json_t *agent_host_answer(struct agent_host *host, const json_t *request);
void agent_host_clean_up(struct agent_host *host);
/* Makes a folder that goes with the run, in the first of a list of log folders. */
int agent_host_make_scratch(struct agent_host *host, const char *parents, char path[PATH_MAX],
                            struct error *err);

/* One of a request's daemons, with its finished configuration. */
struct daemon_spec {
    uint64_t number;
    enum role role;
    struct conf conf;
    void *context;
};

typedef int daemon_spec_fn(struct agent_host *host, struct daemon_spec *spec, struct error *err);

/* Stops at the first that fails, or that has a path that is not allowed. */
int agent_host_each_daemon(struct agent_host *host, const json_t *request, daemon_spec_fn *act,
                           void *context, struct error *err);
