#include "brokerd/replica/copy_in.h"

struct copy_in_batch {
    struct list node;
    bool is_appended;
    struct log_entry entry;
    struct intake intake;
    struct message table[];
};

static struct copy_in *copy_in_of(struct inlet *inlet)
{
    return OWNER_OF(inlet, struct copy_in, inlet);
}

static struct intake *take(struct inlet *inlet)
{
    struct copy_in *copy = copy_in_of(inlet);
    struct buffer *buffer = pool_take(&copy->pool);
    ASSERT(buffer != NULL);
    struct copy_in_batch *batch = pool_tag(buffer);
    batch->is_appended = false;
    batch->intake.buffer = buffer;
    batch_reset(&batch->intake.batch, batch->table);
    list_append(&copy->batches, &batch->node);
    return &batch->intake;
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    struct store *store = copy_in_of(inlet)->replica->store;
    struct copy_in_batch *batch = OWNER_OF(intake, struct copy_in_batch, intake);
    batch->is_appended = true;
    batch->entry.batch = &intake->batch;
    store->kind->append(store, &batch->entry);
}

static void release(struct copy_in_batch *batch)
{
    list_remove(&batch->node);
    buffer_drop(batch->intake.buffer);
}

static void return_memory(struct copy_in *copy)
{
    pool_empty(&copy->pool);
    stream_refund(copy->replica->stream, copy->charged_bytes);
    counter_set(copy->replica->stream->counters, COUNTER_pool_buffers, 0);
    copy->replica = NULL;
}

int copy_in_start(struct copy_in *copy, struct replica *replica, struct link *link,
                  struct shape shape, struct error *err)
{
    struct pinning *pinning = &replica->queue->pinning;
    const struct pool_layout layout = { .buffer_bytes = shape.batch_bytes,
                                        .tag_bytes = sizeof(struct copy_in_batch) +
                                                     shape.batch_messages * sizeof(struct message),
                                        .may_idle = true };
    uint64_t bytes = pool_cost(layout, shape.window);
    if (stream_charge(replica->stream, bytes, "a replica", err) < 0)
        return error_code(err);
    *copy = (struct copy_in){ replica, shape, .charged_bytes = bytes };
    list_init(&copy->batches);
    pool_init(&copy->pool, replica->stream->core, layout);
    pinning_add(pinning, &copy->pin, link);
    copy->pin.own_bytes = shape_pool_bytes(shape);
    counter_set(replica->stream->counters, COUNTER_pool_buffers, shape.window);
    if (pinning_update(pinning, pinning->queue_bytes, err) == 0 &&
        pool_grow(&copy->pool, shape.window, err) == 0 &&
        replica_store_open(replica->store, shape, err) == 0)
        return 0;
    pinning_remove(pinning, &copy->pin);
    return_memory(copy);
    return error_code(err);
}

static void attach(struct copy_in *copy, struct link *link, struct mark start)
{
    static const struct inlet_events events = { .take = take, .on_received = on_received };
    struct stream_context *stream = copy->replica->stream;
    inlet_init(&copy->inlet,
               &(struct inlet_setup){
                   .core = stream->core,
                   .events = &events,
                   .wake = &stream->pump,
                   .counters = stream->counters,
                   .pool = &copy->pool,
                   .shape = copy->shape,
                   .pulls_max = inlet_pulls_max(stream->conf->broker.concurrent_rdma_pulls,
                                                link->hello.rails, copy->shape),
                   .verifies = stream->conf->pipeline.verify_checksums,
                   .pulls_upstream = true,
                   .is_copy = true,
                   .locators_max = BATCH_EXTENTS_MAX,
                   .takes_inline = true,
                   .start = start,
               });
    inlet_attach(&copy->inlet, link);
    stats_set_fact(stream->broker->setup.host->stats, FACT_device, link_channel(link)->device);
    copy->is_attached = true;
}

/* The primary needs its buffer until the batch is durable here anyway, so one ack says both. */
void copy_in_pump(struct copy_in *copy, struct link *link)
{
    const struct replica_status own = replica_store_status(copy->replica->store);
    if (!copy->is_attached)
        attach(copy, link, own.durable);
    if (!own.is_open || (copy->inlet.ack.credit == 0 && !inlet_is_prepared(&copy->inlet)))
        return;
    LIST_EACH(batch, &copy->batches, struct copy_in_batch, node) {
        if (!batch->is_appended || batch->intake.batch.end.position > own.durable.position)
            break;
        release(batch);
    }
    struct ack ack = copy->inlet.ack;
    ack.credit = copy->inlet.offer_count + copy->pool.spare_count;
    ack.released = own.durable.position;
    ack.confirmed = own.durable;
    inlet_acknowledge(&copy->inlet, &ack);
}

void copy_in_on_closed(struct copy_in *copy)
{
    pinning_remove(&copy->replica->queue->pinning, &copy->pin);
    if (copy->is_attached)
        inlet_destroy(&copy->inlet);
}

bool copy_in_stop(struct copy_in *copy)
{
    if (!replica_store_close(copy->replica->store))
        return false;
    LIST_EACH(batch, &copy->batches, struct copy_in_batch, node)
        release(batch);
    return_memory(copy);
    return true;
}
