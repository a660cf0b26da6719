#include "sinkd/receiver.h"

#include <stdlib.h>

#include "base/diag.h"
#include "hop/stall.h"
#include "sinkd/delivery.h"

/* How long a receiver that has failed lets its output take what had already arrived. */
#define DRAIN_TIMEOUT_NS SECOND

struct receiver {
    struct receiver_setup setup;
    const struct conf *conf;
    struct core *core;
    struct counters *counters;
    struct task pump;
    struct link *link; /* each is NULL once it has closed */
    struct link *tap;
    struct error tap_loss;
    struct hello hello;
    struct inlet inlet;
    bool has_started;
    struct delivery delivery;
    struct stall_watch stall;
    struct timer drain_deadline;
    bool is_leaving;
    int exit_status;
};

static void wake(struct receiver *receiver)
{
    task_defer(receiver->core, &receiver->pump);
}

static void leave(struct receiver *receiver, const struct error *why)
{
    receiver->is_leaving = true;
    if (receiver->link != NULL)
        link_part(receiver->link, why);
    if (receiver->tap != NULL)
        link_part(receiver->tap, why);
    timer_set(receiver->core, &receiver->drain_deadline,
              core_now(receiver->core) + DRAIN_TIMEOUT_NS);
    wake(receiver);
}

static void on_drain_deadline(struct timer *timer)
{
    delivery_cancel(&OWNER_OF(timer, struct receiver, drain_deadline)->delivery);
}

static void fail(struct receiver *receiver, const struct error *why)
{
    if (receiver->is_leaving)
        return;
    diag_error("stream %s: %s", receiver->hello.stream, why->text);
    receiver->exit_status = why->code == -ECONFLICT ? EXIT_USAGE : EXIT_FAILURE;
    leave(receiver, why);
}

/* Credit waits for the pool's registration and for the tap, so that neither delays a batch. */
static void acknowledge(struct receiver *receiver, bool is_complete)
{
    struct inlet *inlet = &receiver->inlet;
    const struct delivery *delivery = &receiver->delivery;
    bool is_ready =
        inlet->ack.credit > 0 ||
        ((receiver->tap == NULL || link_is_open(receiver->tap)) && inlet_is_prepared(inlet));
    inlet_acknowledge(
        inlet, &(struct ack){
                   .credit = is_ready ? delivery->written_count + inlet->setup.shape.window : 0,
                   .released = inlet->received.position,
                   .confirmed = delivery->delivered.position,
                   .confirmed_offset = delivery->delivered.offset,
                   .end_confirmed = is_complete,
               });
}

static void serve(struct receiver *receiver)
{
    const struct mark *end = &receiver->delivery.delivered;
    bool is_complete =
        inlet_is_finished(&receiver->inlet) && delivery_is_complete(&receiver->delivery);
    acknowledge(receiver, is_complete);
    if (is_complete) {
        diag_info("stream %s: all %" PRIu64 " bytes, in %" PRIu64 " messages, are delivered",
                  receiver->hello.stream, end->offset, end->position);
        leave(receiver, NULL);
    } else if (receiver->tap == NULL && inlet_needs_tap(&receiver->inlet)) {
        /* Not before: a latecomer that reads the log has no use for a sender that has left. */
        fail(receiver, &receiver->tap_loss);
    }
}

static void finish(struct receiver *receiver)
{
    const struct mark *end = &receiver->delivery.written;
    if (receiver->exit_status != 0 && receiver->has_started)
        diag_error("stream %s: the output is incomplete; it is whole only before position %" PRIu64
                   " (byte %" PRIu64 ")",
                   receiver->hello.stream, end->position, end->offset);
    receiver->setup.host->on_done(receiver->setup.host, receiver->exit_status);
}

static void pump(struct task *task)
{
    struct receiver *receiver = OWNER_OF(task, struct receiver, pump);
    delivery_pump(&receiver->delivery);
    if (receiver->delivery.error.code != 0)
        fail(receiver, &receiver->delivery.error);
    if (receiver->has_started && !receiver->is_leaving)
        serve(receiver);
    if (receiver->is_leaving && receiver->link == NULL && receiver->tap == NULL &&
        receiver->delivery.busy_count == 0)
        finish(receiver);
}

static struct intake *take(struct inlet *inlet)
{
    return delivery_take(&OWNER_OF(inlet, struct receiver, inlet)->delivery);
}

static void on_received(struct inlet *inlet, struct intake *intake)
{
    delivery_write(&OWNER_OF(inlet, struct receiver, inlet)->delivery, intake);
}

static void on_tap_welcome(struct link *link, const struct welcome *welcome)
{
    struct receiver *receiver = link->owner;
    inlet_attach_tap(&receiver->inlet, link);
    wake(receiver);
}

static void on_tap_closed(struct link *link, const struct error *why)
{
    struct receiver *receiver = link->owner;
    receiver->tap = NULL;
    link_explain(link, why, "the sender", &receiver->tap_loss);
    wake(receiver);
}

/* The sender is already listening, so there is no point in trying twice. */
static int dial_tap(struct receiver *receiver, const struct start *start, struct error *err)
{
    static const struct link_events events = { .on_welcome = on_tap_welcome,
                                               .on_closed = on_tap_closed };
    const struct link_setup setup = { receiver->core, &receiver->conf->pipeline, &events,
                                      receiver };
    struct endpoint source;
    if (address_parse(&source.address, start->source, "", err) < 0 ||
        address_resolve_numeric(&source.address, err) < 0 ||
        receiver->setup.host->find_transport(source.address.scheme, &source.transport, err) < 0)
        return error_prefix(err, "the sender's address");
    struct hello hello = receiver->hello;
    hello.role = PEER_TAP;
    hello.ticket = start->ticket;
    receiver->tap = link_dial(&setup, source.transport, &source.address, &hello, 0);
    return 0;
}

