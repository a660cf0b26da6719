/* Where a sender's bytes come from: the generator, a file, a dataset, a pipe or a command. */
#pragma once

#include <stdatomic.h>

#include "base/name.h"
#include "base/path.h"
#include "base/resume.h"
#include "conf/conf.h"
#include "payload/pipe_history.h"
#include "reactor/core.h"

/* Of a message with length_prefixed framing. */
#define PREFIX_BYTES sizeof(uint32_t)

struct input;
struct workers;

/* Requests are filled in the order that they were made. */
struct input_request {
    uint8_t *data;
    const struct region *pool; /* that it lies in */
    uint64_t capacity;
    bool is_unread;        /* by this CPU, which makes no checksums */
    struct message *table; /* gets the lengths, where they vary */
    uint32_t count_max;
    struct batch *batch; /* an input that `gives_messages` fills this, and sets `bytes` */
    void (*done)(struct input_request *request);
    uint64_t bytes; /* short at the end, or when a pipe trickles */
    uint32_t count;
    bool may_map;           /* that batch's memory is not reused while a peer has it mapped */
    uint64_t dropped_bytes; /* after these: a FIFO's writer left in the middle of a message */
    uint64_t files;         /* of a dataset, so far */
    uint32_t listing_digest;
    bool ends_in_gap; /* messages were lost after these, and the input reports that itself */
    bool is_last;     /* so is every later one, and those are empty */
    bool has_failed;  /* after these bytes; the input's `error` says how */
    struct input *input;
    struct job job;
};

/* Asks whether a file that has been read to its end, or to an error, is still what was read. */
struct input_recheck {
    struct mark from; /* before its first message */
    struct mark to;   /* after the last that was read */
    void (*done)(struct input_recheck *recheck);
    bool has_changed; /* the input's `error` says how */
    struct input *input;
    struct job job;
};

struct input_ops {
    void (*read)(struct input *input, struct input_request *request);
    /* For a repeatable input that has no request. */
    void (*seek)(struct input *input, uint64_t offset);
    /* For an input that is not repeatable: has it end after what is in it now, or stops its
     * command. */
    void (*drain)(struct input *input);
    /* Has every request that is left finish soon, failed if need be. No more may follow. */
    void (*cancel)(struct input *input);
    void (*destroy)(struct input *input);
    /* For an input that `may_change`. Its messages must have had their checksums made. */
    void (*recheck)(struct input *input, struct input_recheck *recheck);
    /* For one that `gives_messages`: the sender has had a turn, and its progress may have moved. */
    void (*follow)(struct input *input);
    /* Likewise: sender_reshape() is over. With a `refusal`, the old shape stays. */
    void (*on_reshaped)(struct input *input, const struct error *refusal);
    /* What threaded_read() runs on the worker. */
    void (*fill)(struct input *input, struct input_request *request);
};

/* Where in its stream a dataset begins, and how. It changes only while the input has no request. */
struct input_place {
    struct id stream;
    uint64_t position;
    bool is_anew;  /* in place of an earlier attempt, which has broken off there */
    bool is_plain; /* as release 0.1.0 began it: with no holes, hard links or attributes */
};

struct input {
    const struct input_ops *ops;
    uint64_t total_bytes; /* UINT64_MAX if nobody can tell */
    bool is_repeatable;
    bool may_change; /* while it is read, so it is rechecked before its last batch goes */
    uint8_t tag;     /* of a dataset, which can be sent anew; 0 for any other input */
    struct tag_rest tag_rest;
    struct input_place place;
    bool is_command;
    bool gives_messages; /* whole ones, in memory of its own, and it may ask for a larger shape */
    bool resumes;        /* it continues the stream's last input exactly, from the stream's end */
    struct shape shape;  /* the first, if it gives messages */
    bool has_mode;       /* it is a file */
    uint16_t mode;
    bool is_contested; /* a FIFO that another sender has open */
    /* Set while a short batch could not be sent anyway, so that it goes on filling. */
    atomic_bool fills_whole_batches;
    char name[PATH_MAX];
    struct pipe_history history;
    struct workers *worker; /* of an input that blocks */
    struct error error;     /* the worker's, until a request has failed */
    bool must_abort;        /* likewise: that error spoils the stream */
    bool
        holds_partial; /* likewise, until it is cancelled: it has taken bytes that no request got */
};

/* The bytes of an input that lie between two marks. */
static inline uint64_t input_bytes_between(enum framing framing, struct mark from, struct mark to)
{
    return to.offset - from.offset +
           (framing == FRAMING_LENGTH_PREFIXED ? (to.position - from.position) * PREFIX_BYTES : 0);
}

/* Makes a batch of a filled request, whose data is the buffer's. It has no checksums or mark yet.
 */
void input_request_describe(const struct input_request *request, struct buffer *buffer,
                            uint32_t message_bytes, struct batch *batch);

/* A path that names the input; empty for the generator and ZeroMQ. */
const char *input_path(const struct conf *conf);

/* For an input that `gives_messages`. `name` is such as "the program". */
int input_check_messages(const struct conf *conf, const char *name, struct error *err);

/* Neither takes a byte from the input, or waits for a FIFO's writer.
 */
int input_check(const struct conf *conf, struct error *err);
/* For any input but ZeroMQ, which has a folder of its own above the client. */
int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err);
