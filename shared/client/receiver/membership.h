/*
 * A membership is what a receiver does beyond the usual when it belongs to a group. It joins on
 * each link, and tells the broker how far its output has got, so that the broker can pace it.
 */
#pragma once

#include "client/receiver/delivery.h"
#include "hop/groups.h"

struct membership {
    struct join join;
    struct member_progress progress;
};

void membership_init(struct membership *membership, const struct receiver_conf *conf);
/* After the welcome. Fails if the broker knows no groups. */
int membership_join(const struct membership *membership, struct link *link, struct error *err);
void membership_on_start(struct membership *membership, const struct start *start);
void membership_on_received(struct membership *membership, const struct batch *batch);
void membership_on_link_lost(struct delivery *delivery);

/*
 * Pumps the delivery. A reader that finishes a message and then waits is never seen waiting with
 * that message unfinished.
 */
void membership_pump_delivery(struct membership *membership, struct delivery *delivery);
/*
 * Sends what the output has rejected, and makes the ack a member's. Returns false if some of those
 * must wait for room on the link; the ack then says nothing new of the output.
 */
bool membership_fill_ack(const struct membership *membership, struct delivery *delivery,
                         const struct inlet *inlet, struct ack *ack);
