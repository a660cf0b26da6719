/* A log's files: making, rolling and trimming segments. What blocks is done in a job. */
#include "store/log_internal.h"

/* Segments start small and double, so that a short stream does not reserve much. */
#define FIRST_SEGMENT_BYTES (32 * MIB)

static struct log *log_of(struct job *job)
{
    return OWNER_OF(job, struct log, job);
}

static void make_spare(struct job *job)
{
    struct log *log = log_of(job);
    uint64_t bytes = min_u64(FIRST_SEGMENT_BYTES << min_u64(log->spare_sequence, 16),
                             align_up(log->setup.segment_bytes, BLOCK_BYTES));
    bytes = max_u64(bytes, record_bytes_max(&log->setup.shape) + BLOCK_BYTES);
    log->spare = (struct log_segment){
        .file = folder_create_segment(&log->folder, log->spare_sequence, bytes, &log->job_error),
        .file_bytes = bytes,
    };
}

static void make_stream(struct job *job)
{
    struct log *log = log_of(job);
    if (folder_create(&log->folder, &log->identity, &log->job_error) == 0)
        make_spare(job);
}

/* The log is whole without any of this, so none of it can fail the stream. */
static void trim(struct job *job)
{
    struct log *log = log_of(job);
    struct disk *disk = log->folder.disk;
    if (log->spare.file >= 0) {
        disk->ops->close(disk, log->spare.file);
        disk->ops->unlink(disk, folder_segment_path(&log->folder, log->spare_sequence).text);
    }
    if (log->error.code == 0)
        disk->ops->truncate(disk, log_last_segment(log)->file, log_last_segment(log)->used_bytes);
    if (log->has_ended) {
        struct identity ended = log->identity;
        ended.has_ended = true;
        ended.end = log->durable;
        folder_write_identity(&log->folder, &ended);
    }
    for (uint64_t i = log->first_unsynced; i < log->segment_count; i++)
        disk->ops->close(disk, log->segments[i].file);
}

static void on_job_done(struct job *job)
{
    struct log *log = log_of(job);
    log->job_is_running = false;
    if (log->state == LOG_TRIMMING) {
        pool_empty(&log->write_pool);
        log_move(log, LOG_CLOSED);
        return;
    }
    if (log->state == LOG_OPENING) {
        if (!log_roll(log))
            log_fail(log, &log->job_error);
        log_move(log, LOG_OPEN);
    }
    task_defer(log->setup.core, &log->pump);
}

static void start_job(struct log *log, void (*work)(struct job *job))
{
    ASSERT(!log->job_is_running);
    log->job = (struct job){ .work = work, .done = on_job_done };
    log->job_is_running = true;
    core_offload(log->setup.core, &log->job);
}

void log_start_creating(struct log *log)
{
    start_job(log, make_stream);
}

void log_start_spare(struct log *log)
{
    if (log->job_is_running || log->spare.file >= 0 || log->job_error.code != 0)
        return;
    log->spare_sequence = log->segment_count;
    start_job(log, make_spare);
}

void log_start_trimming(struct log *log)
{
    log_move(log, LOG_TRIMMING);
    start_job(log, trim);
}

bool log_roll(struct log *log)
{
    if (log->job_is_running || log->spare.file < 0)
        return false;
    log->segments =
        reallocate(log->segments, align_up(log->segment_count + 1, 64), sizeof(log->spare));
    log->segments[log->segment_count++] = log->spare;
    log->spare.file = -1;
    return true;
}
