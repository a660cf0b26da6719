#include "brokerd/group/saver.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/state.h"
#include "brokerd/common/patterns.h"
#include "daemon/allocate.h"

#define SAVE_DELAY_NS SECOND

static const struct state_def phases[] = {
    [GROUP_WAITING] = { "waiting", TO(GROUP_LOCATING) | TO(GROUP_LOADING) | TO(GROUP_OPENING) },
    [GROUP_LOCATING] = { "locating", TO(GROUP_WAITING) | TO(GROUP_OPENING) },
    [GROUP_LOADING] = { "loading", TO(GROUP_WAITING) | TO(GROUP_OPENING) },
    [GROUP_OPENING] = { "opening", TO(GROUP_SERVING) },
    [GROUP_SERVING] = { "serving", 0 },
};

static void group_move(struct group *group, enum group_phase next)
{
    state_check_move(phases, group->phase, next);
    group->phase = next;
}

/* A watcher of the group's name is then no longer told of the stream. */
static bool has_finished(const struct group *group)
{
    const struct store_status *status = &group->groups->store->status;
    return status->has_ended && group->ledger.next.position >= status->end.position &&
           ledger_run_count(&group->ledger) == 0 &&
           aside_index_next(group_asides(group), (struct span){ 0, UINT64_MAX }, group->name) ==
               NULL;
}

static bool is_floor_stale(const struct group *group)
{
    return ledger_floor(&group->ledger).position > group->saver.floor.position ||
           has_finished(group) != group->saver.has_finished;
}

static void put_floor(struct group *group)
{
    struct store *store = group->groups->store;
    struct cursor cursor = { .mark = ledger_floor(&group->ledger),
                             .bookmark.file_position = GROUP_FILE_POSITION,
                             .gaps_from = group->gaps_from & CURSOR_GAPS_FROM_MAX,
                             .has_finished = has_finished(group) };
    memcpy(cursor.name, group->name, sizeof(cursor.name));
    store->kind->put_cursor(store, &cursor);
    group->saver.floor = cursor.mark;
    group->saver.has_finished = cursor.has_finished;
    group->saver.floor_change = 0;
}

static void open_cursor(struct group *group)
{
    struct store *store = group->groups->store;
    const struct cursor *cursor = store_find_cursor(store, group->name);
    if (cursor == NULL || !cursor_is_of_group(cursor))
        put_floor(group);
    group->saver.floor_change = store->kind->save_cursors(store) + 1;
    group->saver.saved_changes = group->ledger.changes;
    group_move(group, GROUP_OPENING);
}

static void start_job(struct group *group, enum aside_verb verb)
{
    struct saver *saver = &group->saver;
    struct store *store = group->groups->store;
    if (saver->buffer.data == NULL)
        saver->buffer.data = require_memory(aligned_alloc(BLOCK_BYTES, LEDGER_BYTES_MAX));
    uint32_t bytes = LEDGER_BYTES_MAX;
    if (verb == ASIDE_WRITE) {
        bytes = ledger_encode(&group->ledger, saver->buffer.data);
        saver->entry = (struct message){ bytes, checksum_extend(0, saver->buffer.data, bytes) };
    }
    batch_reset(&saver->batch, &saver->entry);
    batch_set_payload(&saver->batch, &saver->buffer, bytes);
    saver->batch.count = 1;
    saver->job = (struct aside_job){ .verb = verb,
                                     .aside = aside_make(ASIDE_GROUP, 0, group->name),
                                     .from = &saver->batch,
                                     .into = &saver->batch };
    store->kind->start_aside_job(store, &saver->job);
}

static int create_at(struct group *group, struct mark mark, struct error *err)
{
    const struct store_status *status = &group->groups->store->status;
    if (store_find_cursor(group->groups->store, group->name) != NULL)
        return error_set(err, -ERROR_AWAY, "a receiver has just taken the name %s", group->name);
    if (store_check_room_for_cursor(group->groups->store, err) < 0)
        return error_code(err);
    group->ledger.next = (struct mark){ mark.position, mark.offset, 0 };
    group->gaps_from = gap_list_counts_from(status->gaps, mark.position);
    stream_info(group->groups->stream, "group %s begins at %s", group->name,
                format_mark(mark).text);
    open_cursor(group);
    return 0;
}

static int create(struct group *group, const struct hello *hello, struct error *err)
{
    struct store *store = group->groups->store;
    const struct store_status *status = &store->status;
    uint64_t position = hello->from == FROM_POSITION ? hello->mark.position : 0;
    if (hello->from == FROM_END)
        position = status->end.position;
    else if (hello->from == FROM_START && hello->mark.position == POSITION_OLDEST)
        position = status->first.position;
    if (!id_is_zero(hello->stream_id))
        return error_set(err, -ESTALE,
                         "group %s is gone, and with it what was finished; start this member again "
                         "to begin the group anew",
                         group->name);
    if (store_check_position(store, position, err) < 0)
        return error_code(err);
    if (position < status->first.position)
        return store->kind->refuse_position(store, position, err);
    if (position == status->first.position || position == status->end.position)
        return create_at(group, position == status->end.position ? status->end : status->first,
                         err);
    store->kind->seek(store, &group->seek, position);
    group_move(group, GROUP_LOCATING);
    return 0;
}

