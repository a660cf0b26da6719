/*
 * A file that several receivers write, a range each. It grows as "data" in a partial folder that
 * they all know by the file's name, size and time. Each leaves a mark there once its range is
 * synced, and whoever finds all the marks puts the file in place.
 */
#pragma once

#include "payload/dataset/tree.h"

/* Returns a descriptor of the file or -errno. Without `creates`, -ENOENT means that it is gone. */
int range_open(const struct tree *tree, const struct item *item, bool creates);
/* For a range that is synced. Returns 1 if that has completed the file. */
int range_finish(struct tree *tree, const struct item *item, struct error *err);
