/* A file that a result is written to. */
#pragma once

#include "weir/run/plan.h"

struct destination {
    const char *path; /* NULL if it is not wanted; "-" is standard output */
    void (*print)(const json_t *result, FILE *out);
    FILE *file;
};

bool is_standard_output(const char *path);

/* Before the run, so that a bad path costs no time. None is emptied unless all are free. */
int destinations_open(struct destination *destinations, size_t count, const struct run_plan *plan,
                      struct error *err);
/* Closes it too. */
int destination_write(struct destination *destination, const json_t *result, struct error *err);
