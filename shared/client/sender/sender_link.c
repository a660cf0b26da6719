/*
 * A sender takes each link from the dial to its first offer: the broker gives the resume point, the
 * sender checks its input against that and begins, and the broker says that it is ready. This file
 * also handles the broker's later frames, and the link's end.
 */
#include "base/diag.h"
#include "client/sender/sender_internal.h"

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
        sender_fail(sender, &err);
    else
        sender_move(sender, SENDER_CHECKING);
}

static void begin(struct sender *sender)
{
    const struct origin origin = {
        .mark = sender->resume.origin,
        .message_bytes = sender->queue.shape.message_bytes,
        .framing = (uint8_t)sender->conf->sender.framing,
        .is_repeatable = resume_tag(&sender->resume),
        .keeps_open = sender->conf->sender.on_eof == ON_EOF_KEEP_OPEN,
    };
    const struct input *input = sender->setup.input;
    const struct begin frame = { origin, input->mode, input->has_mode,
                                 (uint8_t)sender->resume.succession, .tag_rest = input->tag_rest };
    struct error err;
    if (frame.succession == SUCCESSION_GAP &&
        link_require(sender->link, FEATURE_GAPS, "the broker", &err) < 0) {
        sender_fail(sender, &err);
        return;
    }
    link_send(sender->link, FRAME_BEGIN, &frame, sizeof(frame));
    sender_move(sender, SENDER_BEGUN);
}

void sender_check_input(struct sender *sender)
{
    struct error err;
    int result = resume_compare(&sender->resume, &err);
    if (result < 0)
        sender_fail(sender, &err);
    else if (result == RESUME_GO_ON)
        begin(sender);
    else if (result == RESUME_ALL_THERE)
        sender_conclude(sender);
}

static void drop_link(struct sender *sender, const struct error *why)
{
    link_part(sender->link, why);
}

static void end_reshaping(struct sender *sender, const struct error *refusal)
{
    struct input *input = sender->setup.input;
    sender->is_reshaping = false;
    if (refusal != NULL)
        sender->hello.shape = sender->queue.shape = sender->old_shape;
    input->ops->on_reshaped(input, refusal);
}

void sender_reshape(struct sender *sender, struct shape shape)
{
    static const struct error why = { -ERROR_REJOIN, "the sender needs larger batches" };
    sender->is_reshaping = true;
    sender->old_shape = sender->hello.shape;
    sender->hello.shape = sender->queue.shape = shape;
    if (sender->link != NULL)
        link_part(sender->link, &why);
}

static void start_sending(struct sender *sender)
{
    struct outlet *outlet = &sender->outlet;
    struct error err;
    if (sender->resume.point.end.position > sender->resume.origin.position)
        diag_info("stream %s: going on from %s", sender->stream,
                  format_mark(sender->resume.point.end).text);
    outlet_init(outlet,
                &(struct outlet_setup){
                    .core = sender->core,
                    .events = &send_queue_outlet_events,
                    .wake = &sender->pump,
                    .counters = sender->counters,
                    .mode = (sender->link->peer_features & FEATURE_SMALL_INLINE) != 0
                                ? hello_mode(&sender->hello)
                                : sender->hello.transfer_mode,
                    .extents_max = sender->queue.shape.window *
                                   (sender->setup.input->gives_messages ? BATCH_EXTENTS_MAX : 1),
                    .start = sender->queue.next,
                });
    outlet_attach(outlet, sender->link, sender->resume.persists);
    outlet_prepare(outlet, &sender->queue.pool);
    sender->resume.has_sent = true;
    sender->has_told_gap = false;
    sender_move(sender, SENDER_SENDING);
    if (sender->is_reshaping)
        end_reshaping(sender, NULL);
    if (resume_note_reading(&sender->resume, &err) < 0)
        sender_fail(sender, &err);
    else if (sender->passes_through &&
             direct_server_open(&sender->direct, &sender->setup.direct_addresses, sender->link,
                                &err) < 0)
        (error_can_pass(err.code) ? drop_link : sender_fail)(sender, &err);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct sender *sender = link->owner;
    struct resume_point *point = &sender->resume.point;
    if (frame->type == FRAME_RESUME && sender->phase == SENDER_DIALING &&
        frame_read(frame, point, sizeof(*point)) && is_plausible(point)) {
        take_resume_point(sender);
        return 0;
    }
    if (sender->phase == SENDER_DIALING && frame_read_abort(frame, &sender->resume.abort))
        return 0;
    if (frame->type == FRAME_GAP && sender->phase == SENDER_SENDING && sender->has_told_gap) {
        sender->has_told_gap = false;
        send_queue_pass_gap(&sender->queue);
        sender_wake(sender);
        return 0;
    }
    if (frame->type == FRAME_READY && sender->phase == SENDER_BEGUN) {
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
    stats_set_fact(sender->setup.host.stats, FACT_device, link_channel(link)->device);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct sender *sender = link->owner;
    const struct outlet *outlet = &sender->outlet;
    bool was_sending = sender->phase == SENDER_SENDING;
    bool has_moved = was_sending && outlet->ack.released > outlet->setup.start.position;
    struct error loss;
    sender->link = NULL;
    sender->broker_stall = STALL_NONE;
    counter_set(sender->counters, COUNTER_links, 0);
    direct_server_close(&sender->direct);
    sender_move(sender, was_sending ? SENDER_RECALLING : SENDER_RESTING);
    if (was_sending && !sender->is_leaving && outlet_is_finished(outlet))
        sender_conclude(sender);
    if (sender->is_leaving)
        return;
    if (!shape_equal(link->hello.shape, sender->hello.shape)) {
        dialer_on_done(&sender->dialer, link);
        return;
    }
    counter_add(sender->counters, COUNTER_links_lost,
                link->opened_ns != 0 && why->code != -ERROR_REJOIN);
    link_explain(link, why, "the broker", &loss);
    bool has_worked = has_moved || dialer_link_lasted(link);
    if ((!was_sending || outlet_check_copy(outlet, link, &loss) == 0) &&
        dialer_on_lost(&sender->dialer, link, &loss, has_worked) == 0)
        return;
    /* If the broker minds anything but the new shape, it will say so again. */
    if (sender->is_reshaping && link->ending == ENDING_BY_PEER)
        end_reshaping(sender, &loss);
    else
        sender_fail(sender, &loss);
}

void sender_init_dialer(struct sender *sender)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct pipeline_conf *pipeline = &sender->conf->pipeline;
    const struct dialer_setup setup = {
        .link = { sender->core, pipeline, &events, sender, .stats = sender->setup.host.stats },
        .destination = &sender->setup.broker,
        .wake = &sender->pump,
        .timeout_ns = pipeline->reconnect_timeout_ns,
    };
    dialer_init(&sender->dialer, &setup);
}

void sender_dial(struct sender *sender)
{
    struct error err;
    sender->hello.mark = sender->queue.next;
    if (dialer_dial(&sender->dialer, &sender->hello, &sender->link, &err) < 0) {
        sender_fail(sender, &err);
    } else if (sender->link != NULL) {
        sender->resume.abort.by = ABORTED_BY_NOBODY;
        sender_move(sender, SENDER_DIALING);
    }
}
