/*
 * An inbox whose receiver is a member of a group tells the broker how its program is getting on.
 * The broker holds back the next messages until it hears, so the program wakes the core.
 */
#include <stdlib.h>

#include "client/inbox/inbox_internal.h"

static void pass_dropped(struct inbox *inbox)
{
    if (list_is_empty(&inbox->arrived) && inbox->taken.position < inbox->dropped.position)
        inbox->taken = inbox->dropped;
}

void inbox_note_waiting(struct inbox *inbox)
{
    if (inbox->is_member && !inbox->is_waiting)
        monitor_wake_core(inbox->setup.monitor);
    inbox->is_waiting = true;
}

void inbox_note_taken(struct inbox *inbox, bool is_at_edge)
{
    inbox->is_waiting = false;
    pass_dropped(inbox);
    if (inbox->is_member && is_at_edge)
        monitor_wake_core(inbox->setup.monitor);
}

static int check_member(const struct inbox *inbox, struct error *err)
{
    if (!inbox->is_member)
        return error_set(err, -EINVAL, "this receiver is no member of a group; set receiver.group");
    return inbox->is_stopping ? error_set(err, -EINVAL, "this receiver has been stopped") : 0;
}

int inbox_reject(struct inbox *inbox, const struct receipt *receipt, struct error *err)
{
    const struct mark end = receipt->end;
    if (check_member(inbox, err) < 0)
        return error_code(err);
    if (end.position <= inbox->acknowledged.position)
        return error_set(err, -EINVAL, "that message has been acknowledged or rejected before");
    struct rejection *rejections = reallocarray(
        inbox->rejections, align_up(inbox->rejection_count + 1, 256), sizeof(*rejections));
    if (rejections == NULL)
        return error_no_memory(err);
    inbox->rejections = rejections;
    rejections[inbox->rejection_count++] = (struct rejection){ end.position - 1, end.offset };
    if (end.position == inbox->acknowledged.position + 1)
        inbox->acknowledged = end;
    monitor_wake_core(inbox->setup.monitor);
    return 0;
}

int inbox_extend(struct inbox *inbox, struct error *err)
{
    if (check_member(inbox, err) < 0)
        return error_code(err);
    inbox->extensions++;
    monitor_wake_core(inbox->setup.monitor);
    return 0;
}

static struct inbox *lock(struct output *output)
{
    struct inbox *inbox = OWNER_OF(output, struct inbox, output);
    monitor_lock(inbox->setup.monitor);
    return inbox;
}

void inbox_get_progress(struct output *output, struct member_progress *progress)
{
    struct inbox *inbox = lock(output);
    uint64_t taken = inbox->taken.position;
    *progress = (struct member_progress){
        .started = taken,
        .passed = max_u64(taken - (taken > 0 && !inbox->is_waiting), inbox->acknowledged.position),
        .extensions = inbox->extensions,
        .is_waiting = inbox->is_waiting,
    };
    monitor_unlock(inbox->setup.monitor);
}

size_t inbox_take_rejections(struct output *output, struct rejection *out, size_t *count)
{
    struct inbox *inbox = lock(output);
    *count = min_u64(*count, inbox->rejection_count);
    size_t left = inbox->rejection_count -= *count;
    if (*count > 0) {
        memcpy(out, inbox->rejections, *count * sizeof(*out));
        memmove(inbox->rejections, inbox->rejections + *count, left * sizeof(*out));
    }
    monitor_unlock(inbox->setup.monitor);
    return left;
}

/* Broadcasts stay, since the next link goes on from the last that has arrived. */
void inbox_drop_leases(struct output *output)
{
    struct inbox *inbox = lock(output);
    LIST_EACH(parcel, &inbox->arrived, struct parcel, node) {
        inbox->dropped = parcel->batch->end;
        if (!parcel->batch->is_broadcast)
            inbox_set_aside(inbox, parcel);
    }
    pass_dropped(inbox);
    /* A program that still waits says so again. */
    inbox->is_waiting = false;
    monitor_signal(inbox->setup.monitor);
    monitor_unlock(inbox->setup.monitor);
}
