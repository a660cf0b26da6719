/* A sender's life: one link after another, each taken up where the stream stands. */
#include "client/sender/sender.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "client/dialer.h"
#include "client/sender/direct_server.h"
#include "client/sender/resume.h"
#include "client/sender/takeover.h"
#include "hop/stall.h"

enum phase {
    PHASE_RESTING,
    PHASE_DIALING,  /* until the broker has given the resume point */
    PHASE_CHECKING, /* passing over what the broker has, and comparing it */
    PHASE_BEGUN,    /* until the broker is ready */
    PHASE_SENDING,
    PHASE_RECALLING, /* the link has closed, and receivers may still be pulling */
    PHASE_DONE,
};

static const struct state_def phases[] = {
    [PHASE_RESTING] = { "resting", TO(PHASE_DIALING) | TO(PHASE_DONE) },
    [PHASE_DIALING] = { "dialing", TO(PHASE_CHECKING) | TO(PHASE_RESTING) },
    [PHASE_CHECKING] = { "checking", TO(PHASE_BEGUN) | TO(PHASE_RESTING) },
    [PHASE_BEGUN] = { "begun", TO(PHASE_SENDING) | TO(PHASE_RESTING) },
    [PHASE_SENDING] = { "sending", TO(PHASE_RECALLING) },
    [PHASE_RECALLING] = { "recalling", TO(PHASE_RESTING) },
    [PHASE_DONE] = { "done", 0 },
};

struct sender {
    struct sender_setup setup;
    const struct conf *conf;
    struct core *core;
    const char *stream;
    struct counters *counters;
    struct task pump;
    struct send_queue queue;
    struct resume resume;
    struct redial redial;
    struct stall_watch stall;
    struct hello hello; /* its stream_id is zero until the first resume point */

    enum phase phase;
    struct link *link;
    bool passes_through;
    bool has_told_gap; /* and awaits the broker's answer */
    enum stall broker_stall;
    struct outlet outlet;
    struct direct_server direct;

    bool keeps_open;
    bool is_welcome;        /* by any link so far */
    bool has_missed_broker; /* an attempt has failed */
    bool is_stopping;
    struct timer stop_deadline;
    bool is_leaving;
    struct error failure;
};

static void wake(struct sender *sender)
{
    task_defer(sender->core, &sender->pump);
}

static void move(struct sender *sender, enum phase next)
{
    state_check_move(phases, sender->phase, next);
    sender->phase = next;
    wake(sender);
}

static void leave(struct sender *sender, const struct error *why)
{
    sender->is_leaving = true;
    sender->setup.input->ops->cancel(sender->setup.input);
    direct_server_close(&sender->direct);
    if (sender->link != NULL)
        link_part(sender->link, why);
    wake(sender);
}

static void fail(struct sender *sender, const struct error *why)
{
    if (sender->is_leaving)
        return;
    sender->failure = *why;
    /* Whatever it was here, the broker must not take it for a passing thing. */
    if (why->code != -ERROR_CONFLICT)
        sender->failure.code = -ERROR_REFUSED;
    leave(sender, &sender->failure);
}

static void drop_link(struct sender *sender, const struct error *why)
{
    link_part(sender->link, why);
}

/* The broker has confirmed the input's end, which may be an abort. */
static void conclude(struct sender *sender)
{
    if (sender->queue.has_failed) {
        sender->failure = sender->setup.input->error;
        error_format_prefix(&sender->failure, "it is aborted");
    } else {
        resume_report_success(&sender->resume, sender->outlet.keeps_open, &sender->failure);
    }
    counter_set(sender->counters, COUNTER_finished_at_ns, core_now(sender->core));
    leave(sender, NULL);
}

static void finish(struct sender *sender)
{
    move(sender, PHASE_DONE);
    resume_note_exit(&sender->resume, sender->failure.code == 0);
    uint64_t dropped_bytes = counter_get(sender->counters, COUNTER_bytes_dropped);
    int status = dropped_bytes > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    if (sender->failure.code != 0) {
        resume_report_failure(&sender->resume, &sender->failure);
        status = sender->failure.code == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE;
    }
    if (dropped_bytes > 0)
        diag_error("stream %s: %" PRIu64 " bytes of partial messages were not sent", sender->stream,
                   dropped_bytes);
    sender->setup.host->on_done(sender->setup.host, status);
}

static void fail_stopped(struct sender *sender)
{
    struct error err;
    error_format(&err, -EINTR, "the sender was stopped");
    fail(sender, &err);
}

static void on_stop_deadline(struct timer *timer)
{
    fail_stopped(OWNER_OF(timer, struct sender, stop_deadline));
}

