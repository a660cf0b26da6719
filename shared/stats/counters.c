#include "stats/counters.h"

#define X(name, kind, help) { #name, COUNTER_##kind, help },
const struct counter_def counter_defs[COUNTER_COUNT] = { COUNTERS(X) };
#undef X

#define X(name, help) #name,
const char *const histogram_names[HISTOGRAM_COUNT] = { HISTOGRAMS(X) };
const char *const fact_names[FACT_COUNT] = { FACTS(X) };
#undef X

const struct stall_def stall_defs[STALL_COUNT] = {
    [STALL_NONE] = { "none", "data is moving" },
    [STALL_CONNECTING] = { "connecting", "waiting for a connection" },
    [STALL_NO_SENDER] = { "no_sender", "waiting for the stream's sender" },
    [STALL_NO_RECEIVERS] = { "no_receivers", "waiting for broker.passthrough_receivers to attach" },
    [STALL_INPUT] = { "input", "waiting for the sender's input" },
    [STALL_NETWORK] = { "network", "waiting for payload to cross the network" },
    [STALL_DISK] = { "disk", "waiting for the broker's disk" },
    [STALL_RECEIVER] = { "receiver", "held back by a slow receiver" },
    [STALL_OUTPUT] = { "output", "waiting for the output to take data" },
    [STALL_BROKER] = { "broker", "waiting for the broker" },
    [STALL_DISK_FULL] = { "disk_full", "waiting for space on the broker's disk" },
    [STALL_DISK_FAILED] = { "disk_failed", "the log has failed, and the broker needs a restart" },
    [STALL_CHECKING] = { "checking", "comparing the input with what the broker holds" },
};
