/* A sample as tables for a terminal. */
#pragma once

#include "base/json.h"

/* Every table. */
void views_print_all(const json_t *daemons);
/* A row for each stream that is open, has moved or has a receiver behind, under a heading now and
 * then. */
void views_print_rows(const json_t *daemons);
