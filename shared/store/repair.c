#include "store/repair.h"

#include <stdlib.h>
#include <string.h>

#include "store/log_internal.h"
#include "store/scan.h"
#include "store/seek.h"
#include "store/segment_draft.h"

/* What one job goes through, so that the helper's other jobs need not wait for a whole segment. */
#define STEP_BYTES (32 * MIB)

struct log_repair {
    struct log *log;
    struct repair_status status;
    struct log_pin pin;
    bool is_planned;
    bool is_cancelled;
    struct span last_lost;

    /* It covers one segment, and any after it whose start is unknown or whose file is gone. */
    struct draft_head head;
    struct mark end;
    uint64_t end_sequence;
    uint64_t age_ns;

    /* The helper owns these while the job runs. */
    struct job job;
    bool is_running;
    bool must_stop;
    bool has_scan;
    bool has_draft; /* from the first batch that is supplied */
    bool has_hole;
    bool has_ended;
    struct scan scan;
    struct segment_draft draft;
    uint64_t position; /* all before it has been dealt with */
    const struct batch *supplied;
    struct error read_error; /* of the old file, whose rest must then all be supplied */
    struct error error;
};

static void forget_failed_read(struct scan *scan)
{
    scan->error.code = 0;
    scan->window_bytes = 0;
}

static void rewind_scan(struct log_repair *repair)
{
    forget_failed_read(&repair->scan);
    scan_seek(&repair->scan, repair->head.sequence, repair->head.start);
    repair->position = repair->head.start.position;
}

static int open_scan(struct log_repair *repair, struct error *err)
{
    struct scan *scan = &repair->scan;
    if (log_check_folder(repair->log, err) < 0 || scan_open(scan, &repair->log->folder, err) < 0)
        return error_code(err);
    repair->has_scan = true;
    scan->superblock.durable = repair->end;
    scan->superblock.has_ended = true; /* so that it stops there */
    scan->proven = repair->end.position;
    rewind_scan(repair);
    return 0;
}

static struct segment_head read_head(struct scan *scan, uint64_t sequence)
{
    for (size_t i = 0; i < scan->segment_count; i++)
        if (scan->sequences[i] == sequence)
            return scan_read_head(scan, i);
    return (struct segment_head){ 0 };
}

/* The old head knows how long the segment before was meant to be, which that may be no more. */
static int open_draft(struct log_repair *repair, struct error *err)
{
    struct draft_head head = repair->head;
    const struct segment_head old = read_head(&repair->scan, head.sequence);
    if (old.is_sound) {
        head.previous_bytes = old.previous_bytes;
        head.previous_last = (struct timed_record){ old.stamp.jump, old.stamp.jump_ns };
    }
    repair->has_draft = true;
    rewind_scan(repair);
    return segment_draft_open(&repair->draft, &repair->log->folder, &repair->scan.superblock, &head,
                              err);
}

static int refuse_mark(const struct log_repair *repair, struct mark mark, struct error *err)
{
    return error_set(err, -EILSEQ, "another replica's batch does not fit into %s at %s",
                     repair->log->folder.path, format_mark(mark).text);
}

static int check_joint(const struct log_repair *repair, struct mark next, struct error *err)
{
    const struct mark end = repair->draft.end;
    return end.position < next.position || mark_equal(end, next) ? 0
                                                                 : refuse_mark(repair, next, err);
}

static int add(struct log_repair *repair, const struct batch *batch, struct error *err)
{
    repair->position = batch->end.position;
    if (!repair->has_draft)
        return 0;
    return check_joint(repair, batch->mark, err) < 0
               ? error_code(err)
               : segment_draft_add(&repair->draft, batch, err);
}

static int add_supplied(struct log_repair *repair, struct error *err)
{
    const struct batch *batch = repair->supplied;
    const struct shape *shape = &repair->scan.superblock.shape;
    uint64_t budget = UINT64_MAX;
    repair->supplied = NULL;
    if (batch->mark.position != repair->position || batch->bytes > shape->batch_bytes ||
        batch->count > shape->batch_messages ||
        !batch_table_is_valid(batch, shape->message_bytes) ||
        batch_verify(batch, &(struct batch_scan){ 0 }, &budget) != BATCH_SCAN_DONE)
        return refuse_mark(repair, batch->mark, err);
    return add(repair, batch, err);
}

/* A sound batch here that a supplied one overlaps is refused as not fitting, and so never lost. */
static int read_own(struct log_repair *repair, struct error *err)
{
    struct error failure;
    int item = scan_next(&repair->scan, &failure);
    if (item == -EIO) {
        repair->read_error = failure;
        repair->scan.mark = repair->end;
        forget_failed_read(&repair->scan);
        return 0;
    }
    if (item < 0)
        *err = failure;
    if (item == SCAN_OVER)
        return refuse_mark(repair, repair->scan.mark, err);
    return item == SCAN_BATCH ? add(repair, &repair->scan.batch, err) : item;
}

