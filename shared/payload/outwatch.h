/*
 * Notices when someone else empties, extends, rewrites, removes or replaces the regular file that a
 * receiver is writing. All of this blocks.
 *
 * Writes are appended, so a file that was cut stays short and does not get a hole. Its contents
 * are read back only if another process of this host has had it open.
 */
#pragma once

#include "base/error.h"

struct outwatch {
    int fd;           /* of the file; -1 while none is watched, and then every check passes */
    const char *name; /* for messages */
    bool is_own;      /* so `name` leads to it, and no other process may append to it */
    bool is_linked;
    int flags; /* that the descriptor had */
    int inotify_fd;
    int inotify_watch;
    uint64_t file_bytes;
};

#define OUTWATCH_NONE ((struct outwatch){ .fd = -1, .inotify_fd = -1 })

/* Watches this file instead of the last. Writes go to its end from now on. */
int outwatch_begin(struct outwatch *watch, int fd, const char *name, bool is_own,
                   struct error *err);
/* The file is still open. */
void outwatch_destroy(struct outwatch *watch);

/* After each write. */
int outwatch_count(struct outwatch *watch, uint64_t bytes, struct error *err);
/* Whether it is still where it was. This alone may run beside outwatch_count(). */
int outwatch_check_path(const struct outwatch *watch, struct error *err);
/* Whether it is in place, and its last `bytes` have this checksum. */
int outwatch_check(struct outwatch *watch, uint64_t bytes, uint32_t checksum, struct error *err);

/* The checksum of a part of a file. Returns 0 or -errno. */
int outwatch_read_back(int fd, uint64_t offset, uint64_t bytes, uint32_t *checksum);
