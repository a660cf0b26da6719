/* Gives each core a team of sum threads, on the other listed CPUs of its NUMA node. */
#pragma once

#include "daemon/daemon.h"
#include "reactor/sum_threads.h"

struct teams {
    struct sum_thread *threads[CPU_SETSIZE]; /* by CPU */
    struct sum_team teams[CORES_MAX];
};

/* For cores that are made and do not run yet. With no CPU listed it does nothing. */
void teams_start(struct teams *teams, struct daemon_core *cores, const cpu_set_t *listed);
/* Once no core runs. */
void teams_stop(struct teams *teams);
