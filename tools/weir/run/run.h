/* A run: one function from a plan to a result. */
#pragma once

#include <jansson.h>
#include <signal.h>

#include "conf/conf.h"

struct run_plan {
    struct conf *conf; /* the run fills in what it chooses, such as ports */
    bool keeps_log;
    const volatile sig_atomic_t *is_interrupted;
    /* May be NULL. `total_bytes` is UINT64_MAX if nobody knows, and 0 in the last call. */
    void (*on_progress)(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
};

/* Always gives a result, whose "ok" agrees with the exit status that it returns. */
int run_pipeline(const struct run_plan *plan, json_t **result);
