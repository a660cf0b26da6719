/* What people are told of a run, as the tables that its text and its page both show. */
#pragma once

#include "weir/report/table.h"

/* Facts. */
void summary_add_hosts(json_t *table, const json_t *hosts);
void summary_add_requirements(json_t *table, const json_t *result);
/* The date, command and build of any command's result. */
json_t *summary_provenance(const json_t *result);
json_t *summary_parameters(const json_t *result);
json_t *summary_totals(const json_t *result);

/* Columns, of which two are text. */
json_t *summary_hosts(const json_t *result);
/* Columns, of which one is text. */
json_t *summary_latencies(const json_t *result);
/* Adds the share of each stage that is listed to `shares`, which may be NULL. */
json_t *summary_stages(const json_t *result, json_t *shares);
