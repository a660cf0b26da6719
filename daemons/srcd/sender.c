#include "srcd/sender.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "base/units.h"
#include "hop/stall.h"
#include "srcd/taps.h"

enum batch_state {
    BATCH_FREE,
    BATCH_FILLING,
    BATCH_SUMMING,
    BATCH_QUEUED, /* for credit */
    BATCH_OFFERED,
};

/* Every state but the last leads back to free only at the input's end, or when giving up. */
static const struct state_def batch_states[] = {
    [BATCH_FREE] = { "free", TO(BATCH_FILLING) },
    [BATCH_FILLING] = { "filling", TO(BATCH_SUMMING) | TO(BATCH_FREE) },
    [BATCH_SUMMING] = { "summing", TO(BATCH_QUEUED) | TO(BATCH_FREE) },
    [BATCH_QUEUED] = { "queued", TO(BATCH_OFFERED) | TO(BATCH_FREE) },
    [BATCH_OFFERED] = { "offered", TO(BATCH_FREE) },
};

struct sender_batch {
    enum batch_state state;
    struct sender *sender;
    struct buffer *buffer;
    struct input_request request;
    struct list node; /* while summing */
    struct batch_scan scan;
    struct offer offer;
    struct message table[];
};

struct sender {
    struct sender_setup setup;
    const char *stream;
    struct counters *counters;
    struct shape shape;
    struct pool pool;
    struct task pump;
    struct link *link; /* NULL once it has closed */
    struct outlet outlet;
    struct taps taps;
    struct stall_watch stall;
    struct welcome welcome;
    bool is_welcome;
    struct list summing;
    uint32_t filling_count;
    bool input_has_ended;
    bool is_leaving;
    int exit_status;
};

static void batch_move(struct sender_batch *batch, enum batch_state next)
{
    state_check_move(batch_states, batch->state, next);
    batch->state = next;
    if (next == BATCH_FREE)
        buffer_drop(batch->buffer);
}

static void wake(struct sender *sender)
{
    task_defer(sender->setup.host->core, &sender->pump);
}

static void leave(struct sender *sender, const struct error *why)
{
    sender->is_leaving = true;
    sender->setup.input->ops->cancel(sender->setup.input);
    taps_close(&sender->taps);
    if (sender->link != NULL)
        link_part(sender->link, why);
    wake(sender);
}

static const char *confirmed_word(const struct sender *sender)
{
    return sender->welcome.persists ? "durable" : "delivered";
}

static void fail(struct sender *sender, const struct error *why)
{
    const struct ack *ack = &sender->outlet.ack;
    if (sender->is_leaving)
        return;
    if (sender->is_welcome)
        diag_error("stream %s: %s; only what came before position %" PRIu64 " (byte %" PRIu64
                   ") is "
                   "known to be %s",
                   sender->stream, why->text, ack->confirmed, ack->confirmed_offset,
                   confirmed_word(sender));
    else
        diag_error("stream %s: %s", sender->stream, why->text);
    sender->exit_status = why->code == -ECONFLICT ? EXIT_USAGE : EXIT_FAILURE;
    leave(sender, why);
}

static void on_filled(struct input_request *request)
{
    struct sender_batch *batch = OWNER_OF(request, struct sender_batch, request);
    struct sender *sender = batch->sender;
    struct error err;
    sender->filling_count--;
    sender->input_has_ended |= request->is_last;
    if (request->result < 0) {
        error_format_system(&err, request->result, "cannot read %s", sender->setup.input->name);
        fail(sender, &err);
    }
    if (sender->is_leaving || request->bytes == 0) {
        batch_move(batch, BATCH_FREE);
    } else {
        batch_reset(&batch->offer.batch, batch->table);
        batch_set_payload(&batch->offer.batch, batch->buffer, request->bytes);
        batch_cut(&batch->offer.batch, sender->shape.message_bytes);
        batch->scan = (struct batch_scan){ 0 };
        list_append(&sender->summing, &batch->node);
        batch_move(batch, BATCH_SUMMING);
    }
    wake(sender);
}

