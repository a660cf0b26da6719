#include "client/sender/send_queue.h"

#include "base/state.h"
#include "reactor/sums.h"

enum batch_state {
    BATCH_FREE,
    BATCH_FILLING,
    BATCH_SUMMING,
    BATCH_READY,
    BATCH_QUEUED, /* in the outlet, for credit */
    BATCH_OFFERED,
};

static const struct state_def batch_states[] = {
    [BATCH_FREE] = { "free", TO(BATCH_FILLING) },
    [BATCH_FILLING] = { "filling", TO(BATCH_SUMMING) | TO(BATCH_FREE) },
    [BATCH_SUMMING] = { "summing", TO(BATCH_READY) | TO(BATCH_FREE) },
    [BATCH_READY] = { "ready", TO(BATCH_QUEUED) | TO(BATCH_SUMMING) | TO(BATCH_FREE) },
    [BATCH_QUEUED] = { "queued", TO(BATCH_OFFERED) | TO(BATCH_READY) },
    [BATCH_OFFERED] = { "offered", TO(BATCH_FREE) | TO(BATCH_READY) },
};

struct sender_batch {
    enum batch_state state;
    struct send_queue *queue;
    struct buffer *buffer;
    struct reserve_claim claim;
    struct input_request request;
    struct list node; /* while summing or ready */
    struct batch_scan scan;
    uint64_t requested_ns;
    uint64_t filled_ns;
    uint64_t ready_ns;
    bool was_offered; /* on any link */
    bool follows_gap;
    struct offer offer;
    struct message table[];
};

static bool is_held(enum batch_state state)
{
    return state == BATCH_SUMMING || state == BATCH_READY;
}

/* `list` is for a state in which the queue holds the batch. */
static void batch_move(struct sender_batch *batch, enum batch_state next, struct list *list)
{
    struct send_queue *queue = batch->queue;
    state_check_move(batch_states, batch->state, next);
    if (is_held(batch->state)) {
        list_remove(&batch->node);
        queue->held_bytes -= batch->offer.batch.bytes;
    }
    queue->filling_count += (uint32_t)((next == BATCH_FILLING) - (batch->state == BATCH_FILLING));
    queue->pushed_count += (uint32_t)((next >= BATCH_QUEUED) - (batch->state >= BATCH_QUEUED));
    counter_move_batch(queue->counters, batch->state, next);
    batch->state = next;
    if (is_held(next)) {
        list_append(list, &batch->node);
        queue->held_bytes += batch->offer.batch.bytes;
    }
    if (next == BATCH_FREE && queue->holds_extents)
        batch_drop_extents(&batch->offer.batch);
    if (next == BATCH_FREE) {
        reserve_set_aside(&queue->reserve, &batch->claim);
        buffer_drop(batch->buffer);
    }
}

static void on_filled(struct input_request *request)
{
    struct sender_batch *batch = OWNER_OF(request, struct sender_batch, request);
    struct batch *contents = &batch->offer.batch;
    struct send_queue *queue = batch->queue;
    queue->has_ended |= request->is_last;
    queue->has_failed |= request->has_failed;
    queue->dropped_bytes += request->dropped_bytes;
    queue->file_count = max_u64(queue->file_count, request->files);
    counter_add(queue->counters, COUNTER_bytes_dropped, request->dropped_bytes);
    counter_set(queue->counters, COUNTER_listing_digest, request->listing_digest);
    counter_set(queue->counters, COUNTER_files_sent, queue->file_count);
    task_defer(queue->core, queue->wake);
    batch->follows_gap = queue->ends_in_gap;
    queue->ends_in_gap = request->ends_in_gap || request->dropped_bytes > 0 ||
                         (queue->ends_in_gap && request->bytes == 0);
    if (request->bytes == 0 || queue->is_cut_off) {
        batch_move(batch, BATCH_FREE, NULL);
        return;
    }
    if (!queue->input->gives_messages)
        input_request_describe(request, batch->buffer, queue->shape.message_bytes, contents);
    queue->has_broadcasts |= contents->is_broadcast;
    queue->has_envelopes |= contents->has_envelopes || contents->extent_count > 1;
    batch->filled_ns = core_now(queue->core);
    batch->scan = (struct batch_scan){ 0 };
    batch_move(batch, BATCH_SUMMING, &queue->summing);
}

