/*
 * A repair lays one damaged segment out anew, from the batches that are sound in it and those that
 * its owner supplies. The new file takes the old one's place in one step, and only if it has gained
 * a batch. So a power cut leaves one or the other, and no sound batch is ever given up. The log can
 * be read and written meanwhile.
 */
#pragma once

#include "store/log.h"

enum repair_phase {
    REPAIR_WORKING,
    REPAIR_WANTING, /* the batch at `position` */
    REPAIR_OVER,    /* the log's flaws and damage are up to date */
};

struct repair_status {
    enum repair_phase phase;
    uint64_t position;
    /* Once it is over. */
    struct error error;
    uint64_t gained_count; /* of messages */
    struct span lost;      /* from the first position that is still lost to the last, or empty */
};

/*
 * For a position that is durable and kept. A log has one repair at a time, and is not idle until
 * that is destroyed. Gives NULL when memory has run out.
 */
struct log_repair *log_repair_start(struct log *log, uint64_t position);
/* It must be over. */
void log_repair_destroy(struct log_repair *repair);
const struct repair_status *log_repair_status(const struct log_repair *repair);

/*
 * These two answer REPAIR_WANTING. The batch is as segment_draft_add() takes it, and is checked
 * here. It stays put while the repair is working.
 */
void log_repair_supply(struct log_repair *repair, const struct batch *batch);
/* Nobody has a batch before that position. */
void log_repair_skip(struct log_repair *repair, uint64_t position);
/* Has it end soon with -ECANCELED, unless it is just succeeding. */
void log_repair_cancel(struct log_repair *repair);
