#include "brokerd/replica/replication.h"

#include "brokerd/replica/takeover.h"

/* How long a stall lasts before clients are told of it, and before an operator gives up. */
#define TELL_AFTER_NS SECOND
#define OPERATOR_PATIENCE_NS (2 * SECOND)
/* Long enough for a client to count its link as one that worked. */
#define SHORTEST_STAY_NS (2 * SECOND)

static const struct error moved = { -ERROR_REJOIN, "the stream has moved to another broker" };

void replication_init(struct replication *replication, struct queue *queue,
                      const struct replication_events *events, void *owner)
{
    *replication =
        (struct replication){ .events = events, .owner = owner, .judged_changes = UINT64_MAX };
    primary_init(&replication->primary, &replication->replica);
    follower_init(&replication->follower, &replication->replica);
    replication->mender.replica = replication->summons.replica = &replication->replica;
    if (queue->stream->broker->setup.directory == NULL)
        return;
    replica_init(&replication->replica, queue);
    queue->store->terms = (struct store_terms){ .followed_position = UINT64_MAX };
}

static void note_sender(struct replication *replication, bool has_sender)
{
    if (has_sender != replication->has_sender)
        directory_note_sender(replication->replica.directory, has_sender);
    replication->has_sender = has_sender;
}

static uint64_t find_settled_version(const struct replica *replica)
{
    const struct replica_status own = replica_store_status(replica->store);
    if (!own.is_stored)
        return replica->view.record.is_stored ? NEVER_SETTLED : 0;
    bool is_settled = !own.state->is_unsettled && !own.state->is_partial &&
                      (own.state->committed.position >= own.durable.position ||
                       own.state->record.replicas[0] != replica->identity);
    return is_settled ? own.state->record.version : NEVER_SETTLED;
}

void replication_destroy(struct replication *replication)
{
    if (!replication_is_on(replication))
        return;
    note_sender(replication, false);
    if (replication->replica.store->status.is_loaded)
        directory_note_settled(replication->replica.directory, replication->replica.stream->name,
                               find_settled_version(&replication->replica));
    replica_destroy(&replication->replica);
}

static bool has_clients(const struct replication *replication)
{
    return replication->events->has_clients(replication->owner);
}

/* A log may know of a newer record than etcd has told, or than a restored etcd has. */
static void look_at_log(struct replication *replication, const struct replica_status *own)
{
    struct replica *replica = &replication->replica;
    bool has_copy =
        own->is_stored || (replica->store->is_broken && replica->store->failure.code == -EBADMSG);
    /* While it follows, the primary's record may have taken the place of the log's. */
    if (own->is_stored && (!replication->has_looked || follower_is_idle(&replication->follower)))
        replica_learn(replica, &own->state->record, true);
    if (!replication->has_looked || has_copy != replication->has_copy)
        directory_note_copy(replica->directory, replica->stream->name,
                            has_copy && !replica_has_clash(replica) &&
                                (own->is_stored || replica->view.record.version != 0));
    if (!replication->has_looked) {
        replication->wants_primary |=
            replica->view.record.replicas[0] == replica->identity &&
            (replica_store_is_due_for_retention(replica->store) || replica_is_mending(replica));
        if (replica_has_clash(replica))
            stream_error(replica->stream,
                         "the cluster has another stream of this name, so the one here is left "
                         "alone; stop this broker, and rename the stream's folder");
    }
    replication->has_copy = has_copy;
    replication->has_looked = true;
}

static bool needs_primary(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    replica->view.settled_version =
        replication->primary.phase == PRIMARY_OFF ? find_settled_version(replica) : 0;
    replication->judged_changes = replica->seen_changes;
    replication->judge_ns = FOREVER;
    return membership_needs_primary(replica->directory, &replica->view, replica->stream->conf,
                                    replica_now(replica), &replication->judge_ns);
}

