/*
 * The files of a dataset that have several names. One sender takes all the names of such a file, so
 * that it can send the data once, and the rest as hard links. All of this blocks.
 */
#pragma once

#include <sys/stat.h>

#include "payload/dataset/listing.h"

struct linked_file {
    dev_t device;
    ino_t inode;
    uint32_t first_hash; /* of its first name in the listing, by which it is dealt out */
    char *sent_as;       /* the name under which its data went, or NULL */
};

struct links {
    void *files;
    void *names; /* that links_survey() found */
    bool is_surveyed;
};

/* Asks after every name in the dataset, so it is left until a first such file turns up. */
int links_survey(struct links *links, const struct sender_conf *conf, int root, struct error *err);
/* The hash by which a name is dealt out to a sender. */
uint32_t links_hash(const struct links *links, const char *name);
/* Adds the file if it is new. Gives NULL when memory has run out. */
struct linked_file *links_find(struct links *links, const struct stat *status, const char *name);
void links_destroy(struct links *links);
