#include "conf/choices.h"

const char *const transfer_mode_names[MODE_AUTO + 2] = {
    [MODE_RPC_INLINE] = "rpc_inline",
    [MODE_RDMA_DIRECT] = "rdma_direct",
    [MODE_RDMA_REGISTERED] = "rdma_registered",
    [MODE_AUTO] = "auto",
};

const char *const ack_timing_names[ACK_TIMING_COUNT + 1] = {
    [ACK_ON_RECEIVE] = "ack_on_receive",
    [ACK_ON_PERSIST] = "ack_on_persist",
};

const char *const forward_strategy_names[FORWARD_STRATEGY_COUNT + 1] = {
    [FORWARD_RELOAD_FROM_FILE] = "reload_from_file",
    [FORWARD_REUSE_AFTER_PERSIST] = "reuse_after_persist",
    [FORWARD_IMMEDIATE] = "forward_immediate",
    [FORWARD_PASSTHROUGH] = "passthrough",
};

const char *const lag_policy_names[LAG_POLICY_COUNT + 1] = {
    [LAG_CATCH_UP] = "catch_up",
    [LAG_BLOCK] = "block",
    [LAG_SKIP] = "skip",
};

const char *const framing_names[FRAMING_COUNT + 1] = {
    [FRAMING_BYTES] = "bytes",
    [FRAMING_FIXED] = "fixed",
    [FRAMING_LINES] = "lines",
    [FRAMING_LENGTH_PREFIXED] = "length_prefixed",
};

const char *const receiver_framing_names[FRAMING_AUTO + 2] = {
    [FRAMING_BYTES] = "bytes", [FRAMING_FIXED] = "fixed",
    [FRAMING_LINES] = "lines", [FRAMING_LENGTH_PREFIXED] = "length_prefixed",
    [FRAMING_AUTO] = "auto",
};

const char *const on_eof_names[ON_EOF_COUNT + 1] = {
    [ON_EOF_END] = "end",
    [ON_EOF_KEEP_OPEN] = "keep_open",
};

const char *const starting_point_names[FROM_COUNT] = {
    [FROM_RESUME] = "resume",
    [FROM_START] = "start",
    [FROM_END] = "end",
};

const char *const retention_wait_names[WAIT_COUNT + 1] = {
    [WAIT_NEVER] = "false",
    [WAIT_ALWAYS] = "true",
    [WAIT_KNOWN] = "known",
};

const char *const io_engine_names[ENGINE_COUNT + 1] = {
    [ENGINE_AUTO] = "auto",
    [ENGINE_IO_URING] = "io_uring",
    [ENGINE_THREADS] = "threads",
};

const char *const poll_mode_names[POLL_MODE_COUNT + 1] = {
    [POLL_ADAPTIVE] = "adaptive",
    [POLL_BUSY] = "busy",
    [POLL_SLEEP] = "sleep",
};

const char *const distribution_names[DISTRIBUTION_COUNT + 1] = {
    [DISTRIBUTION_PARTITIONED] = "partitioned",
    [DISTRIBUTION_SHARED] = "shared",
    [DISTRIBUTION_PER_SENDER] = "per_sender",
};

const char *const size_distribution_names[SIZES_COUNT + 1] = {
    [SIZES_FIXED] = "fixed",
    [SIZES_UNIFORM] = "uniform",
    [SIZES_LOGNORMAL] = "lognormal",
};

int framing_check(const struct origin *last, struct mark end, enum framing framing,
                  struct error *err)
{
    /* A broker without a log that was restarted knows of no input. */
    if (end.position == 0 || last->message_bytes == 0 || last->framing == framing)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "it was sent with sender.framing = %s, and this sender has %s; use the same, "
                     "or choose another pipeline.stream",
                     framing_names[last->framing], framing_names[framing]);
}
