/*
 * Every counter, histogram and fact, declared once. The letters name the roles that have it: S for
 * the sender, B for the broker, R for the receiver.
 */
#pragma once

#include "base/roles.h"
#include "base/state.h"
#include "stats/receivers.h"

/* clang-format off */
#define COUNTERS(X)                                                                                \
    X(bytes_sent, TOTAL, "SB", "Payload offered to the next daemon.")                              \
    X(batches_sent, TOTAL, "SB", "Batches offered to the next daemon.")                            \
    X(batches_inlined, TOTAL, "SB", "Of those, the ones whose payload went in the offer.") \
    X(messages_sent, TOTAL, "SB", "Messages offered to the next daemon.")                          \
    X(bytes_acknowledged, TOTAL, "SB", "Payload that the next daemon has released.")               \
    X(bytes_received, TOTAL, "BR", "Payload that has arrived here, other than as a follower.")     \
    X(bytes_mapped, TOTAL, "BR", "Of that, payload used in the sender's pool, with no copy.")      \
    X(batches_received, TOTAL, "BR", "Batches that have arrived in this daemon's memory.")         \
    X(messages_received, TOTAL, "BR", "Messages that have arrived in this daemon's memory.")       \
    X(bytes_durable, TOTAL, "B", "Payload synced in the log.")                                     \
    X(bytes_replicated, TOTAL, "B", "Payload that this primary's followers have synced.")          \
    X(bytes_copied, TOTAL, "B", "Payload that this follower has pulled from its primary.")         \
    X(bytes_reloaded, TOTAL, "B", "Payload read back from the log for receivers.")                 \
    X(bytes_delivered, TOTAL, "BR", "Payload that receivers have confirmed.")                      \
    X(bytes_dropped, TOTAL, "SBR", "Payload that was skipped, or was part of no whole message.")   \
    X(messages_dropped, TOTAL, "BR", "Messages that a receiver with lag = skip never got.")        \
    X(messages_redelivered, TOTAL, "B", "Messages that a group has given out again.")             \
    X(messages_parked, TOTAL, "B", "Messages that a group has set aside, after its attempts.")    \
    X(leases_expired, TOTAL, "B", "Times that a member let receiver.lease_timeout pass.")         \
    X(bytes_expired, TOTAL, "B", "Payload that retention has deleted.")                            \
    X(files_sent, TOTAL, "S", "Files and links of a dataset that have been read.")                 \
    X(files_delivered, TOTAL, "R", "Files and links of a dataset that have been put in place.")    \
    X(checksum_errors, TOTAL, "BR", "Messages whose checksum was wrong.")                          \
    X(bytes_summed_elsewhere, TOTAL, "SBR", "Payload that other cores checksummed for it.")        \
    X(pulls, TOTAL, "BR", "Reads of a peer's memory.")                                             \
    X(registrations, TOTAL, "SB", "Times that memory was exposed to a peer.")                      \
    X(writes, TOTAL, "B", "Writes to the log.")                                                    \
    X(syncs, TOTAL, "B", "Syncs of the log.")                                                      \
    X(segments_recycled, TOTAL, "B", "Files that retention let go, and that were written anew.")   \
    X(takeovers, TOTAL, "B", "Times that this broker became the primary in place of another.")     \
    X(links_lost, TOTAL, "SBR", "Links that ended in an error.")                                   \
    X(transfer_ns, TOTAL, "BR", "Time during which payload was arriving.")                         \
    X(write_ns, TOTAL, "B", "Time during which a write to the log was in flight.")                 \
    X(sync_ns, TOTAL, "B", "Time during which a sync of the log was in flight.")                   \
    X(reloads, TOTAL, "B", "Reads of the log for receivers.")                                      \
    X(stage_input_ns, TOTAL, "S", "The sum over batches of the time to fill and checksum one.")    \
    X(stage_credit_wait_ns, TOTAL, "S", "The same, once ready and due, until it is offered.")      \
    X(stage_pull_ns, TOTAL, "BR", "The same from an offer until its payload is here and checked.") \
    X(stage_write_ns, TOTAL, "B", "The same from then until it is written to the log.")            \
    X(stage_sync_ns, TOTAL, "B", "The same from then until it is synced here.")                    \
    X(stage_replicate_ns, TOTAL, "B", "The same from then until all in-sync replicas have it.")    \
    X(stage_blocked_ns, TOTAL, "B", "The same from then while receivers hold it back.")            \
    X(stage_reload_ns, TOTAL, "B", "The sum over reloads of the time of one.")                     \
    X(stage_forward_wait_ns, TOTAL, "B", "The sum over batches sent of the wait for their turn.")  \
    X(stage_output_ns, TOTAL, "R", "The sum over batches of the time until the output took one.")  \
    X(links, GAUGE, "SBR", "Peers that are attached.")                                             \
    X(is_follower, GAUGE, "B", "1 if another broker is the stream's primary.")                     \
    X(in_sync_replicas, GAUGE, "B", "On a stream's primary, its replicas that are in sync.")       \
    X(held, GAUGE, "S", "1 while a sender started with --hold is ready, and waits for its signal.")\
    X(listing_digest, GAUGE, "S", "Of a dataset's names, alike in senders that divide one.")       \
    X(pulls_max, GAUGE, "BR", "How many pulls may be in flight.")                                  \
    X(pool_bytes, GAUGE, "SBR", "Memory set aside for batches.")                                   \
    X(pool_peak_bytes, GAUGE, "SBR", "The most that pool_bytes has been.")                         \
    X(pool_buffers, GAUGE, "SBR", "Buffers in the pool, each for one batch.")                      \
    X(stall, GAUGE, "", "Why no data has moved for a second, or 0.")                               \
    X(started_at_ns, GAUGE, "SB", "When this daemon first offered a batch, in monotonic time.")    \
    X(finished_at_ns, GAUGE, "SBR", "When the last byte was durable or delivered, in that time.")  \
    X(received_offset, LEVEL, "BR", "The stream's bytes before this have reached this daemon.")    \
    X(durable_offset, LEVEL, "SB", "The stream's bytes before this are synced in the log.")        \
    X(delivered_offset, LEVEL, "SBR",                                                              \
      "The stream's bytes before this are confirmed by every receiver that does not skip.")        \
    X(lag_bytes, LEVEL, "B", "How far the slowest such receiver is behind the end of the log.")    \
    X(least_in_sync, LEVEL, "B", "On a primary, the fewest replicas that an ack has waited for.")  \
    X(at_risk_bytes, LEVEL, "SB", "Payload that has been acknowledged, and is not yet durable.")   \
    X(at_risk_peak_bytes, LEVEL, "SB", "The most that at_risk_bytes has been.")