static void fill_free_batches(struct sender *sender)
{
    while (!sender->input_has_ended && sender->pool.spare_count > 0) {
        struct buffer *buffer = pool_take(&sender->pool);
        struct sender_batch *batch = pool_tag(buffer);
        batch->sender = sender;
        batch->buffer = buffer;
        batch->request = (struct input_request){
            .data = buffer->data,
            .capacity = sender->shape.batch_bytes,
            .done = on_filled,
        };
        batch_move(batch, BATCH_FILLING);
        sender->filling_count++;
        sender->setup.input->ops->read(sender->setup.input, &batch->request);
    }
}

static void queue_summed_batches(struct sender *sender)
{
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(batch, &sender->summing, struct sender_batch, node) {
        if (sender->welcome.checksums &&
            batch_sum(&batch->offer.batch, &batch->scan, &budget) == BATCH_SCAN_MORE) {
            task_yield(sender->setup.host->core, &sender->pump);
            return;
        }
        list_remove(&batch->node);
        batch_place(&batch->offer.batch, sender->outlet.pushed);
        batch_move(batch, BATCH_QUEUED);
        outlet_push(&sender->outlet, &batch->offer);
    }
}

static void on_offered(struct outlet *outlet, struct offer *offer)
{
    batch_move(OWNER_OF(offer, struct sender_batch, offer), BATCH_OFFERED);
}

static void on_released(struct outlet *outlet, struct offer *offer)
{
    batch_move(OWNER_OF(offer, struct sender_batch, offer), BATCH_FREE);
}

static void succeed(struct sender *sender)
{
    diag_info("stream %s: all %" PRIu64 " bytes, in %" PRIu64 " messages, are %s", sender->stream,
              sender->outlet.sent.offset, sender->outlet.sent.position, confirmed_word(sender));
    counter_set(sender->counters, COUNTER_finished_at_ns, core_now(sender->setup.host->core));
    leave(sender, NULL);
}

static void pump(struct task *task)
{
    struct sender *sender = OWNER_OF(task, struct sender, pump);
    if (!sender->is_leaving && outlet_is_finished(&sender->outlet))
        succeed(sender);
    if (sender->is_leaving) {
        if (sender->link == NULL && sender->filling_count == 0 && taps_are_gone(&sender->taps))
            sender->setup.host->on_done(sender->setup.host, sender->exit_status);
        return;
    }
    /* A pipe cannot give its bytes twice, so nothing is read until the broker has said yes. */
    if (!sender->is_welcome)
        return;
    queue_summed_batches(sender);
    fill_free_batches(sender);
    if (sender->input_has_ended && sender->filling_count == 0 && list_is_empty(&sender->summing))
        outlet_end(&sender->outlet);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct sender *sender = link->owner;
    bool passes_through = welcome->forward_strategy == FORWARD_PASSTHROUGH;
    struct error err;
    sender->welcome = *welcome;
    sender->is_welcome = true;
    counter_set(sender->counters, COUNTER_links, 1);
    stats_set_fact(sender->setup.host->stats, FACT_device, link_channel(link)->device);
    diag_info("stream %s: the broker uses %s%s%s", sender->stream,
              forward_strategy_names[welcome->forward_strategy], passes_through ? "" : " and ",
              passes_through ? "" : ack_timing_names[welcome->ack_timing]);
    outlet_attach(&sender->outlet, link, welcome->persists);
    outlet_prepare(&sender->outlet, &sender->pool);
    if (passes_through && taps_open(&sender->taps, sender->setup.source, link, &err) < 0)
        fail(sender, &err);
    wake(sender);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct sender *sender = link->owner;
    return taps_on_frame(&sender->taps, frame, err);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct sender *sender = link->owner;
    struct error err;
    sender->link = NULL;
    counter_set(sender->counters, COUNTER_links, 0);
    if (!sender->is_leaving && !outlet_is_finished(&sender->outlet)) {
        counter_add(sender->counters, COUNTER_links_lost, 1);
        link_explain(link, why, "the broker", &err);
        fail(sender, &err);
    }
    wake(sender);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    const struct sender *sender = OWNER_OF(watch, struct sender, stall);
    const struct outlet *outlet = &sender->outlet;
    if (!link_is_open(sender->link))
        return STALL_CONNECTING;
    if (!outlet->is_ending && outlet->ack.released == outlet->pushed.position)
        return STALL_INPUT;
    return outlet->ack.stall != STALL_NONE ? outlet->ack.stall : STALL_BROKER;
}