static bool must_delete_copy(const struct replication *replication,
                             const struct replica_status *own)
{
    const struct replica *replica = &replication->replica;
    const struct stream_record *record = &replica->view.record;
    if (!replication->has_copy || (own->is_stored && own->state->record.version == 0))
        return false;
    return (own->is_stored && record->first_version > own->state->record.version) ||
           (record->version != 0 && membership_has_dropped(&replica->view, replica->identity));
}

static void delete_copy(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    struct store *store = replica->store;
    if (store->deletion.code != 0 || !store->kind->prepare_deletion(store))
        return;
    if (!replication->wants_deletion)
        stream_info(replica->stream, "deleting the copy here, since %s",
                    stream_record_find(&replica->view.record, replica->identity) < 0 &&
                            !replica->view.record.is_deleted
                        ? "other brokers hold it now"
                        : "the stream was deleted");
    store->kind->delete_stream(store);
    stream_wake(replica->stream);
}

/* Returns true once no client and no follower can reach what the last primary served them from. */
static bool clear(struct replication *replication)
{
    if (replication->is_clearing)
        replication->events->send_away(replication->owner, &moved, AUDIENCE_CLIENTS);
    if (replication->is_clearing && !has_clients(replication) &&
        replication->primary.phase == PRIMARY_OFF) {
        queue_close(replication->replica.queue);
        replication->is_clearing = replication->has_served = false;
    }
    return !replication->is_clearing;
}

static void propose_deletion(struct replica *replica)
{
    struct stream_record next = stream_record_next_epoch(&replica->view.record);
    next = (struct stream_record){ next.version, next.epoch, next.epoch_version, next.first_version,
                                   .is_deleted = true };
    if (replica_agrees_with_etcd(replica))
        replica_propose(replica, &next);
    else if (replica_read(replica))
        replica_wait(replica, STALL_ETCD,
                     "etcd has lost changes to its record, as after a restore from a backup");
    replica_wait_for_etcd(replica, "to delete it");
}

/* For a stream that has no record: it is placed or adopted, or etcd confirms that there is none. */
static void act_without_record(struct replication *replication, const struct replica_status *own,
                               struct store_terms *terms)
{
    struct replica *replica = &replication->replica;
    bool wants_stream = replication->events->wants_stream(replication->owner);
    if (own->is_stored && own->state->record.version == 0) {
        takeover_adopt(replica);
    } else if (wants_stream) {
        takeover_place(replica);
    } else if (replication->wants_primary) {
        terms->serves = terms->takes_sender = replica_read(replica);
        if (!terms->serves)
            replica_wait_for_etcd(replica, "to look it up");
    }
}

/*
 * A restore can take an epoch from etcd before its primary has heard of it. That one would send
 * clients here for ever, and this broker would send them back.
 */
static void put_epoch_back(struct replica *replica)
{
    const struct stream_record *record = &replica->view.record;
    if (membership_is_epoch_missing(&replica->view, replica->identity) &&
        replica_store_status(replica->store).state->record.epoch < record->epoch &&
        replica_read(replica))
        replica_propose(replica, record);
}

static void act_on_record(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    const struct stream_record *record = &replica->view.record;
    int route = membership_route(&replica->view);
    if (replication->wants_deletion) {
        propose_deletion(replica);
    } else if (route < 0) {
        takeover_wait(replica);
    } else if (record->replicas[route] != replica->identity) {
        replication->wants_primary = false;
        replication->events->send_away(replication->owner, &moved, AUDIENCE_ALL);
        put_epoch_back(replica);
    } else if (replication->wants_primary && route > 0) {
        takeover_promote(replica);
    } else if (replication->wants_primary && replication->primary.phase == PRIMARY_OFF &&
               replication->follower.phase == FOLLOWER_OFF && !replication->is_clearing &&
               !replica->stream->broker->is_stopping) {
        primary_start(&replication->primary);
    }
}

