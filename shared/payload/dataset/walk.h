/*
 * One sender's way through a dataset: its share of the listing, and the folders around each name.
 * It never follows a link below the root. All of this blocks.
 */
#pragma once

#include <sys/stat.h>

#include "payload/dataset/listing.h"

struct walk_folder {
    int fd;
    size_t length; /* of its path */
};

struct walk {
    struct listing listing;
    struct share share;
    bool has_name; /* the listing's, which has yet to be visited */
    bool is_split;
    bool is_over;
    uint32_t digest; /* of what the senders must agree on: all names, and which files are split */
    struct walk_folder folders[PATH_MAX / 2]; /* from the root to where it is */
    size_t depth;
    /* The stop that it is at. */
    char path[PATH_MAX];
    struct stat status;
    mode_t folder_mode; /* its permission bits, as file_content_mode() gives them */
    char link[PATH_MAX];
    int fd;             /* of a file, or -1 */
    struct share range; /* of that file */
};

/* It needs closing either way. */
int walk_open(struct walk *walk, const struct sender_conf *conf, struct error *err);
void walk_close(struct walk *walk);
/* Returns 1 at the next stop, or 0 at the end. */
int walk_next(struct walk *walk, struct error *err);
/* The mode of the stop, which without its ACL lets in nobody whom that kept out. */
mode_t walk_mode(const struct walk *walk);
/* The error for a stop that cannot be read, or with -ESTALE for one that has changed. */
int walk_fail(const struct walk *walk, int code, struct error *err);