static void begin(struct sender *sender)
{
    const struct origin origin = {
        .mark = sender->resume.origin,
        .message_bytes = sender->queue.shape.message_bytes,
        .framing = (uint8_t)sender->conf->sender.framing,
        .is_repeatable = sender->setup.input->is_repeatable,
        .keeps_open = sender->conf->sender.on_eof == ON_EOF_KEEP_OPEN,
    };
    const struct input *input = sender->setup.input;
    const struct begin frame = {
        origin, input->mode, input->has_mode, (uint8_t)sender->resume.succession, { 0 }
    };
    struct error err;
    if (frame.succession == SUCCESSION_GAP &&
        link_require(sender->link, FEATURE_GAPS, "the broker", &err) < 0) {
        fail(sender, &err);
        return;
    }
    link_send(sender->link, FRAME_BEGIN, &frame, sizeof(frame));
    move(sender, PHASE_BEGUN);
}

static void check(struct sender *sender)
{
    struct error err;
    int result = resume_compare(&sender->resume, &err);
    if (result < 0)
        fail(sender, &err);
    else if (result == RESUME_GO_ON)
        begin(sender);
    else if (result == RESUME_ALL_THERE)
        conclude(sender);
}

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
        fail(sender, &err);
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
    fail(sender, &input->error);
}

static void send_on(struct sender *sender)
{
    struct send_queue *queue = &sender->queue;
    struct outlet *outlet = &sender->outlet;
    if (outlet_is_finished(outlet)) {
        conclude(sender);
        return;
    }
    if (sender->setup.host->is_held && !sender->is_stopping) {
        send_queue_read(queue);
        counter_set(sender->counters, COUNTER_held,
                    outlet_has_credit(outlet) && send_queue_is_primed(queue));
        return;
    }
    /* What can be read again need not be sent before a stop. */
    bool holds_back = sender->is_stopping && sender->setup.input->is_repeatable;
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
        fail_stopped(sender);
}

static bool is_plausible(const struct resume_point *point)
{
    return point->origin.framing < FRAMING_COUNT && !id_is_zero(point->stream) &&
           point->origin.mark.position <= point->end.position;
}

static void take_resume_point(struct sender *sender)
{
    struct resume *resume = &sender->resume;
    struct error err;
    bool is_first = id_is_zero(sender->hello.stream_id);
    if (is_first)
        sender->hello.stream_id = resume->point.stream;
    if ((is_first && resume_choose(resume, &err) < 0) || resume_accept(resume, &err) < 0)
        fail(sender, &err);
    else
        move(sender, PHASE_CHECKING);
}

