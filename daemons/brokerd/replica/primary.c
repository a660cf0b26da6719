/* This file keeps a primary's followers, and decides what is committed. */
#include "brokerd/replica/primary.h"
#include "base/clock.h"
#include "base/state.h"
#include "base/units.h"

static const struct state_def phases[] = {
    [PRIMARY_OFF] = { "off", TO(PRIMARY_ASKING) },
    [PRIMARY_ASKING] = { "asking", TO(PRIMARY_BEGUN) | TO(PRIMARY_LEAVING) },
    [PRIMARY_BEGUN] = { "begun", TO(PRIMARY_ESTABLISHED) | TO(PRIMARY_LEAVING) },
    [PRIMARY_ESTABLISHED] = { "established", TO(PRIMARY_LEAVING) },
    [PRIMARY_LEAVING] = { "leaving", TO(PRIMARY_OFF) },
};

void primary_move(struct primary *primary, enum primary_phase next)
{
    state_check_move(phases, primary->phase, next);
    primary->phase = next;
    primary->active_ns = replica_now(primary->replica);
    stream_wake(primary->replica->stream);
}

void primary_init(struct primary *primary, struct replica *replica)
{
    *primary = (struct primary){ replica, .phase = PRIMARY_OFF };
    list_init(&primary->followers);
}

void primary_start(struct primary *primary)
{
    struct replica *replica = primary->replica;
    primary_init(primary, replica);
    primary->epoch = replica->view.record.epoch;
    primary->started_ns = replica_now(replica);
    primary_move(primary, PRIMARY_ASKING);
}

static void dismiss(struct progress *follower)
{
    follower->is_leaving = true;
    progress_drop_link(follower, NULL);
}

void primary_stop(struct primary *primary)
{
    if (primary->phase == PRIMARY_OFF || primary->phase == PRIMARY_LEAVING)
        return;
    LIST_EACH(follower, &primary->followers, struct progress, node)
        dismiss(follower);
    counter_set(primary->replica->stream->counters, COUNTER_in_sync_replicas, 0);
    primary_move(primary, PRIMARY_LEAVING);
}

struct progress *primary_find(const struct primary *primary, uint64_t identity)
{
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (follower->identity == identity && !follower->is_leaving)
            return follower;
    return NULL;
}

static void follow_record(struct primary *primary)
{
    struct replica *replica = primary->replica;
    const struct stream_view *view = &replica->view;
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (stream_record_find(&view->record, follower->identity) < 0)
            dismiss(follower);
    for (int i = 1; i < view->record.count; i++)
        if (primary_follower(primary, i) == NULL)
            list_append(
                &primary->followers,
                &progress_create(replica, view->record.replicas[i], view->replicas[i].name)->node);
    counter_set(replica->stream->counters, COUNTER_in_sync_replicas,
                stream_record_count_in_sync(&view->record));
}

void primary_keep_record(struct primary *primary)
{
    struct replica *replica = primary->replica;
    if (!stream_record_equal(&replica_store_status(replica->store).state->record,
                             &replica->view.record))
        primary->record_change = replica_store_put_record(replica->store, &replica->view.record);
}

static bool is_in_sync_in(const struct stream_record *record, const struct progress *follower)
{
    return stream_record_is_in_sync(record, stream_record_find(record, follower->identity));
}

/* Until a change of the in-sync set is known to have been made or not, an ack needs both sets. */
static bool is_required(const struct primary *primary, const struct progress *follower)
{
    const struct replica *replica = primary->replica;
    return follower->is_joining || is_in_sync_in(&replica->view.record, follower) ||
           is_in_sync_in(&replica->proposal, follower);
}

/*
 * Under a steady load, one that only reads the log would never be level with it. Its first state
 * may take long, since all the asides go ahead of that.
 */
static void let_join(struct progress *follower, const struct replica_status *own)
{
    const struct shape *shape = &own->superblock->shape;
    follower->is_joining |=
        follower->phase == PROGRESS_MATCHED && follower->saved_record_version != 0 &&
        follower->confirmed.offset + shape->window * shape->batch_bytes >= own->durable.offset;
}

/* In each cluster.lag_timeout, a follower must get to where the primary was at its start. One
 * that is failing already is left to its tries, which this would keep putting off. */
static void watch_lag(struct primary *primary, struct progress *follower,
                      const struct replica_status *own)
{
    struct replica *replica = primary->replica;
    uint64_t timeout_ns = replica_conf(replica)->lag_timeout_ns;
    bool is_there = own->is_stored && primary->phase != PRIMARY_ASKING
                        ? follower->confirmed.position >= follower->goal_position &&
                              follower->saved_change >= follower->goal_change &&
                              follower->saved_record_version != 0
                        : progress_has_reported(follower);
    struct error err;
    bool is_known_to_fail = progress_is_failing(follower) && !follower->is_joining;
    if (!is_there && is_required(primary, follower) && !is_known_to_fail) {
        if (!replica_is_past(replica, follower->goal_ns + timeout_ns))
            return;
        error_format(&err, -ETIMEDOUT, "%s has been behind for %s (cluster.lag_timeout)",
                     follower->name, format_duration(timeout_ns).text);
        progress_drop_link(follower, &err);
    }
    follower->goal_position = own->durable.position;
    follower->goal_change = min_u64(own->saved_change, own->urgent_change);
    follower->goal_ns = replica_now(replica);
    if (is_there && (follower->confirmed.position < follower->goal_position ||
                     follower->saved_change < follower->goal_change))
        replica_is_past(replica, follower->goal_ns + timeout_ns);
}

