#include "brokerd/store/log_store.h"

#include <stdlib.h>

#include "base/clock.h"
#include "brokerd/store/log_store_internal.h"
#include "brokerd/store/pattern_cursors.h"
#include "daemon/allocate.h"

/* For a segment that is due, and that a cursor or damage keeps from going. */
#define OVERDUE_REST_NS (600 * SECOND)
/* For a stream that could not be loaded for want of memory or descriptors. */
#define SHORTAGE_REST_NS (10 * SECOND)

static bool is_replica(const struct log *log)
{
    return log->superblock.extension.replica.record.version != 0;
}

static bool has_saved(const struct store *store, uint64_t change)
{
    return log_has_saved(log_of(store), change) && store->terms.replicated_change >= change;
}

static void describe_stream(const struct log *log, struct store_status *status)
{
    const struct superblock *superblock = &log->superblock;
    const struct abort_reason *reason = &superblock->extension.abort;
    status->id = superblock->id;
    status->shape = superblock->shape;
    status->content = superblock_content(superblock);
    status->origin = superblock->origin;
    status->tag_rest = superblock->tag_rest;
    status->first = superblock->first;
    status->end = status->committed;
    status->first_ns = log_first_time(log);
    status->last_ns = log_last_time(log);
    status->damage = log_damage(log);
    status->limits = superblock->extension.limits;
    status->gaps = &superblock->extension.gaps;
    status->has_ended = log->has_ended && status->end.position == log->durable.position &&
                        (!is_replica(log) || superblock->extension.replica.is_end_committed);
    status->abort = status->has_ended && reason->by != ABORTED_BY_NOBODY ? reason : NULL;
    status->is_ending = superblock->has_ended != 0;
    status->has_expired = superblock->first.position > superblock->origin.mark.position;
    status->cursors = superblock->cursors;
    status->cursor_count = superblock->cursor_count;
    status->asides = &log->asides.index;
    status->newest = log->newest;
}

static bool is_all_committed(const struct log_store *self)
{
    return self->store.status.committed.position == self->log->durable.position;
}

/* Nothing but this says what is committed. The stream's end, and the next input, wait for it. */
static void update_watermarks(const struct log_store *self, struct store_status *status)
{
    const struct log *log = self->log;
    const struct stream_context *stream = self->store.stream;
    status->written = log->written.position;
    status->synced = log->durable.position;
    status->committed = is_replica(log)
                            ? mark_min(log->durable, log->superblock.extension.replica.committed)
                            : log->durable;
    status->retirable = status->committed.position;
    status->is_input_open = log->state == LOG_OPEN && has_saved(&self->store, self->opening);
    status->is_input_committed =
        self->finish != 0 && has_saved(&self->store, self->finish) && is_all_committed(self);
    /* Once the log has the stream's start, a latecomer can read it there. */
    status->awaited_receivers = stream_passes_through(stream) && status->committed.position == 0
                                    ? stream->conf->broker.passthrough_receivers
                                    : 0;
}

void log_store_update_status(struct store *store)
{
    const struct log *log = log_of(store);
    struct store_status *status = &store->status;
    if (!status->is_loaded)
        return;
    update_watermarks(self_of(store), status);
    status->cannot_save =
        log->error.code != 0 || log->saver.shortage.code != 0 || store->terms.is_short_of_replicas;
    status->shortage = log_shortage(log);
    status->mismatch = log->error.code == -ERROR_MISMATCH ? &log->error : NULL;
    status->mismatch_position = log->mismatch_position;
    if (log->is_stored)
        describe_stream(log, status);
    status->loss = store->terms.may_be_repaired ? (struct span){ 0 } : status->damage;
}

static uint64_t changed(struct store *store, uint64_t change)
{
    log_store_update_status(store);
    return change;
}

static void forget_status(struct store *store)
{
    static const struct gap_list no_gaps;
    store->status =
        (struct store_status){ .gaps = &no_gaps, .has_checksums = true, .is_readable = true };
}

