/* A file that a result is written to. */
#pragma once

#include "weir/run/plan.h"

#define NO_HOST SIZE_MAX

struct destination {
    char path[PATH_MAX];
    void (*print)(const json_t *result, FILE *out);
    FILE *file;
    size_t host; /* whose part of the result it gets */
};

/* "-" is standard output. */
int destination_name(struct destination *destination, const char *path, struct error *err);
/* "run.json" becomes "run.HOST.json". */
struct destination destination_for_host(const struct destination *whole, const struct hosts *hosts,
                                        size_t host);
/* The report for people: on standard output, unless one of the open `others` has taken that. */
struct destination destination_for_text(void (*print)(const json_t *result, FILE *out),
                                        const struct destination *others, size_t count);

bool is_standard_output(const char *path);

/* Before the run, so that a bad path costs no time. None is emptied unless all are free. */
int destinations_open(struct destination *destinations, size_t count, const struct run_plan *plan,
                      struct error *err);
/* Closes it too. */
int destination_write(struct destination *destination, const json_t *result, struct error *err);
