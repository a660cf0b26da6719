/* What makes a stream incomplete: gaps in it, and an abort at its end. */
#pragma once

#include "base/batch.h"

#define GAPS_MAX 128

/* A place where bytes were lost that cannot be sent again. It lies before a position's message. */
struct gap {
    uint64_t position;
    uint64_t offset;
    uint64_t last_position; /* above `position` where one entry stands for several gaps */
};

/* In order. Once it is full the oldest entries are merged, so no gap is ever forgotten. */
struct gap_list {
    uint64_t count;
    struct gap items[GAPS_MAX];
};

enum aborter {
    ABORTED_BY_NOBODY,
    ABORTED_BY_SENDER, /* so a sender that continues exactly reopens the stream */
    ABORTED_BY_OPERATOR,
    ABORTER_COUNT,
};

struct abort_reason {
    uint8_t by;
    char text[255];
};

_Static_assert(sizeof(struct gap) == 24 && sizeof(struct abort_reason) == 256,
               "changing these changes the wire and disk formats");

/* Returns false if the list has a gap there already, or a later one. */
bool gap_list_add(struct gap_list *list, struct mark mark);
/* The first entry that reaches a position or lies after it, or NULL. */
const struct gap *gap_list_find(const struct gap_list *list, uint64_t position);

/* The first position whose gap counts for a reader that starts here, and not at a cursor. */
uint64_t gap_list_counts_from(const struct gap_list *list, uint64_t start);

/* "a gap at position 4 (byte 4096)" */
struct position_text format_gap(const struct gap *gap);

/* The text is cut to fit, and made one printable line. */
struct abort_reason abort_reason_make(enum aborter by, const char *text);

/* For one from a peer or a disk. */
static inline bool abort_reason_is_valid(const struct abort_reason *reason)
{
    return reason->by < ABORTER_COUNT && reason->text[sizeof(reason->text) - 1] == '\0';
}

/* "its sender" or "an operator" */
const char *abort_reason_author(const struct abort_reason *reason);
