/* A sender's life: one link after another, each taken up where the broker says the stream stands.
 */
#include "srcd/sender.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/state.h"
#include "hop/redial.h"
#include "hop/stall.h"
#include "srcd/supply.h"
#include "srcd/takeover.h"
#include "srcd/taps.h"

enum phase {
    PHASE_RESTING,
    PHASE_DIALING,  /* until the broker has given the place */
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
    struct supply supply;
    struct redial redial;
    struct stall_watch stall;
    struct hello hello; /* its stream_id is zero until the first place */

    enum phase phase;
    struct link *link;
    struct welcome welcome;
    struct place place;
    enum stall broker_stall;
    struct outlet outlet;
    struct taps taps;

    struct mark origin; /* before the input's first message */
    struct mark confirmed;
    uint64_t pushed_position; /* the furthest on any link */
    bool keeps_open;
    bool is_welcome; /* by any link so far */
    bool was_ready;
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
    taps_close(&sender->taps);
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
    if (why->code != -ECONFLICT)
        sender->failure.code = -EREFUSAL;
    leave(sender, &sender->failure);
}

static const char *confirmed_word(const struct sender *sender)
{
    return sender->welcome.persists || !sender->is_welcome ? "durable" : "delivered";
}

static void succeed(struct sender *sender)
{
    const struct mark *end = &sender->supply.next;
    uint64_t bytes = end->offset - sender->origin.offset;
    uint64_t messages = end->position - sender->origin.position;
    const struct span *damage = &sender->place.damage;
    if (damage->end > sender->origin.position && damage->first < end->position) {
        error_format(&sender->failure, -EBADMSG,
                     "the broker's log is damaged, and positions %" PRIu64 " to %" PRIu64
                     " of this input are lost from it; keep %s, and restore the log, or run \"weir "
                     "stream delete\" and send it anew",
                     damage->first, damage->end - 1, sender->setup.input->name);
    } else if (sender->place.has_ended && sender->pushed_position == 0)
        diag_info("stream %s: it has ended, and already holds all %" PRIu64 " bytes of %s; nothing "
                  "was sent",
                  sender->stream, bytes, sender->setup.input->name);
    else
        diag_info("stream %s: all %" PRIu64 " bytes, in %" PRIu64 " messages, are %s%s",
                  sender->stream, bytes, messages, confirmed_word(sender),
                  sender->outlet.keeps_open && !sender->place.has_ended ? "; the stream stays open"
                                                                        : "");
    counter_set(sender->counters, COUNTER_finished_at_ns, core_now(sender->core));
    leave(sender, NULL);
}

static int report_failure(const struct sender *sender)
{
    const struct supply *supply = &sender->supply;
    uint64_t lost_bytes = supply->next.offset + supply->held_bytes - sender->confirmed.offset;
    char text[2 * ERROR_TEXT_BYTES];
    text_format(text, sizeof(text), "stream %s: %s", sender->stream, sender->failure.text);
    if (sender->was_ready && sender->failure.code != -EBADMSG)
        text_append(text, sizeof(text), "; only what came before %s is known to be %s",
                    format_mark(sender->confirmed).text, confirmed_word(sender));
    if (!sender->setup.input->is_repeatable && lost_bytes > 0)
        text_append(text, sizeof(text), "; the %" PRIu64 " bytes read since cannot be read again",
                    lost_bytes);
    diag_error("%s", text);
    return sender->failure.code == -ECONFLICT ? EXIT_USAGE : EXIT_FAILURE;
}

static void finish(struct sender *sender)
{
    move(sender, PHASE_DONE);
    uint64_t dropped_bytes = counter_get(sender->counters, COUNTER_bytes_dropped);
    int status = sender->failure.code != 0 ? report_failure(sender) : EXIT_SUCCESS;
    if (dropped_bytes > 0)
        diag_error("stream %s: %" PRIu64 " bytes of partial messages were not sent", sender->stream,
                   dropped_bytes);
    sender->setup.host->on_done(sender->setup.host,
                                status == 0 && dropped_bytes > 0 ? EXIT_FAILURE : status);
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
        .mark = sender->origin,
        .message_bytes = sender->supply.shape.message_bytes,
        .framing = (uint8_t)sender->conf->sender.framing,
        .is_repeatable = sender->setup.input->is_repeatable,
        .keeps_open = sender->conf->sender.on_eof == ON_EOF_KEEP_OPEN,
    };
    if (sender->place.end.position > sender->origin.position)
        diag_info("stream %s: going on from %s", sender->stream,
                  format_mark(sender->place.end).text);
    link_send(sender->link, FRAME_BEGIN, &origin, sizeof(origin));
    move(sender, PHASE_BEGUN);
}

