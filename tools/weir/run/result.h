/* The result of a run, as the JSON that every report renders. `daemons` is an agent's poll. */
#pragma once

#include "weir/run/plan.h"
#include "weir/run/timeline.h"

#define RESULT_SCHEMA 1

/* What a run has heard from its agent. */
struct record {
    json_t *host;
    json_t *file_system; /* the log's */
    json_t *warm;        /* the poll that ended the warm-up */
    json_t *daemons;     /* the latest poll */
    struct timeline timeline;
};

void record_destroy(struct record *record);

uint64_t daemon_counter(const json_t *daemons, const char *program, const char *name);
/* NULL if the daemon has not stated it. */
const char *daemon_fact(const json_t *daemons, const char *program, const char *name);

/* Checks that what was sent, logged and received agrees. */
int result_check_totals(const struct conf *conf, const json_t *daemons, struct error *err);

json_t *result_of_run(const struct run_plan *plan, const struct conf *conf,
                      const struct record *record);
/* A run that failed has no figures, so that none is taken for a measurement. */
json_t *result_of_failure(const struct conf *conf, struct error *why);
