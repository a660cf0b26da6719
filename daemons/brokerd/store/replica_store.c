#include "brokerd/store/replica_store.h"

#include "brokerd/store/log_store_internal.h"
#include "daemon/allocate.h"

static struct replica_state *state_of(const struct store *store)
{
    return &log_of(store)->superblock.extension.replica;
}

struct replica_status replica_store_status(const struct store *store)
{
    const struct log *log = log_of(store);
    return (struct replica_status){
        .superblock = &log->superblock,
        .state = state_of(store),
        .asides = &log->asides,
        .is_stored = log->is_stored,
        .is_open = log->state == LOG_OPEN,
        .has_input = self_of(store)->has_input,
        .appended = log->appended,
        .durable = log->durable,
        .epoch = epochs_reached(&state_of(store)->epochs, log->durable),
        .urgent_change = log->saver.urgent_changes,
        .saved_change = log->saver.saved_changes,
    };
}

void replica_store_follow_terms(struct store *store, bool was_in_charge)
{
    log_store_update_status(store);
    if (was_in_charge || !store->terms.is_in_charge)
        return;
    self_of(store)->patterns_seen = 0; /* the last primary may not have known them all */
    log_store_keep_house(store);
    log_store_update_status(store);
}

bool replica_store_is_closed(const struct store *store)
{
    return log_of(store)->state == LOG_CLOSED;
}

bool replica_store_is_due_for_retention(const struct store *store)
{
    return log_time_to_expiry(log_of(store)) == 0;
}

void replica_store_save(struct store *store)
{
    log_save_now(log_of(store));
}

struct flaws *replica_store_flaws(const struct store *store)
{
    struct log *log = log_of(store);
    if (log->flaws.count > 0)
        flaws_keep(&log->flaws,
                   (struct span){ log->superblock.first.position, log->durable.position },
                   &log->asides.index);
    return &log->flaws;
}

struct log_repair *replica_store_start_repair(struct store *store, uint64_t position)
{
    return require_memory(log_repair_start(log_of(store), position));
}

uint64_t replica_store_put_record(struct store *store, const struct stream_record *record)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    if (state->record.version == 0) {
        state->committed = log->durable;
        state->is_end_committed = log->has_ended;
    }
    state->record = *record;
    return log_note_replica(log);
}

uint64_t replica_store_begin_epoch(struct store *store, uint64_t epoch)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    epochs_begin(&state->epochs, epoch, log->durable);
    state->is_partial = state->is_unconfirmed = false;
    state->state_version = epoch << 32;
    store->stream->time_ns = max_u64(store->stream->time_ns, log_latest_time(log));
    return log_note_replica(log);
}

/* The mark goes to the disk with the next change, so a stream that is only read costs no write. */
void replica_store_set_unsettled(struct store *store, bool is_unsettled)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    if (state->is_unsettled && (is_unsettled || log->saver.changes > 0))
        log_note_change(log, false);
    state->is_unsettled = is_unsettled;
}

void replica_store_force(struct store *store)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    bool is_whole = log->has_ended && state->is_end_committed && !state->is_partial &&
                    log->superblock.extension.abort.by == ABORTED_BY_NOBODY;
    if (!is_whole)
        store_add_gap(store, log->durable);
    state->committed = log->durable;
    state->is_end_committed = log->has_ended;
}

void replica_store_commit(struct store *store, struct mark mark)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    if (mark.position > state->committed.position) {
        state->committed = mark;
        log_note_change(log, false);
    }
    if (log->has_ended && !state->is_end_committed && mark.position == log->durable.position &&
        store->kind->has_saved(store, self_of(store)->ending)) {
        state->is_end_committed = true;
        log_note_replica(log);
    }
}

uint64_t replica_store_describe(struct store *store, struct superblock *out)
{
    struct log *log = log_of(store);
    state_of(store)->state_version++;
    superblock_copy(out, &log->superblock);
    out->durable = log->durable;
    out->salt = 0;
    superblock_unmark(out);
    return log->saver.changes;
}

/* An operator's promotion gives up what the replicas of earlier epochs have beyond its log. */
static int check_may_cut(const struct store *store, const struct superblock *primary,
                         struct mark kept, struct error *err)
{
    const struct replica_status own = replica_store_status(store);
    const struct mark committed = mark_min(own.state->committed, own.durable);
    if (kept.position >= committed.position ||
        primary->extension.replica.record.forced_epoch > own.epoch)
        return 0;
    return error_set(
        err, -ERROR_REFUSED,
        "this replica has %s, which were acknowledged and which the primary lacks; stop "
        "the primary's broker, and run \"weir cluster promote\" for this one",
        format_span(kept, committed).text);
}

