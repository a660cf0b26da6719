#include "brokerd/route.h"

#include "base/state.h"
#include "brokerd/feed.h"

static const struct state_def batch_states[] = {
    [BATCH_FREE] = { "free", TO(BATCH_ARRIVING) },
    [BATCH_ARRIVING] = { "arriving", TO(BATCH_OFFERED) | TO(BATCH_DROPPED) },
    /* It retires from here in passthrough without persist. */
    [BATCH_OFFERED] = { "offered", TO(BATCH_RECEIVED) | TO(BATCH_RETIRED) | TO(BATCH_DROPPED) },
    [BATCH_RECEIVED] = { "received", TO(BATCH_WRITTEN) | TO(BATCH_DROPPED) },
    [BATCH_WRITTEN] = { "written", TO(BATCH_DURABLE) | TO(BATCH_DROPPED) },
    [BATCH_DURABLE] = { "durable", TO(BATCH_RETIRED) },
    [BATCH_RETIRED] = { "retired", TO(BATCH_FREE) },
    [BATCH_DROPPED] = { "dropped", TO(BATCH_FREE) },
};

static void batch_move(struct broker_batch *batch, enum batch_state next)
{
    state_check_move(batch_states, batch->state, next);
    counter_move_batch(batch->counters, batch->state, next);
    batch->state = next;
    ASSERT(next != BATCH_FREE || batch->borrowers == 0);
    if (next == BATCH_RETIRED || next == BATCH_DROPPED) {
        list_remove(&batch->node);
        buffer_drop(batch->intake.buffer);
    }
}

/* For the states on a batch's way to retirement, whose times are measured. */
static void batch_advance(struct route *route, struct broker_batch *batch, enum batch_state next,
                          uint64_t now_ns)
{
    static const enum counter stage_before[] = {
        [BATCH_WRITTEN] = COUNTER_stage_write_ns,
        [BATCH_DURABLE] = COUNTER_stage_sync_ns,
        [BATCH_RETIRED] = COUNTER_stage_blocked_ns,
    };
    const struct intake *intake = &batch->intake;
    if (next >= BATCH_WRITTEN)
        counter_add(batch->counters, stage_before[next], now_ns - batch->since_ns);
    if (next == route->stream->strategy.forward_at)
        stamps_add(&route->stamps,
                   (struct stamp){ intake->batch.mark.position, intake->born_ns, now_ns });
    batch->since_ns = now_ns;
    batch_move(batch, next);
}

static void on_buffer_returned(struct pool *pool, struct buffer *buffer)
{
    batch_move(pool_tag(buffer), BATCH_FREE);
}

static struct route *route_of(struct inlet *inlet)
{
    return OWNER_OF(inlet, struct route, inlet);
}

/* Receivers hold no more than the buffers that were added for them, so hop 1's are always there. */
static struct intake *take(struct inlet *inlet)
{
    struct route *route = route_of(inlet);
    struct buffer *buffer = pool_take(&route->pool);
    ASSERT(buffer != NULL);
    struct broker_batch *batch = pool_tag(buffer);
    batch->counters = route->stream->counters;
    batch->intake.buffer = buffer;
    batch_reset(&batch->intake.batch, batch->table);
    list_append(&route->live, &batch->node);
    route->live_count++;
    batch_move(batch, BATCH_ARRIVING);
    return &batch->intake;
}

static void on_offered(struct inlet *inlet, struct intake *intake)
{
    batch_advance(route_of(inlet), OWNER_OF(intake, struct broker_batch, intake), BATCH_OFFERED,
                  intake->offered_ns);
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    struct route *route = route_of(inlet);
    struct broker_batch *batch = OWNER_OF(intake, struct broker_batch, intake);
    batch_advance(route, batch, BATCH_RECEIVED, intake->received_ns);
    route->first_unwritten = route->first_unwritten == NULL ? batch : route->first_unwritten;
    route->first_undurable = route->first_undurable == NULL ? batch : route->first_undurable;
    batch->entry.batch = &intake->batch;
    log_append(route->stream->log, &batch->entry);
}

/* Moves the batches from `*first` on, up to a watermark or to one that the log has not got. */
static void advance(struct route *route, struct broker_batch **first, struct mark watermark,
                    enum batch_state next)
{
    while (*first != NULL && (*first)->intake.batch.end.position <= watermark.position) {
        batch_advance(route, *first, next, core_now(route->stream->broker->core));
        *first = route_next(route, *first);
        if (*first != NULL && (*first)->state < BATCH_RECEIVED)
            *first = NULL;
    }
}

