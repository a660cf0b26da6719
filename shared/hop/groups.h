/* These are the frames that concern a group, beside a member's offers and acks. */
#pragma once

#include "hop/frames.h"

#define NO_BROADCAST UINT64_MAX

struct join {
    uint64_t lease_timeout_ns;
    uint32_t max_attempts;
    uint32_t reserved;
    /* From the member's earlier links; NO_BROADCAST on its first. */
    uint64_t last_broadcast;
    uint64_t broadcasts_from; /* as in struct start */
};

/* A message that a member cannot finish, by the link's own marks. */
struct rejection {
    uint64_t position;
    uint64_t end_offset;
};

struct group_end {
    struct mark end; /* of the stream */
    uint64_t parked_count;
    uint64_t first_parked;
};

struct group_status {
    char name[NAME_BYTES];
    uint64_t floor_position;
    uint64_t floor_offset;
    uint32_t member_count;
    uint8_t holds_retention;
    uint8_t reserved[3];
};

_Static_assert(sizeof(struct join) == 32 && sizeof(struct rejection) == 16 &&
                   sizeof(struct group_end) == 40 && sizeof(struct group_status) == 88 &&
                   sizeof(struct leased_offer) == 72,
               "changing these changes the wire protocol");
