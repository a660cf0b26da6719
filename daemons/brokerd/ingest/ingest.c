#include "brokerd/ingest/ingest.h"

#include "base/moment.h"
#include "base/state.h"
#include "base/units.h"
#include "brokerd/ingest/handshake.h"

static const struct state_def phases[] = {
    [INGEST_IDLE] = { "idle", TO(INGEST_COMPARING) },
    [INGEST_COMPARING] = { "comparing", TO(INGEST_CLEARING) | TO(INGEST_IDLE) },
    [INGEST_CLEARING] = { "clearing", TO(INGEST_OPENING) | TO(INGEST_IDLE) },
    [INGEST_OPENING] = { "opening", TO(INGEST_FLOWING) | TO(INGEST_CLOSING) },
    [INGEST_FLOWING] = { "flowing", TO(INGEST_CLOSING) },
    [INGEST_CLOSING] = { "closing", TO(INGEST_IDLE) },
};

static void move(struct ingest *ingest, enum ingest_phase next)
{
    state_check_move(phases, ingest->phase, next);
    ingest->phase = next;
    stream_wake(ingest->stream);
}

static void on_lost(struct ingest *ingest, const struct link *link, const struct error *why)
{
    struct stream_context *stream = ingest->stream;
    struct error loss;
    link_explain(link, why, "the sender", &loss);
    if (link->ending == ENDING_BY_US)
        error_format_prefix(&loss, "sent the sender away");
    if (!stream->broker->is_stopping && waiters_note(&stream->broker->waiters, link))
        stream_warning(stream, "%s", loss.text);
    if (ingest->phase != INGEST_FLOWING)
        return;
    counter_add(stream->counters, COUNTER_links_lost, 1);
    store_on_peer_left(ingest->store, link, &loss);
    ingest->events->on_sender_lost(ingest, link->ending != ENDING_BY_US ? loss.text : NULL);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct ingest *ingest = link->owner;
    bool is_flowing = ingest->phase == INGEST_FLOWING;
    bool left_well = why->code == 0 && (!is_flowing || ingest->transfer.inlet.ack.end_confirmed);
    /* As a sender does that comes back with a larger shape. */
    bool will_rejoin =
        why->code == -ERROR_REJOIN && (link->ending == ENDING_BY_PEER || !is_flowing);
    ingest->link = NULL;
    pinning_remove(&ingest->queue->pinning, &ingest->pin);
    counter_subtract(ingest->stream->counters, COUNTER_links, 1);
    if (!left_well && !will_rejoin)
        on_lost(ingest, link, why);
    if (will_rejoin && is_flowing)
        ingest->events->on_sender_lost(ingest, NULL);
    if (is_flowing || ingest->phase == INGEST_OPENING) {
        ingest->was_heard = is_flowing && left_well;
        move(ingest, INGEST_CLOSING);
    } else if (ingest->phase == INGEST_COMPARING || ingest->phase == INGEST_CLEARING) {
        move(ingest, INGEST_IDLE);
    }
    stream_wake(ingest->stream);
}

static int on_begin(struct ingest *ingest, const struct frame *frame, struct error *err)
{
    if (ingest->phase != INGEST_COMPARING)
        return frame_unexpected(frame, err);
    if (handshake_accept(&ingest->input, &ingest->store->status, ingest->link, frame, err) < 0)
        return error_code(err);
    ingest->abort.by = ABORTED_BY_NOBODY;
    ingest->owes_gap = false;
    memset(ingest->direct_addresses, 0, sizeof(ingest->direct_addresses));
    move(ingest, INGEST_CLEARING);
    return 0;
}

static bool is_amid_input(const struct ingest *ingest)
{
    return ingest->phase == INGEST_FLOWING && !ingest->transfer.inlet.end_offered;
}

/* The sender waits for all before the gap to be confirmed, and then for the answer. */
static int on_gap(struct ingest *ingest, const struct frame *frame, struct error *err)
{
    const struct mark end = ingest->store->status.end;
    if (!is_amid_input(ingest) || !frame_read(frame, &ingest->gap, sizeof(ingest->gap)) ||
        ingest->gap.position != end.position)
        return frame_unexpected(frame, err);
    stream_info(ingest->stream, "sender %s asks to record a gap", ingest->caller.text);
    ingest->gap_change = store_add_gap(ingest->store, end);
    ingest->owes_gap = true;
    return 0;
}

