/* The requests that only look at a host. Each gives its reply, or NULL and an error. */
#pragma once

#include "weir/agent/host.h"

json_t *query_hello(struct agent_host *host, const json_t *request, struct error *err);
json_t *query_clock(struct agent_host *host, const json_t *request, struct error *err);
json_t *query_look(struct agent_host *host, const json_t *request, struct error *err);
/* Of the daemons' inputs and outputs. */
json_t *query_check(struct agent_host *host, const json_t *request, struct error *err);
/* What `weir doctor` would find for each daemon. */
json_t *query_examine(struct agent_host *host, const json_t *request, struct error *err);
