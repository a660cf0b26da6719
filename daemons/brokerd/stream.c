#include "brokerd/stream.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "base/units.h"
#include "brokerd/feed.h"
#include "brokerd/pinning.h"

static const struct state_def phases[] = {
    [STREAM_LOADING] = { "loading", TO(STREAM_WAITING) | TO(STREAM_SETTLED) },
    [STREAM_WAITING] = { "waiting", TO(STREAM_OPENING) },
    [STREAM_OPENING] = { "opening", TO(STREAM_FLOWING) | TO(STREAM_SETTLING) | TO(STREAM_WAITING) },
    [STREAM_FLOWING] = { "flowing", TO(STREAM_SETTLING) },
    [STREAM_SETTLING] = { "settling", TO(STREAM_SETTLED) },
    [STREAM_SETTLED] = { "settled", 0 },
};

static void move(struct stream *stream, enum stream_phase next)
{
    state_check_move(phases, stream->phase, next);
    stream->phase = next;
    stream_wake(stream);
}

int stream_charge(struct stream *stream, uint64_t bytes, const char *what, struct error *err)
{
    if (budget_take(stream->broker->setup.budget, bytes, what, err) < 0)
        return error_code(err);
    stream->charged_bytes += bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
    return 0;
}

void stream_refund(struct stream *stream, uint64_t bytes)
{
    budget_return(stream->broker->setup.budget, bytes);
    stream->charged_bytes -= bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
}

struct welcome stream_welcome(const struct stream *stream)
{
    const struct broker_conf *conf = &stream->broker->conf->broker;
    return (struct welcome){
        .forward_strategy = (uint8_t)conf->forward_strategy,
        .ack_timing = (uint8_t)conf->ack_timing,
        .persists = stream->persists,
        .checksums = stream->has_checksums,
    };
}

bool stream_has_ended(const struct stream *stream, struct mark *end)
{
    if (stream->persists) {
        *end = stream->log->durable;
        return stream->log->has_ended;
    }
    *end = stream->route.inlet.offered;
    return route_has_everything(&stream->route);
}

void stream_tell(const struct stream *stream, struct link *link, const struct error *news)
{
    char text[ERROR_TEXT_BYTES];
    link_notify(link, text_format(text, sizeof(text), "stream %s: the broker says: %s",
                                  stream->name, news->text));
}

void stream_fail(struct stream *stream, const struct error *why)
{
    if (stream->failure.code != 0)
        return;
    /* Whatever the cause, it is not the settings of a receiver that hears of it. */
    error_format(&stream->failure, -EIO, "%s", why->text);
    if (!stream->broker->door.is_shut)
        diag_error("stream %s: %s", stream->name, why->text);
    if (stream->sender != NULL)
        link_part(stream->sender, &stream->failure);
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        stream_tell(stream, feed->link, why);
    stream_wake(stream);
}

static void on_sender_closed(struct link *link, const struct error *why)
{
    struct stream *stream = link->owner;
    struct error err;
    link_explain(link, why, "the sender", &err);
    stream->sender = NULL;
    pinning_release(stream);
    counter_subtract(stream->counters, COUNTER_links, 1);
    if (stream->phase != STREAM_FLOWING) {
        diag_warning("stream %s: turned away a sender: %s", stream->name, err.text);
    } else if (why->code != 0 || !route_has_everything(&stream->route)) {
        counter_add(stream->counters, COUNTER_links_lost, 1);
        stream_fail(stream, &err);
    }
    stream_wake(stream);
}

static int on_sender_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct stream *stream = link->owner;
    if (frame->type != FRAME_SOURCE || !stream_passes_through(stream) ||
        stream->source[0] != '\0' || frame->bytes >= sizeof(stream->source))
        return frame_unexpected(frame, err);
    memcpy(stream->source, frame->body, frame->bytes);
    stream_wake(stream);
    return 0;
}

int stream_add_sender(struct stream *stream, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_sender_frame,
                                               .on_closed = on_sender_closed };
    if (stream_passes_through(stream) && link->hello.transfer_mode == MODE_RPC_INLINE)
        return error_set(err, -ECONFLICT,
                         "the sender's transfer_mode is rpc_inline, but the broker's "
                         "forward_strategy is passthrough; use rdma_registered or rdma_direct");
    if (stream->sender != NULL ||
        (stream->phase > STREAM_WAITING && stream->phase < STREAM_SETTLED))
        return error_set(err, -EBUSY, "it already has a sender; choose another pipeline.stream");
    stream->sender = link;
    link_adopt(link, &events, stream);
    link_keep_waiting(link);
    counter_add(stream->counters, COUNTER_links, 1);
    return 0;
}