/* The broker may raise a batch only as far as one message needs. */
static bool is_within_request(const struct shape *shape, const struct shape *request)
{
    return shape_is_valid(shape) && shape->window <= request->window &&
           shape->batch_bytes <= max_u64(request->batch_bytes, shape->message_bytes);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    static const struct inlet_events events = { .take = take, .on_received = on_received };
    struct receiver *receiver = link->owner;
    const struct conf *conf = receiver->conf;
    struct start start;
    if (frame->type != FRAME_START || receiver->has_started ||
        !frame_read(frame, &start, sizeof(start)) ||
        start.source[sizeof(start.source) - 1] != '\0' ||
        !mark_equal(start.mark, receiver->delivery.written) ||
        !is_within_request(&start.shape, &receiver->hello.shape))
        return frame_unexpected(frame, err);
    if (delivery_start(&receiver->delivery, &start.shape, err) < 0)
        return error_code(err);

    bool has_tap = start.source[0] != '\0';
    bool is_inline = conf->broker_to_receiver.transfer_mode == MODE_RPC_INLINE;
    inlet_init(&receiver->inlet, &(struct inlet_setup){
                                     .core = receiver->core,
                                     .events = &events,
                                     .wake = &receiver->pump,
                                     .counters = receiver->counters,
                                     .pool = &receiver->delivery.pool,
                                     .shape = start.shape,
                                     .pulls_max = conf->receiver.concurrent_rdma_pulls,
                                     .verifies = conf->pipeline.verify_checksums,
                                     .pulls_upstream = !has_tap && !is_inline,
                                     .locators_max = BATCH_EXTENTS_MAX,
                                     .takes_inline = is_inline,
                                     .takes_taps = has_tap,
                                     .start = start.mark,
                                 });
    inlet_attach(&receiver->inlet, link);
    receiver->has_started = true;
    return has_tap ? dial_tap(receiver, &start, err) : 0;
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct receiver *receiver = link->owner;
    stats_set_fact(receiver->setup.host->stats, FACT_device, link_channel(link)->device);
    counter_set(receiver->counters, COUNTER_links, 1);
    diag_info("stream %s: the broker uses %s", receiver->hello.stream,
              forward_strategy_names[welcome->forward_strategy]);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct receiver *receiver = link->owner;
    struct error err;
    receiver->link = NULL;
    counter_set(receiver->counters, COUNTER_links, 0);
    /* With the whole stream here, the output can be finished without the broker. */
    if (!receiver->is_leaving && !(receiver->has_started && inlet_is_finished(&receiver->inlet))) {
        counter_add(receiver->counters, COUNTER_links_lost, 1);
        link_explain(link, why, "the broker", &err);
        fail(receiver, &err);
    }
    wake(receiver);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct receiver *receiver = OWNER_OF(watch, struct receiver, stall);
    if (receiver->delivery.busy_count > 0)
        return STALL_OUTPUT;
    if (!link_is_open(receiver->link))
        return STALL_CONNECTING;
    if (!receiver->has_started)
        return STALL_NO_SENDER;
    return list_is_empty(&receiver->inlet.intakes) ? STALL_BROKER : STALL_NETWORK;
}

static void dial(struct receiver *receiver)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct conf *conf = receiver->conf;
    const struct link_setup setup = { receiver->core, &conf->pipeline, &events, receiver };
    struct hello *hello = &receiver->hello;
    *hello = (struct hello){
        .role = PEER_RECEIVER,
        .transfer_mode = (uint8_t)conf->broker_to_receiver.transfer_mode,
        .channels = (uint8_t)conf->broker_to_receiver.channels,
        .lag = (uint8_t)conf->receiver.lag,
        .verifies = conf->pipeline.verify_checksums,
        .shape = conf_shape(&conf->broker_to_receiver),
    };
    text_format(hello->stream, sizeof(hello->stream), "%s", conf->pipeline.stream);
    text_format(hello->name, sizeof(hello->name), "%s", conf->receiver.name);
    receiver->link =
        link_dial(&setup, receiver->setup.broker.transport, &receiver->setup.broker.address, hello,
                  conf->pipeline.reconnect_timeout_ns);
}

struct receiver *receiver_start(const struct receiver_setup *setup)
{
    struct receiver *receiver = allocate(1, sizeof(*receiver));
    receiver->setup = *setup;
    receiver->conf = setup->host->conf;
    receiver->core = setup->host->core;
    receiver->counters = stats_open_stream(setup->host->stats, receiver->conf->pipeline.stream);
    task_init(&receiver->pump, pump);
    timer_init(&receiver->drain_deadline, on_drain_deadline);
    receiver->delivery = (struct delivery){ .core = receiver->core,
                                            .output = setup->output,
                                            .counters = receiver->counters,
                                            .wake = &receiver->pump };
    delivery_init(&receiver->delivery);
    receiver->stall = (struct stall_watch){ .core = receiver->core,
                                            .counters = receiver->counters,
                                            .stream = receiver->conf->pipeline.stream,
                                            .cause = stall_cause };
    stall_watch_start(&receiver->stall);
    dial(receiver);
    return receiver;
}

void receiver_stop(struct receiver *receiver)
{
    struct error err;
    error_format(&err, -EINTR, "the receiver was stopped");
    fail(receiver, &err);
}

void receiver_destroy(struct receiver *receiver)
{
    stall_watch_stop(&receiver->stall);
    timer_cancel(receiver->core, &receiver->drain_deadline);
    task_cancel(&receiver->pump);
    if (receiver->has_started)
        inlet_destroy(&receiver->inlet);
    delivery_destroy(&receiver->delivery);
    stats_close_stream(receiver->counters);
    free(receiver);
}
