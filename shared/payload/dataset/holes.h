/* Finds the holes of a file, and writes files so that their zeros become holes. This blocks. */
#pragma once

#include "base/resume.h"

/* Beyond so many runs of data, the smaller holes between them travel as zeros. */
#define RUNS_MAX 16384

/*
 * Lists the runs of data within a part of a file, with offsets from that part's start. Returns how
 * many there are, or -errno.
 */
int holes_find_runs(int fd, struct span part, struct span runs[RUNS_MAX]);

/*
 * Writes to a place that reads as zeros so far, and passes over blocks of zeros. Returns 1 if it
 * passed over the last, so that the file may be too short; or else 0 or -errno.
 */
int holes_write(int fd, const uint8_t *data, uint64_t bytes, uint64_t offset);
/* Copies all of a file to an empty one. Returns 0 or -errno. */
int holes_copy(int from, int to);
