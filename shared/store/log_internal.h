/* What the parts of a log, each in a file of its own, use of one another. */
#pragma once

#include "store/log.h"

/* log.c */
void log_wake(struct log *log);
void log_move(struct log *log, enum log_state next);
/* For batches of that shape. The caller then describes what they are. */
int log_start_opening(struct log *log, const struct shape *shape, struct error *err);
void log_fail(struct log *log, const struct error *err);
/* Stops it for a message that has changed, which is no fault of the disk's. */
void log_refuse_message(struct log *log, uint64_t position);
/* Fails the log, unless the error is a shortage: that is kept in `shortage`, and the log rests. */
void log_handle_error(struct log *log, const struct error *err, struct error *shortage);

static inline bool log_is_backing_off(const struct log *log)
{
    return list_is_linked(&log->retry.node);
}

/* log_writes.c */
struct pool_layout log_write_layout(const struct shape *shape);
void log_pump_writes(struct log *log);

/* log_files.c. Each of these starts the log's one job. */
void log_start_creating(struct log *log);
/* With `bytes_needed` it is being waited for, and so may be as small as that. */
void log_start_spare(struct log *log, uint64_t bytes_needed);
void log_start_trimming(struct log *log);
void log_start_deleting(struct log *log);

void log_start_job(struct log *log, void (*work)(struct job *job), void (*done)(struct job *job));
struct log *log_end_job(struct job *job);
void log_close_superblock(struct log *log);

/* Makes the spare segment the last. Returns false while there is none. */
bool log_roll(struct log *log, struct mark start);

/* log_checks.c. The first three block, and give -EIO if a file is no longer the one that is open.
 */
int log_check_lock(const struct log *log, struct error *err);
/* The lock and the superblock. A job calls it before it changes a file by its name. */
int log_check_folder(const struct log *log, struct error *err);
/* Those and an open segment. */
int log_check_segment(const struct log *log, const struct log_segment *segment, struct error *err);
void log_pump_segment_check(struct log *log);

/* log_memo.c. Loads the log from its memo, if the files are as that left them. It blocks. */
bool log_recall(struct log *log);

/* log_recovery.c. Takes over a superblock that was read, and the durable end. */
void log_adopt(struct log *log, const struct superblock *superblock, struct mark end);

/* Finds the end of a stored log that nothing has been loaded into. It blocks. */
int log_recover(struct log *log, struct error *err);

/* log_cutting.c */
void log_pump_cut(struct log *log);

/* repair.c */
void log_pump_repair(struct log *log);
bool log_is_repair_running(const struct log *log);

/* log_retention.c. Drops the closed segments that end at or before a position, unless pinned. */
void log_drop_before(struct log *log, uint64_t position);

/* log_asides.c */
void log_require_groups(struct log *log);
/* False for a broadcast, until log_copy_broadcast() has been called often enough. */
bool log_may_write(const struct log *log, const struct batch *batch);
void log_copy_broadcast(struct log *log, const struct batch *batch);
/* The saved superblock has this first position. */
void log_let_go_of_broadcasts(struct log *log, uint64_t first);
void log_prune_broadcasts(struct log *log);
/* For the superblock that is about to be saved. */
void log_count_asides(struct log *log);
void log_release_removals(struct log *log);
/* After loading: a replica that has fewer than it had counted takes them from another. */
void log_note_missing_asides(struct log *log);
/* For recovery, which has found the log's end. It blocks. */
int log_recover_asides(struct log *log, const struct superblock *superblock, uint64_t end,
                       struct error *err);

/* log_ages.c */
/* Whether the wall clock has gained on its segments, so that their files need new times. */
bool log_has_false_ages(const struct log *log);
void log_note_clock(struct log *log);
/* For recovery, which has taken each segment's age from its file. It blocks. */
void log_correct_ages(struct log *log);

/* log_times.c. Before retention drops that many segments, which leaves `first`. */
void log_note_expired_times(struct log *log, size_t count, struct mark first);

/* log_saver.c */
void log_saver_init(struct log *log);
void log_pump_saver(struct log *log);

/* The first segment that still has its file open. There must be one. */
static inline struct log_segment *log_first_open(const struct log *log)
{
    return &log->segments[log->segment_count - log->open_count];
}

static inline struct log_segment *log_last_segment(const struct log *log)
{
    return &log->segments[log->segment_count - 1];
}

/* log_zeros.c */
/* Writes zeros ahead in the last open segment, if that is worth it. No record may pass them then.
 */
void log_zero_ahead(struct log *log);

/* log_syncs.c */
/* Syncs what has been written, if anything has. No sync may be in flight. */
void log_start_sync(struct log *log);
/* A sync has two parts: the disk's, which the caller starts, and a check of the files if due. */
void log_begin_sync(struct log *log, const struct log_segment *segment,
                    const struct segment_progress *target);
/* Each ends the disk's part, for a write that has synced itself, or has failed. */
void log_end_own_sync(struct log *log, uint64_t began_ns);
void log_abandon_own_sync(struct log *log);
void log_describe_io(const struct log *log, const struct disk_io *io, uint64_t sequence,
                     struct error *err);
