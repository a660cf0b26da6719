/*
 * Stands between an agent and a coordinator on another host. It keeps the heartbeats going while
 * the agent works, and shuts down the agent when the coordinator falls silent.
 */
#pragma once

#include "weir/agent/agent.h"

/* Takes over the connection and its first message. Returns 0 if the coordinator took its leave. */
int relay_serve(struct control *remote, json_t *hello, const struct agent_policy *policy,
                struct error *err);
