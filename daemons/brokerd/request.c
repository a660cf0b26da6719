#include "brokerd/request.h"

#include <stdlib.h>

#include "base/diag.h"
#include "brokerd/feed.h"
#include "daemon/allocate.h"
#include "hop/requests.h"

#define REQUESTS_MAX 256
/* Longer than a sender rests between two attempts to connect. */
#define RETURN_NS SECOND

/* What a step returns, beside an error. */
enum {
    REQUEST_WAITS,
    REQUEST_IS_DONE,
};

struct operator_request {
    struct list node;
    struct broker *broker;
    struct stream *stream; /* NULL for a listing */
    struct task *wake;
    struct link *link; /* NULL once it has closed */
    struct flow flow;
    bool has_begun;
    uint64_t change;
    struct timer timer;
    uint64_t began_ns;
    struct abort_reason abort; /* once the operator has sent it */

    /* The helper owns these while it lists the log folder. */
    struct job job;
    bool is_listing;
    int listing_status;
    uint8_t *answer; /* frames */
    size_t answer_bytes;
    size_t sent_bytes;
};

static void answer(struct operator_request *request, enum frame_type type, const void *body,
                   size_t bytes)
{
    size_t total = request->answer_bytes + sizeof(struct frame_header) + bytes;
    request->answer = reallocate(request->answer, align_up(total, 64 * KIB), 1);
    struct frame_writer writer = { request->answer + request->answer_bytes,
                                   request->answer + total };
    frame_put(&writer, type, body, bytes);
    request->answer_bytes = total;
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    struct operator_request *request = OWNER_OF(flow, struct operator_request, flow);
    while (request->link->state == LINK_PARTING && !request->is_listing &&
           request->sent_bytes < request->answer_bytes) {
        struct frame_header header;
        const uint8_t *frame = request->answer + request->sent_bytes;
        memcpy(&header, frame, sizeof(header));
        if (!frame_put(writer, header.type, frame + sizeof(header), header.bytes))
            return;
        request->sent_bytes += sizeof(header) + header.bytes;
    }
}

static void answer_name(const char *name, void *request)
{
    struct error ignored;
    if (name_check(name, &ignored) == 0)
        answer(request, FRAME_NAME, name, strlen(name));
}

/* Streams of every core are named, and some twice. */
static void list_streams(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    const struct broker *broker = request->broker;
    struct disk *disk = broker->setup.disk;
    stats_each_open_stream(broker->setup.host->stats, answer_name, request);
    if (conf_persists(&broker->conf->broker))
        request->listing_status =
            disk->ops->list(disk, broker->conf->broker.log_dir, answer_name, request);
}

static void on_listed(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    request->is_listing = false;
    task_defer(request->broker->core, request->wake);
}

static int list_step(struct operator_request *request, struct error *err)
{
    if (!request->has_begun) {
        request->has_begun = request->is_listing = true;
        request->job = (struct job){ .work = list_streams, .done = on_listed };
        core_offload(request->broker->core, &request->job);
    }
    if (request->is_listing)
        return REQUEST_WAITS;
    if (request->listing_status == 0)
        return REQUEST_IS_DONE;
    return error_system(err, request->listing_status, "cannot list %s",
                        request->broker->conf->broker.log_dir);
}

static const struct cursor *find_cursor(const struct stream *stream, const char *name)
{
    return stream->log == NULL ? NULL : superblock_find_cursor(&stream->log->superblock, name);
}

static void answer_receiver(struct operator_request *request, const char *name)
{
    const struct cursor *cursor = find_cursor(request->stream, name);
    const struct feed *feed = feed_find(request->stream, name);
    struct receiver_status status = { .is_attached = feed != NULL, .has_cursor = cursor != NULL };
    text_format(status.name, sizeof(status.name), "%s", name);
    status.holds_retention = cursor != NULL && log_is_held_by(request->stream->log, cursor);
    if (cursor != NULL)
        status.confirmed = cursor->mark;
    else if (feed != NULL)
        status.confirmed = feed->outlet.ack.confirmed;
    answer(request, FRAME_RECEIVER, &status, sizeof(status));
}