/* Returns 1 once the log has its folder, and 0 until then. */
static int take_folder(struct log_store *self, struct error *err)
{
    const struct stream_context *stream = self->store.stream;
    struct folder folder;
    int status = folder_choice_step(&self->choice, err);
    if (status <= 0)
        return status;
    const struct broker_disk *disk = &stream->broker->setup.disks[self->choice.folder];
    if (folder_init(&folder, disk->disk, disk->path, stream->name, err) < 0)
        return error_code(err);
    log_set_folder(self->log, &folder, disk->lock_file);
    return 1;
}

static void try_loading(struct log_store *self)
{
    struct error err;
    int status = take_folder(self, &err);
    self->store.has_no_folder = status < 0;
    if (status < 0)
        log_refuse(self->log, &err);
    if (status <= 0)
        return;
    log_start_loading(self->log, self->memo);
    self->memo = NULL;
}

static void load(struct log_store *self)
{
    struct store *store = &self->store;
    struct stream_context *stream = store->stream;
    const struct log_setup setup = { stream->core, &self->conf, &stream->pump, stream->counters };
    if (self->log != NULL)
        log_destroy(self->log);
    self->conf = stream->conf->broker;
    self->log = require_memory(log_create(&setup));
    self->opening = self->finish = self->ending = 0;
    self->patterns_seen = 0;
    forget_status(store);
    store->is_broken = store->has_lost_writes = false;
    store->failure.code = 0;
    folder_choice_start(&self->choice);
    try_loading(self);
}

static int create(struct store **out, const struct store *common, struct error *err)
{
    struct log_store *self = allocate(1, sizeof(*self));
    self->store = *common;
    self->memo = inventory_check_out(common->stream->broker->setup.inventory, common->stream->name);
    folder_choice_init(&self->choice, common->stream);
    load(self);
    *out = &self->store;
    return 0;
}

/* How long until it should be loaded again for retention, or FOREVER. */
static uint64_t time_to_maintenance(const struct store *store)
{
    const struct log *log = log_of(store);
    uint64_t expiry_ns = log_time_to_expiry(log);
    if (store->deletion.code != 0 || expiry_ns == 0)
        return OVERDUE_REST_NS;
    if (store->is_broken && error_kind_of(store->failure.code) == ERROR_SHORTAGE)
        return SHORTAGE_REST_NS;
    return expiry_ns == FOREVER ? FOREVER : min_u64(expiry_ns, log_time_to_clock_note(log));
}

static void destroy(struct store *store)
{
    const struct stream_context *stream = store->stream;
    uint64_t due_ns = clock_after(core_now(stream->core), time_to_maintenance(store));
    inventory_check_in(stream->broker->setup.inventory, stream->name, log_take_memo(log_of(store)),
                       due_ns);
    log_memo_free(self_of(store)->memo);
    folder_choice_stop(&self_of(store)->choice);
    log_destroy(log_of(store));
    free(self_of(store));
}

static void on_loaded(struct store *store)
{
    const struct log *log = log_of(store);
    store->status.is_loaded = store->status.is_known = true;
    store->stream->time_ns = log_latest_time(log);
    total_retention_on_loaded(&self_of(store)->total, store, log);
    broker_wake(store->stream->broker);
    if (log->error.code != 0) {
        stream_error(store->stream, "%s", log->error.text);
        store->failure = log->error;
        store->is_broken = true;
        store->has_lost_writes = log->is_tail_in_doubt;
        store_judge_error(&store->failure);
    } else if (store->must_announce && log->was_recovered) {
        stream_info(store->stream, "recovered; it %s at %s",
                    log->has_ended ? "has ended" : "is open", format_mark(log->durable).text);
    }
    store->must_announce = false;
}