/* Finds how much of a stored log can stay. Returns 0 if it has to start anew. */
static int find_kept(const struct store *store, const struct replica_match *match,
                     struct mark *kept, struct error *err)
{
    const struct replica_status own = replica_store_status(store);
    const struct superblock *primary = match->primary;
    const struct mark end = match->end;
    bool is_same_stream = id_equal(own.superblock->id, primary->id);
    *kept = own.durable;
    if (is_same_stream && mark_equal(own.durable, primary->first))
        return 1;
    if (match->starts_anew || !is_same_stream)
        return check_may_cut(store, primary, primary->first, err);
    if (!epochs_find_common(&own.state->epochs, own.durable, &primary->extension.replica.epochs,
                            end, kept))
        *kept = mark_min(mark_min(own.state->committed, own.durable), end);
    if (kept->position < primary->first.position)
        return check_may_cut(store, primary, primary->first, err);
    if (check_may_cut(store, primary, *kept, err) < 0)
        return error_code(err);
    return kept->position >= own.superblock->first.position;
}

static bool has_epochs_of(const struct store *store, const struct superblock *primary)
{
    const struct replica_state *theirs = &primary->extension.replica;
    return memcmp(&state_of(store)->epochs, &theirs->epochs, sizeof(theirs->epochs)) == 0;
}

/* An end that is before the primary's was never acknowledged, or has been opened again. */
static void take_epochs(struct store *store, const struct superblock *primary, struct mark end)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    state->record = primary->extension.replica.record;
    state->epochs = primary->extension.replica.epochs;
    state->committed = mark_min(state->committed, log->durable);
    if (log->durable.position < end.position) {
        log->superblock.has_ended = log->has_ended = false;
        state->is_end_committed = false;
        log->superblock.extension.abort = (struct abort_reason){ 0 };
    }
    log_note_replica(log);
}

static int start_copy(struct store *store, struct replica_match *match, struct error *err)
{
    if (match->has_copied)
        return error_set(err, -ERROR_AWAY,
                         "it cannot make the stream's folder; check the space on its disk");
    match->has_copied = true;
    log_start_copy(log_of(store), match->primary);
    folder_choice_note_stored(&self_of(store)->choice, true);
    store_forget_removal(store);
    return 0;
}

static int start_deleting(struct store *store, struct replica_match *match, struct error *err)
{
    if (match->has_deleted)
        return error_set(err, -ERROR_AWAY, "it cannot delete its old copy: %s",
                         store->deletion.text);
    match->has_deleted = true;
    stream_info(store->stream, "this replica cannot go on from what it has, and is copied anew");
    store->kind->delete_stream(store);
    return 0;
}

int replica_store_match(struct store *store, struct replica_match *match, struct error *err)
{
    struct log *log = log_of(store);
    struct mark kept = { 0 };
    log_save_now(log);
    if (!log_is_idle(log))
        return 0;
    if (store->is_broken)
        return start_deleting(store, match, err);
    if ((*err = log->error).code != 0)
        return error_code(err);
    if (!log->is_stored)
        return start_copy(store, match, err);
    match->starts_anew |= log->was_cut_refused;
    log->was_cut_refused = false;
    int status = find_kept(store, match, &kept, err);
    if (status <= 0)
        return status < 0 ? status : start_deleting(store, match, err);
    if (kept.position < log->durable.position) {
        stream_info(store->stream, "dropping %s, which its new primary does not have",
                    format_span(kept, log->durable).text);
        log_start_cutting(log, kept);
    } else if (!has_epochs_of(store, match->primary)) {
        take_epochs(store, match->primary, match->end);
    } else {
        return 1;
    }
    return 0;
}

uint64_t replica_store_take_state(struct store *store, const struct superblock *primary)
{
    struct log *log = log_of(store);
    struct replica_state *state = state_of(store);
    const struct replica_state *theirs = &primary->extension.replica;
    uint64_t change = log_take_state(log, primary);
    state->record = theirs->record;
    state->state_version = theirs->state_version;
    state->is_unsettled = false;
    state->is_end_committed = theirs->is_end_committed && log->superblock.has_ended;
    state->is_partial = state->is_unconfirmed = false;
    if (theirs->committed.position > state->committed.position)
        state->committed = theirs->committed;
    return max_u64(change, log_note_replica(log));
}

bool replica_store_prepare_for_asides(struct store *store)
{
    return log_prepare_for_asides(log_of(store));
}

int replica_store_open(struct store *store, struct shape shape, struct error *err)
{
    struct log_store *self = self_of(store);
    uint64_t bytes = store->kind->input_cost(store->stream->conf, &shape);
    if (stream_charge(store->stream, bytes, "the log", err) < 0)
        return error_code(err);
    if (log_open_copy(self->log, shape, err) < 0) {
        stream_refund(store->stream, bytes);
        return error_code(err);
    }
    folder_choice_note_sender(&self->choice, true);
    self->has_input = true;
    self->charged_bytes = bytes;
    return 0;
}

bool replica_store_close(struct store *store)
{
    struct log_store *self = self_of(store);
    log_close(self->log);
    if (self->log->state != LOG_CLOSED)
        return false;
    stream_refund(store->stream, self->charged_bytes);
    self->has_input = false;
    return true;
}
