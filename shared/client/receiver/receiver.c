/* A receiver's life: one link after another, each starting where the output has got to. */
#include "client/receiver/receiver.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "client/dialer.h"
#include "client/receiver/delivery.h"
#include "client/receiver/direct_client.h"
#include "client/receiver/losses.h"
#include "hop/stall.h"

/* How long a receiver that has failed lets its output take what had already arrived. */
#define OUTPUT_TIMEOUT_NS SECOND

enum phase {
    PHASE_RESTING,
    PHASE_DIALING, /* until the broker has said where it starts */
    PHASE_RECEIVING,
    PHASE_DRAINING, /* the link has closed, and the output still has its batches */
    PHASE_DONE,
};

static const struct state_def phases[] = {
    [PHASE_RESTING] = { "resting", TO(PHASE_DIALING) | TO(PHASE_DONE) },
    [PHASE_DIALING] = { "dialing", TO(PHASE_RECEIVING) | TO(PHASE_RESTING) },
    [PHASE_RECEIVING] = { "receiving", TO(PHASE_DRAINING) },
    [PHASE_DRAINING] = { "draining", TO(PHASE_RESTING) },
    [PHASE_DONE] = { "done", 0 },
};

struct receiver {
    struct receiver_setup setup;
    const struct conf *conf;
    struct core *core;
    const char *stream;
    struct counters *counters;
    struct task pump;
    struct delivery delivery;
    struct losses losses;
    struct redial redial;
    struct stall_watch stall;
    struct hello hello; /* its stream_id is zero until the first start */

    enum phase phase;
    struct link *link; /* NULL once it has closed */
    struct direct_client direct;
    bool direct_has_failed; /* so the link to the broker was given up */
    bool direct_is_failing; /* and nothing has arrived since */
    enum stall broker_stall;
    struct inlet inlet;

    bool is_welcome;
    bool is_stopping;
    struct timer deadline; /* for a stop, and then for the output */
    bool is_leaving;
    bool is_incomplete; /* it has all that there is, with a gap or an abort */
    int exit_status;
};

static void wake(struct receiver *receiver)
{
    task_defer(receiver->core, &receiver->pump);
}

static void move(struct receiver *receiver, enum phase next)
{
    state_check_move(phases, receiver->phase, next);
    receiver->phase = next;
    wake(receiver);
}

static void leave(struct receiver *receiver, const struct error *why)
{
    receiver->is_leaving = true;
    if (receiver->link != NULL)
        link_part(receiver->link, why);
    if (receiver->direct.link != NULL)
        link_part(receiver->direct.link, why);
    if (why != NULL)
        timer_set(receiver->core, &receiver->deadline,
                  core_now(receiver->core) + OUTPUT_TIMEOUT_NS);
    else
        timer_cancel(receiver->core, &receiver->deadline);
    wake(receiver);
}

static void fail(struct receiver *receiver, const struct error *why)
{
    struct error final = *why;
    if (receiver->is_leaving)
        return;
    diag_error("stream %s: %s", receiver->stream, why->text);
    receiver->exit_status = why->code == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE;
    final.code = -ERROR_REFUSED;
    leave(receiver, &final);
}

static void fail_stopped(struct receiver *receiver)
{
    struct error err;
    error_format(&err, -EINTR, "the receiver was stopped");
    fail(receiver, &err);
}

static void on_deadline(struct timer *timer)
{
    struct receiver *receiver = OWNER_OF(timer, struct receiver, deadline);
    if (receiver->is_leaving)
        delivery_cancel(&receiver->delivery);
    else
        fail_stopped(receiver);
}

