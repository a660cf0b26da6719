#include "brokerd/replica/aside_copy.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/state.h"
#include "daemon/allocate.h"

#define RETRY_NS (50 * MILLISECOND)

static const struct state_def phases[] = {
    [ROUND_IDLE] = { "idle", TO(ROUND_FETCHING) | TO(ROUND_LISTING) },
    [ROUND_FETCHING] = { "fetching", TO(ROUND_LISTING) },
    [ROUND_LISTING] = { "listing", TO(ROUND_ADDING) },
    [ROUND_ADDING] = { "adding", TO(ROUND_WRITING) | TO(ROUND_IDLE) },
    [ROUND_WRITING] = { "writing", TO(ROUND_READY) },
    [ROUND_READY] = { "ready", TO(ROUND_REMOVING) },
    [ROUND_REMOVING] = { "removing", TO(ROUND_IDLE) },
};

static void move(struct aside_copy *copy, enum round_phase next)
{
    state_check_move(phases, copy->phase, next);
    copy->phase = next;
    copy->next = 0;
}

static struct store *store_of(const struct aside_copy *copy)
{
    return copy->peer->replica->store;
}

static void add_edit(struct aside_edits *edits, struct aside aside, struct parcel *parcel)
{
    edits->items = reallocate(edits->items, align_up(edits->count + 1, 64), sizeof(*edits->items));
    edits->items[edits->count++] = (struct aside_edit){ aside, parcel };
}

static void drop_edits(struct aside_edits *edits)
{
    for (size_t i = 0; i < edits->count; i++)
        parcel_drop(&edits->items[i].parcel);
    free(edits->items);
    *edits = (struct aside_edits){ 0 };
}

static void drop_round(struct aside_copy *copy)
{
    parcel_drop(&copy->list);
    parcel_drop(&copy->message);
    drop_edits(&copy->before_state);
    drop_edits(&copy->after_state);
    copy->round_version = copy->end = 0;
}

static struct parcel *take_parcel(struct aside_copy *copy)
{
    struct parcel *parcel = copy->lookup.parcel;
    copy->lookup.parcel = NULL;
    return parcel;
}

/* Returns true once there is an answer to act on. */
static bool ask(struct aside_copy *copy, enum query_kind kind, struct aside aside, uint64_t since)
{
    struct replica *replica = copy->peer->replica;
    if (copy->lookup.is_running)
        return false;
    if (copy->has_asked) {
        copy->has_asked = false;
        if (copy->round_version == 0)
            copy->round_version = copy->lookup.answer.version;
        if (copy->lookup.answer.kind != ANSWER_LATER)
            return true;
        copy->retry_ns = replica_now(replica) + RETRY_NS;
    }
    copy->has_asked = replica_is_past(replica, copy->retry_ns) &&
                      peer_ask(copy->peer, &copy->lookup, (struct query){ kind, 0, since, aside });
    return false;
}

static void start_job(struct aside_copy *copy, struct aside_job job)
{
    copy->job = job;
    copy->job.is_copy = true;
    store_of(copy)->kind->start_aside_job(store_of(copy), &copy->job);
}

static bool has_group(const struct superblock *superblock, const char *name)
{
    const struct cursor *cursor = superblock_find_cursor(superblock, name);
    return cursor != NULL && cursor_is_of_group(cursor);
}

/* A group that is new here may have an old one's file. */
static void fetch_files(struct aside_copy *copy, const struct superblock *state)
{
    const struct superblock *own = replica_store_status(store_of(copy)).superblock;
    for (; copy->next < state->cursor_count; copy->next++) {
        const struct cursor *cursor = &state->cursors[copy->next];
        if (!cursor_is_of_group(cursor))
            continue;
        const struct aside file = aside_make(ASIDE_GROUP, 0, cursor->name);
        if (!ask(copy, QUERY_ASIDE, file, has_group(own, file.group) ? copy->since : 0))
            return;
        if (copy->lookup.answer.kind != ANSWER_UNCHANGED)
            add_edit(&copy->before_state, file, take_parcel(copy));
    }
    for (const struct cursor *cursor = own->cursors; cursor < own->cursors + own->cursor_count;
         cursor++)
        if (cursor_is_of_group(cursor) && !has_group(state, cursor->name))
            add_edit(&copy->before_state, aside_make(ASIDE_GROUP, 0, cursor->name), NULL);
    move(copy, ROUND_LISTING);
}

