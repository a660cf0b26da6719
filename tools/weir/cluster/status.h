/* Finds out how a cluster's brokers and streams stand. */
#pragma once

#include "weir/cluster/register.h"

/* Asks each broker once, and about a stream only where etcd's record does not say all. */
json_t *status_gather(const struct conf *conf, const struct census *census);
