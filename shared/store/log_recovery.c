/*
 * Finds where a stored stream ends. It reads the first block of each segment, and the records of
 * the last few; of a log that was left settled, only the last record. The log is the helper's alone
 * until it has closed.
 */
#include <stdlib.h>

#include "base/diag.h"
#include "store/log_internal.h"
#include "store/scan.h"
#include "store/seek.h"

static void report_loss(struct log *log, struct mark from, struct mark to)
{
    if (from.position >= to.position)
        return;
    diag_error("%s is damaged: %s are lost, and all after them is kept", log->folder.path,
               format_span(from, to).text);
    flaws_add(&log->flaws, (struct span){ from.position, to.position });
    if (to.position > log->found_damage.end)
        log->found_damage = (struct span){ from.position, to.position };
}

/* Someone may have restored the segment from a copy. */
static void recheck_damage(struct log *log, struct scan *scan)
{
    const struct span known = log_damage(log);
    uint64_t position = max_u64(known.first, log->superblock.first.position);
    uint64_t sound = UINT64_MAX;
    struct error ignored;
    if (position >= min_u64(known.end, log->durable.position) || known.end <= log->found_damage.end)
        return;
    const struct log_segment *segment = log_segment_before(log, position);
    scan_seek(scan, segment != NULL ? segment->sequence : 0,
              segment != NULL ? segment->start : log->superblock.first);
    if (scan_find(scan, position, &sound, &ignored) < 0 || sound > position)
        log->found_damage = known;
}

/*
 * A lost tail need leave no hole if it belongs to an unfinished file. The stream goes back to
 * before it, and that file's sender will send it again.
 */
static bool step_back(struct scan *scan)
{
    const struct origin *origin = &scan->superblock.origin;
    if (!scan->end_is_lost || origin->state != INPUT_UNFINISHED || !origin->is_repeatable ||
        origin->mark.position > scan->lost_from.position)
        return false;
    diag_error("%s is damaged: %s, at its tail, are lost until their sender sends them again",
               scan->folder.path, format_span(scan->lost_from, scan->mark).text);
    scan->end_is_lost = false;
    scan->mark = scan->lost_from;
    return true;
}

/* Damage that no sound batch has followed yet. */
struct lost_tail {
    bool is_found;
    struct mark from;
    struct scan_location at;
};

/*
 * A replica's lost tail need leave no hole either, since the others have it. Its own files may be
 * all that shows the loss, so the superblock says that it is partial before they change.
 */
static int step_back_replica(struct log *log, struct scan *scan, const struct lost_tail *lost,
                             struct error *err)
{
    struct replica_state *state = &scan->superblock.extension.replica;
    if (lost->is_found) {
        diag_error("%s is damaged: %s, at its tail, are lost until another replica supplies them",
                   scan->folder.path, format_span(lost->from, scan->mark).text);
        scan->end_is_lost = false;
        scan->mark = lost->from;
        scan->end = lost->at;
    } else if (state->committed.position <= scan->mark.position) {
        return 0;
    }
    state->is_partial = true;
    if (log_check_lock(log, err) < 0 ||
        folder_write_superblock(&log->folder, log->superblock_file, &scan->superblock,
                                &scan->whole_copy, err) < 0)
        return error_code(err);
    superblock_cut_back(&scan->superblock, scan->mark);
    log->has_stepped_back = true;
    return 0;
}

static int walk_replica_tail(struct log *log, struct scan *scan, struct error *err)
{
    struct lost_tail lost = { 0 };
    for (int item = 0; (item = scan_next(scan, err)) != SCAN_OVER;) {
        if (item < 0)
            return item;
        if (item == SCAN_DAMAGE && !lost.is_found && scan->lost_from.position < scan->mark.position)
            lost = (struct lost_tail){ true, scan->lost_from, scan->lost_at };
        if (item == SCAN_BATCH && lost.is_found) {
            report_loss(log, lost.from, scan->batch.mark);
            lost.is_found = false;
        }
    }
    return step_back_replica(log, scan, &lost, err);
}

static int walk_tail(struct log *log, struct scan *scan, struct error *err)
{
    if (superblock_is_of_replica(&scan->superblock))
        return walk_replica_tail(log, scan, err);
    for (int item = 0; (item = scan_next(scan, err)) != SCAN_OVER;) {
        if (item < 0)
            return item;
        if (item == SCAN_DAMAGE && step_back(scan))
            break;
        if (item == SCAN_DAMAGE)
            report_loss(log, scan->lost_from, scan->mark);
    }
    return 0;
}