static void succeed(struct receiver *receiver)
{
    uint64_t bytes = receiver->delivery.delivered.bytes;
    uint64_t dropped = counter_get(receiver->counters, COUNTER_messages_dropped);
    char drops[128] = "";
    if (dropped > 0)
        text_format(drops, sizeof(drops), "; %" PRIu64 " messages (%" PRIu64 " bytes) were dropped",
                    dropped, counter_get(receiver->counters, COUNTER_bytes_dropped));
    uint64_t messages = counter_get(receiver->counters, COUNTER_messages_received);
    receiver->is_incomplete = losses_report(&receiver->losses, receiver->inlet.offered, bytes);
    if (!receiver->is_incomplete)
        diag_info("stream %s: it has ended at %s; %" PRIu64 " bytes, in %" PRIu64
                  " message%s, are delivered%s",
                  receiver->stream, format_mark(receiver->inlet.offered).text, bytes, messages,
                  plural(messages), drops);
    leave(receiver, NULL);
}

/* Credit waits for the output, the pool's registration and the direct link, so that none delays a
 * batch. */
static uint64_t credit_of(struct receiver *receiver)
{
    struct inlet *inlet = &receiver->inlet;
    bool is_ready = inlet->ack.credit > 0 ||
                    (receiver->delivery.has_begun &&
                     (receiver->direct.link == NULL || link_is_open(receiver->direct.link)) &&
                     inlet_is_prepared(inlet));
    if (!is_ready || receiver->is_stopping)
        return inlet->ack.credit;
    return receiver->delivery.written_count + inlet->setup.shape.window;
}

static void acknowledge(struct receiver *receiver, bool is_complete)
{
    struct inlet *inlet = &receiver->inlet;
    const struct delivery *delivery = &receiver->delivery;
    inlet_acknowledge(
        inlet, &(struct ack){
                   .credit = credit_of(receiver),
                   .released = (is_complete ? inlet->offered : inlet->received).position,
                   .confirmed = is_complete ? inlet->offered : delivery->delivered.mark,
                   .end_confirmed = is_complete,
                   .holds_cursor = delivery->output->is_all_or_nothing && !delivery->has_closed,
                   .bookmark = delivery->delivered.bookmark,
               });
}

/* Batches that were on their way when it was stopped are written first, on credit already given. */
static bool has_stopped(struct receiver *receiver)
{
    struct delivery *delivery = &receiver->delivery;
    if (!receiver->is_stopping || !delivery->has_begun)
        return receiver->is_stopping;
    return delivery_is_settled(delivery) && inlet_is_idle(&receiver->inlet) &&
           (!delivery->output->is_all_or_nothing || delivery_close(delivery, CLOSING_EARLY));
}

static bool has_all(struct receiver *receiver)
{
    return inlet_is_finished(&receiver->inlet) && delivery_is_settled(&receiver->delivery) &&
           delivery_close(&receiver->delivery, CLOSING_ENDED);
}

static void serve(struct receiver *receiver)
{
    struct inlet *inlet = &receiver->inlet;
    bool is_complete = has_all(receiver);
    bool is_over = !is_complete && has_stopped(receiver);
    acknowledge(receiver, is_complete);
    if (is_complete) {
        succeed(receiver);
    } else if (is_over) {
        fail_stopped(receiver);
    } else if (link_is_open(receiver->link) && receiver->direct.link == NULL &&
               inlet_needs_direct(inlet)) {
        /* Not before: a latecomer that reads the log has no use for a sender that has left. */
        struct error why = receiver->direct.loss;
        why.code = -ERROR_REJOIN;
        receiver->direct_has_failed = true;
        link_part(receiver->link, &why);
    }
}

