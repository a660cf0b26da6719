/*
 * A sender moves its input from the send queue to the outlet, and tells the broker of a gap, an end
 * or a failure once all before that is confirmed. Without a link, it may read a pipe ahead.
 */
#include "base/diag.h"
#include "client/sender/sender_internal.h"
#include "client/sender/takeover.h"

/* A pipe that stays open has no other end than a stop, so there a stop finishes the input. */
static bool may_finish_input(const struct sender *sender)
{
    return !sender->queue.has_failed &&
           (!sender->is_stopping || (sender->keeps_open && !sender->setup.input->is_repeatable));
}

static bool has_all_confirmed(const struct outlet *outlet, const struct mark *due)
{
    return outlet->sending == NULL && outlet->ack.confirmed.position >= due->position;
}

static void tell_gap(struct sender *sender)
{
    const struct mark mark = sender->queue.next;
    const struct gap gap = { mark.position, mark.offset, mark.position };
    struct error err;
    if (sender->has_told_gap || !has_all_confirmed(&sender->outlet, &mark))
        return;
    sender->has_told_gap = true;
    if (link_require(sender->link, FEATURE_GAPS, "the broker", &err) < 0)
        sender_fail(sender, &err);
    else
        link_send(sender->link, FRAME_GAP, &gap, sizeof(gap));
}

/* For an input that has failed, once all that it gave is confirmed. */
static void give_up_input(struct sender *sender)
{
    const struct input *input = sender->setup.input;
    const struct abort_reason reason = abort_reason_make(ABORTED_BY_SENDER, input->error.text);
    struct error err;
    if (input->must_abort && link_require(sender->link, FEATURE_ABORT, "the broker", &err) < 0) {
        diag_error("stream %s: %s", sender->stream, err.text);
    } else if (input->must_abort) {
        link_send(sender->link, FRAME_ABORT, &reason, sizeof(reason));
        outlet_end(&sender->outlet, false);
        return;
    }
    sender_fail(sender, &input->error);
}

void sender_send(struct sender *sender)
{
    struct send_queue *queue = &sender->queue;
    struct outlet *outlet = &sender->outlet;
    if (outlet_is_finished(outlet)) {
        sender_conclude(sender);
        return;
    }
    if (sender->setup.is_held && !sender->is_stopping) {
        send_queue_read(queue);
        counter_set(sender->counters, COUNTER_held,
                    outlet_has_credit(outlet) && send_queue_is_primed(queue));
        return;
    }
    /* What can be read again need not be sent before a stop. */
    bool holds_back = sender->is_stopping && sender->setup.input->is_repeatable;
    struct error err;
    if ((queue->has_envelopes &&
         link_require(sender->link, FEATURE_ENVELOPES, "the broker", &err) < 0) ||
        (queue->has_broadcasts &&
         link_require(sender->link, FEATURE_GROUPS, "the broker", &err) < 0)) {
        sender_fail(sender, &err);
        return;
    }
    if (!holds_back) {
        send_queue_push(queue, outlet);
        send_queue_read(queue);
    }
    sender->resume.pushed_position =
        max_u64(sender->resume.pushed_position, outlet->pushed.position);
    if (send_queue_is_at_gap(queue)) {
        tell_gap(sender);
        return;
    }
    if (send_queue_is_exhausted(queue) && may_finish_input(sender))
        outlet_end(outlet, sender->keeps_open);
    if (outlet->is_ending ||
        !has_all_confirmed(outlet, holds_back ? &outlet->sent : &outlet->pushed) ||
        !(holds_back || send_queue_is_exhausted(queue)))
        return;
    if (queue->has_failed && send_queue_is_exhausted(queue))
        give_up_input(sender);
    else
        sender_fail_stopped(sender);
}

/*
 * A pipe cannot give its bytes twice, so unless sender.buffer asks for it, it waits for the
 * broker's yes. One that may stand in the middle of a message waits in any case, and one of which
 * nothing is known waits while the broker may yet tell.
 */
static bool may_read_early(const struct sender *sender)
{
    const struct input *input = sender->setup.input;
    return sender->conf->sender.buffer > 0 && !input->is_contested &&
           (takeover_knows_boundary(sender->conf, input) ||
            (sender->dialer.has_missed &&
             (input->history.found.state == PIPE_UNKNOWN || !input->history.is_same_pipe)));
}

void sender_read_ahead(struct sender *sender)
{
    struct send_queue *queue = &sender->queue;
    bool is_pipe = !sender->setup.input->is_repeatable;
    struct error err;
    if (is_pipe && (sender->resume.has_sent || may_read_early(sender))) {
        if (resume_note_reading(&sender->resume, &err) < 0)
            sender_fail(sender, &err);
        else
            send_queue_read(queue);
    }
    bool has_unsent = queue->filling_count + queue->pushed_count + queue->held_bytes > 0 ||
                      queue->ends_in_gap ||
                      sender->resume.confirmed.position < queue->next.position;
    if (sender->is_stopping && !(is_pipe && has_unsent))
        sender_fail_stopped(sender);
}
