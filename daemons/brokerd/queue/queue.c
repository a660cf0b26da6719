#include "brokerd/queue/queue.h"

#include "base/state.h"

static const struct state_def batch_states[] = {
    [BATCH_FREE] = { "free", TO(BATCH_ARRIVING) },
    [BATCH_ARRIVING] = { "arriving", TO(BATCH_OFFERED) | TO(BATCH_DROPPED) },
    /* It retires from here if the store takes no payload. */
    [BATCH_OFFERED] = { "offered", TO(BATCH_RECEIVED) | TO(BATCH_RETIRED) | TO(BATCH_DROPPED) },
    [BATCH_RECEIVED] = { "received", TO(BATCH_WRITTEN) | TO(BATCH_DROPPED) },
    [BATCH_WRITTEN] = { "written", TO(BATCH_DURABLE) | TO(BATCH_DROPPED) },
    [BATCH_DURABLE] = { "durable", TO(BATCH_RETIRED) },
    [BATCH_RETIRED] = { "retired", TO(BATCH_FREE) },
    [BATCH_DROPPED] = { "dropped", TO(BATCH_FREE) },
};

static void batch_move(struct live_batch *batch, enum batch_state next)
{
    state_check_move(batch_states, batch->state, next);
    counter_move_batch(batch->counters, batch->state, next);
    batch->state = next;
    ASSERT(next != BATCH_FREE || batch->references == 0);
    if (next == BATCH_RETIRED || next == BATCH_DROPPED) {
        list_remove(&batch->node);
        buffer_drop(batch->intake.buffer);
    }
}

static void count_commit(const struct live_batch *batch, uint64_t now_ns)
{
    struct counters *counters = batch->counters;
    uint64_t in_sync = counter_get(counters, COUNTER_in_sync_replicas);
    counter_add(counters, COUNTER_stage_replicate_ns, now_ns - batch->since_ns);
    counter_set(counters, COUNTER_finished_at_ns, now_ns);
    if (in_sync > 0 && in_sync < counter_get(counters, COUNTER_least_in_sync))
        counter_set(counters, COUNTER_least_in_sync, in_sync);
}

/* For the states on a batch's way to retirement, whose times are measured. */
static void batch_advance(struct queue *queue, struct live_batch *batch, enum batch_state next,
                          uint64_t now_ns)
{
    static const enum counter stage_before[] = {
        [BATCH_WRITTEN] = COUNTER_stage_write_ns,
        [BATCH_DURABLE] = COUNTER_stage_sync_ns,
        [BATCH_RETIRED] = COUNTER_stage_blocked_ns,
    };
    const struct intake *intake = &batch->intake;
    if (next == BATCH_DURABLE && stream_may_have_followers(queue->stream))
        count_commit(batch, now_ns);
    else if (next >= BATCH_WRITTEN)
        counter_add(batch->counters, stage_before[next], now_ns - batch->since_ns);
    if (next == queue->stream->strategy.forward_at)
        stamps_add(&queue->stamps,
                   (struct stamp){ intake->batch.mark.position, intake->born_ns, now_ns });
    batch->since_ns = now_ns;
    batch_move(batch, next);
}

static void on_buffer_returned(struct pool *pool, struct buffer *buffer)
{
    struct live_batch *batch = pool_tag(buffer);
    intake_unmap(&batch->intake);
    batch_move(batch, BATCH_FREE);
}

/* Readers hold no more than the buffers that were added for them, so hop 1's are always there. */
struct intake *queue_add(struct queue *queue)
{
    struct buffer *buffer = pool_take(&queue->pool);
    ASSERT(buffer != NULL);
    struct live_batch *batch = pool_tag(buffer);
    batch->counters = queue->stream->counters;
    batch->intake.buffer = buffer;
    batch->copied_bytes = 0;
    batch_reset(&batch->intake.batch, batch->table);
    list_append(&queue->batches, &batch->node);
    queue->count++;
    batch_move(batch, BATCH_ARRIVING);
    return &batch->intake;
}

void queue_on_offered(struct queue *queue, struct intake *intake)
{
    intake->batch.time_ns = stream_time(queue->stream);
    batch_advance(queue, OWNER_OF(intake, struct live_batch, intake), BATCH_OFFERED,
                  intake->offered_ns);
    store_on_offered(queue->store, &intake->batch);
}

void queue_on_received(struct queue *queue, struct intake *intake)
{
    struct live_batch *batch = OWNER_OF(intake, struct live_batch, intake);
    batch_advance(queue, batch, BATCH_RECEIVED, intake->received_ns);
    queue->first_unwritten = queue->first_unwritten == NULL ? batch : queue->first_unwritten;
    if (queue->first_unsynced == NULL && stream_may_have_followers(queue->stream))
        queue->first_unsynced = batch;
    queue->first_undurable = queue->first_undurable == NULL ? batch : queue->first_undurable;
    batch->entry.batch = &intake->batch;
    queue->store->kind->append(queue->store, &batch->entry);
}

