/*
 * A receiver lives through one link after another, each starting where the output has got to. This
 * file starts it, pumps it, sends its acks and stops it.
 */
#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "client/receiver/receiver_internal.h"

/* How long a receiver that has failed lets its output take what had already arrived. */
#define OUTPUT_TIMEOUT_NS SECOND

static const struct state_def phases[] = {
    [RECEIVER_RESTING] = { "resting", TO(RECEIVER_DIALING) | TO(RECEIVER_DONE) },
    [RECEIVER_DIALING] = { "dialing", TO(RECEIVER_RECEIVING) | TO(RECEIVER_RESTING) },
    [RECEIVER_RECEIVING] = { "receiving", TO(RECEIVER_DRAINING) },
    [RECEIVER_DRAINING] = { "draining", TO(RECEIVER_RESTING) },
    [RECEIVER_DONE] = { "done", 0 },
};

void receiver_move(struct receiver *receiver, enum receiver_phase next)
{
    state_check_move(phases, receiver->phase, next);
    receiver->phase = next;
    receiver_wake(receiver);
}

void receiver_leave(struct receiver *receiver, const struct error *why)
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
    receiver_wake(receiver);
}

static void fail_stopped(struct receiver *receiver)
{
    struct error err;
    error_format(&err, -ERROR_STOPPED, "the receiver was stopped");
    if (!receiver->is_pausing) {
        receiver_fail(receiver, &err);
    } else if (!receiver->is_leaving) {
        receiver->failure = err;
        err.code = -ERROR_REJOIN;
        receiver_leave(receiver, &err);
    }
}

static void on_deadline(struct timer *timer)
{
    struct receiver *receiver = OWNER_OF(timer, struct receiver, deadline);
    if (receiver->is_leaving)
        delivery_cancel(&receiver->delivery);
    else
        fail_stopped(receiver);
}

/* Credit waits for the output, the registration and the direct link, so none delays a batch. */
static uint64_t credit_of(struct receiver *receiver)
{
    struct inlet *inlet = &receiver->inlet;
    bool is_ready = inlet->ack.credit > 0 ||
                    (receiver->delivery.has_begun &&
                     (receiver->direct.link == NULL || link_is_open(receiver->direct.link)) &&
                     inlet_is_prepared(inlet));
    if (!is_ready || receiver->is_stopping || receiver->delivery.error.code != 0)
        return inlet->ack.credit;
    return inlet->offer_count +
           min_u64(receiver->delivery.pool->spare_count, inlet->setup.shape.window);
}

/* Returns whether the broker has been told all that there is to tell. */
static bool acknowledge(struct receiver *receiver, bool is_complete, bool is_over)
{
    struct inlet *inlet = &receiver->inlet;
    const struct delivery *delivery = &receiver->delivery;
    /* A link that starts past what the reader has taken cannot say so, and holds the cursor. */
    bool is_behind_link = delivery->delivered.mark.position < inlet->setup.start.position;
    const struct mark taken = is_behind_link ? inlet->setup.start : delivery->delivered.mark;
    struct ack ack = {
        .credit = credit_of(receiver),
        .released = (is_complete ? inlet->offered : inlet->received).position,
        .confirmed = is_complete ? inlet->offered : taken,
        .end_confirmed = is_complete,
        .holds_cursor =
            is_behind_link || (delivery->output->is_all_or_nothing && !delivery->has_closed),
        .bookmark = delivery->delivered.bookmark,
    };
    receiver->membership.progress.is_leaving = is_over;
    bool is_whole = !receiver_is_member(receiver) ||
                    membership_fill_ack(&receiver->membership, &receiver->delivery, inlet, &ack);
    inlet_acknowledge(inlet, &ack);
    return is_whole;
}

