/* Loads a stored stream for reading. The log is the helper's alone until it has closed. */
#include "store/log_internal.h"
#include "store/scan.h"

/* A broker that was killed may have left records that are whole but not yet on the disk. */
static int sync_segment(const struct folder *folder, uint64_t sequence, struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path path = folder_segment_path(folder, sequence);
    int status = disk->ops->open(disk, path.text, DISK_OPEN_READ);
    if (status >= 0) {
        int file = status;
        status = disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
        disk->ops->close(disk, file);
    }
    return status == 0 ? 0 : error_system(err, status, "cannot sync %s", path.text);
}

static int take_segments(struct log *log, struct scan *scan, struct error *err)
{
    if (scan->end_is_lost)
        return error_set(err, -EBADMSG,
                         "the end of %s is missing or damaged; \"weir log verify\" names what is "
                         "lost, and \"weir log cat\" gives the rest",
                         log->folder.path);
    log->segment_count = scan->end.index + 1;
    log->segments = allocate(log->segment_count, sizeof(*log->segments));
    for (size_t i = 0; i < min_u64(log->segment_count, scan->segment_count); i++) {
        struct log_segment *segment = &log->segments[i];
        if (scan->sequences[i] != i)
            return error_set(err, -EBADMSG, "%s is missing; restore it from a copy",
                             folder_segment_path(&log->folder, i).text);
        if (scan_segment_bytes(scan, i, &segment->used_bytes, err) < 0 ||
            (!scan->has_ended && sync_segment(&log->folder, i, err) < 0))
            return error_code(err);
        segment->durable_bytes = segment->used_bytes;
    }
    return 0;
}

static void load(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, job);
    struct scan scan;
    if (scan_open(&scan, &log->folder, &log->error) < 0)
        return;
    if (scan_to_end(&scan, &log->error) == 0 && take_segments(log, &scan, &log->error) == 0) {
        log->identity = scan.identity;
        log->appended = log->written = log->durable = scan.mark;
        log->has_ended = scan.has_ended;
    }
    scan_close(&scan);
}

static void on_loaded(struct job *job)
{
    log_move(OWNER_OF(job, struct log, job), LOG_CLOSED);
}

void log_start_loading(struct log *log)
{
    log->job = (struct job){ .work = load, .done = on_loaded };
    core_offload(log->setup.core, &log->job);
}
