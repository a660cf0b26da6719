#include "brokerd/group/parking.h"

#include <stdlib.h>

#include "daemon/allocate.h"

static bool is_finished(const struct parking *parking, uint64_t position)
{
    for (size_t i = 0; i < parking->finished_count; i++)
        if (parking->finished[i] == position)
            return true;
    return false;
}

/* Leaves out of a run that is not leased its first message that lies aside, if it has any. */
static void drop_aside(struct group *group, struct run *run)
{
    struct ledger *ledger = &group->ledger;
    const struct aside *aside =
        aside_index_next(group_asides(group), (struct span){ run->first, run->end }, group->name);
    if (run->is_retry ? aside == NULL || aside->kind != ASIDE_RETRIED
                      : aside != NULL && aside->position == run->first)
        ledger_finish(ledger, run, 1, 0);
    else if (!run->is_retry && aside != NULL)
        ledger_split(ledger, run, aside->position - run->first, 0);
}

/* Makes the ledger agree with the asides. */
static void follow_asides(struct group *group)
{
    const struct aside_index *asides = group_asides(group);
    struct ledger *ledger = &group->ledger;
    if (group->parking.seen_changes == asides->changes + 1)
        return;
    group->parking.seen_changes = asides->changes + 1;
    for (uint64_t changes = ledger->changes - 1; changes != ledger->changes;) {
        changes = ledger->changes;
        LIST_EACH(run, &ledger->runs, struct run, node)
            if (run->state != RUN_LEASED)
                drop_aside(group, run);
    }
    for (const struct aside *aside = aside_index_next_of(asides, ASIDE_RETRIED, 0, group->name);
         aside != NULL;
         aside = aside_index_next_of(asides, ASIDE_RETRIED, aside->position + 1, group->name)) {
        if (ledger_find(ledger, aside->position) != NULL ||
            is_finished(&group->parking, aside->position))
            continue;
        struct run *run = ledger_add(ledger, aside->position, aside->position + 1, 0);
        run->is_retry = run->is_suspect = true;
    }
}

static void take_result(struct group *group)
{
    struct parking *parking = &group->parking;
    const struct aside_job *job = &parking->job;
    struct stream_context *stream = group->groups->stream;
    parking->has_job = false;
    batch_drop_extents(&parking->batch);
    if (job->error.code != 0) {
        if (parking->due_ns == 0)
            stream_warning(stream, "%s; group %s waits for that", job->error.text, group->name);
        parking->due_ns = group_now(group) + GROUP_RETRY_NS;
        return;
    }
    parking->due_ns = 0;
    if (job->verb == ASIDE_REMOVE) {
        parking->finished[0] = parking->finished[--parking->finished_count];
        return;
    }
    /* An operator may have retried it again since, and then it starts with no attempts. */
    ledger_remove(&group->ledger, ledger_find(&group->ledger, job->aside.position));
    counter_add(stream->counters, COUNTER_messages_parked, 1);
    stream_warning(stream, "group %s has parked the message at position %" PRIu64, group->name,
                   job->aside.position);
}

static void start_job(struct group *group, enum aside_verb verb, uint64_t position)
{
    struct parking *parking = &group->parking;
    struct store *store = group->groups->store;
    enum aside_kind kind = verb == ASIDE_WRITE ? ASIDE_PARKED : ASIDE_RETRIED;
    parking->job = (struct aside_job){ .verb = verb,
                                       .aside = aside_make(kind, position, group->name),
                                       .new_kind = ASIDE_PARKED,
                                       .from = &parking->batch };
    parking->has_job = true;
    store->kind->start_aside_job(store, &parking->job);
}

static bool start_copy(struct group *group, const struct run *run, uint64_t *budget)
{
    struct parking *parking = &group->parking;
    struct source *source = &group->source;
    if (aside_index_count(group_asides(group), ASIDE_PARKED, group->name) >= PARKED_MAX) {
        error_format(&source->error, -ERROR_REFUSED,
                     "group %s has parked %d messages, which is the limit; mend its members, "
                     "and run \"weir stream retry %s %s\"",
                     group->name, PARKED_MAX, group->groups->stream->name, group->name);
        return false;
    }
    struct slicer *slicer = source_again(source, run->first, run->address, budget);
    if (slicer == NULL)
        return false;
    batch_reset(&parking->batch, &parking->entry);
    slicer_take(slicer, &parking->batch, 1, &source->shape);
    start_job(group, ASIDE_WRITE, run->first);
    return true;
}

bool parking_pump(struct group *group, uint64_t *budget)
{
    struct parking *parking = &group->parking;
    if (parking->job.is_running)
        return false;
    if (parking->has_job)
        take_result(group);
    follow_asides(group);
    const struct run *run = ledger_first(&group->ledger, RUN_PARKING);
    if (group_now(group) < parking->due_ns)
        group_wake_at(group, parking->due_ns);
    else if (parking->finished_count > 0)
        start_job(group, ASIDE_REMOVE, parking->finished[0]);
    else if (run != NULL && run->is_retry)
        start_job(group, ASIDE_RENAME, run->first);
    else if (run != NULL && budget != NULL)
        return !start_copy(group, run, budget);
    return false;
}

void parking_on_finished(struct group *group, uint64_t position)
{
    struct parking *parking = &group->parking;
    parking->finished =
        reallocate(parking->finished, parking->finished_count + 1, sizeof(position));
    parking->finished[parking->finished_count++] = position;
}

bool parking_is_done(const struct group *group)
{
    const struct parking *parking = &group->parking;
    return !parking->has_job && (parking->finished_count == 0 || parking->due_ns != 0);
}

void parking_destroy(struct parking *parking)
{
    free(parking->finished);
}
