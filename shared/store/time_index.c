#include "store/time_index.h"

struct record_stamp time_index_add(struct time_index *index, struct timed_record record)
{
    struct record_stamp stamp = { .time_ns = record.time_ns };
    unsigned depth = index->depth;
    uint64_t span = depth > 0;
    if (depth > 0)
        stamp.previous = index->chain[depth - 1].record.offset;
    /* Two jumps of one length in a row become one. */
    if (depth > 2 && index->chain[depth - 1].span == index->chain[depth - 2].span) {
        span += 2 * index->chain[depth - 1].span;
        depth -= 2;
    }
    if (depth > 0) {
        stamp.jump = index->chain[depth - 1].record.offset;
        stamp.jump_ns = index->chain[depth - 1].record.time_ns;
    }
    ASSERT(depth < COUNT_OF(index->chain));
    index->chain[depth].record = record;
    index->chain[depth].span = span;
    index->depth = depth + 1;
    return stamp;
}
