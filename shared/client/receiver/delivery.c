#include "client/receiver/delivery.h"

#include "base/state.h"

#define POLL_PAUSE_MIN_NS (250 * MICROSECOND)
#define POLL_PAUSE_MAX_NS (20 * MILLISECOND)

enum batch_state {
    BATCH_FREE,
    BATCH_ARRIVING, /* being pulled and checked */
    BATCH_WRITING,
};

static const struct state_def batch_states[] = {
    [BATCH_FREE] = { "free", TO(BATCH_ARRIVING) },
    [BATCH_ARRIVING] = { "arriving", TO(BATCH_WRITING) | TO(BATCH_FREE) },
    [BATCH_WRITING] = { "writing", TO(BATCH_FREE) },
};

struct receiver_batch {
    enum batch_state state;
    struct delivery *delivery;
    struct list node; /* while arriving */
    struct output_request request;
    struct intake intake;
    struct message table[];
};

static void batch_move(struct receiver_batch *batch, enum batch_state next)
{
    state_check_move(batch_states, batch->state, next);
    if (batch->state == BATCH_ARRIVING)
        list_remove(&batch->node);
    counter_move_batch(batch->delivery->counters, batch->state, next);
    batch->state = next;
    if (next == BATCH_ARRIVING)
        list_append(&batch->delivery->arriving, &batch->node);
    if (next == BATCH_FREE) {
        intake_unmap(&batch->intake);
        buffer_drop(batch->intake.buffer);
    }
}

static void submit(struct delivery *delivery, struct output_request *request)
{
    delivery->busy_count++;
    delivery->output->ops->write(delivery->output, request);
}

/* Returns whether this request, and every one before it, went well. */
static bool take_result(struct delivery *delivery, const struct output_request *request)
{
    delivery->busy_count--;
    if (request->error != NULL && delivery->error.code == 0)
        delivery->error = *request->error;
    task_defer(delivery->core, delivery->wake);
    return delivery->error.code == 0;
}

static void on_opened(struct output_request *request)
{
    take_result(OWNER_OF(request, struct delivery, opening), request);
}

static void on_ended(struct output_request *request)
{
    take_result(OWNER_OF(request, struct delivery, ending), request);
}

static void on_begun(struct output_request *request)
{
    struct delivery *delivery = OWNER_OF(request, struct delivery, beginning);
    delivery->has_begun = take_result(delivery, request);
    delivery->written.bookmark = delivery->delivered.bookmark = request->bookmark;
    counter_set(delivery->counters, COUNTER_finished_at_ns, core_now(delivery->core));
}

static void on_closed(struct output_request *request)
{
    struct delivery *delivery = OWNER_OF(request, struct delivery, closing);
    delivery->has_closed = take_result(delivery, request);
    if (delivery->has_closed)
        delivery->delivered.bookmark = request->bookmark;
}

static void on_poll_due(struct timer *timer)
{
    struct delivery *delivery = OWNER_OF(timer, struct delivery, poll_timer);
    delivery->poll_pause_ns = min_u64(2 * delivery->poll_pause_ns, POLL_PAUSE_MAX_NS);
    task_defer(delivery->core, delivery->wake);
}

void delivery_init(struct delivery *delivery)
{
    timer_init(&delivery->poll_timer, on_poll_due);
    delivery->poll_pause_ns = POLL_PAUSE_MIN_NS;
    list_init(&delivery->arriving);
    counter_name_states(delivery->counters, batch_states, COUNT_OF(batch_states));
    /* A FIFO's reader is let in at once, so that it sees an end even if no byte ever comes. */
    delivery->opening = (struct output_request){ .done = on_opened };
    submit(delivery, &delivery->opening);
}

void delivery_destroy(struct delivery *delivery)
{
    timer_cancel(delivery->core, &delivery->poll_timer);
}

void delivery_begin(struct delivery *delivery, const struct output_start *start)
{
    delivery->start = *start;
    delivery->written.mark = delivery->delivered.mark = start->mark;
    counter_set(delivery->counters, COUNTER_received_offset, start->mark.offset);
    counter_set(delivery->counters, COUNTER_delivered_offset, start->mark.offset);
    delivery->beginning = (struct output_request){ .start = &delivery->start, .done = on_begun };
    submit(delivery, &delivery->beginning);
}

int delivery_open_pool(struct delivery *delivery, const struct start *start, struct error *err)
{
    const struct shape *shape = &start->shape;
    const struct pool_layout layout = {
        .buffer_bytes = shape->batch_bytes,
        .tag_bytes = sizeof(struct receiver_batch) + shape->batch_messages * sizeof(struct message),
    };
    struct output *output = delivery->output;
    counter_set_pool(delivery->counters, pool_cost(layout, shape->window));
    counter_set(delivery->counters, COUNTER_pool_buffers, shape->window);
    delivery->message_bytes = shape->message_bytes;
    delivery->content = start->content;
    if (output->holds_batches)
        return output->ops->open_pool(output, layout, shape->window, &delivery->pool, err);
    delivery->pool = &delivery->own_pool;
    pool_init(delivery->pool, delivery->core, layout);
    return pool_grow(delivery->pool, shape->window, err);
}

void delivery_close_pool(struct delivery *delivery)
{
    LIST_EACH(batch, &delivery->arriving, struct receiver_batch, node)
        batch_move(batch, BATCH_FREE);
    pool_empty(&delivery->own_pool);
    counter_set(delivery->counters, COUNTER_pool_buffers, 0);
}