/* The sender may yet deliver what it holds, if the broker is restarted in time. */
static void on_failed(struct store *store)
{
    const struct log *log = log_of(store);
    store->has_lost_writes = true;
    folder_choice_note_fault(&self_of(store)->choice);
    error_format(&store->failure, -ERROR_AWAY,
                 "%s; nothing more is stored until the broker restarts", log->error.text);
    if (!store->stream->broker->is_stopping || log->has_fault)
        stream_error(store->stream, "%s", store->failure.text);
    store->events->tell_receivers(store->owner, store->failure.text);
}

/* The stream goes with its last peer, and the next one has it recovered without that record. */
static void on_mismatch(struct store *store)
{
    const struct log *log = log_of(store);
    store->has_lost_writes |= log->has_fault;
    if (store->is_broken)
        return;
    store->is_broken = true;
    error_format(&store->failure, -ERROR_AWAY, "its log is recovered, since %s", log->error.text);
    stream_warning(store->stream, "%s", store->failure.text);
}

static void watch_space(struct log_store *self)
{
    const struct error *shortage = log_shortage(self->log);
    const char *lack = shortage == NULL                          ? NULL
                       : error_is_of_descriptors(shortage->code) ? "a descriptor"
                                                                 : "space";
    if (lack != NULL && lack != self->lack)
        stream_warning(self->store.stream, "%s; waiting for %s", shortage->text, lack);
    else if (lack == NULL && self->lack != NULL && self->log->error.code == 0)
        stream_info(self->store.stream, "there is %s again", self->lack);
    self->lack = lack;
}

/* The catalog may name a folder that the stream was deleted from, or moved out of. */
static bool was_misled(const struct log_store *self)
{
    if (self->choice.catalog == NULL || self->log->is_stored || self->log->error.code != 0)
        return false;
    folder_choice_note_stored(&self->choice, false);
    return !self->choice.has_looked;
}

void log_store_keep_house(struct store *store)
{
    struct log_store *self = self_of(store);
    pattern_cursors_add(store->stream, self->log, &self->patterns_seen);
    retention_pump(&self->retention, store, self->log);
}

static void follow_log(struct log_store *self)
{
    struct store *store = &self->store;
    struct log *log = self->log;
    if (log->state == LOG_LOADING && self->choice.is_pending)
        try_loading(self);
    if (!store->status.is_loaded && log->state != LOG_CLOSED)
        return;
    store->stream->broker->has_failed |= log->has_fault;
    if (!store->status.is_loaded && log->was_deleted) {
        store->deletion = log->error;
        load(self);
        return;
    }
    if (!store->status.is_loaded && was_misled(self)) {
        load(self);
        return;
    }
    if (!store->status.is_loaded)
        on_loaded(store);
    /* A stream that could not be made has promised nothing, and so may be tried again; but in a
     * cluster, a disk that has failed leaves it to another broker. */
    if (log->error.code != 0 && store->failure.code == 0 && !log->is_stored &&
        (disk_is_short(log->error.code) || !stream_may_have_followers(store->stream))) {
        if (!store_ask_peers(store).has_sender)
            load(self);
        return;
    }
    if (log->error.code == -ERROR_MISMATCH)
        on_mismatch(store);
    else if (log->error.code != 0 && store->failure.code == 0)
        on_failed(store);
    if (store->stream->broker->is_stopping)
        log_stop_waiting(log);
    watch_space(self);
    if (store->terms.is_in_charge)
        log_store_keep_house(store);
    else if (is_replica(log) && log->state == LOG_CLOSED) /* for broker.retention.total_bytes */
        pattern_cursors_add(store->stream, log, &self->patterns_seen);
}

static void follow_reloads(struct log_store *self)
{
    if (self->log->state != LOG_LOADING && !self->log->job_is_running)
        self->conf.retention = self->store.stream->conf->broker.retention;
}

static void begin_turn(struct store *store)
{
    follow_reloads(self_of(store));
    follow_log(self_of(store));
    log_store_update_status(store);
}

