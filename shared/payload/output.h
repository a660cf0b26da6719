/* Where a receiver's bytes go: nowhere, a file, a FIFO or standard output. */
#pragma once

#include "base/path.h"
#include "conf/conf.h"
#include "reactor/core.h"

struct output;

/* `done` may be called before the call that was given the request returns. */
struct output_request {
    const uint8_t *data;
    uint64_t bytes;
    bool starts_over; /* a write that first drops what the file held */
    void (*done)(struct output_request *request);
    int result;
    struct output *output;
    struct job job;
};

struct output_ops {
    /* Writes finish in order. An empty one still waits for a FIFO's reader. */
    void (*write)(struct output *output, struct output_request *request);
    /* Makes the writes that have finished last. Later writes may overlap it. */
    void (*flush)(struct output *output, struct output_request *request);
    /* Has every request that is left finish soon, with -ECANCELED if need be. No more may follow.
     */
    void (*cancel)(struct output *output);
    void (*destroy)(struct output *output);
};

struct output {
    const struct output_ops *ops;
    char name[PATH_MAX];
};

/* A path that names the output; empty for discard. */
const char *output_path(const struct conf *conf);

/* Changes nothing. */
int output_check(const struct conf *conf, struct error *err);
int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err);
