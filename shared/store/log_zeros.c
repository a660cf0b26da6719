/*
 * A block of a new file is only reserved, and its first write changes the file system's records,
 * which the next sync must write too. That doubles the time of a small sync. So a log whose syncs
 * are small writes zeros ahead of its records, a stretch at a time, and pays that price once for
 * each stretch.
 */
#include "store/log_internal.h"

/* Up to here, a sync's own cost is most of its time. Beyond it the zeros cost more than they save.
 */
#define SMALL_SYNC_BYTES (32 * KIB)
#define STRETCH_BYTES MIB
/* Left between the records and a stretch, so that they seldom have to wait for it. */
#define HEAD_START_BYTES (64 * KIB)

/* Never written to, so it takes no memory. */
static _Alignas(BLOCK_BYTES) uint8_t zeros[STRETCH_BYTES];

/* The log is whole without it. A disk that has a fault will show that to the records too. */
static void on_zeroed(struct disk_io *io)
{
    struct log *log = OWNER_OF(io, struct log, zeroing);
    log->is_zeroing = false;
    if (io->result < 0)
        log_last_segment(log)->zeroed_bytes = log_last_segment(log)->file_bytes;
    task_defer(log->setup.core, &log->pump);
}

void log_zero_ahead(struct log *log)
{
    struct log_segment *segment = log_last_segment(log);
    uint64_t start = max_u64(segment->zeroed_bytes, segment->used_bytes + HEAD_START_BYTES);
    bool has_small_syncs = log->mean_sync_bytes > 0 && log->mean_sync_bytes <= SMALL_SYNC_BYTES;
    if (!has_small_syncs || log->is_zeroing || log->is_closing || start >= segment->file_bytes ||
        start > segment->used_bytes + STRETCH_BYTES)
        return;
    segment->zeroed_bytes = min_u64(start + STRETCH_BYTES, segment->file_bytes);
    log->is_zeroing = true;
    log->zeroing_offset = start;
    log->zeroing = (struct disk_io){ .verb = DISK_WRITE,
                                     .file = segment->file,
                                     .offset = start,
                                     .parts = { { zeros, segment->zeroed_bytes - start } },
                                     .part_count = 1,
                                     .is_zeros = true,
                                     .done = on_zeroed };
    log->folder.disk->ops->submit(log->folder.disk, &log->zeroing);
}