static struct aside_index listed(const struct aside_copy *copy)
{
    if (copy->list == NULL)
        return (struct aside_index){ 0 };
    return (struct aside_index){ (void *)copy->list->buffer.data,
                                 .count = copy->list->batch.bytes / sizeof(struct aside) };
}

/*
 * A group's cursor goes after its files, so that a new one of that name never finds them. The log
 * removes broadcasts itself, by its own start.
 */
static void plan_removals(struct aside_copy *copy, const struct superblock *state)
{
    const struct aside_index *own = &replica_store_status(store_of(copy)).asides->index;
    const struct aside_index theirs = listed(copy);
    for (const struct aside *aside = own->items; aside < own->items + own->count; aside++)
        if (aside->kind != ASIDE_BROADCAST &&
            aside_index_find(&theirs, aside->position, aside->group) == NULL)
            add_edit(has_group(state, aside->group) ? &copy->after_state : &copy->before_state,
                     *aside, NULL);
}

/* The log copies the broadcasts among its records itself, so those are compared once for a link. */
static void fetch_list(struct aside_copy *copy, const struct superblock *state)
{
    const uint64_t first = replica_store_status(store_of(copy)).superblock->first.position;
    const uint64_t before = state != NULL && copy->since == 0 ? UINT64_MAX : first;
    if (!ask(copy, QUERY_ASIDES, aside_make(ASIDE_BROADCAST, before, ""), copy->since))
        return;
    copy->list = take_parcel(copy);
    if (state != NULL && copy->list != NULL)
        plan_removals(copy, state);
    if (state != NULL && listed(copy).count + copy->before_state.count > 0)
        copy->end = copy->lookup.answer.end;
    move(copy, ROUND_ADDING);
}

/* What no replica can read is copied as damaged, so that its loss does not pass unnoticed here. */
static struct parcel *make_damaged(struct aside_copy *copy, struct error *err)
{
    struct parcel *parcel = parcel_create(copy->peer->replica->stream, 1, 1, err);
    if (parcel != NULL) {
        parcel->buffer.data[0] = 0;
        parcel->table[0] = (struct message){ 1, ~checksum_extend(0, parcel->buffer.data, 1) };
    }
    return parcel;
}

/* Returns 1 once the message is here or on its way to the disk, or is gone from the primary. */
static int add_message(struct aside_copy *copy, const struct aside *aside, struct error *err)
{
    const struct aside *own = aside_index_find(&replica_store_status(store_of(copy)).asides->index,
                                               aside->position, aside->group);
    if (own != NULL && !copy->has_asked) {
        if (own->kind != aside->kind)
            start_job(copy, (struct aside_job){ ASIDE_RENAME, *own, .new_kind = aside->kind });
        return 1;
    }
    if (!ask(copy, QUERY_ASIDE, *aside, 0))
        return 0;
    parcel_drop(&copy->message);
    if (copy->lookup.answer.kind != ANSWER_LACKING)
        copy->message = take_parcel(copy);
    else if ((copy->message = make_damaged(copy, err)) == NULL)
        return error_code(err);
    if (copy->message != NULL)
        start_job(copy, (struct aside_job){ ASIDE_WRITE, *aside, .from = &copy->message->batch });
    return 1;
}

/* Returns 1 once all before that position are here. */
static int add_messages(struct aside_copy *copy, uint64_t end, struct error *err)
{
    const struct aside_index theirs = listed(copy);
    while (copy->next < theirs.count && theirs.items[copy->next].position < end) {
        int status = add_message(copy, &theirs.items[copy->next], err);
        if (status <= 0)
            return status;
        copy->next++;
        if (copy->job.is_running)
            return 0;
    }
    return 1;
}