/* A pattern gives its streams a cursor before any receiver or member has come for them. */
static bool is_unclaimed(const struct group *group, const struct cursor *cursor)
{
    const struct stream_context *stream = group->groups->stream;
    struct pattern pattern;
    return (cursor->mark.position == 0 || cursor->has_finished) &&
           memcmp(&cursor->bookmark, &(struct bookmark){ 0 }, sizeof(cursor->bookmark)) == 0 &&
           patterns_find(stream->broker->setup.patterns, group->name, stream->name, &pattern);
}

static int while_waiting(struct group *group, const struct hello *hello, struct error *err)
{
    const struct cursor *cursor = store_find_cursor(group->groups->store, group->name);
    if (cursor == NULL)
        return create(group, hello, err);
    if (!cursor_is_of_group(cursor) && !is_unclaimed(group, cursor))
        return error_set(err, -ERROR_REFUSED,
                         "it already has a receiver named %s; choose another receiver.group",
                         group->name);
    group->ledger.next = group->saver.floor = cursor->mark;
    group->saver.has_finished = cursor->has_finished;
    group->gaps_from = cursor->gaps_from;
    start_job(group, ASIDE_READ);
    group_move(group, GROUP_LOADING);
    return 0;
}

/* A file that is missing or damaged costs only the work that was finished above the floor. */
static int take_file(struct group *group, struct error *err)
{
    struct saver *saver = &group->saver;
    *err = saver->job.error;
    if (err->code != 0 && err->code != -ENOENT && err->code != -EBADMSG)
        return store_judge_error(err);
    saver->has_file_runs = err->code != -ENOENT;
    if (err->code == -EBADMSG ||
        (err->code == 0 && !ledger_decode(&group->ledger, saver->buffer.data, saver->batch.bytes)))
        stream_warning(group->groups->stream,
                       "the file of group %s is damaged, so all from %s on is given out again",
                       group->name, format_mark(saver->floor).text);
    open_cursor(group);
    return 0;
}

static int take_seek(struct group *group, struct error *err)
{
    *err = group->seek.error;
    return err->code != 0 ? store_judge_read_error(group->groups->store, err)
                          : create_at(group, group->seek.mark, err);
}

static bool has_saved_floor(const struct group *group)
{
    const struct store *store = group->groups->store;
    uint64_t change = group->saver.floor_change;
    return change != 0 && store->kind->has_saved(store, change - 1);
}

int saver_load(struct group *group, const struct hello *hello, struct error *err)
{
    if (group->phase == GROUP_WAITING && group->groups->store->terms.serves &&
        !id_is_zero(group->groups->store->status.id) && while_waiting(group, hello, err) < 0)
        return error_code(err);
    if ((group->phase == GROUP_LOCATING && !group->seek.is_running && take_seek(group, err) < 0) ||
        (group->phase == GROUP_LOADING && !group->saver.job.is_running &&
         take_file(group, err) < 0)) {
        group_move(group, GROUP_WAITING);
        return error_code(err);
    }
    /*
     * A disk that cannot take the cursor can still be read. But a cursor that the followers may
     * lack, even one from the disk, would be lost in a failover, and the group with it.
     */
    const struct store *store = group->groups->store;
    if (group->phase == GROUP_OPENING && store->terms.is_in_charge &&
        !store->terms.is_short_of_replicas && (has_saved_floor(group) || store->status.cannot_save))
        group_move(group, GROUP_SERVING);
    return 0;
}

static void take_save(struct group *group)
{
    struct saver *saver = &group->saver;
    bool has_failed = saver->job.error.code != 0;
    if (has_failed && !saver->is_failing)
        stream_warning(group->groups->stream,
                       "%s; if group %s is interrupted, it may do some work twice",
                       saver->job.error.text, group->name);
    saver->is_saving = false;
    saver->is_failing = has_failed;
    saver->has_file_runs |= has_failed;
    saver->due_ns = 0;
    if (!has_failed)
        saver->saved_changes = saver->draft_changes;
}

static void save_runs(struct group *group, bool is_urgent)
{
    struct saver *saver = &group->saver;
    bool has_runs = ledger_run_count(&group->ledger) > 0;
    if (!has_runs && !saver->has_file_runs) {
        saver->saved_changes = group->ledger.changes;
        saver->due_ns = 0;
    }
    if (saver->saved_changes == group->ledger.changes)
        return;
    if (saver->due_ns == 0)
        saver->due_ns = group_now(group) + SAVE_DELAY_NS;
    if ((!is_urgent || saver->is_failing) && group_now(group) < saver->due_ns) {
        group_wake_at(group, saver->due_ns);
        return;
    }
    saver->draft_changes = group->ledger.changes;
    saver->has_file_runs = has_runs;
    saver->is_saving = true;
    start_job(group, ASIDE_WRITE);
}

void saver_pump(struct group *group, bool is_urgent)
{
    struct saver *saver = &group->saver;
    struct store *store = group->groups->store;
    if (is_floor_stale(group))
        put_floor(group);
    if (is_urgent && saver->floor_change == 0)
        saver->floor_change = store->kind->save_cursors(store) + 1;
    if (saver->is_saving && !saver->job.is_running)
        take_save(group);
    if (!saver->is_saving)
        save_runs(group, is_urgent);
}

bool saver_is_done(const struct group *group)
{
    const struct saver *saver = &group->saver;
    return !saver->is_saving &&
           (saver->saved_changes == group->ledger.changes || saver->is_failing) &&
           !is_floor_stale(group) &&
           (has_saved_floor(group) || group->groups->store->status.cannot_save);
}

void saver_destroy(struct saver *saver)
{
    free(saver->buffer.data);
}
