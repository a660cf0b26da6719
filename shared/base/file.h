/* What several programs do to a whole file: keep others out of it, or replace it. */
#pragma once

#include <stdio.h>

#include "base/path.h"

/*
 * Locks a file that is open for writing, until it is closed. Gives -EBUSY if another holds it, and
 * any other error where the file system has no locks.
 */
int file_lock(int fd);

/* A new file, written beside the one that it replaces, so that no reader sees half of it. */
struct draft {
    FILE *file;
    const char *target;
    char path[PATH_MAX];
};

int draft_open(struct draft *draft, const char *target, struct error *err);
/* Closes it and puts it in place. After an error the draft is gone, and the target is as it was. */
int draft_commit(struct draft *draft, struct error *err);