/* A broker that is cut off from the rest must not keep clients that another could serve. */
static void watch_stall(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    uint64_t stay_ns = max_u64(replica->stream->conf->pipeline.peer_timeout_ns, SHORTEST_STAY_NS);
    if (replica->stall != replication->last_stall) {
        replication->last_stall = replica->stall;
        replication->stall_ns = replica_now(replica);
        replication->bounce_ns =
            replication->stall_ns +
            (replication->has_served && replica->stall != STALL_ETCD ? SHORTEST_STAY_NS : stay_ns);
        replication->has_told_stall = replication->has_bounced = false;
    }
    if (replica->stall == STALL_NONE || !has_clients(replication))
        return;
    if (!replication->has_told_stall &&
        replica_is_past(replica, replication->stall_ns + TELL_AFTER_NS)) {
        stream_warning(replica->stream, "%s", replica->trouble.text);
        replication->events->tell(replication->owner, replica->trouble.text);
        replication->has_told_stall = true;
    }
    /* With a follower at hand, etcd is only slow, and clients that came back would slow it more. */
    bool is_cut_off = replica->stall == STALL_ETCD && replication->has_served &&
                      !primary_reaches_follower(&replication->primary);
    if ((is_cut_off && !replication->has_bounced) ||
        replica_is_past(replica, replication->bounce_ns)) {
        bool hears_of_moves = replica->stall == STALL_REPLICAS &&
                              directory_check_etcd(replica->directory, &(struct error){ 0 }) == 0;
        replication->events->send_away(replication->owner, &replica->trouble,
                                       hears_of_moves ? AUDIENCE_SENDER : AUDIENCE_CLIENTS);
        replication->bounce_ns = replica_now(replica) + stay_ns;
        replication->has_bounced = true;
    }
}

static void lead(struct replication *replication, struct store_terms *terms)
{
    struct primary *primary = &replication->primary;
    if (primary->phase != PRIMARY_OFF)
        primary_pump(primary, has_clients(replication));
    if (!replication->wants_deletion)
        primary_describe(primary, terms);
    bool is_leading = primary->phase != PRIMARY_OFF && primary->phase != PRIMARY_LEAVING;
    replication->has_served |= is_leading && (terms->serves || terms->takes_sender);
    replication->is_clearing |= replication->has_served && !is_leading;
    if (is_leading && primary->successor != 0)
        replication->events->send_away(replication->owner, &moved, AUDIENCE_CLIENTS);
}

static void mend(struct replication *replication, struct store_terms *terms)
{
    struct follower *follower = &replication->follower;
    struct suppliers suppliers = { 0 };
    primary_list_suppliers(&replication->primary, &suppliers);
    if (follower->phase == FOLLOWER_MATCHED && link_is_open(follower->link))
        suppliers = (struct suppliers){ true,
                                        1,
                                        { { replication->replica.view.record.replicas[0],
                                            .peer = &follower->peer } },
                                        follower->damage };
    summons_pump(&replication->summons, !follower_is_idle(follower));
    mender_pump(&replication->mender, &suppliers);
    terms->may_be_repaired = mender_has_hope(&replication->mender);
}

void replication_begin_turn(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    struct store *store = replica->store;
    struct store_terms terms = { .followed_position = UINT64_MAX };
    if (!replication_is_on(replication))
        return;
    replica_refresh(replica);
    if (replica->stream->broker->is_stopping)
        follower_dismiss(&replication->follower, &broker_stopped);
    if (!store->status.is_loaded) {
        replication->has_looked = false;
        store->terms = terms;
        return;
    }
    const struct replica_status own = replica_store_status(store);
    look_at_log(replication, &own);

    follower_judge(&replication->follower);
    if (!replication->wants_primary && replication->unused_ns == 0 &&
        (replication->judged_changes != replica->seen_changes ||
         replica_is_past(replica, replication->judge_ns)))
        replication->wants_primary = needs_primary(replication);
    bool must_delete = must_delete_copy(replication, &own);
    replication->wants_deletion &=
        must_delete || replica->view.record.version == replication->deletion_version;
    if (stream_record_is_live(&replica->view.record) && !must_delete)
        act_on_record(replication);
    else if (!must_delete)
        act_without_record(replication, &own, &terms);
    lead(replication, &terms);
    note_sender(replication, own.has_input && replication->primary.phase != PRIMARY_OFF);
    bool is_free = clear(replication) && replication->primary.phase == PRIMARY_OFF;
    follower_pump(&replication->follower, is_free && !must_delete && !replication->wants_deletion);
    if (must_delete && is_free && replication->follower.phase == FOLLOWER_OFF &&
        !replication->mender.is_busy)
        delete_copy(replication);
    if (store->status.is_loaded)
        mend(replication, &terms);
    watch_stall(replication);

    bool was_in_charge = store->terms.is_in_charge;
    terms.gives_up = replication->is_clearing || replica->stream->broker->is_stopping ||
                     store->failure.code != 0;
    terms.is_short_of_replicas = replica->stall != STALL_NONE || terms.gives_up;
    terms.is_kept_for_primary =
        !follower_is_idle(&replication->follower) || own.state->is_partial ||
        !stream_record_is_in_sync(&replica->view.record,
                                  stream_record_find(&replica->view.record, replica->identity));
    store->terms = terms;
    replica_store_follow_terms(store, was_in_charge);
}