/* A crash may leave some of them. Their records lead back in the stream, and so are passed over. */
static int remove_replaced(struct log_repair *repair, struct error *err)
{
    const struct folder *folder = &repair->log->folder;
    const struct scan *scan = &repair->scan;
    for (size_t i = 0; i < scan->segment_count && scan->sequences[i] < repair->end_sequence; i++)
        if (scan->sequences[i] > repair->head.sequence &&
            folder_remove_segment(folder, scan->sequences[i], err) < 0)
            return error_code(err);
    return folder_sync_names(folder, err);
}

static int commit(struct log_repair *repair, struct error *err)
{
    const struct segment_head next = read_head(&repair->scan, repair->head.sequence + 1);
    if (check_joint(repair, repair->end, err) < 0 || log_check_folder(repair->log, err) < 0 ||
        (*err = repair->scan.error).code != 0)
        return error_code(err);
    repair->draft.age_ns = repair->age_ns;
    if (next.is_sound)
        repair->draft.bytes_max = next.previous_bytes;
    return segment_draft_commit(&repair->draft, err) < 0 ? error_code(err)
                                                         : remove_replaced(repair, err);
}

static void pass_hole(struct log_repair *repair, uint64_t position)
{
    repair->position = min_u64(position, min_u64(repair->scan.mark.position, repair->end.position));
    repair->has_hole = true;
}

static bool is_in_hole(const struct log_repair *repair)
{
    return repair->position < repair->scan.mark.position;
}

/* What could not be read may be sound for all that, and so is given up only for a copy. */
static bool has_left_unread(const struct log_repair *repair)
{
    return repair->read_error.code != 0 && repair->has_hole;
}

/* Returns 1 once it is through. */
static int advance(struct log_repair *repair, struct error *err)
{
    const struct scan *scan = &repair->scan;
    if ((!repair->has_scan && open_scan(repair, err) < 0) ||
        (repair->supplied != NULL && !repair->has_draft && open_draft(repair, err) < 0))
        return error_code(err);
    const uint64_t last_offset = scan->mark.offset + STEP_BYTES;
    while (repair->position < repair->end.position) {
        const struct batch *supplied = repair->supplied;
        int status = 0;
        if (supplied != NULL && supplied->mark.position <= repair->position)
            status = add_supplied(repair, err);
        else if (scan->mark.offset >= last_offset || (supplied == NULL && is_in_hole(repair)))
            return 0;
        else if (is_in_hole(repair))
            pass_hole(repair, supplied->mark.position);
        else
            status = read_own(repair, err);
        if (status < 0)
            return status;
    }
    if (has_left_unread(repair))
        return (*err = repair->read_error).code;
    return repair->has_draft && commit(repair, err) < 0 ? error_code(err) : 1;
}

static void work(struct job *job)
{
    struct log_repair *repair = OWNER_OF(job, struct log_repair, job);
    int status = repair->must_stop ? error_set(&repair->error, -ECANCELED, "it was cancelled")
                                   : advance(repair, &repair->error);
    repair->has_ended = status != 0;
    if (repair->has_ended && repair->has_draft)
        segment_draft_close(&repair->draft);
    if (repair->has_ended && repair->has_scan)
        scan_close(&repair->scan);
}

static void take_draft(struct log *log, const struct log_repair *repair)
{
    const struct segment_draft *draft = &repair->draft;
    struct log_segment *segments = log->segments;
    size_t first = 0;
    while (first < log->segment_count && segments[first].sequence < repair->head.sequence)
        first++;
    size_t end = first;
    for (; end < log->segment_count && segments[end].sequence < repair->end_sequence; end++)
        log->stored_bytes -= segments[end].file_bytes;
    memmove(segments + first + 1, segments + end, (log->segment_count - end) * sizeof(*segments));
    log->segment_count = log->segment_count + 1 - (end - first);
    segments[first] = (struct log_segment){
        .sequence = repair->head.sequence,
        .file = -1,
        .has_start = true,
        .start = repair->head.start,
        .file_bytes = align_up(draft->bytes, BLOCK_BYTES),
        .used_bytes = draft->bytes,
        .durable_bytes = draft->bytes,
        .written_ns = core_now(log->setup.core) - repair->age_ns,
        .first_ns = draft->first_ns,
        .last = draft->last,
    };
    log->stored_bytes += segments[first].file_bytes;
    if (log->newest.address.segment >= repair->head.sequence &&
        log->newest.address.segment < repair->end_sequence)
        log->newest = mark_equal(draft->end, repair->end)
                          ? (struct record_location){ draft->last_mark,
                                                      { repair->head.sequence, draft->last.offset },
                                                      draft->last.time_ns }
                          : (struct record_location){ 0 };
}

static void update_flaws(struct log *log, const struct log_repair *repair)
{
    const struct span covered = { repair->head.start.position, repair->end.position };
    struct span *damage = &log->superblock.damage;
    flaws_clear(&log->flaws, covered);
    if (damage->end <= covered.end && damage->end > covered.first) {
        *damage = flaws_latest(&log->flaws);
        if (repair->last_lost.end > damage->end)
            *damage = repair->last_lost;
    } else if (damage->first >= covered.first && damage->first < covered.end &&
               damage->end > covered.end) {
        damage->first = covered.end;
    }
    flaws_add(&log->flaws, repair->status.lost);
    flaws_add(&log->flaws, *damage); /* the list may have been full */
    log_note_change(log, true);
}

