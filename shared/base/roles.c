#include "base/roles.h"

const struct role_def role_defs[ROLE_COUNT] = {
    [ROLE_SENDER] = { "sender", "srcd", "sender.cores" },
    [ROLE_BROKER] = { "broker", "brokerd", "broker.cores" },
    [ROLE_RECEIVER] = { "receiver", "sinkd", "receiver.cores" },
};
