/*
 * Whether the files that a log has open are still those in its folder. A file that was removed or
 * moved away takes writes and syncs as before, although no broker will ever find them; and once the
 * lock is gone, the folder may be another broker's.
 */
#include <stdlib.h>

#include "base/diag.h"
#include "store/log_internal.h"
#include "store/seek.h"

struct checked_segment {
    uint64_t sequence;
    uint64_t bytes;
    struct span positions;
};

static int find(const struct log *log, const char *path, int file, uint64_t bytes_min)
{
    uint64_t bytes = 0;
    int status = log->folder.disk->ops->find(log->folder.disk, path, file, &bytes);
    return status == 0 && bytes < bytes_min ? -ENODATA : status;
}

static int explain(const char *path, int status, struct error *err)
{
    const char *fate = status == -ENOENT || status == -ENOTDIR ? "removed or moved away"
                       : status == -ESTALE                     ? "replaced"
                       : status == -ENODATA                    ? "cut short"
                                                               : NULL;
    if (status == 0)
        return 0;
    if (fate != NULL)
        return error_set(err, -EIO, "%s was %s while the broker was using it", path, fate);
    error_format_system(err, status, "cannot look up %s", path);
    return err->code = -EIO;
}

int log_check_lock(const struct log *log, struct error *err)
{
    struct file_path path;
    text_format(path.text, sizeof(path.text), "%s/" LOCK_NAME, log->folder.log_dir);
    return explain(path.text, find(log, path.text, log->lock_file, 0), err);
}

int log_check_folder(const struct log *log, struct error *err)
{
    const struct file_path path = folder_superblock_path(&log->folder);
    if (log_check_lock(log, err) < 0)
        return error_code(err);
    return explain(path.text, find(log, path.text, log->superblock_file, SUPERBLOCK_BYTES), err);
}

int log_check_segment(const struct log *log, const struct log_segment *segment, struct error *err)
{
    const struct file_path path = folder_segment_path(&log->folder, segment->sequence);
    if (log_check_folder(log, err) < 0)
        return error_code(err);
    return explain(path.text, find(log, path.text, segment->file, segment->file_bytes), err);
}

/* The log can go on without an earlier segment. Where its tail is in doubt, only recovery can tell.
 */
static void check_segments(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, segment_check.job);
    struct segment_check *segment_check = &log->segment_check;
    log_check_folder(log, &segment_check->error);
    for (size_t i = 0; i < segment_check->count && segment_check->error.code == 0; i++) {
        const struct checked_segment *segment = &segment_check->segments[i];
        const struct file_path path = folder_segment_path(&log->folder, segment->sequence);
        int status = find(log, path.text, -1, segment->bytes);
        if (status != -ENOENT || i + 1 == segment_check->count)
            explain(path.text, status, &segment_check->error);
        else if (segment_check->missing.end == segment->positions.first)
            segment_check->missing.end = segment->positions.end;
        else
            segment_check->missing = segment->positions;
    }
}

static void on_segments_checked(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, segment_check.job);
    struct segment_check *segment_check = &log->segment_check;
    segment_check->is_running = false;
    log_unpin(&segment_check->pin);
    free(segment_check->segments);
    if (segment_check->error.code != 0) {
        log_fail(log, &segment_check->error);
    } else if (segment_check->missing.end > log->superblock.damage.end) {
        diag_error("%s is damaged: a segment was removed, and positions %" PRIu64 " to %" PRIu64
                   " are lost",
                   log->folder.path, segment_check->missing.first, segment_check->missing.end - 1);
        log_note_damage(log, segment_check->missing);
    }
    log_wake(log);
}

/* A segment whose start is unknown counts with the one before it, and is known to be damaged. */
static void list_segments(struct log *log)
{
    struct segment_check *segment_check = &log->segment_check;
    const struct log_segment *first = log_segment_before(log, log->superblock.origin.mark.position);
    size_t index = first != NULL ? (size_t)(first - log->segments) : 0;
    segment_check->segments =
        calloc(log->segment_count - index + 1, sizeof(*segment_check->segments));
    if (segment_check->segments == NULL) {
        (void)error_no_memory(&segment_check->error);
        return;
    }
    for (segment_check->count = 0; index < log->segment_count; index++) {
        const struct log_segment *segment = &log->segments[index];
        if (!segment->has_start)
            continue;
        if (segment_check->count > 0)
            segment_check->segments[segment_check->count - 1].positions.end =
                segment->start.position;
        segment_check->segments[segment_check->count++] =
            (struct checked_segment){ segment->sequence,
                                      segment->durable_bytes,
                                      { segment->start.position, log->durable.position } };
    }
}

void log_pump_segment_check(struct log *log)
{
    struct segment_check *segment_check = &log->segment_check;
    if (!segment_check->is_wanted || segment_check->is_running || log_is_repair_running(log))
        return;
    if (!log->is_stored || log->error.code != 0) {
        segment_check->is_wanted = false;
        log_wake(log);
        return;
    }
    *segment_check =
        (struct segment_check){ .job = { .work = check_segments, .done = on_segments_checked },
                                .is_running = true };
    list_segments(log);
    list_init(&segment_check->pin.node);
    log_pin(log, &segment_check->pin,
            segment_check->count > 0 ? segment_check->segments[0].sequence : UINT64_MAX);
    core_offload(log->setup.core, &segment_check->job);
}

void log_start_segment_check(struct log *log)
{
    log->segment_check.is_wanted = true;
    task_defer(log->setup.core, &log->pump);
}