static void start_sending(struct sender *sender)
{
    struct outlet *outlet = &sender->outlet;
    struct error err;
    if (sender->resume.point.end.position > sender->resume.origin.position)
        diag_info("stream %s: going on from %s", sender->stream,
                  format_mark(sender->resume.point.end).text);
    outlet_init(outlet, &(struct outlet_setup){
                            .core = sender->core,
                            .events = &send_queue_outlet_events,
                            .wake = &sender->pump,
                            .counters = sender->counters,
                            .mode = sender->hello.transfer_mode,
                            .extents_max = sender->queue.shape.window,
                            .start = sender->queue.next,
                        });
    outlet_attach(outlet, sender->link, sender->resume.persists);
    outlet_prepare(outlet, &sender->queue.pool);
    sender->resume.has_sent = true;
    sender->has_told_gap = false;
    move(sender, PHASE_SENDING);
    if (resume_note_reading(&sender->resume, &err) < 0)
        fail(sender, &err);
    else if (sender->passes_through &&
             direct_server_open(&sender->direct, &sender->setup.direct_addresses, sender->link,
                                &err) < 0)
        (error_can_pass(err.code) ? drop_link : fail)(sender, &err);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct sender *sender = link->owner;
    struct resume_point *point = &sender->resume.point;
    if (frame->type == FRAME_RESUME && sender->phase == PHASE_DIALING &&
        frame_read(frame, point, sizeof(*point)) && is_plausible(point)) {
        take_resume_point(sender);
        return 0;
    }
    if (sender->phase == PHASE_DIALING && frame_read_abort(frame, &sender->resume.abort))
        return 0;
    if (frame->type == FRAME_GAP && sender->phase == PHASE_SENDING && sender->has_told_gap) {
        sender->has_told_gap = false;
        send_queue_pass_gap(&sender->queue);
        wake(sender);
        return 0;
    }
    if (frame->type == FRAME_READY && sender->phase == PHASE_BEGUN) {
        start_sending(sender);
        return 0;
    }
    if (frame->type == FRAME_FINISH) {
        diag_info("stream %s: an operator is ending it", sender->stream);
        sender->keeps_open = false;
        /* To stop a command would cut its output short. */
        if (!sender->setup.input->is_command)
            send_queue_drain(&sender->queue);
        return 0;
    }
    if (frame->type == FRAME_STALL)
        return stall_read(frame, &sender->broker_stall, err);
    return direct_server_on_frame(&sender->direct, frame, err);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct sender *sender = link->owner;
    bool passes_through = welcome->forward_strategy == FORWARD_PASSTHROUGH;
    if (!sender->is_welcome)
        diag_info("stream %s: the broker uses %s%s%s", sender->stream,
                  forward_strategy_names[welcome->forward_strategy], passes_through ? "" : " and ",
                  passes_through ? "" : ack_timing_names[welcome->ack_timing]);
    if (welcome->checksums)
        send_queue_require_sums(&sender->queue);
    else if (!sender->is_welcome && !sender->setup.input->may_change)
        sender->queue.sums = false;
    sender->is_welcome = true;
    sender->passes_through = passes_through;
    sender->resume.persists = welcome->persists;
    counter_set(sender->counters, COUNTER_links, 1);
    stats_set_fact(sender->setup.host->stats, FACT_device, link_channel(link)->device);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct sender *sender = link->owner;
    const struct outlet *outlet = &sender->outlet;
    bool was_sending = sender->phase == PHASE_SENDING;
    bool has_moved = was_sending && outlet->ack.released > outlet->setup.start.position;
    struct error loss;
    sender->link = NULL;
    sender->has_missed_broker = true;
    sender->broker_stall = STALL_NONE;
    counter_set(sender->counters, COUNTER_links, 0);
    direct_server_close(&sender->direct);
    move(sender, was_sending ? PHASE_RECALLING : PHASE_RESTING);
    if (was_sending && !sender->is_leaving && outlet_is_finished(outlet))
        conclude(sender);
    if (sender->is_leaving)
        return;
    counter_add(sender->counters, COUNTER_links_lost, link->opened_ns != 0);
    link_explain(link, why, "the broker", &loss);
    if ((was_sending && outlet_check_copy(outlet, link, &loss) < 0) ||
        !redial_after(&sender->redial, link, &loss, has_moved || redial_link_lasted(link)))
        fail(sender, &loss);
}

static void dial(struct sender *sender)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct link_setup setup = { sender->core, &sender->conf->pipeline, &events, sender,
                                      sender->setup.host->stats };
    sender->hello.mark = sender->queue.next;
    sender->resume.abort.by = ABORTED_BY_NOBODY;
    sender->link = link_dial(&setup, &sender->setup.broker, sender->redial.rail, &sender->hello);
    move(sender, PHASE_DIALING);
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
            (sender->has_missed_broker &&
             (input->history.found.state == PIPE_UNKNOWN || !input->history.is_same_pipe)));
}

