/*
 * A file that several receivers write, a range each. It grows in a partial folder that they all
 * know by its path, under a name made of its size, its time and the number of ranges. Each leaves
 * a mark there once its range is synced, and whoever finds all the marks puts the file in place.
 */
#pragma once

#include "payload/dataset/tree.h"

#define RANGE_PREFIX "split-"

struct range_name {
    char text[64];
};

/* The same for every range of one version of a file. */
struct range_name range_file_name(const struct item *item);

/* Returns a descriptor of the file or -errno. Without `creates`, -ENOENT means that it is gone. */
int range_open(const struct tree *tree, const struct item *item, bool creates);
/* Gives the open file its size, and empties a range that is new. Returns 0 or -errno. */
int range_prepare(int fd, const struct item *item, bool is_new);
/* For a range that is synced. Returns 1 if that has completed the file. */
int range_finish(struct tree *tree, struct item *item, struct error *err);
/* Whether a finished range still waits for the others, or its file is in place. */
bool range_is_kept(const struct tree *tree, const struct item *item);
/* Removes what this and earlier attempts have left of a file that is now in place. */
void range_clean_up(const struct tree *tree, const struct item *item);