void replication_end_turn(struct replication *replication)
{
    if (replication->primary.phase != PRIMARY_OFF)
        primary_send(&replication->primary);
}

void replication_on_client(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    if (!replication_is_on(replication))
        return;
    replication->wants_primary = true;
    replication->unused_ns = 0;
    replication->has_told_stall = false;
    if (!stream_record_is_live(&replica->view.record))
        replica_doubt(replica);
}

/* A store that has failed would refuse them for good, while another replica may be about to serve.
 */
bool replication_holds_admission(const struct replication *replication)
{
    const struct replica *replica = &replication->replica;
    if (!replication_is_on(replication))
        return false;
    bool may_move = replica->store->failure.code != 0 &&
                    stream_record_count_in_sync(&replica->view.record) > 1 &&
                    replica->stall == STALL_NONE;
    return replication->is_clearing || may_move ||
           (replication->primary.phase != PRIMARY_OFF && replication->primary.successor != 0);
}

int replication_check_admission(const struct replication *replication, const struct hello *hello,
                                struct error *err)
{
    const struct replica *replica = &replication->replica;
    const struct stream_record *record = &replica->view.record;
    if (!replication_is_on(replication))
        return 0;
    /* Its stream had a log, and would have a tombstone if it were deleted. */
    bool knows_stream =
        !id_is_zero(hello->stream_id) && (hello->role != PEER_SENDER || hello->mark.position > 0);
    if (knows_stream && record->version == 0 && !replication->has_copy)
        return error_set(err, -ERROR_AWAY,
                         "it has no record of the stream, as after a restore of etcd; start the "
                         "brokers that hold it");
    if (knows_stream && stream_record_is_live(record) && !record->is_stored)
        return error_set(err, -ERROR_AWAY, "it has yet to hear that the stream has begun");
    if (!replica->store->is_broken || replica->stall == STALL_NONE || record->count == 0 ||
        (record->count == 1 && record->replicas[0] == replica->identity))
        return 0;
    *err = replica->trouble;
    return error_prefix(err, "the copy here cannot be read");
}

int replication_check_stall(struct replication *replication, uint64_t since_ns, struct error *err)
{
    struct replica *replica = &replication->replica;
    if (!replication_is_on(replication) || replica->stall == STALL_NONE ||
        !replica_is_past(replica, max_u64(since_ns, replication->stall_ns) + OPERATOR_PATIENCE_NS))
        return 0;
    *err = replica->trouble;
    return error_code(err);
}

enum stall replication_stall_cause(const struct replication *replication)
{
    const struct replica *replica = &replication->replica;
    if (!replication_is_on(replication) || replica->stall != STALL_NONE ||
        replication->primary.phase == PRIMARY_OFF || !replica->store->status.is_loaded)
        return replica->stall;
    const struct replica_status own = replica_store_status(replica->store);
    bool waits =
        replication->primary.phase != PRIMARY_ESTABLISHED ||
        own.state->committed.position < own.durable.position ||
        replication->primary.replicated_change < min_u64(own.urgent_change, own.saved_change);
    return waits ? STALL_REPLICAS : STALL_NONE;
}

