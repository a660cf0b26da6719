/* With WEIR_FRAMES set, the frames that pass between brokers are noted among their messages. */
#include "hop/frames.h"
#include "sim/cluster.h"

static const char *name_of(unsigned type)
{
    static const char *const names[] = {
        [FRAME_REFUSE] = "refuse", [FRAME_BYE] = "bye",         [FRAME_HELLO] = "hello",
        [FRAME_RECORD] = "record", [FRAME_REPORT] = "report",   [FRAME_STATE] = "state",
        [FRAME_SAVED] = "saved",   [FRAME_MATCHED] = "matched", [FRAME_FLOW] = "flow",
        [FRAME_OFFER] = "offer",   [FRAME_ACK] = "ack",
    };
    return type < COUNT_OF(names) ? names[type] : NULL;
}

static void describe(char *text, size_t size, const struct frame *frame)
{
    const size_t skipped = sizeof(struct refusal);
    struct ack ack;
    if (frame->type == FRAME_REFUSE)
        text_append(text, size, ": %.*s", (int)(frame->bytes - skipped), frame->body + skipped);
    else if (frame->type == FRAME_ACK && frame_read(frame, &ack, sizeof(ack)))
        text_append(text, size, " %" PRIu64, ack.confirmed.position);
}

void sim_trace(const struct sim_node *from, const struct sim_node *to, uint32_t stream_hash,
               const uint8_t *data, size_t bytes)
{
    struct sim *sim = from->sim;
    const struct sim_stream *stream = sim->streams;
    while (stream < sim->streams + sim->stream_count && name_hash(stream->name) != stream_hash)
        stream++;
    if (stream == sim->streams + sim->stream_count || getenv("WEIR_FRAMES") == NULL)
        return;
    struct frame_header header;
    for (size_t at = 0; at < bytes; at += sizeof(header) + header.bytes) {
        char text[256] = "";
        memcpy(&header, data + at, sizeof(header));
        describe(text, sizeof(text),
                 &(struct frame){ header.type, header.bytes, data + at + sizeof(header) });
        if (name_of(header.type) != NULL)
            sim_note(sim, "%s: b%td > b%td %s%s", stream->name, from->server - sim->servers,
                     to->server - sim->servers, name_of(header.type), text);
    }
}
