/* The program's side of an inbox. Every function here runs with the monitor's lock. */
#include "client/inbox/inbox_internal.h"

static int give_result(const struct inbox *inbox, struct error *err)
{
    *err = inbox->result;
    return error_code(err);
}

static bool is_at_end(const struct inbox *inbox)
{
    return inbox->result.code == -ENODATA || inbox->result.code == -ERROR_INCOMPLETE;
}

int inbox_await_start(struct inbox *inbox, struct deadline *deadline, struct error *err)
{
    while (!inbox->is_welcome && !inbox->has_result)
        if (monitor_wait(inbox->setup.monitor, deadline, err) < 0)
            return error_code(err);
    return inbox->is_welcome ? 0 : give_result(inbox, err);
}

void inbox_set_aside(struct inbox *inbox, struct parcel *parcel)
{
    parcel->taken_count = parcel->batch->count;
    list_remove(&parcel->node);
    bool is_held = parcel->view_count > 0 || parcel->copy_count > 0;
    list_append(is_held ? &inbox->held : &inbox->released, &parcel->node);
    if (!is_held)
        monitor_wake_core(inbox->setup.monitor);
}

static int refuse_stopped(struct error *err)
{
    return error_set(err, -EINVAL, "this receiver has been stopped; open another");
}

static int await_parcel(struct inbox *inbox, struct deadline *deadline, struct error *err)
{
    while (list_is_empty(&inbox->arrived) || inbox->is_stopping) {
        if (inbox->is_stopping)
            return refuse_stopped(err);
        if (inbox->has_result)
            return give_result(inbox, err);
        if (inbox->needs_all_memory && inbox->held_count > 0)
            return error_set(err, -ENOBUFS, NEEDS_ALL_MEMORY_TEXT);
        if (inbox->landing != NULL && inbox->landing->held_count == inbox->buffer_count)
            return error_set(err, -ENOBUFS,
                             "the program holds messages in all %" PRIu32 " buffers; release some "
                             "first, or raise broker_to_receiver.max_concurrent_batches",
                             inbox->buffer_count);
        inbox_note_waiting(inbox);
        if (monitor_wait(inbox->setup.monitor, deadline, err) < 0)
            return error_code(err);
    }
    return 0;
}

static bool follows_gap(const struct inbox *inbox, uint64_t position)
{
    const struct gap *gap = inbox->gaps.count > 0 ? gap_list_find(&inbox->gaps, position) : NULL;
    return gap != NULL && gap->position <= position;
}

int inbox_take(struct inbox *inbox, struct view *view, struct deadline *deadline, struct error *err)
{
    if (await_parcel(inbox, deadline, err) < 0)
        return error_code(err);
    struct parcel *parcel = OWNER_OF(inbox->arrived.next, struct parcel, node);
    const struct batch *batch = parcel->batch;
    const struct message *message = &batch->table[parcel->taken_count];
    uint64_t position = batch_position(batch, parcel->taken_count);
    view->data = extent_data(batch->extents) + parcel->taken_bytes;
    view->envelope = (struct envelope){ .payload_bytes = message->bytes };
    if (batch->has_envelopes && !envelope_read(&view->envelope, view->data, message->bytes))
        return error_set(err, -ERROR_REFUSED,
                         "the message at position %" PRIu64 " has a malformed envelope; seek to "
                         "the next position to go on without it",
                         position);
    inbox->taken = mark_advance(parcel->taken_count == 0 ? batch->mark : inbox->taken, message, 1);
    parcel->taken_bytes += message->bytes;
    if (parcel->view_count++ == 0) {
        parcel->landing->held_count++;
        inbox->held_count++;
    }
    if (++parcel->taken_count == batch->count)
        inbox_set_aside(inbox, parcel);
    view->parcel = parcel;
    view->position = position;
    view->is_broadcast = batch->is_broadcast && inbox->is_member;
    view->time_ns = batch->time_ns;
    view->follows_gap = follows_gap(inbox, position);
    view->are_buffers_low =
        inbox->held_count + max_u64(inbox->buffer_count / 4, 1) > inbox->buffer_count;
    view->receipt = (struct receipt){ inbox->taken, inbox->generation };
    inbox->next_position = position + 1;
    inbox_note_taken(inbox, parcel->taken_count == 1 || parcel->taken_count == batch->count);
    return 0;
}

void inbox_release(struct inbox *inbox, struct parcel *parcel)
{
    if (--parcel->view_count > 0)
        return;
    parcel->landing->held_count--;
    inbox->held_count--;
    if (parcel->taken_count == parcel->batch->count)
        inbox_set_aside(inbox, parcel);
}

const struct region *inbox_begin_copy(struct inbox *inbox, struct parcel *parcel)
{
    parcel->copy_count++;
    return inbox->setup.memory == NULL ? parcel->batch->extents[0].buffer->region : NULL;
}

void inbox_end_copy(struct inbox *inbox, struct parcel *parcel)
{
    if (--parcel->copy_count == 0 && parcel->taken_count == parcel->batch->count)
        inbox_set_aside(inbox, parcel);
}

/* The receiver asks for it from time to time. Only a group can be waiting for it. */
void inbox_acknowledge(struct inbox *inbox, const struct receipt *receipt)
{
    const struct receipt last = { inbox->taken, inbox->generation };
    receipt = receipt != NULL ? receipt : &last;
    if (receipt->generation == inbox->receiver_generation &&
        receipt->end.position > inbox->acknowledged.position &&
        receipt->end.position <= inbox->taken.position)
        inbox->acknowledged = receipt->end;
    if (inbox->is_member && list_is_empty(&inbox->arrived))
        monitor_wake_core(inbox->setup.monitor);
}

int inbox_seek(struct inbox *inbox, const char *from, struct error *err)
{
    if (inbox->is_stopping)
        return refuse_stopped(err);
    if (inbox->is_member)
        return error_set(err, -EINVAL,
                         "a member cannot seek, since its group chooses its messages");
    if (inbox->is_done)
        return give_result(inbox, err);
    if (inbox->is_welcome && !inbox->broker_persists)
        return error_set(err, -EINVAL,
                         "a seek needs a log, and the broker has passthrough_persist = false");
    if (strlen(from) >= sizeof(inbox->from))
        return error_set(err, -EINVAL, "that is too long for a position or a time");
    text_format(inbox->from, sizeof(inbox->from), "%s", from);
    inbox->generation++;
    inbox->has_result = false;
    LIST_EACH(parcel, &inbox->arrived, struct parcel, node)
        inbox_set_aside(inbox, parcel);
    monitor_wake_core(inbox->setup.monitor);
    return 0;
}

uint64_t inbox_position(const struct inbox *inbox)
{
    return inbox->generation == inbox->receiver_generation ? inbox->next_position : 0;
}

int inbox_stop(struct inbox *inbox, struct deadline *deadline, struct error *err)
{
    if (!inbox->is_stopping) {
        inbox->is_stopping = true;
        monitor_signal(inbox->setup.monitor);
        monitor_wake_core(inbox->setup.monitor);
    }
    while (!inbox->is_done)
        if (monitor_wait(inbox->setup.monitor, deadline, err) < 0)
            return error_code(err);
    return is_at_end(inbox) || inbox->result.code == -ERROR_STOPPED ? 0 : give_result(inbox, err);
}