static void watch_followers(struct primary *primary, const struct replica_status *own)
{
    const struct stream_view *view = &primary->replica->view;
    struct error err;
    for (int i = 1; i < view->record.count; i++) {
        struct progress *follower = primary_follower(primary, i);
        if (!view->replicas[i].is_up && !progress_is_failing(follower) &&
            !link_is_open(follower->link)) {
            error_format(&err, -ERROR_AWAY, "%s does not answer", follower->name);
            progress_drop_link(follower, &err);
        }
        follower->is_joining &= !stream_record_is_in_sync(&view->record, i);

        if (!stream_record_is_in_sync(&view->record, i) && !view->replicas[i].is_draining)
            let_join(follower, own);
        watch_lag(primary, follower, own);
    }
}

/* What every replica that acks wait for has: nothing, until all have saved the present record. */
static bool find_common(const struct primary *primary, const struct replica_status *own,
                        struct mark *mark, uint64_t *change)
{
    *mark = own->durable;
    *change = own->saved_change;
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        if (follower->is_leaving || !is_required(primary, follower))
            continue;
        if (own->is_stored ? follower->saved_record_version != own->state->record.version
                           : !progress_has_reported(follower))
            return false;
        *mark = mark_min(*mark, follower->confirmed);
        *change = min_u64(*change, follower->saved_change);
    }
    return !own->is_stored || own->saved_change >= primary->record_change;
}

static void commit(struct primary *primary, const struct replica_status *own)
{
    struct replica *replica = primary->replica;
    struct mark mark;
    uint64_t change = 0;
    if (!find_common(primary, own, &mark, &change))
        return;
    if (own->is_stored && !replica->view.record.is_stored) {
        struct stream_record next = stream_record_next(&replica->view.record);
        next.is_stored = true;
        if (replica_agrees_with_etcd(replica))
            replica_propose(replica, &next);
        replica_wait_for_etcd(replica, "to begin");
        return;
    }
    if (primary->phase == PRIMARY_BEGUN && mark.position >= primary->epoch_start.position)
        primary_move(primary, PRIMARY_ESTABLISHED);
    if (primary->phase != PRIMARY_ESTABLISHED || !own->is_stored)
        return;
    replica->store->terms.replicated_change = primary->replicated_change =
        max_u64(primary->replicated_change, change);
    replica_store_commit(replica->store, mark);
}

/* A record that does not come from the one here counts only while nothing has been built on that.
 */
static void hear_followers(struct primary *primary)
{
    struct replica *replica = primary->replica;
    uint64_t bytes = counter_get(replica->stream->counters, COUNTER_bytes_replicated);
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        if (follower->newer.version != 0)
            replica_learn(
                replica, &follower->newer,
                primary->phase == PRIMARY_ASKING && follower->newer.is_stored &&
                    stream_record_follows(&follower->newer,
                                          &replica_store_status(replica->store).state->record));
        follower->newer.version = 0;
    }
    if (bytes != primary->replicated_bytes)
        primary->active_ns = replica_now(replica);
    primary->replicated_bytes = bytes;
}

static bool is_deposed(const struct primary *primary)
{
    const struct replica *replica = primary->replica;
    return replica->view.record.epoch != primary->epoch ||
           replica->view.record.replicas[0] != replica->identity;
}

/* A log that could not be made is loaded anew, and has then forgotten the epoch. */
static bool has_lost_epoch(const struct primary *primary)
{
    return primary->phase != PRIMARY_ASKING &&
           replica_store_status(primary->replica->store).epoch != primary->epoch;
}

void primary_pump(struct primary *primary, bool has_clients)
{
    struct replica *replica = primary->replica;
    hear_followers(primary);
    if (is_deposed(primary) || has_lost_epoch(primary))
        primary_stop(primary);
    if (primary->phase == PRIMARY_OFF || primary->phase == PRIMARY_LEAVING)
        return;
    follow_record(primary);
    if (primary->phase != PRIMARY_ASKING)
        primary_keep_record(primary);
    const struct replica_status own = replica_store_status(replica->store);
    watch_followers(primary, &own);
    if (primary->phase == PRIMARY_ASKING) {
        primary_ask(primary);
        return;
    }
    commit(primary, &own);
    if (primary_check_etcd(primary)) {
        primary_consider_leaving(primary, has_clients);
        primary_plan(primary);
    }
    primary_wait_for_replicas(primary);
}

