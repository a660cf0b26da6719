/* A log's files: making, rolling and trimming segments. What blocks is done in a job. */
#include <stdlib.h>
#include <string.h>

#include "store/log_internal.h"

/* Segments start small and double, so that a short input does not reserve much. */
#define FIRST_SEGMENT_BYTES (32 * MIB)
/* Retention deletes whole segments, so several must fit in its limit. */
#define SEGMENTS_PER_RETENTION 8
#define SMALLEST_SEGMENT_BYTES (64 * KIB)

static struct log *log_of(struct job *job)
{
    return OWNER_OF(job, struct log, job);
}

void log_start_job(struct log *log, void (*work)(struct job *job), void (*done)(struct job *job))
{
    ASSERT(!log->job_is_running);
    log->job = (struct job){ .work = work, .done = done };
    log->job_is_running = true;
    log->job_error.code = 0;
    core_offload(log->setup.core, &log->job);
}

struct log *log_end_job(struct job *job)
{
    struct log *log = log_of(job);
    log->job_is_running = false;
    log_wake(log);
    return log;
}

void log_close_superblock(struct log *log)
{
    if (log->superblock_file >= 0)
        log->folder.disk->ops->close(log->folder.disk, log->superblock_file);
    log->superblock_file = -1;
}

static void create(struct job *job)
{
    struct log *log = log_of(job);
    if (log_check_lock(log, &log->job_error) == 0 &&
        folder_create(&log->folder, &log->saver.draft, &log->job_error) == 0)
        log->superblock_file = folder_open_superblock(&log->folder, &log->job_error);
}

static void on_created(struct job *job)
{
    struct log *log = log_end_job(job);
    log->file_shortage.code = 0;
    log->is_stored = log->job_error.code == 0;
    if (log->state == LOG_COPYING) {
        log->error = log->job_error;
        log->has_fault |= log->error.code == -EIO;
        log_move(log, LOG_CLOSED);
    } else if (!log->is_stored) {
        log_handle_error(log, &log->job_error, &log->file_shortage);
    }
}

void log_start_creating(struct log *log)
{
    if (log->state == LOG_OPENING && log_is_backing_off(log))
        return;
    log_note_clock(log);
    superblock_copy(&log->saver.draft, &log->superblock);
    log_start_job(log, create, on_created);
}

/* On a disk that is nearly full, what room is left goes to ever smaller segments. */
static void make_spare(struct job *job)
{
    struct log *log = log_of(job);
    struct log_segment *spare = &log->spare;
    log->was_recycled = false;
    if (log_check_folder(log, &log->job_error) < 0)
        return;
    if (log->taken.count > 0)
        spare->file = folder_recycle_segment(&log->folder, log->taken.sequences[0], spare->sequence,
                                             spare->file_bytes);
    log->was_recycled = spare->file >= 0;
    spare->zeroed_bytes = log->was_recycled ? spare->file_bytes : 0;
    while (spare->file < 0) {
        spare->file = folder_create_segment(&log->folder, spare->sequence, spare->file_bytes,
                                            &log->job_error);
        if (!disk_is_short(spare->file) || error_is_of_descriptors(spare->file) ||
            spare->file_bytes <= log->spare_bytes_min)
            return;
        spare->file_bytes =
            max_u64(align_up(spare->file_bytes / 2, BLOCK_BYTES), log->spare_bytes_min);
    }
}

static void on_spare_ahead(struct job *job)
{
    struct log *log = log_end_job(job);
    counter_add(log->setup.counters, COUNTER_segments_recycled, log->was_recycled);
}

/* All that came before it is made durable first, since a failure would end that. */
static void on_spare_needed(struct job *job)
{
    struct log *log = log_of(job);
    on_spare_ahead(job);
    if (log->spare.file >= 0)
        log->file_shortage.code = 0;
    else if (log->durable.position ==
             LIST_FIRST(&log->entries, struct log_entry, node)->batch->mark.position)
        log_handle_error(log, &log->job_error, &log->file_shortage);
}

static uint64_t usual_segment_bytes(const struct log *log)
{
    const struct broker_conf *conf = log->setup.conf;
    uint64_t bytes =
        min_u64(FIRST_SEGMENT_BYTES << min_u64(log->spares_made, 16), conf->segment_size);
    uint64_t limit = min_u64(log_bytes_limit(log), conf->retention.total_bytes);
    bytes = min_u64(bytes, max_u64(limit / SEGMENTS_PER_RETENTION, SMALLEST_SEGMENT_BYTES));
    return max_u64(align_up(bytes, BLOCK_BYTES),
                   record_bytes_max(&log->superblock.shape) + BLOCK_BYTES);
}