static int on_abort(struct ingest *ingest, const struct frame *frame, struct error *err)
{
    struct abort_reason reason;
    if (!is_amid_input(ingest) || !frame_read_abort(frame, &reason) ||
        reason.by != ABORTED_BY_SENDER)
        return frame_unexpected(frame, err);
    stream_info(ingest->stream, "sender %s asks to abort it", ingest->caller.text);
    ingest->abort = reason;
    return 0;
}

static int on_direct(struct ingest *ingest, const struct frame *frame, struct error *err)
{
    if (ingest->phase != INGEST_FLOWING || !stream_passes_through(ingest->stream) ||
        ingest->direct_addresses[0] != '\0' || frame->bytes >= sizeof(ingest->direct_addresses))
        return frame_unexpected(frame, err);
    memcpy(ingest->direct_addresses, frame->body, frame->bytes);
    stream_wake(ingest->stream);
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case FRAME_BEGIN:
        return on_begin(link->owner, frame, err);
    case FRAME_GAP:
        return on_gap(link->owner, frame, err);
    case FRAME_ABORT:
        return on_abort(link->owner, frame, err);
    case FRAME_DIRECT:
        return on_direct(link->owner, frame, err);
    default:
        return frame_unexpected(frame, err);
    }
}

void ingest_init(struct ingest *ingest, struct queue *queue, const struct ingest_events *events)
{
    *ingest = (struct ingest){ queue->stream, queue->store, queue, events, .phase = INGEST_IDLE };
}

int ingest_attach(struct ingest *ingest, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    struct welcome welcome = store_welcome(ingest->store);
    if (stream_passes_through(ingest->stream) && link->hello.transfer_mode == MODE_RPC_INLINE)
        return error_set(err, -ERROR_CONFLICT,
                         "the sender's transfer_mode is rpc_inline, but the broker's "
                         "forward_strategy is passthrough; use rdma_registered or rdma_direct");
    ingest->link = link;
    ingest->caller = link_caller(link);
    ingest->told_stall = STALL_NONE;
    ingest->needs_room = ingest->told_shortage = ingest->told_finish = false;
    pinning_add(&ingest->queue->pinning, &ingest->pin, link);
    ingest->pin.has_queue_pool = true;
    welcome.checksums |= link->hello.verifies;
    if (transfer_in_inlines_small(ingest->stream, &link->hello))
        welcome.features |= FEATURE_SMALL_INLINE;
    ingest->store->kind->expect_sender(ingest->store);
    link_adopt(link, &events, ingest);
    link_welcome(link, welcome);
    counter_add(ingest->stream->counters, COUNTER_links, 1);
    return 0;
}

static int while_idle(struct ingest *ingest, struct error *err)
{
    int status = ingest->store->kind->take_sender(ingest->store, &ingest->link->hello, err);
    if (status <= 0)
        return status;
    if (handshake_offer(&ingest->input, ingest->store, ingest->link, err) < 0)
        return error_code(err);
    move(ingest, INGEST_COMPARING);
    return 0;
}

static int while_comparing(struct ingest *ingest, struct error *err)
{
    return 0;
}

/* A sender like the last takes over its queue, and the receivers never notice. */
static bool is_like_last_sender(const struct ingest *ingest)
{
    const struct store_status *status = &ingest->store->status;
    const struct log_input *input = &ingest->input;
    return !stream_passes_through(ingest->stream) && !status->has_ended &&
           shape_equal(shape_cover(status->shape, input->shape), status->shape) &&
           content_equal(status->content, input->content) &&
           (!ingest->queue->is_open || shape_equal(ingest->queue->shape, input->shape));
}

struct memory_need ingest_need(const struct ingest *ingest)
{
    const struct shape *shape = &ingest->link->hello.shape;
    struct memory_need need = queue_need(ingest->queue, *shape, ingest->link);
    need.bytes += ingest->store->kind->input_cost(ingest->stream->conf, shape);
    return need;
}