/* The broker has less than it once released. Returns -EAGAIN while that takes time to mend. */
static int go_back(struct sender *sender, struct error *err)
{
    const struct mark end = sender->place.end;
    if (!sender->setup.input->is_repeatable || end.position < sender->origin.position)
        return error_set(err, -ENODATA, "the broker has lost %s, which cannot be read again",
                         format_span(end, sender->supply.next).text);
    if (end.position < sender->confirmed.position) {
        diag_warning("stream %s: the broker has lost %s, which were durable; sending them again",
                     sender->stream, format_span(end, sender->confirmed).text);
        sender->confirmed = sender->origin;
    }
    return supply_rewind(&sender->supply, sender->origin, sender->confirmed) ? 0 : -EAGAIN;
}

/* The input differs from the stream's last. Returns 0 if it is to follow that one instead. */
static int on_difference(struct sender *sender, struct error *err)
{
    const struct place *place = &sender->place;
    if (sender->was_ready || !takeover_may_append(place) ||
        !mark_equal(sender->origin, place->origin.mark) || !sender->setup.input->is_repeatable ||
        sender->origin.position == place->end.position)
        return takeover_refuse(sender->setup.input, place, sender->origin, err);
    if (supply_rewind(&sender->supply, place->end, place->end)) {
        sender->origin = sender->confirmed = place->end;
        diag_info("stream %s: appending at %s", sender->stream, format_mark(place->end).text);
        wake(sender);
    }
    return 0;
}

static int check(struct sender *sender, struct error *err)
{
    struct supply *supply = &sender->supply;
    const struct place *place = &sender->place;
    int status = place->end.position < supply->next.position ? go_back(sender, err) : 0;
    if (status < 0)
        return status == -EAGAIN ? 0 : status;
    bool is_there = supply_skip_to(supply, place->end.position);
    if (!is_there && supply_is_exhausted(supply) && supply->has_failed) {
        *err = sender->setup.input->error;
        return error_code(err);
    }
    if (is_there ? !mark_equal(supply->next, place->end) : supply_is_exhausted(supply))
        return on_difference(sender, err);
    supply_read(supply);
    if (!is_there)
        return 0;
    if (sender->welcome.persists)
        sender->confirmed = place->end;
    if (!place->has_ended)
        begin(sender);
    else if (supply->held_bytes > 0 || supply->has_failed)
        return takeover_refuse(sender->setup.input, place,
                               sender->was_ready ? place->end : sender->origin, err);
    else if (supply_is_exhausted(supply))
        succeed(sender);
    return 0;
}

/* A pipe that stays open has no other end than a stop, so there a stop finishes the input. */
static bool may_finish_input(const struct sender *sender)
{
    return !sender->supply.has_failed &&
           (!sender->is_stopping || (sender->keeps_open && !sender->setup.input->is_repeatable));
}

static void send_on(struct sender *sender)
{
    struct supply *supply = &sender->supply;
    struct outlet *outlet = &sender->outlet;
    if (outlet_is_finished(outlet)) {
        succeed(sender);
        return;
    }
    if (sender->setup.host->is_held && !sender->is_stopping) {
        supply_read(supply);
        counter_set(sender->counters, COUNTER_held,
                    outlet_has_credit(outlet) && supply_is_primed(supply));
        return;
    }
    /* What can be read again need not be sent before a stop. */
    bool holds_back = sender->is_stopping && sender->setup.input->is_repeatable;
    if (!holds_back) {
        supply_push(supply, outlet);
        supply_read(supply);
    }
    sender->pushed_position = max_u64(sender->pushed_position, outlet->pushed.position);
    if (supply_is_exhausted(supply) && may_finish_input(sender))
        outlet_end(outlet, sender->keeps_open);
    const struct mark *due = holds_back ? &outlet->sent : &outlet->pushed;
    if (outlet->is_ending || outlet->sending != NULL ||
        outlet->ack.confirmed.position < due->position ||
        !(holds_back || supply_is_exhausted(supply)))
        return;
    if (supply->has_failed)
        fail(sender, &sender->setup.input->error);
    else
        fail_stopped(sender);
}

