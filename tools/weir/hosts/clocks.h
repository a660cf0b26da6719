/*
 * The hosts' clocks against the coordinator's. A clock was read at some time between a request
 * and its reply, so half of the shortest round trip bounds the error.
 */
#pragma once

#include "base/clock.h"
#include "weir/hosts/hosts.h"

#define CLOCK_ERROR_MAX_NS (50 * MILLISECOND)

static inline uint64_t hosts_now_ns(const struct hosts *hosts)
{
    return clock_now_ns() + hosts->unix_offset_ns;
}

/* Refuses a host whose bound is too wide. */
int clocks_measure(struct hosts *hosts, struct error *err);
/* Keeps the offsets, and widens each bound to cover the drift since. */
int clocks_measure_drift(struct hosts *hosts, struct error *err);