static void on_worked(struct job *job)
{
    struct log_repair *repair = OWNER_OF(job, struct log_repair, job);
    struct repair_status *status = &repair->status;
    repair->is_running = false;
    status->position = repair->position;
    log_wake(repair->log);
    if (!repair->has_ended) {
        if (repair->supplied == NULL && is_in_hole(repair) && !repair->is_cancelled)
            status->phase = REPAIR_WANTING;
        return;
    }
    status->phase = REPAIR_OVER;
    status->error = repair->error;
    if (repair->draft.has_replaced)
        take_draft(repair->log, repair);
    /* A power cut may yet bring back the old file, which later records would know nothing of. */
    if (repair->draft.has_replaced && status->error.code != 0)
        log_fail(repair->log, &status->error);
    if (status->error.code == 0)
        update_flaws(repair->log, repair);
    log_unpin(&repair->pin);
}

/* Returns false while the segment is being written. */
static bool plan(struct log *log, struct log_repair *repair)
{
    const struct log_segment *last = log->segments + log->segment_count;
    const struct log_segment *own = log_segment_before(log, repair->status.position);
    const struct log_segment *next = own != NULL ? own + 1 : log->segments;
    while (next < last && !next->has_start)
        next++;
    if (next > last - log->open_count) {
        log->must_roll |= next == last;
        return false;
    }
    repair->head =
        (struct draft_head){ log->superblock.first_sequence, .start = log->superblock.first };
    if (own != NULL) {
        repair->head = (struct draft_head){ own->sequence, .start = own->start };
        repair->age_ns = core_now(log->setup.core) - own->written_ns;
    }
    if (own != NULL && own > log->segments) {
        repair->head.previous_bytes = own[-1].used_bytes;
        repair->head.previous_last = own[-1].last;
    }
    repair->end = next < last ? next->start : log->durable;
    repair->end_sequence = next < last ? next->sequence : log->next_sequence;
    return true;
}

/* A segment check goes by the sizes of the files, and so never runs beside a job. */
void log_pump_repair(struct log *log)
{
    struct log_repair *repair = log->repair;
    if (repair->is_running || repair->status.phase != REPAIR_WORKING ||
        log_is_checking_segments(log) || log->state == LOG_TRIMMING)
        return;
    repair->must_stop = repair->is_cancelled || log->error.code != 0;
    if (!repair->must_stop && !repair->is_planned && !(repair->is_planned = plan(log, repair)))
        return;
    repair->is_running = true;
    repair->job = (struct job){ .work = work, .done = on_worked };
    core_offload(log->setup.core, &repair->job);
}

bool log_is_repair_running(const struct log *log)
{
    return log->repair != NULL && log->repair->is_running;
}

static void go_on(struct log_repair *repair)
{
    repair->status.phase = REPAIR_WORKING;
    log_wake(repair->log);
}

struct log_repair *log_repair_start(struct log *log, uint64_t position)
{
    const struct log_segment *own = log_segment_before(log, position);
    ASSERT(log->repair == NULL && log->is_stored && log->state != LOG_CUTTING);
    ASSERT(position >= log->superblock.first.position && position < log->durable.position);
    struct log_repair *repair = log->repair = calloc(1, sizeof(*repair));
    if (repair == NULL)
        return NULL;
    repair->log = log;
    repair->status.position = position;
    list_init(&repair->pin.node);
    log_pin(log, &repair->pin, own != NULL ? own->sequence : log->superblock.first_sequence);
    go_on(repair);
    return repair;
}

void log_repair_destroy(struct log_repair *repair)
{
    ASSERT(repair->status.phase == REPAIR_OVER);
    repair->log->repair = NULL;
    log_wake(repair->log);
    free(repair);
}

const struct repair_status *log_repair_status(const struct log_repair *repair)
{
    return &repair->status;
}

void log_repair_supply(struct log_repair *repair, const struct batch *batch)
{
    ASSERT(repair->status.phase == REPAIR_WANTING);
    repair->supplied = batch;
    repair->status.gained_count += batch->count;
    go_on(repair);
}

void log_repair_skip(struct log_repair *repair, uint64_t position)
{
    struct repair_status *status = &repair->status;
    ASSERT(status->phase == REPAIR_WANTING && position > status->position);
    pass_hole(repair, position);
    if (status->lost.end == 0)
        status->lost.first = status->position;
    if (repair->last_lost.end != status->position)
        repair->last_lost.first = status->position;
    status->lost.end = repair->last_lost.end = repair->position;
    go_on(repair);
}

void log_repair_cancel(struct log_repair *repair)
{
    if (repair->is_cancelled || repair->status.phase == REPAIR_OVER)
        return;
    repair->is_cancelled = true;
    go_on(repair);
}
