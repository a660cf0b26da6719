/* This file measures a simulated pipeline as weir run measures a real one. */
#pragma once

#include "sim/sim.h"
#include "weir/run/period.h"

/* Runs every stream to its end. Each has one receiver. */
struct period sim_measure(struct sim *sim);
