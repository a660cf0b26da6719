/* A run of a weighted mix. Its hosts' agents make the load themselves, in the senders' place. */
#pragma once

#include "weir/run/internal.h"

/* Fills in how long it lasts, and refuses what a mix cannot do. It is for any run. */
int mix_finish_conf(const struct run_plan *plan, struct conf *conf, struct error *err);
/* A warning about the keys that were set in vain, or NULL. */
json_t *mix_unused_keys(const struct conf *conf);

int mix_lay_out(struct run *run);
/* Once any brokers are up: has every host prepare its objects, and waits for that. */
int mix_prepare(struct run *run);
/* From the start until every host has finished. */
int mix_watch(struct run *run);

/* Each adds to a result's head. A failure gets only the errors, if an operation has had one. */
void mix_add_figures(json_t *result, const struct run *run);
void mix_add_errors(json_t *result, const struct run *run);
