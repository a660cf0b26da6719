#include "brokerd/replica/copy_out.h"

#include <stdlib.h>

#include "daemon/allocate.h"

/* For a stream that has no sender, whose window would say. */
#define WINDOW_BYTES (32 * MIB)

struct copy_out_offer {
    struct offer offer;
    struct live_batch *live; /* NULL if it was read from the log */
};

static struct copy_out *copy_out_of(struct outlet *outlet)
{
    return OWNER_OF(outlet, struct copy_out, outlet);
}

static void on_returned(struct outlet *outlet, struct offer *common)
{
    struct copy_out *copy = copy_out_of(outlet);
    struct copy_out_offer *offer = OWNER_OF(common, struct copy_out_offer, offer);
    batch_drop_extents(&common->batch);
    if (offer->live != NULL) {
        live_batch_release(offer->live);
        copy->live_count--;
    }
    copy->returned_count++;
}

/* The queue has no buffers to spare for followers, so a batch stays until it has been pulled. */
static bool holds_back(const struct queue_reader *reader, const struct batch *batch)
{
    const struct copy_out *copy = OWNER_OF(reader, struct copy_out, queue_reader);
    return copy->live_count > 0 && batch->end.position > copy->outlet.ack.released &&
           batch->mark.position < copy->outlet.pushed.position;
}

static void on_retiring(struct queue_reader *reader, const struct live_batch *batch)
{
}

static struct shape choose_shape(const struct replica *replica)
{
    const struct queue *queue = replica->queue;
    struct shape shape = replica->store->status.shape;
    uint64_t bytes = queue->is_open ? queue->shape.window * queue->shape.batch_bytes
                                    : min_u64(shape.window * shape.batch_bytes, WINDOW_BYTES);
    shape.window = (uint32_t)min_u64(max_u64(bytes / shape.batch_bytes, 2), WINDOW_MAX);
    return shape;
}

void copy_out_start(struct copy_out *copy, struct replica *replica, struct link *link,
                    struct mark start)
{
    static const struct outlet_events events = { .on_released = on_returned,
                                                 .on_returned = on_returned };
    *copy = (struct copy_out){ replica, choose_shape(replica),
                               .queue_reader = { .holds_back = holds_back, on_retiring } };
    copy->offers = allocate(copy->shape.window, sizeof(*copy->offers));
    list_init(&copy->queue_reader.node);
    pinning_add(&replica->queue->pinning, &copy->pin, link);
    outlet_init(&copy->outlet, &(struct outlet_setup){ .core = replica->stream->core,
                                                       .events = &events,
                                                       .wake = &replica->stream->pump,
                                                       .counters = &copy->counters,
                                                       .mode = MODE_AUTO,
                                                       .start = start });
    link_send(link, FRAME_FLOW, &copy->shape, sizeof(copy->shape));
    outlet_attach(&copy->outlet, link, true);
}

static int join_queue(struct copy_out *copy, struct error *err)
{
    struct queue *queue = copy->replica->queue;
    copy->pin.has_queue_pool = true;
    list_append(&queue->readers, &copy->queue_reader.node);
    if (queue_want_buffers(queue, 0, err) < 0)
        return error_code(err);
    outlet_prepare(&copy->outlet, &queue->pool);
    return 0;
}

static int open_reader(struct copy_out *copy, struct error *err)
{
    struct store *store = copy->replica->store;
    struct pinning *pinning = &copy->replica->queue->pinning;
    const struct shape *shape = &copy->shape;
    uint64_t window_bytes = shape->window * shape->batch_bytes;
    uint64_t messages = (uint64_t)shape->window * shape->batch_messages;
    uint64_t bytes =
        store->kind->reader_cost(shape, window_bytes) + messages * sizeof(struct message);
    if (stream_charge(store->stream, bytes, "a follower", err) < 0)
        return error_code(err);
    copy->charged_bytes = bytes;
    copy->tables = allocate(messages, sizeof(struct message));
    if (store->kind->open_reader(store, &copy->reader, window_bytes,
                                 transport_sharing(copy->outlet.link->transport), err) < 0)
        return error_code(err);
    copy->pin.own_bytes = pool_cost(copy->reader.pool.layout, copy->reader.pool.count);
    return pinning_update(pinning, pinning->queue_bytes, err);
}

