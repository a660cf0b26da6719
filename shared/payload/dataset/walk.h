/*
 * One sender's way through a dataset: its share of the listing, and the folders around each name.
 * It never follows a link below the root. All of this blocks.
 */
#pragma once

#include <sys/stat.h>

#include "payload/dataset/links.h"

struct walk_folder {
    int fd;
    size_t length; /* of its path */
};

struct walk {
    struct listing listing;
    struct share share;
    bool is_plain; /* it takes no notice of hard links */
    struct links links;
    bool has_name; /* the listing's, which has yet to be visited */
    bool is_split;
    bool is_over;
    uint32_t digest; /* of what the senders must agree on: all names, and which files are split */
    struct walk_folder folders[PATH_MAX / 2]; /* from the root to where it is */
    size_t depth;
    /* The stop that it is at. */
    int code; /* -errno if the listing's name cannot be read; the rest is then not set */
    char path[PATH_MAX];
    struct stat status;
    char link[PATH_MAX];
    int fd;                     /* of a file or folder, or -1 */
    bool owns_fd;               /* it is none of `folders` */
    struct share range;         /* of a file */
    struct linked_file *linked; /* if it has several names */
};

/* It needs closing either way. */
int walk_open(struct walk *walk, const struct sender_conf *conf, bool is_plain, struct error *err);
void walk_close(struct walk *walk);
/* Returns 1 at the next stop, or 0 at the end. */
int walk_next(struct walk *walk, struct error *err);
