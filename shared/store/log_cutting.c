/*
 * A log is cut back in three steps: the place is found, the superblock is saved without all beyond
 * it, and the records go, the newest first. So a power cut leaves some prefix of the old log that
 * reaches the place. No record beyond it stays in any file, where damage could bring it to light.
 *
 * A file can only be cut between blocks, and a block that is written again may be torn. So the
 * records that share their blocks with the cut are first copied to a segment of their own.
 */
#include <stdlib.h>

#include "base/diag.h"
#include "store/log_internal.h"
#include "store/scan.h"
#include "store/seek.h"
#include "store/segment_draft.h"

/* A place between two records. */
struct cut_place {
    struct log_address address;
    struct mark mark;
    struct timed_record last; /* the batch before it, if that is in the same segment */
};

struct log_cut {
    struct mark wanted;
    struct cut_place end;  /* after the last batch that stays */
    struct cut_place kept; /* the batches from here to `end` are copied */
    uint64_t change;
    struct log *reloaded; /* the helper's, since the log's owner goes on looking at the log */
};

static struct log *log_of(struct job *job)
{
    return OWNER_OF(job, struct log, job);
}

/* The cut is seldom far from the end, and the links of the time index lead back from there. */
static void seek_near_cut(struct scan *scan, const struct log_segment *segment, struct log_cut *cut)
{
    struct scan_location location = { scan->at.index, segment->last.offset };
    struct record_header header;
    struct record_stamp stamp;
    while (location.offset > 0 && scan_read_stamp(scan, location, &header, &stamp) &&
           stamp.previous < location.offset) {
        if (header.mark.position < cut->wanted.position && location.offset % BLOCK_BYTES == 0) {
            const struct scan_location previous = { location.index, stamp.previous };
            scan_seek_record(scan, location, header.mark);
            cut->end.address.offset = location.offset;
            cut->end.mark = header.mark;
            if (scan_read_stamp(scan, previous, &header, &stamp))
                cut->end.last = (struct timed_record){ previous.offset, stamp.time_ns };
            return;
        }
        location.offset = stamp.previous;
    }
}

static bool starts_segment(struct scan *scan, struct mark mark)
{
    const struct segment_head head = scan_read_head(scan, scan->at.index);
    return head.is_sound && mark_equal(head.mark, mark);
}

static void pass_batch(struct log_cut *cut, struct scan *scan)
{
    const struct record_location *batch = &scan->newest;
    bool is_in_next_segment = batch->address.segment != cut->end.address.segment;
    if (is_in_next_segment || !mark_equal(batch->mark, cut->end.mark))
        cut->kept = (struct cut_place){ batch->address, .mark = batch->mark };
    if (is_in_next_segment && starts_segment(scan, batch->mark))
        cut->kept.address.offset = 0;
    cut->end = (struct cut_place){ { batch->address.segment, scan->at.offset },
                                   scan->mark,
                                   { batch->address.offset, batch->time_ns } };
    if (cut->end.address.offset % BLOCK_BYTES == 0)
        cut->kept = cut->end;
}

static int find_cut(const struct log *log, struct log_cut *cut, struct scan *scan,
                    struct error *err)
{
    const uint64_t wanted = cut->wanted.position;
    const struct log_segment *segment = wanted > 0 ? log_segment_before(log, wanted - 1) : NULL;
    int item = SCAN_DAMAGE;
    cut->end =
        (struct cut_place){ { log->superblock.first_sequence, 0 }, .mark = log->superblock.first };
    if (segment != NULL) {
        cut->end = (struct cut_place){ { segment->sequence, 0 }, .mark = segment->start };
        scan_seek(scan, segment->sequence, segment->start);
        seek_near_cut(scan, segment, cut);
    }
    cut->kept = cut->end;
    scan->superblock.durable = log->durable;
    scan->proven = log->durable.position;
    scan->check_from = UINT64_MAX;
    while (scan->mark.position < wanted && (item = scan_next(scan, err)) > SCAN_OVER)
        if (item == SCAN_BATCH)
            pass_batch(cut, scan);
    if (item < 0)
        return item;
    if (mark_equal(scan->mark, cut->wanted) ||
        (item == SCAN_DAMAGE && scan->mark.position > wanted))
        return 0;
    return error_set(err, -ESTALE, "%s has no batch that ends at %s with the primary's digest",
                     log->folder.path, format_mark(cut->wanted).text);
}

