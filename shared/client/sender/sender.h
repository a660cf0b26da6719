/* The sender: reads its input into batches, and offers them until all are confirmed. */
#pragma once

#include "daemon/role.h"
#include "hop/rail.h"
#include "payload/input.h"

struct sender;

struct sender_setup {
    struct role_host *host;
    struct input *input; /* stays the caller's */
    struct rail_plan broker;
    /* Where receivers pull from in passthrough; with none, a free port that faces the broker. One
     * with no host stands for a rail that has no route. */
    struct endpoint_list direct_addresses;
};

int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err);
void sender_release(struct sender *sender);
/* Finishes the batches in flight, and leaves the stream open. */
void sender_stop(struct sender *sender);
void sender_destroy(struct sender *sender);
