#include "brokerd/unlogged.h"

#include "base/clock.h"
#include "base/diag.h"
#include "brokerd/feed.h"

/* Even with no reconnect_timeout, receivers that were asked to rejoin get the time to. */
#define SHORTEST_PATIENCE_NS SECOND

static void fail(struct stream *stream, const struct error *why)
{
    if (stream->failure.code != 0)
        return;
    error_format(&stream->failure, -ERROR_REFUSED, "%s; without a log the stream cannot go on",
                 why->text);
    stream->is_broken = true;
    if (!broker_is_stopping(stream->broker))
        diag_error("stream %s: %s", stream->name, stream->failure.text);
    stream_wake(stream);
}

static void on_patience_over(struct timer *timer)
{
    struct stream *stream = OWNER_OF(timer, struct stream, unlogged.patience);
    struct error why = stream->unlogged.loss;
    if (why.code == 0)
        error_format(&why, -ETIMEDOUT, "%s did not come back",
                     stream_sender(stream) == NULL ? "the sender" : "a receiver");
    fail(stream, &why);
}

void unlogged_init(struct unlogged *unlogged)
{
    *unlogged = (struct unlogged){ 0 };
    timer_init(&unlogged->patience, on_patience_over);
}

void unlogged_reset(struct stream *stream)
{
    timer_cancel(stream->broker->core, &stream->unlogged.patience);
    unlogged_init(&stream->unlogged);
}

struct standing unlogged_standing(const struct stream *stream)
{
    const struct unlogged *unlogged = &stream->unlogged;
    const struct route *route = &stream->route;
    struct standing standing = { unlogged->id,   unlogged->shape,   unlogged->end,
                                 unlogged->end,  unlogged->origin,  unlogged->has_ended,
                                 { 0 },          unlogged->content, NULL,
                                 &unlogged->gaps };
    if (stream->inflow.phase == INFLOW_FLOWING) {
        standing.first = route->retired;
        standing.end = route->inlet.offered;
        standing.has_ended = route_has_everything(route) && !route->inlet.keeps_open;
    }
    if (standing.has_ended && unlogged->abort.by != ABORTED_BY_NOBODY)
        standing.abort = &unlogged->abort;
    return standing;
}

bool unlogged_lacks_receivers(const struct stream *stream)
{
    uint32_t count = stream->unlogged.finished_count;
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        count += feed_is_ready(feed);
    return count < stream->broker->conf->broker.passthrough_receivers;
}

static bool misses_a_peer(const struct stream *stream)
{
    const struct unlogged *unlogged = &stream->unlogged;
    if (stream_sender(stream) != NULL)
        return (stream->route.has_begun || unlogged->is_resumed) &&
               unlogged_lacks_receivers(stream);
    /* A sender that keeps coming back, to be told to wait, is not missing. */
    if (stream->inflow.link != NULL && stream->inflow.phase == INFLOW_PLACED)
        return false;
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (feed->link != NULL && !id_is_zero(feed->link->hello.stream_id) &&
            id_is_zero(unlogged->id))
            return true;
    return unlogged->is_interrupted;
}

void unlogged_pump(struct stream *stream)
{
    struct unlogged *unlogged = &stream->unlogged;
    struct core *core = stream->broker->core;
    uint64_t patience_ns =
        max_u64(stream->broker->conf->pipeline.reconnect_timeout_ns, SHORTEST_PATIENCE_NS);
    if (stream->failure.code != 0 || !misses_a_peer(stream)) {
        timer_cancel(core, &unlogged->patience);
        unlogged->loss.code = 0;
    } else if (!unlogged_is_waiting(unlogged)) {
        timer_set(core, &unlogged->patience, clock_after(core_now(core), patience_ns));
    }
}

int unlogged_refuse(const struct stream *stream, const struct hello *hello, struct error *err)
{
    if (id_is_zero(hello->stream_id))
        return error_set(err, -ERROR_AWAY,
                         "the peers of an earlier stream of that name are leaving");
    *err = stream->failure;
    return error_code(err);
}

int unlogged_take_sender(struct stream *stream, const struct hello *hello, struct error *err)
{
    struct unlogged *unlogged = &stream->unlogged;
    unlogged->is_resumed = !id_is_zero(hello->stream_id);
    if (unlogged->is_resumed &&
        (id_is_zero(unlogged->id) || id_equal(unlogged->id, hello->stream_id))) {
        unlogged->id = hello->stream_id;
        unlogged->end = hello->mark;
        unlogged->origin = (struct origin){ .mark = hello->mark };
        unlogged->has_ended = false;
        unlogged->is_interrupted = true;
    } else if (!unlogged->is_resumed && (unlogged->is_interrupted || unlogged->has_ended)) {
        error_format(err, -EPIPE, "a new sender has come in place of the one that was lost");
        if (unlogged->is_interrupted)
            fail(stream, err);
        return unlogged_refuse(stream, hello, err);
    }
    return 0;
}

void unlogged_begin(struct stream *stream)
{
    struct unlogged *unlogged = &stream->unlogged;
    const struct hello *hello = &stream->inflow.link->hello;
    unlogged->id = stream->inflow.id;
    unlogged->shape = hello->shape;
    unlogged->origin = stream->inflow.origin;
    unlogged->content = stream->inflow.content;
    unlogged->abort.by = ABORTED_BY_NOBODY;
    if (stream->inflow.follows_gap)
        gap_list_add(&unlogged->gaps, unlogged->origin.mark);
    unlogged->has_checksums = hello->verifies || stream_welcome(stream).checksums;
}

void unlogged_settle(struct stream *stream, bool left_well)
{
    struct unlogged *unlogged = &stream->unlogged;
    const struct route *route = &stream->route;
    if (!route->has_inlet)
        return;
    unlogged->end = route->retired;
    unlogged->origin.state = left_well ? INPUT_FINISHED : INPUT_UNFINISHED;
    unlogged->has_ended = left_well && !route->inlet.keeps_open;
    unlogged->is_interrupted = !left_well && (route->has_begun || unlogged->is_resumed);
}

void unlogged_on_lost(struct stream *stream, const struct link *link, const struct error *loss)
{
    bool may_return = link->ending == ENDING_LOST || error_can_pass(loss->code);
    bool is_needed = link->hello.role == PEER_SENDER || unlogged_lacks_receivers(stream);
    if (!is_needed || !stream->route.has_begun || loss->code == -ERROR_REJOIN)
        return;
    stream->unlogged.loss = *loss;
    if (!may_return)
        fail(stream, loss);
}
