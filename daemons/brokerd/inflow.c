#include "brokerd/inflow.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/diag.h"
#include "base/state.h"
#include "base/units.h"
#include "brokerd/feed.h"
#include "brokerd/pinning.h"
#include "brokerd/trouble.h"

static const struct state_def phases[] = {
    [INFLOW_IDLE] = { "idle", TO(INFLOW_PLACED) },
    [INFLOW_PLACED] = { "placed", TO(INFLOW_CLEARING) | TO(INFLOW_IDLE) },
    [INFLOW_CLEARING] = { "clearing", TO(INFLOW_OPENING) | TO(INFLOW_IDLE) },
    [INFLOW_OPENING] = { "opening", TO(INFLOW_FLOWING) | TO(INFLOW_SETTLING) },
    [INFLOW_FLOWING] = { "flowing", TO(INFLOW_SETTLING) },
    [INFLOW_SETTLING] = { "settling", TO(INFLOW_IDLE) },
};

static void move(struct stream *stream, enum inflow_phase next)
{
    state_check_move(phases, stream->inflow.phase, next);
    stream->inflow.phase = next;
    stream_wake(stream);
}

static void on_lost(struct stream *stream, const struct link *link, const struct error *why)
{
    struct error loss;
    link_explain(link, why, "the sender", &loss);
    if (link->ending == ENDING_BY_US)
        error_format_prefix(&loss, "sent the sender away");
    if (!broker_is_stopping(stream->broker) && waiters_note(&stream->broker->waiters, link))
        diag_warning("stream %s: %s", stream->name, loss.text);
    if (stream->inflow.phase != INFLOW_FLOWING)
        return;
    counter_add(stream->counters, COUNTER_links_lost, 1);
    if (stream->log == NULL)
        unlogged_on_lost(stream, link, &loss);
    LIST_EACH(feed, &stream->feeds, struct feed, node) {
        if (link->ending != ENDING_BY_US)
            stream_tell(stream, feed->link, loss.text);
        /* A broken stream goes with its last peer, so a rejoin would find nothing. */
        if (feed->plan.source == SOURCE_SENDER && !stream->is_broken)
            feed_ask_to_rejoin(feed, "the sender that it pulled from has gone");
    }
}

static void on_closed(struct link *link, const struct error *why)
{
    struct stream *stream = link->owner;
    struct inflow *inflow = &stream->inflow;
    bool is_flowing = inflow->phase == INFLOW_FLOWING;
    bool left_well = why->code == 0 && (!is_flowing || stream->route.inlet.ack.end_confirmed);
    inflow->link = NULL;
    pinning_release(stream);
    counter_subtract(stream->counters, COUNTER_links, 1);
    if (!left_well)
        on_lost(stream, link, why);
    if (is_flowing || inflow->phase == INFLOW_OPENING) {
        inflow->left_well = left_well;
        move(stream, INFLOW_SETTLING);
    } else if (inflow->phase == INFLOW_PLACED || inflow->phase == INFLOW_CLEARING) {
        move(stream, INFLOW_IDLE);
    }
    stream_wake(stream);
}

/* A stream that its sender aborted is still open to that input. */
static bool is_closed(const struct standing *standing)
{
    return standing->has_ended &&
           (standing->abort == NULL || standing->abort->by != ABORTED_BY_SENDER);
}

static bool leaves_gap(const struct origin *last, const struct begin *begin)
{
    if (begin->succession != SUCCESSION_PLAIN)
        return begin->succession == SUCCESSION_GAP;
    return last->state == INPUT_UNFINISHED && begin->origin.mark.position > last->mark.position;
}

static int on_begin(struct stream *stream, const struct frame *frame, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    const struct standing standing = stream_standing(stream);
    struct begin begin;
    const struct origin *origin = &begin.origin;
    if (inflow->phase != INFLOW_PLACED || is_closed(&standing) ||
        !frame_read_grown(frame, &begin, sizeof(*origin), sizeof(begin)) ||
        origin->framing >= FRAMING_COUNT || origin->state != INPUT_UNFINISHED ||
        origin->mark.position > standing.end.position || begin.succession >= SUCCESSION_COUNT ||
        (standing.has_ended && !mark_equal(origin->mark, standing.origin.mark)))
        return frame_unexpected(frame, err);
    if (framing_check(&standing.origin, standing.end, origin->framing, err) < 0)
        return error_code(err);
    const struct content input = { origin->framing, begin.has_mode != 0,
                                   begin.mode & CONTENT_MODE_BITS };
    inflow->origin = *origin;
    inflow->content = standing.end.position > 0 ? content_add(standing.content, input) : input;
    inflow->follows_gap = leaves_gap(&standing.origin, &begin);
    inflow->abort.by = ABORTED_BY_NOBODY;
    inflow->owes_gap = false;
    move(stream, INFLOW_CLEARING);
    return 0;
}

