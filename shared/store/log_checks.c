/*
 * Whether the files that a log has open are still those in its folder. A file that was removed or
 * moved away takes writes and syncs as before, although no broker will ever find them; and once the
 * lock is gone, the folder may be another broker's.
 */
#include <stdlib.h>

#include "base/diag.h"
#include "store/log_internal.h"
#include "store/seek.h"

struct surveyed_segment {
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
    return explain(path.text, find(log, path.text, log->setup.lock_file, 0), err);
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
static void survey_segments(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, survey.job);
    struct log_survey *survey = &log->survey;
    log_check_folder(log, &survey->error);
    for (size_t i = 0; i < survey->count && survey->error.code == 0; i++) {
        const struct surveyed_segment *segment = &survey->segments[i];
        const struct file_path path = folder_segment_path(&log->folder, segment->sequence);
        int status = find(log, path.text, -1, segment->bytes);
        if (status != -ENOENT || i + 1 == survey->count)
            explain(path.text, status, &survey->error);
        else if (survey->missing.end == segment->positions.first)
            survey->missing.end = segment->positions.end;
        else
            survey->missing = segment->positions;
    }
}

static void on_surveyed(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, survey.job);
    struct log_survey *survey = &log->survey;
    survey->is_running = false;
    log_unpin(&survey->pin);
    free(survey->segments);
    if (survey->error.code != 0) {
        log_fail(log, &survey->error);
    } else if (survey->missing.end > log->superblock.damage.end) {
        diag_error("%s is damaged: a segment was removed, and positions %" PRIu64 " to %" PRIu64
                   " are lost",
                   log->folder.path, survey->missing.first, survey->missing.end - 1);
        log_note_damage(log, survey->missing);
    }
    log_wake(log);
}

/* A segment whose start is unknown counts with the one before it, and is known to be damaged. */
static void list_segments(struct log *log)
{
    struct log_survey *survey = &log->survey;
    const struct log_segment *first = log_segment_before(log, log->superblock.origin.mark.position);
    size_t index = first != NULL ? (size_t)(first - log->segments) : 0;
    survey->segments = allocate(log->segment_count - index + 1, sizeof(*survey->segments));
    for (survey->count = 0; index < log->segment_count; index++) {
        const struct log_segment *segment = &log->segments[index];
        if (!segment->has_start)
            continue;
        if (survey->count > 0)
            survey->segments[survey->count - 1].positions.end = segment->start.position;
        survey->segments[survey->count++] =
            (struct surveyed_segment){ segment->sequence,
                                       segment->durable_bytes,
                                       { segment->start.position, log->durable.position } };
    }
}

void log_pump_survey(struct log *log)
{
    struct log_survey *survey = &log->survey;
    if (!survey->is_wanted || survey->is_running)
        return;
    if (!log->is_stored || log->error.code != 0) {
        survey->is_wanted = false;
        log_wake(log);
        return;
    }
    *survey = (struct log_survey){ .job = { .work = survey_segments, .done = on_surveyed },
                                   .is_running = true };
    list_segments(log);
    list_init(&survey->pin.node);
    log_pin(log, &survey->pin, survey->count > 0 ? survey->segments[0].sequence : UINT64_MAX);
    core_offload(log->setup.core, &survey->job);
}

void log_survey(struct log *log)
{
    log->survey.is_wanted = true;
    task_defer(log->setup.core, &log->pump);
}
