/* Changes to a log's superblock. One save covers all the changes before it. */
#include <string.h>

#include "base/diag.h"
#include "store/log_internal.h"

/* What a crash can cost a cursor, and how long a synced tail has nothing to vouch for it. */
#define SAVE_DELAY_NS SECOND

static struct log *log_of(struct job *job)
{
    return OWNER_OF(job, struct log, saver.job);
}

static void save(struct job *job)
{
    const struct log *log = log_of(job);
    const struct folder *folder = &log->folder;
    struct log_saver *saver = &log_of(job)->saver;
    struct error err;
    saver->error.code = 0;
    /* Before, so that another broker's is not overwritten; after, so that the next one finds this.
     */
    if (log_check_folder(log, &saver->error) < 0 ||
        folder_write_superblock(folder, log->superblock_file, &saver->draft, &saver->whole_copy,
                                &saver->error) < 0 ||
        log_check_folder(log, &saver->error) < 0)
        return;
    for (; saver->removed_sequence < saver->draft.first_sequence; saver->removed_sequence++)
        if (saver->removed_sequence + saver->recyclable_count < saver->draft.first_sequence &&
            folder_remove_segment(folder, saver->removed_sequence, &err) < 0)
            diag_warning("%s; retention has let it go, so remove it by hand", err.text);
}

static void on_saved(struct job *job)
{
    struct log *log = log_of(job);
    struct log_saver *saver = &log->saver;
    saver->is_running = false;
    saver->shortage.code = 0;
    if (saver->error.code != 0) {
        log_handle_error(log, &saver->error, &saver->shortage);
        return;
    }
    saver->saved_changes = saver->draft_changes;
    log_let_go_of_broadcasts(log, saver->draft.first.position);
    for (unsigned i = 1; i <= saver->recyclable_count; i++)
        log->recycle_list.sequences[log->recycle_list.count++] = saver->draft.first_sequence - i;
    log->has_ended = saver->draft.has_ended && log->superblock.has_ended; /* unless reopened */
    log_wake(log);
}

void log_pump_saver(struct log *log)
{
    struct log_saver *saver = &log->saver;
    if (log_has_saved(log, saver->urgent_changes) || saver->is_running || !log->is_stored ||
        log_is_checking_segments(log) || log->error.code != 0 ||
        (saver->shortage.code != 0 && log_is_backing_off(log)))
        return;
    timer_cancel(log->setup.core, &saver->timer);
    log->superblock.durable = log->durable;
    log_note_clock(log);
    log_count_asides(log);
    superblock_copy(&saver->draft, &log->superblock);
    saver->draft_changes = saver->changes;
    saver->is_settled = false;
    unsigned room =
        log->state == LOG_OPEN && !log->is_closing ? RECYCLE_LIST_MAX - log->recycle_list.count : 0;
    saver->recyclable_count =
        (unsigned)min_u64(room, saver->draft.first_sequence - saver->removed_sequence);
    saver->is_running = true;
    saver->job = (struct job){ .work = save, .done = on_saved };
    core_offload(log->setup.core, &saver->job);
}

/* The log is whole without the mark, so a failure only costs a recovery. */
static void mark_settled(struct job *job)
{
    const struct log *log = log_of(job);
    struct error ignored;
    if (log_check_folder(log, &ignored) == 0)
        folder_mark_settled(&log->folder, log->superblock_file, &log->saver.draft,
                            log->saver.last_record);
}

static void on_marked(struct job *job)
{
    log_of(job)->saver.is_running = false;
    log_wake(log_of(job));
}

/* An input that was cut short may go on with no save, so that the mark would outlive its truth. */
void log_settle(struct log *log)
{
    struct log_saver *saver = &log->saver;
    const struct log_address *newest = &log->newest.address;
    if (saver->is_settled || !log->is_stored || log->error.code != 0 || !log_is_idle(log) ||
        !mark_equal(saver->draft.durable, log->durable) || log_damage(log).end != 0 ||
        (saver->draft.origin.state == INPUT_UNFINISHED && !saver->draft.has_ended))
        return;
    saver->last_record = newest->segment + 1 == log->next_sequence ? newest->offset : 0;
    saver->whole_copy = saver->recyclable_count = 0;
    saver->is_settled = saver->is_running = true;
    saver->job = (struct job){ .work = mark_settled, .done = on_marked };
    core_offload(log->setup.core, &saver->job);
}

uint64_t log_save_now(struct log *log)
{
    if (log->saver.urgent_changes < log->saver.changes)
        task_defer(log->setup.core, &log->pump);
    return log->saver.urgent_changes = log->saver.changes;
}

static void on_timer(struct timer *timer)
{
    log_save_now(OWNER_OF(timer, struct log, saver.timer));
}

uint64_t log_note_change(struct log *log, bool is_urgent)
{
    struct log_saver *saver = &log->saver;
    saver->changes++;
    if (is_urgent)
        return log_save_now(log);
    if (!list_is_linked(&saver->timer.node))
        timer_set(log->setup.core, &saver->timer, core_now(log->setup.core) + SAVE_DELAY_NS);
    return saver->changes;
}

void log_saver_init(struct log *log)
{
    timer_init(&log->saver.timer, on_timer);
}

uint64_t log_finish_input(struct log *log, enum input_state state)
{
    ASSERT(log->durable.position == log->appended.position);
    if (log->superblock.origin.state == INPUT_UNFINISHED)
        log_start_segment_check(log);
    log->superblock.origin.state = (uint8_t)state;
    return log_note_change(log, true);
}

uint64_t log_end(struct log *log)
{
    log->superblock.has_ended = true;
    return log_finish_input(log, INPUT_FINISHED);
}

uint64_t log_abort(struct log *log, const struct abort_reason *reason)
{
    ASSERT(log->durable.position == log->appended.position);
    log->superblock.has_ended = true;
    log->superblock.extension.abort = *reason;
    return log_note_change(log, true);
}

uint64_t log_add_gap(struct log *log, struct mark mark)
{
    gap_list_add(&log->superblock.extension.gaps, mark);
    return log_note_change(log, true);
}

uint64_t log_set_limits(struct log *log, const struct stream_limits *limits)
{
    log->superblock.extension.limits = *limits;
    return log_note_change(log, true);
}

void log_note_damage(struct log *log, struct span damage)
{
    flaws_add(&log->flaws, damage);
    if (damage.end <= log->superblock.damage.end)
        return;
    log->superblock.damage = damage;
    log_note_change(log, true);
}

struct span log_damage(const struct log *log)
{
    const struct superblock *superblock = &log->superblock;
    return superblock->damage.end > superblock->first.position ? superblock->damage
                                                               : (struct span){ 0 };
}

void log_put_cursor(struct log *log, const struct cursor *cursor)
{
    if (cursor_is_of_group(cursor))
        log_require_groups(log);
    superblock_put_cursor(&log->superblock, cursor);
    log_note_change(log, false);
}

uint64_t log_drop_cursor(struct log *log, const char *name)
{
    superblock_drop_cursor(&log->superblock, name);
    return log_note_change(log, true);
}