/* The reserve stands in for what is set aside, and does not let more be read ahead. */
static bool has_free_buffer(const struct send_queue *queue)
{
    return queue->pool.spare_count + queue->reserve.aside_count > queue->reserve.count;
}

void send_queue_read(struct send_queue *queue)
{
    if (!queue->has_ended && has_free_buffer(queue))
        reserve_collect(&queue->reserve);
    while (!queue->has_ended && has_free_buffer(queue)) {
        struct buffer *buffer = pool_take(&queue->pool);
        struct sender_batch *batch = pool_tag(buffer);
        batch->queue = queue;
        batch->buffer = buffer;
        batch->was_offered = false;
        batch->requested_ns = core_now(queue->core);
        batch->request = (struct input_request){
            .data = buffer->data,
            .pool = buffer->region,
            .capacity = queue->shape.batch_bytes,
            .is_unread = !queue->sums,
            .table = batch->table,
            .count_max = queue->shape.batch_messages,
            .batch = &batch->offer.batch,
            .done = on_filled,
        };
        batch_reset(&batch->offer.batch, batch->table);
        batch_move(batch, BATCH_FILLING, NULL);
        queue->input->ops->read(queue->input, &batch->request);
    }
}

void send_queue_drain(struct send_queue *queue)
{
    if (!queue->input->is_repeatable)
        queue->input->ops->drain(queue->input);
}

void send_queue_sum(struct send_queue *queue)
{
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(batch, &queue->summing, struct sender_batch, node) {
        if (queue->sums && core_sum(queue->core, &batch->offer.batch, &batch->scan, &budget,
                                    queue->counters) == BATCH_SCAN_MORE) {
            task_yield(queue->core, queue->wake);
            return;
        }
        batch->ready_ns = core_now(queue->core);
        batch_move(batch, BATCH_READY, &queue->ready);
    }
}

/*
 * A mark's digest covers the checksums. So they never stop again, and a batch that receivers may
 * already have keeps its table, unless the stream starts with it and a log may yet store it.
 */
void send_queue_require_sums(struct send_queue *queue)
{
    if (queue->sums)
        return;
    queue->sums = true;
    struct list unsummed;
    list_init(&unsummed);
    LIST_EACH(batch, &queue->ready, struct sender_batch, node) {
        if (!batch->was_offered || queue->next.position == 0) {
            batch->scan = (struct batch_scan){ 0 };
            batch_move(batch, BATCH_SUMMING, &unsummed);
        }
    }
    list_splice(&unsummed, &queue->summing);
    list_splice(&queue->summing, &unsummed);
    task_defer(queue->core, queue->wake);
}

static void drop_held(struct send_queue *queue)
{
    list_splice(&queue->ready, &queue->summing);
    LIST_EACH(batch, &queue->ready, struct sender_batch, node)
        batch_move(batch, BATCH_FREE, NULL);
}

void send_queue_push(struct send_queue *queue, struct outlet *outlet)
{
    LIST_EACH(batch, &queue->ready, struct sender_batch, node) {
        if (queue->pushed_count == queue->shape.window || batch->follows_gap)
            return;
        enum schedule_answer answer =
            schedule_ask(&queue->schedule, queue->next.offset, queue->pushed_count == 0);
        if (answer == SCHEDULE_OVER) {
            queue->is_cut_off = queue->has_ended = true;
            drop_held(queue);
        }
        if (answer != SCHEDULE_GO)
            return;
        batch_set_mark(&batch->offer.batch, queue->next);
        if (batch->request.is_last && queue->recheck_state != RECHECK_OVER) {
            queue->recheck.to = batch->offer.batch.end;
            if (queue->recheck_state == RECHECK_NEEDED)
                queue->recheck_state = RECHECK_DUE;
            return;
        }
        queue->next = batch->offer.batch.end;
        batch->offer.may_map =
            batch->request.may_map ||
            reserve_back(&queue->reserve, &batch->claim, batch->buffer, batch->offer.batch.bytes);
        batch_move(batch, BATCH_QUEUED, NULL);
        outlet_push(outlet, &batch->offer);
    }
}

