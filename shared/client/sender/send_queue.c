#include "client/sender/send_queue.h"

#include "base/state.h"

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
    struct supply *supply;
    struct buffer *buffer;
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

/* `list` is for a state in which the supply holds the batch. */
static void batch_move(struct sender_batch *batch, enum batch_state next, struct list *list)
{
    struct supply *supply = batch->supply;
    state_check_move(batch_states, batch->state, next);
    if (is_held(batch->state)) {
        list_remove(&batch->node);
        supply->held_bytes -= batch->offer.batch.bytes;
    }
    supply->filling_count += (uint32_t)((next == BATCH_FILLING) - (batch->state == BATCH_FILLING));
    supply->pushed_count += (uint32_t)((next >= BATCH_QUEUED) - (batch->state >= BATCH_QUEUED));
    counter_move_batch(supply->counters, batch->state, next);
    batch->state = next;
    if (is_held(next)) {
        list_append(list, &batch->node);
        supply->held_bytes += batch->offer.batch.bytes;
    }
    if (next == BATCH_FREE)
        buffer_drop(batch->buffer);
}

static void on_filled(struct input_request *request)
{
    struct sender_batch *batch = OWNER_OF(request, struct sender_batch, request);
    struct batch *contents = &batch->offer.batch;
    struct supply *supply = batch->supply;
    supply->has_ended |= request->is_last;
    supply->has_failed |= request->has_failed;
    counter_add(supply->counters, COUNTER_bytes_dropped, request->dropped_bytes);
    counter_set(supply->counters, COUNTER_listing_digest, request->listing_digest);
    if (request->files > counter_get(supply->counters, COUNTER_files_sent))
        counter_set(supply->counters, COUNTER_files_sent, request->files);
    task_defer(supply->core, supply->wake);
    batch->follows_gap = supply->ends_in_gap;
    supply->ends_in_gap =
        request->dropped_bytes > 0 || (supply->ends_in_gap && request->bytes == 0);
    if (request->bytes == 0 || supply->is_cut_off) {
        batch_move(batch, BATCH_FREE, NULL);
        return;
    }
    input_request_describe(request, batch->buffer, supply->shape.message_bytes, contents);
    batch->filled_ns = core_now(supply->core);
    batch->scan = (struct batch_scan){ 0 };
    batch_move(batch, BATCH_SUMMING, &supply->summing);
}

void supply_read(struct supply *supply)
{
    while (!supply->has_ended && supply->pool.spare_count > 0) {
        struct buffer *buffer = pool_take(&supply->pool);
        struct sender_batch *batch = pool_tag(buffer);
        batch->supply = supply;
        batch->buffer = buffer;
        batch->was_offered = false;
        batch->requested_ns = core_now(supply->core);
        batch->request = (struct input_request){
            .data = buffer->data,
            .capacity = supply->shape.batch_bytes,
            .is_unread = !supply->sums,
            .table = batch->table,
            .count_max = supply->shape.batch_messages,
            .done = on_filled,
        };
        batch_move(batch, BATCH_FILLING, NULL);
        supply->input->ops->read(supply->input, &batch->request);
    }
}

void supply_drain(struct supply *supply)
{
    if (!supply->input->is_repeatable)
        supply->input->ops->drain(supply->input);
}

void supply_sum(struct supply *supply)
{
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(batch, &supply->summing, struct sender_batch, node) {
        if (supply->sums &&
            batch_sum(&batch->offer.batch, &batch->scan, &budget) == BATCH_SCAN_MORE) {
            task_yield(supply->core, supply->wake);
            return;
        }
        batch->ready_ns = core_now(supply->core);
        batch_move(batch, BATCH_READY, &supply->ready);
    }
}

/*
 * A mark's digest covers the checksums. So they never stop again, and a batch that receivers may
 * already have keeps its table, unless the stream starts with it and a log may yet store it.
 */
void supply_require_sums(struct supply *supply)
{
    if (supply->sums)
        return;
    supply->sums = true;
    struct list unsummed;
    list_init(&unsummed);
    LIST_EACH(batch, &supply->ready, struct sender_batch, node) {
        if (!batch->was_offered || supply->next.position == 0) {
            batch->scan = (struct batch_scan){ 0 };
            batch_move(batch, BATCH_SUMMING, &unsummed);
        }
    }
    list_splice(&unsummed, &supply->summing);
    list_splice(&supply->summing, &unsummed);
    task_defer(supply->core, supply->wake);
}