static bool releases_early(const struct store *store)
{
    return store->stream->strategy.release_at < BATCH_DURABLE;
}

static void end_turn(struct store *store)
{
    struct log_store *self = self_of(store);
    struct counters *counters = store->stream->counters;
    uint64_t durable = id_is_zero(store->status.id) ? COUNTER_ABSENT : store->status.end.offset;
    uint64_t received =
        self->has_input && durable != COUNTER_ABSENT ? self->log->appended.offset : durable;
    counter_set(counters, COUNTER_received_offset, received);
    counter_set(counters, COUNTER_durable_offset, durable);
    counter_set_at_risk(counters, releases_early(store) ? received - durable : 0);
    if (self->choice.has_sender &&
        (self->has_input ? self->finish != 0 : !store_ask_peers(store).has_sender))
        folder_choice_note_sender(&self->choice, false);
    total_retention_follow(&self->total, store, self->log, self->choice.folder);
}

static int admit(const struct store *store, const struct hello *hello, struct error *err)
{
    if (store->removal.code != 0 && hello->role == PEER_RECEIVER)
        return error_set(err, -ESTALE,
                         "%s; to wait for a new stream of that name, first run \"weir stream "
                         "delete %s\"",
                         store->removal.text, store->stream->name);
    if (!store->is_broken && (hello->role != PEER_SENDER || store->failure.code == 0))
        return 0;
    *err = store->failure;
    return error_code(err);
}

/* A viewer takes what there is. */
static struct receiver_terms terms_for(const struct hello *hello)
{
    return (struct receiver_terms){
        .keeps_cursor = hello->keeps_cursor && hello->lag != LAG_SKIP,
        .holds_sender = hello->lag == LAG_BLOCK,
        .takes_oldest = hello->lag == LAG_SKIP ||
                        (hello->from == FROM_START && hello->mark.position == POSITION_OLDEST),
    };
}

/* The last input may still be closing, and its damage is not for this sender to leave over. */
static void expect_sender(struct store *store)
{
    self_of(store)->told_damage.end = UINT64_MAX;
    self_of(store)->must_choose_again = self_of(store)->choice.catalog != NULL;
    log_start_segment_check(log_of(store));
}

/* A receiver may have waited for the stream since long before, when the disks stood otherwise. */
static int choose_again(struct log_store *self, struct error *err)
{
    if (self->must_choose_again && !self->log->is_stored && self->log->error.code == 0)
        folder_choice_start(&self->choice);
    self->must_choose_again = false;
    return self->choice.is_pending ? take_folder(self, err) : 1;
}

static int take_sender(struct store *store, const struct hello *hello, struct error *err)
{
    int status = store->terms.takes_sender ? choose_again(self_of(store), err) : 0;
    if (status <= 0)
        return status;
    log_store_update_status(store);
    self_of(store)->told_damage = store->status.loss;
    return !log_is_checking_segments(log_of(store)) &&
           store->status.is_ending == store->status.has_ended;
}

static uint64_t input_cost(const struct conf *conf, const struct shape *shape)
{
    return log_cost(shape, conf->broker.concurrent_writes);
}

static int open_input(struct store *store, const struct log_input *input, const struct hello *hello,
                      struct error *err)
{
    struct log_store *self = self_of(store);
    uint64_t bytes = input_cost(store->stream->conf, &input->shape);
    if (stream_charge(store->stream, bytes, "the log", err) < 0)
        return error_code(err);
    if (log_open(self->log, input, err) < 0) {
        stream_refund(store->stream, bytes);
        return error_code(err);
    }
    if (is_replica(self->log)) {
        self->log->superblock.extension.replica.is_end_committed = false;
        self->opening = log_note_replica(self->log);
    }
    if (store->removal.code != 0) {
        text_append(store->removal.text, sizeof(store->removal.text),
                    "; this sender begins it anew");
        store->events->tell_sender(store->owner, store->removal.text);
        store_forget_removal(store);
    }
    folder_choice_note_stored(&self->choice, true);
    folder_choice_note_sender(&self->choice, true);
    self->has_input = true;
    self->charged_bytes = bytes;
    self->finish = 0;
    log_store_update_status(store);
    return 0;
}

