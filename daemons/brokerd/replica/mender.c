#include "brokerd/replica/mender.h"

#define FIRST_REST_NS (100 * MILLISECOND)
#define DOUBLINGS_MAX 8

static bool includes(const uint64_t *set, uint64_t identity)
{
    for (size_t i = 0; i < REPLICAS_MAX; i++)
        if (set[i] == identity)
            return true;
    return false;
}

/* The oldest gives way, since it may have left the record. */
static void include(uint64_t *set, uint64_t identity)
{
    if (identity == 0 || includes(set, identity))
        return;
    memmove(set + 1, set, (REPLICAS_MAX - 1) * sizeof(*set));
    set[0] = identity;
}

static struct flaws *flaws_of(const struct mender *mender)
{
    return replica_store_flaws(mender->replica->store);
}

static void want_next(struct mender *mender)
{
    memset(mender->tried, 0, sizeof(mender->tried));
    memset(mender->refusing, 0, sizeof(mender->refusing));
    mender->next_position = UINT64_MAX;
}

static void take_answer(struct mender *mender)
{
    const struct answer *answer = &mender->lookup.answer;
    const uint64_t position = mender->lookup.query.aside.position;
    include(mender->tried, mender->asked);
    if (answer->kind == ANSWER_LACKING || answer->kind == ANSWER_ABSENT) {
        include(mender->refusing, mender->asked);
        mender->next_position = min_u64(mender->next_position, max_u64(answer->end, position + 1));
    }
    mender->asked = 0;
}

/* Asks one after another. Returns true once there is a parcel, or nobody is left to ask. */
static bool search(struct mender *mender, const struct suppliers *suppliers, struct query query)
{
    bool is_over = true;
    if (mender->lookup.is_running)
        return false;
    if (mender->asked != 0)
        take_answer(mender);
    for (unsigned i = 0; i < suppliers->count && mender->lookup.parcel == NULL; i++) {
        const struct supplier *supplier = &suppliers->items[i];
        if (includes(mender->tried, supplier->identity))
            continue;
        if (supplier->peer != NULL && peer_ask(supplier->peer, &mender->lookup, query)) {
            mender->asked = supplier->identity;
            return false;
        }
        is_over &= supplier->peer == NULL && !supplier->is_coming;
    }
    return is_over;
}

static void give_up_wanted(struct mender *mender)
{
    for (size_t i = 0; i < REPLICAS_MAX; i++) {
        if (!mender->has_given_up)
            mender->lacking[i] = mender->refusing[i];
        else if (!includes(mender->refusing, mender->lacking[i]))
            mender->lacking[i] = 0;
    }
    mender->has_given_up = true;
}

/* `left` is what remains of the flaw, or NULL. */
static void end_attempt(struct mender *mender, struct flaw *left, const struct error *failure)
{
    struct replica *replica = mender->replica;
    if (failure->code != 0 && !replica->cannot_mend && !replica->stream->broker->is_stopping)
        stream_warning(replica->stream, "cannot repair its log here: %s", failure->text);
    replica->cannot_mend = failure->code != 0;
    mender->is_busy = mender->is_writing = false;
    parcel_drop(&mender->lookup.parcel);
    stream_wake(replica->stream);
    if (left == NULL)
        return;
    memcpy(left->lacking, mender->flaw.lacking, sizeof(left->lacking));
    for (size_t i = 0; i < REPLICAS_MAX && failure->code == 0; i++)
        include(left->lacking, mender->lacking[i]);
    left->attempts = mender->flaw.attempts + 1;
    left->due_ns =
        replica_now(replica) + (FIRST_REST_NS << min_u64(mender->flaw.attempts, DOUBLINGS_MAX));
}

static void end_repair(struct mender *mender, const struct repair_status *status)
{
    struct flaw *left = NULL;
    if (status->error.code != 0)
        left = flaws_find(flaws_of(mender), mender->flaw.positions.first);
    else if (status->lost.end != 0)
        left = flaws_find(flaws_of(mender), status->lost.first);
    if (status->error.code == 0 && status->gained_count > 0)
        stream_warning(
            mender->replica->stream,
            "repaired %" PRIu64 " damaged message%s from another replica, near position %" PRIu64
            "; suspect this broker's disk",
            status->gained_count, plural(status->gained_count), mender->flaw.positions.first);
    end_attempt(mender, left, &status->error);
    log_repair_destroy(mender->repair);
    mender->repair = NULL;
}

static void mend_records(struct mender *mender, const struct suppliers *suppliers)
{
    const struct repair_status *status = log_repair_status(mender->repair);
    if (mender->replica->stream->broker->is_stopping)
        log_repair_cancel(mender->repair);
    if (status->phase == REPAIR_OVER && !mender->lookup.is_running)
        end_repair(mender, status);
    if (mender->repair == NULL || status->phase != REPAIR_WANTING)
        return;
    if (mender->is_writing)
        parcel_drop(&mender->lookup.parcel);
    mender->is_writing = false;
    if (!search(mender, suppliers,
                (struct query){ QUERY_BATCH, .aside.position = status->position }))
        return;
    if ((mender->is_writing = mender->lookup.parcel != NULL)) {
        log_repair_supply(mender->repair, &mender->lookup.parcel->batch);
    } else {
        give_up_wanted(mender);
        log_repair_skip(mender->repair, mender->next_position);
    }
    want_next(mender);
}

