/*
 * A reload reads a daemon's sources again on a helper thread. If all is good, it replaces the keys
 * and hands the new configuration to every core; if anything is bad, nothing changes.
 */
#pragma once

#include "daemon/errand.h"
#include "daemon/sources.h"

struct reload {
    const struct daemon_def *def;
    const struct sources *sources;
    struct daemon_core *cores;

    bool is_running;
    bool is_due; /* asked for again meanwhile */
    bool is_stopped;
    struct job reading;
    struct error error;
    struct conf *fresh;
    struct conf *applied; /* by the last reload, or NULL */
    struct errand errand;
};

/* All on the first core. The caller has set the first three fields. */
void reload_start(struct reload *reload);
/* Before the cores are told to stop. */
void reload_stop(struct reload *reload);
/* After they have been destroyed. */
void reload_destroy(struct reload *reload);