static int refuse_mark(const struct copy_out *copy, struct error *err)
{
    return error_set(err, -EILSEQ, "its log differs from this one before %s",
                     format_mark(copy->outlet.pushed).text);
}

static int push(struct copy_out *copy, const struct batch *batch, struct live_batch *live,
                struct error *err)
{
    size_t index = copy->outlet.push_count % copy->shape.window;
    struct copy_out_offer *offer = &copy->offers[index];
    struct batch *own = &offer->offer.batch;
    if (!mark_equal(batch->mark, copy->outlet.pushed))
        return refuse_mark(copy, err);
    *own = *batch;
    own->extent_count = 0;
    for (const struct extent *extent = batch->extents;
         extent < batch->extents + batch->extent_count; extent++)
        batch_add_extent(own, extent->buffer, extent->offset, extent->bytes);
    offer->live = live;
    if (live != NULL) {
        live_batch_hold(live);
        copy->live_count++;
    } else {
        own->table = memcpy(copy->tables + index * copy->shape.batch_messages, batch->table,
                            batch->count * sizeof(struct message));
        own->is_broadcast =
            aside_index_find(copy->replica->store->status.asides, batch->mark.position, "") != NULL;
    }
    outlet_push(&copy->outlet, &offer->offer);
    return 1;
}

/* Each of these returns 1 if it has pushed a batch. */
static int push_from_log(struct copy_out *copy, uint64_t *budget, struct error *err)
{
    struct log_reader *reader = &copy->reader;
    uint64_t position = copy->outlet.pushed.position;
    if (copy->tables == NULL && open_reader(copy, err) < 0)
        return error_code(err);
    if (!reader->is_active)
        log_reader_start(reader, position, NULL);
    log_reader_fetch(reader);
    const struct batch *batch = log_reader_peek(reader, budget);
    if (batch == NULL) {
        *err = reader->error;
        return err->code;
    }
    if (push(copy, batch, NULL, err) < 0)
        return error_code(err);
    log_reader_next(reader);
    return 1;
}

static int push_next(struct copy_out *copy, bool takes_live, uint64_t *budget, struct error *err)
{
    const struct replica *replica = copy->replica;
    uint64_t position = copy->outlet.pushed.position;
    struct live_batch *live = takes_live ? queue_find(replica->queue, position) : NULL;
    if (live == NULL || live->intake.batch.mark.position > position)
        return position < replica->store->status.synced ? push_from_log(copy, budget, err) : 0;
    if (live->state < BATCH_RECEIVED)
        return 0;
    if (!copy->pin.has_queue_pool && join_queue(copy, err) < 0)
        return error_code(err);
    if (copy->reader.is_active)
        log_reader_stop(&copy->reader);
    return push(copy, &live->intake.batch, live, err);
}

int copy_out_pump(struct copy_out *copy, bool takes_live, struct error *err)
{
    const struct outlet *outlet = &copy->outlet;
    uint64_t budget = SLICE_BYTES;
    int status = 1;
    if (takes_live && !copy->pin.has_queue_pool &&
        replica_store_status(copy->replica->store).has_input && join_queue(copy, err) < 0)
        return error_code(err);
    while (status > 0 && outlet_has_credit(outlet) &&
           outlet->push_count - copy->returned_count < copy->shape.window)
        status = push_next(copy, takes_live, &budget, err);
    if (copy->reader.log != NULL)
        log_reader_fetch(&copy->reader);
    return status < 0 ? status : 0;
}

void copy_out_on_closed(struct copy_out *copy)
{
    outlet_destroy(&copy->outlet);
    list_remove(&copy->queue_reader.node);
    copy->pin.has_queue_pool = false;
    pinning_remove(&copy->replica->queue->pinning, &copy->pin);
}

bool copy_out_stop(struct copy_out *copy)
{
    if (!log_reader_is_quiet(&copy->reader))
        return false;
    log_reader_destroy(&copy->reader);
    stream_refund(copy->replica->stream, copy->charged_bytes);
    free(copy->tables);
    free(copy->offers);
    copy->replica = NULL;
    return true;
}
