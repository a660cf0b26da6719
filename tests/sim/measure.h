/* This file measures a simulated pipeline as weir run measures a real one. */
#pragma once

#include "sim/sim.h"
#include "weir/run/period.h"

/* Starts a cluster's brokers and one stream. Once that is placed, each write takes so long. */
void sim_start_replicated(struct sim *sim, uint64_t primary_write_ns, uint64_t follower_write_ns);

/* Runs every stream to its end. Each has one receiver. */
struct period sim_measure(struct sim *sim);
