/* A run's progress, as one line on a terminal that is drawn over and over. */
#pragma once

#include <stdint.h>

/* What a line remembers of those before it. It starts as zeros. */
struct progress {
    uint64_t last_bytes;
    uint64_t last_ns;
    char rate[48];
    char line[256];
};

/*
 * A total of 0 ends a run and gives an empty line, and UINT64_MAX means that nobody knows. `stall`
 * may be NULL.
 */
const char *progress_describe(struct progress *progress, uint64_t delivered_bytes,
                              uint64_t total_bytes, const char *stall, uint64_t now_ns);

/* Draws that line over the last. */
void progress_show(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
/* The same for a job's log: a line each second. */
void progress_log(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