static struct live_batch *next_in_store(const struct queue *queue, const struct live_batch *batch)
{
    struct live_batch *next = queue_next(queue, batch);
    return next != NULL && next->state >= BATCH_RECEIVED ? next : NULL;
}

static uint64_t synced_position(const struct queue *queue)
{
    const struct store_status *status = &queue->store->status;
    return max_u64(status->synced, status->committed.position);
}

/* Moves the batches from `*first` on, up to a watermark or to one that the store has not got. */
static void advance(struct queue *queue, struct live_batch **first, uint64_t watermark,
                    enum batch_state next)
{
    while (*first != NULL && (*first)->intake.batch.end.position <= watermark) {
        /* The time of a write that has synced itself counts as the sync's. */
        bool is_synced =
            next == BATCH_WRITTEN && (*first)->intake.batch.end.position <= synced_position(queue);
        batch_advance(queue, *first, next,
                      is_synced ? (*first)->since_ns : core_now(queue->stream->core));
        *first = next_in_store(queue, *first);
    }
}

/* From here on, a batch waits only for its followers. */
static void pass_synced(struct queue *queue)
{
    for (struct live_batch *batch = NULL;
         (batch = queue->first_unsynced) != NULL &&
         batch->intake.batch.end.position <= synced_position(queue);) {
        uint64_t now_ns = core_now(queue->stream->core);
        counter_add(batch->counters, COUNTER_stage_sync_ns, now_ns - batch->since_ns);
        batch->since_ns = now_ns;
        queue->first_unsynced = next_in_store(queue, batch);
    }
}

void queue_follow_store(struct queue *queue)
{
    const struct store_status *status = &queue->store->status;
    advance(queue, &queue->first_unwritten, status->written, BATCH_WRITTEN);
    pass_synced(queue);
    advance(queue, &queue->first_undurable, status->committed.position, BATCH_DURABLE);
}

/* Whether the store has done all that it does to a batch. */
static bool is_stored(const struct queue *queue, const struct live_batch *batch)
{
    return batch->state == (queue->store->kind->takes_payload ? BATCH_DURABLE : BATCH_OFFERED);
}

static bool may_retire(const struct queue *queue, const struct live_batch *batch)
{
    const struct batch *contents = &batch->intake.batch;
    if (!is_stored(queue, batch) || contents->end.position > queue->store->status.retirable ||
        (stream_passes_through(queue->stream) && batch->references > 0))
        return false;
    LIST_EACH(reader, &queue->readers, struct queue_reader, node)
        if (reader->holds_back(reader, contents))
            return false;
    return true;
}

static void retire(struct queue *queue, struct live_batch *batch)
{
    LIST_EACH(reader, &queue->readers, struct queue_reader, node)
        reader->on_retiring(reader, batch);
    store_on_retired(queue->store, &batch->intake.batch);
    queue->retired = batch->intake.batch.end;
    queue->count--;
    batch_advance(queue, batch, BATCH_RETIRED, core_now(queue->stream->core));
}

void queue_retire(struct queue *queue)
{
    for (struct live_batch *batch = NULL;
         (batch = queue_first(queue)) != NULL && may_retire(queue, batch);)
        retire(queue, batch);
}

void queue_drop_unsafe(struct queue *queue)
{
    queue_follow_store(queue);
    queue->first_unwritten = queue->first_unsynced = queue->first_undurable = NULL;
    LIST_EACH(batch, &queue->batches, struct live_batch, node) {
        if (batch->state != BATCH_DURABLE) {
            queue->count--;
            batch_move(batch, BATCH_DROPPED);
        }
    }
}

/* Readers usually want the newest batches, so the search starts from that end. */
struct live_batch *queue_find(const struct queue *queue, uint64_t position)
{
    struct live_batch *found = NULL;
    for (struct list *node = queue->batches.previous; node != &queue->batches;
         node = node->previous) {
        struct live_batch *batch = OWNER_OF(node, struct live_batch, node);
        if (batch->state == BATCH_ARRIVING)
            continue;
        if (batch->intake.batch.end.position <= position)
            break;
        found = batch;
    }
    return found;
}

bool queue_copy_mapped(struct queue *queue, struct live_batch *batch, uint64_t *budget)
{
    struct intake *intake = &batch->intake;
    uint64_t done = batch->copied_bytes;
    uint64_t bytes = min_u64(intake->batch.bytes - done, *budget);
    ASSERT(batch->state == BATCH_DURABLE || batch->state == BATCH_RETIRED);
    memcpy(intake->buffer->data + done, intake->mapped->buffer.data + done, bytes);
    batch->copied_bytes += bytes;
    *budget -= bytes;
    if (batch->copied_bytes < intake->batch.bytes) {
        task_yield(queue->stream->core, &queue->stream->pump);
        return false;
    }
    batch_set_payload(&intake->batch, intake->buffer, intake->batch.bytes);
    intake_unmap(intake);
    return true;
}

