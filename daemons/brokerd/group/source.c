#include "brokerd/group/source.h"

#include <string.h>

void slicer_take(struct slicer *slicer, struct batch *into, uint64_t count,
                 const struct shape *shape)
{
    const struct batch *from = slicer->batch;
    uint64_t room = into != NULL ? shape->batch_bytes - into->bytes : UINT64_MAX;
    uint64_t bytes = 0;
    uint32_t taken = 0;
    count = min_u64(count, from->count - slicer->index);
    if (into != NULL)
        count = min_u64(count, shape->batch_messages - into->count);
    for (const struct message *table = from->table + slicer->index;
         taken < count && table[taken].bytes <= room - bytes;)
        bytes += table[taken++].bytes;
    if (into != NULL) {
        memcpy(into->table + into->count, from->table + slicer->index,
               taken * sizeof(*into->table));
        into->count += taken;
        into->bytes += bytes;
        into->has_envelopes = from->has_envelopes;
        into->time_ns = from->time_ns;
    }
    slicer->index += taken;
    slicer->offset += bytes;
    while (bytes > 0) {
        const struct extent piece = batch_step(from, &slicer->cursor, bytes);
        if (into != NULL)
            batch_add_extent(into, piece.buffer, piece.offset, piece.bytes);
        bytes -= piece.bytes;
    }
}

/* Goes on from where it is if it can, so that single messages do not each cost a whole table. */
static struct slicer *point_at(struct slicer *slicer, const struct batch *batch, uint64_t position)
{
    if (slicer->batch != batch || slicer->batch_position != batch->mark.position ||
        slicer_position(slicer) > position)
        *slicer = (struct slicer){ .batch = batch,
                                   .batch_position = batch->mark.position,
                                   .offset = batch->mark.offset };
    slicer_take(slicer, NULL, position - slicer_position(slicer), NULL);
    return slicer;
}

static bool holds_back(const struct queue_reader *reader, const struct batch *batch)
{
    return false;
}

static void on_retiring(struct queue_reader *reader, const struct live_batch *batch)
{
    fetcher_on_retiring(&OWNER_OF(reader, struct source, queue_reader)->fetcher, batch);
}

static struct pool_layout copy_layout(const struct store *store)
{
    return (struct pool_layout){
        .buffer_bytes = align_up(store->status.shape.message_bytes, BLOCK_BYTES),
        .sharing = store->stream->broker->setup.sharing,
    };
}

uint64_t source_cost(const struct store *store, const struct feed_sizing *sizing)
{
    const struct shape *shape = &store->status.shape;
    return store->kind->reader_cost(shape, sizing->window_bytes) +
           store->kind->reader_cost(shape, shape->batch_bytes) +
           pool_cost(copy_layout(store), COPY_COUNT);
}

