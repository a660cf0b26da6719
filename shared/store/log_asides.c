/*
 * A log reads and changes its asides on helper threads, and keeps their index. It copies a
 * broadcast aside before it writes the record, so that every durable broadcast is in the index. It
 * removes the copy once retention has passed all the messages that it was in force for.
 *
 * A replica's superblock counts its asides, since its followers would take one that is missing for
 * one that was finished. So an aside is removed only once the saved count allows for that.
 */
#include "base/diag.h"
#include "store/log_internal.h"

/* Removals come in runs, and one save allows for this many more. */
#define REMOVALS_PER_SAVE 64

static int perform(struct aside_job *job)
{
    const struct log *log = job->log;
    const struct folder *folder = &log->folder;
    if (job->verb == ASIDE_READ)
        return aside_read(folder, log->superblock.id, &job->aside, job->into, &job->error);
    if (log_check_folder(log, &job->error) < 0)
        return error_code(&job->error);
    if (job->verb == ASIDE_WRITE)
        return aside_write(folder, log->superblock.id, &job->aside, job->from, &job->error);
    if (job->verb == ASIDE_RENAME)
        return aside_rename(folder, &job->aside, job->new_kind, &job->error);
    return aside_remove(folder, &job->aside, &job->error);
}

static void work(struct job *inner)
{
    struct aside_job *job = OWNER_OF(inner, struct aside_job, job);
    if (perform(job) == 0)
        job->error.code = 0;
}

static void update_index(struct log_asides *asides, struct aside_job *job)
{
    struct aside changed = job->aside;
    changed.kind = job->verb == ASIDE_RENAME ? job->new_kind : changed.kind;
    if (job->verb == ASIDE_REMOVE) {
        aside_index_drop(&asides->index, &changed);
        asides->may_have_obsolete = true;
    } else if (!aside_index_put(&asides->index, &changed)) {
        (void)error_no_memory(&job->error);
    }
}

/* A group has waited long enough with its file, and a parked message goes with the next floor. */
static void tell_followers(struct log *log, const struct aside *aside)
{
    struct log_asides *asides = &log->asides;
    if (aside->kind == ASIDE_GROUP)
        asides->last_group_changes[log_group_slot(aside->group)] = ++asides->last_change;
    else
        asides->last_parking_change = ++asides->last_change;
    log_note_change(log, aside->kind == ASIDE_GROUP);
}

/* A file can also be missing because another job has just renamed it. */
static void note_if_flawed(struct log *log, struct aside_job *job)
{
    const struct aside *known =
        aside_index_find(&log->asides.index, job->aside.position, job->aside.group);
    if (job->aside.kind == ASIDE_GROUP || known == NULL)
        return;
    if (job->error.code == -ENOENT && known->kind == job->aside.kind &&
        log->asides.running_count == 0)
        job->error.code = -EBADMSG;
    if (job->error.code == -EBADMSG)
        flaws_add_aside(&log->flaws, known);
}

static void follow_in_cluster(struct log *log, struct aside_job *job)
{
    if (job->verb == ASIDE_READ)
        note_if_flawed(log, job);
    else if (job->aside.kind != ASIDE_BROADCAST && !job->is_copy)
        tell_followers(log, &job->aside);
    else
        log_note_change(log, false); /* for the count */
}

static void release_held_jobs(struct log *log)
{
    log->asides.is_held = false;
    LIST_EACH(job, &log->asides.held_jobs, struct aside_job, node) {
        list_remove(&job->node);
        core_offload(log->setup.core, &job->job);
    }
}

static bool removes_counted(const struct aside_job *job)
{
    return job->verb == ASIDE_REMOVE && job->aside.kind != ASIDE_GROUP;
}

static void on_done(struct job *inner)
{
    struct aside_job *job = OWNER_OF(inner, struct aside_job, job);
    struct log *log = job->log;
    struct log_asides *asides = &log->asides;
    job->is_running = false;
    asides->running_count--;
    asides->removing_count -= removes_counted(job);
    if (job->error.code == 0 && job->verb != ASIDE_READ && job->aside.kind != ASIDE_GROUP)
        update_index(asides, job);
    if (superblock_is_of_replica(&log->superblock))
        follow_in_cluster(log, job);
    if (job->runs_alone)
        release_held_jobs(log);
    if (job == &asides->copying)
        asides->shortage.code = 0;
    if (job == &asides->copying && job->error.code != 0)
        log_handle_error(log, &job->error, &asides->shortage);
    if (job == &asides->pruning && job->error.code != 0)
        diag_warning("%s; retention has let it go, so remove it by hand", job->error.text);
    log_wake(log);
}

static void offload(struct log *log, struct aside_job *job)
{
    if (log->asides.is_held)
        list_append(&log->asides.held_jobs, &job->node);
    else
        core_offload(log->setup.core, &job->job);
}

/* How many lie before a position, once so many more are gone than are being removed. */
static uint64_t count_staying(const struct log *log, uint64_t end, unsigned more)
{
    uint64_t count = aside_index_count_before(&log->asides.index, end);
    return count - min_u64(count, log->asides.removing_count + more);
}

