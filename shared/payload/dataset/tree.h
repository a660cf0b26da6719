/*
 * The folder that a dataset is rebuilt in. Files arrive by renaming, if need be after a copy, and
 * no link in it is ever followed. Several receivers may share one. All of this blocks.
 */
#pragma once

#include "base/path.h"
#include "payload/dataset/stamp.h"

#define NO_GROUP ((gid_t)-1)

struct tree {
    char path[PATH_MAX];
    int fd;
    dev_t device;
    gid_t own_group;
    gid_t top_group; /* that the top folder hands on, or NO_GROUP */
    bool overwrites;
    struct stamper stamper;
    char spare_name[32]; /* this receiver's, for an entry that is made beside its place */
    bool can_sync_all;   /* with one call for its file system */
    bool syncs_all;      /* for the items at hand; otherwise each folder is synced as it is left */
    char parent_path[PATH_MAX]; /* of the last item, which the next is likely to share */
    int parent_fd;
    gid_t parent_group;
    bool is_parent_elsewhere; /* on another file system */
};

/* Touches nothing. */
void tree_init(struct tree *tree, const char *path, const struct conf *conf);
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
int tree_put_file(struct tree *tree, struct item *item, int from, const char *name,
                  struct error *err);
/* For an item whose original this stream has put in the tree. */
int tree_put_hard_link(struct tree *tree, struct item *item, struct error *err);
/* Whether a file of the item's size and time is at its path. It may be called from any thread. */
bool tree_has_file(const struct tree *tree, const struct item *item);