static struct intake *take(struct inlet *inlet)
{
    return delivery_take(&OWNER_OF(inlet, struct receiver, inlet)->delivery);
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    delivery_write(&OWNER_OF(inlet, struct receiver, inlet)->delivery, intake);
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

static int start_receiving(struct receiver *receiver, const struct start *start, struct error *err)
{
    static const struct inlet_events events = { .take = take, .on_received = on_received };
    const struct conf *conf = receiver->conf;
    bool is_first = id_is_zero(receiver->hello.stream_id);
    bool has_direct = start->direct_addresses[0] != '\0';
    bool is_inline = conf->broker_to_receiver.transfer_mode == MODE_RPC_INLINE;
    if (delivery_open_pool(&receiver->delivery, start, err) < 0)
        return error_code(err);
    diag_info("stream %s: %s %s%s", receiver->stream, is_first ? "starting at" : "going on from",
              format_mark(start->mark).text, start->is_at_cursor ? ", where the cursor is" : "");
    if (is_first)
        delivery_begin(&receiver->delivery,
                       &(struct output_start){ start->mark, start->is_at_cursor, start->bookmark,
                                               start->content });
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
                   .pool = &receiver->delivery.pool,
                   .shape = start->shape,
                   .pulls_max = inlet_pulls_max(conf->receiver.concurrent_rdma_pulls,
                                                receiver->link->hello.rails, start->shape),
                   .verifies = conf->pipeline.verify_checksums,
                   .pulls_upstream = !has_direct && !is_inline,
                   .locators_max = BATCH_EXTENTS_MAX,
                   .takes_inline = is_inline,
                   .takes_direct = has_direct,
                   .takes_gaps = conf->receiver.lag == LAG_SKIP,
                   .start = start->mark,
               });
    inlet_attach(&receiver->inlet, receiver->link);
    move(receiver, PHASE_RECEIVING);
    return has_direct ? direct_client_dial(&receiver->direct, receiver->hello, start, err) : 0;
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct receiver *receiver = link->owner;
    struct start start;
    if (frame->type == FRAME_STALL)
        return stall_read(frame, &receiver->broker_stall, err);
    if ((frame->type == FRAME_GAP || frame->type == FRAME_ABORT) &&
        receiver->phase == PHASE_RECEIVING)
        return losses_on_frame(&receiver->losses, frame, err);
    if (frame->type != FRAME_START || receiver->phase != PHASE_DIALING ||
        !frame_read_grown(frame, &start, offsetof(struct start, gaps_from), sizeof(start)) ||
        !is_acceptable(receiver, &start))
        return frame_unexpected(frame, err);
    int status = start_receiving(receiver, &start, err);
    if (status == 0 || error_can_pass(status))
        return status;
    fail(receiver, err);
    return 0;
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct receiver *receiver = link->owner;
    stats_set_fact(receiver->setup.host->stats, FACT_device, link_channel(link)->device);
    counter_set(receiver->counters, COUNTER_links, 1);
    if (!receiver->is_welcome)
        diag_info("stream %s: the broker uses %s", receiver->stream,
                  forward_strategy_names[welcome->forward_strategy]);
    receiver->is_welcome = true;
}

static void on_lost(struct receiver *receiver, const struct link *link, const struct error *why)
{
    const struct inlet *inlet = &receiver->inlet;
    struct error loss;
    link_explain(link, why, "the broker", &loss);
    bool has_moved =
        receiver->phase == PHASE_DRAINING && inlet->received.position > inlet->setup.start.position;
    bool has_worked = loss.code == -ERROR_REJOIN || redial_link_lasted(link) || has_moved;
    receiver->direct_is_failing &= !has_moved;
    /* The time allowed for reaching the sender runs from the first failure to. */
    if (receiver->direct_has_failed) {
        loss = receiver->direct.loss;
        has_worked = receiver->direct.has_worked || !receiver->direct_is_failing;
        receiver->direct_is_failing = true;
    }
    counter_add(receiver->counters, COUNTER_links_lost,
                link->opened_ns != 0 && loss.code != -ERROR_REJOIN);
    if (!redial_after(&receiver->redial, link, &loss, has_worked))
        fail(receiver, &loss);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct receiver *receiver = link->owner;
    bool was_receiving = receiver->phase == PHASE_RECEIVING;
    receiver->link = NULL;
    receiver->broker_stall = STALL_NONE;
    counter_set(receiver->counters, COUNTER_links, 0);
    if (receiver->direct.link != NULL && !receiver->is_leaving)
        link_close(receiver->direct.link, NULL);
    move(receiver, was_receiving ? PHASE_DRAINING : PHASE_RESTING);
    /* With the whole stream here, the output can be finished without the broker. */
    if (!receiver->is_leaving && !(was_receiving && inlet_is_finished(&receiver->inlet)))
        on_lost(receiver, link, why);
    receiver->direct_has_failed = false;
}