void log_count_asides(struct log *log)
{
    unsigned more = log->asides.removing_count > 0 ? REMOVALS_PER_SAVE : 0;
    if (superblock_is_of_replica(&log->superblock))
        log->superblock.extension.replica.aside_count = (uint32_t)min_u64(
            count_staying(log, log->superblock.durable.position, more), UINT32_MAX);
}

static void leave_undone(struct job *inner)
{
}

void log_release_removals(struct log *log)
{
    const struct superblock *saved = &log->saver.draft;
    if (list_is_empty(&log->asides.waiting_removals) || log->saver.is_running)
        return;
    if (log->error.code == 0 &&
        (log->saver.shortage.code != 0 ||
         count_staying(log, saved->durable.position, 0) < saved->extension.replica.aside_count)) {
        if (log_has_saved(log, log->saver.urgent_changes))
            log_note_change(log, true);
        return;
    }
    LIST_EACH(job, &log->asides.waiting_removals, struct aside_job, node) {
        list_remove(&job->node);
        if ((job->error = log->error).code != 0)
            job->job.work = leave_undone;
        offload(log, job);
    }
}

void log_start_aside_job(struct log *log, struct aside_job *job)
{
    ASSERT(!job->is_running && log->is_stored);
    ASSERT(!job->runs_alone || log->asides.running_count == 0);
    job->log = log;
    job->is_running = true;
    job->job = (struct job){ .work = work, .done = on_done };
    log->asides.running_count++;
    log->asides.removing_count += removes_counted(job);
    if (removes_counted(job) && superblock_is_of_replica(&log->superblock)) {
        list_append(&log->asides.waiting_removals, &job->node);
        task_defer(log->setup.core, &log->pump);
    } else {
        offload(log, job);
    }
    log->asides.is_held |= job->runs_alone;
}

/* Even if the superblock had the feature at loading: a crash may have left one copy without it. */
void log_require_groups(struct log *log)
{
    if (log->asides.feature_change != 0)
        return;
    log->superblock.required_features |= LOG_FEATURE_GROUPS;
    log->asides.feature_change = log_note_change(log, true);
}

bool log_prepare_for_asides(struct log *log)
{
    log_require_groups(log);
    return log_has_saved(log, log->asides.feature_change);
}

bool log_may_write(const struct log *log, const struct batch *batch)
{
    return !batch->is_broadcast ||
           aside_index_find(&log->asides.index, batch->mark.position, "") != NULL;
}

void log_copy_broadcast(struct log *log, const struct batch *batch)
{
    struct aside_job *job = &log->asides.copying;
    if (!log_prepare_for_asides(log) || job->is_running || log_is_backing_off(log))
        return;
    *job = (struct aside_job){ .verb = ASIDE_WRITE,
                               .aside = aside_make(ASIDE_BROADCAST, batch->mark.position, ""),
                               .from = batch };
    log_start_aside_job(log, job);
}

void log_let_go_of_broadcasts(struct log *log, uint64_t first)
{
    log->asides.may_have_obsolete |= first > log->asides.kept_from;
    log->asides.kept_from = first;
}

void log_prune_broadcasts(struct log *log)
{
    struct log_asides *asides = &log->asides;
    if (!asides->may_have_obsolete || asides->pruning.is_running || !log->is_stored ||
        log->error.code != 0)
        return;
    /* The broadcast at the log's end may yet be lost with its record. */
    uint64_t passed =
        asides->kept_from - (asides->kept_from == log->durable.position && asides->kept_from > 0);
    const struct aside *obsolete = aside_index_obsolete(&asides->index, passed);
    asides->may_have_obsolete = obsolete != NULL;
    if (obsolete == NULL)
        return;
    asides->pruning = (struct aside_job){ .verb = ASIDE_REMOVE, .aside = *obsolete };
    aside_index_drop(&asides->index, &asides->pruning.aside);
    log_start_aside_job(log, &asides->pruning);
}

int log_recover_asides(struct log *log, const struct superblock *superblock, uint64_t end,
                       struct error *err)
{
    struct aside_index *index = &log->asides.index;
    if ((superblock->required_features & LOG_FEATURE_GROUPS) == 0)
        return 0;
    /* A group's file may call positions finished that a partial log is yet to fill anew. */
    if (asides_recover(&log->folder, end, !superblock->extension.replica.is_partial, &index->items,
                       &index->count, err) < 0)
        return error_code(err);
    aside_index_sort(index);
    log_let_go_of_broadcasts(log, superblock->first.position);
    return 0;
}

/* Its state is then no primary's, so it does not lead even if it has the longest log. */
void log_note_missing_asides(struct log *log)
{
    struct replica_state *state = &log->superblock.extension.replica;
    uint64_t count = count_staying(log, log->saver.draft.durable.position, 0);
    if (log->error.code != 0 || state->is_partial || count >= state->aside_count)
        return;
    diag_error("%s is damaged: it lacks %" PRIu64 " of its parked messages and broadcasts",
               log->folder.path, state->aside_count - count);
    if (stream_record_count_in_sync(&state->record) > 1) {
        state->is_partial = true;
        state->state_version = 0;
    }
    log_note_change(log, true);
}
