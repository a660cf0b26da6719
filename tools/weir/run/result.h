/* The result of a run, as the JSON that every report renders. */
#pragma once

#include "weir/run/plan.h"
#include "weir/run/record.h"

#define RESULT_SCHEMA 1

/* Every key with its value, in groups. */
json_t *result_config(const struct conf *conf);

/* What every result starts with. */
json_t *result_head(const struct conf *conf, bool ok);
json_t *result_of_run(const struct run_plan *plan, const struct conf *conf,
                      const struct record *record);
/* A run that failed has no figures, so that none is taken for a measurement. */
json_t *result_of_failure(const struct conf *conf, struct error *why);
/* The same result with the figures of one of its hosts in place of the totals. */
json_t *result_of_host(const json_t *result, const json_t *host);
