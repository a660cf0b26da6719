/*
 * The list of what a receiver has put in its tree, by which it proves that the tree still holds all
 * of that. It is a file in the staging folder, so it outlasts a restart. All of this blocks.
 */
#pragma once

#include "payload/dataset/staging_folder.h"

/* The files and links of the list, by path. It is read only once an item needs it. */
struct placed_index {
    void *root;
    bool is_loaded;
};

/*
 * Comes before the items are put in place. The list stops vouching for what they may replace, or a
 * kill would leave it wrong.
 */
int placed_prepare(struct placed_index *index, const struct staging_folder *staging,
                   struct list *items, struct error *err);
/* Comes after each of them. */
int placed_remember(struct placed_index *index, const struct item *item, struct error *err);
bool placed_has(const struct placed_index *index, const char *path);
/* Gives a hard link the kind, size and time of its original. Fails if the stream brought none. */
int placed_find_original(const struct placed_index *index, struct item *link, struct error *err);
void placed_index_destroy(struct placed_index *index);

/* Adds items that are in place for good, and syncs the list. */
int placed_add(const struct staging_folder *staging, struct list *items, struct error *err);
/* Gives -ESTALE if one is gone or has changed. Drops a last record that a crash has torn. */
int placed_check(const struct staging_folder *staging, struct error *err);
