/* The states of a batch in the broker, and what the settings make of them. */
#pragma once

#include "conf/conf.h"

/* The first seven are in the order that a batch goes through them. */
enum batch_state {
    BATCH_FREE,
    BATCH_ARRIVING, /* its table is on its way */
    BATCH_OFFERED,  /* its payload is still the sender's alone */
    BATCH_RECEIVED,
    BATCH_WRITTEN,
    BATCH_DURABLE,
    BATCH_RETIRED, /* the sender has its credit back; receivers may still hold the buffer */
    BATCH_DROPPED, /* the stream broke before it was safe */
};

/* Where a receiver pulls a batch's payload from. */
enum batch_source {
    SOURCE_LOG,
    SOURCE_BUFFER,
    SOURCE_SENDER,
};

struct strategy {
    enum batch_state forward_at; /* receivers may have the batch */
    enum batch_source source;
    enum batch_state release_at; /* the sender gets its ack, and may drop its copy */
};

static inline struct strategy strategy_of(const struct broker_conf *conf)
{
    static const struct strategy strategies[FORWARD_STRATEGY_COUNT] = {
        [FORWARD_RELOAD_FROM_FILE] = { .forward_at = BATCH_DURABLE, .source = SOURCE_LOG },
        [FORWARD_REUSE_AFTER_PERSIST] = { .forward_at = BATCH_DURABLE, .source = SOURCE_BUFFER },
        [FORWARD_IMMEDIATE] = { .forward_at = BATCH_RECEIVED, .source = SOURCE_BUFFER },
        [FORWARD_PASSTHROUGH] = { .forward_at = BATCH_OFFERED, .source = SOURCE_SENDER },
    };
    static const enum batch_state ack_timings[ACK_TIMING_COUNT] = {
        [ACK_ON_RECEIVE] = BATCH_RECEIVED,
        [ACK_ON_PERSIST] = BATCH_DURABLE,
    };
    struct strategy strategy = strategies[conf->forward_strategy];
    /* Receivers that pull from the sender need its copy until the batch retires. */
    strategy.release_at =
        strategy.source == SOURCE_SENDER ? BATCH_RETIRED : ack_timings[conf->ack_timing];
    return strategy;
}