enum stall queue_stall_cause(const struct queue *queue)
{
    const struct live_batch *oldest = queue_first(queue);
    if (is_stored(queue, oldest))
        return STALL_RECEIVER;
    return oldest->state >= BATCH_RECEIVED ? STALL_DISK : STALL_NETWORK;
}

static uint64_t payload_bytes(const struct pool_layout *layout, uint64_t count)
{
    return count * align_up(layout->buffer_bytes, BLOCK_BYTES);
}

static int grow_pool(struct queue *queue, uint32_t wanted, struct error *err)
{
    uint32_t missing = wanted - (uint32_t)min_u64(wanted, queue->pool.count);
    uint64_t bytes = pool_cost(queue->pool.layout, missing);
    if (missing > 0 && stream_charge(queue->stream, bytes, "the stream", err) < 0)
        return error_code(err);
    if (missing > 0 && pool_grow(&queue->pool, missing, err) < 0) {
        stream_refund(queue->stream, bytes);
        return error_code(err);
    }
    counter_set(queue->stream->counters, COUNTER_pool_buffers, queue->pool.count);
    queue->buffers_wanted = wanted;
    queue->charged_bytes += bytes;
    queue->pinning.queue_bytes = payload_bytes(&queue->pool.layout, queue->pool.count);
    return 0;
}

int queue_want_buffers(struct queue *queue, uint32_t count, struct error *err)
{
    uint32_t wanted = queue->buffers_wanted + count;
    uint64_t bytes = payload_bytes(&queue->pool.layout, max_u64(queue->pool.count, wanted));
    if (pinning_update(&queue->pinning, bytes, err) < 0)
        return error_code(err);
    return count > 0 ? grow_pool(queue, wanted, err) : 0;
}

void queue_unwant_buffers(struct queue *queue, uint32_t count)
{
    queue->buffers_wanted -= count;
}

static struct pool_layout layout_of(const struct queue *queue, struct shape shape)
{
    const struct stream_context *stream = queue->stream;
    return (struct pool_layout){
        .buffer_bytes = queue->store->kind->takes_payload ? shape.batch_bytes : 0,
        .tag_bytes = sizeof(struct live_batch) + shape.batch_messages * sizeof(struct message),
        .sharing = stream->strategy.source == SOURCE_BUFFER || stream_may_have_followers(stream)
                       ? stream->broker->setup.sharing
                       : SHARING_NONE,
        .may_idle = true,
    };
}

struct memory_need queue_need(const struct queue *queue, struct shape shape,
                              const struct link *sender)
{
    const struct pool_layout layout = layout_of(queue, shape);
    return (struct memory_need){ pool_cost(layout, shape.window),
                                 pinning_cost(sender, payload_bytes(&layout, shape.window)) };
}

int queue_open(struct queue *queue, struct shape shape, struct error *err)
{
    queue->is_open = true;
    queue->shape = shape;
    queue->retired = queue->store->status.end;
    counter_name_states(queue->stream->counters, batch_states, COUNT_OF(batch_states));
    stamps_init(&queue->stamps, shape.window);
    pool_init(&queue->pool, queue->stream->core, layout_of(queue, shape));
    queue->pool.on_return = on_buffer_returned;
    return grow_pool(queue, shape.window, err);
}

void queue_close(struct queue *queue)
{
    if (!queue->is_open)
        return;
    LIST_EACH(batch, &queue->batches, struct live_batch, node)
        retire(queue, batch);
    stamps_destroy(&queue->stamps);
    pool_empty(&queue->pool);
    counter_set(queue->stream->counters, COUNTER_pool_buffers, 0);
    stream_refund(queue->stream, queue->charged_bytes);
    queue->pinning.queue_bytes = 0;
    queue->is_open = false;
    queue->shape = (struct shape){ 0 };
    queue->pool = (struct pool){ 0 };
    queue->stamps = (struct stamps){ 0 };
    queue->retired = (struct mark){ 0 };
    queue->buffers_wanted = 0;
    queue->charged_bytes = 0;
}

void queue_init(struct queue *queue, struct stream_context *stream, struct store *store)
{
    *queue = (struct queue){ .stream = stream, .store = store };
    list_init(&queue->readers);
    list_init(&queue->batches);
    pinning_init(&queue->pinning, stream);
}

void queue_destroy(struct queue *queue)
{
    queue_close(queue);
    pinning_destroy(&queue->pinning);
}
