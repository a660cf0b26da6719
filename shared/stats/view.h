/* Another process's counter file, read-only. */
#pragma once

#include "stats/stats.h"

struct stats_view {
    const struct stats_file *file;
    int fd;
};

/* Gives -EAGAIN for a file that its daemon is still making, and -EPROTO for another version's. */
int stats_view_open(struct stats_view *view, const char *path, struct error *err);
void stats_view_close(struct stats_view *view);
bool stats_view_is_alive(const struct stats_view *view);

static inline uint64_t stats_stream_count(const struct stats_file *file)
{
    return min_u64(atomic_load(&file->stream_count), STATS_STREAMS_MAX);
}

/* Calls `visit` with the path of each counter file in a folder, in the order of their names. */
void stats_each_file(const char *folder, void (*visit)(const char *path, void *context),
                     void *context);

/* Over a daemon's streams, by counter_combine(). */
uint64_t stats_total(const struct stats_file *file, enum counter counter);
/* Adds every stream's samples to `total`. */
void stats_merge_histogram(const struct stats_file *file, enum histogram_id id,
                           struct histogram *total);
/* The first stalled stream's cause. */
enum stall stats_stall(const struct stats_file *file);
