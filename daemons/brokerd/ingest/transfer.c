#include "brokerd/ingest/transfer.h"

static struct queue *queue_of(struct inlet *inlet)
{
    return OWNER_OF(inlet, struct transfer_in, inlet)->queue;
}

static struct intake *take(struct inlet *inlet)
{
    return queue_add(queue_of(inlet));
}

static void on_offered(struct inlet *inlet, struct intake *intake)
{
    queue_on_offered(queue_of(inlet), intake);
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    queue_on_received(queue_of(inlet), intake);
}

/* A mapped batch is checked only after its write, so nobody may rely on it as soon as it is here.
 */
static enum inlet_mapping mapping_for(const struct stream_context *stream)
{
    const struct strategy *strategy = &stream->strategy;
    bool is_used_at_once = strategy->release_at == BATCH_RECEIVED ||
                           strategy->forward_at == BATCH_RECEIVED ||
                           stream_may_have_followers(stream);
    return is_used_at_once ? MAP_NOTHING : MAP_FOR_LOG;
}

void transfer_in_start(struct transfer_in *transfer, struct queue *queue, struct link *link)
{
    static const struct inlet_events events = { take, on_offered, on_received };
    struct stream_context *stream = queue->stream;
    const struct conf *conf = stream->conf;
    const struct mark start = queue->store->status.end;
    bool is_inline = link->hello.transfer_mode == MODE_RPC_INLINE;
    /* A sender that began under another broker may hold batches that have no checksums. */
    bool began_elsewhere = !id_is_zero(link->hello.stream_id) && start.position == 0;
    transfer->queue = queue;
    inlet_init(&transfer->inlet,
               &(struct inlet_setup){
                   .core = stream->core,
                   .events = &events,
                   .wake = &stream->pump,
                   .counters = stream->counters,
                   .pool = &queue->pool,
                   .shape = queue->shape,
                   .pulls_max = inlet_pulls_max(conf->broker.concurrent_rdma_pulls,
                                                link->hello.rails, queue->shape),
                   .verifies = conf->pipeline.verify_checksums || began_elsewhere,
                   .maps = mapping_for(stream),
                   .skips_payload = !queue->store->kind->takes_payload,
                   .pulls_upstream = !is_inline,
                   .locators_max = is_inline ? 0 : BATCH_EXTENTS_MAX,
                   .takes_inline = is_inline || transfer_in_inlines_small(stream, &link->hello),
                   .start = start,
               });
    inlet_attach(&transfer->inlet, link);
}

void transfer_in_stop(struct transfer_in *transfer)
{
    if (transfer->queue != NULL)
        inlet_destroy(&transfer->inlet);
    transfer->queue = NULL;
    transfer->has_begun = false;
}

void transfer_in_begin(struct transfer_in *transfer)
{
    transfer->has_begun = true;
    store_on_first_credit(transfer->queue->store);
    stream_wake(transfer->queue->stream); /* an empty stream has just ended */
}

/* The sender drops its copy of all before this position. */
static uint64_t released_position(const struct transfer_in *transfer)
{
    const struct queue *queue = transfer->queue;
    switch (queue->stream->strategy.release_at) {
    case BATCH_RECEIVED:
        return transfer->inlet.received.position;
    case BATCH_RETIRED:
        return max_u64(queue->retired.position, transfer->inlet.ack.released);
    default:
        ASSERT(queue->stream->strategy.release_at == BATCH_DURABLE);
        return queue->store->status.committed.position;
    }
}

void transfer_in_acknowledge(struct transfer_in *transfer)
{
    const struct queue *queue = transfer->queue;
    const struct store_status *status = &queue->store->status;
    struct ack ack = transfer->inlet.ack;
    if (transfer->has_begun && !queue->stream->broker->is_stopping)
        ack.credit = transfer->inlet.offer_count + queue->shape.window - queue->count;
    ack.released = released_position(transfer);
    ack.confirmed = status->committed;
    ack.has_start = status->has_committed_start;
    ack.end_confirmed = status->is_input_committed && ack.released == ack.confirmed.position;
    inlet_acknowledge(&transfer->inlet, &ack);
}

bool transfer_in_owes_ack(const struct transfer_in *transfer)
{
    const struct inlet *inlet = &transfer->inlet;
    return transfer->queue->store->kind->commit_stall != STALL_RECEIVER &&
           (inlet->arriving != NULL || inlet->ack.confirmed.position < inlet->offered.position ||
            transfer_in_has_everything(transfer));
}

enum stall transfer_in_stall_cause(const struct transfer_in *transfer)
{
    const struct queue *queue = transfer->queue;
    if (!transfer->has_begun)
        return stream_passes_through(queue->stream) ? STALL_NO_RECEIVERS : STALL_RECEIVER;
    if (queue_first(queue) != NULL)
        return queue_stall_cause(queue);
    return transfer_in_has_everything(transfer) ? queue->store->kind->commit_stall : STALL_INPUT;
}
