/*
 * One stream's log, with group commit. Writes overlap one another and the one sync in flight. What
 * is durable is the gapless prefix that had been written before a successful sync began. After a
 * write or sync has failed, nothing more becomes durable.
 */
#pragma once

#include "reactor/pool.h"
#include "stats/counters.h"
#include "store/folder.h"

/* A batch in the log's care. It and its buffer stay put until it is written or the log has closed.
 */
struct log_entry {
    struct list node;
    const struct batch *batch;
    struct log_address address; /* known by the time that it is written */
};

enum log_state {
    LOG_OPENING,
    LOG_OPEN,
    LOG_TRIMMING,
    LOG_CLOSED, /* nothing is in flight, and it can still be read */
};

struct log_segment {
    int file; /* open until all of it is durable and it is not the last */
    uint64_t file_bytes;
    uint64_t used_bytes;
    uint64_t written_bytes;
    uint64_t durable_bytes;
    struct mark written;
};

struct log_setup {
    struct core *core;
    struct task *wake; /* deferred whenever the state, a watermark or the error changes */
    struct counters *counters;
    struct shape shape;
    uint64_t segment_bytes;
    uint32_t writes_max;
};

struct log {
    struct log_setup setup;
    struct folder folder;
    struct identity identity;
    enum log_state state;
    struct error error;
    struct mark appended;
    struct mark written;
    struct mark durable;
    bool is_closing;
    bool is_ending;
    bool end_is_submitted;
    bool has_ended; /* the end record is durable */

    struct task pump;
    struct list entries; /* not yet in a write */
    struct pool write_pool;
    struct list writes; /* in flight, or done behind one that is not */
    struct busy_time writing;

    struct log_segment *segments; /* indexed by sequence number */
    uint64_t segment_count;
    uint64_t first_unsynced;
    struct disk_io sync;
    bool is_syncing;
    struct log_segment sync_target; /* the segment as it was when the sync began */
    uint64_t sync_began_ns;

    /* The helper owns these while the job runs. */
    struct job job;
    bool job_is_running;
    struct log_segment spare; /* the next segment, made ahead of need */
    uint64_t spare_sequence;
    struct error job_error;
};

/* The memory that an open log takes. */
uint64_t log_cost(const struct shape *shape, uint32_t writes_max);

/* Starts to make a new stream in `folder`. Every failure ends in LOG_CLOSED with an error. */
struct log *log_create(const struct log_setup *setup, const struct folder *folder);
/*
 * Starts to load a stored stream, for reading only. It ends in LOG_CLOSED, with -ENOENT if there
 * is none.
 */
struct log *log_load(const struct log_setup *setup, const struct folder *folder);
void log_destroy(struct log *log);

void log_append(struct log *log, struct log_entry *entry);
/* Makes all that was appended durable, and closes. With `ends`, the stream's end is recorded. */
void log_close(struct log *log, bool ends);
