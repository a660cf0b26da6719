/* A sender lives through one link after another. This file starts it, pumps it and stops it. */
#include <stdlib.h>

#include "base/state.h"
#include "client/sender/sender_internal.h"

static const struct state_def phases[] = {
    [SENDER_RESTING] = { "resting", TO(SENDER_DIALING) | TO(SENDER_DONE) },
    [SENDER_DIALING] = { "dialing", TO(SENDER_CHECKING) | TO(SENDER_RESTING) },
    [SENDER_CHECKING] = { "checking", TO(SENDER_BEGUN) | TO(SENDER_RESTING) },
    [SENDER_BEGUN] = { "begun", TO(SENDER_SENDING) | TO(SENDER_RESTING) },
    [SENDER_SENDING] = { "sending", TO(SENDER_RECALLING) },
    [SENDER_RECALLING] = { "recalling", TO(SENDER_RESTING) },
    [SENDER_DONE] = { "done", 0 },
};

void sender_move(struct sender *sender, enum sender_phase next)
{
    state_check_move(phases, sender->phase, next);
    sender->phase = next;
    sender_wake(sender);
}

void sender_leave(struct sender *sender, const struct error *why)
{
    sender->is_leaving = true;
    sender->setup.input->ops->cancel(sender->setup.input);
    direct_server_close(&sender->direct);
    if (sender->link != NULL)
        link_part(sender->link, why);
    sender_wake(sender);
}

void sender_fail(struct sender *sender, const struct error *why)
{
    if (sender->is_leaving)
        return;
    struct error told = sender->failure = client_outcome(why);
    /* Whatever it was here, the broker must not take it for a passing thing. */
    if (told.code != -ERROR_CONFLICT)
        told.code = -ERROR_REFUSED;
    sender_leave(sender, &told);
}

void sender_fail_stopped(struct sender *sender)
{
    struct error err;
    error_format(&err, -ERROR_STOPPED, "the sender was stopped");
    sender_fail(sender, &err);
}

static void on_stop_deadline(struct timer *timer)
{
    sender_fail_stopped(OWNER_OF(timer, struct sender, stop_deadline));
}

static void show_watermarks(const struct sender *sender)
{
    uint64_t confirmed = sender->resume.confirmed.offset;
    uint64_t released = sender->outlet.released_offset;
    bool persists = sender->resume.persists;
    counter_set(sender->counters, persists ? COUNTER_durable_offset : COUNTER_delivered_offset,
                confirmed);
    if (persists)
        counter_set_at_risk(sender->counters, released - min_u64(released, confirmed));
}

static void take_turn(struct sender *sender)
{
    struct outlet *outlet = &sender->outlet;
    if ((sender->phase == SENDER_SENDING || sender->phase == SENDER_RECALLING) &&
        (outlet->ack.confirmed.position > outlet->setup.start.position || outlet->ack.has_start))
        sender->resume.confirmed = outlet->ack.confirmed;
    if (sender->resume.has_sent)
        show_watermarks(sender);
    if (sender->direct.failure.code != 0)
        sender_fail(sender, &sender->direct.failure);
    if (sender->phase == SENDER_RECALLING && direct_server_is_empty(&sender->direct)) {
        send_queue_recall(&sender->queue, outlet);
        sender_move(sender, SENDER_RESTING);
    }
    if (sender->is_leaving) {
        if (sender->phase == SENDER_RESTING && sender->queue.filling_count == 0)
            sender_finish(sender);
        return;
    }
    send_queue_sum(&sender->queue);
    if (sender->phase == SENDER_SENDING)
        sender_send(sender);
    else
        sender_read_ahead(sender);
    if (!sender->is_leaving && sender->phase == SENDER_CHECKING)
        sender_check_input(sender);
    if (!sender->is_leaving)
        send_queue_recheck(&sender->queue, sender->resume.origin);
    if (!sender->is_leaving && sender->phase == SENDER_RESTING)
        sender_dial(sender);
    atomic_store_explicit(&sender->setup.input->fills_whole_batches,
                          sender->phase != SENDER_SENDING || !outlet_has_credit(outlet),
                          memory_order_relaxed);
}

static void pump(struct task *task)
{
    struct sender *sender = OWNER_OF(task, struct sender, pump);
    struct input *input = sender->setup.input;
    take_turn(sender);
    if (input->gives_messages)
        input->ops->follow(input);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct sender *sender = OWNER_OF(watch, struct sender, stall);
    const struct outlet *outlet = &sender->outlet;
    if (!link_is_open(sender->link))
        return STALL_CONNECTING;
    if (sender->phase == SENDER_CHECKING)
        return STALL_CHECKING;
    if (sender->phase == SENDER_SENDING && !outlet->is_ending && outlet_is_empty(outlet) &&
        outlet_has_credit(outlet))
        return STALL_INPUT;
    return sender->broker_stall != STALL_NONE ? sender->broker_stall : STALL_BROKER;
}