void route_follow_log(struct route *route)
{
    if (!route_is_open(route))
        return;
    advance(route, &route->first_unwritten, route->stream->log->written, BATCH_WRITTEN);
    advance(route, &route->first_undurable, route->stream->log->durable, BATCH_DURABLE);
}

static bool is_safe(const struct route *route, const struct broker_batch *batch)
{
    return batch->state == ((route->stream->log != NULL) ? BATCH_DURABLE : BATCH_OFFERED);
}

static bool is_held(const struct route *route, const struct broker_batch *batch)
{
    if (stream_passes_through(route->stream) && batch->borrowers > 0)
        return true;
    if (route->stream->log == NULL && unlogged_lacks_receivers(route->stream))
        return true;
    LIST_EACH(feed, &route->stream->feeds, struct feed, node)
        if (feed_holds_back(feed, batch))
            return true;
    return false;
}

static void retire(struct route *route, struct broker_batch *batch)
{
    LIST_EACH(feed, &route->stream->feeds, struct feed, node)
        feed_on_retiring(feed, batch);
    route->retired = batch->intake.batch.end;
    route->live_count--;
    batch_advance(route, batch, BATCH_RETIRED, core_now(route->stream->broker->core));
}

/*
 * A receiver that would hold the sender back anyway is given time to register its memory. Once a
 * log has the stream's start, passthrough waits for no others.
 */
static bool receivers_are_ready(const struct stream *stream)
{
    uint32_t ready_count = 0;
    LIST_EACH(feed, &stream->feeds, struct feed, node) {
        if (feed_is_ready(feed))
            ready_count++;
        else if (feed->lag == LAG_BLOCK && link_is_open(feed->link))
            return false;
    }
    if (stream->log == NULL)
        return !unlogged_lacks_receivers(stream);
    return !stream_passes_through(stream) || stream->log->durable.position > 0 ||
           ready_count >= stream->broker->conf->broker.passthrough_receivers;
}

/* Where nothing is persisted, the sender's data is safe only once every receiver has it. */
static void confirm_delivered(const struct route *route, struct ack *ack)
{
    const struct stream *stream = route->stream;
    struct mark least = route->inlet.offered;
    bool all_finished = true;
    LIST_EACH(feed, &stream->feeds, struct feed, node) {
        const struct ack *theirs = &feed->outlet.ack;
        if (theirs->confirmed.position < least.position)
            least = theirs->confirmed;
        all_finished &= theirs->end_confirmed != 0;
    }
    if (!route->has_begun || unlogged_lacks_receivers(stream) ||
        least.position < ack->confirmed.position || least.offset < ack->confirmed.offset)
        return;
    ack->confirmed = least;
    ack->end_confirmed = (all_finished || route->inlet.keeps_open) && route_has_everything(route) &&
                         mark_equal(least, route->inlet.offered) && ack->released == least.position;
}

static uint64_t released_position(const struct route *route)
{
    const struct stream *stream = route->stream;
    if (stream_passes_through(stream))
        return max_u64(route->retired.position, route->inlet.ack.released);
    if (stream->broker->conf->broker.ack_timing == ACK_ON_RECEIVE)
        return route->inlet.received.position;
    /* The sender drops its copy on this ack, so it must follow the sync. */
    return stream->log->durable.position;
}

static void acknowledge(struct route *route)
{
    const struct stream *stream = route->stream;
    struct ack ack = route->inlet.ack;
    if (route->has_begun && !broker_is_stopping(stream->broker))
        ack.credit = route->inlet.offer_count + route->shape.window - route->live_count;
    ack.released = released_position(route);
    if (stream->log != NULL) {
        ack.confirmed = stream->log->durable;
        ack.end_confirmed = stream->inflow.finish != 0 &&
                            log_has_saved(stream->log, stream->inflow.finish) &&
                            ack.released == ack.confirmed.position;
    } else {
        confirm_delivered(route, &ack);
    }
    inlet_acknowledge(&route->inlet, &ack);
}

void route_retire(struct route *route)
{
    for (struct broker_batch *batch = NULL;
         (batch = route_first(route)) != NULL && is_safe(route, batch) && !is_held(route, batch);)
        retire(route, batch);
}

void route_answer_sender(struct route *route)
{
    struct stream *stream = route->stream;
    if (!route->has_begun && inlet_is_prepared(&route->inlet) && receivers_are_ready(stream)) {
        route->has_begun = true;
        stream_wake(stream); /* an empty stream has just ended */
    }
    acknowledge(route);
}

