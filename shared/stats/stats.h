/*
 * The counter file. A daemon maps it and counts in place; tools map it read-only, so they cost
 * the daemon nothing and still work when it hangs. The daemon holds a lock on it while it lives.
 */
#pragma once

#include "base/name.h"
#include "base/path.h"
#include "stats/counters.h"
#include "stats/traffic.h"

#define STATS_MAGIC 0x5354415452494557 /* "WEIRTATS" */
#define STATS_VERSION 1
#define STATS_SUFFIX ".counters"
#define STATS_STREAMS_MAX 1024
#define STATS_CLOSED_MIN 64 /* streams that stay visible, however many are open */
#define STATS_CORES_MAX 256
#define STATS_CPUS_BYTES 200
#define STATS_FACT_BYTES 1024
#define STATS_HEARTBEAT_NS (250 * MILLISECOND)

struct stats_stream {
    char name[NAME_BYTES];
    _Atomic uint64_t is_open;
    struct counters counters;
};

/* One of the daemon's cores, as the kernel sees it. Each heartbeat brings it up to date. */
struct stats_core {
    _Alignas(64) char cpus[STATS_CPUS_BYTES]; /* that it may run on */
    _Atomic uint64_t cpu;                     /* that it last ran on */
    _Atomic uint64_t numa_node;               /* of that one */
    _Atomic uint64_t heartbeat_ns;            /* 0 once its thread has ended */
    _Atomic uint64_t cpu_ns;
    _Atomic uint64_t busy_ns; /* the part of that which was not spent polling in vain */
    _Atomic uint64_t streams;
    _Atomic uint64_t huge_page_bytes;
};

struct stats_file {
    _Atomic uint64_t magic; /* stored last */
    uint64_t version;
    uint64_t file_bytes;
    uint64_t pid;
    uint64_t role;
    char program[STATS_LABEL_BYTES];
    _Atomic uint64_t is_ready; /* it is serving, and its first facts are written */
    _Atomic uint64_t stream_count;
    _Atomic uint64_t core_count;
    char counter_names[COUNTER_COUNT][STATS_LABEL_BYTES];
    char histogram_names[HISTOGRAM_COUNT][STATS_LABEL_BYTES];
    char fact_names[FACT_COUNT][STATS_LABEL_BYTES];
    char facts[FACT_COUNT][STATS_FACT_BYTES];
    struct counters retired; /* the totals of streams whose entries were used again */
    struct stats_core cores[STATS_CORES_MAX];
    struct stats_traffic traffic;
    struct stats_stream streams[STATS_STREAMS_MAX]; /* last, since the file grows by them */
};

/* With no path the counters live in memory only. */
int stats_create(struct stats **out, const char *path, enum role role, struct error *err);
/* Goes on in a new file, at the same address. No thread may write a counter meanwhile. */
int stats_move(struct stats *stats, const char *path, struct error *err);
/* Leaves the file where it is. */
void stats_destroy(struct stats *stats);
struct stats_file *stats_file(struct stats *stats);
/* How long ago the core that has been still for longest last ran. */
uint64_t stats_silence_ns(const struct stats_file *file);

/* These may be called from any core. Opening gives NULL on an error, never for the first. */
struct counters *stats_open_stream(struct stats *stats, const char *name, struct error *err);
/* Whether the file has an entry of that name, open or not. */
bool stats_has_stream(struct stats *stats, const char *name);
/* Of the closed streams, the file keeps those that were last in use, by this Unix time. */
void stats_note_use(struct stats *stats, struct counters *counters, uint64_t used_ns);
void stats_close_stream(struct counters *counters);
/* The same for a stream that does not exist, whose entry then has no name. */
void stats_drop_stream(struct stats *stats, struct counters *counters);
void stats_each_open_stream(struct stats *stats, void (*visit)(const char *name, void *context),
                            void *context);
void stats_set_fact(struct stats *stats, enum fact fact, const char *value);
