/*
 * A log folder holds the logs of some of a broker's streams. It is read, probed and locked before
 * the broker starts. One of several does that on a thread of its own, since its disk may hang.
 */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "base/path.h"
#include "daemon/roster.h"
#include "reactor/files.h"
#include "reactor/thread.h"

struct log_folder {
    char path[PATH_MAX];
    bool is_alone;
    bool is_real;
    struct disk *disk;    /* for calls that block, on any thread */
    struct error failure; /* why it cannot be used, once it has been awaited */
    struct thread thread;

    /* These are set by the time of `is_read`. */
    atomic_bool is_read;
    char real_path[PATH_MAX];
    uint64_t device;
    uint64_t inode;
    struct roster roster;
    json_t *streams; /* their names, as keys */

    /* These are valid only without a `failure`. */
    struct error error;
    struct direct_io direct_io;
    int lock_file;
};

/* Starts to open a folder whose first three fields are set. Without `is_real` it only checks. */
int log_folder_open(struct log_folder *folder, struct error *err);
/* Waits for that until a time of the wall clock, and sets `failure`. */
void log_folder_await(struct log_folder *folder, uint64_t deadline_ns);
/* Lists the streams of a folder that was opened alone. */
int log_folder_list(struct log_folder *folder, struct error *err);

/* These block. The first returns 1 or 0, or -errno if the folder has failed or was taken away. */
int log_folder_holds(const struct log_folder *folder, const char *stream);
/* Writes a block there, to see that a new stream could. Returns 0 or -errno. */
int log_folder_try(const struct log_folder *folder, uint64_t *free_bytes);