static void drop_held(struct supply *supply)
{
    list_splice(&supply->ready, &supply->summing);
    LIST_EACH(batch, &supply->ready, struct sender_batch, node)
        batch_move(batch, BATCH_FREE, NULL);
}

void supply_push(struct supply *supply, struct outlet *outlet)
{
    LIST_EACH(batch, &supply->ready, struct sender_batch, node) {
        if (supply->pushed_count == supply->shape.window || batch->follows_gap)
            return;
        enum schedule_answer answer =
            schedule_ask(&supply->schedule, supply->next.offset, supply->pushed_count == 0);
        if (answer == SCHEDULE_OVER) {
            supply->is_cut_off = supply->has_ended = true;
            drop_held(supply);
        }
        if (answer != SCHEDULE_GO)
            return;
        batch_set_mark(&batch->offer.batch, supply->next);
        if (batch->request.is_last && supply->recheck_state != RECHECK_OVER) {
            supply->recheck.to = batch->offer.batch.end;
            if (supply->recheck_state == RECHECK_NEEDED)
                supply->recheck_state = RECHECK_DUE;
            return;
        }
        supply->next = batch->offer.batch.end;
        batch_move(batch, BATCH_QUEUED, NULL);
        outlet_push(outlet, &batch->offer);
    }
}

/* A short last message must not be stored, or a file that has grown could never go on from it. */
static void on_rechecked(struct input_recheck *recheck)
{
    struct supply *supply = OWNER_OF(recheck, struct supply, recheck);
    supply->filling_count--;
    supply->recheck_state = RECHECK_OVER;
    supply->has_failed |= recheck->has_changed;
    LIST_EACH(batch, &supply->ready, struct sender_batch, node)
        if (recheck->has_changed && batch->request.is_last)
            batch_move(batch, BATCH_FREE, NULL);
    task_defer(supply->core, supply->wake);
}

void supply_recheck(struct supply *supply, struct mark origin)
{
    bool is_spent = supply->has_ended && supply->held_bytes == 0;
    if (supply->filling_count > 0 || !(supply->recheck_state == RECHECK_DUE ||
                                       (supply->recheck_state == RECHECK_NEEDED && is_spent)))
        return;
    if (is_spent)
        supply->recheck.to = supply->next;
    supply->recheck.from = origin;
    supply->recheck.done = on_rechecked;
    supply->recheck_state = RECHECK_RUNNING;
    supply->filling_count++;
    supply->input->ops->recheck(supply->input, &supply->recheck);
}

static struct sender_batch *first_held(const struct supply *supply)
{
    const struct list *list = list_is_empty(&supply->ready) ? &supply->summing : &supply->ready;
    return list_is_empty(list) ? NULL : OWNER_OF(list->next, struct sender_batch, node);
}

bool supply_is_at_gap(const struct supply *supply)
{
    const struct sender_batch *batch = first_held(supply);
    return batch != NULL ? batch->follows_gap : supply->ends_in_gap;
}

void supply_pass_gap(struct supply *supply)
{
    struct sender_batch *batch = first_held(supply);
    *(batch != NULL ? &batch->follows_gap : &supply->ends_in_gap) = false;
}

static struct sender_batch *batch_of(struct offer *offer)
{
    return OWNER_OF(offer, struct sender_batch, offer);
}

/* What was read ahead before the first offer counts as read at that moment. */
static void on_offered(struct outlet *outlet, struct offer *offer)
{
    struct sender_batch *batch = batch_of(offer);
    struct supply *supply = batch->supply;
    schedule_start(&supply->schedule, offer->batch.mark.offset, offer->offered_ns);
    uint64_t start_ns = supply->schedule.start_ns;
    uint64_t due_ns = schedule_due_ns(&supply->schedule, offer->batch.mark.offset);
    uint64_t ready_ns = max_u64(batch->ready_ns, start_ns);
    offer->due_ns = due_ns != 0 ? min_u64(due_ns, offer->offered_ns) : offer->offered_ns;
    offer->born_ns =
        supply->unix_offset_ns + (due_ns != 0 ? due_ns : max_u64(batch->filled_ns, start_ns));
    counter_add(supply->counters, COUNTER_stage_input_ns,
                ready_ns - max_u64(batch->requested_ns, start_ns));
    counter_add(supply->counters, COUNTER_stage_credit_wait_ns,
                offer->offered_ns - max_u64(ready_ns, due_ns != 0 ? offer->due_ns : 0));
    batch->was_offered = true;
    batch_move(batch, BATCH_OFFERED, NULL);
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    batch_move(batch_of(offer), BATCH_FREE, NULL);
}

