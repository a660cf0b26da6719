/* The measurements of a run, or of one host's daemons in it. Both have the same fields. */
#pragma once

#include "weir/run/period.h"
#include "weir/run/record.h"

#define ALL_HOSTS SIZE_MAX

struct figures {
    const struct record *record;
    size_t host;
    struct sample *whole;
    struct period period;
};

void figures_init(struct figures *figures, const struct record *record, const struct conf *conf,
                  size_t host);
void figures_destroy(struct figures *figures);
/* `run` is the period of all hosts, which the series of each are aligned to. */
json_t *figures_to_json(const struct figures *figures, const struct period *run);
