#include "stats/counters.h"

#include <string.h>

#define X(name, kind, roles, help) { #name, COUNTER_##kind, roles, help },
const struct counter_def counter_defs[COUNTER_COUNT] = { COUNTERS(X) };
#undef X

#define X(name, roles, help) { #name, COUNTER_TOTAL, roles, help },
const struct counter_def histogram_defs[HISTOGRAM_COUNT] = { HISTOGRAMS(X) };
#undef X

#define X(name, help) #name,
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
    [STALL_DESCRIPTORS] = { "descriptors",
                            "waiting for the broker to have a file descriptor free" },
    [STALL_REPLICAS] = { "replicas", "waiting for enough replicas to be in sync" },
    [STALL_ETCD] = { "etcd", "waiting for etcd" },
    [STALL_NO_PRIMARY] = { "no_primary", "waiting for a replica that has all of the stream" },
};

bool counter_applies(const struct counter_def *def, enum role role)
{
    return role < ROLE_COUNT && strchr(def->roles, "SBR"[role]) != NULL;
}

void counter_name_states(struct counters *counters, const struct state_def *states, size_t count)
{
    ASSERT(count <= STATS_STATES_MAX);
    for (size_t i = 0; i < count; i++)
        text_format(counters->state_names[i], STATS_LABEL_BYTES, "%s", states[i].name);
}

uint64_t counter_combine(enum counter counter, uint64_t one, uint64_t other)
{
    if (counter == COUNTER_started_at_ns && one != 0 && other != 0)
        return min_u64(one, other);
    return counter == COUNTER_finished_at_ns ? max_u64(one, other) : one + other;
}
