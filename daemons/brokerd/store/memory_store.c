#include "brokerd/store/memory_store.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"

/* Even with no reconnect_timeout, receivers that were asked to rejoin get the time to. */
#define SHORTEST_PATIENCE_NS SECOND

/* The status is its record of the stream. There, `first` is what has retired and `end` is offered.
 */
struct memory_store {
    struct store store;
    struct gap_list gaps;
    struct abort_reason abort;
    struct error loss; /* of the latest peer that is missed */
    struct timer patience;

    /* Of the open input. */
    bool is_resumed;    /* its sender has had an earlier link */
    bool had_receivers; /* on that link, as far as can be told, so they are missed */
    bool has_begun;     /* its sender has had credit */
    bool is_finished;
    bool keeps_open;
};

static struct memory_store *self_of(const struct store *store)
{
    return OWNER_OF(store, struct memory_store, store);
}

static void break_stream(struct store *store, const struct error *why)
{
    store->failure = *why;
    store->is_broken = true;
    stream_wake(store->stream);
}

static void fail(struct store *store, const struct error *why)
{
    struct error failure;
    if (store->is_broken)
        return;
    error_format(&failure, -ERROR_REFUSED, "%s; without a log the stream cannot go on", why->text);
    break_stream(store, &failure);
    if (!store->stream->broker->is_stopping)
        stream_error(store->stream, "%s", failure.text);
}

static void on_patience_over(struct timer *timer)
{
    struct memory_store *self = OWNER_OF(timer, struct memory_store, patience);
    struct error why = self->loss;
    if (why.code == 0)
        error_format(&why, -ETIMEDOUT, "%s did not come back",
                     self->store.status.is_input_open ? "a receiver" : "the sender");
    fail(&self->store, &why);
}

static void reset(struct memory_store *self, const struct store *common)
{
    *self = (struct memory_store){ .store = *common };
    self->store.status = (struct store_status){ .is_loaded = true, .gaps = &self->gaps };
    self->store.status.awaited_receivers = self->store.stream->conf->broker.passthrough_receivers;
    timer_init(&self->patience, on_patience_over);
}

static int create(struct store **out, const struct store *common, struct error *err)
{
    struct memory_store *self = allocate(1, sizeof(*self));
    reset(self, common);
    *out = &self->store;
    return 0;
}

static void destroy(struct store *store)
{
    timer_cancel(store->stream->core, &self_of(store)->patience);
    free(self_of(store));
}

static void set_id(struct store *store, struct id id)
{
    store->status.id = id;
    store->status.is_known = true;
}

static bool lacks_receivers(const struct store *store, const struct store_peers *peers)
{
    return peers->served_count < store->status.awaited_receivers;
}

static void begin_turn(struct store *store)
{
}

static void follow_receivers(struct store *store)
{
    const struct memory_store *self = self_of(store);
    struct store_status *status = &store->status;
    const struct store_peers peers = store_ask_peers(store);
    bool has_enough = !lacks_receivers(store, &peers);
    const struct mark least =
        peers.least_confirmed.position < status->end.position ? peers.least_confirmed : status->end;
    status->retirable = has_enough ? status->end.position : status->first.position;
    if (!self->has_begun || !has_enough || least.position < status->committed.position ||
        least.offset < status->committed.offset)
        return;
    status->committed = least;
    status->has_committed_start |= !peers.some_hold_cursors;
    status->is_input_committed = self->is_finished && mark_equal(least, status->end) &&
                                 (peers.all_have_finished || self->keeps_open);
}

static bool misses_a_peer(const struct memory_store *self)
{
    const struct store_status *status = &self->store.status;
    const struct store_peers peers = store_ask_peers(&self->store);
    if (status->is_input_open)
        return (self->has_begun || self->had_receivers) && lacks_receivers(&self->store, &peers);
    /* A sender that keeps coming back, to be told to wait, is not missing. */
    if (peers.is_sender_comparing)
        return false;
    return status->needs_sender || (peers.has_returning_receiver && !status->is_known);
}

static bool is_waiting(const struct memory_store *self)
{
    return list_is_linked(&self->patience.node);
}

static void end_turn(struct store *store)
{
    struct memory_store *self = self_of(store);
    struct core *core = store->stream->core;
    uint64_t patience_ns =
        max_u64(store->stream->conf->pipeline.reconnect_timeout_ns, SHORTEST_PATIENCE_NS);
    if (store->is_broken || !misses_a_peer(self)) {
        timer_cancel(core, &self->patience);
        self->loss.code = 0;
    } else if (!is_waiting(self)) {
        timer_set(core, &self->patience, clock_after(core_now(core), patience_ns));
    }
}

