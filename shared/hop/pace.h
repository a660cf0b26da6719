/*
 * A pace measures how fast a rail has been pulling. From that a link tells which rail would finish
 * a piece first, so a slow one gets only what it can return in time. One that has not been measured
 * gets a little at first, and then as much again as it has carried.
 */
#pragma once

#include "base/util.h"

struct pace {
    uint64_t queued_bytes;
    uint64_t since_ns; /* the last completion, or when it became busy */
    uint64_t sample_bytes;
    uint64_t sample_ns; /* the busy time that those bytes took */
};

void pace_on_posted(struct pace *pace, uint64_t bytes, uint64_t now_ns);
void pace_on_pulled(struct pace *pace, uint64_t bytes, uint64_t now_ns);

/* Drops the measure of a rail that has been passed over for a while, so that it is tried again. */
void pace_forget_if_stale(struct pace *pace, uint64_t now_ns);

/* How long until a piece posted now would have landed; FOREVER while its first is still out. */
uint64_t pace_time_for(const struct pace *pace, uint64_t bytes, uint64_t now_ns);
/* How much of a piece it may be given now, which may be nothing. */
uint64_t pace_allowance(const struct pace *pace, uint64_t bytes);
