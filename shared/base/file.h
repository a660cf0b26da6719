/* What several programs do to a whole file: keep others out of it, copy its mode, or replace it. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/path.h"

/*
 * Locks a file that is open for writing, until it is closed. Gives -EBUSY if another holds it, and
 * any other error where the file system has no locks.
 */
int file_lock(int fd);

/*
 * The permission bits for a copy of an open file or folder, whose own are in `mode`. They give
 * nobody more than its ACL does, although the copy has none.
 */
uint16_t file_content_mode(int fd, mode_t mode);

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

struct fd_path {
    char text[32];
};

/* A path that leads to an open file, wherever that is now. */
struct fd_path file_path_of(int fd);

/* Whether syncfs() is known to make all files and names on this file system last. */
bool file_can_sync_all(int fd);

/* What tells an open file or folder from any other. Returns 0 or -errno. */
int file_identity(int fd, uint64_t *identity);

/* Makes the name of a file or folder, which is open as `fd`, last. Returns 0 or -errno. */
int file_sync_name(int fd, const char *path);

/*
 * A new file, written beside the one that it replaces, so that no reader sees half of it. It is
 * never more open than that one.
 */
struct draft {
    FILE *file;
    const char *target;
    char path[PATH_MAX];
};

int draft_open(struct draft *draft, const char *target, struct error *err);
/* Closes it and puts it in place. After an error the draft is gone, and the target is as it was. */
int draft_commit(struct draft *draft, struct error *err);
