/* A daemon that is being watched: its counter file, and what it held at the sample before. */
#pragma once

#include <sys/stat.h>

#include "base/json.h"
#include "base/list.h"
#include "stats/view.h"

struct past_stream {
    char name[NAME_BYTES];
    struct histogram histograms[HISTOGRAM_COUNT];
};

struct past_core {
    uint64_t heartbeat_ns;
    uint64_t busy_ns;
};

struct target {
    struct list node;
    struct stats_view view;
    struct stat identity;
    bool is_listed; /* its file is still there */
    json_t *entry;  /* of the latest sample */
    json_t *slots;  /* its streams by their places in the file, with null for an unused one */
    struct past_stream *streams[STATS_STREAMS_MAX];
    struct past_core cores[STATS_CORES_MAX];
};

int target_open(struct target **out, const char *path, struct error *err);
void target_close(struct target *target);

/*
 * Renews `entry`. With `seconds` since the last time above 0, it has rates and recent latencies.
 * `nics` holds the NICs' counters that this sample has already read.
 */
void target_sample(struct target *target, double seconds, json_t *nics);
