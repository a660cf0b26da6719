/* The settings that are a choice of words. Their values travel on the wire, so keep their order. */
#pragma once

#include "base/error.h"
#include "base/resume.h"

enum transfer_mode {
    MODE_RPC_INLINE,
    MODE_RDMA_DIRECT,
    MODE_RDMA_REGISTERED,
    MODE_COUNT,
    MODE_AUTO = MODE_COUNT, /* as rdma_registered, but small batches go inline */
};

enum ack_timing {
    ACK_ON_RECEIVE,
    ACK_ON_PERSIST,
    ACK_TIMING_COUNT,
};

enum forward_strategy {
    FORWARD_RELOAD_FROM_FILE,
    FORWARD_REUSE_AFTER_PERSIST,
    FORWARD_IMMEDIATE,
    FORWARD_PASSTHROUGH,
    FORWARD_STRATEGY_COUNT,
};

enum lag_policy {
    LAG_CATCH_UP,
    LAG_BLOCK,
    LAG_SKIP,
    LAG_POLICY_COUNT,
};

enum framing {
    FRAMING_BYTES,
    FRAMING_FIXED,
    FRAMING_LINES,
    FRAMING_LENGTH_PREFIXED,
    FRAMING_COUNT,
    FRAMING_AUTO = FRAMING_COUNT, /* a receiver's: that of the stream */
};

enum on_eof {
    ON_EOF_END,
    ON_EOF_KEEP_OPEN,
    ON_EOF_COUNT,
};

enum distribution {
    DISTRIBUTION_PARTITIONED,
    DISTRIBUTION_SHARED,
    DISTRIBUTION_PER_SENDER,
    DISTRIBUTION_COUNT,
};

enum size_distribution {
    SIZES_FIXED,
    SIZES_UNIFORM,
    SIZES_LOGNORMAL,
    SIZES_COUNT,
};

enum starting_point {
    FROM_RESUME,
    FROM_START,
    FROM_END,
    FROM_POSITION, /* written as a number */
    FROM_COUNT,
};

/* "oldest" is FROM_START with this position: the start of what retention has kept. */
#define POSITION_OLDEST UINT64_MAX

enum retention_wait {
    WAIT_NEVER,
    WAIT_ALWAYS, /* for every cursor, and for a first one */
    WAIT_KNOWN,  /* for every cursor that exists */
    WAIT_COUNT,
};

enum io_engine {
    ENGINE_AUTO,
    ENGINE_IO_URING,
    ENGINE_THREADS,
    ENGINE_COUNT,
};

enum poll_mode {
    POLL_ADAPTIVE,
    POLL_BUSY,
    POLL_SLEEP,
    POLL_MODE_COUNT,
};

/* Each ends with NULL. */
extern const char *const transfer_mode_names[MODE_AUTO + 2];
extern const char *const ack_timing_names[ACK_TIMING_COUNT + 1];
extern const char *const forward_strategy_names[FORWARD_STRATEGY_COUNT + 1];
extern const char *const lag_policy_names[LAG_POLICY_COUNT + 1];
extern const char *const framing_names[FRAMING_COUNT + 1];
extern const char *const receiver_framing_names[FRAMING_AUTO + 2];
extern const char *const on_eof_names[ON_EOF_COUNT + 1];
extern const char *const distribution_names[DISTRIBUTION_COUNT + 1];
extern const char *const size_distribution_names[SIZES_COUNT + 1];
extern const char *const starting_point_names[FROM_COUNT];
extern const char *const retention_wait_names[WAIT_COUNT + 1];
extern const char *const io_engine_names[ENGINE_COUNT + 1];
extern const char *const poll_mode_names[POLL_MODE_COUNT + 1];

/* Whether the input decides how long each message is, with message_size as the limit. */
static inline bool framing_varies(enum framing framing)
{
    return framing == FRAMING_LINES || framing == FRAMING_LENGTH_PREFIXED;
}

/* A stream has one framing: that of its `last` input, once it holds anything before `end`. */
int framing_check(const struct origin *last, struct mark end, enum framing framing,
                  struct error *err);
