#include "brokerd/replica/progress.h"

#include <stdlib.h>

#include "base/state.h"
#include "daemon/allocate.h"

#define FIRST_REST_NS (50 * MILLISECOND)
#define DOUBLINGS_MAX 5
/* A broker that is starting or stopping refuses fewer times. */
#define REFUSALS_WORTH_A_WORD 6

static const struct state_def phases[] = {
    [PROGRESS_RESTING] = { "resting", TO(PROGRESS_ASKING) },
    [PROGRESS_ASKING] = { "asking", TO(PROGRESS_REPORTED) | TO(PROGRESS_CLOSING) },
    [PROGRESS_REPORTED] = { "reported", TO(PROGRESS_MATCHING) | TO(PROGRESS_CLOSING) },
    [PROGRESS_MATCHING] = { "matching", TO(PROGRESS_MATCHED) | TO(PROGRESS_CLOSING) },
    [PROGRESS_MATCHED] = { "matched", TO(PROGRESS_CLOSING) },
    [PROGRESS_CLOSING] = { "closing", TO(PROGRESS_RESTING) },
};

static void move(struct progress *progress, enum progress_phase next)
{
    state_check_move(phases, progress->phase, next);
    progress->phase = next;
    stream_wake(progress->replica->stream);
}

static void note_failure(struct progress *progress, const struct error *failure)
{
    uint64_t now_ns = replica_now(progress->replica);
    progress->failure = *failure;
    progress->failing_ns = min_u64(progress->failing_ns, now_ns);
    progress->dial_ns = now_ns + (FIRST_REST_NS << min_u64(progress->failures++, DOUBLINGS_MAX));
}

static void begin_closing(struct progress *progress)
{
    free(progress->sent.superblock);
    progress->sent = (struct sent_state){ 0 };
    progress->confirmed = (struct mark){ 0 };
    progress->saved_change = progress->saved_record_version = 0;
    progress->is_joining = false;
    move(progress, PROGRESS_CLOSING);
}

void progress_drop_link(struct progress *progress, const struct error *failure)
{
    if (failure != NULL)
        note_failure(progress, failure);
    if (progress->phase == PROGRESS_RESTING || progress->phase == PROGRESS_CLOSING)
        return;
    begin_closing(progress);
    link_close(progress->link, failure);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct progress *progress = link->owner;
    struct error loss;
    progress->link = NULL;
    peer_on_closed(&progress->peer);
    if (copy_out_has_started(&progress->copy))
        copy_out_on_closed(&progress->copy);
    stream_wake(progress->replica->stream);
    if (progress->phase == PROGRESS_CLOSING)
        return;
    progress->rail += link->ending == ENDING_LOST || link->ending == ENDING_NEVER_CONNECTED;
    progress->silences = why->code == -ETIMEDOUT ? progress->silences + 1 : 0;
    /* One that had worked gets another try before it counts as failing, unless it fell silent. */
    link_explain(link, why, progress->name, &loss);
    bool tries_next_rail = link->opened_ns == 0 && why->code == -ETIMEDOUT &&
                           progress->silences < rail_plan_count(&progress->plan);
    if (!tries_next_rail && (progress->saved_record_version == 0 || why->code == -ETIMEDOUT ||
                             link->ending != ENDING_LOST))
        note_failure(progress, &loss);
    if (link->ending == ENDING_BY_PEER && ++progress->refusals == REFUSALS_WORTH_A_WORD)
        stream_warning(progress->replica->stream, "a replica does not follow: %s", loss.text);
    begin_closing(progress);
}

static void note_working(struct progress *progress)
{
    progress->failing_ns = FOREVER;
    progress->failures = progress->refusals = 0;
}

static int on_report(struct progress *progress, const struct frame *frame, struct error *err)
{
    if ((!progress_has_reported(progress) && progress->phase != PROGRESS_ASKING) ||
        !frame_read(frame, &progress->report, sizeof(progress->report)))
        return frame_unexpected(frame, err);
    if (progress->phase == PROGRESS_ASKING && !progress->report.is_unable)
        move(progress, PROGRESS_REPORTED);
    stream_wake(progress->replica->stream);
    return 0;
}

static int on_matched(struct progress *progress, const struct frame *frame, struct error *err)
{
    const struct replica_status own = replica_store_status(progress->replica->store);
    struct mark mark;
    if (progress->phase != PROGRESS_MATCHING || !frame_read(frame, &mark, sizeof(mark)) ||
        mark.position > own.appended.position)
        return frame_unexpected(frame, err);
    progress->starts_anew =
        mark.position == own.appended.position && !mark_equal(mark, own.appended);
    if (progress->starts_anew)
        return error_set(err, -ERROR_AWAY, "its log differs from this one before %s",
                         format_mark(mark).text);
    progress->confirmed = mark;
    move(progress, PROGRESS_MATCHED);
    return 0;
}

