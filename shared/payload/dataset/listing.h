/*
 * The names in a dataset, relative to its root and in the same order for every sender: all that is
 * in a folder, the lines of a manifest, or one file, less what is excluded. All of this blocks.
 */
#pragma once

#include <fts.h>

#include "base/path.h"
#include "conf/conf.h"
#include "payload/dataset/exclusions.h"

struct listing {
    const struct sender_conf *conf;
    char root[PATH_MAX];
    char name[PATH_MAX];
    int code; /* -errno if `name` is a folder, given a second time, that cannot be listed */
    bool is_single;
    struct exclusion *exclusions;
    bool has_excluded; /* a line of the manifest */
    uint64_t count;    /* of the names given so far */
    FTS *fts;
    FILE *manifest;
    char base[PATH_MAX];  /* of the manifest's relative paths */
    char alias[PATH_MAX]; /* the root as it was typed, where that is through a link */
    uint64_t line;
};

/* Reads the patterns that are to be excluded, and only checks them. */
int listing_check_exclusions(const struct conf *conf, struct error *err);
/* It needs closing either way. */
int listing_open(struct listing *listing, const struct sender_conf *conf, struct error *err);
void listing_close(struct listing *listing);
/* Returns 1 with the next in `name`, or 0 at the end. */
int listing_next(struct listing *listing, struct error *err);
/* Puts the manifest's line, if there is one, in front of an error. Returns the code. */
int listing_add_context(const struct listing *listing, struct error *err);
