/* Between a log's writes and syncs, in log.c, and its files, in log_files.c. */
#pragma once

#include "store/log.h"

void log_fail(struct log *log, const struct error *err);
void log_move(struct log *log, enum log_state next);

/* Each starts the log's one job. */
void log_start_creating(struct log *log);
void log_start_loading(struct log *log);
void log_start_spare(struct log *log);
void log_start_trimming(struct log *log);

/* Makes the spare segment the last. Returns false while there is none. */
bool log_roll(struct log *log);

static inline struct log_segment *log_last_segment(const struct log *log)
{
    return &log->segments[log->segment_count - 1];
}