static int take_heads(struct log *log, struct scan *scan, struct error *err)
{
    /* A repair may bring back a first segment that is missing. */
    log->segments = calloc(scan->segment_count + 1, sizeof(*log->segments));
    if (log->segments == NULL)
        return error_no_memory(err);
    log->segment_count = scan->segment_count;
    for (size_t i = 0; i < scan->segment_count; i++) {
        const struct segment_head head = scan_read_head(scan, i);
        struct log_segment *segment = &log->segments[i];
        *segment = (struct log_segment){
            .sequence = scan->sequences[i],
            .has_start = head.is_sound,
            .start = head.mark,
            .file_bytes = head.stat.bytes,
            .used_bytes = head.stat.bytes,
            .written_ns = log->loading_ns - head.stat.age_ns,
            .first_ns = head.stamp.time_ns,
        };
        if (i > 0 && head.is_sound && segment[-1].sequence + 1 == segment->sequence) {
            segment[-1].was_short = segment[-1].used_bytes < head.previous_bytes;
            segment[-1].used_bytes = min_u64(segment[-1].used_bytes, head.previous_bytes);
            segment[-1].last = (struct timed_record){ head.stamp.jump, head.stamp.jump_ns };
        }
    }
    return 0;
}

/* A replica also looks into a segment that is short, since it can have that repaired. */
static bool may_lack_before(const struct log *log, const struct scan *scan, size_t index)
{
    const struct log_segment *segment = log->segments + index;
    if (index == 0)
        return segment->sequence != scan->superblock.first_sequence;
    return segment[-1].has_start &&
           (segment->sequence != segment[-1].sequence + 1 ||
            (segment[-1].was_short && superblock_is_of_replica(&scan->superblock)));
}

/* Only a walk through the segment before a missing one tells where the loss begins. */
static void report_missing(struct log *log, struct scan *scan, size_t tail)
{
    struct error ignored;
    scan->check_from = UINT64_MAX;
    for (size_t i = 0; i <= tail && i < log->segment_count; i++) {
        if (tail == 0 || !may_lack_before(log, scan, i))
            continue;
        scan_seek(scan, i > 0 ? log->segments[i - 1].sequence : scan->superblock.first_sequence,
                  i > 0 ? log->segments[i - 1].start : scan->superblock.first);
        int item = SCAN_BATCH;
        while (item == SCAN_BATCH && scan->at.index <= i)
            item = scan_next(scan, &ignored);
        if (item == SCAN_DAMAGE)
            report_loss(log, scan->lost_from, scan->mark);
    }
}

static int doubt_tail(struct log *log, const struct error *err)
{
    log->has_fault = log->is_tail_in_doubt = err->code == -EIO;
    return error_code(err);
}

/*
 * A crash in the last step of a cut leaves whole records behind the end that the last segment names
 * for the one before. Returns the first segment that is to be cut to size and synced.
 */
static size_t finish_cut(struct log *log, size_t tail, size_t kept)
{
    folder_remove_draft(&log->folder);
    struct log_segment *before = kept > 1 ? &log->segments[kept - 2] : NULL;
    if (before == NULL || before->file_bytes <= align_up(before->used_bytes, BLOCK_BYTES))
        return tail;
    before->file_bytes = align_up(before->used_bytes, BLOCK_BYTES);
    return min_u64(tail, kept - 2);
}

/*
 * A broker that was killed may have left records that are whole but not yet on the disk, so they
 * are synced before anyone hears of them. What lies beyond must never come back, so it is removed.
 */
static int settle_tail(struct log *log, const struct scan *scan, size_t tail, struct error *err)
{
    size_t kept = scan->end_is_lost ? log->segment_count : scan->end.index + (scan->end.offset > 0);
    if (scan->is_torn)
        diag_warning("%s: dropped a torn tail, which was never durable, after %s", log->folder.path,
                     format_mark(scan->mark).text);
    if (!scan->end_is_lost && scan->end.offset > 0) {
        log->segments[scan->end.index].used_bytes = scan->end.offset;
        log->segments[scan->end.index].file_bytes = align_up(scan->end.offset, BLOCK_BYTES);
    }
    if (superblock_is_of_replica(&scan->superblock))
        tail = finish_cut(log, tail, kept);
    while (log->segment_count > kept)
        if (folder_remove_segment(&log->folder, log->segments[--log->segment_count].sequence, err) <
            0)
            return error_code(err);
    for (const struct log_segment *segment = log->segments + tail; segment < log->segments + kept;
         segment++)
        if (folder_sync_segment(&log->folder, segment->sequence, segment->file_bytes, err) < 0)
            return doubt_tail(log, err);
    return folder_sync(&log->folder, err) < 0 ? doubt_tail(log, err) : 0;
}

/* A crash can come between retention's entry in the superblock and the removal of the files. */
static int remove_expired(const struct log *log, uint64_t first_sequence, struct error *err)
{
    uint64_t *sequences = NULL;
    size_t count = 0;
    int status = folder_list_segments(&log->folder, 0, &sequences, &count, err);
    for (size_t i = 0; status == 0 && i < count && sequences[i] < first_sequence; i++)
        status = folder_remove_segment(&log->folder, sequences[i], err);
    free(sequences);
    return status;
}

