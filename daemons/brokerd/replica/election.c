#include "brokerd/replica/election.h"

static bool is_ahead(const struct report *a, const struct report *b)
{
    return a->epoch != b->epoch ? a->epoch > b->epoch : a->end.position > b->end.position;
}

static int choose_witness(const struct stream_record *record, const struct report *const *reports)
{
    int best = -1;
    for (int i = 0; i < record->count; i++) {
        if (reports[i] == NULL || !stream_record_is_in_sync(record, i))
            continue;
        if (!record->is_stored)
            return i;
        if (report_is_whole(reports[i]) && (best < 0 || is_ahead(reports[i], reports[best])))
            best = i;
    }
    return best;
}

/* Any other replica that has more than the best witness, and as new a state, has all that it has.
 */
static int choose_longest(const struct stream_record *record, const struct report *const *reports)
{
    int witness = choose_witness(record, reports);
    int best = witness;
    for (int i = 0; i < record->count && witness >= 0 && record->is_stored; i++)
        if (reports[i] != NULL && is_ahead(reports[i], reports[best]) &&
            reports[i]->state_version >= reports[witness]->state_version)
            best = i;
    return best;
}

/* A log that is longer only by what cannot be read could never be copied to the others. */
int election_choose(const struct stream_record *record, const struct report *const *reports)
{
    const struct report *sound[REPLICAS_MAX] = { 0 };
    for (int i = 0; i < record->count; i++)
        sound[i] = reports[i] != NULL && reports[i]->damage.end == 0 ? reports[i] : NULL;
    int best = choose_longest(record, reports);
    int best_sound = choose_longest(record, sound);
    return best_sound >= 0 && reports[best]->damage.end > reports[best_sound]->end.position
               ? best_sound
               : best;
}

bool election_has_quorum(const struct stream_view *view, const struct report *const *reports,
                         unsigned least)
{
    const struct stream_record *record = &view->record;
    unsigned count = 0;
    for (int i = 0; i < record->count; i++) {
        if (!stream_record_is_in_sync(record, i))
            continue;
        if (reports[i] != NULL && report_is_whole(reports[i]) && !reports[i]->is_unconfirmed)
            return true;
        count += reports[i] != NULL || view->replicas[i].is_gone;
    }
    return !record->is_stored || count >= min_u64(least, stream_record_count_in_sync(record));
}
