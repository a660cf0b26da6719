/*
 * An allowance is how many messages a member may have been offered and not have started. It starts
 * at one, and follows the member's speed: it doubles while the member gets through what it has
 * pulled in well under ALLOWANCE_NS, and shrinks when that takes longer. The network's delay does
 * not count, so a fast member far away still gets a full window.
 */
#pragma once

#include "hop/outlet.h"

#define ALLOWANCE_NS (5 * MILLISECOND)

struct allowance {
    uint64_t messages;
    /* One offer at a time is timed, from its pull until the member has moved on from it. */
    uint64_t timed_end; /* its end on the link, or 0 */
    uint64_t pulled_ns; /* or 0 */
    bool was_used_up;   /* since that offer was made */
};

#define ALLOWANCE_AT_FIRST ((struct allowance){ .messages = 1 })

/* The most messages that the next offer may have, which is 0 while it is not worth making. */
uint64_t allowance_room(const struct allowance *allowance, const struct outlet *outlet);
/* Before a batch is pushed. */
void allowance_spend(struct allowance *allowance, const struct outlet *outlet,
                     const struct batch *batch);
void allowance_follow(struct allowance *allowance, const struct ack *ack, uint64_t now_ns);