void route_settle(struct route *route)
{
    route->first_unwritten = route->first_undurable = NULL;
    LIST_EACH(batch, &route->live, struct broker_batch, node) {
        if (batch->state != BATCH_DURABLE) {
            route->live_count--;
            batch_move(batch, BATCH_DROPPED);
        }
    }
    if (route->has_inlet)
        inlet_destroy(&route->inlet);
    route->has_inlet = route->has_begun = false;
}

enum stall route_stall_cause(const struct route *route)
{
    const struct broker_batch *oldest = route_first(route);
    if (!route->has_begun)
        return stream_passes_through(route->stream) ? STALL_NO_RECEIVERS : STALL_RECEIVER;
    if (oldest == NULL && !route_has_everything(route))
        return STALL_INPUT;
    if (oldest == NULL)
        return (route->stream->log != NULL) ? STALL_DISK : STALL_RECEIVER;
    if (is_safe(route, oldest))
        return STALL_RECEIVER;
    return oldest->state >= BATCH_RECEIVED ? STALL_DISK : STALL_NETWORK;
}

int route_want_buffers(struct route *route, uint32_t count, struct error *err)
{
    uint32_t wanted = route->buffers_wanted + count;
    uint32_t missing = wanted - (uint32_t)min_u64(wanted, route->pool.count);
    uint64_t bytes = pool_cost(route->pool.layout, missing);
    if (missing > 0 && stream_charge(route->stream, bytes, "the stream", err) < 0)
        return error_code(err);
    if (missing > 0 && pool_grow(&route->pool, missing, err) < 0) {
        stream_refund(route->stream, bytes);
        return error_code(err);
    }
    counter_set(route->stream->counters, COUNTER_pool_buffers, route->pool.count);
    route->buffers_wanted = wanted;
    route->charged_bytes += bytes;
    return 0;
}

void route_unwant_buffers(struct route *route, uint32_t count)
{
    route->buffers_wanted -= count;
}

static struct pool_layout layout_of(const struct stream *stream, struct shape shape)
{
    return (struct pool_layout){
        .buffer_bytes = stream->log != NULL ? shape.batch_bytes : 0,
        .tag_bytes = sizeof(struct broker_batch) + shape.batch_messages * sizeof(struct message),
        .shared = stream->broker->setup.shares_memory && stream->strategy.source == SOURCE_BUFFER,
    };
}

uint64_t route_cost(const struct stream *stream, struct shape shape)
{
    return pool_cost(layout_of(stream, shape), shape.window);
}

int route_open(struct route *route, struct stream *stream, struct shape shape, struct error *err)
{
    *route = (struct route){ stream, shape, .retired = stream_standing(stream).end };
    counter_name_states(stream->counters, batch_states, COUNT_OF(batch_states));
    stamps_init(&route->stamps, shape.window);
    list_init(&route->live);
    pool_init(&route->pool, stream->broker->core, layout_of(stream, shape));
    route->pool.on_return = on_buffer_returned;
    return route_want_buffers(route, shape.window, err);
}

void route_attach(struct route *route, struct link *link)
{
    static const struct inlet_events events = { take, on_offered, on_received };
    struct stream *stream = route->stream;
    const struct conf *conf = stream->broker->conf;
    bool is_inline = link->hello.transfer_mode == MODE_RPC_INLINE;
    /* A sender that began under another broker may hold batches that have no checksums. */
    bool began_elsewhere =
        !id_is_zero(link->hello.stream_id) && stream_standing(stream).end.position == 0;
    inlet_init(&route->inlet, &(struct inlet_setup){
                                  .core = stream->broker->core,
                                  .events = &events,
                                  .wake = &stream->pump,
                                  .counters = stream->counters,
                                  .pool = &route->pool,
                                  .shape = route->shape,
                                  .pulls_max = inlet_pulls_max(conf->broker.concurrent_rdma_pulls,
                                                               link->hello.rails, route->shape),
                                  .verifies = conf->pipeline.verify_checksums || began_elsewhere,
                                  .skips_payload = stream->log == NULL,
                                  .pulls_upstream = !is_inline,
                                  .locators_max = is_inline ? 0 : 1,
                                  .takes_inline = is_inline,
                                  .start = stream_standing(stream).end,
                              });
    route->has_inlet = true;
    inlet_attach(&route->inlet, link);
}

void route_close(struct route *route)
{
    if (route->stream == NULL)
        return;
    LIST_EACH(batch, &route->live, struct broker_batch, node)
        retire(route, batch);
    stamps_destroy(&route->stamps);
    pool_empty(&route->pool);
    counter_set(route->stream->counters, COUNTER_pool_buffers, 0);
    stream_refund(route->stream, route->charged_bytes);
    *route = (struct route){ 0 };
}
