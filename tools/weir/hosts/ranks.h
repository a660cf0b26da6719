/* Makes hosts of the ranks of a launcher's job. The first listens, and the others call it. */
#pragma once

#include "weir/hosts/hosts.h"
#include "weir/hosts/launcher.h"

struct rank_setup {
    struct launch launch;
    const char *location; /* as rendezvous_open() takes it */
    const char *interfaces;
    uint64_t timeout_ns;
    struct key key; /* not set, for one that is made for the job */
};

/* For the first rank, whose own agent is the only host so far. */
int ranks_gather(struct hosts *hosts, struct rank_setup *setup, struct error *err);
/* For the others. Returns once the first is done. */
int ranks_serve(struct rank_setup *setup, struct error *err);