static void find(struct job *job)
{
    struct log *log = log_of(job);
    struct scan scan;
    if (log_check_folder(log, &log->job_error) < 0 ||
        scan_open(&scan, &log->folder, &log->job_error) < 0)
        return;
    find_cut(log, log->cut, &scan, &log->job_error);
    scan_close(&scan);
}

/* Each is gone for good before the next goes, or a later one could make the hole read as damage. */
static int remove_later_segments(const struct log *log, struct log_address end, struct error *err)
{
    uint64_t *sequences = NULL;
    size_t count = 0;
    int status =
        folder_list_segments(&log->folder, end.segment + (end.offset > 0), &sequences, &count, err);
    while (status == 0 && count > 0)
        if ((status = folder_remove_segment(&log->folder, sequences[--count], err)) == 0)
            status = folder_sync_names(&log->folder, err);
    free(sequences);
    return status;
}

/* Where they are all that stays of their segment, the copy takes its place. */
static struct draft_head head_of_copy(struct scan *scan, const struct cut_place *kept)
{
    if (kept->address.offset > 0)
        return (struct draft_head){ kept->address.segment + 1, kept->mark, kept->address.offset,
                                    kept->last };
    const struct segment_head old = scan_read_head(scan, 0);
    return (struct draft_head){
        kept->address.segment, kept->mark, old.previous_bytes, { old.stamp.jump, old.stamp.jump_ns }
    };
}

static int copy_batches(const struct log_cut *cut, struct scan *scan, struct segment_draft *draft,
                        struct error *err)
{
    scan_seek_record(scan, (struct scan_location){ 0, cut->kept.address.offset }, cut->kept.mark);
    scan->check_from = UINT64_MAX;
    while (scan->mark.position < cut->end.mark.position) {
        int item = scan_next(scan, err);
        if (item < 0)
            return item;
        if (item == SCAN_DAMAGE && mark_equal(scan->mark, draft->end))
            continue;
        if (item != SCAN_BATCH || !scan_read_payload(scan))
            return error_set(err, -EIO, "%s could not be read a second time, at %s",
                             scan->folder.path, format_mark(draft->end).text);
        if (segment_draft_add(draft, &scan->batch, err) < 0)
            return error_code(err);
    }
    return segment_draft_commit(draft, err);
}

static int copy_last_batches(const struct log *log, const struct log_cut *cut, struct error *err)
{
    struct scan scan;
    struct segment_draft draft;
    if (scan_open_at(&scan, &log->folder, cut->kept.address.segment, err) < 0)
        return error_code(err);
    const struct draft_head head = head_of_copy(&scan, &cut->kept);
    int status = segment_draft_open(&draft, &log->folder, &scan.superblock, &head, err);
    if (status == 0)
        status = copy_batches(cut, &scan, &draft, err);
    segment_draft_close(&draft);
    scan_close(&scan);
    return status;
}

static void cut_files(struct job *job)
{
    struct log *log = log_of(job);
    const struct log_cut *cut = log->cut;
    const struct log_address *kept = &cut->kept.address;
    struct error *err = &log->job_error;
    if (log_check_folder(log, err) < 0 || remove_later_segments(log, cut->end.address, err) < 0 ||
        (cut->kept.mark.position < cut->end.mark.position &&
         copy_last_batches(log, cut, err) < 0) ||
        (kept->offset > 0 && folder_sync_segment(&log->folder, kept->segment,
                                                 align_up(kept->offset, BLOCK_BYTES), err) < 0))
        return;
    log_recover(cut->reloaded, err);
}

