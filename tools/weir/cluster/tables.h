/* Prints a cluster's status, and a stream's replicas, for people. */
#pragma once

#include "base/json.h"

void tables_print_status(const json_t *status);
/* It prints nothing for a stream that is in no cluster. */
void tables_print_replicas(const json_t *stream);
