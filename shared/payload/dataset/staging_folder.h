/*
 * A receiver's partial folder in its tree. It holds the files that are on their way, each named by
 * its item's number; an empty one for each range that it has written; "state": a checkpoint,
 * its header's bytes, and a CRC32C of both; and "placed": the list of what is already in the tree.
 */
#pragma once

#include "base/name.h"
#include "payload/dataset/header.h"
#include "payload/dataset/tree.h"

#define PLACED_LIST_NAME "placed"
#define CHECKPOINT_MAGIC 0x3145455254525757 /* "WWRTREE1" */
#define ANEW_COUNT_MAX 63

/* All that came before `mark` is in place, but for the item that it lies in. */
struct checkpoint {
    uint64_t magic;
    struct mark mark;
    uint64_t header_bytes;        /* of that item's, which may not be whole yet */
    uint64_t data_bytes;          /* that have followed it */
    uint64_t is_after_end : 1;    /* of an archive */
    uint64_t lacks_entries : 1;   /* which their sender has left out */
    uint64_t anew_count : 6;      /* how often the dataset was sent anew, up to ANEW_COUNT_MAX */
    uint64_t envelope_bytes : 56; /* before the mark, which are no part of any archive */
    uint8_t header[];
};

struct staging_folder {
    const struct tree *tree;
    char name[sizeof(PARTIAL_PREFIX) + 2 * (size_t)NAME_BYTES];
    int fd;
    bool has_default_acl; /* which its files inherit */
};

struct staged_name {
    char text[24];
};

struct staged_name staged_name_of(const struct item *item);

/* Keeps a second receiver of the same names out. */
int staging_folder_open(struct staging_folder *staging, const struct tree *tree,
                        const struct conf *conf, struct error *err);
/* Removes it too, if it is empty. */
void staging_folder_close(struct staging_folder *staging);
/* Removes the files on their way, but for one item's. `kept` may be NULL. */
int staging_folder_clear(const struct staging_folder *staging, const struct item *kept,
                         bool keeps_state, struct error *err);
/* Removes the files of items that did not move into the tree, once no checkpoint needs them. */
void staging_folder_tidy(const struct staging_folder *staging, struct list *items);
/* Removes it with all that it holds, so that no power cut brings it back. */
int staging_folder_remove(struct staging_folder *staging, struct error *err);

/* Gives NULL where there is no good one. The caller frees it. */
int staging_folder_load(const struct staging_folder *staging, struct checkpoint **out,
                        struct error *err);
/* Makes the names in the staging folder last too. */
int staging_folder_save(const struct staging_folder *staging, const struct checkpoint *checkpoint,
                        struct error *err);