#define HISTOGRAMS(X)                                                                              \
    X(ack_latency_ns, "SB", "From a batch's offer, or its due time, until it is released.")        \
    X(transfer_latency_ns, "BR", "From an offer's arrival until its payload is in memory.")        \
    X(end_to_end_latency_ns, "R",                                                                  \
      "Of each message, from the sender to the output, as true as the hosts' clocks.")             \
    X(write_latency_ns, "B", "One write to the log.")                                              \
    X(sync_latency_ns, "B", "One sync of the log.")
/* clang-format on */

#define FACTS(X)                                                            \
    X(address, "Where the daemon listens or connects, with the real port.") \
    X(receiver, "The receiver's name.")                                     \
    X(device, "The RDMA device in use.")                                    \
    X(gpu, "The number of the GPU that has the data.")                      \
    X(gpu_pci_address, "That GPU's address on the PCI bus.")                \
    X(io_engine, "The I/O engine in use.")                                  \
    X(direct_io, "Whether the log is written past the page cache.")

enum counter_kind {
    COUNTER_TOTAL, /* it only grows */
    COUNTER_GAUGE, /* the present value */
    COUNTER_LEVEL, /* a gauge that may be COUNTER_ABSENT, and that is not added up over streams */
};

#define COUNTER_ABSENT UINT64_MAX
#define STATS_STATES_MAX 8
#define STATS_LABEL_BYTES 32

#define X(name, kind, roles, help) COUNTER_##name,
enum counter {
    COUNTERS(X) COUNTER_COUNT
};
#undef X

#define X(name, roles, help) HISTOGRAM_##name,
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
    const char *roles;
    const char *help;
};

extern const struct counter_def counter_defs[COUNTER_COUNT];
extern const struct counter_def histogram_defs[HISTOGRAM_COUNT];
extern const char *const fact_names[FACT_COUNT];

bool counter_applies(const struct counter_def *def, enum role role);
/* For two streams or daemons together: the first start, the last finish, and else the sum. */
uint64_t counter_combine(enum counter counter, uint64_t one, uint64_t other);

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
    STALL_DESCRIPTORS,
    STALL_REPLICAS,
    STALL_ETCD,
    STALL_NO_PRIMARY,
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
    _Atomic uint64_t batches[STATS_STATES_MAX]; /* in each state but the first, which is "free" */
    _Atomic uint64_t progress; /* the sum of all that counter_add_progress() was given */
    char state_names[STATS_STATES_MAX][STATS_LABEL_BYTES];
    struct histogram histograms[HISTOGRAM_COUNT];
    struct receiver_table receivers;
};

void counter_name_states(struct counters *counters, const struct state_def *states, size_t count);

static inline void counter_move_batch(struct counters *counters, unsigned from, unsigned to)
{
    cell_add(&counters->batches[from], UINT64_MAX);
    cell_add(&counters->batches[to], 1);
}

static inline uint64_t counter_get(const struct counters *counters, enum counter counter)
{
    return cell_get(&counters->values[counter]);
}

static inline enum stall counter_stall(const struct counters *counters)
{
    uint64_t stall = counter_get(counters, COUNTER_stall);
    return stall < STALL_COUNT ? (enum stall)stall : STALL_NONE;
}

static inline void counter_set(struct counters *counters, enum counter counter, uint64_t value)
{
    cell_set(&counters->values[counter], value);
}

static inline void counter_add(struct counters *counters, enum counter counter, uint64_t amount)
{
    cell_add(&counters->values[counter], amount);
}

/* For the bytes that show a stream moving. They end a stall at once, not at its next look. */
static inline void counter_add_progress(struct counters *counters, enum counter counter,
                                        uint64_t bytes)
{
    if (bytes > 0)
        counter_set(counters, COUNTER_stall, STALL_NONE);
    cell_add(&counters->progress, bytes);
    counter_add(counters, counter, bytes);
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

static inline void counter_set_at_risk(struct counters *counters, uint64_t bytes)
{
    uint64_t peak = counter_get(counters, COUNTER_at_risk_peak_bytes);
    counter_set(counters, COUNTER_at_risk_bytes, bytes);
    if (peak == COUNTER_ABSENT || bytes > peak)
        counter_set(counters, COUNTER_at_risk_peak_bytes, bytes);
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
