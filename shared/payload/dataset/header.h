/*
 * The header of an archive's entry, gathered as its bytes arrive. libarchive pulls its input, so it
 * is shown a header only once that is whole, with the list of a file's holes, and never the data.
 */
#pragma once

#include "base/path.h"
#include "payload/dataset/item.h"

#define TAR_BLOCK_BYTES 512
#define HEADER_BYTES_MAX (2 * MIB)

struct header {
    uint8_t data[HEADER_BYTES_MAX];
    size_t bytes;
    struct archive *archive;
    bool is_shown;
    char link[PATH_MAX]; /* of the last item */
};

/* How many more bytes it needs, as far as can be told. */
uint64_t header_missing(const struct header *header);
/* Whether a whole one is a block of the zeros that end an archive. */
bool header_is_blank(const struct header *header);
/* The name of a whole one that is a note, as notes.h has it, or else NULL. */
const char *header_note(const struct header *header);
/* The text of a note, which has no terminator. */
const char *header_note_text(const struct header *header, int *length);
/* Of a whole one. The item's paths cannot lead out of a folder. The caller frees it. */
int header_parse(struct header *header, struct item **out, struct error *err);
void header_destroy(struct header *header);
