/*
 * A segment's index of times lies in its records' stamps, and so needs no write of its own. Each
 * batch links to the one before it, and jumps to one that is 1, 3, 7, 15 or more batches back, as
 * in Myers's random-access stack. From a segment's last batch, any other is a logarithmic number of
 * steps away.
 */
#pragma once

#include "store/record.h"

/* A batch in a segment. Both are 0 where none is known. */
struct timed_record {
    uint64_t offset;
    uint64_t time_ns;
};

/* What the writer keeps: the chain of jumps from the newest batch, oldest first. It starts zeroed.
 */
struct time_index {
    unsigned depth;
    struct {
        struct timed_record record;
        uint64_t span; /* how many batches its jump passes */
    } chain[64];
};

/* Returns the stamp for the segment's next batch. */
struct record_stamp time_index_add(struct time_index *index, struct timed_record record);
