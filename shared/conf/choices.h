/* The settings that are a choice of words. Their values travel on the wire, so never reorder them.
 */
#pragma once

enum transfer_mode {
    MODE_RPC_INLINE,
    MODE_RDMA_DIRECT,
    MODE_RDMA_REGISTERED,
    MODE_COUNT,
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
    LAG_POLICY_COUNT,
};

enum io_engine {
    ENGINE_AUTO,
    ENGINE_IO_URING,
    ENGINE_THREADS,
    ENGINE_COUNT,
};

/* Each ends with NULL. */
extern const char *const transfer_mode_names[MODE_COUNT + 1];
extern const char *const ack_timing_names[ACK_TIMING_COUNT + 1];
extern const char *const forward_strategy_names[FORWARD_STRATEGY_COUNT + 1];
extern const char *const lag_policy_names[LAG_POLICY_COUNT + 1];
extern const char *const io_engine_names[ENGINE_COUNT + 1];
