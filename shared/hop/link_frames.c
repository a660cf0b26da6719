/* A link packs its frames into messages, and hands each that arrives to its owner. */
#include "base/diag.h"
#include "hop/integrity.h"
#include "hop/link_internal.h"
#include "hop/refusal.h"

/* One slice of inline payload. */
#define MESSAGES_PER_FLUSH (SLICE_BYTES / CHANNEL_MESSAGE_BYTES)

_Static_assert(LINK_OUTBOX_BYTES + REFUSAL_BYTES_MAX + 64 <= CHANNEL_MESSAGE_BYTES,
               "the outbox and a farewell go in one message");

#define PROBES_MAX 16

static bool try_send(struct link *link, enum frame_type type, const void *body, size_t bytes)
{
    struct frame_writer writer = { link->outbox + link->outbox_bytes,
                                   link->outbox + sizeof(link->outbox) };
    if (!frame_put(&writer, type, body, bytes))
        return false;
    link->outbox_bytes = (size_t)(writer.at - link->outbox);
    link_wake(link);
    return true;
}

void link_send(struct link *link, enum frame_type type, const void *body, size_t bytes)
{
    struct error err;
    if (link->state >= LINK_PARTING || try_send(link, type, body, bytes))
        return;
    error_format(&err, -ENOBUFS, "the peer is not reading its control messages");
    link_close(link, &err);
}

/* A notice is a courtesy, so it never takes the room of a frame that matters. */
void link_notify(struct link *link, const char *text)
{
    if (link_is_open(link) && link->outbox_bytes < sizeof(link->outbox) / 4)
        try_send(link, FRAME_NOTICE, text, strnlen(text, ERROR_TEXT_BYTES));
}

uint64_t link_probe(struct link *link, struct task *wake)
{
    link->prober = wake;
    /* An answer that is already on its way says nothing of now, but the outbox must not fill. */
    if (link->probes_sent - link->probes_answered < PROBES_MAX) {
        link_send(link, FRAME_PROBE, "", 0);
        link->probes_sent++;
    }
    return link->probes_sent;
}

/* Returns whether the channel can take a message, which must be ended before any other call. */
static bool begin_message(struct lane *lane, struct frame_writer *writer, uint8_t **message)
{
    *message = lane->is_open ? lane->channel->transport->claim(lane->channel) : NULL;
    if (*message != NULL)
        *writer = (struct frame_writer){ *message + sizeof(struct checksum_frame),
                                         *message + CHANNEL_MESSAGE_BYTES };
    return *message != NULL;
}

static void send_message(struct lane *lane, size_t bytes)
{
    cell_add(&lane->wire->bytes_out, bytes);
    lane->channel->transport->send(lane->channel, bytes);
}

/* Returns whether there was anything to send. */
static bool end_message(struct lane *lane, const struct frame_writer *writer, uint8_t *message)
{
    size_t bytes = (size_t)(writer->at - message);
    if (bytes == sizeof(struct checksum_frame))
        return false;
    integrity_sum_message(message, bytes);
    send_message(lane, bytes);
    return true;
}

/* A rail's proof must be its very first frame, and needs no checksum. */
void link_send_on(struct lane *lane, enum frame_type type, const void *body, size_t bytes)
{
    struct frame_writer writer;
    uint8_t *message = NULL;
    if (!begin_message(lane, &writer, &message))
        return;
    if (type == FRAME_PROOF)
        writer.at = message;
    frame_put(&writer, type, body, bytes);
    if (type == FRAME_PROOF)
        send_message(lane, (size_t)(writer.at - message));
    else
        end_message(lane, &writer, message);
}

static void write_farewell(struct link *link, struct frame_writer *writer)
{
    link->farewell_sent = true;
    if (link->why.code == 0)
        frame_commit(writer, FRAME_BYE, 0);
    else
        refusal_write(writer, &link->why, link->mismatch_position);
}

static void write_message(struct link *link, struct frame_writer *writer)
{
    const uint8_t *message = writer->at;
    memcpy(writer->at, link->outbox, link->outbox_bytes);
    writer->at += link->outbox_bytes;
    link->outbox_bytes = 0;
    if (link_is_open(link) && !link_has_announced(link))
        export_view_fill(&link->rails[0]->view, writer);
    const uint8_t *before_flow = writer->at;
    /* A link that is parting first lets its flow finish, so that the last ack is not lost. */
    if (link->flow != NULL && link->flow->fill != NULL)
        link->flow->fill(link->flow, writer);
    if (link->side_flow != NULL && link_is_open(link))
        link->side_flow->fill(link->side_flow, writer);
    if (writer->at > message || link->tally_is_due || link->state == LINK_PARTING)
        link_write_tally(link, writer);
    if (link->state == LINK_PARTING && writer->at == before_flow)
        write_farewell(link, writer);
}

static void announce(struct rail *rail)
{
    struct frame_writer writer;
    uint8_t *message = NULL;
    while (export_view_has_news(&rail->view) && begin_message(rail->lanes, &writer, &message)) {
        export_view_fill(&rail->view, &writer);
        if (!end_message(rail->lanes, &writer, message))
            return;
    }
}

