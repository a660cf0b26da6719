/* What people are told of a mix, as the tables that its text and its page both show. */
#pragma once

#include "weir/report/table.h"

/* Of a run or a sweep, failed or not. */
bool result_is_of_mix(const json_t *result);

/* Facts. */
json_t *mix_parameters(const json_t *result);
json_t *mix_totals(const json_t *result);
/* Columns, of which one is text. */
json_t *mix_operations(const json_t *result);
json_t *mix_hosts(const json_t *result);
