/* Each collective on data whose result every rank can work out alone: checked, and then timed. */
#pragma once

#include "base/json.h"
#include "weir/comm/comm.h"

/*
 * Gives [{ "name", "by", "bytes", "ns" }], for a short message and for `large_bytes` among all
 * ranks. The time is the median from the first rank's start until the last has finished, alike on
 * every rank. Gives NULL once the communicator is broken, as a wrong result does.
 */
json_t *selftest_run(struct comm *comm, uint64_t large_bytes, uint64_t duration_ns);
/*
 * The same for the provider's collectives: { "name", "has": [NAME], "collectives" }, where each of
 * those has "calls" too. It also gives NULL on a transport with no provider.
 */
json_t *selftest_run_provider(struct comm *comm, uint64_t large_bytes, uint64_t duration_ns);