static void dial(struct receiver *receiver)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct link_setup setup = { receiver->core, &receiver->conf->pipeline, &events, receiver,
                                      receiver->setup.host->stats };
    if (!id_is_zero(receiver->hello.stream_id))
        receiver->hello.mark = receiver->delivery.delivered.mark;
    receiver->link =
        link_dial(&setup, &receiver->setup.broker, receiver->redial.rail, &receiver->hello);
    move(receiver, PHASE_DIALING);
}

static void while_draining(struct receiver *receiver)
{
    if (receiver->direct.link != NULL || receiver->delivery.busy_count > 0)
        return;
    if (!receiver->is_leaving && has_all(receiver))
        succeed(receiver);
    /* The next link starts where the reader is, and so must wait for it. */
    if (!receiver->is_leaving && !delivery_is_settled(&receiver->delivery))
        return;
    inlet_destroy(&receiver->inlet);
    delivery_close_pool(&receiver->delivery);
    move(receiver, PHASE_RESTING);
}

/* Whether no part of a failed output can be vouched for. */
static bool is_spoiled(const struct delivery *delivery)
{
    return delivery->error.code == -ESTALE ||
           (delivery->output->is_all_or_nothing && !delivery->has_closed);
}

/* The output keeps what it needs to resume until the broker has been told of the end. */
static void finish(struct receiver *receiver)
{
    struct delivery *delivery = &receiver->delivery;
    if (receiver->exit_status == 0 && receiver->losses.abort.by == ABORTED_BY_NOBODY)
        delivery_end(delivery);
    if (delivery->busy_count > 0)
        return;
    move(receiver, PHASE_DONE);
    if (receiver->exit_status == EXIT_FAILURE && delivery->has_begun && !is_spoiled(delivery)) {
        const struct mark whole =
            delivery->output->has_reader ? delivery->delivered.mark : delivery->written.mark;
        diag_error("stream %s: the output is incomplete; it is whole only before %s",
                   receiver->stream, format_mark(whole).text);
    } else if (receiver->is_incomplete && delivery->error.code == -EBADMSG) {
        receiver->exit_status = EXIT_INCOMPLETE; /* the gap has cut an archive short */
    } else if (receiver->exit_status == 0 && delivery->error.code != 0) {
        diag_error("stream %s: %s", receiver->stream, delivery->error.text);
        receiver->exit_status = EXIT_FAILURE;
    } else if (receiver->is_incomplete) {
        receiver->exit_status = EXIT_INCOMPLETE;
    }
    receiver->setup.host->on_done(receiver->setup.host, receiver->exit_status);
}

static void pump(struct task *task)
{
    struct receiver *receiver = OWNER_OF(task, struct receiver, pump);
    delivery_pump(&receiver->delivery);
    if (receiver->phase == PHASE_RECEIVING && !receiver->is_leaving)
        serve(receiver);
    if (receiver->delivery.error.code != 0)
        fail(receiver, &receiver->delivery.error);
    if (receiver->phase == PHASE_DRAINING)
        while_draining(receiver);
    if (receiver->phase <= PHASE_DIALING && receiver->is_stopping)
        fail_stopped(receiver);
    if (receiver->phase != PHASE_RESTING)
        return;
    if (!receiver->is_leaving && redial_take_turn(&receiver->redial))
        dial(receiver);
    else if (receiver->is_leaving)
        finish(receiver);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct receiver *receiver = OWNER_OF(watch, struct receiver, stall);
    enum stall told = receiver->broker_stall;
    if (!delivery_is_settled(&receiver->delivery))
        return STALL_OUTPUT;
    if (!link_is_open(receiver->link))
        return STALL_CONNECTING;
    if (receiver->phase == PHASE_RECEIVING && !inlet_is_idle(&receiver->inlet))
        return STALL_NETWORK;
    if (told != STALL_NONE)
        return told;
    return receiver->phase == PHASE_DIALING ? STALL_NO_SENDER : STALL_BROKER;
}

