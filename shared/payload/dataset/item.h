/*
 * A dataset travels as a pax archive. A folder comes both before and after what is in it, so that
 * it has its mode from the start and its time at the end. A range of a file is an entry under the
 * file's name, with the attribute RANGE_ATTRIBUTE: "INDEX COUNT FILE_BYTES".
 */
#pragma once

#include <sys/stat.h>

#include "base/list.h"
#include "base/resume.h"
#include "conf/conf.h"

#define OWN_ATTRIBUTES "user.weir."
#define RANGE_ATTRIBUTE OWN_ATTRIBUTES "range"
#define SPLIT_BYTES_MIN (64 * MIB)
/* What a receiver keeps in its folder while files are on their way. */
#define PARTIAL_PREFIX ".weir-partial-"

/* A user attribute, or an ACL in the kernel's form. */
struct attribute {
    struct attribute *next;
    const char *value;
    size_t bytes;
    char name[];
};

/* One entry of the archive, as a receiver holds it. */
struct item {
    struct list node;
    uint64_t number; /* where its data starts in the stream */
    mode_t mode;
    uid_t owner;
    gid_t group;
    struct timespec time;
    uint64_t bytes;        /* with its holes */
    uint64_t stored_bytes; /* in the archive */
    struct span *runs;     /* of data between the holes; NULL if it has none */
    size_t run_count;
    struct share range;
    uint64_t file_bytes;
    struct attribute *attributes;
    bool has_foreign_attributes; /* of kinds that are never kept */
    char *original;              /* the path of an earlier item, if this is a hard link to that */

    mode_t allowed;   /* the bits that it, and a folder that is made for it, may have */
    int fd;           /* of a finished file that has yet to be synced, or -1 */
    bool is_in_place; /* since before a restart, so its data is not needed */
    bool is_dropped;  /* its sender took it back, or never finished it */
    bool was_copied;  /* into place, so the staged file is still there */
    bool is_resent;   /* so it may replace what this stream has put at its path */
    bool may_replace; /* whatever is at its path */
    bool is_summed;   /* all of its data, or a link's target, is in `checksum` */
    uint32_t checksum;
    char path[];
};

void item_free(struct item *item);

/* Where a range starts. With `index` equal to `count`, that is the end of the file. */
static inline uint64_t range_offset(uint32_t index, uint32_t count, uint64_t file_bytes)
{
    return min_u64(file_bytes, index * align_up(divide_up(file_bytes, count), MIB));
}

static inline uint64_t range_bytes(struct share range, uint64_t file_bytes)
{
    return range_offset(range.index + 1, range.count, file_bytes) -
           range_offset(range.index, range.count, file_bytes);
}
