#include "brokerd/group/chores.h"

uint64_t chore_start(struct groups *groups, enum chore_kind kind, const char *group)
{
    struct chore *chore = &groups->chore;
    if (chore->kind != CHORE_NONE || chore->has_just_ended)
        return 0;
    *chore = (struct chore){ .kind = kind, .number = chore->number + 1 };
    text_format(chore->group, sizeof(chore->group), "%s", group);
    stream_wake(groups->stream);
    return chore->number;
}

static void start_job(struct groups *groups, enum aside_verb verb, struct aside aside)
{
    struct chore *chore = &groups->chore;
    chore->job = (struct aside_job){ .verb = verb, .aside = aside, .new_kind = ASIDE_RETRIED };
    chore->count++;
    groups->store->kind->start_aside_job(groups->store, &chore->job);
}

/* It goes through them once, in order, since members may be parking them again meanwhile. */
static bool retry_next(struct groups *groups)
{
    struct chore *chore = &groups->chore;
    struct store *store = groups->store;
    if (chore->change != 0)
        return !store->kind->has_saved(store, chore->change);
    const struct aside *parked =
        aside_index_next_of(groups->store->status.asides, ASIDE_PARKED,
                            chore->count > 0 ? chore->job.aside.position + 1 : 0, chore->group);
    if (parked != NULL)
        start_job(groups, ASIDE_RENAME, *parked);
    else if (stream_may_have_followers(groups->stream)) /* they make the same changes first */
        chore->change = store->kind->save_cursors(store);
    return parked != NULL || (chore->change != 0 && !store->kind->has_saved(store, chore->change));
}

/* The cursor goes last, so that a new group of that name never finds this one's files. */
static bool forget_next(struct groups *groups)
{
    struct chore *chore = &groups->chore;
    struct store *store = groups->store;
    const struct aside *aside =
        aside_index_next(store->status.asides, (struct span){ 0, UINT64_MAX }, chore->group);
    if (chore->count == 0)
        start_job(groups, ASIDE_REMOVE, aside_make(ASIDE_GROUP, 0, chore->group));
    else if (aside != NULL)
        start_job(groups, ASIDE_REMOVE, *aside);
    else if (chore->change == 0)
        chore->change = store->kind->drop_cursor(store, chore->group);
    return chore->change == 0 || !store->kind->has_saved(store, chore->change);
}

void chore_pump(struct groups *groups)
{
    struct chore *chore = &groups->chore;
    chore->has_just_ended = false;
    if (chore->kind == CHORE_NONE || chore->job.is_running)
        return;
    chore->error = chore->job.error.code != 0 ? chore->job.error : groups->store->failure;
    if (chore->error.code == 0 && groups->stream->broker->is_stopping)
        chore->error = broker_stopped;
    if (chore->error.code != 0 ||
        !(chore->kind == CHORE_RETRY ? retry_next(groups) : forget_next(groups))) {
        chore->kind = CHORE_NONE;
        chore->has_just_ended = true;
        stream_wake(groups->stream);
    }
}

int chore_result(const struct groups *groups, uint64_t number, struct error *err)
{
    const struct chore *chore = &groups->chore;
    ASSERT(chore->number == number);
    *err = chore->error;
    return chore->kind != CHORE_NONE ? 0 : err->code < 0 ? err->code : 1;
}
