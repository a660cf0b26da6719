#include "sim/stories.h"

const char *const strategy_settings[STRATEGY_COUNT] = {
    "broker.forward_strategy=reload_from_file",
    "broker.forward_strategy=reuse_after_persist",
    "broker.forward_strategy=forward_immediate",
    "broker.forward_strategy=passthrough",
    "broker.forward_strategy=passthrough broker.passthrough_persist=false",
};

uint64_t sim_pick(struct sim *sim, const uint64_t *values, size_t count)
{
    return values[sim_random(sim, count)];
}

void add_random_hop(struct sim *sim, char *out, size_t size, const char *hop,
                    uint64_t message_bytes, bool may_be_inline)
{
    uint64_t mode = may_be_inline ? sim_random(sim, MODE_AUTO + 1) : 1 + sim_random(sim, MODE_AUTO);
    uint64_t per_batch = message_bytes < 100 ? PICK(sim, 1, 7, 1024, 5000) : PICK(sim, 1, 2, 5);
    uint64_t window = PICK(sim, 1, 2, 8, 64);
    uint64_t channels = PICK(sim, 1, sim->rail_count, 2 * sim->rail_count + 1);
    text_append(out, size,
                " %s.message_size=%" PRIu64 " %s.messages_per_batch=%" PRIu64
                " %s.max_concurrent_batches=%" PRIu64 " %s.transfer_mode=%s %s.channels=%" PRIu64,
                hop, message_bytes, hop, per_batch, hop, window, hop, transfer_mode_names[mode],
                hop, channels);
}

void run_seeds(uint64_t count, void (*story)(uint64_t seed))
{
    const char *range = getenv("WEIR_SEEDS");
    char *rest = NULL;
    uint64_t first = range != NULL ? strtoull(range, &rest, 10) : 0;
    uint64_t last = range == NULL ? count - 1 : *rest == '-' ? strtoull(rest + 1, NULL, 10) : first;
    for (uint64_t seed = first; seed <= last; seed++)
        story(seed);
}
