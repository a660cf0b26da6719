/*
 * Every counter, histogram and fact, declared once. A role leaves alone those that do not apply
 * to it. TOTAL only grows; GAUGE is the present value.
 */
#pragma once

#include "stats/histogram.h"

#define COUNTERS(X)                                                                         \
    X(bytes_sent, TOTAL, "Payload offered to the next daemon.")                             \
    X(batches_sent, TOTAL, "Batches offered to the next daemon.")                           \
    X(messages_sent, TOTAL, "Messages offered to the next daemon.")                         \
    X(bytes_acknowledged, TOTAL, "Payload that the next daemon has released.")              \
    X(bytes_received, TOTAL, "Payload that has arrived in this daemon's memory.")           \
    X(batches_received, TOTAL, "Batches that have arrived in this daemon's memory.")        \
    X(messages_received, TOTAL, "Messages that have arrived in this daemon's memory.")      \
    X(bytes_durable, TOTAL, "Payload synced in the log.")                                   \
    X(bytes_reloaded, TOTAL, "Payload read back from the log for receivers.")               \
    X(bytes_delivered, TOTAL, "Payload that receivers have confirmed.")                     \
    X(bytes_dropped, TOTAL, "Payload that was skipped, or was part of no whole message.")   \
    X(messages_dropped, TOTAL, "Messages that a receiver with lag = skip never got.")       \
    X(bytes_expired, TOTAL, "Payload that retention has deleted.")                          \
    X(checksum_errors, TOTAL, "Messages whose checksum was wrong.")                         \
    X(pulls, TOTAL, "Reads of a peer's memory.")                                            \
    X(registrations, TOTAL, "Times that memory was exposed to a peer.")                     \
    X(writes, TOTAL, "Writes to the log.")                                                  \
    X(syncs, TOTAL, "Syncs of the log.")                                                    \
    X(segments_recycled, TOTAL, "Files that retention let go, and that were written anew.") \
    X(links_lost, TOTAL, "Links that ended in an error.")                                   \
    X(transfer_ns, TOTAL, "Time during which payload was arriving.")                        \
    X(write_ns, TOTAL, "Time during which a write to the log was in flight.")               \
    X(sync_ns, TOTAL, "Time during which a sync of the log was in flight.")                 \
    X(links, GAUGE, "Peers that are attached.")                                             \
    X(pulls_max, GAUGE, "How many pulls may be in flight.")                                 \
    X(pool_bytes, GAUGE, "Memory set aside for batches.")                                   \
    X(pool_peak_bytes, GAUGE, "The most that pool_bytes has been.")                         \
    X(stall, GAUGE, "Why no data has moved for a second, or 0.")                            \
    X(started_at_ns, GAUGE, "When the first batch was offered, by the monotonic clock.")    \
    X(finished_at_ns, GAUGE, "When the last byte was durable or delivered, by the same clock.")

#define HISTOGRAMS(X)                                                                 \
    X(ack_latency_ns, "From a batch's offer until the next daemon releases it.")      \
    X(transfer_latency_ns, "From an offer's arrival until its payload is in memory.") \
    X(write_latency_ns, "One write to the log.")                                      \
    X(sync_latency_ns, "One sync of the log.")

#define FACTS(X)                                                            \
    X(address, "Where the daemon listens or connects, with the real port.") \
    X(device, "The RDMA device in use.")                                    \
    X(io_engine, "The I/O engine in use.")                                  \
    X(direct_io, "Whether the log is written past the page cache.")

enum counter_kind {
    COUNTER_TOTAL,
    COUNTER_GAUGE,
};

#define X(name, kind, help) COUNTER_##name,
enum counter {
    COUNTERS(X) COUNTER_COUNT
};
#undef X

#define X(name, help) HISTOGRAM_##name,
enum histogram_id {
    HISTOGRAMS(X) HISTOGRAM_COUNT
};
#undef X

#define X(name, help) FACT_##name,
enum fact {
    FACTS(X) FACT_COUNT
};
#undef X

struct counter_def {
    const char *name;
    enum counter_kind kind;
    const char *help;
};

extern const struct counter_def counter_defs[COUNTER_COUNT];
extern const char *const histogram_names[HISTOGRAM_COUNT];
extern const char *const fact_names[FACT_COUNT];

/* The values of the `stall` gauge. They also travel on the wire, so they never change. */
enum stall {
    STALL_NONE,
    STALL_CONNECTING,
    STALL_NO_SENDER,
    STALL_NO_RECEIVERS,
    STALL_INPUT,
    STALL_NETWORK,
    STALL_DISK,
    STALL_RECEIVER,
    STALL_OUTPUT,
    STALL_BROKER,
    STALL_DISK_FULL,
    STALL_DISK_FAILED,
    STALL_CHECKING,
    STALL_COUNT,
};

struct stall_def {
    const char *name;
    const char *meaning;
};

extern const struct stall_def stall_defs[STALL_COUNT];

/* One stream's numbers. One core writes them, on cache lines of their own. */
struct counters {
    _Alignas(64) _Atomic uint64_t values[COUNTER_COUNT];
    struct histogram histograms[HISTOGRAM_COUNT];
};

static inline uint64_t counter_get(const struct counters *counters, enum counter counter)
{
    return cell_get(&counters->values[counter]);
}

static inline void counter_set(struct counters *counters, enum counter counter, uint64_t value)
{
    cell_set(&counters->values[counter], value);
}

static inline void counter_add(struct counters *counters, enum counter counter, uint64_t amount)
{
    cell_add(&counters->values[counter], amount);
}

static inline void counter_subtract(struct counters *counters, enum counter counter,
                                    uint64_t amount)
{
    cell_add(&counters->values[counter], -amount);
}

static inline void counter_set_pool(struct counters *counters, uint64_t bytes)
{
    counter_set(counters, COUNTER_pool_bytes, bytes);
    counter_set(counters, COUNTER_pool_peak_bytes,
                max_u64(bytes, counter_get(counters, COUNTER_pool_peak_bytes)));
}

static inline void counter_record(struct counters *counters, enum histogram_id id, uint64_t ns)
{
    histogram_record(&counters->histograms[id], ns);
}

/* Adds up the time during which at least one of some overlapping operations is in flight. */
struct busy_time {
    uint32_t depth;
    uint64_t since_ns;
};

static inline void busy_time_enter(struct busy_time *busy, uint64_t now_ns)
{
    if (busy->depth++ == 0)
        busy->since_ns = now_ns;
}

/* Returns the busy time that has not been counted yet. */
static inline uint64_t busy_time_leave(struct busy_time *busy, uint64_t now_ns)
{
    ASSERT(busy->depth > 0);
    uint64_t elapsed_ns = now_ns - busy->since_ns;
    busy->depth--;
    busy->since_ns = now_ns;
    return elapsed_ns;
}
