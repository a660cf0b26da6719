/* Where a sender's bytes come from: the generator, a file, a FIFO or standard input. */
#pragma once

#include "base/path.h"
#include "conf/conf.h"
#include "reactor/core.h"

struct input;

/* Requests are filled in the order that they were made. */
struct input_request {
    uint8_t *data;
    uint64_t capacity;
    void (*done)(struct input_request *request);
    uint64_t bytes; /* short at the end, or when a pipe trickles */
    bool is_last;   /* so is every later one, and those are empty */
    int result;
    struct input *input;
    struct job job;
};

struct input_ops {
    void (*read)(struct input *input, struct input_request *request);
    /* Has every request that is left finish soon, with -ECANCELED if need be. No more may follow.
     */
    void (*cancel)(struct input *input);
    void (*destroy)(struct input *input);
};

struct input {
    const struct input_ops *ops;
    uint64_t total_bytes; /* UINT64_MAX if nobody can tell */
    char name[PATH_MAX];
};

/* A path that names the input; empty for the generator. */
const char *input_path(const struct conf *conf);

/* Neither takes a byte from the input, or waits for a FIFO's writer. */
int input_check(const struct conf *conf, struct error *err);
int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err);
