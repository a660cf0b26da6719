/* The states of a batch in the broker, and each strategy as a row of conditions on them. */
#pragma once

#include "conf/choices.h"

/* The first six are in the order that a batch goes through them. */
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

enum batch_source {
    SOURCE_LOG,
    SOURCE_BUFFER,
    SOURCE_SENDER,
};

struct strategy {
    enum batch_state forward_at;
    enum batch_source source;
};

static inline struct strategy strategy_of(enum forward_strategy choice)
{
    static const struct strategy strategies[FORWARD_STRATEGY_COUNT] = {
        [FORWARD_RELOAD_FROM_FILE] = { BATCH_DURABLE, SOURCE_LOG },
        [FORWARD_REUSE_AFTER_PERSIST] = { BATCH_DURABLE, SOURCE_BUFFER },
        [FORWARD_IMMEDIATE] = { BATCH_RECEIVED, SOURCE_BUFFER },
        [FORWARD_PASSTHROUGH] = { BATCH_OFFERED, SOURCE_SENDER },
    };
    return strategies[choice];
}
