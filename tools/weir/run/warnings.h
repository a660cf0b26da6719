/* The ways in which a run's figures may not mean what they seem to. */
#pragma once

#include "weir/run/period.h"

/* Sentences. `result` has the roles' parts already. */
json_t *warnings_about(const json_t *result, const struct period *period);
