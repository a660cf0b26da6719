/* What an agent does on its host for each request. */
#pragma once

#include "weir/agent/child.h"

struct agent_host {
    struct child children[3]; /* in the order that they are stopped */
    char scratch_key[PATH_MAX];
    char scratch_log[PATH_MAX]; /* to be removed; empty if there is none */
};

void agent_host_init(struct agent_host *host);
json_t *agent_host_answer(struct agent_host *host, const json_t *request);
void agent_host_clean_up(struct agent_host *host);
