/* The CPUs that a daemon's cores run on. */
#pragma once

#include "base/error.h"

#define CORES_MAX 256
#define CPU_ANY (-1)

struct cpu_list {
    int cpus[CORES_MAX];
    unsigned count;
};

/* "auto" gives one core that runs anywhere; "2,8-11" gives one on each CPU named. */
int cpu_list_parse(struct cpu_list *list, const char *text, struct error *err);

/* Binds the calling thread. CPU_ANY gives it back the set that the process started with. */
void cpu_bind(int cpu);
