/*
 * The list of what a receiver has put in its tree, by which it proves that the tree still holds all
 * of that. It is a file in the dock, so it outlasts a restart. All of this blocks.
 */
#pragma once

#include "payload/dataset/dock.h"

/* Adds items that are in place for good, and syncs the list. */
int placed_add(const struct dock *dock, struct list *items, struct error *err);
/* Gives -ESTALE if one is gone or has changed. Drops a last record that a crash has torn. */
int placed_check(const struct dock *dock, struct error *err);