static int open_input(struct ingest *ingest, struct error *err)
{
    struct queue *queue = ingest->queue;
    struct store *store = ingest->store;
    bool is_new = !queue->is_open;
    if ((!is_new || queue_open(queue, ingest->input.shape, err) == 0) &&
        queue_want_buffers(queue, 0, err) == 0 &&
        store->kind->open_input(store, &ingest->input, &ingest->link->hello, err) == 0)
        return 0;
    if (is_new)
        queue_close(queue);
    return stream_judge_shortage(ingest->stream, ingest_need(ingest), "the stream", err);
}

/* A sender may fit only without the receivers, who would wait for it for ever. They give way. */
static int while_clearing(struct ingest *ingest, struct error *err)
{
    struct stream_context *stream = ingest->stream;
    if (ingest->needs_room || !is_like_last_sender(ingest)) {
        if (!(ingest->needs_room ? ingest->events->evict_receivers(ingest)
                                 : ingest->events->clear_receivers(ingest)))
            return 0;
        queue_close(ingest->queue);
    }
    if (open_input(ingest, err) < 0) {
        ingest->needs_room = err->code == -ERROR_SHORTAGE && stream->is_over_budget &&
                             !list_is_empty(&ingest->queue->readers);
        stream_wake(stream);
        return ingest->needs_room ? 0 : error_code(err);
    }
    if (ingest->input.follows_gap && id_is_zero(ingest->link->hello.stream_id))
        stream_warning(stream, "its new sender follows a gap at %s",
                       format_mark(ingest->input.origin.mark).text);
    move(ingest, INGEST_OPENING);
    return 0;
}

static void warn_if_clock_is_behind(const struct stream_context *stream)
{
    uint64_t now_ns = core_unix_now(stream->core);
    if (stream->time_ns > now_ns + SECOND)
        stream_warning(stream,
                       "this host's clock is behind the stream's, so messages get the time %s "
                       "until it has caught up",
                       format_time(stream->time_ns).text);
}

static int while_opening(struct ingest *ingest, struct error *err)
{
    struct link *link = ingest->link;
    const struct shape *shape = &link->hello.shape;
    if (!ingest->store->status.is_input_open)
        return 0;
    link_send(link, FRAME_READY, "", 0);
    transfer_in_start(&ingest->transfer, ingest->queue, link);
    stats_set_fact(ingest->stream->broker->setup.host->stats, FACT_device,
                   link_channel(link)->device);
    stream_info(ingest->stream,
                "sender %s attached at %s by %s, in batches of up to %s, window %" PRIu32,
                ingest->caller.text, format_mark(ingest->store->status.end).text,
                transfer_mode_names[hello_mode(&link->hello)], format_size(shape->batch_bytes).text,
                shape->window);
    warn_if_clock_is_behind(ingest->stream);
    move(ingest, INGEST_FLOWING);
    return 0;
}

static void pass_on_end(struct ingest *ingest)
{
    if (transfer_in_has_everything(&ingest->transfer))
        ingest->store->kind->finish_input(ingest->store, ingest->transfer.inlet.keeps_open,
                                          ingest->abort.by != ABORTED_BY_NOBODY ? &ingest->abort
                                                                                : NULL);
}

static int while_flowing(struct ingest *ingest, struct error *err)
{
    struct store *store = ingest->store;
    if (ingest->owes_gap && store->kind->has_saved(store, ingest->gap_change)) {
        link_send(ingest->link, FRAME_GAP, &ingest->gap, sizeof(ingest->gap));
        ingest->owes_gap = false;
    }
    if (transfer_in_may_begin(&ingest->transfer) && ingest->events->are_receivers_ready(ingest))
        transfer_in_begin(&ingest->transfer);
    pass_on_end(ingest);
    transfer_in_acknowledge(&ingest->transfer);
    return 0;
}

