/*
 * A receiver takes each link from the dial to its inlet: the broker says where it starts, and the
 * receiver makes a pool of that shape. This file also handles the later frames, and the link's end.
 */
#include "base/diag.h"
#include "client/receiver/receiver_internal.h"

static struct intake *take(struct inlet *inlet)
{
    return delivery_take(&OWNER_OF(inlet, struct receiver, inlet)->delivery);
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    struct receiver *receiver = OWNER_OF(inlet, struct receiver, inlet);
    receiver->message_count += intake->batch.count;
    if (receiver_is_member(receiver))
        membership_on_received(&receiver->membership, &intake->batch);
    delivery_write(&receiver->delivery, intake);
}

/* The broker may raise a batch only as far as one message needs. */
static bool is_acceptable(const struct receiver *receiver, const struct start *start)
{
    const struct hello *hello = &receiver->hello;
    const struct shape *shape = &start->shape;
    return start->direct_addresses[sizeof(start->direct_addresses) - 1] == '\0' &&
           shape_is_valid(shape) && shape->window <= hello->shape.window &&
           shape->batch_bytes <= max_u64(hello->shape.batch_bytes, shape->message_bytes) &&
           start->content.framing < FRAMING_COUNT && !id_is_zero(start->stream) &&
           (id_is_zero(hello->stream_id) ||
            (id_equal(start->stream, hello->stream_id) && mark_equal(start->mark, hello->mark)));
}

static void announce_start(const struct receiver *receiver, const struct start *start,
                           bool is_first)
{
    if (receiver_is_member(receiver))
        diag_info("stream %s: %s group %s", receiver->stream, is_first ? "joining" : "back in",
                  receiver->hello.name);
    else
        diag_info("stream %s: %s %s%s", receiver->stream,
                  is_first ? "starting at" : "going on from", format_mark(start->mark).text,
                  start->is_at_cursor ? ", where the cursor is" : "");
}

static int start_receiving(struct receiver *receiver, const struct start *start, struct error *err)
{
    static const struct inlet_events events = { .take = take, .on_received = on_received };
    const struct conf *conf = receiver->conf;
    bool is_first = id_is_zero(receiver->hello.stream_id);
    bool has_direct = start->direct_addresses[0] != '\0';
    bool is_inline = conf->broker_to_receiver.transfer_mode == MODE_RPC_INLINE;
    if (delivery_open_pool(&receiver->delivery, start, err) < 0)
        return error_code(err);
    announce_start(receiver, start, is_first);
    if (is_first)
        delivery_begin(&receiver->delivery,
                       &(struct output_start){ start->mark, start->is_at_cursor, start->bookmark,
                                               start->content, start->stream });
    receiver->hello.stream_id = start->stream;
    if (is_first)
        receiver->hello.gaps_from = start->gaps_from;
    receiver->losses.abort.by = ABORTED_BY_NOBODY;
    inlet_init(&receiver->inlet,
               &(struct inlet_setup){
                   .core = receiver->core,
                   .events = &events,
                   .wake = &receiver->pump,
                   .counters = receiver->counters,
                   .pool = receiver->delivery.pool,
                   .shape = start->shape,
                   .pulls_max = inlet_pulls_max(conf->receiver.concurrent_rdma_pulls,
                                                receiver->link->hello.rails, start->shape),
                   .verifies = conf->pipeline.verify_checksums,
                   .maps = receiver->setup.output->takes_mapped ? MAP_ANY : MAP_NOTHING,
                   .pulls_upstream = !has_direct && !is_inline,
                   .locators_max = BATCH_EXTENTS_MAX,
                   .takes_inline = is_inline || hello_mode(&receiver->hello) == MODE_AUTO,
                   .takes_direct = has_direct,
                   .takes_leases = receiver_is_member(receiver),
                   .takes_gaps = conf->receiver.lag == LAG_SKIP,
                   .start = start->mark,
               });
    inlet_attach(&receiver->inlet, receiver->link);
    receiver_move(receiver, RECEIVER_RECEIVING);
    return has_direct
               ? direct_client_dial(&receiver->direct, receiver->link, receiver->hello, start, err)
               : 0;
}