/* The answer to a peer that comes while a failed or ended stream's last ones are leaving. */
static int refuse(const struct store *store, const struct hello *hello, struct error *err)
{
    if (id_is_zero(hello->stream_id))
        return error_set(err, -ERROR_AWAY,
                         "the peers of an earlier stream of that name are leaving");
    *err = store->failure;
    return error_code(err);
}

static int admit(const struct store *store, const struct hello *hello, struct error *err)
{
    if (hello_is_of_member(hello))
        return error_set(err, -ERROR_CONFLICT,
                         "a group needs a log, to give messages out again, and the broker has "
                         "passthrough_persist = false");
    if (store->is_broken)
        return refuse(store, hello, err);
    const char *setting = hello->lag == LAG_SKIP             ? "lag = skip"
                          : hello->from >= FROM_END          ? "from"
                          : hello->until.kind != UNTIL_NEVER ? "until"
                                                             : NULL;
    if (hello->role == PEER_RECEIVER && setting != NULL)
        return error_set(err, -ERROR_CONFLICT,
                         "receiver.%s needs a log, and the broker has passthrough_persist = false",
                         setting);
    return 0;
}

static struct receiver_terms terms_for(const struct hello *hello)
{
    return (struct receiver_terms){ .holds_sender = true };
}

static void on_peer_left(struct store *store, const struct link *link, const struct error *loss)
{
    struct memory_store *self = self_of(store);
    /* One that took the whole stream still counts. */
    if (loss == NULL) {
        store->status.awaited_receivers -= store->status.awaited_receivers > 0;
        return;
    }
    const struct store_peers peers = store_ask_peers(store);
    bool is_needed = link->hello.role == PEER_SENDER || lacks_receivers(store, &peers);
    if (!is_needed || !self->has_begun || loss->code == -ERROR_REJOIN)
        return;
    self->loss = *loss;
    if (link->ending != ENDING_LOST && !error_can_pass(loss->code))
        fail(store, loss);
}

static void expect_sender(struct store *store)
{
}

static void reopen(struct store_status *status)
{
    status->is_ending = status->has_ended = false;
    status->abort = NULL;
}

/* A sender that returns says where the stream is, since the broker may have been restarted. */
static int take_sender(struct store *store, const struct hello *hello, struct error *err)
{
    struct memory_store *self = self_of(store);
    struct store_status *status = &store->status;
    self->is_resumed = !id_is_zero(hello->stream_id);
    /* One that grows its shape for its first message has yet to meet any. */
    self->had_receivers = self->is_resumed && !(hello->grows && hello->mark.position == 0);
    if (self->is_resumed && (!status->is_known || id_equal(status->id, hello->stream_id))) {
        set_id(store, hello->stream_id);
        status->first = status->end = hello->mark;
        status->origin = (struct origin){ .mark = hello->mark };
        status->needs_sender = true;
        reopen(status);
    } else if (!self->is_resumed && (status->needs_sender || status->has_ended)) {
        error_format(err, -EPIPE, "a new sender has come in place of the one that was lost");
        if (status->needs_sender)
            fail(store, err);
        return refuse(store, hello, err);
    }
    return 1;
}

static int open_input(struct store *store, const struct log_input *input, const struct hello *hello,
                      struct error *err)
{
    struct store_status *status = &store->status;
    set_id(store, input->id);
    status->shape = input->shape;
    status->origin = input->origin;
    status->tag_rest = input->tag_rest;
    status->content = input->content;
    status->has_checksums = hello->verifies || store_welcome(store).checksums;
    status->committed = status->end;
    status->is_input_open = store->was_shown = true;
    if (input->follows_gap)
        gap_list_add(&self_of(store)->gaps, input->origin.mark);
    return 0;
}

static void on_first_credit(struct store *store)
{
    self_of(store)->has_begun = true;
}

static void on_offered(struct store *store, const struct batch *batch)
{
    store->status.end = batch->end;
    store->status.last_ns = batch->time_ns;
}

static void on_retired(struct store *store, const struct batch *batch)
{
    store->status.first = batch->end;
}

