/*
 * Turns a rank's clock into rank 0's, so that moments on different hosts can be compared. The
 * clocks are compared before and after what is timed, which takes out a steady drift too.
 */
#pragma once

#include "weir/comm/comm.h"

struct clock_reading {
    uint64_t own_ns;
    int64_t lead_ns; /* of rank 0's clock then, to within half of a round trip */
};

struct timebase {
    struct clock_reading before;
    struct clock_reading after;
};

/* Every rank calls it. They take turns with rank 0, and share about `duration_ns` between them. */
struct clock_reading timebase_read(struct comm *comm, uint64_t duration_ns);
uint64_t timebase_convert(const struct timebase *timebase, uint64_t own_ns);
