/* Listens to all that a broker says, and holds it to that after every step. */
#include "hop/frames.h"
#include "sim/sim.h"

static void promise(struct sim *sim, uint64_t position, bool has_ended)
{
    sim->promises.is_stale |=
        position > sim->promises.position || has_ended > sim->promises.has_ended;
    sim->promises.position = max_u64(sim->promises.position, position);
    sim->promises.has_ended |= has_ended;
}

static void hear_frame(struct sim_node *broker, const struct frame *frame)
{
    const struct broker_conf *conf = &broker->conf.broker;
    struct sim *sim = broker->sim;
    struct ack ack;
    struct resume_point point;
    struct offer_frame offer;
    bool releases_early =
        conf->ack_timing == ACK_ON_RECEIVE && conf->forward_strategy != FORWARD_PASSTHROUGH;
    if (frame->type == FRAME_ACK && frame_read(frame, &ack, sizeof(ack)))
        promise(sim, max_u64(ack.confirmed.position, releases_early ? 0 : ack.released),
                ack.end_confirmed && sim->sender->conf.sender.on_eof == ON_EOF_END);
    else if (frame->type == FRAME_RESUME && frame_read(frame, &point, sizeof(point)))
        promise(sim, point.end.position, point.has_ended);
    else if (frame->type == FRAME_OFFER && frame_read(frame, &offer, sizeof(offer)) &&
             conf->forward_strategy <= FORWARD_REUSE_AFTER_PERSIST)
        promise(sim, offer.mark.position + offer.count, false);
    else if (frame->type == FRAME_END)
        promise(sim, 0, true);
}

void sim_hear(struct sim_node *node, const uint8_t *data, size_t bytes)
{
    if (node->role != SIM_BROKER || node->is_dead || !conf_persists(&node->conf.broker))
        return;
    for (size_t at = 0; at < bytes;) {
        struct frame_header header;
        memcpy(&header, data + at, sizeof(header));
        hear_frame(node, &(struct frame){ header.type, header.bytes, data + at + sizeof(header) });
        at += sizeof(header) + header.bytes;
    }
}

void sim_check_promises(struct sim *sim)
{
    if (!sim->promises.is_stale)
        return;
    sim->promises.is_stale = false;
    const struct survivor survivor = sim_disk_survivor(sim);
    if (survivor.end.position < sim->promises.position ||
        survivor.has_ended < sim->promises.has_ended)
        sim_fail(sim,
                 "position %" PRIu64 "%s was called durable, and a power cut would leave %" PRIu64,
                 sim->promises.position, sim->promises.has_ended ? ", with the end," : "",
                 survivor.end.position);
}