static int stat_step(struct operator_request *request, struct error *err)
{
    const struct stream *stream = request->stream;
    const struct log *log = stream->log;
    const struct standing standing = stream_standing(stream);
    const struct stream_status status = {
        .id = standing.id,
        .first = standing.first,
        .end = standing.end,
        .damage = standing.damage,
        .segment_count = log != NULL ? log->segment_count : 0,
        .stored_bytes = log != NULL ? log->stored_bytes : 0,
        .persists = log != NULL,
        .has_ended = standing.has_ended,
        .has_sender = stream->inflow.link != NULL,
        .stall = (uint8_t)counter_get(stream->counters, COUNTER_stall),
    };
    if ((standing.abort != NULL &&
         link_require(request->link, FEATURE_ABORT, "this weir", err) < 0) ||
        (standing.gaps->count > 0 &&
         link_require(request->link, FEATURE_GAPS, "this weir", err) < 0))
        return error_code(err);
    answer(request, FRAME_STATUS, &status, sizeof(status));
    if (standing.abort != NULL)
        answer(request, FRAME_ABORT, standing.abort, sizeof(*standing.abort));
    for (uint64_t i = 0; i < standing.gaps->count; i++)
        answer(request, FRAME_GAP, &standing.gaps->items[i], sizeof(struct gap));
    for (uint32_t i = 0; log != NULL && i < log->superblock.cursor_count; i++)
        answer_receiver(request, log->superblock.cursors[i].name);
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (feed->link != NULL && find_cursor(stream, feed->name) == NULL)
            answer_receiver(request, feed->name);
    return REQUEST_IS_DONE;
}

static int check_exists(const struct stream *stream, struct error *err)
{
    if (!id_is_zero(stream_standing(stream).id))
        return 0;
    return error_set(err, -ENOENT, "there is no such stream; \"weir stream list\" shows them");
}

static int check_writable(const struct stream *stream, struct error *err)
{
    *err = stream->failure;
    return err->code;
}

/*
 * Records a gap after an input that was cut short. It first gives that sender time to return, since
 * one that is only reconnecting may hold much that exists nowhere else.
 */
static int give_up_input(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    struct core *core = request->broker->core;
    if (stream_standing(stream).origin.state != INPUT_UNFINISHED)
        return REQUEST_IS_DONE;
    if (request->has_begun || (stream->log == NULL && stream->unlogged.is_interrupted))
        return error_set(err, -EBUSY,
                         "its sender has left before its input was over, so the stream stays open; "
                         "start that sender again, or ask once more to end it as it is");
    if (core_now(core) < request->began_ns + RETURN_NS) {
        timer_set(core, &request->timer, request->began_ns + RETURN_NS);
        return REQUEST_WAITS;
    }
    stream_add_gap(stream, stream_standing(stream).end);
    stream_tell(stream, request->link,
                "its last input was cut short, so it has a gap there, and receivers will fail");
    return REQUEST_IS_DONE;
}

static int check_not_aborted(const struct stream *stream, struct error *err)
{
    const struct abort_reason *reason = stream_standing(stream).abort;
    if (reason == NULL)
        return 0;
    return error_set(err, -ERROR_REFUSED, "%s has aborted it: %s; delete it, and send it anew",
                     abort_reason_author(reason), reason->text);
}

/* A sender that keeps the stream open is asked to end it, so that what it holds goes in first. */
static int end_step(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    struct inflow *inflow = &stream->inflow;
    if (stream_standing(stream).has_ended)
        return check_not_aborted(stream, err) < 0 ? error_code(err) : stat_step(request, err);
    if (check_writable(stream, err) < 0 || (inflow->link == NULL && check_exists(stream, err) < 0))
        return error_code(err);
    if (stream_sender(stream) != NULL && !inflow->told_finish) {
        if (!inflow->origin.keeps_open && !route_has_everything(&stream->route))
            return error_set(err, -EBUSY,
                             "its sender will end it when its input does; to end it sooner, stop "
                             "that sender first");
        link_send(inflow->link, FRAME_FINISH, "", 0);
        inflow->told_finish = true;
    }
    request->has_begun |= stream_sender(stream) != NULL;
    if (inflow->link != NULL || inflow->phase != INFLOW_IDLE)
        return REQUEST_WAITS;
    if (stream->log != NULL && stream->log->superblock.has_ended)
        return REQUEST_WAITS;
    int status = give_up_input(request, err);
    if (status != REQUEST_IS_DONE)
        return status;
    diag_info("stream %s: an operator has ended it at %s", stream->name,
              format_mark(stream_standing(stream).end).text);
    stream_end(stream, NULL);
    return REQUEST_WAITS;
}

