/*
 * An errand has every core of a daemon do one thing on its own thread. It must not start once the
 * cores have been told to stop, and is then ahead of that in their mail.
 */
#pragma once

#include "daemon/daemon.h"

struct errand {
    void (*run)(struct errand *errand, struct daemon_core *core);
    /* On the first core, after all have run; perhaps only when that is destroyed. May be NULL. */
    void (*done)(struct errand *errand);

    bool is_running;
    struct daemon_core *cores;
    struct errand_part {
        struct job job;
        struct errand *errand;
    } parts[CORES_MAX];
    _Atomic unsigned left_count;
    struct job ending;
};

/* From the first core, which runs its own part at once, when the others have been asked. */
void errand_start(struct errand *errand, struct daemon_core *cores);