static void end_aside(struct mender *mender)
{
    struct flaw *left = flaws_find_aside(flaws_of(mender), &mender->flaw.aside);
    if (mender->job.error.code == 0 && left != NULL) {
        stream_warning(mender->replica->stream,
                       "repaired the copy of the message at position %" PRIu64
                       " from another replica; suspect this broker's disk",
                       left->aside.position);
        flaws_remove(flaws_of(mender), left);
        left = NULL;
    }
    end_attempt(mender, left, &mender->job.error);
}

/* Its job runs alone, or it could bring back an aside that a group has just renamed or removed. */
static void mend_aside(struct mender *mender, const struct suppliers *suppliers)
{
    static const struct error none;
    struct store *store = mender->replica->store;
    const struct log_asides *asides = replica_store_status(store).asides;
    const struct aside *wanted = &mender->flaw.aside;
    if (mender->is_writing && !mender->job.is_running)
        end_aside(mender);
    if (!mender->is_busy || mender->is_writing ||
        !search(mender, suppliers, (struct query){ QUERY_ASIDE, .aside = *wanted }))
        return;
    const struct aside *aside = aside_index_find(&asides->index, wanted->position, wanted->group);
    if (mender->lookup.parcel == NULL || aside == NULL || !suppliers->is_known) {
        give_up_wanted(mender);
        end_attempt(mender, flaws_find_aside(flaws_of(mender), wanted), &none);
    } else if (asides->running_count == 0) {
        mender->job =
            (struct aside_job){ ASIDE_WRITE, *aside, .from = &mender->lookup.parcel->batch,
                                .is_copy = true, .runs_alone = true };
        store->kind->start_aside_job(store, &mender->job);
        mender->is_writing = true;
    }
}

static void begin_attempt(struct mender *mender, const struct flaw *flaw)
{
    *mender = (struct mender){ mender->replica, mender->outlook, .is_busy = true, .flaw = *flaw };
    want_next(mender);
    if (!flaw->is_aside)
        mender->repair = replica_store_start_repair(mender->replica->store, flaw->positions.first);
    stream_wake(mender->replica->stream);
}

static void report_lasting(const struct mender *mender, const struct flaw *flaw)
{
    stream_error(mender->replica->stream,
                 "its log is damaged at position %" PRIu64 ", and no other replica has that",
                 flaw->positions.first);
}

/* Sets its state. Returns whether an attempt at it could begin now. */
static bool judge(const struct mender *mender, struct flaw *flaw, const struct suppliers *suppliers)
{
    struct replica *replica = mender->replica;
    bool may_exist = !suppliers->is_known;
    bool is_ready = false;
    bool is_coming = false;
    for (const struct supplier *supplier = suppliers->items;
         supplier < suppliers->items + suppliers->count; supplier++) {
        if (includes(flaw->lacking, supplier->identity))
            continue;
        may_exist = true;
        is_ready |= supplier->peer != NULL;
        is_coming |= supplier->is_coming;
    }
    if (!may_exist && flaw->state != FLAW_LASTING)
        report_lasting(mender, flaw);
    bool is_due = (is_ready || is_coming) && replica->store->failure.code == 0 &&
                  !replica->stream->broker->is_stopping && replica_is_past(replica, flaw->due_ns);
    flaw->state = is_due ? FLAW_IN_HAND : may_exist ? FLAW_PUT_OFF : FLAW_LASTING;
    return is_due && is_ready;
}

/* A flaw rests ever longer between attempts, but not once there is news. */
static void follow_outlook(struct mender *mender, const struct suppliers *suppliers)
{
    struct flaws *flaws = flaws_of(mender);
    uint64_t outlook = suppliers->damage.first + suppliers->damage.end;
    for (unsigned i = 0; i < suppliers->count; i++)
        outlook += suppliers->items[i].peer != NULL ? suppliers->items[i].identity : 0;
    for (unsigned i = 0; i < flaws->count && outlook != mender->outlook; i++)
        flaws->items[i].due_ns = 0;
    mender->outlook = outlook;
}

void mender_pump(struct mender *mender, const struct suppliers *suppliers)
{
    struct flaws *flaws = flaws_of(mender);
    if (mender->is_busy)
        (mender->flaw.is_aside ? mend_aside : mend_records)(mender, suppliers);
    if (!mender->is_busy)
        follow_outlook(mender, suppliers);
    for (struct flaw *flaw = flaws->items; flaw < flaws->items + flaws->count; flaw++)
        if (judge(mender, flaw, suppliers) && !mender->is_busy)
            begin_attempt(mender, flaw);
    mender->replica->cannot_mend &= flaws->count > 0;
}

/* Where no flaw is known, the one that the reader has met is repaired already. */
bool mender_has_hope(const struct mender *mender)
{
    const struct flaws *flaws = flaws_of(mender);
    return flaws->count == 0 || flaws_count(flaws, FLAW_LASTING) < flaws->count;
}