static int on_loss(struct receiver *receiver, const struct frame *frame, struct error *err)
{
    struct output *output = receiver->setup.output;
    if (losses_on_frame(&receiver->losses, frame, err) < 0)
        return error_code(err);
    if (frame->type == FRAME_GAP && output->holds_batches)
        output->ops->on_gap(output, &receiver->losses.last_gap);
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct receiver *receiver = link->owner;
    struct start start;
    if (frame->type == FRAME_STALL)
        return stall_read(frame, &receiver->broker_stall, err);
    if ((frame->type == FRAME_GAP || frame->type == FRAME_ABORT ||
         frame->type == FRAME_GROUP_END) &&
        receiver->phase == RECEIVER_RECEIVING)
        return on_loss(receiver, frame, err);
    if (frame->type == FRAME_DIRECT_KEY && receiver->phase == RECEIVER_DIALING)
        return direct_client_on_key(&receiver->direct, link, frame, err);
    if (frame->type != FRAME_START || receiver->phase != RECEIVER_DIALING ||
        !frame_read_grown(frame, &start, offsetof(struct start, gaps_from), sizeof(start)) ||
        !is_acceptable(receiver, &start))
        return frame_unexpected(frame, err);
    if (receiver_is_member(receiver)) {
        membership_on_start(&receiver->membership, &start);
        start.bookmark = (struct bookmark){ 0 };
    }
    int status = start_receiving(receiver, &start, err);
    if (status == 0 || error_can_pass(status))
        return status;
    receiver_fail(receiver, err);
    return 0;
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct receiver *receiver = link->owner;
    const struct hello *hello = &receiver->hello;
    struct error err;
    bool has_range =
        hello->until.kind != UNTIL_NEVER || (id_is_zero(hello->stream_id) && hello->from_ns != 0);
    if ((has_range && link_require(link, FEATURE_RANGES, "the broker", &err) < 0) ||
        (receiver_is_member(receiver) && membership_join(&receiver->membership, link, &err) < 0)) {
        receiver_fail(receiver, &err);
        return;
    }
    stats_set_fact(receiver->setup.host.stats, FACT_device, link_channel(link)->device);
    counter_set(receiver->counters, COUNTER_links, 1);
    if (!receiver->is_welcome)
        diag_info("stream %s: the broker uses %s", receiver->stream,
                  forward_strategy_names[welcome->forward_strategy]);
    receiver->is_welcome = true;
    receiver->broker_persists = welcome->persists;
    receiver_wake(receiver);
}

static void on_lost(struct receiver *receiver, const struct link *link, const struct error *why)
{
    const struct inlet *inlet = &receiver->inlet;
    struct error loss;
    link_explain(link, why, "the broker", &loss);
    bool has_moved = receiver->phase == RECEIVER_DRAINING &&
                     inlet->received.position > inlet->setup.start.position;
    bool has_worked = loss.code == -ERROR_REJOIN || dialer_link_lasted(link) || has_moved;
    receiver->direct_is_failing &= !has_moved;
    /* The time allowed for reaching the sender runs from the first failure to. */
    if (receiver->direct_has_failed) {
        loss = receiver->direct.loss;
        has_worked = receiver->direct.has_worked || !receiver->direct_is_failing;
        receiver->direct_is_failing = true;
    }
    counter_add(receiver->counters, COUNTER_links_lost,
                link->opened_ns != 0 && loss.code != -ERROR_REJOIN);
    if (dialer_on_lost(&receiver->dialer, link, &loss, has_worked) < 0)
        receiver_fail(receiver, &loss);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct receiver *receiver = link->owner;
    bool was_receiving = receiver->phase == RECEIVER_RECEIVING;
    receiver->link = NULL;
    receiver->broker_stall = STALL_NONE;
    if (was_receiving && receiver_is_member(receiver))
        membership_on_link_lost(&receiver->delivery);
    counter_set(receiver->counters, COUNTER_links, 0);
    if (receiver->direct.link != NULL && !receiver->is_leaving)
        link_close(receiver->direct.link, NULL);
    receiver_move(receiver, was_receiving ? RECEIVER_DRAINING : RECEIVER_RESTING);
    /* With the whole stream here, the output can be finished without the broker. */
    if (!receiver->is_leaving && !(was_receiving && inlet_is_finished(&receiver->inlet)))
        on_lost(receiver, link, why);
    receiver->direct_has_failed = false;
}

void receiver_init_dialer(struct receiver *receiver)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct pipeline_conf *pipeline = &receiver->conf->pipeline;
    const struct dialer_setup setup = {
        .link = { receiver->core, pipeline, &events, receiver,
                  .stats = receiver->setup.host.stats },
        .destination = &receiver->setup.broker,
        .wake = &receiver->pump,
        .timeout_ns = pipeline->reconnect_timeout_ns,
    };
    dialer_init(&receiver->dialer, &setup);
}

void receiver_dial(struct receiver *receiver)
{
    struct error err;
    if (!id_is_zero(receiver->hello.stream_id))
        receiver->hello.mark = delivery_resume_mark(&receiver->delivery);
    if (dialer_dial(&receiver->dialer, &receiver->hello, &receiver->link, &err) < 0)
        receiver_fail(receiver, &err);
    else if (receiver->link != NULL)
        receiver_move(receiver, RECEIVER_DIALING);
}