void primary_send(struct primary *primary)
{
    struct replica *replica = primary->replica;
    bool has_begun = primary->phase == PRIMARY_BEGUN || primary->phase == PRIMARY_ESTABLISHED;
    const struct replica_status own =
        has_begun ? replica_store_status(replica->store) : (struct replica_status){ 0 };
    bool may_send = own.is_stored && own.saved_change >= primary->epoch_change &&
                    replica->store->failure.code == 0;
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        progress_pump(follower, may_send, is_required(primary, follower));
        if (follower->is_leaving && follower->phase == PROGRESS_RESTING)
            progress_destroy(follower);
    }
    if (primary->phase == PRIMARY_LEAVING && list_is_empty(&primary->followers))
        primary_move(primary, PRIMARY_OFF);
}

void primary_list_suppliers(const struct primary *primary, struct suppliers *suppliers)
{
    if (primary->phase == PRIMARY_OFF || primary->phase == PRIMARY_LEAVING)
        return;
    suppliers->is_known = true;
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        bool is_matched = follower->phase == PROGRESS_MATCHED && link_is_open(follower->link);
        if (!follower->is_leaving && suppliers->count < REPLICAS_MAX)
            suppliers->items[suppliers->count++] = (struct supplier){
                follower->identity, is_matched ? &follower->peer : NULL,
                !progress_is_failing(follower) &&
                    (primary->phase != PRIMARY_ASKING || primary->replica->stall == STALL_NONE)
            };
    }
}

bool primary_is_mending(const struct primary *primary)
{
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (progress_has_reported(follower) && follower->report.is_mending)
            return true;
    return false;
}

void primary_describe(const struct primary *primary, struct store_terms *terms)
{
    const struct replica *replica = primary->replica;
    const struct stream_record *record = &replica->view.record;
    if (primary->phase == PRIMARY_OFF || primary->phase == PRIMARY_LEAVING || is_deposed(primary))
        return;
    const struct replica_status own = replica_store_status(replica->store);
    bool is_established = primary->phase == PRIMARY_ESTABLISHED;
    terms->serves = primary->successor == 0 && (record->is_stored || !own.is_stored) &&
                    (is_established || (primary->is_witness && replica->stall != STALL_NONE));
    terms->takes_sender =
        is_established && primary->successor == 0 &&
        stream_record_count_in_sync(record) >= replica_conf(replica)->min_replicas &&
        own.state->committed.position >= own.durable.position;
    terms->is_in_charge = is_established;
    terms->replicated_change = primary->replicated_change;
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (follower->phase == PROGRESS_MATCHED)
            terms->followed_position =
                min_u64(terms->followed_position, follower->confirmed.position);
}

bool primary_let_go(struct primary *primary)
{
    bool is_clear = true;
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        if (copy_out_has_started(&follower->copy) && follower->copy.pin.has_queue_pool) {
            progress_drop_link(follower, NULL);
            is_clear = false;
        }
    }
    return is_clear;
}

void primary_rest(struct primary *primary)
{
    LIST_EACH(follower, &primary->followers, struct progress, node) {
        const struct replica_status own = replica_store_status(primary->replica->store);
        if (copy_out_has_started(&follower->copy) && !own.has_input &&
            follower->confirmed.position == own.appended.position)
            progress_drop_link(follower, NULL);
    }
}

void primary_use_key(struct primary *primary, const struct key *key)
{
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (follower->link != NULL && !key_equal(&follower->link->key, key))
            progress_drop_link(follower, NULL);
}

static bool is_level(const struct progress *follower, const struct replica_status *own)
{
    return !own->is_stored ||
           (follower->saved_record_version != 0 && follower->saved_change >= own->urgent_change &&
            follower->confirmed.position >= own->appended.position);
}

static bool is_working(const struct progress *follower)
{
    return !follower->is_leaving && !progress_is_failing(follower);
}

bool primary_is_level(const struct primary *primary)
{
    const struct replica_status own = replica_store_status(primary->replica->store);
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (is_working(follower) && !is_level(follower, &own))
            return false;
    return primary->phase == PRIMARY_ESTABLISHED;
}

bool primary_is_settled(const struct primary *primary)
{
    const struct replica_status own = replica_store_status(primary->replica->store);
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (is_required(primary, follower) && !is_level(follower, &own))
            return false;
    return primary->phase == PRIMARY_ESTABLISHED && own.is_stored;
}

bool primary_is_bringing_on(const struct primary *primary)
{
    const struct replica_status own = replica_store_status(primary->replica->store);
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (is_working(follower) &&
            (!progress_has_reported(follower) ||
             (primary->phase != PRIMARY_ASKING && !is_level(follower, &own))))
            return true;
    return false;
}

bool primary_reaches_follower(const struct primary *primary)
{
    LIST_EACH(follower, &primary->followers, struct progress, node)
        if (progress_has_reported(follower))
            return true;
    return false;
}
