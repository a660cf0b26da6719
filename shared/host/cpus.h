/* Sets of CPUs: those that the process may use, those that a user lists, and a thread's own. */
#pragma once

#include <sched.h>

#include "base/error.h"

#define CORES_MAX 256

/* The set that the process started with. */
const cpu_set_t *cpus_allowed(void);

/* "2,8-11", all of which must be allowed. "auto" gives an empty set. */
int cpus_parse(cpu_set_t *cpus, const char *text, struct error *err);
/* The other way. Returns `out`. */
char *cpus_format(char *out, size_t size, const cpu_set_t *cpus);

/* Binds the calling thread. */
void cpus_bind(const cpu_set_t *cpus);

static inline bool cpus_overlap(const cpu_set_t *a, const cpu_set_t *b)
{
    cpu_set_t both;
    CPU_AND(&both, a, b);
    return CPU_COUNT(&both) > 0;
}
