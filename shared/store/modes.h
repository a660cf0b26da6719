/* Closes a log to other users, whatever modes an earlier release or a restored copy gave it. */
#pragma once

#include "reactor/disk.h"

/*
 * Makes each stream's folder and files private, and the log folder too unless it holds anything
 * else: it may be one that others use, such as /scratch. It blocks. It does all that it can, and
 * gives the first error.
 */
int log_make_private(struct disk *disk, const char *log_dir, struct error *err);