void replication_delete(struct replication *replication)
{
    replication->wants_deletion = true;
    replication->deletion_version = replication->replica.view.record.version;
    stream_wake(replication->replica.stream);
}

bool replication_has_deleted(const struct replication *replication)
{
    const struct stream_record *record = &replication->replica.view.record;
    return !stream_record_is_live(record) || record->first_version > replication->deletion_version;
}

bool replication_is_lost(const struct replication *replication)
{
    const struct stream_view *view = &replication->replica.view;
    for (int i = 0; i < view->record.count; i++)
        if (stream_record_is_in_sync(&view->record, i) && !view->replicas[i].is_up &&
            !view->replicas[i].is_gone &&
            replica_now(&replication->replica) - view->replicas[i].down_ns <
                replica_conf(&replication->replica)->replace_after_ns)
            return false;
    return replication->replica.stall == STALL_NO_PRIMARY;
}

int replication_promote(struct replication *replication, bool *has_begun, struct error *err)
{
    struct replica *replica = &replication->replica;
    const struct stream_record *record = &replica->view.record;
    if (!replication_is_on(replication))
        return error_set(err, -ERROR_REFUSED, "this broker is in no cluster");
    if (*has_begun && record->forced_epoch == record->epoch &&
        record->replicas[0] == replica->identity)
        return replica->store->terms.serves;
    if (replication->primary.phase == PRIMARY_ASKING && replica->stall == STALL_NONE)
        return 0;
    *has_begun = true;
    return takeover_force(replica, err);
}

/* Work that gets nowhere is given up for now, and the caretaker comes back to it. */
static bool has_finished_leading(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    struct primary *primary = &replication->primary;
    const struct conf *conf = replica->stream->conf;
    bool is_stopping = replica->stream->broker->is_stopping;
    uint64_t patience_ns = is_stopping ? min_u64(SECOND, conf_drain_ns(&conf->pipeline))
                                       : 2 * conf->cluster.lag_timeout_ns;
    uint64_t since_ns =
        is_stopping ? replication->unused_ns : max_u64(replication->unused_ns, primary->active_ns);
    if (!is_stopping && primary->phase != PRIMARY_OFF && replica_is_mending(replica))
        return false;
    if (replica_is_past(replica, since_ns + patience_ns) ||
        (replica->stall != STALL_NONE && (is_stopping || !primary_is_bringing_on(primary))))
        return true;
    if (primary->phase == PRIMARY_OFF)
        return is_stopping || !needs_primary(replication);
    return primary->phase != PRIMARY_LEAVING && primary_is_level(primary) &&
           primary->successor == 0 &&
           (is_stopping || !(needs_primary(replication) || primary_is_mending(primary)));
}

bool replication_prepare_unloading(struct replication *replication)
{
    struct replica *replica = &replication->replica;
    if (!replication_is_on(replication))
        return true;
    const struct replica_status own = replica_store_status(replica->store);
    if (replication->unused_ns == 0 && replication->wants_primary)
        replication->unused_ns = replica_now(replica);
    if (replication->primary.phase != PRIMARY_OFF)
        replica_store_save(replica->store);
    if (replication->wants_primary && replica_is_idle(replica) &&
        has_finished_leading(replication)) {
        replication->wants_primary = false;
        if (primary_is_settled(&replication->primary))
            replica_store_set_unsettled(replica->store, false);
        primary_stop(&replication->primary);
    }
    bool has_chore = !replica->stream->broker->is_stopping && replica->store->deletion.code == 0 &&
                     (replication->wants_deletion || must_delete_copy(replication, &own));
    return !replication->wants_primary && !has_chore && replica_is_idle(replica) &&
           !replication->is_clearing && replication->primary.phase == PRIMARY_OFF &&
           follower_is_idle(&replication->follower) && !replication->mender.is_busy &&
           replication->summons.link == NULL;
}
