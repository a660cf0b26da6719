/*
 * The list of what a receiver has put in its tree, by which it proves that the tree still holds all
 * of that. It is a file in the staging folder, so it outlasts a restart. All of this blocks.
 */
#pragma once

#include "payload/dataset/staging_folder.h"

/* Adds items that are in place for good, and syncs the list. */
int placed_add(const struct staging_folder *staging, struct list *items, struct error *err);
/* Gives -ESTALE if one is gone or has changed. Drops a last record that a crash has torn. */
int placed_check(const struct staging_folder *staging, struct error *err);