static void on_returned(struct outlet *outlet, struct offer *offer)
{
    struct supply *supply = batch_of(offer)->supply;
    if (list_is_empty(&supply->returned))
        supply->next = offer->batch.mark;
    batch_move(batch_of(offer), BATCH_READY, &supply->returned);
}

const struct outlet_events supply_outlet_events = { on_offered, on_released, on_returned };

void supply_recall(struct supply *supply, struct outlet *outlet)
{
    outlet_destroy(outlet);
    list_splice(&supply->returned, &supply->ready);
    list_splice(&supply->ready, &supply->returned);
}

/* Where an ack was lost with its link, the next link's place stands for it. */
static void pass_over(struct sender_batch *batch, struct mark end)
{
    struct supply *supply = batch->supply;
    if (batch->was_offered)
        counter_add_progress(supply->counters, COUNTER_bytes_acknowledged,
                             end.offset - supply->next.offset);
    supply->next = end;
}

/* An earlier process may have gathered the same messages into other batches. */
static void drop_front(struct supply *supply, struct batch *batch)
{
    uint32_t count = (uint32_t)(supply->next.position - batch->mark.position);
    uint64_t bytes = supply->next.offset - batch->mark.offset;
    batch->table += count;
    batch->count -= count;
    batch->bytes -= bytes;
    batch->extents[0].offset += bytes;
    batch->extents[0].bytes -= bytes;
    supply->held_bytes -= bytes;
}

bool supply_skip_to(struct supply *supply, uint64_t position)
{
    LIST_EACH(batch, &supply->ready, struct sender_batch, node) {
        struct batch *contents = &batch->offer.batch;
        batch_set_mark(contents, supply->next);
        if (contents->end.position > position) {
            pass_over(batch, batch_mark_at(contents, position));
            drop_front(supply, contents);
            break;
        }
        pass_over(batch, contents->end);
        batch_move(batch, BATCH_FREE, NULL);
    }
    return supply->next.position == position;
}

bool supply_rewind(struct supply *supply, struct mark origin, struct mark mark)
{
    if (supply->filling_count > 0)
        return false;
    drop_held(supply);
    supply->next = mark;
    supply->has_ended = supply->has_failed = supply->is_cut_off = false;
    supply->recheck_state = supply->input->may_change ? RECHECK_NEEDED : RECHECK_OVER;
    supply->input->ops->seek(supply->input,
                             input_bytes_between(supply->conf->framing, origin, mark));
    return true;
}

uint64_t supply_batch_count(const struct conf *conf, struct shape shape, bool is_repeatable)
{
    return shape.window + (is_repeatable ? 0 : divide_up(conf->sender.buffer, shape.batch_bytes));
}

int supply_init(struct supply *supply, uint64_t batch_count, bool shared, struct error *err)
{
    const struct pool_layout layout = {
        .buffer_bytes = supply->shape.batch_bytes,
        .tag_bytes =
            sizeof(struct sender_batch) + supply->shape.batch_messages * sizeof(struct message),
        .shared = shared,
    };
    if (batch_count > SENDER_BATCHES_MAX)
        return error_set(err, -ERANGE,
                         "sender.buffer comes to %" PRIu64 " batches, and the limit is %u; lower "
                         "it, or make the batches larger",
                         batch_count, SENDER_BATCHES_MAX);
    list_init(&supply->summing);
    list_init(&supply->ready);
    list_init(&supply->returned);
    supply->schedule =
        (struct schedule){ .core = supply->core, .conf = supply->conf, .wake = supply->wake };
    schedule_init(&supply->schedule);
    supply->sums = true;
    supply->recheck_state = supply->input->may_change ? RECHECK_NEEDED : RECHECK_OVER;
    counter_set_pool(supply->counters, pool_cost(layout, batch_count));
    counter_set(supply->counters, COUNTER_pool_buffers, batch_count);
    counter_name_states(supply->counters, batch_states, COUNT_OF(batch_states));
    pool_init(&supply->pool, supply->core, layout);
    return pool_grow(&supply->pool, (uint32_t)batch_count, err);
}

void supply_destroy(struct supply *supply)
{
    schedule_destroy(&supply->schedule);
    drop_held(supply);
    pool_empty(&supply->pool);
}