/* The sender waits for all before the gap to be confirmed, and then for the answer. */
static int on_gap(struct stream *stream, const struct frame *frame, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    const struct mark end = stream_standing(stream).end;
    if (inflow->phase != INFLOW_FLOWING || stream->route.inlet.end_offered ||
        !frame_read(frame, &inflow->gap, sizeof(inflow->gap)) ||
        inflow->gap.position != end.position)
        return frame_unexpected(frame, err);
    inflow->gap_change = stream_add_gap(stream, end);
    inflow->owes_gap = true;
    return 0;
}

static int on_abort(struct stream *stream, const struct frame *frame, struct error *err)
{
    struct abort_reason reason;
    if (stream->inflow.phase != INFLOW_FLOWING || stream->route.inlet.end_offered ||
        !frame_read_abort(frame, &reason) || reason.by != ABORTED_BY_SENDER)
        return frame_unexpected(frame, err);
    stream->inflow.abort = stream->unlogged.abort = reason;
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct stream *stream = link->owner;
    struct inflow *inflow = &stream->inflow;
    if (frame->type == FRAME_BEGIN)
        return on_begin(stream, frame, err);
    if (frame->type == FRAME_GAP)
        return on_gap(stream, frame, err);
    if (frame->type == FRAME_ABORT)
        return on_abort(stream, frame, err);
    if (frame->type != FRAME_DIRECT || inflow->phase != INFLOW_FLOWING ||
        !stream_passes_through(stream) || inflow->source[0] != '\0' ||
        frame->bytes >= sizeof(inflow->source))
        return frame_unexpected(frame, err);
    memcpy(inflow->source, frame->body, frame->bytes);
    stream_wake(stream);
    return 0;
}

int inflow_attach(struct stream *stream, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    struct inflow *inflow = &stream->inflow;
    struct welcome welcome = stream_welcome(stream);
    if (stream_passes_through(stream) && link->hello.transfer_mode == MODE_RPC_INLINE)
        return error_set(err, -ERROR_CONFLICT,
                         "the sender's transfer_mode is rpc_inline, but the broker's "
                         "forward_strategy is passthrough; use rdma_registered or rdma_direct");
    inflow->link = link;
    inflow->told_stall = STALL_NONE;
    inflow->needs_room = inflow->told_shortage = inflow->told_finish = false;
    welcome.checksums |= link->hello.verifies;
    if (stream->log != NULL)
        log_start_segment_check(stream->log);
    link_adopt(link, &events, stream);
    link_welcome(link, welcome);
    counter_add(stream->counters, COUNTER_links, 1);
    return 0;
}

/* A sender that has had nothing released may begin a stream that is not there, or is no longer. */
static int check_identity(const struct standing *standing, const struct hello *hello,
                          struct error *err)
{
    if (id_is_zero(hello->stream_id) || id_equal(hello->stream_id, standing->id) ||
        (id_is_zero(standing->id) && hello->mark.position == 0))
        return 0;
    return error_set(err, -ESTALE,
                     "the stream that this sender had sent up to %s is gone; it was deleted, or "
                     "the broker has another broker.log_dir",
                     format_mark(hello->mark).text);
}

static int while_idle(struct stream *stream, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    const struct hello *hello = &inflow->link->hello;
    const struct log *log = stream->log;
    if (log != NULL &&
        (log_is_checking_segments(log) || (log->superblock.has_ended != 0) != log->has_ended))
        return 0;
    if (log == NULL && unlogged_take_sender(stream, hello, err) < 0)
        return error_code(err);
    const struct standing standing = stream_standing(stream);
    if (check_identity(&standing, hello, err) < 0 ||
        (standing.abort != NULL &&
         link_require(inflow->link, FEATURE_ABORT, "this sender", err) < 0))
        return error_code(err);
    if (standing.abort != NULL)
        link_send(inflow->link, FRAME_ABORT, standing.abort, sizeof(*standing.abort));
    inflow->id = !id_is_zero(standing.id) ? standing.id : hello->stream_id;
    if (id_is_zero(inflow->id))
        core_random(stream->broker->core, &inflow->id, sizeof(inflow->id));
    const struct resume_point point = {
        .stream = inflow->id,
        .end = standing.end,
        .origin = standing.origin,
        .damage = standing.damage,
        .has_ended = is_closed(&standing),
        .has_expired = log != NULL && standing.first.position > standing.origin.mark.position,
    };
    inflow->told_damage = standing.damage;
    link_send(inflow->link, FRAME_RESUME, &point, sizeof(point));
    move(stream, INFLOW_PLACED);
    return 0;
}

static int while_placed(struct stream *stream, struct error *err)
{
    return 0;
}

