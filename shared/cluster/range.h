/* These act on many of a cluster's keys at once. They block, and so are for tools. */
#pragma once

#include "conf/cluster.h"

/* How many keys start with `part`, after cluster.prefix. It is empty, or ends with a slash. */
int range_count(const struct conf *conf, const char *part, uint64_t *count, struct error *err);
/* Deletes every key under cluster.prefix. */
int range_delete(const struct conf *conf, struct error *err);