static int on_saved(struct progress *progress, const struct frame *frame, struct error *err)
{
    struct sent_state *sent = &progress->sent;
    uint64_t version = 0;
    if (progress->phase != PROGRESS_MATCHED || !frame_read(frame, &version, sizeof(version)) ||
        version == 0 || version != sent->version || sent->superblock != NULL)
        return frame_unexpected(frame, err);
    sent->version = 0;
    progress->saved_change = sent->change;
    progress->saved_record_version = sent->record_version;
    note_working(progress);
    stream_wake(progress->replica->stream);
    return 0;
}

static int on_record(struct progress *progress, const struct frame *frame, struct error *err)
{
    struct stream_record record;
    if (!frame_read(frame, &record, sizeof(record)) || !stream_record_is_valid(&record))
        return frame_unexpected(frame, err);
    progress->newer = record;
    stream_wake(progress->replica->stream);
    return 0;
}

static int on_other_frame(struct progress *progress, const struct frame *frame, struct error *err)
{
    if (progress->phase != PROGRESS_MATCHING && progress->phase != PROGRESS_MATCHED)
        return frame_unexpected(frame, err);
    return peer_on_frame(&progress->peer, frame, err);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case FRAME_RECORD:
        return on_record(link->owner, frame, err);
    case FRAME_REPORT:
        return on_report(link->owner, frame, err);
    case FRAME_MATCHED:
        return on_matched(link->owner, frame, err);
    case FRAME_SAVED:
        return on_saved(link->owner, frame, err);
    default:
        return on_other_frame(link->owner, frame, err);
    }
}

/* A state is larger than the link's outbox, so it shares the flow with the outlet. */
static struct flow *outlet_flow(struct flow *flow)
{
    struct copy_out *copy = &OWNER_OF(flow, struct progress, flow)->copy;
    return copy_out_has_started(copy) ? &copy->outlet.flow : NULL;
}

static void fill_state(struct sent_state *sent, struct frame_writer *writer)
{
    struct state_piece *piece = &sent->next;
    while (sent->superblock != NULL && frame_room(writer) > sizeof(*piece)) {
        size_t bytes =
            min_u64(frame_room(writer) - sizeof(*piece), piece->total_bytes - piece->offset);
        const uint8_t *data = state_bytes_at(sent->superblock, piece->offset, &bytes);
        memcpy(mempcpy(frame_body(writer), piece, sizeof(*piece)), data, bytes);
        frame_commit(writer, FRAME_STATE, sizeof(*piece) + bytes);
        if ((piece->offset += (uint32_t)bytes) == piece->total_bytes) {
            free(sent->superblock);
            sent->superblock = NULL;
        }
    }
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    fill_state(&OWNER_OF(flow, struct progress, flow)->sent, writer);
    if (outlet_flow(flow) != NULL)
        outlet_flow(flow)->fill(outlet_flow(flow), writer);
}

static int on_ack(struct flow *flow, const struct frame *frame, struct error *err)
{
    struct progress *progress = OWNER_OF(flow, struct progress, flow);
    const struct ack *ack = &progress->copy.outlet.ack;
    if (outlet_flow(flow) == NULL)
        return frame_unexpected(frame, err);
    if (outlet_flow(flow)->on_frame(outlet_flow(flow), frame, err) < 0)
        return error_code(err);
    counter_add_progress(progress->replica->stream->counters, COUNTER_bytes_replicated,
                         ack->confirmed.offset - progress->confirmed.offset);
    if (ack->confirmed.position > progress->confirmed.position)
        note_working(progress);
    progress->confirmed = ack->confirmed;
    return 0;
}

static void on_flow_closed(struct flow *flow)
{
    if (outlet_flow(flow) != NULL)
        outlet_flow(flow)->on_closed(outlet_flow(flow));
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct progress *progress = link->owner;
    const struct stream_record *record = &progress->replica->view.record;
    link->flow = &progress->flow;
    peer_start(&progress->peer, progress->replica, link);
    link_send(link, FRAME_RECORD, record, sizeof(*record));
}

