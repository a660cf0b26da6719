/* A primary changes its stream's record here: the replicas, the in-sync set, and its own successor.
 */
#include "brokerd/replica/election.h"
#include "brokerd/replica/primary.h"

static bool have_all_reported(const struct primary *primary)
{
    const struct stream_record *record = &primary->replica->view.record;
    for (int i = 1; i < record->count; i++)
        if (stream_record_is_in_sync(record, i) &&
            !progress_has_reported(primary_follower(primary, i)))
            return false;
    return true;
}

/*
 * Only an in-sync replica can have made a newer record. So if they all accept this one, it is the
 * newest there has been, whatever a restored etcd holds, and may be written back.
 */
bool primary_check_etcd(struct primary *primary)
{
    struct replica *replica = primary->replica;
    const struct stream_view *view = &replica->view;
    if (replica_agrees_with_etcd(replica))
        return true;
    if (!replica_read(replica) || !have_all_reported(primary) || !replica_may_propose(replica)) {
        if (primary->phase == PRIMARY_ASKING)
            replica_wait_for_etcd(replica, "to confirm its record");
        if (primary->phase == PRIMARY_ASKING && replica->has_read && !have_all_reported(primary))
            replica_wait(
                replica, STALL_NO_PRIMARY,
                "etcd has lost changes to its record, as after a restore from a backup; start "
                "every in-sync replica, or accept a gap with \"weir cluster promote %s BROKER\"",
                replica->stream->name);
        return false;
    }
    const struct stream_record next = stream_record_after_both(&view->record, &view->stored);
    stream_warning(
        replica->stream,
        "etcd has lost changes to its record, as after a restore from a backup; writing it back");
    replica_propose(replica, &next);
    return false;
}

static bool has_caught_up(const struct primary *primary, const struct progress *follower,
                          const struct replica_status *own)
{
    if (!own->is_stored)
        return primary->phase != PRIMARY_ASKING && progress_has_reported(follower);
    return follower->is_joining &&
           follower->saved_record_version == primary->replica->view.record.version &&
           follower->saved_change >= primary->replicated_change &&
           follower->confirmed.position >=
               max_u64(own->state->committed.position, primary->epoch_start.position);
}

static void judge(struct primary *primary, struct health *healths)
{
    struct replica *replica = primary->replica;
    const struct stream_view *view = &replica->view;
    const struct replica_status own = replica_store_status(replica->store);
    uint64_t failing_ns[REPLICAS_MAX] = { FOREVER };
    for (int i = 1; i < view->record.count; i++)
        failing_ns[i] = primary_follower(primary, i)->failing_ns;
    replica_is_past(replica, membership_judge(healths, view, failing_ns, replica->stream->conf,
                                              replica_now(replica)));
    for (int i = 1; i < view->record.count; i++) {
        const struct progress *follower = primary_follower(primary, i);
        healths[i].has_caught_up = has_caught_up(primary, follower, &own);
        healths[i].is_lost &= progress_is_failing(follower) || healths[i].is_gone;
    }
}

static void report_change(const struct primary *primary, const struct stream_record *next)
{
    const struct replica *replica = primary->replica;
    const struct stream_view *view = &replica->view;
    for (int i = 1; i < view->record.count && replica->etcd_error.code == 0; i++) {
        const struct progress *follower = primary_follower(primary, i);
        int index = stream_record_find(next, follower->identity);
        bool was_in_sync = stream_record_is_in_sync(&view->record, i);
        if (index < 0)
            stream_info(replica->stream, "%s is to be its replica no more", follower->name);
        else if (!was_in_sync && stream_record_is_in_sync(next, index))
            stream_info(replica->stream, "%s has caught up, and is to be in sync", follower->name);
        else if (was_in_sync && !stream_record_is_in_sync(next, index))
            stream_warning(replica->stream, "going on without %s: %s", follower->name,
                           follower->failure.text);
    }
}

static bool is_all_well(const struct primary *primary)
{
    const struct stream_view *view = &primary->replica->view;
    unsigned wanted = replica_conf(primary->replica)->replicas;
    for (int i = 0; i < view->record.count; i++)
        if (view->replicas[i].is_draining || view->replicas[i].is_gone ||
            (i > 0 && progress_is_failing(primary_follower(primary, i))))
            return false;
    return view->record.count == wanted && stream_record_count_in_sync(&view->record) == wanted;
}

void primary_plan(struct primary *primary)
{
    struct replica *replica = primary->replica;
    const struct stream_record *record = &replica->view.record;
    const struct cluster_conf *conf = replica_conf(replica);
    struct health healths[REPLICAS_MAX];
    struct stream_record next;
    if (is_all_well(primary) || replica->store->failure.code != 0 || !replica_may_propose(replica))
        return;
    judge(primary, healths);
    uint64_t spare =
        membership_wants_spare(record, healths, conf) && replica_spare(replica) != 0
            ? directory_choose(replica->directory, record, replica->etcd_error.code != 0)
            : 0;
    if (!membership_plan(&next, record, healths, spare, primary->phase != PRIMARY_ASKING, conf))
        return;
    report_change(primary, &next);
    replica_propose(replica, &next);
}

