#include "client/receiver/membership.h"

#define REJECTIONS_PER_FRAME 256

void membership_init(struct membership *membership, const struct receiver_conf *conf)
{
    membership->join = (struct join){ .lease_timeout_ns = conf->lease_timeout_ns,
                                      .max_attempts = conf->max_attempts,
                                      .last_broadcast = NO_BROADCAST,
                                      .broadcasts_from = NO_BROADCAST };
}

int membership_join(const struct membership *membership, struct link *link, struct error *err)
{
    if (link_require(link, FEATURE_GROUPS, "the broker", err) < 0)
        return error_code(err);
    link_send(link, FRAME_JOIN, &membership->join, sizeof(membership->join));
    return 0;
}

void membership_on_start(struct membership *membership, const struct start *start)
{
    membership->join.broadcasts_from = start->broadcasts_from;
}

void membership_on_received(struct membership *membership, const struct batch *batch)
{
    struct join *join = &membership->join;
    if (!batch->is_broadcast)
        return;
    join->last_broadcast = batch_position(batch, 0);
    join->broadcasts_from = max_u64(join->broadcasts_from, join->last_broadcast + 1);
}

void membership_on_link_lost(struct delivery *delivery)
{
    if (delivery->output->holds_batches)
        delivery->output->ops->drop_leases(delivery->output);
}

/* A file has moved on from a message once that is written, and a pipe once it has been read. */
static struct member_progress progress_of(const struct delivery *delivery)
{
    bool is_settled = delivery_is_settled(delivery);
    uint64_t passed = delivery->output->has_reader ? delivery->delivered.mark.position
                                                   : delivery->written.mark.position;
    return (struct member_progress){ .started = passed + !is_settled,
                                     .passed = passed,
                                     .is_waiting = is_settled && delivery->has_begun };
}

void membership_pump_delivery(struct membership *membership, struct delivery *delivery)
{
    struct output *output = delivery->output;
    if (output->holds_batches)
        output->ops->get_progress(output, &membership->progress);
    delivery_pump(delivery);
    if (!output->holds_batches)
        membership->progress = progress_of(delivery);
}

/* Returns whether none is left. */
static bool send_rejections(struct delivery *delivery, struct link *link)
{
    struct output *output = delivery->output;
    struct rejection rejections[REJECTIONS_PER_FRAME];
    size_t count = link->outbox_bytes < sizeof(link->outbox) / 4 ? COUNT_OF(rejections) : 0;
    size_t left = output->ops->take_rejections(output, rejections, &count);
    if (count > 0)
        link_send(link, FRAME_REJECT, rejections, count * sizeof(*rejections));
    if (left > 0)
        delivery_poll_soon(delivery);
    return left == 0;
}

bool membership_fill_ack(const struct membership *membership, struct delivery *delivery,
                         const struct inlet *inlet, struct ack *ack)
{
    struct link *link = inlet->upstream.link;
    if (delivery->output->holds_batches && link_is_open(link) && !send_rejections(delivery, link)) {
        ack->confirmed = inlet->ack.confirmed;
        ack->end_confirmed = false;
        ack->member = inlet->ack.member;
        return false;
    }
    ack->member = membership->progress;
    ack->member.started = min_u64(ack->member.started, inlet->received.position);
    return true;
}