static void dial(struct sender *sender)
{
    static const struct link_events events = {
        .on_welcome = on_welcome,
        .on_frame = on_frame,
        .on_closed = on_closed,
    };
    const struct conf *conf = sender->setup.host->conf;
    const struct link_setup setup = { sender->setup.host->core, &conf->pipeline, &events, sender };
    struct hello hello = {
        .role = PEER_SENDER,
        .transfer_mode = (uint8_t)conf->sender_to_broker.transfer_mode,
        .channels = (uint8_t)conf->sender_to_broker.channels,
        .verifies = conf->pipeline.verify_checksums,
        .shape = sender->shape,
        .input_bytes = sender->setup.input->total_bytes,
    };
    text_format(hello.stream, sizeof(hello.stream), "%s", sender->stream);
    sender->link = link_dial(&setup, sender->setup.broker.transport, &sender->setup.broker.address,
                             &hello, conf->pipeline.reconnect_timeout_ns);
}

static int make_pool(struct sender *sender, struct error *err)
{
    const struct sender_setup *setup = &sender->setup;
    sender->shape =
        shape_fit(conf_shape(&setup->host->conf->sender_to_broker), setup->input->total_bytes);
    const struct pool_layout layout = {
        .buffer_bytes = sender->shape.batch_bytes,
        .tag_bytes =
            sizeof(struct sender_batch) + sender->shape.batch_messages * sizeof(struct message),
        .shared = setup->broker.transport->shares_memory ||
                  (setup->source.transport != NULL && setup->source.transport->shares_memory),
    };
    pool_init(&sender->pool, setup->host->core, layout);
    return pool_grow(&sender->pool, sender->shape.window, err);
}

int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err)
{
    static const struct outlet_events events = { on_offered, on_released };
    struct role_host *host = setup->host;
    struct sender *sender = allocate(1, sizeof(*sender));
    sender->setup = *setup;
    sender->stream = host->conf->pipeline.stream;
    if (make_pool(sender, err) < 0) {
        free(sender);
        return error_code(err);
    }
    sender->counters = stats_open_stream(host->stats, sender->stream);
    counter_set_pool(sender->counters, pool_cost(sender->pool.layout, sender->pool.count));
    list_init(&sender->summing);
    task_init(&sender->pump, pump);
    outlet_init(&sender->outlet, &(struct outlet_setup){
                                     .core = host->core,
                                     .events = &events,
                                     .wake = &sender->pump,
                                     .counters = sender->counters,
                                     .mode = host->conf->sender_to_broker.transfer_mode,
                                     .extents_max = sender->shape.window,
                                 });
    taps_init(&sender->taps, host, &sender->outlet, &sender->pump);
    sender->stall = (struct stall_watch){ .core = host->core,
                                          .counters = sender->counters,
                                          .stream = sender->stream,
                                          .cause = stall_cause };
    stall_watch_start(&sender->stall);
    dial(sender);
    *out = sender;
    return 0;
}

void sender_stop(struct sender *sender)
{
    struct error err;
    error_format(&err, -EINTR, "the sender was stopped");
    fail(sender, &err);
}

void sender_destroy(struct sender *sender)
{
    stall_watch_stop(&sender->stall);
    task_cancel(&sender->pump);
    outlet_destroy(&sender->outlet);
    LIST_EACH(batch, &sender->summing, struct sender_batch, node)
        batch_move(batch, BATCH_FREE);
    pool_empty(&sender->pool);
    stats_close_stream(sender->counters);
    free(sender);
}
