/* Listens to all that a broker says, and holds it to that after every step. */
#include "hop/frames.h"
#include "sim/cluster.h"

/* What one frame calls durable. */
struct claim {
    uint64_t position;
    bool has_ended;
};

static struct claim hear_frame(const struct broker_conf *conf, const struct sim_node *sender,
                               const struct frame *frame)
{
    struct ack ack;
    struct resume_point point;
    struct leased_offer whole;
    const struct offer_frame *offer = &whole.offer;
    bool releases_early =
        conf->ack_timing == ACK_ON_RECEIVE && conf->forward_strategy != FORWARD_PASSTHROUGH;
    if (frame->type == FRAME_ACK && frame_read(frame, &ack, sizeof(ack)))
        return (struct claim){ max_u64(ack.confirmed.position, releases_early ? 0 : ack.released),
                               ack.end_confirmed && sender->conf.sender.on_eof == ON_EOF_END };
    if (frame->type == FRAME_RESUME && frame_read(frame, &point, sizeof(point)))
        return (struct claim){ point.end.position, point.has_ended };
    if (frame->type == FRAME_OFFER &&
        frame_read_grown(frame, &whole, sizeof(*offer), sizeof(whole)) &&
        (offer->is_leased || conf->forward_strategy <= FORWARD_REUSE_AFTER_PERSIST))
        return (struct claim){
            (offer->is_leased ? whole.position : offer->mark.position) + offer->count, false
        };
    return (struct claim){ 0, frame->type == FRAME_END };
}

static void promise(struct sim_log *log, struct claim claim)
{
    log->is_stale |= claim.position > log->promised || claim.has_ended > log->has_promised_end;
    log->promised = max_u64(log->promised, claim.position);
    log->has_promised_end |= claim.has_ended;
}

static struct sim_stream *find_stream(struct sim *sim, uint32_t stream_hash)
{
    struct sim_stream *stream = sim->streams;
    while (name_hash(stream->name) != stream_hash)
        assert_true(++stream < sim->streams + sim->stream_count);
    return stream;
}

void sim_hear(struct sim_node *node, const struct sim_node *peer, uint32_t stream_hash,
              const uint8_t *data, size_t bytes)
{
    if (node->directory != NULL && !node->is_dead && peer != NULL && peer->role == SIM_BROKER)
        sim_trace(node, peer, stream_hash, data, bytes);
    if (node->role != SIM_BROKER || node->is_dead || !conf_persists(&node->conf.broker) ||
        (node->sim->etcd != NULL && (peer == NULL || peer->role == SIM_BROKER)))
        return;
    struct sim_log *log = sim_log_of(find_stream(node->sim, stream_hash), node->server);
    for (size_t at = 0; at < bytes;) {
        struct frame_header header;
        memcpy(&header, data + at, sizeof(header));
        const struct claim claim =
            hear_frame(&node->conf.broker, peer != NULL ? peer : log->stream->sender,
                       &(struct frame){ header.type, header.bytes, data + at + sizeof(header) });
        if (node->directory != NULL)
            sim_promise(log, claim.position, claim.has_ended, header.type == FRAME_ACK);
        else
            promise(log, claim);
        at += sizeof(header) + header.bytes;
    }
}

static void each_log(struct sim *sim, void (*visit)(struct sim_log *log))
{
    for (unsigned stream = 0; stream < sim->stream_count; stream++)
        for (unsigned server = 0; server < sim->server_count; server++)
            visit(&sim->streams[stream].logs[server]);
}

static void doubt(struct sim_log *log)
{
    log->is_stale = true;
}

void sim_doubt_promises(struct sim *sim)
{
    each_log(sim, doubt);
}

void sim_check_own_promise(struct sim_log *log)
{
    if (!log->is_stale)
        return;
    log->is_stale = false;
    const struct survivor survivor = sim_log_check(log);
    if (survivor.end.position < log->promised || survivor.has_ended < log->has_promised_end)
        sim_fail(log->server->sim,
                 "position %" PRIu64
                 " of %s%s was called durable, and a power cut would leave %" PRIu64,
                 log->promised, log->stream->name, log->has_promised_end ? ", with the end," : "",
                 survivor.end.position);
}

void sim_check_promises(struct sim *sim)
{
    each_log(sim, sim_check_own_promise);
}
