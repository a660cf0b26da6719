/* A link's frames: packing them into messages, and handing each that arrives to its owner. */
#include "base/diag.h"
#include "hop/link_internal.h"

/* One slice of inline payload. */
#define MESSAGES_PER_FLUSH (SLICE_BYTES / CHANNEL_MESSAGE_BYTES)

_Static_assert(LINK_OUTBOX_BYTES + ERROR_TEXT_BYTES + 64 <= CHANNEL_MESSAGE_BYTES,
               "the outbox and a farewell go in one message");

#define PROBES_MAX 16

static const int refusal_codes[REFUSAL_KIND_COUNT] = {
    [REFUSAL_FINAL] = -EREFUSAL,
    [REFUSAL_CONFLICT] = -ECONFLICT,
    [REFUSAL_AWAY] = -EAWAY,
    [REFUSAL_REJOIN] = -EREJOIN,
};

static enum refusal_kind refusal_kind_of(int code)
{
    for (enum refusal_kind kind = 0; kind < REFUSAL_KIND_COUNT; kind++)
        if (refusal_codes[kind] == code)
            return kind;
    return REFUSAL_FINAL;
}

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

/* With no room, messages are already waiting, and they will prove that we live. */
void link_send_heartbeat(struct lane *lane)
{
    uint8_t *message = lane->is_open ? lane->link->transport->claim(lane->channel) : NULL;
    if (message == NULL)
        return;
    struct frame_writer writer = { message, message + CHANNEL_MESSAGE_BYTES };
    frame_commit(&writer, FRAME_HEARTBEAT, 0);
    lane->link->transport->send(lane->channel, sizeof(struct frame_header));
}

static void write_farewell(struct link *link, struct frame_writer *writer)
{
    const struct refusal refusal = { refusal_kind_of(link->why.code) };
    size_t length = strlen(link->why.text);
    link->farewell_sent = true;
    if (link->why.code == 0) {
        frame_commit(writer, FRAME_BYE, 0);
        return;
    }
    memcpy(frame_body(writer), &refusal, sizeof(refusal));
    memcpy(frame_body(writer) + sizeof(refusal), link->why.text, length);
    frame_commit(writer, FRAME_REFUSE, sizeof(refusal) + length);
}

static void write_message(struct link *link, struct frame_writer *writer)
{
    memcpy(writer->at, link->outbox, link->outbox_bytes);
    writer->at += link->outbox_bytes;
    link->outbox_bytes = 0;
    uint8_t *before_flow = writer->at;
    /* A link that is parting first lets its flow finish, so that the last ack is not lost. */
    if (link->flow != NULL && link->flow->fill != NULL)
        link->flow->fill(link->flow, writer);
    if (link->state == LINK_PARTING && writer->at == before_flow)
        write_farewell(link, writer);
}

void link_flush(struct task *task)
{
    struct link *link = OWNER_OF(task, struct link, flush);
    for (unsigned i = 0; i < MESSAGES_PER_FLUSH; i++) {
        if (!link->lanes[0].is_open || link->farewell_sent)
            return;
        uint8_t *message = link->transport->claim(link_channel(link));
        if (message == NULL)
            return;
        struct frame_writer writer = { message, message + CHANNEL_MESSAGE_BYTES };
        write_message(link, &writer);
        if (writer.at == message)
            return;
        link->transport->send(link_channel(link), (size_t)(writer.at - message));
    }
    task_yield(link->core, task);
}

static int on_refuse(struct link *link, const struct frame *frame, struct error *err)
{
    struct refusal refusal;
    if (!frame_read(frame, &refusal, sizeof(refusal)) || refusal.kind >= REFUSAL_KIND_COUNT)
        return frame_unexpected(frame, err);
    error_format(err, refusal_codes[refusal.kind], "%.*s", (int)(frame->bytes - sizeof(refusal)),
                 frame->body + sizeof(refusal));
    if (link->state != LINK_PARTING)
        link->ending = ENDING_BY_PEER;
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
    if (frame->type == FRAME_NOTICE) {
        diag_warning("%.*s", (int)frame->bytes, frame->body);
        return 0;
    }
    if (frame->type >= FRAME_OFFER && link->flow != NULL && link->flow->on_frame != NULL)
        return link->flow->on_frame(link->flow, frame, err);
    if (frame->type < FRAME_OFFER && link->events->on_frame != NULL)
        return link->events->on_frame(link, frame, err);
    return frame_unexpected(frame, err);
}

static int dispatch(struct link *link, const struct frame *frame, struct error *err)
{
    if (frame->type == FRAME_REFUSE)
        return on_refuse(link, frame, err);
    if (frame->type == FRAME_BYE)
        link_close(link, NULL);
    if (frame->type == FRAME_HEARTBEAT || link->state >= LINK_PARTING)
        return 0;
    return (link->state == LINK_OPEN ? pass_on : link_on_handshake)(link, frame, err);
}

void link_on_message(struct channel *channel, const uint8_t *data, size_t bytes)
{
    struct link *link = lane_of(channel)->link;
    struct error err;
    while (bytes > 0 && link->state != LINK_CLOSING) {
        struct frame_header header = { 0 };
        memcpy(&header, data, min_u64(bytes, sizeof(header)));
        size_t size = sizeof(header) + header.bytes;
        const struct frame frame = { header.type, header.bytes,
                                     data + min_u64(bytes, sizeof(header)) };
        bool fits =
            size <= bytes && (channel == link_channel(link) || frame.type == FRAME_HEARTBEAT);
        if ((fits ? dispatch(link, &frame, &err) : frame_unexpected(&frame, &err)) < 0) {
            link_part(link, &err);
            return;
        }
        data += size;
        bytes -= size;
    }
}