static int take_place(struct sender *sender, struct error *err)
{
    const struct place *place = &sender->place;
    const struct input *input = sender->setup.input;
    if (id_is_zero(sender->hello.stream_id)) {
        if (takeover_choose(sender->conf, input, place, &sender->origin, err) < 0)
            return error_code(err);
        sender->hello.stream_id = place->stream;
        sender->supply.next = sender->confirmed = sender->origin;
        if (sender->origin.position < place->end.position)
            diag_info("stream %s: comparing %s with the broker's %s", sender->stream, input->name,
                      format_span(sender->origin, place->end).text);
        else if (place->end.position > 0)
            diag_info("stream %s: appending at %s", sender->stream, format_mark(place->end).text);
    }
    if (!input->is_repeatable &&
        place->end.position > max_u64(sender->pushed_position, sender->origin.position))
        return error_set(err, -EBUSY, "another sender has appended to it meanwhile, up to %s",
                         format_mark(place->end).text);
    if (place->has_ended)
        supply_drain(&sender->supply);
    move(sender, PHASE_CHECKING);
    return 0;
}

static void start_sending(struct sender *sender)
{
    struct outlet *outlet = &sender->outlet;
    struct error err;
    outlet_init(outlet, &(struct outlet_setup){
                            .core = sender->core,
                            .events = &supply_outlet_events,
                            .wake = &sender->pump,
                            .counters = sender->counters,
                            .mode = sender->hello.transfer_mode,
                            .extents_max = sender->supply.shape.window,
                            .start = sender->supply.next,
                        });
    outlet_attach(outlet, sender->link, sender->welcome.persists);
    outlet_prepare(outlet, &sender->supply.pool);
    sender->was_ready = true;
    move(sender, PHASE_SENDING);
    if (sender->welcome.forward_strategy == FORWARD_PASSTHROUGH &&
        taps_open(&sender->taps, &sender->setup.sources, sender->link, &err) < 0)
        fail(sender, &err);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct sender *sender = link->owner;
    if (frame->type == FRAME_PLACE && sender->phase == PHASE_DIALING &&
        frame_read(frame, &sender->place, sizeof(sender->place)) &&
        sender->place.origin.framing < FRAMING_COUNT && !id_is_zero(sender->place.stream) &&
        sender->place.origin.mark.position <= sender->place.end.position) {
        if (take_place(sender, err) < 0)
            fail(sender, err);
        return 0;
    }
    if (frame->type == FRAME_READY && sender->phase == PHASE_BEGUN) {
        start_sending(sender);
        return 0;
    }
    if (frame->type == FRAME_FINISH) {
        diag_info("stream %s: an operator is ending it", sender->stream);
        sender->keeps_open = false;
        supply_drain(&sender->supply);
        return 0;
    }
    if (frame->type == FRAME_STALL)
        return stall_read(frame, &sender->broker_stall, err);
    return taps_on_frame(&sender->taps, frame, err);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct sender *sender = link->owner;
    bool passes_through = welcome->forward_strategy == FORWARD_PASSTHROUGH;
    if (!sender->is_welcome)
        diag_info("stream %s: the broker uses %s%s%s", sender->stream,
                  forward_strategy_names[welcome->forward_strategy], passes_through ? "" : " and ",
                  passes_through ? "" : ack_timing_names[welcome->ack_timing]);
    sender->is_welcome = true;
    sender->welcome = *welcome;
    sender->supply.sums = welcome->checksums;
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
    sender->broker_stall = STALL_NONE;
    counter_set(sender->counters, COUNTER_links, 0);
    taps_close(&sender->taps);
    move(sender, was_sending ? PHASE_RECALLING : PHASE_RESTING);
    if (was_sending && !sender->is_leaving && outlet_is_finished(outlet))
        succeed(sender);
    if (sender->is_leaving)
        return;
    counter_add(sender->counters, COUNTER_links_lost, link->opened_ns != 0);
    link_explain(link, why, "the broker", &loss);
    if (!redial_after(&sender->redial, link, &loss, has_moved || redial_link_lasted(link)))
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
    sender->hello.mark = sender->supply.next;
    sender->link = link_dial(&setup, &sender->setup.broker, sender->redial.rail, &sender->hello);
    move(sender, PHASE_DIALING);
}

