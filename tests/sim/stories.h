/* What the random stories have in common. */
#pragma once

#include "sim/sim.h"

#define STRATEGY_COUNT 5
#define FIRST_PASSTHROUGH 3
#define NO_LOG 4

extern const char *const strategy_settings[STRATEGY_COUNT];

#define PICK(sim, ...) \
    sim_pick(sim, (const uint64_t[]){ __VA_ARGS__ }, COUNT_OF(((const uint64_t[]){ __VA_ARGS__ })))

uint64_t sim_pick(struct sim *sim, const uint64_t *values, size_t count);
/* Appends a hop's settings. */
void add_random_hop(struct sim *sim, char *out, size_t size, const char *hop,
                    uint64_t message_bytes, bool may_be_inline);
/* Runs the seeds of WEIR_SEEDS=FIRST-LAST, or that one seed, or else the first `count`. */
void run_seeds(uint64_t count, void (*story)(uint64_t seed));