static void make_hello(struct receiver *receiver)
{
    const struct conf *conf = receiver->conf;
    const struct from_conf from = conf_from(&conf->receiver);
    struct hello *hello = &receiver->hello;
    *hello = (struct hello){
        .role = PEER_RECEIVER,
        .transfer_mode = (uint8_t)conf->broker_to_receiver.transfer_mode,
        .channels = (uint8_t)conf->broker_to_receiver.channels,
        .lag = (uint8_t)conf->receiver.lag,
        .verifies = conf->pipeline.verify_checksums,
        .from = (uint8_t)from.point,
        .keeps_cursor = conf_keeps_cursor(&conf->receiver),
        .shape = conf_shape(&conf->broker_to_receiver),
        .mark.position = from.position,
    };
    core_random(receiver->core, &hello->instance, sizeof(hello->instance));
    text_format(hello->stream, sizeof(hello->stream), "%s", receiver->stream);
    text_format(hello->name, sizeof(hello->name), "%s", conf->receiver.name);
}

struct receiver *receiver_start(const struct receiver_setup *setup)
{
    struct error err;
    struct receiver *receiver = allocate(1, sizeof(*receiver));
    receiver->setup = *setup;
    receiver->conf = setup->host->conf;
    receiver->core = setup->host->core;
    receiver->stream = receiver->conf->pipeline.stream;
    receiver->counters = stats_open_stream(setup->host->stats, receiver->stream, &err);
    receiver->losses.stream = receiver->stream;
    make_hello(receiver);
    task_init(&receiver->pump, pump);
    timer_init(&receiver->deadline, on_deadline);
    receiver->delivery = (struct delivery){ .core = receiver->core,
                                            .output = setup->output,
                                            .counters = receiver->counters,
                                            .wake = &receiver->pump,
                                            .unix_offset_ns = setup->host->unix_offset_ns };
    delivery_init(&receiver->delivery);
    receiver->direct = (struct direct_client){ .host = setup->host,
                                               .broker = &receiver->setup.broker,
                                               .inlet = &receiver->inlet,
                                               .wake = &receiver->pump };
    receiver->redial = (struct redial){ .core = receiver->core,
                                        .conf = &receiver->conf->pipeline,
                                        .wake = &receiver->pump,
                                        .rail_count = rail_plan_count(&setup->broker) };
    redial_init(&receiver->redial);
    receiver->stall = (struct stall_watch){ .core = receiver->core,
                                            .counters = receiver->counters,
                                            .stream = receiver->stream,
                                            .cause = stall_cause };
    stall_watch_start(&receiver->stall);
    wake(receiver);
    return receiver;
}

void receiver_stop(struct receiver *receiver)
{
    receiver->is_stopping = true;
    if (!receiver->is_leaving)
        timer_set(receiver->core, &receiver->deadline,
                  core_now(receiver->core) + role_drain_ns(receiver->setup.host));
    wake(receiver);
}

void receiver_destroy(struct receiver *receiver)
{
    stall_watch_stop(&receiver->stall);
    redial_destroy(&receiver->redial);
    delivery_destroy(&receiver->delivery);
    timer_cancel(receiver->core, &receiver->deadline);
    task_cancel(&receiver->pump);
    stats_close_stream(receiver->counters);
    free(receiver);
}
