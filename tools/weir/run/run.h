/* A run: one function from a plan to a result. */
#pragma once

#include "weir/run/plan.h"

/*
 * The plan has its hosts. `conf` is from plan_make_conf(), and gets what the run chooses, such as
 * ports. There is always a result, whose "ok" agrees with the exit status that is returned.
 */
int run_pipeline(const struct run_plan *plan, struct conf *conf, json_t **result);