static int prepare_log(struct stream *stream, struct log_setup *setup, struct folder *folder,
                       struct error *err)
{
    const struct broker *broker = stream->broker;
    *setup = (struct log_setup){
        .core = broker->core,
        .wake = &stream->pump,
        .counters = stream->counters,
        .shape = stream->shape,
        .segment_bytes = broker->conf->broker.segment_size,
        .writes_max = broker->conf->broker.concurrent_writes,
    };
    return folder_init(folder, broker->setup.disk, broker->conf->broker.log_dir, stream->name, err);
}

static void drop_log(struct stream *stream)
{
    if (stream->log != NULL)
        log_destroy(stream->log);
    stream->log = NULL;
}

static void while_loading(struct stream *stream)
{
    const struct log *log = stream->log;
    if (log != NULL && log->state != LOG_CLOSED)
        return;
    if (log == NULL || log->error.code == -ENOENT) {
        drop_log(stream);
        move(stream, STREAM_WAITING);
        return;
    }
    stream->id = log->identity.id;
    stream->shape = log->identity.shape;
    stream->total_bytes = log->durable.offset;
    stream->has_checksums = true;
    if (log->error.code != 0)
        stream_fail(stream, &log->error);
    else if (!log->has_ended)
        error_format(&stream->failure, -EIO, "its sender left before the end");
    move(stream, STREAM_SETTLED);
}

static int take_sender(struct stream *stream, struct error *err)
{
    const struct conf *conf = stream->broker->conf;
    const struct hello *hello = &stream->sender->hello;
    struct log_setup setup;
    struct folder folder;
    stream->shape = hello->shape;
    stream->total_bytes = hello->input_bytes;
    stream->has_checksums = stream->persists || hello->verifies || conf->pipeline.verify_checksums;
    if (route_open(&stream->route, stream, err) < 0 || pinning_update(stream, 0, err) < 0)
        return error_code(err);
    if (!stream->persists)
        return 0;
    if (prepare_log(stream, &setup, &folder, err) < 0 ||
        stream_charge(stream, log_cost(&stream->shape, setup.writes_max), "the log", err) < 0)
        return error_code(err);
    stream->log = log_create(&setup, &folder);
    return 0;
}

/* Receivers that are waiting stay, since another sender may fare better. */
static void refuse_sender(struct stream *stream, const struct error *why)
{
    if (stream->sender != NULL)
        link_part(stream->sender, why);
    drop_log(stream);
    route_close(&stream->route);
    stream_refund(stream, stream->charged_bytes);
}

static bool sender_is_waiting(const struct stream *stream)
{
    return stream->sender != NULL && stream->sender->state == LINK_DECIDING;
}

static void while_waiting(struct stream *stream)
{
    struct error err;
    if (!sender_is_waiting(stream))
        return;
    if (take_sender(stream, &err) < 0)
        refuse_sender(stream, &err);
    else
        move(stream, STREAM_OPENING);
}

static void welcome_sender(struct stream *stream)
{
    struct link *link = stream->sender;
    link_welcome(link, stream_welcome(stream));
    route_attach(&stream->route, link);
    stats_set_fact(stream->broker->setup.host->stats, FACT_device, link_channel(link)->device);
    diag_info("stream %s: sender %s attached by %s, in batches of %" PRIu32
              " x %s, window %" PRIu32,
              stream->name, address_format(&link->peer).text,
              transfer_mode_names[link->hello.transfer_mode], stream->shape.batch_messages,
              format_size(stream->shape.message_bytes).text, stream->shape.window);
}

static void while_opening(struct stream *stream)
{
    const struct log *log = stream->log;
    struct error err;
    if (log != NULL && log->state == LOG_CLOSED) {
        err = log->error;
        refuse_sender(stream, &err);
        move(stream, STREAM_WAITING);
        return;
    }
    if (log != NULL && (log->state != LOG_OPEN || log->error.code != 0))
        return;
    if (log != NULL)
        stream->id = log->identity.id;
    else
        core_random(stream->broker->core, &stream->id, sizeof(stream->id));
    if (sender_is_waiting(stream)) {
        welcome_sender(stream);
        move(stream, STREAM_FLOWING);
    } else if (stream->sender == NULL) {
        error_format(&err, -EPIPE, "the sender left before it began");
        stream_fail(stream, &err);
        move(stream, STREAM_SETTLING);
    }
}

static void while_flowing(struct stream *stream)
{
    if (stream->persists && stream->log->error.code != 0)
        stream_fail(stream, &stream->log->error);
    if (stream->persists && route_has_everything(&stream->route))
        log_close(stream->log, true);
    if (stream->sender == NULL)
        move(stream, STREAM_SETTLING);
}

