/* The collectives of the fabric's provider, among the ranks of a communicator. */
#pragma once

#include "transport/group.h"
#include "weir/comm/comm.h"

/*
 * Every rank calls it, once. Gives NULL on a transport with no provider, or after a failure. The
 * group has only what every rank's provider has, and lasts as long as the communicator.
 */
const struct group *provided_join(struct comm *comm);

/* How many of the provider's calls it takes, each with as much as the provider allows. */
uint64_t provided_call_count(const struct comm *comm, const struct collective_call *call);
/* One of those calls that takes longer than the timeout breaks the communicator. */
int provided_perform(struct comm *comm, const struct collective_call *call);
