/*
 * A NIC serves a READ without a word to the memory's owner. So the puller tells it how much went
 * over each channel, in a message that is leaving anyway, or failing that in one of its own.
 */
#include "hop/link_internal.h"

/* A link that only pulls, as a direct one does, sends a tally after this much, and with each
 * heartbeat. */
#define UNTOLD_BYTES_MAX (64 * MIB)

void link_note_untold(struct link *link, uint64_t bytes)
{
    link->untold_bytes += bytes;
    if (link->untold_bytes < UNTOLD_BYTES_MAX)
        return;
    link->tally_is_due = true;
    link_wake(link);
}

void link_write_tally(struct link *link, struct frame_writer *writer)
{
    size_t bytes = 0;
    if (link->untold_bytes == 0 || frame_room(writer) < link->hello.channels * sizeof(struct tally))
        return;
    for (unsigned rail = 0; rail < link->rail_count; rail++) {
        for (uint8_t channel = 0; channel < RAIL_CHANNELS_MAX; channel++) {
            struct lane *lane = &link->rails[rail]->lanes[channel];
            if (lane->untold_bytes == 0)
                continue;
            const struct tally tally = { lane->untold_bytes, (uint8_t)rail, channel, { 0 } };
            memcpy(frame_body(writer) + bytes, &tally, sizeof(tally));
            bytes += sizeof(tally);
            lane->untold_bytes = 0;
        }
    }
    link->untold_bytes = 0;
    link->tally_is_due = false;
    frame_commit(writer, FRAME_TALLY, bytes);
}

int link_on_tally(struct link *link, const struct frame *frame, struct error *err)
{
    struct tally tally;
    for (size_t at = 0; at + sizeof(tally) <= frame->bytes; at += sizeof(tally)) {
        memcpy(&tally, frame->body + at, sizeof(tally));
        if (tally.rail >= link->rail_count || tally.channel >= RAIL_CHANNELS_MAX)
            return frame_unexpected(frame, err);
        cell_add(&link->rails[tally.rail]->lanes[tally.channel].wire->bytes_out, tally.bytes);
    }
    return 0;
}
