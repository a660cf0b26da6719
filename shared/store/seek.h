/* Finds the record that holds a durable position or a time, or the damage that has taken it. */
#pragma once

#include "store/log.h"

struct scan;

struct log_seek {
    struct log *log;
    struct task *wake; /* deferred when it is over */
    bool is_running;
    struct log_pin pin;

    uint64_t position;
    uint64_t time_ns;
    struct error error;
    struct span damage;
    struct log_address address; /* of the record; its offset is 0 if none was read */
    struct mark mark;           /* at the position, or after the damage */

    /* The helper works from these, since the log moves on meanwhile. */
    struct job job;
    void (*walk)(struct log_seek *seek, struct scan *scan);
    struct timed_record last; /* of the pinned segment */
    struct mark start;
    struct mark durable;
};

/* The position must lie between the log's first and its durable end. */
void log_seek_start(struct log_seek *seek, struct log *log, uint64_t position, struct task *wake);

/*
 * Finds the first message that has that time or a later one, or else the durable end. It may be
 * over at once. It fails if the message before that one may have been as late, with -ESTALE if
 * retention has deleted that.
 */
void log_seek_time(struct log_seek *seek, struct log *log, uint64_t time_ns, struct task *wake);
/* Runs the walk of a seek that is filled in, with the scan at the start of that segment. */
void log_seek_run(struct log_seek *seek, uint64_t sequence);
/* The error for a time that is asked of a message which has none. */
int log_refuse_timeless(uint64_t position, const char *key, struct error *err);

/* Gives -ESTALE, with the place to go on from, if retention has deleted the position. */
int log_check_kept(const struct log *log, uint64_t position, struct error *err);
/* The last segment that is known to start at or before a position, or NULL. */
const struct log_segment *log_segment_before(const struct log *log, uint64_t position);