static void append(struct store *store, struct log_entry *entry)
{
    log_append(log_of(store), entry);
}

static void finish_input(struct store *store, bool keeps_open, const struct abort_reason *abort)
{
    struct log_store *self = self_of(store);
    struct log *log = self->log;
    if (self->finish != 0)
        return;
    log_close(log);
    if (log->durable.position != log->appended.position)
        return;
    self->finish = keeps_open && abort == NULL ? log_finish_input(log, INPUT_UNHEARD)
                                               : store_end(store, abort);
    log_store_update_status(store);
}

/* Whatever else went wrong first, this is said: the sender may have dropped its copy. */
static void report_undurable(struct store *store)
{
    const struct log *log = log_of(store);
    struct broker_context *broker = store->stream->broker;
    stream_report(store->stream, releases_early(store) ? DIAG_ERROR : DIAG_WARNING,
                  "%s were received but are not durable: %s",
                  format_span(log->durable, log->appended).text, log->error.text);
    broker->has_failed |= releases_early(store) && broker->is_stopping;
}

/* What was received is still made durable: under ack_on_receive, no other copy may be left. */
static bool close_input(struct store *store, bool was_heard)
{
    struct log_store *self = self_of(store);
    struct log *log = self->log;
    log_close(log);
    if (log->state != LOG_CLOSED || !(is_all_committed(self) || store->terms.gives_up))
        return false;
    if (log->appended.position > log->durable.position)
        report_undurable(store);
    if (was_heard && log->superblock.origin.state == INPUT_UNHEARD)
        log_finish_input(log, INPUT_FINISHED);
    stream_refund(store->stream, self->charged_bytes);
    self->has_input = false;
    self->finish = 0;
    log_store_update_status(store);
    return true;
}

static int check_input(const struct store *store, struct error *err)
{
    const struct log_store *self = self_of(store);
    const struct store_status *status = &store->status;
    if (store->failure.code != 0 || self->log->error.code != 0) {
        *err = store->failure.code != 0 ? store->failure : self->log->error;
        return store_judge_error(err);
    }
    /* A sender learns of damage when it attaches, so it does that again before it can succeed. */
    if (status->is_input_committed &&
        status->loss.end > max_u64(self->told_damage.end, status->origin.mark.position))
        return error_set(err, -ERROR_REJOIN, "the log has lost some of this input");
    return 0;
}

static uint64_t add_gap(struct store *store, struct mark mark)
{
    return changed(store, log_add_gap(log_of(store), mark));
}

static uint64_t give_up_input(struct store *store)
{
    return changed(store, log_finish_input(log_of(store), INPUT_FINISHED));
}

static uint64_t end(struct store *store, const struct abort_reason *abort)
{
    self_of(store)->ending =
        abort != NULL ? log_abort(log_of(store), abort) : log_end(log_of(store));
    return changed(store, self_of(store)->ending);
}

static uint64_t set_limits(struct store *store, const struct stream_limits *limits)
{
    return changed(store, log_set_limits(log_of(store), limits));
}

static int refuse_position(const struct store *store, uint64_t position, struct error *err)
{
    return log_check_kept(log_of(store), position, err);
}

static int open_reader(struct store *store, struct log_reader *reader, uint64_t window_bytes,
                       enum sharing sharing, struct error *err)
{
    struct task *wake = &store->stream->pump;
    return log_reader_init(reader, log_of(store), window_bytes, sharing, wake, err) < 0
               ? error_code(err)
               : 1;
}

static void seek(struct store *store, struct log_seek *search, uint64_t position)
{
    log_seek_start(search, log_of(store), position, &store->stream->pump);
}