/* Pools are made no larger than the input can fill, unless a later one may be larger. */
static void make_hello(struct sender *sender)
{
    const struct conf *conf = sender->conf;
    bool is_sized = !sender->keeps_open && !framing_varies(conf->sender.framing) &&
                    conf->sender.size_distribution == SIZES_FIXED;
    const struct input *input = sender->setup.input;
    uint64_t input_bytes = is_sized ? input->total_bytes : SIZE_UNKNOWN;
    sender->hello = (struct hello){
        .role = PEER_SENDER,
        .channels = (uint8_t)conf->sender_to_broker.channels,
        .verifies = conf->pipeline.verify_checksums,
        .grows = input->gives_messages,
        .shape =
            input->gives_messages ? input->shape : shape_fit(conf_sender_shape(conf), input_bytes),
        .input_bytes = input_bytes,
    };
    hello_set_mode(&sender->hello, conf->sender_to_broker.transfer_mode);
    core_random(sender->core, &sender->hello.instance, sizeof(sender->hello.instance));
    text_format(sender->hello.stream, sizeof(sender->hello.stream), "%s", sender->stream);
}

static int make_queue(struct sender *sender, struct error *err)
{
    const struct sender_setup *setup = &sender->setup;
    const struct shape shape = sender->hello.shape;
    bool buffers_ahead = !setup->input->is_repeatable && !setup->input->gives_messages;
    sender->queue =
        (struct send_queue){ .core = sender->core,
                             .input = setup->input,
                             .conf = &sender->conf->sender,
                             .counters = sender->counters,
                             .wake = &sender->pump,
                             .shape = shape,
                             .unix_offset_ns = setup->host.unix_offset_ns,
                             .mapper =
                                 setup->input->gives_messages ? NULL : sender_setup_mapper(setup) };
    return send_queue_init(&sender->queue,
                           send_queue_batch_count(sender->conf, shape, !buffers_ahead),
                           sender_setup_sharing(setup) != SHARING_NONE, err);
}

int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err)
{
    const struct client_host *host = &setup->host;
    struct sender *sender = calloc(1, sizeof(*sender));
    if (sender == NULL)
        return error_no_memory(err);
    sender->setup = *setup;
    sender->conf = host->conf;
    sender->core = host->core;
    sender->stream = host->conf->pipeline.stream;
    sender->keeps_open = host->conf->sender.on_eof == ON_EOF_KEEP_OPEN;
    sender->counters = stats_open_stream(host->stats, sender->stream, err);
    make_hello(sender);
    if (sender->counters == NULL || make_queue(sender, err) < 0) {
        if (sender->counters != NULL)
            stats_close_stream(sender->counters);
        free(sender);
        return error_code(err);
    }
    sender->resume = (struct resume){ .conf = host->conf, .queue = &sender->queue };
    /* The first turn starts reads before it says so. */
    atomic_store(&sender->setup.input->fills_whole_batches, true);
    task_init(&sender->pump, pump);
    timer_init(&sender->stop_deadline, on_stop_deadline);
    direct_server_init(&sender->direct, host, &sender->outlet, &sender->pump);
    sender_init_dialer(sender);
    sender->stall = (struct stall_watch){ .core = host->core,
                                          .counters = sender->counters,
                                          .stream = sender->stream,
                                          .cause = stall_cause };
    stall_watch_start(&sender->stall);
    sender_wake(sender);
    *out = sender;
    return 0;
}

void sender_release(struct sender *sender)
{
    sender->setup.is_held = false;
    counter_set(sender->counters, COUNTER_held, 0);
    sender_wake(sender);
}

void sender_stop(struct sender *sender)
{
    sender->is_stopping = true;
    send_queue_drain(&sender->queue);
    timer_set(sender->core, &sender->stop_deadline,
              core_now(sender->core) + conf_drain_ns(&sender->conf->pipeline));
    sender_wake(sender);
}

void sender_cancel(struct sender *sender, bool is_polite)
{
    if (sender->phase == SENDER_DONE)
        return;
    sender_fail_stopped(sender);
    if (!is_polite && sender->link != NULL)
        link_close(sender->link, &sender->failure);
}

struct sender_progress sender_progress(const struct sender *sender)
{
    const struct resume *resume = &sender->resume;
    const struct send_queue *queue = &sender->queue;
    if (!resume->has_sent && !sender->is_concluded)
        return (struct sender_progress){ 0 };
    bool is_empty = queue->pushed_count == 0 && queue->held_bytes == 0;
    bool is_idle = is_empty && resume->confirmed.position == queue->next.position;
    return (struct sender_progress){
        .has_begun = true,
        .is_idle = is_idle,
        /* Without a log receivers confirm, and one may be waiting for the larger message first. */
        .may_reshape = resume->persists ? is_idle : is_empty,
        .is_concluded = sender->is_concluded,
        .first = resume->first_position,
        .released = queue->released,
        .confirmed = resume->confirmed.position,
    };
}

void sender_forget_region(struct sender *sender, const struct region *region)
{
    if (sender->phase == SENDER_SENDING || sender->phase == SENDER_RECALLING)
        exports_forget(&sender->outlet.exports, region);
}

void sender_destroy(struct sender *sender)
{
    stall_watch_stop(&sender->stall);
    dialer_destroy(&sender->dialer);
    timer_cancel(sender->core, &sender->stop_deadline);
    task_cancel(&sender->pump);
    send_queue_destroy(&sender->queue);
    stats_close_stream(sender->counters);
    free(sender);
}