struct intake *delivery_take(struct delivery *delivery)
{
    struct buffer *buffer = pool_take(delivery->pool);
    ASSERT(buffer != NULL);
    struct receiver_batch *batch = pool_tag(buffer);
    batch->delivery = delivery;
    batch->intake.buffer = buffer;
    batch_reset(&batch->intake.batch, batch->table);
    batch_move(batch, BATCH_ARRIVING);
    return &batch->intake;
}

static void count_times(const struct delivery *delivery, const struct intake *intake)
{
    uint64_t now_ns = core_now(delivery->core);
    uint64_t unix_ns = now_ns + delivery->unix_offset_ns;
    counter_add(delivery->counters, COUNTER_stage_output_ns, now_ns - intake->received_ns);
    if (intake->born_ns != 0)
        histogram_record_many(&delivery->counters->histograms[HISTOGRAM_end_to_end_latency_ns],
                              unix_ns - min_u64(unix_ns, intake->born_ns), intake->batch.count);
}

static void on_written(struct output_request *request)
{
    struct receiver_batch *batch = OWNER_OF(request, struct receiver_batch, request);
    struct delivery *delivery = batch->delivery;
    if (take_result(delivery, request)) {
        const struct batch *contents = &batch->intake.batch;
        delivery->written = (struct progress){ contents->end, request->bookmark,
                                               delivery->written.bytes + contents->bytes };
        count_times(delivery, &batch->intake);
    }
    batch_move(batch, BATCH_FREE);
}

void delivery_write(struct delivery *delivery, struct intake *intake)
{
    struct receiver_batch *batch = OWNER_OF(intake, struct receiver_batch, intake);
    ASSERT(!delivery->is_closed);
    if (delivery->closing.closing != CLOSING_NONE) { /* the next receiver gets it */
        batch_move(batch, BATCH_FREE);
        return;
    }
    batch->request = (struct output_request){
        .batch = &intake->batch,
        .message_bytes = delivery->message_bytes,
        .content = delivery->content,
        .done = on_written,
    };
    counter_set(delivery->counters, COUNTER_received_offset, intake->batch.end.offset);
    batch_move(batch, BATCH_WRITING);
    submit(delivery, &batch->request);
}

static void note_delivered(struct delivery *delivery, const struct progress *progress)
{
    counter_add_progress(delivery->counters, COUNTER_bytes_delivered,
                         progress->bytes - delivery->delivered.bytes);
    delivery->delivered = *progress;
    counter_set(delivery->counters, COUNTER_delivered_offset, delivery->delivered.mark.offset);
    counter_set(delivery->counters, COUNTER_finished_at_ns, core_now(delivery->core));
}

static void on_flushed(struct output_request *request)
{
    struct delivery *delivery = OWNER_OF(request, struct delivery, flush);
    delivery->is_flushing = false;
    if (!take_result(delivery, request))
        return;
    counter_add(delivery->counters, COUNTER_files_delivered, request->files);
    note_delivered(delivery, &delivery->flush_target);
}

void delivery_poll_soon(struct delivery *delivery)
{
    timer_set(delivery->core, &delivery->poll_timer,
              core_now(delivery->core) + delivery->poll_pause_ns);
}

/* Also after a write has failed, for what the reader took before it left. */
static void poll_reader(struct delivery *delivery)
{
    struct progress taken = delivery->delivered;
    bool is_there = delivery->output->ops->poll(delivery->output, &taken.mark, &taken.bytes);
    taken.bookmark = delivery->written.bookmark;
    if (taken.mark.position != delivery->delivered.mark.position) {
        delivery->poll_pause_ns = POLL_PAUSE_MIN_NS;
        note_delivered(delivery, &taken);
    }
    if (delivery->error.code != 0 || delivery_is_settled(delivery))
        return;
    if (is_there)
        delivery_poll_soon(delivery);
    else if (delivery->busy_count == 0)
        delivery_close(delivery, CLOSING_EARLY);
}

void delivery_pump(struct delivery *delivery)
{
    if (delivery->output->has_reader) {
        if (delivery->has_begun && !delivery->is_closed)
            poll_reader(delivery);
        return;
    }
    if (delivery->is_closed || delivery->is_flushing || delivery->error.code != 0 ||
        delivery->delivered.mark.position == delivery->written.mark.position)
        return;
    delivery->is_flushing = true;
    delivery->flush_target = delivery->written;
    delivery->flush = (struct output_request){ .done = on_flushed };
    delivery->busy_count++;
    delivery->output->ops->flush(delivery->output, &delivery->flush);
}

bool delivery_close(struct delivery *delivery, enum output_closing why)
{
    if (delivery->closing.closing == CLOSING_NONE && !delivery->is_closed) {
        delivery->closing = (struct output_request){ .closing = why, .done = on_closed };
        submit(delivery, &delivery->closing);
    }
    return delivery->has_closed && delivery->closing.closing == why;
}

void delivery_end(struct delivery *delivery)
{
    if (delivery->is_closed)
        return;
    delivery->is_closed = true;
    delivery->ending = (struct output_request){ .is_last = true, .done = on_ended };
    submit(delivery, &delivery->ending);
}

void delivery_cancel(struct delivery *delivery)
{
    delivery->is_closed = true;
    delivery->output->ops->cancel(delivery->output);
}
