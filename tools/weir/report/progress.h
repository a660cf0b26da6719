/* A run's progress, as one line on a terminal that is drawn over and over. */
#pragma once

#include <stdint.h>

/* A total of 0 wipes the line, and UINT64_MAX means that nobody knows. `stall` may be NULL. */
void progress_show(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
/* The same for a job's log: a line each second. */
void progress_log(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
