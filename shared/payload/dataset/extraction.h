/* Turns an archive's bytes into items, whose files it writes to the dock. All of this blocks. */
#pragma once

#include "payload/dataset/dock.h"

struct extraction {
    const struct tree *tree;
    const struct dock *dock;
    const char *only_name; /* what the one file is to be called; NULL for a tree */
    struct list finished;  /* items that the owner is to put in place */
    size_t finished_count;

    uint64_t offset; /* in the stream */
    struct header header;
    struct item *item; /* once the header is whole */
    uint64_t data_bytes;
    int fd;
    bool is_in_place; /* since before a restart, so the item's data is not needed */
    bool is_after_end;
};

/* The caller has set the first three fields. */
void extraction_init(struct extraction *extraction);
void extraction_destroy(struct extraction *extraction);

int extraction_add(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                   struct error *err);
/* Whether an archive has ended, and no other has begun. */
bool extraction_is_whole(const struct extraction *extraction);

/* The caller frees it. */
struct checkpoint *extraction_save(const struct extraction *extraction, struct mark mark);
int extraction_restore(struct extraction *extraction, const struct checkpoint *checkpoint,
                       struct error *err);
