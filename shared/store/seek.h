/* Finds the record that holds a durable position, or the damage that has taken it. */
#pragma once

#include "store/log.h"

struct log_seek {
    struct log *log;
    struct task *wake; /* deferred when it is over */
    bool is_running;
    struct log_pin pin;

    uint64_t position;
    struct error error;
    struct span damage;
    struct log_address address; /* of the record */
    struct mark mark;           /* at the position, or after the damage */

    /* The helper works from these, since the log moves on meanwhile. */
    struct job job;
    struct mark start;
    struct mark durable;
};

/* The position must lie between the log's first and its durable end. */
void log_seek_start(struct log_seek *seek, struct log *log, uint64_t position, struct task *wake);

/* Gives -ESTALE, with the place to go on from, if retention has deleted the position. */
int log_check_kept(const struct log *log, uint64_t position, struct error *err);
/* The last segment that is known to start at or before a position, or NULL. */
const struct log_segment *log_segment_before(const struct log *log, uint64_t position);
