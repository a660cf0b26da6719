/* The ranks of a launcher's job as a crew. The first listens, and the others call it. */
#pragma once

#include "weir/crew/crew.h"
#include "weir/crew/launcher.h"

struct meeting {
    struct launch launch;
    const char *place; /* as rendezvous_open() takes it */
    const char *interfaces;
    uint64_t timeout_ns;
    struct key key; /* not set, for one that is made for the job */
};

/* For the first rank, whose own agent is the crew's only member so far. */
int ranks_gather(struct crew *crew, struct meeting *meeting, struct error *err);
/* For the others. Returns once the first is done. */
int ranks_serve(struct meeting *meeting, struct error *err);
