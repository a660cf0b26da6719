/*
 * The folder that a dataset is rebuilt in. Files arrive by renaming, and no link in it is ever
 * followed. Several receivers may share one. All of this blocks.
 */
#pragma once

#include "base/path.h"
#include "payload/dataset/item.h"

struct tree {
    char path[PATH_MAX];
    int fd;
    bool overwrites;
    bool can_sync_all; /* with one call for its file system */
    bool syncs_all;    /* for the items at hand; otherwise each folder is synced as it is left */
    char parent_path[PATH_MAX]; /* of the last item, which the next is likely to share */
    int parent_fd;
};

/* Touches nothing. */
void tree_init(struct tree *tree, const char *path, bool overwrites);
/* Makes the folder, with this mode, if it is missing. */
int tree_open(struct tree *tree, mode_t mode, struct error *err);
void tree_close(struct tree *tree);
/* Fails if its path no longer leads to it. It may be called from any thread. */
int tree_check_path(const struct tree *tree, struct error *err);
/* Whether it holds nothing but this name. */
bool tree_holds_only(const struct tree *tree, const char *name);
/* Makes all that has been put in it last, provided that the files' contents were synced. */
int tree_sync(struct tree *tree, struct error *err);

int tree_put_folder(struct tree *tree, const struct item *item, struct error *err);
/* Moves `name` in the folder `from` to the item's path. Gives -ENOENT if it is not there. */
int tree_put_file(struct tree *tree, const struct item *item, int from, const char *name,
                  struct error *err);
/* Whether a file of the item's size and time is at its path. It may be called from any thread. */
bool tree_has_file(const struct tree *tree, const struct item *item);

/* Gives an open file or folder the item's mode and time. Returns 0 or -errno. */
int item_stamp(const struct item *item, int fd);
