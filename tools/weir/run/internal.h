/* What the parts of a run share. A function that fails has set `error`. */
#pragma once

#include "weir/agent/agent.h"
#include "weir/run/result.h"

struct run {
    const struct run_plan *plan;
    struct conf *conf;
    struct agent agent;
    struct record record;
    uint64_t total_bytes; /* UINT64_MAX if nobody knows */
    bool is_usage_error;
    struct error error;
};

/* Takes over the request. `reply` may be NULL, and what it held is dropped. */
int run_ask(struct run *run, json_t *request, json_t **reply);
int run_choose(struct run *run, const char *key, const char *value);
/* The keys that are set, as an agent takes them. */
json_t *run_settings(struct run *run);
int run_prepare(struct run *run);