static void seek_time(struct store *store, struct log_seek *search, uint64_t time_ns)
{
    log_seek_time(search, log_of(store), time_ns, &store->stream->pump);
}

static void put_cursor(struct store *store, const struct cursor *cursor)
{
    log_put_cursor(log_of(store), cursor);
    store->status.cursor_count = log_of(store)->superblock.cursor_count;
}

static uint64_t drop_cursor(struct store *store, const char *name)
{
    return changed(store, log_drop_cursor(log_of(store), name));
}

static uint64_t save_cursors(struct store *store)
{
    return log_save_now(log_of(store));
}

static bool holds_retention(const struct store *store, const struct cursor *cursor)
{
    return log_is_held_by(log_of(store), cursor);
}

static void start_aside_job(struct store *store, struct aside_job *job)
{
    log_start_aside_job(log_of(store), job);
}

static void describe(const struct store *store, struct stream_status *status)
{
    status->persists = true;
    status->keeper = (uint8_t)total_retention_keeper(store, log_of(store));
    if (log_of(store)->is_stored)
        text_format(status->log_dir, sizeof(status->log_dir), "%s", log_of(store)->folder.log_dir);
    status->segment_count = log_of(store)->segment_count;
    status->stored_bytes = log_of(store)->stored_bytes;
}

static bool save_everything(struct log *log)
{
    log_save_now(log);
    return log_is_idle(log);
}

static bool prepare_deletion(struct store *store)
{
    log_stop_waiting(log_of(store));
    return save_everything(log_of(store));
}

static void delete_stream(struct store *store)
{
    forget_status(store);
    log_delete(log_of(store));
}

static void rest(struct store *store)
{
    log_settle(log_of(store));
}

/* A failed sync must not be forgotten, since a later one could pass although the data is gone. */
static bool prepare_unloading(struct store *store)
{
    if (store->has_lost_writes && !store->stream->broker->is_stopping)
        return false;
    log_settle(log_of(store));
    return save_everything(log_of(store));
}

static bool begin_removal(struct store *store)
{
    return total_retention_begin_removal(&self_of(store)->total, store, log_of(store));
}

static bool is_worth_showing(const struct store *store)
{
    return log_of(store)->is_stored || (store->is_broken && !store->has_no_folder);
}

static int list_streams(const struct broker_context *broker,
                        void (*visit)(const char *name, void *context), void *context)
{
    const struct broker_disk *only = broker->setup.disks;
    if (broker->setup.catalog == NULL)
        return only->disk->ops->list(only->disk, only->path, visit, context);
    catalog_each(broker->setup.catalog, visit, context);
    return 0;
}

const struct store_kind log_store_kind = {
    .takes_payload = true,
    .commit_stall = STALL_DISK,
    .list_streams = list_streams,
    .input_cost = input_cost,
    .reader_cost = log_reader_cost,
    .create = create,
    .destroy = destroy,
    .begin_turn = begin_turn,
    .end_turn = end_turn,
    .admit = admit,
    .terms_for = terms_for,
    .expect_sender = expect_sender,
    .take_sender = take_sender,
    .open_input = open_input,
    .append = append,
    .finish_input = finish_input,
    .close_input = close_input,
    .check_input = check_input,
    .add_gap = add_gap,
    .give_up_input = give_up_input,
    .end = end,
    .set_limits = set_limits,
    .has_saved = has_saved,
    .refuse_position = refuse_position,
    .open_reader = open_reader,
    .seek = seek,
    .seek_time = seek_time,
    .put_cursor = put_cursor,
    .drop_cursor = drop_cursor,
    .save_cursors = save_cursors,
    .holds_retention = holds_retention,
    .start_aside_job = start_aside_job,
    .describe = describe,
    .prepare_deletion = prepare_deletion,
    .delete_stream = delete_stream,
    .rest = rest,
    .prepare_unloading = prepare_unloading,
    .begin_removal = begin_removal,
    .is_worth_showing = is_worth_showing,
};