/* A pipe cannot give its bytes twice, so unless asked to, it waits until the broker has said yes.
 */
static void while_away(struct sender *sender)
{
    struct supply *supply = &sender->supply;
    bool is_pipe = !sender->setup.input->is_repeatable;
    if (is_pipe && (sender->was_ready ||
                    (sender->conf->sender.buffer > 0 && !sender->setup.input->is_contested)))
        supply_read(supply);
    bool has_unsent = supply->filling_count + supply->pushed_count + supply->held_bytes > 0 ||
                      sender->confirmed.position < supply->next.position;
    if (sender->is_stopping && !(is_pipe && has_unsent))
        fail_stopped(sender);
}

static void show_watermarks(const struct sender *sender)
{
    uint64_t confirmed = sender->confirmed.offset;
    uint64_t released = sender->outlet.released_offset;
    bool persists = sender->welcome.persists;
    counter_set(sender->counters, persists ? COUNTER_durable_offset : COUNTER_delivered_offset,
                confirmed);
    if (persists)
        counter_set_at_risk(sender->counters, released - min_u64(released, confirmed));
}

static void pump(struct task *task)
{
    struct sender *sender = OWNER_OF(task, struct sender, pump);
    struct outlet *outlet = &sender->outlet;
    struct error err;
    if ((sender->phase == PHASE_SENDING || sender->phase == PHASE_RECALLING) &&
        outlet->ack.confirmed.position > outlet->setup.start.position)
        sender->confirmed = outlet->ack.confirmed;
    if (sender->was_ready)
        show_watermarks(sender);
    if (sender->phase == PHASE_RECALLING && taps_are_gone(&sender->taps)) {
        supply_recall(&sender->supply, outlet);
        move(sender, PHASE_RESTING);
    }
    if (sender->is_leaving) {
        if (sender->phase == PHASE_RESTING && sender->supply.filling_count == 0)
            finish(sender);
        return;
    }
    supply_sum(&sender->supply);
    if (sender->phase == PHASE_SENDING)
        send_on(sender);
    else
        while_away(sender);
    if (!sender->is_leaving && sender->phase == PHASE_CHECKING && check(sender, &err) < 0)
        fail(sender, &err);
    if (!sender->is_leaving && sender->phase == PHASE_RESTING && redial_take_turn(&sender->redial))
        dial(sender);
    atomic_store_explicit(&sender->setup.input->is_patient,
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

static int make_supply(struct sender *sender, struct error *err)
{
    const struct sender_setup *setup = &sender->setup;
    const struct shape shape = sender->hello.shape;
    bool shared = setup->broker.transport->shares_memory ||
                  (setup->sources.count > 0 && setup->sources.items[0].transport->shares_memory);
    sender->supply = (struct supply){ .core = sender->core,
                                      .input = setup->input,
                                      .conf = &sender->conf->sender,
                                      .counters = sender->counters,
                                      .wake = &sender->pump,
                                      .shape = shape,
                                      .unix_offset_ns = setup->host->unix_offset_ns };
    return supply_init(&sender->supply,
                       supply_batch_count(sender->conf, shape, setup->input->is_repeatable), shared,
                       err);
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
    sender->counters = stats_open_stream(host->stats, sender->stream);
    make_hello(sender);
    if (make_supply(sender, err) < 0) {
        free(sender);
        return error_code(err);
    }
    task_init(&sender->pump, pump);
    timer_init(&sender->stop_deadline, on_stop_deadline);
    taps_init(&sender->taps, host, &sender->outlet, &sender->pump);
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
    supply_drain(&sender->supply);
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
    supply_destroy(&sender->supply);
    stats_close_stream(sender->counters);
    free(sender);
}
