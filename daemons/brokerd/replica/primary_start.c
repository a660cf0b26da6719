/* A primary takes office here: it asks the other replicas what they have, and then begins its
 * epoch. */
#include "brokerd/replica/election.h"
#include "brokerd/replica/primary.h"

/*
 * An earlier process may have sent followers what its own log then lost, or have left a change of
 * the record on its way to etcd. A new epoch sets both apart.
 */
static bool needs_new_epoch(const struct primary *primary, const struct replica_status *own)
{
    const struct epoch_history *epochs = &own->state->epochs;
    bool has_begun = epochs->count > 0 && epochs->items[epochs->count - 1].epoch == primary->epoch;
    return has_begun &&
           (primary->replica->view.own_epoch != primary->epoch || own->state->is_partial);
}

/* Gathers the reports. Returns false while an in-sync replica may still be about to answer. */
static bool gather(struct primary *primary, const struct report **reports)
{
    struct replica *replica = primary->replica;
    const struct stream_record *record = &replica->view.record;
    bool is_complete = true;
    for (int i = 1; i < record->count; i++) {
        const struct progress *follower = primary_follower(primary, i);
        bool has_answered =
            progress_has_reported(follower) || (follower->report.is_unable && record->is_stored);
        reports[i] = has_answered ? &follower->report : NULL;
        is_complete &= reports[i] != NULL || progress_is_failing(follower) ||
                       !stream_record_is_in_sync(record, i);
    }
    return is_complete ||
           replica_is_past(replica, primary->started_ns + replica_conf(replica)->lag_timeout_ns);
}

static void begin(struct primary *primary, const struct replica_status *own, bool is_forced)
{
    struct replica *replica = primary->replica;
    primary_keep_record(primary);
    if (is_forced)
        replica_store_force(replica->store);
    if (own->epoch != primary->epoch) {
        primary->epoch_change = replica_store_begin_epoch(replica->store, primary->epoch);
        directory_note_own_epoch(replica->directory, replica->stream->name, primary->epoch);
        if (own->is_stored)
            stream_info(replica->stream, "this broker is its primary in epoch %" PRIu64 ", from %s",
                        primary->epoch, format_mark(own->durable).text);
    }
    replica_store_set_unsettled(replica->store, true);
    primary->epoch_start = own->durable;
    primary->is_witness = true;
    primary_move(primary, PRIMARY_BEGUN);
}

static void wait_for_witness(struct primary *primary)
{
    struct replica *replica = primary->replica;
    replica_wait(replica, STALL_NO_PRIMARY,
                 "no replica that answers is known to have all that was acknowledged; start the "
                 "others, or accept a gap with \"weir cluster promote %s BROKER\"",
                 replica->stream->name);
}

static void decide(struct primary *primary, const struct replica_status *own)
{
    struct replica *replica = primary->replica;
    const struct stream_record *record = &replica->view.record;
    const struct report report = replica_report(replica);
    struct error unable;
    bool is_able = replica_check_able(replica, &unable) == 0 && !replica->store->is_broken;
    const struct report *reports[REPLICAS_MAX] = { is_able ? &report : NULL };
    if (is_able && own->is_stored && record->forced_epoch == primary->epoch &&
        own->epoch < primary->epoch) {
        begin(primary, own, true);
        return;
    }
    if (!gather(primary, reports))
        return;
    int best = election_choose(record, reports);
    primary->is_witness = best == 0 || (best < 0 && !is_able && report_is_whole(&report));
    if (best > 0)
        primary_hand_over(primary, record->replicas[best]);
    else if (best == 0 &&
             election_has_quorum(&replica->view, reports, replica_conf(replica)->min_replicas))
        begin(primary, own, false);
    else
        wait_for_witness(primary);
}

void primary_ask(struct primary *primary)
{
    struct replica *replica = primary->replica;
    const struct replica_status own = replica_store_status(replica->store);
    if (!primary_check_etcd(primary))
        return;
    if (!needs_new_epoch(primary, &own)) {
        decide(primary, &own);
        return;
    }
    struct stream_record next = stream_record_next_epoch(&replica->view.record);
    replica_propose(replica, &next);
    replica_wait_for_etcd(replica, "after its primary's restart");
}
