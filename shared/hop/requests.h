/* These are an operator's requests, and the frames that answer them. A link carries one. */
#pragma once

#include "base/stream_limits.h"
#include "hop/frames.h"

enum request {
    /* Answered by a FRAME_NAME for each stream. Its status may follow, if that is wanted. */
    REQUEST_LIST = 1,
    REQUEST_STAT = 2, /* by FRAME_STATUS, any abort and gaps, and each receiver */
    REQUEST_END = 3,  /* by FRAME_STATUS, once the end is durable */
    REQUEST_DELETE = 4,
    REQUEST_FORGET = 5, /* the cursor that the hello names */
    REQUEST_ABORT = 6,  /* as REQUEST_END, after a FRAME_ABORT from the operator */
    REQUEST_GAP = 7,    /* after an input that was cut short; answered by FRAME_STATUS */
    REQUEST_RETRY = 8,  /* what the hello's group has parked; answered by FRAME_RETRIED */
    /* After a FRAME_PATTERN. It stays open, and is answered by FRAME_NEWS and FRAME_LISTED. */
    REQUEST_WATCH = 10,
    /*
     * Answered by a FRAME_PATTERN for each that the broker keeps. If the hello names a receiver, a
     * FRAME_PATTERN follows it, and that one is dropped first.
     */
    REQUEST_PATTERNS = 11,
    REQUEST_SET = 12,      /* after a FRAME_LIMITS; answered by FRAME_STATUS once it is saved */
    REQUEST_PROMOTE = 13,  /* the broker that the hello names; answered by FRAME_STATUS */
    REQUEST_STANDING = 14, /* by FRAME_STANDING, and each FRAME_PEER and FRAME_UNSETTLED */
    REQUEST_REPLICAS = 15, /* by each FRAME_REPLICA, as also ends a REQUEST_STAT in a cluster */
    REQUEST_COUNT,
};

static inline bool hello_concerns_all_streams(const struct hello *hello)
{
    return hello->role == PEER_OPERATOR &&
           (hello->request == REQUEST_LIST || hello->request == REQUEST_WATCH ||
            hello->request == REQUEST_PATTERNS);
}

static inline bool hello_is_relayed(const struct hello *hello)
{
    return hello_concerns_all_streams(hello) && (hello->features & FEATURE_RELAYED) != 0;
}

/* Whether it asks how things look from that very broker, so that no other may answer. */
static inline bool hello_inspects(const struct hello *hello)
{
    return hello->role == PEER_OPERATOR &&
           (hello->request == REQUEST_STANDING || hello->request == REQUEST_REPLICAS);
}

enum limits_field {
    LIMITS_BYTES = 1 << 0,
    LIMITS_AGE = 1 << 1,
    LIMITS_HOLD = 1 << 2,
    LIMITS_ALL = LIMITS_BYTES | LIMITS_AGE | LIMITS_HOLD,
};

struct limits_change {
    struct stream_limits limits;
    uint64_t fields; /* of those, the ones to set */
};

/* Why broker.retention.total_bytes may not remove a stream. */
enum keeper {
    KEEPER_NONE,
    KEEPER_OPEN,
    KEEPER_PEER,
    KEEPER_HOLD,
    KEEPER_CURSOR,
    KEEPER_NO_CURSOR, /* under wait_for_receivers = true */
    KEEPER_FAULT,
    KEEPER_COUNT,
};

/* It may end before `first_ns`, or before `limits`. */
struct stream_status {
    struct id id;
    struct mark first; /* the oldest that is kept */
    struct mark end;   /* of what is durable; of what was passed on, where nothing is persisted */
    struct span damage;
    uint64_t segment_count;
    uint64_t stored_bytes;
    uint8_t persists;
    uint8_t has_ended;
    uint8_t has_sender;
    uint8_t stall;
    uint8_t keeper;
    uint8_t is_unreachable; /* in a list: no replica could serve it, so the rest is empty */
    uint8_t reserved[2];
    uint64_t first_ns; /* the times of the messages at `first` and before `end`, or 0 */
    uint64_t last_ns;
    char log_dir[256]; /* the folder that holds it, cut to fit; or empty */
    struct stream_limits limits;
};

struct receiver_status {
    char name[NAME_BYTES];
    struct mark confirmed;
    uint8_t is_attached;
    uint8_t has_cursor;
    uint8_t holds_retention;
    uint8_t reserved[5];
};

_Static_assert(sizeof(struct stream_status) == 400 && sizeof(struct receiver_status) == 96,
               "changing these changes the wire protocol");
