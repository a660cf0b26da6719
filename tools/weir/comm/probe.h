/* The measurement of the link between two ranks, both of which make the call. */
#pragma once

#include "weir/comm/comm.h"

struct probe {
    uint64_t latency_ns;     /* half of the median round trip of a short message */
    double bytes_per_second; /* at which this rank pulls from the other, and checks what it gets */
};

/* Each direction's pulls take about `duration_ns`. */
int comm_probe(struct comm *comm, uint32_t rank, uint64_t duration_ns, struct probe *probe);