/* A sender like the last takes over its route, and the receivers never notice. */
static bool fits_present_plans(const struct stream *stream, struct shape shape)
{
    const struct standing standing = stream_standing(stream);
    return !stream_passes_through(stream) && !standing.has_ended &&
           shape_equal(shape_cover(standing.shape, shape), standing.shape) &&
           content_equal(standing.content, stream->inflow.content) &&
           (!route_is_open(&stream->route) || shape_equal(stream->route.shape, shape));
}

static int open_log(struct stream *stream, const struct shape *shape, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    uint64_t bytes = log_cost(shape, stream->broker->conf->broker.concurrent_writes);
    if (stream_charge(stream, bytes, "the log", err) < 0)
        return error_code(err);
    const struct log_input input = { inflow->id, *shape, inflow->origin, inflow->content,
                                     inflow->follows_gap };
    if (log_open(stream->log, &input, err) < 0) {
        stream_refund(stream, bytes);
        return error_code(err);
    }
    inflow->log_bytes = bytes;
    return 0;
}

static int while_clearing(struct stream *stream, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    const struct shape *shape = &inflow->link->hello.shape;
    if (inflow->needs_room && !trouble_make_room(stream))
        return 0;
    if (!fits_present_plans(stream, *shape)) {
        bool is_clear = true;
        LIST_EACH(feed, &stream->feeds, struct feed, node) {
            feed_ask_to_rejoin(feed, "the stream has a new sender");
            is_clear &= !feed_is_planned(feed);
        }
        if (!is_clear)
            return 0;
        route_close(&stream->route);
    }
    bool is_new = !route_is_open(&stream->route);
    if ((is_new && route_open(&stream->route, stream, *shape, err) < 0) ||
        pinning_update(stream, 0, err) < 0 ||
        (stream->log != NULL && open_log(stream, shape, err) < 0)) {
        if (is_new)
            route_close(&stream->route);
        inflow->needs_room = trouble_judge_sender(stream, err) == -ERROR_SHORTAGE &&
                             stream->is_over_budget && stream->feed_count > 0;
        stream_wake(stream);
        return inflow->needs_room ? 0 : error_code(err);
    }
    if (stream->log == NULL)
        unlogged_begin(stream);
    if (inflow->follows_gap && id_is_zero(inflow->link->hello.stream_id))
        diag_warning("stream %s: its new sender follows a gap at %s", stream->name,
                     format_mark(inflow->origin.mark).text);
    inflow->finish = 0;
    memset(inflow->source, 0, sizeof(inflow->source));
    move(stream, INFLOW_OPENING);
    return 0;
}

static int while_opening(struct stream *stream, struct error *err)
{
    struct link *link = stream->inflow.link;
    const struct shape *shape = &link->hello.shape;
    if (stream->log != NULL && stream->log->state != LOG_OPEN)
        return 0;
    link_send(link, FRAME_READY, "", 0);
    route_attach(&stream->route, link);
    stats_set_fact(stream->broker->setup.host->stats, FACT_device, link_channel(link)->device);
    diag_info("stream %s: sender %s attached at %s by %s, in batches of up to %s, window %" PRIu32,
              stream->name, address_format(&link->peer).text,
              format_mark(stream->route.inlet.offered).text,
              transfer_mode_names[link->hello.transfer_mode], format_size(shape->batch_bytes).text,
              shape->window);
    move(stream, INFLOW_FLOWING);
    return 0;
}

static void record_end_of_input(struct stream *stream)
{
    struct log *log = stream->log;
    struct inflow *inflow = &stream->inflow;
    if (log == NULL || inflow->finish != 0 || !route_has_everything(&stream->route))
        return;
    log_close(log);
    if (log->durable.position != log->appended.position)
        return;
    if (inflow->abort.by != ABORTED_BY_NOBODY)
        inflow->finish = stream_end(stream, &inflow->abort);
    else
        inflow->finish = stream->route.inlet.keeps_open ? log_finish_input(log, INPUT_UNHEARD)
                                                        : stream_end(stream, NULL);
}

/* A sender learns of damage when it is placed, so it is placed again before it hears of success. */
static int check_damage(const struct stream *stream, struct error *err)
{
    const struct inflow *inflow = &stream->inflow;
    if (inflow->finish == 0 || !log_has_saved(stream->log, inflow->finish) ||
        log_damage(stream->log).end <=
            max_u64(inflow->told_damage.end, inflow->origin.mark.position))
        return 0;
    return error_set(err, -ERROR_REJOIN, "the log has lost some of this input");
}

static int while_flowing(struct stream *stream, struct error *err)
{
    struct inflow *inflow = &stream->inflow;
    if (inflow->owes_gap && stream_has_saved(stream, inflow->gap_change)) {
        link_send(inflow->link, FRAME_GAP, &inflow->gap, sizeof(inflow->gap));
        inflow->owes_gap = false;
    }
    record_end_of_input(stream);
    if (check_damage(stream, err) < 0)
        return error_code(err);
    route_answer_sender(&stream->route);
    return 0;
}