/* Whatever else went wrong first, this is said: the sender may have dropped its copy. */
static void report_log_failure(struct stream *stream)
{
    const struct log *log = stream->log;
    stream_fail(stream, &log->error);
    if (stream->broker->door.is_shut)
        stream->broker->exit_status = EXIT_FAILURE;
    if (log->appended.position > log->durable.position)
        diag_error(
            "stream %s: positions %" PRIu64 " to %" PRIu64 " were received but are not durable: %s",
            stream->name, log->durable.position, log->appended.position - 1, log->error.text);
    else
        diag_error("stream %s: its log has failed: %s", stream->name, log->error.text);
}

/* What was received is still made durable: under ack_on_receive, no other copy may be left. */
static void while_settling(struct stream *stream)
{
    struct mark end;
    if (stream->persists) {
        log_close(stream->log, route_has_everything(&stream->route));
        if (stream->log->state != LOG_CLOSED)
            return;
        if (stream->log->error.code != 0)
            report_log_failure(stream);
    }
    bool has_ended = stream_has_ended(stream, &end);
    if (has_ended || stream->persists)
        diag_info("stream %s: %s at position %" PRIu64 " (byte %" PRIu64 ")", stream->name,
                  has_ended ? "ended" : "left open", end.position, end.offset);
    route_settle(&stream->route);
    move(stream, STREAM_SETTLED);
}

static void while_settled(struct stream *stream)
{
    struct error err;
    if (!sender_is_waiting(stream))
        return;
    if (stream->persists)
        error_format(&err, -EEXIST,
                     "%s already holds that stream; choose another pipeline.stream, or "
                     "move that folder away",
                     stream->log->folder.path);
    else
        error_format(&err, -EBUSY, "its last receivers are still leaving; try again");
    link_part(stream->sender, &err);
}

static void destroy(struct stream *stream)
{
    stall_watch_stop(&stream->stall);
    route_close(&stream->route);
    drop_log(stream);
    stream_refund(stream, stream->charged_bytes);
    budget_return(stream->broker->setup.locked, stream->pinned_bytes);
    stats_close_stream(stream->counters);
    task_cancel(&stream->pump);
    list_remove(&stream->node);
    task_defer(stream->broker->core, &stream->broker->check_done);
    free(stream);
}

static void pump(struct task *task)
{
    static void (*const steps[])(struct stream * stream) = {
        [STREAM_LOADING] = while_loading,   [STREAM_WAITING] = while_waiting,
        [STREAM_OPENING] = while_opening,   [STREAM_FLOWING] = while_flowing,
        [STREAM_SETTLING] = while_settling, [STREAM_SETTLED] = while_settled,
    };
    struct stream *stream = OWNER_OF(task, struct stream, pump);
    /* Receivers see each batch's new state before the route may retire it. */
    route_follow_log(&stream->route);
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        feed_pump(feed);
    route_retire(&stream->route);
    if (stream->phase == STREAM_FLOWING)
        route_answer_sender(&stream->route);
    steps[stream->phase](stream);
    if ((stream->phase == STREAM_WAITING || stream->phase == STREAM_SETTLED) &&
        stream->sender == NULL && list_is_empty(&stream->feeds))
        destroy(stream);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    struct stream *stream = OWNER_OF(watch, struct stream, stall);
    stream_wake(stream); /* to pass the cause on to the sender */
    if (stream->phase == STREAM_FLOWING)
        return route_stall_cause(&stream->route);
    if (stream->phase == STREAM_WAITING)
        return STALL_NO_SENDER;
    return stream->phase == STREAM_SETTLED ? STALL_RECEIVER : STALL_DISK;
}

int stream_create(struct stream **out, struct broker *broker, const char *name, struct error *err)
{
    struct counters *counters = stats_open_stream(broker->setup.host->stats, name);
    if (counters == NULL)
        return error_set(err, -EMFILE, "the broker already serves %d streams", STATS_STREAMS_MAX);
    struct stream *stream = allocate(1, sizeof(*stream));
    stream->broker = broker;
    text_format(stream->name, sizeof(stream->name), "%s", name);
    stream->counters = counters;
    stream->strategy = strategy_of(broker->conf->broker.forward_strategy);
    stream->persists = conf_persists(&broker->conf->broker);
    stream->stall = (struct stall_watch){
        .core = broker->core, .counters = counters, .stream = stream->name, .cause = stall_cause
    };
    stall_watch_start(&stream->stall);
    task_init(&stream->pump, pump);
    list_init(&stream->feeds);
    list_append(&broker->streams, &stream->node);

    struct log_setup setup;
    struct folder folder;
    if (stream->persists && prepare_log(stream, &setup, &folder, err) < 0) {
        destroy(stream);
        return error_code(err);
    }
    stream->log = stream->persists ? log_load(&setup, &folder) : NULL;
    *out = stream;
    return 0;
}
