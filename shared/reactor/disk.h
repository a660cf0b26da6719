/*
 * What the log needs of a file system. `submit` is for a core and completes later; `close` and
 * `read_clock` are quick; the rest block, and belong in a job or an offline tool. A status is 0 or
 * -errno. The files and folders that they make are their owner's alone.
 */
#pragma once

#include <sys/uio.h>

#include "reactor/core.h"

enum disk_verb {
    DISK_READ,
    DISK_WRITE,
    DISK_SYNC, /* covers the writes that completed before it was submitted */
};

#define DISK_PARTS_MAX 3
/* The file in a log folder that its broker has locked. */
#define LOCK_NAME ".lock"

/* Addresses, lengths and offsets are multiples of BLOCK_BYTES. */
struct disk_io {
    enum disk_verb verb;
    int file;
    uint64_t offset;
    struct iovec parts[DISK_PARTS_MAX];
    unsigned part_count;
    bool is_durable; /* a write that syncs its own bytes before it completes */
    bool is_zeros;   /* a write of zeros, where records will later go */
    /* 0 once every byte has moved. A read that meets the end of the file gives -ENODATA. */
    int result;
    void (*done)(struct disk_io *io);
    /* The disk uses these, and also consumes `offset` and `parts`. */
    struct disk *disk;
    struct job job;
};

enum disk_access {
    DISK_OPEN_READ,
    DISK_OPEN_WRITE,
    DISK_CREATE, /* the file must not exist */
};

struct disk_stat {
    uint64_t bytes;
    uint64_t age_ns; /* since the last write */
    uint64_t link_count;
};

/* The wall clock, from which files take their times, against one that nobody can set. */
struct disk_clock {
    uint64_t boot;      /* differs each time that the host starts */
    uint64_t booted_ns; /* the wall clock less the uptime, which only a step changes */
    uint64_t uptime_ns;
};

typedef void disk_visit_fn(const char *name, void *context);

struct disk_ops {
    void (*submit)(struct disk *disk, struct disk_io *io);
    int (*perform)(struct disk *disk, struct disk_io *io);
    /* Returns the file, or -errno. */
    int (*open)(struct disk *disk, const char *path, enum disk_access access);
    void (*close)(struct disk *disk, int file);
    int (*stat)(struct disk *disk, int file, struct disk_stat *stat);
    /* Gives the size of the file at a path. Unless `file` is -1, any other there gives -ESTALE. */
    int (*find)(struct disk *disk, const char *path, int file, uint64_t *bytes);
    /* Durably gives a file the time of a write that long ago. */
    int (*set_age)(struct disk *disk, const char *path, uint64_t age_ns);
    struct disk_clock (*read_clock)(struct disk *disk);
    int (*allocate)(struct disk *disk, int file, uint64_t bytes);
    int (*truncate)(struct disk *disk, int file, uint64_t bytes);
    int (*rename)(struct disk *disk, const char *from, const char *to);
    /* Removes a file, or an empty folder. */
    int (*unlink)(struct disk *disk, const char *path);
    int (*make_folder)(struct disk *disk, const char *path);
    /*
     * Takes every right to a file or folder from all but its owner. It leaves alone a symbolic
     * link, and a sticky folder such as /tmp.
     */
    int (*make_private)(struct disk *disk, const char *path);
    int (*sync_folder)(struct disk *disk, const char *path);
    /* Visits the names in order, but none that starts with a dot. */
    int (*list)(struct disk *disk, const char *path, disk_visit_fn *visit, void *context);
};

struct disk {
    const struct disk_ops *ops;
};

/* Whether a call failed for want of something that may come back, and so is worth repeating. */
static inline bool disk_is_short(int code)
{
    return code == -ENOSPC || code == -EDQUOT || error_is_of_descriptors(code);
}

/* One blocking transfer or sync. */
static inline int disk_perform(struct disk *disk, enum disk_verb verb, int file, uint64_t offset,
                               void *data, uint64_t bytes)
{
    struct disk_io io = {
        .verb = verb,
        .file = file,
        .offset = offset,
        .parts = { { data, bytes } },
        .part_count = 1,
    };
    return disk->ops->perform(disk, &io);
}