static void take_reloaded(struct log *log, struct log *reloaded)
{
    struct aside_index *index = &log->asides.index;
    free(log->segments);
    free(index->items);
    log->segments = reloaded->segments;
    log->segment_capacity = log->segment_count = reloaded->segment_count;
    *index = (struct aside_index){ reloaded->asides.index.items, reloaded->asides.index.count,
                                   index->changes + 1 };
    reloaded->segments = NULL;
    reloaded->asides.index.items = NULL;
    log->next_sequence = reloaded->next_sequence;
    log->stored_bytes = reloaded->stored_bytes;
    log->newest = reloaded->newest;
    log->superblock.clock = reloaded->superblock.clock;
    log->superblock.damage = reloaded->superblock.damage;
    log->flaws = reloaded->flaws;
    log->saver.whole_copy = reloaded->saver.whole_copy;
    if (mark_equal(reloaded->durable, log->durable))
        return;
    log->appended = log->written = log->durable = reloaded->durable;
    superblock_cut_back(&log->superblock, log->durable);
    log->superblock.extension.replica.is_partial = true;
    log_note_change(log, true);
}

static void finish(struct log *log)
{
    struct log *reloaded = log->cut->reloaded;
    if (reloaded != NULL) {
        log->is_tail_in_doubt |= reloaded->is_tail_in_doubt;
        reloaded->state = LOG_CLOSED;
        log_destroy(reloaded);
    }
    free(log->cut);
    log->cut = NULL;
    if (log->error.code == 0)
        log->error = log->job_error;
    log->has_fault |= log->job_error.code == -EIO;
    log_move(log, LOG_CLOSED);
}

static void on_files_cut(struct job *job)
{
    struct log *log = log_end_job(job);
    if (log->job_error.code == 0)
        take_reloaded(log, log->cut->reloaded);
    finish(log);
}

static void on_found(struct job *job)
{
    struct log *log = log_end_job(job);
    const struct mark end = log->cut->end.mark;
    log->was_cut_refused = log->job_error.code == -ESTALE;
    if (log->job_error.code != 0) {
        log->job_error.code = log->was_cut_refused ? 0 : log->job_error.code;
        finish(log);
        return;
    }
    if (end.position < log->cut->wanted.position) {
        diag_error("%s is damaged: %s, at its tail, are lost until another replica supplies them",
                   log->folder.path, format_span(end, log->cut->wanted).text);
        log->superblock.extension.replica.is_partial = true;
    }
    /* Only an operator's promotion takes back what was committed, and so what groups have seen. */
    if (end.position < log->superblock.extension.replica.committed.position)
        log->superblock.extension.replica.is_partial = true;
    superblock_cut_back(&log->superblock, end);
    log->appended = log->written = log->durable = end;
    log->newest = (struct record_location){ 0 };
    log->has_ended = false;
    log->cut->change = log_note_change(log, true);
}

void log_pump_cut(struct log *log)
{
    if (log->saver.is_running || log->asides.running_count > 0 || log_is_checking_segments(log))
        return;
    if (log->error.code != 0) {
        finish(log);
    } else if (log_has_saved(log, log->cut->change)) {
        log->cut->reloaded->loading_ns = core_now(log->setup.core);
        log_start_job(log, cut_files, on_files_cut);
    }
}

void log_start_cutting(struct log *log, struct mark end)
{
    ASSERT(log_is_idle(log) && log->is_stored && log->error.code == 0);
    ASSERT(end.position >= log->superblock.first.position && end.position < log->durable.position);
    log_move(log, LOG_CUTTING);
    log->cut = calloc(1, sizeof(*log->cut));
    if (log->cut == NULL || (log->cut->reloaded = log_create(&log->setup)) == NULL) {
        free(log->cut);
        log->cut = NULL;
        (void)error_no_memory(&log->error);
        log_move(log, LOG_CLOSED);
        return;
    }
    log->cut->wanted = end;
    log_set_folder(log->cut->reloaded, &log->folder, log->lock_file);
    log_start_job(log, find, on_found);
}