static uint64_t end(struct store *store, const struct abort_reason *abort)
{
    struct memory_store *self = self_of(store);
    store->status.is_ending = store->status.has_ended = true;
    store->status.abort = abort != NULL ? &self->abort : NULL;
    if (abort != NULL)
        self->abort = *abort;
    return 0;
}

/* Receivers learn of the end before it is committed, since they are the ones who confirm it. */
static void finish_input(struct store *store, bool keeps_open, const struct abort_reason *abort)
{
    struct memory_store *self = self_of(store);
    if (self->is_finished)
        return;
    self->is_finished = true;
    self->keeps_open = keeps_open && abort == NULL;
    if (!self->keeps_open)
        store_end(store, abort);
    stream_wake(store->stream);
}

static bool close_input(struct store *store, bool was_heard)
{
    struct memory_store *self = self_of(store);
    struct store_status *status = &store->status;
    status->end = status->first;
    status->origin.state = was_heard ? INPUT_FINISHED : INPUT_UNFINISHED;
    status->needs_sender = !was_heard && (self->has_begun || self->is_resumed);
    if (!was_heard)
        reopen(status);
    status->is_input_open = status->is_input_committed = status->has_committed_start = false;
    self->has_begun = self->is_finished = false;
    return true;
}

static int check_input(const struct store *store, struct error *err)
{
    if (!store->is_broken)
        return 0;
    *err = store->failure;
    return error_code(err);
}

static uint64_t add_gap(struct store *store, struct mark mark)
{
    gap_list_add(&self_of(store)->gaps, mark);
    return 0;
}

/* Receivers can get nothing without that sender, so they fail with it. */
static bool abandon_input(struct store *store, const struct abort_reason *abort,
                          const struct error *why)
{
    store_end(store, abort);
    break_stream(store, why);
    return true;
}

static bool has_saved(const struct store *store, uint64_t change)
{
    return true;
}

static int refuse_position(const struct store *store, uint64_t position, struct error *err)
{
    return error_set(err, -ESTALE,
                     "it has begun, and passthrough without persist keeps nothing for a latecomer; "
                     "start receivers first, and count them in broker.passthrough_receivers");
}

static int open_reader(struct store *store, struct log_reader *reader, uint64_t window_bytes,
                       enum sharing sharing, struct error *err)
{
    return 0;
}

static void describe(const struct store *store, struct stream_status *status)
{
    status->persists = false;
}

static bool prepare_deletion(struct store *store)
{
    return true;
}

static void delete_stream(struct store *store)
{
    const struct store common = { store->kind, store->stream, store->events,
                                  .owner = store->owner };
    timer_cancel(store->stream->core, &self_of(store)->patience);
    reset(self_of(store), &common);
}

static bool prepare_unloading(struct store *store)
{
    return store->stream->broker->is_stopping || !is_waiting(self_of(store));
}

static bool is_worth_showing(const struct store *store)
{
    return store->was_shown;
}

static int list_streams(const struct broker_context *broker,
                        void (*visit)(const char *name, void *context), void *context)
{
    return 0;
}

static uint64_t input_cost(const struct conf *conf, const struct shape *shape)
{
    return 0;
}

static uint64_t reader_cost(const struct shape *shape, uint64_t window_bytes)
{
    return 0;
}

const struct store_kind memory_store_kind = {
    .takes_payload = false,
    .commit_stall = STALL_RECEIVER,
    .list_streams = list_streams,
    .input_cost = input_cost,
    .reader_cost = reader_cost,
    .create = create,
    .destroy = destroy,
    .begin_turn = begin_turn,
    .follow_receivers = follow_receivers,
    .end_turn = end_turn,
    .admit = admit,
    .terms_for = terms_for,
    .on_peer_left = on_peer_left,
    .expect_sender = expect_sender,
    .take_sender = take_sender,
    .open_input = open_input,
    .on_first_credit = on_first_credit,
    .on_offered = on_offered,
    .on_retired = on_retired,
    .finish_input = finish_input,
    .close_input = close_input,
    .check_input = check_input,
    .add_gap = add_gap,
    .end = end,
    .abandon_input = abandon_input,
    .has_saved = has_saved,
    .refuse_position = refuse_position,
    .open_reader = open_reader,
    .describe = describe,
    .prepare_deletion = prepare_deletion,
    .delete_stream = delete_stream,
    .prepare_unloading = prepare_unloading,
    .is_worth_showing = is_worth_showing,
};