/* A sender is sent away. Without a log that fails the stream, and its receivers with it. */
static int abort_step(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    struct inflow *inflow = &stream->inflow;
    if (check_writable(stream, err) < 0 || check_exists(stream, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return stream_has_saved(stream, request->change) ? stat_step(request, err) : REQUEST_WAITS;
    if (request->abort.by == ABORTED_BY_NOBODY)
        return REQUEST_WAITS;
    if (link_is_open(inflow->link)) {
        error_format(err, -ERROR_REFUSED, "an operator has aborted it: %s", request->abort.text);
        LIST_EACH(feed, &stream->feeds, struct feed, node)
            if (stream->log == NULL && feed->link != NULL)
                link_part(feed->link, err);
        link_part(inflow->link, err);
        if (stream->log == NULL && stream->route.has_begun)
            return stat_step(request, err);
    }
    if (inflow->link != NULL || inflow->phase != INFLOW_IDLE)
        return REQUEST_WAITS;
    request->has_begun = true;
    request->change = stream_end(stream, &request->abort);
    return REQUEST_WAITS;
}

/* Afterwards the input counts as finished, so that any sender may append. */
static int gap_step(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    if (check_writable(stream, err) < 0 || check_exists(stream, err) < 0 ||
        check_not_aborted(stream, err) < 0)
        return error_code(err);
    if (request->change != 0)
        return stream_has_saved(stream, request->change) ? stat_step(request, err) : REQUEST_WAITS;
    if (link_is_open(stream_sender(stream)))
        return error_set(err, -ERROR_REFUSED, "it has a sender attached, which needs no gap");
    if (stream->inflow.link != NULL || stream->inflow.phase != INFLOW_IDLE)
        return REQUEST_WAITS;
    if (stream->log == NULL || stream_standing(stream).origin.state != INPUT_UNFINISHED)
        return error_set(
            err, -ERROR_REFUSED,
            "it has no input that was cut short and can be followed, and needs no gap");
    int status = give_up_input(request, err);
    if (status != REQUEST_IS_DONE)
        return status;
    request->change = log_finish_input(stream->log, INPUT_FINISHED);
    return REQUEST_WAITS;
}

static bool has_staying_peer(const struct stream *stream)
{
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (link_is_open(feed->link))
            return true;
    return link_is_open(stream->inflow.link);
}

static int delete_step(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    struct log *log = stream->log;
    if (request->has_begun) {
        *err = stream->deletion;
        return err->code < 0 ? err->code : REQUEST_IS_DONE;
    }
    /* One that is damaged can be deleted, but not one that a later release may understand. */
    if (stream->failure.code == -EPROTO)
        return check_writable(stream, err);
    if (!stream->is_broken && check_exists(stream, err) < 0)
        return error_code(err);
    if (has_staying_peer(stream))
        return error_set(err, -EBUSY, "it has a %s attached; stop that first",
                         link_is_open(stream->inflow.link) ? "sender" : "receiver");
    if (log != NULL) {
        log_stop_waiting(log);
        log_save_now(log);
    }
    if (stream->inflow.link != NULL || stream->inflow.phase != INFLOW_IDLE ||
        !list_is_empty(&stream->feeds) || (log != NULL && !log_is_idle(log)))
        return REQUEST_WAITS;
    diag_info("stream %s: an operator is deleting it", stream->name);
    request->has_begun = true;
    stream_delete(stream);
    stream_wake(stream);
    return REQUEST_WAITS;
}

static int forget_step(struct operator_request *request, struct error *err)
{
    struct stream *stream = request->stream;
    const char *name = request->link->hello.name;
    const struct feed *feed = feed_find(stream, name);
    if (check_exists(stream, err) < 0 || check_writable(stream, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return log_has_saved(stream->log, request->change) ? REQUEST_IS_DONE : REQUEST_WAITS;
    if (feed != NULL && link_is_open(feed->link))
        return error_set(err, -EBUSY, "receiver %s is attached; stop it first", name);
    if (feed != NULL)
        return REQUEST_WAITS;
    if (find_cursor(stream, name) == NULL)
        return error_set(err, -ENOENT, "it has no cursor named %s; \"weir stream stat\" shows them",
                         name);
    diag_info("stream %s: an operator has dropped the cursor of %s", stream->name, name);
    request->has_begun = true;
    request->change = log_drop_cursor(stream->log, name);
    return REQUEST_WAITS;
}

static int step(struct operator_request *request, struct error *err)
{
    static int (*const steps[REQUEST_COUNT])(struct operator_request *, struct error *) = {
        [REQUEST_LIST] = list_step,     [REQUEST_STAT] = stat_step,
        [REQUEST_END] = end_step,       [REQUEST_DELETE] = delete_step,
        [REQUEST_FORGET] = forget_step, [REQUEST_ABORT] = abort_step,
        [REQUEST_GAP] = gap_step,
    };
    const struct stream *stream = request->stream;
    enum request kind = request->link->hello.request;
    if (stream != NULL && !stream_is_loaded(stream))
        return REQUEST_WAITS;
    if (stream != NULL && stream->is_broken && kind != REQUEST_DELETE)
        return check_writable(stream, err);
    return steps[kind](request, err);
}

void requests_pump(struct list *requests)
{
    LIST_EACH(request, requests, struct operator_request, node) {
        struct error err;
        int status = link_is_open(request->link) ? step(request, &err) : REQUEST_WAITS;
        if (status != REQUEST_WAITS)
            link_part(request->link, status < 0 ? &err : NULL);
        if (broker_is_stopping(request->broker))
            broker_dismiss(request->link);
        if (request->link == NULL && !request->is_listing) {
            list_remove(&request->node);
            timer_cancel(request->broker->core, &request->timer);
            free(request->answer);
            free(request);
        }
    }
}

static void on_timer(struct timer *timer)
{
    struct operator_request *request = OWNER_OF(timer, struct operator_request, timer);
    task_defer(request->broker->core, request->wake);
}

static void on_flow_closed(struct flow *flow)
{
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct operator_request *request = link->owner;
    struct abort_reason reason;
    if (!frame_read_abort(frame, &reason) || reason.by != ABORTED_BY_OPERATOR)
        return frame_unexpected(frame, err);
    request->abort = reason;
    task_defer(request->broker->core, request->wake);
    return 0;
}

static void on_closed(struct link *link, const struct error *why)
{
    struct operator_request *request = link->owner;
    request->link = NULL;
    task_defer(request->broker->core, request->wake);
}

int request_create(struct broker *broker, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    const struct hello *hello = &link->hello;
    struct stream *stream = NULL;
    if (hello->request == 0 || hello->request >= REQUEST_COUNT)
        return error_set(err, -ERROR_CONFLICT, "the broker does not know that request; upgrade it");
    if (hello->request != REQUEST_LIST &&
        broker_get_stream(broker, hello->stream, &stream, err) < 0)
        return error_code(err);
    struct list *requests = stream != NULL ? &stream->requests : &broker->listings;
    unsigned count = 0;
    LIST_EACH(other, requests, struct operator_request, node)
        count++;
    if (count == REQUESTS_MAX)
        return error_set(err, -ERROR_AWAY, "too many requests are waiting");

    struct operator_request *request = allocate(1, sizeof(*request));
    request->broker = broker;
    request->stream = stream;
    request->wake = stream != NULL ? &stream->pump : &broker->pump;
    request->link = link;
    request->began_ns = core_now(broker->core);
    timer_init(&request->timer, on_timer);
    request->flow = (struct flow){ .fill = fill, .on_closed = on_flow_closed };
    list_append(requests, &request->node);
    link_adopt(link, &events, request);
    link_welcome(link, (struct welcome){ 0 });
    link->flow = &request->flow;
    task_defer(broker->core, request->wake);
    return 0;
}
