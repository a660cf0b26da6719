/* An open log has one sync in flight, and moves its durable mark when that has succeeded. */
#include "store/log_internal.h"

/* Waking a helper for every small sync would cost a stream of them a twentieth of its rate. */
#define CHECK_INTERVAL_NS (2 * MILLISECOND)

void log_describe_io(const struct log *log, const struct disk_io *io, uint64_t sequence,
                     struct error *err)
{
    error_format_system(err, io->result, "cannot %s %s", io->verb == DISK_SYNC ? "sync" : "write",
                        folder_segment_path(&log->folder, sequence).text);
}

static void end_sync_part(struct log *log)
{
    struct counters *counters = log->setup.counters;
    if (--log->sync_parts > 0)
        return;
    if (log->error.code == 0 && log->sync_target.bytes > 0) {
        counter_add_progress(counters, COUNTER_bytes_durable,
                             log->sync_target.mark.offset - log->durable.offset);
        counter_set(counters, COUNTER_finished_at_ns, core_now(log->setup.core));
        uint64_t bytes = log->sync_target.bytes - log_first_open(log)->durable_bytes;
        log->mean_sync_bytes =
            log->mean_sync_bytes == 0 ? bytes : (7 * log->mean_sync_bytes + bytes) / 8;
        log->is_in_lockstep = log->sync_target.newest.mark.position == log->durable.position &&
                              log->sync_target.mark.position == log->appended.position;
        log_first_open(log)->durable_bytes = log->sync_target.bytes;
        log->durable = log->sync_target.mark;
        log->newest = log->sync_target.newest;
        log_note_change(log, false);
    }
    log_wake(log);
}

/*
 * This need not wait for the sync, and so adds nothing to its time. Whoever takes the file away
 * after this takes the records too, as if it were just after the ack.
 */
static void check_sync(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, sync_check.job);
    log_check_segment(log, &log->sync_check.segment, &log->sync_check.error);
}

static void on_sync_checked(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, sync_check.job);
    if (log->sync_check.error.code != 0)
        log_fail(log, &log->sync_check.error);
    end_sync_part(log);
}

static void count_sync(const struct log *log)
{
    struct counters *counters = log->setup.counters;
    uint64_t now_ns = core_now(log->setup.core);
    counter_record(counters, HISTOGRAM_sync_latency_ns, now_ns - log->sync_began_ns);
    counter_add(counters, COUNTER_sync_ns, now_ns - log->sync_began_ns);
    counter_add(counters, COUNTER_syncs, 1);
}

void log_end_own_sync(struct log *log, uint64_t began_ns)
{
    log->sync_began_ns = began_ns;
    count_sync(log);
    end_sync_part(log);
}

void log_abandon_own_sync(struct log *log)
{
    log->sync_target.bytes = 0;
    end_sync_part(log);
}

static void on_synced(struct disk_io *io)
{
    struct log *log = OWNER_OF(io, struct log, sync);
    count_sync(log);
    /* Not even for want of space is a sync repeated: it may succeed although the data is gone. */
    if (io->result < 0) {
        struct error err;
        log_describe_io(log, io, log_first_open(log)->sequence, &err);
        log_fail(log, &err);
    }
    end_sync_part(log);
}

void log_begin_sync(struct log *log, const struct log_segment *segment,
                    const struct segment_progress *target)
{
    log->sync_parts = 1;
    log->sync_target = *target;
    log->sync_began_ns = core_now(log->setup.core);
    if (log->sync_began_ns < log->sync_check.due_ns)
        return;
    log->sync_parts++;
    log->sync_check.due_ns = log->sync_began_ns + CHECK_INTERVAL_NS;
    log->sync_check.segment = *segment;
    log->sync_check.job = (struct job){ .work = check_sync, .done = on_sync_checked };
    core_offload(log->setup.core, &log->sync_check.job);
}

/* One file at a time and oldest first, so that what is durable never has a gap. */
void log_start_sync(struct log *log)
{
    struct disk *disk = log->folder.disk;
    struct log_segment *segment = log_first_open(log);
    for (; log->open_count > 1 && segment->durable_bytes == segment->used_bytes; segment++) {
        disk->ops->close(disk, segment->file);
        log->open_count--;
    }
    if (segment->durable_bytes == segment->written.bytes)
        return;
    log->sync = (struct disk_io){ .verb = DISK_SYNC, .file = segment->file, .done = on_synced };
    disk->ops->submit(disk, &log->sync);
    log_begin_sync(log, segment, &segment->written);
}