/* Whatever else went wrong first, this is said: the sender may have dropped its copy. */
static void report_undurable(struct stream *stream)
{
    const struct log *log = stream->log;
    const struct broker_conf *conf = &stream->broker->conf->broker;
    bool was_released = conf->ack_timing == ACK_ON_RECEIVE && !stream_passes_through(stream);
    diag_print(was_released ? DIAG_ERROR : DIAG_WARNING,
               "stream %s: %s were received but are not durable: %s", stream->name,
               format_span(log->durable, log->appended).text, log->error.text);
    if (was_released && broker_is_stopping(stream->broker))
        stream->broker->exit_status = EXIT_FAILURE;
}

/* What was received is still made durable: under ack_on_receive, no other copy may be left. */
static void while_settling(struct stream *stream)
{
    struct inflow *inflow = &stream->inflow;
    struct log *log = stream->log;
    if (log == NULL) {
        unlogged_settle(stream, inflow->left_well);
    } else {
        record_end_of_input(stream);
        log_close(log);
        if (log->state != LOG_CLOSED)
            return;
        if (log->appended.position > log->durable.position)
            report_undurable(stream);
        if (inflow->left_well && log->superblock.origin.state == INPUT_UNHEARD)
            log_finish_input(log, INPUT_FINISHED);
        stream_refund(stream, inflow->log_bytes);
    }
    const struct standing standing = stream_standing(stream);
    if (!id_is_zero(standing.id))
        diag_info("stream %s: %s at %s", stream->name,
                  standing.has_ended ||
                          (log != NULL && log->superblock.has_ended && log->error.code == 0)
                      ? "ended"
                      : "left open",
                  format_mark(standing.end).text);
    route_settle(&stream->route);
    move(stream, INFLOW_IDLE);
}

static void tell_sender(struct stream *stream)
{
    struct inflow *inflow = &stream->inflow;
    const struct error *shortage = stream->log != NULL ? log_shortage(stream->log) : NULL;
    char news[ERROR_TEXT_BYTES];
    if (shortage != NULL && !inflow->told_shortage)
        stream_tell(stream, inflow->link,
                    text_format(news, sizeof(news), "its disk is full, so the sender waits: %s",
                                shortage->text));
    inflow->told_shortage = shortage != NULL;
    stream_tell_stall(stream, inflow->link, &inflow->told_stall);
}

/* A sender that a stop finds amid its batches first gets their acks, and may say goodbye. */
static bool has_batches_in_flight(const struct stream *stream)
{
    const struct inlet *inlet = &stream->route.inlet;
    return stream->inflow.phase == INFLOW_FLOWING && stream->log != NULL &&
           (inlet->arriving != NULL || inlet->ack.confirmed.position < inlet->offered.position ||
            stream->inflow.finish != 0);
}

static int check_stream(const struct stream *stream, struct error *err)
{
    if (stream->failure.code != 0)
        *err = stream->failure;
    else if (stream->log != NULL && stream->log->error.code != 0)
        *err = stream->log->error;
    else
        return 0;
    return trouble_judge_disk(err);
}

void inflow_pump(struct stream *stream)
{
    static int (*const steps[])(struct stream * stream, struct error * err) = {
        [INFLOW_IDLE] = while_idle,         [INFLOW_PLACED] = while_placed,
        [INFLOW_CLEARING] = while_clearing, [INFLOW_OPENING] = while_opening,
        [INFLOW_FLOWING] = while_flowing,
    };
    struct inflow *inflow = &stream->inflow;
    struct error err;
    if (inflow->phase == INFLOW_SETTLING)
        while_settling(stream);
    if (!link_is_open(inflow->link))
        return;
    tell_sender(stream);
    if (check_stream(stream, &err) < 0 ||
        (inflow->phase != INFLOW_SETTLING && steps[inflow->phase](stream, &err) < 0))
        link_part(inflow->link, &err);
    if (broker_is_stopping(stream->broker) && !has_batches_in_flight(stream))
        broker_dismiss(inflow->link);
}

enum stall inflow_stall_cause(const struct stream *stream)
{
    static const enum stall causes[] = {
        [INFLOW_IDLE] = STALL_NO_SENDER,    [INFLOW_PLACED] = STALL_CHECKING,
        [INFLOW_CLEARING] = STALL_RECEIVER, [INFLOW_OPENING] = STALL_DISK,
        [INFLOW_SETTLING] = STALL_DISK,
    };
    enum inflow_phase phase = stream->inflow.phase;
    return phase == INFLOW_FLOWING ? route_stall_cause(&stream->route) : causes[phase];
}
