/* This file lists what a result was measured with: its build, its hosts and its settings. */
#pragma once

#include "base/json.h"

/*
 * Adds a run's or a sweep's to `facts`, which is { NAME: { VALUE: true } }. What differs in every
 * run, such as a port, is left out.
 */
void facts_add(json_t *facts, const json_t *result);
/* The first few values of one fact, as a list for people. */
json_t *fact_describe(const json_t *values);
