/* Reads the flags of weir stream set, and prints what a stream's status says of its retention. */
#pragma once

#include "base/json.h"
#include "hop/requests.h"

/* `field` is LIMITS_BYTES or LIMITS_AGE. The text is as for the broker's key, or "default". */
int limits_parse(struct limits_change *change, enum limits_field field, const char *text,
                 struct error *err);
void limits_print(const json_t *status);