/* A short last message must not be stored, or a file that has grown could never go on from it. */
static void on_rechecked(struct input_recheck *recheck)
{
    struct send_queue *queue = OWNER_OF(recheck, struct send_queue, recheck);
    queue->filling_count--;
    queue->recheck_state = RECHECK_OVER;
    queue->has_failed |= recheck->has_changed;
    LIST_EACH(batch, &queue->ready, struct sender_batch, node)
        if (recheck->has_changed && batch->request.is_last)
            batch_move(batch, BATCH_FREE, NULL);
    task_defer(queue->core, queue->wake);
}

void send_queue_recheck(struct send_queue *queue, struct mark origin)
{
    bool is_spent = queue->has_ended && queue->held_bytes == 0;
    if (queue->filling_count > 0 || !(queue->recheck_state == RECHECK_DUE ||
                                      (queue->recheck_state == RECHECK_NEEDED && is_spent)))
        return;
    if (is_spent)
        queue->recheck.to = queue->next;
    queue->recheck.from = origin;
    queue->recheck.done = on_rechecked;
    queue->recheck_state = RECHECK_RUNNING;
    queue->filling_count++;
    queue->input->ops->recheck(queue->input, &queue->recheck);
}

static struct sender_batch *first_held(const struct send_queue *queue)
{
    const struct list *list = list_is_empty(&queue->ready) ? &queue->summing : &queue->ready;
    return list_is_empty(list) ? NULL : OWNER_OF(list->next, struct sender_batch, node);
}

bool send_queue_is_at_gap(const struct send_queue *queue)
{
    const struct sender_batch *batch = first_held(queue);
    return batch != NULL ? batch->follows_gap : queue->ends_in_gap;
}

void send_queue_pass_gap(struct send_queue *queue)
{
    struct sender_batch *batch = first_held(queue);
    *(batch != NULL ? &batch->follows_gap : &queue->ends_in_gap) = false;
}

static struct sender_batch *batch_of(struct offer *offer)
{
    return OWNER_OF(offer, struct sender_batch, offer);
}

/* What was read ahead before the first offer counts as read at that moment. */
static void on_offered(struct outlet *outlet, struct offer *offer)
{
    struct sender_batch *batch = batch_of(offer);
    struct send_queue *queue = batch->queue;
    schedule_start(&queue->schedule, offer->batch.mark.offset, offer->offered_ns);
    uint64_t start_ns = queue->schedule.start_ns;
    uint64_t due_ns = schedule_due_ns(&queue->schedule, offer->batch.mark.offset);
    uint64_t ready_ns = max_u64(batch->ready_ns, start_ns);
    offer->due_ns = due_ns != 0 ? min_u64(due_ns, offer->offered_ns) : offer->offered_ns;
    offer->born_ns =
        queue->unix_offset_ns + (due_ns != 0 ? due_ns : max_u64(batch->filled_ns, start_ns));
    counter_add(queue->counters, COUNTER_stage_input_ns,
                ready_ns - max_u64(batch->requested_ns, start_ns));
    counter_add(queue->counters, COUNTER_stage_credit_wait_ns,
                offer->offered_ns - max_u64(ready_ns, due_ns != 0 ? offer->due_ns : 0));
    batch->was_offered = true;
    batch_move(batch, BATCH_OFFERED, NULL);
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    batch_of(offer)->queue->released = offer->batch.end.position;
    batch_move(batch_of(offer), BATCH_FREE, NULL);
}

static void on_returned(struct outlet *outlet, struct offer *offer)
{
    struct send_queue *queue = batch_of(offer)->queue;
    if (list_is_empty(&queue->returned))
        queue->next = offer->batch.mark;
    batch_move(batch_of(offer), BATCH_READY, &queue->returned);
}

const struct outlet_events send_queue_outlet_events = { on_offered, on_released, on_returned };

void send_queue_recall(struct send_queue *queue, struct outlet *outlet)
{
    outlet_destroy(outlet);
    list_splice(&queue->returned, &queue->ready);
    list_splice(&queue->ready, &queue->returned);
}

