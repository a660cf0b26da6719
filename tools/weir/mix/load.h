/* One host's part of a mix: threads that prepare objects, wait for the start, and then operate. */
#pragma once

#include "base/json.h"
#include "conf/conf.h"

struct load;

struct load_setup {
    const struct conf *conf;
    const char *prefix; /* of its objects' names, and the name of its folder */
    uint64_t warmup_ns;
    uint64_t clock_offset_ns; /* from this host's monotonic time to the coordinator's */
    bool keeps_objects;
};

/* It starts to prepare at once. */
struct load *load_create(const struct load_setup *setup, struct error *err);
void load_release(struct load *load);
/*
 * { "is_ready", "is_done", "error", "bytes_put", "bytes_got" }. Once it is done, also "prefix",
 * "prepared", "refills", "started_ns", "measured_from_ns", "finished_ns", "performed", "cpu_ns",
 * its target's facts, and "operations": { NAME: { "count", "bytes", "errors", "latency_ns" } }. The
 * first failure ends it.
 */
json_t *load_to_json(struct load *load);
/* Cuts it short, and removes its objects. NULL is allowed. */
void load_destroy(struct load *load);