/* Returns true once all are made. */
static bool make_edits(struct aside_copy *copy, const struct aside_edits *edits)
{
    if (copy->next == edits->count)
        return true;
    const struct aside_edit *edit = &edits->items[copy->next++];
    if (edit->parcel != NULL)
        start_job(copy,
                  (struct aside_job){ ASIDE_WRITE, edit->aside, .from = &edit->parcel->batch });
    else
        start_job(copy, (struct aside_job){ ASIDE_REMOVE, .aside = edit->aside });
    return false;
}

/* Returns 1 if the last job has succeeded. */
static int check_job(const struct aside_copy *copy, struct error *err)
{
    if (copy->job.is_running)
        return 0;
    return copy->job.error.code == 0 ? 1 : error_set(err, -ERROR_AWAY, "%s", copy->job.error.text);
}

static bool may_have_asides(const struct superblock *superblock)
{
    return (superblock->required_features & LOG_FEATURE_GROUPS) != 0;
}

/* The primary may let go of the broadcast in force at the start as soon as a record is copied. */
int aside_copy_begin_log(struct aside_copy *copy, struct error *err)
{
    const struct replica_status own = replica_store_status(store_of(copy));
    const uint64_t first = own.superblock->first.position;
    int status = check_job(copy, err);
    if (first == 0 || own.durable.position > first || !may_have_asides(own.superblock))
        return 1;
    if (status <= 0)
        return status;
    if (copy->phase == ROUND_IDLE)
        move(copy, ROUND_LISTING);
    if (copy->phase == ROUND_LISTING)
        fetch_list(copy, NULL);
    if (copy->phase != ROUND_ADDING || (status = add_messages(copy, first, err)) <= 0)
        return copy->phase == ROUND_ADDING ? status : 0;
    drop_round(copy);
    move(copy, ROUND_IDLE);
    return 1;
}

static bool may_write(const struct aside_copy *copy)
{
    return replica_store_status(store_of(copy)).durable.position >= copy->end &&
           (copy->end == 0 || replica_store_prepare_for_asides(store_of(copy)));
}

int aside_copy_prepare_state(struct aside_copy *copy, const struct superblock *state,
                             struct error *err)
{
    int status = check_job(copy, err);
    if (status <= 0)
        return status;
    if (copy->phase == ROUND_IDLE) {
        if (!may_have_asides(state) &&
            !may_have_asides(replica_store_status(store_of(copy)).superblock))
            return 1;
        move(copy, ROUND_FETCHING);
    }
    if (copy->phase == ROUND_FETCHING)
        fetch_files(copy, state);
    if (copy->phase == ROUND_LISTING)
        fetch_list(copy, state);
    if (copy->phase == ROUND_ADDING && may_write(copy)) {
        if ((status = add_messages(copy, UINT64_MAX, err)) <= 0)
            return status;
        move(copy, ROUND_WRITING);
    }
    if (copy->phase == ROUND_WRITING && make_edits(copy, &copy->before_state))
        move(copy, ROUND_READY);
    return copy->phase == ROUND_READY;
}

int aside_copy_finish_state(struct aside_copy *copy, struct error *err)
{
    int status = check_job(copy, err);
    if (status <= 0 || copy->phase == ROUND_IDLE)
        return status;
    if (copy->phase == ROUND_READY)
        move(copy, ROUND_REMOVING);
    if (!make_edits(copy, &copy->after_state))
        return 0;
    copy->since = copy->round_version;
    drop_round(copy);
    move(copy, ROUND_IDLE);
    return 1;
}

void aside_copy_start(struct aside_copy *copy, struct peer *peer)
{
    *copy = (struct aside_copy){ peer, .phase = ROUND_IDLE };
}

bool aside_copy_stop(struct aside_copy *copy)
{
    if (copy->job.is_running)
        return false;
    parcel_drop(&copy->lookup.parcel);
    drop_round(copy);
    return true;
}
