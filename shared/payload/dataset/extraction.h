/* Turns an archive's bytes into items, whose files it writes to the staging folder. All of this
 * blocks. */
#pragma once

#include "payload/dataset/staging_folder.h"

/*
 * So many finished files stay open, for the owner to sync. Any more are synced as they finish,
 * unless the whole file system can be.
 */
#define UNSYNCED_FILES_MAX 64

struct extraction {
    struct tree *tree;
    const struct staging_folder *staging;
    const char *only_name; /* what the one file is to be called; NULL for a tree */
    struct list finished;  /* items that the owner is to put in place */
    size_t finished_count;
    mode_t allowed; /* the bits that an item may keep */
    bool has_items;

    uint64_t offset; /* in the stream, without its envelopes */
    struct header header;
    struct item *item; /* once the header is whole */
    uint64_t data_bytes;
    size_t run;         /* of the item's, if it has holes: the one that those bytes have reached */
    uint64_t run_start; /* how many of them came before that one */
    int fd;
    bool is_after_end;
    bool lacks_entries;
    unsigned anew_count;
};

/* The caller has set the first three fields. */
void extraction_init(struct extraction *extraction);
void extraction_destroy(struct extraction *extraction);
void extraction_free_items(struct list *items);

int extraction_add(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                   struct error *err);
/* Gives up the entry that it is in, since the dataset now starts anew. */
void extraction_start_anew(struct extraction *extraction);
/* Whether an archive has ended, and no other has begun. */
bool extraction_is_whole(const struct extraction *extraction);

/* The caller frees it. Gives NULL when memory has run out. */
struct checkpoint *extraction_save(const struct extraction *extraction, struct mark mark);
int extraction_restore(struct extraction *extraction, const struct checkpoint *checkpoint,
                       struct error *err);
