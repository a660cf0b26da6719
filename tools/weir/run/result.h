/* The result of a run, as the JSON that every report renders. `daemons` is an agent's poll. */
#pragma once

#include <jansson.h>

#include "conf/conf.h"

uint64_t daemon_counter(const json_t *daemons, const char *program, const char *name);
/* NULL if the daemon has not stated it. */
const char *daemon_fact(const json_t *daemons, const char *program, const char *name);

/* Checks that what was sent, logged and received agrees. */
int result_check_totals(const struct conf *conf, const json_t *daemons, struct error *err);

json_t *result_of_run(const struct conf *conf, const json_t *daemons, bool log_is_kept);
/* A run that failed has no figures, so that none is taken for a measurement. */
json_t *result_of_failure(const struct conf *conf, struct error *why);