/* Where an ack was lost with its link, the next link's resume point stands for it. */
static void pass_over(struct sender_batch *batch, struct mark end)
{
    struct send_queue *queue = batch->queue;
    if (batch->was_offered)
        counter_add_progress(queue->counters, COUNTER_bytes_acknowledged,
                             end.offset - queue->next.offset);
    queue->next = end;
}

/* An earlier process may have gathered the same messages into other batches. */
static void drop_front(struct send_queue *queue, struct batch *batch)
{
    uint32_t count = (uint32_t)(queue->next.position - batch->mark.position);
    uint64_t bytes = queue->next.offset - batch->mark.offset;
    batch->table += count;
    batch->count -= count;
    batch->bytes -= bytes;
    queue->held_bytes -= bytes;
    for (; bytes >= batch->extents[0].bytes; batch->extent_count--) {
        bytes -= batch->extents[0].bytes;
        buffer_drop(batch->extents[0].buffer);
        memmove(batch->extents, batch->extents + 1,
                (batch->extent_count - 1) * sizeof(struct extent));
    }
    batch->extents[0].offset += bytes;
    batch->extents[0].bytes -= bytes;
}

bool send_queue_skip_to(struct send_queue *queue, uint64_t position)
{
    LIST_EACH(batch, &queue->ready, struct sender_batch, node) {
        struct batch *contents = &batch->offer.batch;
        batch_set_mark(contents, queue->next);
        if (contents->end.position > position) {
            pass_over(batch, batch_mark_at(contents, position));
            drop_front(queue, contents);
            break;
        }
        pass_over(batch, contents->end);
        queue->released = contents->end.position;
        batch_move(batch, BATCH_FREE, NULL);
    }
    return queue->next.position == position;
}

bool send_queue_rewind(struct send_queue *queue, struct mark origin, struct mark mark)
{
    if (queue->filling_count > 0)
        return false;
    drop_held(queue);
    queue->next = mark;
    queue->has_ended = queue->has_failed = queue->is_cut_off = false;
    queue->recheck_state = queue->input->may_change ? RECHECK_NEEDED : RECHECK_OVER;
    queue->input->ops->seek(queue->input, input_bytes_between(queue->conf->framing, origin, mark));
    return true;
}

uint64_t send_queue_batch_count(const struct conf *conf, struct shape shape, bool is_repeatable)
{
    return shape.window + (is_repeatable ? 0 : divide_up(conf->sender.buffer, shape.batch_bytes));
}

int send_queue_init(struct send_queue *queue, uint64_t batch_count, bool shared, struct error *err)
{
    const struct pool_layout layout = {
        .buffer_bytes = queue->input->gives_messages ? 0 : queue->shape.batch_bytes,
        .tag_bytes =
            sizeof(struct sender_batch) + queue->shape.batch_messages * sizeof(struct message),
        .sharing = shared ? SHARING_NEEDED : SHARING_NONE,
    };
    if (batch_count > SENDER_BATCHES_MAX)
        return error_set(err, -ERANGE,
                         "sender.buffer comes to %" PRIu64 " batches, and the limit is %u; lower "
                         "it, or make the batches larger",
                         batch_count, SENDER_BATCHES_MAX);
    list_init(&queue->summing);
    list_init(&queue->ready);
    list_init(&queue->returned);
    queue->schedule =
        (struct schedule){ .core = queue->core, .conf = queue->conf, .wake = queue->wake };
    schedule_init(&queue->schedule);
    queue->sums = true;
    queue->holds_extents = queue->input->gives_messages;
    queue->recheck_state = queue->input->may_change ? RECHECK_NEEDED : RECHECK_OVER;
    reserve_init(&queue->reserve, queue->mapper, queue->shape);
    batch_count += queue->reserve.count;
    counter_set_pool(queue->counters, pool_cost(layout, batch_count));
    counter_set(queue->counters, COUNTER_pool_buffers, batch_count);
    counter_name_states(queue->counters, batch_states, COUNT_OF(batch_states));
    pool_init(&queue->pool, queue->core, layout);
    return pool_grow(&queue->pool, (uint32_t)batch_count, err);
}

void send_queue_destroy(struct send_queue *queue)
{
    schedule_destroy(&queue->schedule);
    drop_held(queue);
    reserve_destroy(&queue->reserve);
    pool_empty(&queue->pool);
}
