/* Where a sender's bytes come from: the generator, a file, a dataset, a FIFO or standard input. */
#pragma once

#include <stdatomic.h>

#include "base/path.h"
#include "conf/conf.h"
#include "reactor/core.h"

/* Of a message with length_prefixed framing. */
#define PREFIX_BYTES sizeof(uint32_t)

struct input;
struct workers;

/* Requests are filled in the order that they were made. */
struct input_request {
    uint8_t *data;
    uint64_t capacity;
    bool is_unread;        /* by this CPU, which makes no checksums */
    struct message *table; /* gets the lengths, where they vary */
    uint32_t count_max;
    void (*done)(struct input_request *request);
    uint64_t bytes; /* short at the end, or when a pipe trickles */
    uint32_t count;
    uint64_t dropped_bytes; /* that a FIFO's writer left in the middle of a message */
    uint64_t files;         /* of a dataset, so far */
    uint32_t listing_digest;
    bool is_last;    /* so is every later one, and those are empty */
    bool has_failed; /* after these bytes; the input's `error` says how */
    struct input *input;
    struct job job;
};

struct input_ops {
    void (*read)(struct input *input, struct input_request *request);
    /* For a repeatable input that has no request. */
    void (*seek)(struct input *input, uint64_t offset);
    /* For an input that is not repeatable: has it end after what is in it now. */
    void (*drain)(struct input *input);
    /* Has every request that is left finish soon, failed if need be. No more may follow. */
    void (*cancel)(struct input *input);
    void (*destroy)(struct input *input);
    /* What threaded_read() runs on the worker. */
    void (*fill)(struct input *input, struct input_request *request);
};

struct input {
    const struct input_ops *ops;
    uint64_t total_bytes; /* UINT64_MAX if nobody can tell */
    bool is_repeatable;
    bool has_mode; /* it is a file */
    uint16_t mode;
    bool is_contested; /* a FIFO that another sender has open */
    /* Set while a short batch could not be sent anyway, so that it goes on filling. */
    atomic_bool is_patient;
    char name[PATH_MAX];
    struct workers *worker; /* of an input that blocks */
    struct error error;     /* the worker's, until a request has failed */
};

/* A path that names the input; empty for the generator. */
const char *input_path(const struct conf *conf);

/* Neither takes a byte from the input, or waits for a FIFO's writer. */
int input_check(const struct conf *conf, struct error *err);
int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err);