int source_open(struct source *source, struct queue *queue, struct feed_sizing sizing,
                uint64_t position, struct error *err)
{
    struct store *store = queue->store;
    struct stream_context *stream = queue->stream;
    enum sharing sharing = stream->broker->setup.sharing;
    uint64_t bytes = source_cost(store, &sizing);
    *source = (struct source){
        .queue = queue,
        .is_open = true,
        .shape = store->status.shape,
        .sizing = sizing,
        .may_join_queue = stream->strategy.source == SOURCE_BUFFER,
        .queue_reader = { .holds_back = holds_back, on_retiring },
    };
    list_append(&queue->readers, &source->queue_reader.node);
    fetcher_init(&source->fetcher, queue, &source->sizing);
    fetcher_start_at(&source->fetcher, position, NULL);
    source->fetcher.has_missed = true;
    pool_init(&source->copy_pool, stream->core, copy_layout(store));
    if (stream_charge(stream, bytes, "the group", err) < 0)
        return error_code(err);
    source->charged_bytes = bytes;
    if (fetcher_open_reader(&source->fetcher, sharing, err) < 0 ||
        store->kind->open_reader(store, &source->rereader, source->shape.batch_bytes, sharing,
                                 err) < 0 ||
        pool_grow(&source->copy_pool, COPY_COUNT, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < COPY_COUNT; i++)
        source->copies[i].buffer = pool_take(&source->copy_pool);
    return 0;
}

int source_join_queue(struct source *source, uint64_t total_bytes, struct error *err)
{
    struct feed_sizing sizing = source->sizing;
    sizing_add_live(&sizing, source->queue->shape, SOURCE_BUFFER, total_bytes);
    if (queue_want_buffers(source->queue, sizing.buffers, err) < 0)
        return error_code(err);
    source->sizing = sizing;
    fetcher_resize(&source->fetcher);
    return 0;
}

bool source_is_quiet(const struct source *source)
{
    for (size_t i = 0; i < COPY_COUNT; i++)
        if (source->copies[i].job.is_running)
            return false;
    return log_reader_is_quiet(&source->fetcher.reader) && log_reader_is_quiet(&source->rereader);
}

void source_withdraw_from(const struct source *source, struct exports *exports)
{
    const struct pool *const pools[] = { &source->queue->pool, &source->fetcher.reader.pool,
                                         &source->rereader.pool, &source->copy_pool };
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        for (uint32_t region = 0; region < pools[i]->region_count; region++)
            exports_forget(exports, pools[i]->regions[region]);
}

void source_close(struct source *source)
{
    for (size_t i = 0; i < COPY_COUNT && source->copies[i].buffer != NULL; i++)
        buffer_drop(source->copies[i].buffer);
    pool_empty(&source->copy_pool);
    log_reader_destroy(&source->rereader);
    fetcher_destroy(&source->fetcher);
    list_remove(&source->queue_reader.node);
    queue_unwant_buffers(source->queue, source->sizing.buffers);
    stream_refund(source->queue->stream, source->charged_bytes);
    *source = (struct source){ 0 };
}

/*
 * A message that is not yet durable is never given out: after a crash another could take its
 * position, and count as finished.
 */
struct slicer *source_front(struct source *source, struct mark next, uint64_t *budget)
{
    fetcher_take_live(&source->fetcher, next);
    const struct fetched from = fetcher_peek(&source->fetcher, next.position, budget);
    if (fetcher_error(&source->fetcher) != NULL)
        source->error = *fetcher_error(&source->fetcher);
    if (from.batch == NULL || from.batch->end.position > source->queue->store->status.end.position)
        return NULL;
    ASSERT(from.batch->mark.position <= next.position && next.position < from.batch->end.position);
    struct slicer *front = point_at(&source->front, from.batch, next.position);
    front->live = from.live;
    front->address = from.live != NULL ? from.live->entry.address : source->fetcher.reader.batch_at;
    return front;
}

void source_follow_front(struct source *source)
{
    struct slicer *front = &source->front;
    if (front->index < front->batch->count)
        return;
    fetcher_next(&source->fetcher, (struct fetched){ front->batch, front->live });
    front->batch = NULL;
}

struct slicer *source_again(struct source *source, uint64_t position, struct log_address address,
                            uint64_t *budget)
{
    struct log_reader *reader = &source->rereader;
    const struct batch *batch = &reader->batch;
    if (reader->has_batch && position == batch->end.position)
        log_reader_next(reader);
    if (reader->has_batch ? position < batch->mark.position || position > batch->end.position
                          : !reader->is_active || reader->position != position)
        log_reader_start(reader, position, address.offset != 0 ? &address : NULL);
    if (!reader->has_batch)
        source->again.batch = NULL;
    log_reader_fetch(reader);
    batch = log_reader_peek(reader, budget);
    if (reader->error.code != 0)
        source->error = reader->error;
    if (batch == NULL)
        return NULL;
    struct slicer *again = point_at(&source->again, batch, position);
    again->address = reader->batch_at;
    return again;
}

static void start_copy(struct source *source, struct copy *copy, const struct aside *aside)
{
    struct store *store = source->queue->store;
    batch_reset(&copy->batch, &copy->entry);
    batch_set_payload(&copy->batch, copy->buffer, source->copy_pool.layout.buffer_bytes);
    copy->job = (struct aside_job){ .verb = ASIDE_READ, .aside = *aside, .into = &copy->batch };
    copy->is_filled = copy->is_new = true;
    store->kind->start_aside_job(store, &copy->job);
}

struct slicer *source_copy(struct source *source, const struct aside *aside, struct slicer *room)
{
    struct copy *spare = NULL;
    for (struct copy *copy = source->copies; copy < source->copies + COPY_COUNT; copy++) {
        if (copy->is_filled && copy->job.aside.position == aside->position) {
            if (copy->job.is_running)
                return NULL;
            room->batch = NULL;
            if (copy->job.error.code == 0)
                return point_at(room, &copy->batch, aside->position);
            source->error = copy->job.error;
            return NULL;
        }
        if (!copy->is_new && copy->buffer->references == 1 &&
            (spare == NULL || !copy->is_filled ||
             (spare->is_filled && copy->job.aside.position < spare->job.aside.position)))
            spare = copy;
    }
    if (spare != NULL)
        start_copy(source, spare, aside);
    return NULL;
}

void source_stop_rereading(struct source *source)
{
    if (source->rereader.is_active)
        log_reader_stop(&source->rereader);
    log_reader_fetch(&source->rereader);
}

bool source_rest(struct source *source)
{
    log_reader_close_file(&source->fetcher.reader);
    return !source->queue->stream->broker->setup.registers_memory &&
           (pool_rest(&source->fetcher.reader.pool) || pool_rest(&source->rereader.pool));
}

void source_release(struct source *source, uint64_t position)
{
    fetcher_release(&source->fetcher, position);
}

void source_end_turn(struct source *source, struct mark next)
{
    fetcher_take_live(&source->fetcher, next);
    fetcher_read_ahead(&source->fetcher, next.position);
    for (struct copy *copy = source->copies; copy < source->copies + COPY_COUNT; copy++) {
        if (copy->is_new && !copy->job.is_running) {
            copy->is_filled = copy->job.error.code == 0;
            copy->is_new = false;
            stream_wake(source->queue->stream); /* for a member that waits for its room */
        }
    }
}