/* Batches that were on their way when it was stopped are written first, on credit already given. */
static bool has_stopped(struct receiver *receiver)
{
    struct delivery *delivery = &receiver->delivery;
    if (!receiver->is_stopping || !delivery->has_begun || delivery->output->holds_batches)
        return receiver->is_stopping;
    if (!delivery_is_settled(delivery) || !inlet_is_idle(&receiver->inlet))
        return false;
    if (receiver->setup.is_indivisible)
        return !inlet_is_finished(&receiver->inlet);
    return !delivery->output->is_all_or_nothing || delivery_close(delivery, CLOSING_EARLY);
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
    if (!acknowledge(receiver, is_complete, is_over))
        return;
    if (is_complete) {
        receiver_conclude(receiver);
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

static void while_draining(struct receiver *receiver)
{
    if (receiver->direct.link != NULL || receiver->delivery.busy_count > 0)
        return;
    if (!receiver->is_leaving && has_all(receiver))
        receiver_conclude(receiver);
    bool holds_batches = receiver->delivery.output->holds_batches;
    if (holds_batches && receiver->is_stopping)
        fail_stopped(receiver);
    /* The next link starts where the reader is, and so must wait for it. So must the end. */
    if (!receiver->is_leaving && !delivery_is_settled(&receiver->delivery) &&
        (!holds_batches || inlet_is_finished(&receiver->inlet)))
        return;
    drops_add(&receiver->drops, receiver->inlet.drops);
    inlet_destroy(&receiver->inlet);
    delivery_close_pool(&receiver->delivery);
    receiver_move(receiver, RECEIVER_RESTING);
}

static void take_turn(struct receiver *receiver)
{
    if (receiver_is_member(receiver))
        membership_pump_delivery(&receiver->membership, &receiver->delivery);
    else
        delivery_pump(&receiver->delivery);
    if (receiver->phase == RECEIVER_RECEIVING && !receiver->is_leaving)
        serve(receiver);
    if (receiver->delivery.error.code != 0)
        receiver_fail(receiver, &receiver->delivery.error);
    if (receiver->phase == RECEIVER_DRAINING)
        while_draining(receiver);
    if (receiver->phase <= RECEIVER_DIALING && receiver->is_stopping)
        fail_stopped(receiver);
    if (receiver->phase != RECEIVER_RESTING)
        return;
    if (receiver->is_leaving)
        receiver_finish(receiver);
    else
        receiver_dial(receiver);
}

static void pump(struct task *task)
{
    struct receiver *receiver = OWNER_OF(task, struct receiver, pump);
    struct output *output = receiver->setup.output;
    if (output->holds_batches)
        output->ops->follow(output);
    take_turn(receiver);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct receiver *receiver = OWNER_OF(watch, struct receiver, stall);
    enum stall told = receiver->broker_stall;
    if (!delivery_is_settled(&receiver->delivery))
        return STALL_OUTPUT;
    if (!link_is_open(receiver->link))
        return STALL_CONNECTING;
    if (receiver->phase == RECEIVER_RECEIVING && !inlet_is_idle(&receiver->inlet))
        return STALL_NETWORK;
    if (told != STALL_NONE)
        return told;
    return receiver->phase == RECEIVER_DIALING ? STALL_NO_SENDER : STALL_BROKER;
}

/* An age counts from the receiver's start, by its own clock. */
static struct until until_of(const struct receiver_conf *conf, uint64_t now_ns)
{
    const struct until_conf until = conf_until(conf);
    if (until.time.kind != MOMENT_NONE)
        return (struct until){ moment_unix_ns(until.time, now_ns), .kind = UNTIL_TIME };
    return until.position != UINT64_MAX ? (struct until){ until.position, .kind = UNTIL_POSITION }
                                        : (struct until){ .kind = UNTIL_NEVER };
}

static void make_hello(struct receiver *receiver)
{
    const struct conf *conf = receiver->conf;
    const struct from_conf from = conf_from(&conf->receiver);
    uint64_t now_ns = core_unix_now(receiver->core);
    struct hello *hello = &receiver->hello;
    *hello = (struct hello){
        .role = PEER_RECEIVER,
        .channels = (uint8_t)conf->broker_to_receiver.channels,
        .lag = (uint8_t)conf->receiver.lag,
        .verifies = conf->pipeline.verify_checksums,
        .from = (uint8_t)from.point,
        .keeps_cursor = conf_keeps_cursor(&conf->receiver) && !receiver->setup.is_anonymous,
        .wants_times = receiver->setup.output->takes_messages,
        .shape = conf_shape(&conf->broker_to_receiver),
        .mark.position = from.position,
        .from_ns = moment_unix_ns(from.time, now_ns),
        .until = until_of(&conf->receiver, now_ns),
    };
    if (hello->from_ns != 0)
        diag_info("stream %s: receiver.from is %s", receiver->stream,
                  format_time(hello->from_ns).text);
    if (hello->until.kind == UNTIL_TIME)
        diag_info("stream %s: receiver.until is %s", receiver->stream,
                  format_time(hello->until.value).text);
    if (receiver->setup.is_indivisible && from.point == FROM_RESUME)
        hello->from = FROM_START;
    hello_set_mode(hello, conf->broker_to_receiver.transfer_mode);
    core_random(receiver->core, &hello->instance, sizeof(hello->instance));
    text_format(hello->stream, sizeof(hello->stream), "%s", receiver->stream);
    text_format(hello->name, sizeof(hello->name), "%s", conf_cursor_name(&conf->receiver));
    if (conf_is_member(&conf->receiver)) {
        hello->keeps_cursor = CURSOR_OF_GROUP;
        membership_init(&receiver->membership, &conf->receiver);
        receiver->losses.group = hello->name;
    }
}

int receiver_start(struct receiver **out, const struct receiver_setup *setup, struct error *err)
{
    struct receiver *receiver = calloc(1, sizeof(*receiver));
    if (receiver == NULL)
        return error_no_memory(err);
    receiver->setup = *setup;
    receiver->conf = setup->host.conf;
    receiver->core = setup->host.core;
    receiver->stream = receiver->conf->pipeline.stream;
    receiver->counters = stats_open_stream(setup->host.stats, receiver->stream, err);
    if (receiver->counters == NULL) {
        free(receiver);
        return error_code(err);
    }
    receiver->losses.stream = receiver->stream;
    make_hello(receiver);
    task_init(&receiver->pump, pump);
    timer_init(&receiver->deadline, on_deadline);
    receiver->delivery = (struct delivery){ .core = receiver->core,
                                            .output = setup->output,
                                            .counters = receiver->counters,
                                            .wake = &receiver->pump,
                                            .unix_offset_ns = setup->host.unix_offset_ns };
    delivery_init(&receiver->delivery);
    receiver->direct = (struct direct_client){ .host = &receiver->setup.host,
                                               .gpu_site = &receiver->setup.broker.gpu_site,
                                               .bind_count = setup->broker.bind_count,
                                               .inlet = &receiver->inlet,
                                               .wake = &receiver->pump };
    receiver_init_dialer(receiver);
    receiver->stall = (struct stall_watch){ .core = receiver->core,
                                            .counters = receiver->counters,
                                            .stream = receiver->stream,
                                            .cause = stall_cause };
    stall_watch_start(&receiver->stall);
    receiver_wake(receiver);
    *out = receiver;
    return 0;
}

void receiver_stop(struct receiver *receiver)
{
    receiver->is_stopping = true;
    if (!receiver->is_leaving)
        timer_set(receiver->core, &receiver->deadline,
                  core_now(receiver->core) + conf_drain_ns(&receiver->conf->pipeline));
    receiver_wake(receiver);
}

void receiver_pause(struct receiver *receiver)
{
    receiver->is_pausing = true;
    receiver_stop(receiver);
}

struct receiver_standing receiver_standing(const struct receiver *receiver)
{
    const struct delivery *delivery = &receiver->delivery;
    return (struct receiver_standing){
        .has_started = !id_is_zero(receiver->hello.stream_id),
        .is_at_rest = receiver->phase == RECEIVER_RECEIVING && delivery->has_begun &&
                      delivery_is_settled(delivery) && inlet_is_idle(&receiver->inlet),
        .was_aborted = receiver->losses.abort.by != ABORTED_BY_NOBODY,
        .stream_id = receiver->hello.stream_id,
        .position = receiver_is_member(receiver) ? receiver->losses.group_end.end.position
                                                 : delivery->delivered.mark.position,
    };
}

void receiver_cancel(struct receiver *receiver)
{
    if (receiver->phase == RECEIVER_DONE)
        return;
    fail_stopped(receiver);
    if (receiver->direct.link != NULL)
        link_close(receiver->direct.link, &receiver->failure);
    if (receiver->link != NULL)
        link_close(receiver->link, &receiver->failure);
}

void receiver_poke(struct receiver *receiver)
{
    receiver_wake(receiver);
}

bool receiver_is_welcome(const struct receiver *receiver)
{
    return receiver->is_welcome;
}

bool receiver_broker_persists(const struct receiver *receiver)
{
    return receiver->broker_persists;
}

bool receiver_has_everything(const struct receiver *receiver, struct error *incomplete)
{
    const struct inlet *inlet = &receiver->inlet;
    if ((receiver->phase != RECEIVER_RECEIVING && receiver->phase != RECEIVER_DRAINING) ||
        !inlet_is_finished(inlet))
        return false;
    losses_report(&receiver->losses, inlet->offered, receiver->delivery.written.bytes, incomplete);
    return true;
}

void receiver_destroy(struct receiver *receiver)
{
    stall_watch_stop(&receiver->stall);
    dialer_destroy(&receiver->dialer);
    delivery_destroy(&receiver->delivery);
    timer_cancel(receiver->core, &receiver->deadline);
    task_cancel(&receiver->pump);
    stats_close_stream(receiver->counters);
    free(receiver);
}
