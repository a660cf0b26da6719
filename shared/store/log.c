/* A log's life: loading, opening and closing, and what it does about errors. */
#include <stdlib.h>
#include <string.h>

#include "base/state.h"
#include "store/log_internal.h"

#define RETRY_NS (250 * MILLISECOND)

static const struct state_def states[] = {
    [LOG_LOADING] = { "loading", TO(LOG_CLOSED) },
    [LOG_CLOSED] = { "closed",
                     TO(LOG_OPENING) | TO(LOG_DELETING) | TO(LOG_COPYING) | TO(LOG_CUTTING) },
    [LOG_OPENING] = { "opening", TO(LOG_OPEN) | TO(LOG_TRIMMING) },
    [LOG_OPEN] = { "open", TO(LOG_TRIMMING) },
    [LOG_TRIMMING] = { "trimming", TO(LOG_CLOSED) },
    [LOG_DELETING] = { "deleting", TO(LOG_CLOSED) },
    [LOG_COPYING] = { "copying", TO(LOG_CLOSED) },
    [LOG_CUTTING] = { "cutting", TO(LOG_CLOSED) },
};

void log_wake(struct log *log)
{
    task_defer(log->setup.core, &log->pump);
    task_defer(log->setup.core, log->setup.wake);
}

void log_move(struct log *log, enum log_state next)
{
    state_check_move(states, log->state, next);
    log->state = next;
    log_wake(log);
}

static void stop(struct log *log, const struct error *err)
{
    if (log->error.code == 0)
        log->error = *err;
    log_wake(log);
}

void log_fail(struct log *log, const struct error *err)
{
    log->has_fault = true;
    stop(log, err);
}

void log_refuse_message(struct log *log, uint64_t position)
{
    struct error err;
    error_format(&err, -ERROR_MISMATCH,
                 "the message at position %" PRIu64 " had a wrong checksum once it was written "
                 "from the sender's memory; suspect the sender, or this host's memory",
                 position);
    counter_add(log->setup.counters, COUNTER_checksum_errors, 1);
    log->mismatch_position = position;
    stop(log, &err);
}

void log_handle_error(struct log *log, const struct error *err, struct error *shortage)
{
    if (!disk_is_short(err->code) || log->fails_on_shortage) {
        log->has_fault |= err->code == -EIO || (log->is_stored && !disk_is_short(err->code));
        stop(log, err);
        return;
    }
    *shortage = *err;
    timer_set(log->setup.core, &log->retry, core_now(log->setup.core) + RETRY_NS);
    log_wake(log);
}

static void on_backoff_over(struct timer *timer)
{
    log_wake(OWNER_OF(timer, struct log, retry));
}

const struct error *log_shortage(const struct log *log)
{
    const struct error *const causes[] = { &log->file_shortage, &log->write_shortage,
                                           &log->saver.shortage, &log->asides.shortage };
    for (size_t i = 0; i < COUNT_OF(causes) && log->error.code == 0; i++)
        if (causes[i]->code != 0)
            return causes[i];
    return NULL;
}

void log_stop_waiting(struct log *log)
{
    if (log->fails_on_shortage)
        return;
    log->fails_on_shortage = true;
    timer_cancel(log->setup.core, &log->retry);
    task_defer(log->setup.core, &log->pump);
}

/* The first segment is tried for now, so that the first batch need not wait for it. */
static void while_opening(struct log *log)
{
    if (log->job_is_running)
        return;
    if (log->is_closing || log->error.code != 0)
        log_start_trimming(log);
    else if (!log->is_stored)
        log_start_creating(log);
    else if (!log->has_tried_spare)
        log_start_spare(log, 0);
    else if (log_has_saved(log, log->opening_change))
        log_move(log, LOG_OPEN);
}

static void while_open(struct log *log)
{
    log_pump_writes(log);
    bool is_over = log->error.code != 0 ||
                   (log->is_closing && log->durable.position == log->appended.position);
    bool may_get_recyclable = log->saver.is_running && log->saver.recyclable_count > 0;
    if (is_over && list_is_empty(&log->writes) && log->sync_parts == 0 && !log->is_zeroing &&
        !log->job_is_running && !log->asides.copying.is_running && !may_get_recyclable)
        log_start_trimming(log);
}

static void pump(struct task *task)
{
    struct log *log = OWNER_OF(task, struct log, pump);
    if (log->state == LOG_LOADING || (log->state == LOG_CUTTING && log->job_is_running))
        return;
    log_pump_segment_check(log);
    log_release_removals(log);
    log_pump_saver(log);
    log_prune_broadcasts(log);
    if (log->repair != NULL)
        log_pump_repair(log);
    if (log->state == LOG_OPENING)
        while_opening(log);
    else if (log->state == LOG_OPEN)
        while_open(log);
    else if (log->state == LOG_CUTTING)
        log_pump_cut(log);
}

/* Even if the superblock had the feature at loading: a crash may have left one copy without it. */
static void require_envelopes(struct log *log)
{
    log->superblock.required_features |= LOG_FEATURE_ENVELOPES;
    log->envelopes_change = log_note_change(log, true);
}

/* Only a copy is open with an end. Recovery reads no further than one, so no record may pass it. */
static void take_back_end(struct log *log)
{
    superblock_reopen(&log->superblock);
    log->has_ended = false;
    log->opening_change = log_note_change(log, true);
}