static void take_recyclable(struct log *log, unsigned most)
{
    for (log->taken.count = 0; log->taken.count < most && log->recycle_list.count > 0;)
        log->taken.sequences[log->taken.count++] =
            log->recycle_list.sequences[--log->recycle_list.count];
}

/* In the table of segments, so that rolling cannot fail, even after a repair has added one. */
static bool make_room_for_spare(struct log *log)
{
    if (log->segment_count + 1 < log->segment_capacity)
        return true;
    size_t capacity = 2 * log->segment_count + 16;
    struct log_segment *larger = reallocarray(log->segments, capacity, sizeof(*larger));
    if (larger == NULL)
        return false;
    log->segments = larger;
    log->segment_capacity = capacity;
    return true;
}

static void fail_spare(struct job *job)
{
    log_of(job)->was_recycled = false;
    (void)error_no_memory(&log_of(job)->job_error);
}

void log_start_spare(struct log *log, uint64_t bytes_needed)
{
    if (log->job_is_running || log->spare.file >= 0 || log_is_backing_off(log))
        return;
    log->has_tried_spare = true;
    log->spare = (struct log_segment){
        .sequence = log->next_sequence,
        .file = -1,
        .file_bytes = usual_segment_bytes(log),
    };
    log->spare_bytes_min = bytes_needed > 0 ? bytes_needed : log->spare.file_bytes;
    bool has_room = make_room_for_spare(log);
    take_recyclable(log, has_room ? 1 : 0);
    log_start_job(log, has_room ? make_spare : fail_spare,
                  bytes_needed > 0 ? on_spare_needed : on_spare_ahead);
}

bool log_roll(struct log *log, struct mark start)
{
    if (log->job_is_running || log->spare.file < 0 || log->is_zeroing)
        return false;
    log->spare.has_start = true;
    log->spare.start = start;
    ASSERT(log->segment_count < log->segment_capacity);
    log->segments[log->segment_count++] = log->spare;
    log->stored_bytes += log->spare.file_bytes;
    log->open_count++;
    log->next_sequence++;
    log->spares_made++;
    log->spare.file = -1;
    log->has_tried_spare = log->must_roll = false;
    return true;
}

/* The log is whole without any of this, so none of it can fail the stream. */
static void trim(struct job *job)
{
    struct log *log = log_of(job);
    struct disk *disk = log->folder.disk;
    bool is_ours = log_check_folder(log, &log->job_error) == 0;
    if (log->spare.file >= 0)
        disk->ops->close(disk, log->spare.file);
    if (log->spare.file >= 0 && is_ours)
        folder_remove_segment(&log->folder, log->spare.sequence, &log->job_error);
    for (unsigned i = 0; i < log->taken.count && is_ours; i++)
        folder_remove_segment(&log->folder, log->taken.sequences[i], &log->job_error);
    if (log->last.file < 0)
        return;
    /* One that someone has cut short would grow again, with zeros that hide the loss. */
    if (log_check_segment(log, &log->last, &log->job_error) == 0)
        disk->ops->truncate(disk, log->last.file, log->last.used_bytes);
    disk->ops->close(disk, log->last.file);
}

static void on_trimmed(struct job *job)
{
    struct log *log = log_end_job(job);
    log->spare.file = -1;
    log->file_shortage.code = 0;
    pool_empty(&log->write_pool);
    log_move(log, LOG_CLOSED);
}

void log_start_trimming(struct log *log)
{
    log->last = log->open_count > 0 ? *log_last_segment(log) : (struct log_segment){ .file = -1 };
    if (log->open_count > 0) {
        log->stored_bytes -= log->last.file_bytes - log->last.used_bytes;
        log_last_segment(log)->file_bytes = log->last.used_bytes;
    }
    for (; log->open_count > 1; log->open_count--)
        log->folder.disk->ops->close(log->folder.disk, log_first_open(log)->file);
    log->open_count = 0;
    list_init(&log->entries);
    log_move(log, LOG_TRIMMING);
    take_recyclable(log, RECYCLE_LIST_MAX);
    log_start_job(log, trim, on_trimmed);
}

static void delete_folder(struct job *job)
{
    struct log *log = log_of(job);
    log_close_superblock(log);
    if (log_check_lock(log, &log->job_error) == 0)
        folder_delete(&log->folder, &log->job_error);
}

static void on_deleted(struct job *job)
{
    struct log *log = log_end_job(job);
    log->error = log->job_error;
    log_move(log, LOG_CLOSED);
}

void log_start_deleting(struct log *log)
{
    log->saver.saved_changes = log->saver.changes;
    log_start_job(log, delete_folder, on_deleted);
}