static void while_closing(struct ingest *ingest)
{
    struct store *store = ingest->store;
    const struct store_status *status = &store->status;
    pass_on_end(ingest);
    if (!store->kind->close_input(store, ingest->was_heard))
        return;
    bool has_ended = status->has_ended || (status->is_ending && store->failure.code == 0);
    if (!id_is_zero(status->id))
        stream_info(ingest->stream, "%s at %s; its sender was %s",
                    has_ended ? "ended" : "left open", format_mark(status->end).text,
                    ingest->caller.text);
    queue_drop_unsafe(ingest->queue);
    transfer_in_stop(&ingest->transfer);
    move(ingest, INGEST_IDLE);
}

static void tell_sender(struct ingest *ingest)
{
    const struct error *shortage = ingest->store->status.shortage;
    char news[ERROR_TEXT_BYTES];
    if (shortage != NULL && !ingest->told_shortage)
        stream_tell(ingest->stream, ingest->link,
                    text_format(news, sizeof(news), "%s, so the sender waits: %s",
                                error_is_of_descriptors(shortage->code)
                                    ? "it is out of file descriptors"
                                    : "its disk is full",
                                shortage->text));
    ingest->told_shortage = shortage != NULL;
    stream_tell_stall(ingest->stream, ingest->link, &ingest->told_stall);
}

/* The sender is told which message it was, so that it can check its own copy. */
static int check_input(struct ingest *ingest, struct error *err)
{
    const struct store_status *status = &ingest->store->status;
    if (status->mismatch == NULL || ingest->phase != INGEST_FLOWING)
        return ingest->store->kind->check_input(ingest->store, err);
    ingest->link->mismatch_position = status->mismatch_position;
    *err = *status->mismatch;
    return error_code(err);
}

void ingest_pump(struct ingest *ingest)
{
    static int (*const steps[])(struct ingest *, struct error *) = {
        [INGEST_IDLE] = while_idle,         [INGEST_COMPARING] = while_comparing,
        [INGEST_CLEARING] = while_clearing, [INGEST_OPENING] = while_opening,
        [INGEST_FLOWING] = while_flowing,
    };
    struct error err;
    if (ingest->phase == INGEST_CLOSING)
        while_closing(ingest);
    if (!link_is_open(ingest->link))
        return;
    tell_sender(ingest);
    if (check_input(ingest, &err) < 0 ||
        (ingest->phase != INGEST_CLOSING && steps[ingest->phase](ingest, &err) < 0))
        link_part(ingest->link, &err);
    /* A sender that a stop finds amid its batches first gets their acks, and may say goodbye. */
    if (ingest->stream->broker->is_stopping &&
        (ingest->phase != INGEST_FLOWING || !transfer_in_owes_ack(&ingest->transfer)))
        broker_dismiss(ingest->link);
}

int ingest_ask_to_finish(struct ingest *ingest, struct error *err)
{
    if (ingest_sender(ingest) == NULL || ingest->told_finish)
        return 0;
    if (!ingest->input.origin.keeps_open && !transfer_in_has_everything(&ingest->transfer))
        return error_set(err, -EBUSY,
                         "its sender will end it when its input does; to end it sooner, stop that "
                         "sender first");
    link_send(ingest->link, FRAME_FINISH, "", 0);
    ingest->told_finish = true;
    return 0;
}

uint64_t ingest_total_bytes(const struct ingest *ingest)
{
    const struct store_status *status = &ingest->store->status;
    const struct link *sender = ingest_sender(ingest);
    if (status->has_ended)
        return status->end.offset;
    if (sender == NULL || sender->hello.input_bytes > SIZE_UNKNOWN - status->origin.mark.offset)
        return SIZE_UNKNOWN;
    return status->origin.mark.offset + sender->hello.input_bytes;
}

enum stall ingest_stall_cause(const struct ingest *ingest)
{
    static const enum stall causes[] = {
        [INGEST_IDLE] = STALL_NO_SENDER,    [INGEST_COMPARING] = STALL_CHECKING,
        [INGEST_CLEARING] = STALL_RECEIVER, [INGEST_OPENING] = STALL_DISK,
        [INGEST_CLOSING] = STALL_DISK,
    };
    return ingest->phase == INGEST_FLOWING ? transfer_in_stall_cause(&ingest->transfer)
                                           : causes[ingest->phase];
}