static int dial(struct progress *progress, struct error *err)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    const struct replica *replica = progress->replica;
    const struct stream_context *stream = replica->stream;
    const struct link_setup setup = { stream->core, &stream->conf->pipeline, &events, progress,
                                      .stats = stream->broker->setup.host->stats };
    struct hello hello = { .role = PEER_PRIMARY,
                           .channels = (uint8_t)stream->conf->sender_to_broker.channels,
                           .shape = conf_shape(&stream->conf->sender_to_broker),
                           .ticket = { { progress->identity, replica->identity } } };
    hello_set_mode(&hello, MODE_AUTO);
    memcpy(hello.stream, stream->name, sizeof(hello.stream));
    if (directory_plan(replica->directory, progress->identity, &progress->plan, err) < 0)
        return error_code(err);
    if ((progress->link = link_dial(&setup, &progress->plan, progress->rail, &hello)) == NULL)
        return error_no_memory(err);
    link_limit_wait_for_rail(progress->link, progress->silences, false);
    move(progress, PROGRESS_ASKING);
    return 0;
}

static void send_state(struct progress *progress, const struct replica_status *own)
{
    struct sent_state *sent = &progress->sent;
    sent->superblock = allocate(1, sizeof(*sent->superblock));
    sent->change = replica_store_describe(progress->replica->store, sent->superblock);
    sent->version = own->state->state_version;
    sent->record_version = own->state->record.version;
    sent->next =
        (struct state_piece){ own->appended, .total_bytes = state_total_bytes(sent->superblock),
                              .starts_anew = progress->starts_anew };
    link_wake(progress->link);
}

static bool covers(struct shape shape, struct shape other)
{
    return shape_equal(shape_cover(shape, other), shape);
}

static void send_batches(struct progress *progress, const struct replica_status *own,
                         bool takes_live)
{
    struct copy_out *copy = &progress->copy;
    struct error err;
    if (!copy_out_has_started(copy) &&
        (own->has_input || progress->confirmed.position < own->appended.position)) {
        copy_out_start(copy, progress->replica, progress->link, progress->confirmed);
        progress->link->flow = &progress->flow;
    }
    if (!copy_out_has_started(copy))
        return;
    if (!covers(copy->shape, own->superblock->shape) || (!takes_live && copy->live_count > 0)) {
        progress_drop_link(progress, NULL);
    } else if (copy_out_pump(copy, takes_live, &err) < 0) {
        progress->starts_anew = err.code == -EILSEQ;
        progress_drop_link(progress, &err);
    }
}

static void send_news(struct progress *progress, bool takes_live)
{
    const struct replica_status own = replica_store_status(progress->replica->store);
    if (progress->phase == PROGRESS_REPORTED) {
        send_state(progress, &own);
        move(progress, PROGRESS_MATCHING);
    } else if (progress->phase == PROGRESS_MATCHED) {
        if (progress->sent.version == 0 && progress->saved_change < own.urgent_change)
            send_state(progress, &own);
        send_batches(progress, &own, takes_live);
    }
}

void progress_pump(struct progress *progress, bool may_send, bool takes_live)
{
    struct error err;
    if (progress->phase == PROGRESS_CLOSING && progress->link == NULL &&
        peer_stop(&progress->peer) &&
        (!copy_out_has_started(&progress->copy) || copy_out_stop(&progress->copy)))
        move(progress, PROGRESS_RESTING);
    if (progress->phase == PROGRESS_RESTING && !progress->is_leaving &&
        replica_is_past(progress->replica, progress->dial_ns) && dial(progress, &err) < 0) {
        note_failure(progress, &err);
        stream_wake(progress->replica->stream);
    }
    if (link_is_open(progress->link) && progress_has_reported(progress) &&
        peer_pump(&progress->peer, &err) < 0)
        progress_drop_link(progress, &err);
    if (link_is_open(progress->link) && may_send)
        send_news(progress, takes_live);
    else if (progress->phase == PROGRESS_REPORTED)
        progress->failing_ns = FOREVER;
}

struct progress *progress_create(struct replica *replica, uint64_t identity, const char *name)
{
    struct progress *progress = allocate(1, sizeof(*progress));
    progress->replica = replica;
    progress->identity = identity;
    text_format(progress->name, sizeof(progress->name), "%s", name);
    progress->flow = (struct flow){ .on_frame = on_ack, .fill = fill, .on_closed = on_flow_closed };
    progress->failing_ns = FOREVER;
    progress->goal_ns = replica_now(replica);
    return progress;
}

void progress_destroy(struct progress *progress)
{
    ASSERT(progress->phase == PROGRESS_RESTING);
    list_remove(&progress->node);
    free(progress);
}
