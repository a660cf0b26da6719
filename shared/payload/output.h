/* Where a receiver's bytes go: nowhere, a file or a series, a tree, a pipe or a command. */
#pragma once

#include "base/gap.h"
#include "base/name.h"
#include "base/path.h"
#include "base/resume.h"
#include "conf/conf.h"
#include "reactor/pool.h"

struct output;
struct workers;

struct output_start {
    struct mark mark;
    bool is_at_cursor; /* so the output should hold what the bookmark says */
    struct bookmark bookmark;
    struct content content;
    struct id stream;
};

/* Why an output is given nothing more. It then proves that it holds all that it was given. */
enum output_closing {
    CLOSING_NONE,
    CLOSING_EARLY, /* the receiver was stopped, or the output's reader has left */
    CLOSING_ENDED, /* with the stream; the broker hears of that only if this goes well */
};

/* `done` may be called before the call that was given the request returns. */
struct output_request {
    const struct output_start *start; /* first makes the output ready to go on from there */
    const struct batch *batch;        /* of one extent; with neither, it only opens a FIFO */
    uint32_t message_bytes;           /* what fixed framing expects */
    struct content content;           /* the stream's, as the batch's link has it */
    enum output_closing closing;
    bool is_last; /* the broker has heard of the end, so what a resume needs can go */
    void (*done)(struct output_request *request);
    struct error *error;      /* NULL if it went well */
    struct bookmark bookmark; /* after a write or a closing */
    uint64_t files;           /* that a flush has put in place */
    struct output *output;
    struct job job;
};

struct member_progress;
struct rejection;

struct output_ops {
    /* Writes finish in order. After one has failed, so do the rest. */
    void (*write)(struct output *output, struct output_request *request);
    /* Makes the writes that have finished last. Later writes may overlap it. */
    void (*flush)(struct output *output, struct output_request *request);
    /*
     * In place of `flush`, for an output with a reader. Moves `taken` past the whole messages that
     * have been read, and adds their size to `bytes`. Returns false once the reader has left.
     */
    bool (*poll)(struct output *output, struct mark *taken, uint64_t *bytes);
    /* Has every request that is left finish soon, failed if need be. No more may follow. */
    void (*cancel)(struct output *output);
    void (*destroy)(struct output *output);
    /* For one that `holds_batches`. The pool serves one link, and stays the output's. */
    int (*open_pool)(struct output *output, struct pool_layout layout, uint32_t window,
                     struct pool **pool, struct error *err);
    void (*on_gap)(struct output *output, const struct gap *gap);
    /* The receiver has had a turn, and its progress may have moved. */
    void (*follow)(struct output *output);
    /* For one that `holds_batches`, in a member of a group. */
    void (*get_progress)(struct output *output, struct member_progress *progress);
    /* Gives the oldest messages that its reader has rejected, and returns how many are left. */
    size_t (*take_rejections)(struct output *output, struct rejection *out, size_t *count);
    /* The link has gone, so other members get what the reader has not taken. */
    void (*drop_leases)(struct output *output);
    /* What threaded_write() runs on the worker, until `error` is set. */
    void (*take)(struct output *output, struct output_request *request);
};

struct output {
    const struct output_ops *ops;
    char name[PATH_MAX];
    bool has_reader;
    /* It only reads a batch, during its write, and cannot be harmed by bytes that change then. */
    bool takes_mapped;
    /* Its reader keeps batches after their write, and may take long. No link waits for that. */
    bool holds_batches;
    bool takes_messages;    /* with their envelopes and times; any other gets only the payload */
    bool is_all_or_nothing; /* what it takes counts for the cursor only once it has closed well */
    struct workers *worker; /* of an output that blocks */
    struct error error;     /* the worker's, until a request has failed */
};

/* A file's identity is odd, a folder's even, and any other output has none. */
static inline bool bookmark_is_of_folder(const struct bookmark *bookmark)
{
    return bookmark->file_identity != 0 && bookmark->file_identity % 2 == 0;
}

/* How many of the stream's gaps a folder has made up for, since its dataset was sent anew. */
static inline uint64_t bookmark_mended_gaps(const struct bookmark *bookmark)
{
    return bookmark_is_of_folder(bookmark) ? bookmark->file_bytes : 0;
}

/* The refusal for an output, in such a `state` as "missing", that lacks all before the cursor. */
int output_refuse_tail(const char *name, const char *state, struct mark cursor, struct error *err);

/* A path that names the output; empty for discard and ZeroMQ. */
const char *output_path(const struct conf *conf);

/* Changes nothing. A file that holds data passes if a cursor may yet account for it. */
int output_check(const struct conf *conf, struct error *err);
/* For any output but ZeroMQ, which has a folder of its own above the client. */
int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err);
