/* The requests that make an agent a rank of a communicator. Each gives its reply, or NULL. */
#pragma once

#include "weir/agent/host.h"

json_t *rank_listen(struct agent_host *host, const json_t *request, struct error *err);
json_t *rank_connect(struct agent_host *host, const json_t *request, struct error *err);
json_t *rank_selftest(struct agent_host *host, const json_t *request, struct error *err);
json_t *rank_test_provider(struct agent_host *host, const json_t *request, struct error *err);
json_t *rank_probe(struct agent_host *host, const json_t *request, struct error *err);
json_t *rank_leave(struct agent_host *host, const json_t *request, struct error *err);
