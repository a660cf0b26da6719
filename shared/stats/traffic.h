/*
 * Traffic, for each channel and each rail. A channel that connects again takes up its old entry. A
 * rail is a local address, and its figures are the sums of its channels'.
 */
#pragma once

#include "base/name.h"
#include "stats/histogram.h"

#define STATS_CHANNELS_MAX 4096
#define STATS_RAILS_MAX 64
#define STATS_HOST_BYTES 64

/* Bytes are those of payload and of control messages, without the network's own headers. */
struct traffic {
    _Atomic uint64_t bytes_in;
    _Atomic uint64_t bytes_out;
    _Atomic uint64_t errors; /* times that a channel failed or fell silent */
};

struct stats_rail {
    char address[STATS_HOST_BYTES];
    char device[STATS_HOST_BYTES];
    uint64_t port;          /* of that device */
    struct traffic retired; /* of channels whose entries were used again */
};

struct stats_channel {
    _Alignas(64) struct traffic totals;
    _Atomic uint64_t is_open;
    uint32_t rail;
    uint32_t number; /* among its link's channels on that rail */
    char stream[NAME_BYTES];
    char receiver[NAME_BYTES]; /* empty on the sender's hop */
    char remote[STATS_HOST_BYTES];
};

struct stats_traffic {
    _Atomic uint64_t rail_count;
    _Atomic uint64_t channel_count;
    struct stats_rail rails[STATS_RAILS_MAX];
    struct stats_channel channels[STATS_CHANNELS_MAX];
};

struct traffic_name {
    const char *stream;
    const char *receiver;
    const char *local;
    const char *remote;
    const char *device;
    unsigned port;
    unsigned number;
};

struct stats;

/* These may be called from any core. Opening gives NULL when every entry is in use. */
struct traffic *stats_open_traffic(struct stats *stats, const struct traffic_name *name);
void stats_close_traffic(struct traffic *totals);

/* The same, for a caller that holds the lock. */
struct traffic *traffic_open(struct stats_traffic *traffic, const struct traffic_name *name);
/* Adds up a rail's figures, and returns how many of its channels are open. */
unsigned traffic_sum_rail(const struct stats_traffic *traffic, uint32_t rail, struct traffic *sum);

static inline uint32_t traffic_rail_count(const struct stats_traffic *traffic)
{
    return (uint32_t)min_u64(atomic_load(&traffic->rail_count), STATS_RAILS_MAX);
}

static inline uint32_t traffic_channel_count(const struct stats_traffic *traffic)
{
    return (uint32_t)min_u64(atomic_load(&traffic->channel_count), STATS_CHANNELS_MAX);
}