void log_append(struct log *log, struct log_entry *entry)
{
    ASSERT(!log->is_closing && mark_equal(entry->batch->mark, log->appended));
    log->appended = entry->batch->end;
    if (log->error.code != 0)
        return;
    if (log->superblock.has_ended)
        take_back_end(log);
    if (entry->batch->has_envelopes && log->envelopes_change == 0)
        require_envelopes(log);
    list_append(&log->entries, &entry->node);
    task_defer(log->setup.core, &log->pump);
}

void log_close(struct log *log)
{
    if (log->is_closing || (log->state != LOG_OPENING && log->state != LOG_OPEN))
        return;
    log->is_closing = true;
    task_defer(log->setup.core, &log->pump);
}

uint64_t log_cost(const struct shape *shape, uint32_t writes_max)
{
    return pool_cost(log_write_layout(shape), writes_max + (writes_max > 1));
}

/* The superblock is saved before any record of the input, so it always describes them. */
static void describe_input(struct log *log, const struct log_input *input)
{
    struct superblock *superblock = &log->superblock;
    const struct shape cover = shape_cover(input->shape, superblock->shape);
    struct superblock_extension *extension = &superblock->extension;
    if (input->follows_gap)
        gap_list_add(&extension->gaps, input->origin.mark);
    /* With a gap, no record may come while a crash has left one copy of an earlier version. */
    bool is_new = superblock->has_ended || extension->gaps.count > 0 ||
                  !shape_equal(cover, superblock->shape) ||
                  memcmp(&input->origin, &superblock->origin, sizeof(input->origin)) != 0 ||
                  memcmp(&input->tag_rest, &superblock->tag_rest, sizeof(input->tag_rest)) != 0 ||
                  !content_equal(input->content, superblock_content(superblock));
    superblock_reopen(superblock);
    log->has_ended = false;
    superblock->shape = cover;
    superblock->origin = input->origin;
    superblock->tag_rest = input->tag_rest;
    superblock->mode = input->content.mode;
    superblock->optional_features &= ~(uint32_t)LOG_FEATURE_MODE;
    superblock->optional_features |= LOG_FEATURE_TIMES;
    superblock->optional_features |= input->content.has_mode ? LOG_FEATURE_MODE : 0;
    if (is_new && log->is_stored)
        log->opening_change = log_note_change(log, true);
}

int log_start_opening(struct log *log, const struct shape *shape, struct error *err)
{
    pool_init(&log->write_pool, log->setup.core, log_write_layout(shape));
    if (pool_grow(&log->write_pool, 1, err) < 0)
        return error_code(err);
    log->is_closing = log->has_tried_spare = log->must_roll = false;
    log->spares_made = 0;
    log_move(log, LOG_OPENING);
    return 0;
}

int log_open(struct log *log, const struct log_input *input, struct error *err)
{
    struct superblock *superblock = &log->superblock;
    ASSERT(log->error.code == 0 &&
           (!superblock->has_ended || superblock->extension.abort.by == ABORTED_BY_SENDER));
    if (log_start_opening(log, &input->shape, err) < 0)
        return error_code(err);
    if (!log->is_stored) {
        superblock->id = input->id;
        core_random(log->setup.core, &superblock->salt, sizeof(superblock->salt));
    }
    describe_input(log, input);
    return 0;
}

void log_delete(struct log *log)
{
    ASSERT(log_is_idle(log));
    log->is_stored = false;
    log->was_deleted = true;
    log_move(log, LOG_DELETING);
    log_start_deleting(log);
}

static int compare_sequence(const void *sequence, const void *segment)
{
    uint64_t wanted = *(const uint64_t *)sequence;
    uint64_t found = ((const struct log_segment *)segment)->sequence;
    return (wanted > found) - (wanted < found);
}

const struct log_segment *log_find_segment(const struct log *log, uint64_t sequence)
{
    if (log->segment_count == 0)
        return NULL;
    return bsearch(&sequence, log->segments, log->segment_count, sizeof(*log->segments),
                   compare_sequence);
}

struct log *log_create(const struct log_setup *setup)
{
    struct log *log = calloc(1, sizeof(*log));
    if (log == NULL)
        return NULL;
    log->setup = *setup;
    log->spare.file = log->superblock_file = -1;
    task_init(&log->pump, pump);
    timer_init(&log->retry, on_backoff_over);
    list_init(&log->entries);
    list_init(&log->writes);
    list_init(&log->pins);
    list_init(&log->asides.held_jobs);
    list_init(&log->asides.waiting_removals);
    log_saver_init(log);
    return log;
}

void log_refuse(struct log *log, const struct error *err)
{
    log->error = *err;
    log_move(log, LOG_CLOSED);
}

void log_set_folder(struct log *log, const struct folder *folder, int lock_file)
{
    ASSERT(!log->is_stored && !log->job_is_running);
    log->folder = *folder;
    log->lock_file = lock_file;
}

void log_destroy(struct log *log)
{
    ASSERT(log_is_idle(log) && list_is_empty(&log->pins));
    task_cancel(&log->pump);
    timer_cancel(log->setup.core, &log->retry);
    timer_cancel(log->setup.core, &log->saver.timer);
    log_close_superblock(log);
    free(log->asides.index.items);
    free(log->segments);
    free(log);
}
