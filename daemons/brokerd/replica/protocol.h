/*
 * These are the frames between a stream's primary and a follower. The primary dials, with the
 * follower's identity as its hello's ticket.
 *
 *   primary    follower
 *   RECORD  >            its claim; one that knows better answers with its RECORD, and refuses
 *           <  REPORT    what it has; it now hears no earlier primary
 *   STATE   >            the superblock, in pieces
 *           <  MATCHED   a struct mark, up to which its log is a prefix of the primary's
 *   FLOW    >            a struct shape; offers and acks follow, as on any hop
 *           <  SAVED     8 bytes, a state's version: it has all that the state speaks of
 *   STATE   >            the next, once the last is saved
 */
#pragma once

#include "hop/frames.h"
#include "store/superblock.h"

struct report {
    uint64_t epoch; /* that its log has reached */
    struct mark end;
    uint64_t state_version;
    struct span damage;
    uint8_t has_log;
    uint8_t is_partial;
    uint8_t is_unconfirmed;
    uint8_t is_mending; /* so it needs the link; the report is sent again when this changes */
    uint8_t is_unable;  /* its log has failed: all else is zero, and a refusal follows */
    uint8_t reserved[3];
};

/* The bytes that follow are those at `offset` of a superblock's extension, and then of the rest. */
struct state_piece {
    struct mark end; /* of all that the primary has appended */
    uint32_t offset;
    uint32_t total_bytes;
    uint8_t starts_anew; /* the follower's log has turned out to be no prefix of the primary's */
    uint8_t reserved[7];
};

_Static_assert(sizeof(struct report) == 64 && sizeof(struct state_piece) == 40,
               "changing these changes the wire protocol");

/* Where that byte of a state lies, and how many of the `*bytes` wanted lie with it. */
static inline uint8_t *state_bytes_at(struct superblock *superblock, size_t offset, size_t *bytes)
{
    const size_t extension_bytes = sizeof(superblock->extension);
    if (offset >= extension_bytes)
        return (uint8_t *)superblock + (offset - extension_bytes);
    *bytes = min_u64(*bytes, extension_bytes - offset);
    return (uint8_t *)&superblock->extension + offset;
}

static inline uint32_t state_total_bytes(const struct superblock *superblock)
{
    return (uint32_t)(sizeof(superblock->extension) + superblock_bytes(superblock));
}
