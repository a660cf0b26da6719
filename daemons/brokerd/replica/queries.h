/*
 * Either end of the link between a primary and a follower may ask the other for something that it
 * has stored, one thing at a time. This is how asides reach a follower, and how damage is repaired.
 *
 *   QUERY >   < ANSWER   < ANSWER_PART ...    a batch's table and then its payload, if it is found
 */
#pragma once

#include "store/aside.h"

enum query_kind {
    QUERY_BATCH,  /* the one that starts at the aside's position */
    QUERY_ASIDE,  /* a group's file, or else whatever the aside's position and group have */
    QUERY_ASIDES, /* an array of struct aside, by position: all messages that are parked or retried,
                     and the broadcasts before the aside's position */
    QUERY_KIND_COUNT,
};

struct query {
    uint32_t kind;
    uint32_t reserved;
    uint64_t since; /* for a group's file and the list: an earlier answer's version, or 0 */
    struct aside aside;
};

enum answer_kind {
    ANSWER_FOUND,
    ANSWER_UNCHANGED,
    ANSWER_ABSENT,  /* there is no such aside */
    ANSWER_LACKING, /* it is damaged here, or not kept */
    ANSWER_LATER,
    ANSWER_KIND_COUNT,
};

struct answer {
    uint32_t kind;
    uint32_t count;
    uint64_t bytes;
    struct mark mark;
    uint64_t time_ns;
    uint64_t version; /* of the asides, when the query came */
    uint64_t end; /* of the durable log; for a batch that is lacking, of all that lacks with it */
    uint8_t has_envelopes;
    uint8_t reserved[7];
};

_Static_assert(sizeof(struct query) == 96 && sizeof(struct answer) == 72,
               "changing these changes the wire protocol");

/* Whether one from a peer can be looked up, and made the name of a file. */
static inline bool aside_is_valid(const struct aside *aside)
{
    struct error ignored;
    if ((unsigned)aside->kind >= ASIDE_KIND_COUNT || aside->group[NAME_BYTES - 1] != '\0')
        return false;
    return aside->kind == ASIDE_BROADCAST ? aside->group[0] == '\0'
                                          : name_check(aside->group, &ignored) == 0;
}
