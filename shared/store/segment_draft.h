/*
 * A draft is a whole segment that is written apart from the log, and takes its place in one step.
 * So records can be laid out anew while a power cut endangers none. They are packed as tightly as
 * they can be, and so fit wherever they have fitted before. Everything here blocks.
 */
#pragma once

#include "store/folder.h"
#include "store/time_index.h"
#include "store/write_buffer.h"

/* What the segment's own record says. */
struct draft_head {
    uint64_t sequence;
    struct mark start;
    uint64_t previous_bytes;
    struct timed_record previous_last;
};

struct segment_draft {
    const struct folder *folder;
    struct draft_head head;
    int file;
    struct write_buffer write_buffer;
    struct time_index index;
    uint64_t bytes; /* that have been written; in the end, where its records end */
    uint64_t first_ns;
    struct timed_record last;
    struct mark last_mark;
    struct mark end;
    bool has_replaced; /* the old segment, though perhaps not durably */

    /* The owner may set these before it commits. */
    uint64_t bytes_max; /* as the next segment says */
    uint64_t age_ns;
};

/* A folder has one draft at a time. Close it even after an error. */
int segment_draft_open(struct segment_draft *draft, const struct folder *folder,
                       const struct superblock *superblock, const struct draft_head *head,
                       struct error *err);
/*
 * The batch has one extent. A large one is alone in whole blocks, whose rest may be changed. Any
 * that are left out before it will read as damage.
 */
int segment_draft_add(struct segment_draft *draft, const struct batch *batch, struct error *err);
/* Durably replaces the segment of that number, if there is one. It must hold a batch. */
int segment_draft_commit(struct segment_draft *draft, struct error *err);
void segment_draft_close(struct segment_draft *draft);