static void while_away(struct sender *sender)
{
    struct send_queue *queue = &sender->queue;
    bool is_pipe = !sender->setup.input->is_repeatable;
    struct error err;
    if (is_pipe && (sender->resume.has_sent || may_read_early(sender))) {
        if (resume_note_reading(&sender->resume, &err) < 0)
            fail(sender, &err);
        else
            send_queue_read(queue);
    }
    bool has_unsent = queue->filling_count + queue->pushed_count + queue->held_bytes > 0 ||
                      queue->ends_in_gap ||
                      sender->resume.confirmed.position < queue->next.position;
    if (sender->is_stopping && !(is_pipe && has_unsent))
        fail_stopped(sender);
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

static void pump(struct task *task)
{
    struct sender *sender = OWNER_OF(task, struct sender, pump);
    struct outlet *outlet = &sender->outlet;
    if ((sender->phase == PHASE_SENDING || sender->phase == PHASE_RECALLING) &&
        outlet->ack.confirmed.position > outlet->setup.start.position)
        sender->resume.confirmed = outlet->ack.confirmed;
    if (sender->resume.has_sent)
        show_watermarks(sender);
    if (sender->direct.failure.code != 0)
        fail(sender, &sender->direct.failure);
    if (sender->phase == PHASE_RECALLING && direct_server_is_empty(&sender->direct)) {
        send_queue_recall(&sender->queue, outlet);
        move(sender, PHASE_RESTING);
    }
    if (sender->is_leaving) {
        if (sender->phase == PHASE_RESTING && sender->queue.filling_count == 0)
            finish(sender);
        return;
    }
    send_queue_sum(&sender->queue);
    if (sender->phase == PHASE_SENDING)
        send_on(sender);
    else
        while_away(sender);
    if (!sender->is_leaving && sender->phase == PHASE_CHECKING)
        check(sender);
    if (!sender->is_leaving)
        send_queue_recheck(&sender->queue, sender->resume.origin);
    if (!sender->is_leaving && sender->phase == PHASE_RESTING && redial_take_turn(&sender->redial))
        dial(sender);
    atomic_store_explicit(&sender->setup.input->fills_whole_batches,
                          sender->phase != PHASE_SENDING || !outlet_has_credit(outlet),
                          memory_order_relaxed);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct sender *sender = OWNER_OF(watch, struct sender, stall);
    const struct outlet *outlet = &sender->outlet;
    if (!link_is_open(sender->link))
        return STALL_CONNECTING;
    if (sender->phase == PHASE_CHECKING)
        return STALL_CHECKING;
    if (sender->phase == PHASE_SENDING && !outlet->is_ending && outlet_is_empty(outlet) &&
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
    uint64_t input_bytes = is_sized ? sender->setup.input->total_bytes : SIZE_UNKNOWN;
    sender->hello = (struct hello){
        .role = PEER_SENDER,
        .transfer_mode = (uint8_t)conf->sender_to_broker.transfer_mode,
        .channels = (uint8_t)conf->sender_to_broker.channels,
        .verifies = conf->pipeline.verify_checksums,
        .shape = shape_fit(conf_sender_shape(conf), input_bytes),
        .input_bytes = input_bytes,
    };
    core_random(sender->core, &sender->hello.instance, sizeof(sender->hello.instance));
    text_format(sender->hello.stream, sizeof(sender->hello.stream), "%s", sender->stream);
}

static int make_queue(struct sender *sender, struct error *err)
{
    const struct sender_setup *setup = &sender->setup;
    const struct shape shape = sender->hello.shape;
    bool shared = setup->broker.transport->shares_memory ||
                  (setup->direct_addresses.count > 0 &&
                   setup->direct_addresses.items[0].transport->shares_memory);
    sender->queue = (struct send_queue){ .core = sender->core,
                                         .input = setup->input,
                                         .conf = &sender->conf->sender,
                                         .counters = sender->counters,
                                         .wake = &sender->pump,
                                         .shape = shape,
                                         .unix_offset_ns = setup->host->unix_offset_ns };
    return send_queue_init(&sender->queue,
                           send_queue_batch_count(sender->conf, shape, setup->input->is_repeatable),
                           shared, err);
}

int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err)
{
    struct role_host *host = setup->host;
    struct sender *sender = allocate(1, sizeof(*sender));
    sender->setup = *setup;
    sender->conf = host->conf;
    sender->core = host->core;
    sender->stream = host->conf->pipeline.stream;
    sender->keeps_open = host->conf->sender.on_eof == ON_EOF_KEEP_OPEN;
    sender->counters = stats_open_stream(host->stats, sender->stream, err);
    make_hello(sender);
    if (make_queue(sender, err) < 0) {
        free(sender);
        return error_code(err);
    }
    sender->resume = (struct resume){ .conf = host->conf, .queue = &sender->queue };
    task_init(&sender->pump, pump);
    timer_init(&sender->stop_deadline, on_stop_deadline);
    direct_server_init(&sender->direct, host, &sender->outlet, &sender->pump);
    sender->redial = (struct redial){ .core = host->core,
                                      .conf = &host->conf->pipeline,
                                      .wake = &sender->pump,
                                      .rail_count = rail_plan_count(&setup->broker) };
    redial_init(&sender->redial);
    sender->stall = (struct stall_watch){ .core = host->core,
                                          .counters = sender->counters,
                                          .stream = sender->stream,
                                          .cause = stall_cause };
    stall_watch_start(&sender->stall);
    wake(sender);
    *out = sender;
    return 0;
}

void sender_release(struct sender *sender)
{
    sender->setup.host->is_held = false;
    counter_set(sender->counters, COUNTER_held, 0);
    wake(sender);
}

void sender_stop(struct sender *sender)
{
    sender->is_stopping = true;
    send_queue_drain(&sender->queue);
    timer_set(sender->core, &sender->stop_deadline,
              core_now(sender->core) + role_drain_ns(sender->setup.host));
    wake(sender);
}

void sender_destroy(struct sender *sender)
{
    stall_watch_stop(&sender->stall);
    redial_destroy(&sender->redial);
    timer_cancel(sender->core, &sender->stop_deadline);
    task_cancel(&sender->pump);
    send_queue_destroy(&sender->queue);
    stats_close_stream(sender->counters);
    free(sender);
}