void log_adopt(struct log *log, const struct superblock *superblock, struct mark end)
{
    superblock_copy(&log->superblock, superblock);
    superblock_copy(&log->saver.draft, superblock);
    log->saver.removed_sequence = superblock->first_sequence;
    log->appended = log->written = log->durable = end;
    log->has_ended = superblock->has_ended != 0;
}

/* Whether the scan has ended where the superblock does, and the last file with it. */
static bool has_clean_tail(const struct log *log, const struct scan *scan)
{
    if (scan->is_torn || scan->end_is_lost || !mark_equal(scan->mark, scan->superblock.durable))
        return false;
    return log->segment_count == 0 ||
           (scan->end.index + 1 == log->segment_count &&
            scan->end.offset == log_last_segment(log)->file_bytes && scan->end.offset > 0);
}

static int recover(struct log *log, struct scan *scan, struct error *err)
{
    uint64_t last_record = 0;
    if (take_heads(log, scan, err) < 0 ||
        (log->superblock_file = folder_open_superblock(&log->folder, err)) < 0)
        return error_code(err);
    bool is_settled = scan->whole_copy == 0 && folder_is_settled(&log->folder, log->superblock_file,
                                                                 &scan->superblock, &last_record);
    size_t tail = is_settled && scan_seek_last(scan, last_record) ? log->segment_count - 1
                                                                  : scan_seek_tail(scan);
    if (walk_tail(log, scan, err) < 0)
        return error_code(err);
    log->saver.is_settled = is_settled && !log->has_stepped_back && has_clean_tail(log, scan);
    log->was_recovered = !log->saver.is_settled;
    if (log_check_lock(log, err) < 0 ||
        (log->was_recovered && settle_tail(log, scan, tail, err) < 0) ||
        remove_expired(log, scan->superblock.first_sequence, err) < 0 ||
        log_recover_asides(log, &scan->superblock, scan->mark.position, err) < 0)
        return error_code(err);

    log_adopt(log, &scan->superblock, scan->mark);
    log->saver.whole_copy = scan->whole_copy;
    log->newest = scan->newest;
    log->next_sequence = log->segment_count > 0 ? log_last_segment(log)->sequence + 1
                                                : scan->superblock.first_sequence;
    for (size_t i = 0; i < log->segment_count; i++) {
        log->segments[i].durable_bytes = log->segments[i].used_bytes;
        log->stored_bytes += log->segments[i].file_bytes;
        if (log->newest.time_ns != 0 && log->segments[i].sequence == log->newest.address.segment)
            log->segments[i].last =
                (struct timed_record){ log->newest.address.offset, log->newest.time_ns };
    }
    scan->superblock.durable = log->durable;
    report_missing(log, scan, tail);
    /* A missing segment must not go unnoticed because a read failed. */
    if ((*err = scan->error).code != 0)
        return error_code(err);
    log_correct_ages(log);
    recheck_damage(log, scan);
    log->superblock.damage = log->found_damage;
    flaws_add(&log->flaws, log->found_damage);
    return 0;
}

int log_recover(struct log *log, struct error *err)
{
    struct scan scan;
    if (scan_open(&scan, &log->folder, err) < 0)
        return error_code(err);
    int status = recover(log, &scan, err);
    scan_close(&scan);
    return status;
}

static void load(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, job);
    struct scan scan;
    if (log_check_lock(log, &log->job_error) < 0) {
        text_append(log->job_error.text, sizeof(log->job_error.text), "; restart the broker");
        log->has_fault = true;
        return;
    }
    if (log_recall(log)) {
        log_recover_asides(log, &log->superblock, log->durable.position, &log->job_error);
        return;
    }
    int status = scan_open(&scan, &log->folder, &log->job_error);
    if (status == -ENOENT) {
        folder_finish_deleting(&log->folder);
        log->job_error.code = 0;
    }
    if (status < 0)
        return;
    recover(log, &scan, &log->job_error);
    scan_close(&scan);
}

static void on_loaded(struct job *job)
{
    struct log *log = OWNER_OF(job, struct log, job);
    log_memo_free(log->memo);
    log->memo = NULL;
    log->error = log->job_error;
    log->is_stored = log->superblock.magic == SUPERBLOCK_MAGIC;
    bool is_replica = superblock_is_of_replica(&log->superblock);
    log->superblock.extension.replica.is_unconfirmed |= is_replica && log->was_recovered;
    if (log->is_stored && log->was_recovered &&
        (is_replica || log->durable.position != log->superblock.durable.position ||
         log->saver.whole_copy != 0 || log->has_stepped_back))
        log->opening_change = log_note_change(log, true);
    log_note_missing_asides(log);
    log_move(log, LOG_CLOSED);
}

void log_start_loading(struct log *log, struct log_memo *memo)
{
    log->memo = memo;
    log->loading_ns = core_now(log->setup.core);
    log->job = (struct job){ .work = load, .done = on_loaded };
    core_offload(log->setup.core, &log->job);
}
