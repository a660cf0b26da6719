/* Turns what a cluster's broker tells an operator into JSON. */
#pragma once

#include "base/json.h"
#include "hop/inspection.h"

/* Returns false for a frame of another kind. `*result` is -1 if memory has run out, and else 0. */
bool inspection_take_frame(json_t *answer, const struct frame *frame, int *result);

/* `lead` is the end that its lag is counted from, or NULL if that is not known. */
json_t *inspection_describe_replica(const struct replica_standing *replica,
                                    const struct mark *lead);
