/* Where a receiver's bytes go: nowhere, a file or a series, a tree, a FIFO or standard output. */
#pragma once

#include "base/path.h"
#include "base/resume.h"
#include "conf/conf.h"
#include "reactor/core.h"

struct output;
struct workers;

struct output_start {
    struct mark mark;
    bool is_at_cursor; /* so the output should hold what the bookmark says */
    struct bookmark bookmark;
    struct content content;
};

/* `done` may be called before the call that was given the request returns. */
struct output_request {
    const struct output_start *start; /* first makes the output ready to go on from there */
    const struct batch *batch;        /* of one extent; with neither, it only opens a FIFO */
    uint32_t message_bytes;           /* what fixed framing expects */
    struct content content;           /* the stream's, as the batch's link has it */
    bool is_last;                     /* it follows the flush of the stream's end */
    void (*done)(struct output_request *request);
    struct error *error;      /* NULL if it went well */
    struct bookmark bookmark; /* after a write */
    uint64_t files;           /* that a flush has put in place */
    struct output *output;
    struct job job;
};

struct output_ops {
    /* Writes finish in order. After one has failed, so do the rest. */
    void (*write)(struct output *output, struct output_request *request);
    /* Makes the writes that have finished last. Later writes may overlap it. */
    void (*flush)(struct output *output, struct output_request *request);
    /* Has every request that is left finish soon, failed if need be. No more may follow. */
    void (*cancel)(struct output *output);
    void (*destroy)(struct output *output);
    /* What threaded_write() runs on the worker, until `error` is set. */
    void (*take)(struct output *output, struct output_request *request);
};

struct output {
    const struct output_ops *ops;
    char name[PATH_MAX];
    struct workers *worker; /* of an output that blocks */
    struct error error;     /* the worker's, until a request has failed */
};

/* A path that names the output; empty for discard. */
const char *output_path(const struct conf *conf);

/* Changes nothing. A file that holds data passes if a cursor may yet account for it. */
int output_check(const struct conf *conf, struct error *err);
int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err);