void link_flush(struct task *task)
{
    struct link *link = OWNER_OF(task, struct link, flush);
    struct lane *lane = link->rails[0]->lanes;
    struct frame_writer writer;
    uint8_t *message = NULL;
    for (unsigned i = 1; i < link->rail_count && link_is_open(link); i++)
        announce(link->rails[i]);
    for (unsigned i = 0; i < MESSAGES_PER_FLUSH; i++) {
        if (link->farewell_sent || !begin_message(lane, &writer, &message))
            return;
        write_message(link, &writer);
        if (!end_message(lane, &writer, message))
            return;
    }
    task_yield(link->core, task);
}

static int on_refuse(struct link *link, const struct frame *frame, struct error *err)
{
    uint64_t position = 0;
    if (!refusal_read(frame, err, &position))
        return frame_unexpected(frame, err);
    if (link->state != LINK_PARTING) {
        link->ending = ENDING_BY_PEER;
        link->mismatch_position = position;
    }
    link_close(link, err);
    return 0;
}

static int pass_on(struct link *link, const struct frame *frame, struct error *err)
{
    if (frame->type == FRAME_PROBE) {
        link_send(link, FRAME_ALIVE, "", 0);
        return 0;
    }
    if (frame->type == FRAME_ALIVE && link->probes_answered < link->probes_sent) {
        link->probes_answered++;
        task_defer(link->core, link->prober);
        return 0;
    }
    if (frame->type == FRAME_BROKERS)
        return link_on_addresses(link, frame, err);
    if (frame->type == FRAME_NOTICE && !link->passes_notices) {
        diag_warning("%.*s", (int)frame->bytes, frame->body);
        return 0;
    }
    if (frame_is_of_flow(frame) && link->flow != NULL && link->flow->on_frame != NULL)
        return link->flow->on_frame(link->flow, frame, err);
    if (!frame_is_of_flow(frame) && link->events->on_frame != NULL)
        return link->events->on_frame(link, frame, err);
    return frame_unexpected(frame, err);
}

static int dispatch_control(struct link *link, const struct frame *frame, struct error *err)
{
    if (frame->type == FRAME_REFUSE)
        return on_refuse(link, frame, err);
    if (frame->type == FRAME_BYE)
        link_close(link, NULL);
    if (frame->type == FRAME_TALLY && link->opened_ns != 0)
        return link_on_tally(link, frame, err);
    if (link->state >= LINK_PARTING)
        return 0;
    return (link->state == LINK_OPEN ? pass_on : link_on_handshake)(link, frame, err);
}

static int dispatch(struct lane *lane, const struct frame *frame, struct error *err)
{
    struct rail *rail = lane->rail;
    if (rail->index > 0 && rail->state == RAIL_JOINING)
        return link_on_rail_proof(rail, frame, err);
    if (frame->type == FRAME_HEARTBEAT)
        return 0;
    if (lane == rail->lanes && frame->type == FRAME_REGION && rail->state == RAIL_UP)
        return imports_on_region(&rail->imports, frame, err);
    if (lane == rail->lanes && rail->index == 0)
        return dispatch_control(rail->link, frame, err);
    return frame_unexpected(frame, err);
}

/* Once a channel's peer has sent a checksum, a message without one is damaged too. */
static int check_message(struct lane *lane, const uint8_t *data, size_t bytes, struct error *err)
{
    enum integrity integrity = integrity_of_message(data, bytes);
    lane->has_checksums |= integrity != INTEGRITY_UNKNOWN;
    if (integrity == INTEGRITY_SOUND || !lane->has_checksums)
        return 0;
    return error_set(err, -ERROR_GARBLED,
                     "a control message arrived with a wrong checksum; suspect the network or the "
                     "memory of either host");
}

static int dispatch_all(struct lane *lane, const uint8_t *data, size_t bytes, struct error *err)
{
    const struct channel *channel = lane->channel;
    while (bytes > 0 && !channel->closing) {
        struct frame_header header = { 0 };
        memcpy(&header, data, min_u64(bytes, sizeof(header)));
        size_t size = sizeof(header) + header.bytes;
        const struct frame frame = { header.type, header.bytes,
                                     data + min_u64(bytes, sizeof(header)) };
        if ((size <= bytes ? dispatch(lane, &frame, err) : frame_unexpected(&frame, err)) < 0)
            return error_code(err);
        data += size;
        bytes -= size;
    }
    return 0;
}

void link_on_message(struct channel *channel, const uint8_t *data, size_t bytes)
{
    struct lane *lane = lane_of(channel);
    struct error err;
    cell_add(&lane->wire->bytes_in, bytes);
    if (check_message(lane, data, bytes, &err) == 0 && dispatch_all(lane, data, bytes, &err) == 0)
        return;
    if (lane->rail->index == 0)
        link_part(lane->rail->link, &err);
    else
        rail_fail(lane, &err);
}