/* The first in-sync follower that holds acks back for good, or NULL. */
static const struct progress *find_missed(const struct primary *primary)
{
    const struct replica *replica = primary->replica;
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        const struct stream_record *const records[] = { &replica->view.record, &replica->proposal };
        for (size_t i = 0;
             i < COUNT_OF(records) && progress_is_failing(follower) && !follower->is_leaving; i++)
            if (stream_record_is_in_sync(records[i],
                                         stream_record_find(records[i], follower->identity)))
                return follower;
    }
    return NULL;
}

void primary_wait_for_replicas(struct primary *primary)
{
    struct replica *replica = primary->replica;
    const struct progress *missed = find_missed(primary);
    unsigned least = replica_conf(replica)->min_replicas;
    unsigned count = stream_record_count_in_sync(&replica->view.record);
    if (missed != NULL && count <= least && replica->proposal.version == 0)
        replica_wait(replica, STALL_REPLICAS,
                     "it needs %u replicas in sync (cluster.min_replicas), and misses %s: %s",
                     least, missed->name, missed->failure.text);
    else if (count < least)
        replica_wait(replica, STALL_REPLICAS,
                     "it needs %u replicas in sync (cluster.min_replicas), and has %u", least,
                     count);
    if (missed != NULL && !replica_agrees_with_etcd(replica) && replica->has_read)
        replica_wait(replica, STALL_ETCD,
                     "etcd has lost changes to its record, as after a restore from a backup, "
                     "so it cannot go on without %s; start that, or run \"weir cluster promote\"",
                     missed->name);
    else if (missed != NULL || count < least)
        replica_wait_for_etcd(replica, "to change its replicas");
}

void primary_hand_over(struct primary *primary, uint64_t successor)
{
    struct replica *replica = primary->replica;
    struct stream_record next = stream_record_next_epoch(&replica->view.record);
    stream_record_set_primary(&next, successor);
    if (replica_may_propose(replica) && replica->etcd_error.code == 0)
        stream_info(replica->stream, "handing it over to %s",
                    primary_find(primary, successor)->name);
    replica_propose(replica, &next);
    replica_wait_for_etcd(replica, "to change its primary");
}

static bool may_succeed(const struct primary *primary, int index, bool must_be_sound)
{
    const struct stream_view *view = &primary->replica->view;
    const struct progress *follower = primary_follower(primary, index);
    return stream_record_is_in_sync(&view->record, index) && progress_has_reported(follower) &&
           !progress_is_failing(follower) && view->replicas[index].is_up &&
           (!must_be_sound ||
            (follower->report.damage.end == 0 && !view->replicas[index].is_draining));
}

/*
 * An in-sync follower that lacks what is damaged here can never be made level. That part was not
 * committed, so the follower can lead without it.
 */
static uint64_t find_stranded(const struct primary *primary)
{
    const struct stream_view *view = &primary->replica->view;
    const uint64_t damage_end = primary->replica->store->status.damage.end;
    for (int i = 1; i < view->record.count && !primary->replica->store->terms.may_be_repaired;
         i++) {
        const struct progress *follower = primary_follower(primary, i);
        if (stream_record_is_in_sync(&view->record, i) && progress_has_reported(follower) &&
            view->replicas[i].is_up && report_is_whole(&follower->report) &&
            follower->report.damage.end == 0 &&
            max_u64(follower->report.end.position, follower->confirmed.position) < damage_end)
            return follower->identity;
    }
    return 0;
}

/*
 * One that is well leaves with its follower level, or the longest log would bring it straight back.
 * Its clients have gone by then, so it does not wait for a new replica to be copied.
 */
void primary_consider_leaving(struct primary *primary, bool has_clients)
{
    struct replica *replica = primary->replica;
    const struct stream_view *view = &replica->view;
    bool has_failed = replica->store->failure.code != 0;
    uint64_t chosen = find_stranded(primary);
    if (chosen != 0) {
        primary_hand_over(primary, chosen);
        return;
    }
    if (has_failed || view->replicas[0].is_draining || replica->cannot_mend)
        for (int i = view->record.count; i-- > 1;)
            chosen = may_succeed(primary, i, !has_failed) ? view->record.replicas[i] : chosen;
    if (replica->etcd_error.code != 0 && !has_failed && replica->proposal.version == 0 &&
        directory_check_etcd(replica->directory, &(struct error){ 0 }) < 0)
        chosen = 0;
    primary->successor = chosen;
    if (chosen != 0 && (has_failed || (!has_clients &&
                                       (primary_is_settled(primary) || primary_is_level(primary)))))
        primary_hand_over(primary, chosen);
}
