/* What every daemon's main() does: flags, configuration, the counter file, cores and signals. */
#pragma once

#include "client/gpu_site.h"
#include "daemon/role.h"
#include "host/placement.h"

struct daemon_core {
    struct role_host host;
    unsigned index; /* core 0 runs on the main thread */
    unsigned count; /* the cores lie in one array */
    const struct placement *placement;
    void *role;
};

struct daemon_def {
    enum role role;
    const char *summary;
    const char *example;
    const char *file_key;      /* that FILE or "-- COMMAND" on the command line sets, or NULL */
    const char *more_statuses; /* for the help, after 0, 1 and 2; or NULL */
    bool uses_many_cores;
    /* Checks the role's own keys. With `is_real` false it touches no device and changes nothing. */
    int (*check)(const struct conf *conf, bool is_real, struct error *err);
    /* Lists the NICs that it will use, the most important first. */
    void (*find_nics)(struct nic_list *nics);
    const struct gpu_site *gpu_site; /* that `check` fills in; may be NULL */
    /* Called for each core, the last first, before any of them runs. */
    int (*start)(struct daemon_core *core, struct error *err);
    /* Called on each core, the first first, at a signal. The role answers with on_done. */
    void (*stop)(struct daemon_core *core);
    /* May be NULL. Called on the first core at SIGUSR1, for a role that is held. */
    void (*release)(struct daemon_core *core);
    /* May be NULL, and SIGHUP then ends the process. Called on each core; `fresh` is only lent. */
    void (*reload)(struct daemon_core *core, const struct conf *fresh);
    void (*destroy)(struct daemon_core *core);
};

/* On the first core: stops them all, as a signal does. */
void daemon_stop(void);

int daemon_main(const struct daemon_def *def, int argc, char *argv[]);
