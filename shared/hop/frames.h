/*
 * This is the wire protocol. A connection starts with a greeting, which names its link; after that
 * each control message holds one or more frames. Structures travel as they lie in memory,
 * little-endian and without padding. A frame may be longer than its structure, so that a later
 * release can add fields at the end. What a peer must understand is a feature, and is never sent to
 * one that lacks it.
 */
#pragma once

#include <string.h>

#include "base/batch.h"
#include "base/gap.h"
#include "base/name.h"
#include "base/resume.h"
#include "transport/transport.h"

#define PROTOCOL_MAGIC 0x52494557 /* "WEIR" */
#define PROTOCOL_VERSION 1

/* The magic, the version and FRAME_REFUSE are the same in every version. */
struct greeting {
    uint32_t magic;
    uint16_t version;
    uint8_t rail;
    uint8_t channel;
    uint32_t stream_hash;
    uint32_t attempt; /* at joining this rail to the link */
    struct id link;
    uint8_t proof[16]; /* of the key, for a channel that joins; else the greeting's checksum */
};

/* The first channel of the first rail starts a link; any other joins the one with this id. */
static inline bool greeting_joins(const struct greeting *greeting)
{
    return greeting->rail > 0 || greeting->channel > 0;
}

enum frame_type {
    /* The link's own. */
    FRAME_REFUSE = 1,    /* struct refusal, then text: the link ends in an error */
    FRAME_BYE = 2,       /* empty: the link ends well */
    FRAME_HEARTBEAT = 3, /* empty, or the checksum of the rest of its control message */
    FRAME_HELLO = 4,
    FRAME_WELCOME = 5,
    FRAME_NOTICE = 6,    /* text, for the peer's diagnostics */
    FRAME_CHALLENGE = 7, /* struct id, random */
    FRAME_PROOF = 8,     /* struct proof */
    FRAME_PROBE = 9,     /* empty: answer at once */
    FRAME_ALIVE = 10,    /* empty: that answer */
    FRAME_REGION = 11,   /* on each rail's first channel, for that rail */
    FRAME_TALLY = 12,    /* a struct tally for each channel that has pulled */
    /* In place of a welcome, and ahead of a REFUSAL_REJOIN: another broker's addresses, as text. */
    FRAME_REDIRECT = 13,
    /* At once after a hello, and when they change: other brokers as those, with spaces between. */
    FRAME_BROKERS = 14,
    /* Between roles. */
    FRAME_START = 16,   /* broker to receiver, once the stream exists */
    FRAME_DIRECT = 17,  /* sender to broker: the addresses, as text, that receivers pull from */
    FRAME_ADMIT = 18,   /* broker to sender: struct id, a ticket that may pull */
    FRAME_DISMISS = 19, /* broker to sender: struct id, a ticket that no longer may */
    FRAME_RESUME = 20,  /* broker to sender: where the stream stands */
    FRAME_BEGIN = 21,   /* sender to broker: the input that goes on from there */
    FRAME_READY = 22,   /* broker to sender, empty: the outlet may start */
    FRAME_FINISH = 23,  /* broker to sender, empty: an operator wants the stream ended */
    FRAME_STALL = 24,   /* broker to either: an enum stall in 4 bytes, when it changes */
    FRAME_NAME = 25,    /* broker to operator; these three are in requests.h */
    FRAME_STATUS = 26,
    FRAME_RECEIVER = 27,
    /* A struct gap. The broker tells of one, or a sender does and gets it back once it is saved. */
    FRAME_GAP = 28,
    /* A struct abort_reason, for the END or the RESUME that follows, or an operator's request. */
    FRAME_ABORT = 29,
    /* Between an outlet and an inlet. */
    FRAME_OFFER = 32,
    FRAME_PART = 33, /* the next bytes of an offer's body: locators, table, inline payload */
    FRAME_END = 34,
    FRAME_ACK = 35,
    /* From here on, between roles again. These six are in groups.h. */
    FRAME_JOIN = 64,      /* member to broker, after the welcome */
    FRAME_REJECT = 65,    /* member to broker: struct rejection, once or more */
    FRAME_GROUP_END = 66, /* broker to member, ahead of the END */
    FRAME_GROUP = 67,     /* broker to operator */
    FRAME_PARKED = 68,  /* broker to operator: 8 bytes, a position that the last group has parked */
    FRAME_RETRIED = 69, /* broker to operator: 8 bytes, how many messages go out again */
    /* These three are in patterns.h. */
    FRAME_PATTERN = 80,
    FRAME_NEWS = 81,
    /*
     * The watcher has had news of every stream that existed. A cluster adds 8 bytes, how many of
     * them are out of reach, and sends it again when that changes.
     */
    FRAME_LISTED = 82,
    FRAME_LIMITS = 88, /* operator to broker: a struct limits_change */
    /* Broker to receiver, before its start: a struct proof, the sealed key for its direct link. */
    FRAME_DIRECT_KEY = 96,
    /* Between a primary and a follower. These are in brokerd/replica/protocol.h. */
    FRAME_RECORD = 112,
    FRAME_REPORT = 113,
    FRAME_STATE = 114,
    FRAME_MATCHED = 115,
    FRAME_SAVED = 116,
    FRAME_FLOW = 117,
    FRAME_PRESENCE = 120, /* to a PEER_BROKER: a struct broker_status */
    /* Broker to operator. These four are in inspection.h. */
    FRAME_STANDING = 124,
    FRAME_UNSETTLED = 125,
    FRAME_REPLICA = 126,
    FRAME_PEER = 127,
    /* Between a primary and a follower, either way. These are in queries.h. */
    FRAME_QUERY = 144,
    FRAME_ANSWER = 145,
    FRAME_ANSWER_PART = 146,
};

struct frame_header {
    uint32_t type;
    uint32_t bytes; /* of the body that follows */
};

enum refusal_kind {
    REFUSAL_FINAL,
    REFUSAL_CONFLICT,
    REFUSAL_AWAY,
    REFUSAL_REJOIN,
    REFUSAL_KIND_COUNT,
};

struct refusal {
    uint32_t kind;
};

enum refusal_cause {
    CAUSE_NONE,
    CAUSE_SHORTAGE,
    CAUSE_MISMATCH,
    CAUSE_GARBLED,
    CAUSE_PROTOCOL,
};

/* May follow a refusal's text and a NUL. A cause that is not known leaves the refusal's kind. */
struct refusal_detail {
    uint32_t cause;
    uint32_t reserved;
    uint64_t position; /* of the message, for CAUSE_MISMATCH */
};

enum peer_role {
    PEER_SENDER = 1,
    PEER_RECEIVER = 2,
    PEER_DIRECT = 3, /* a receiver's own link to the sender, in passthrough */
    PEER_OPERATOR = 4,
    PEER_BROKER = 5,  /* another of the cluster, which only wants to know that this one is up */
    PEER_PRIMARY = 6, /* of a stream that this broker is to follow */
};

/* What a peer understands, as bits in its hello or welcome. Unknown ones are ignored. */
enum feature {
    FEATURE_GAPS = 1 << 0,
    FEATURE_ABORT = 1 << 1,
    FEATURE_ENVELOPES = 1 << 2, /* and a sender's offers that have several locators */
    FEATURE_RANGES = 1 << 3,    /* a broker heeds a hello's `from_ns` and `until` */
    FEATURE_MAPS = 1 << 4,   /* a receiver can be passed a sender's pool, and told to forget it */
    FEATURE_GROUPS = 1 << 5, /* and broadcasts */
    /* Only if it is wanted: in a hello for transfer_mode = auto, and in the welcome to that. */
    FEATURE_SMALL_INLINE = 1 << 8,
    FEATURE_DIRECT_KEYS = 1 << 9, /* in passthrough, a receiver need not have the sender's key */
    FEATURE_REDIRECTS = 1 << 10,
    /* These two only if they are wanted. */
    FEATURE_ALL_RAILS = 1 << 11, /* the caller knows just one of the broker's addresses */
    FEATURE_RELAYED = 1 << 12,   /* another broker asks, and only about this one's own copies */
    /* Those that bear on what a peer is told of a stream. */
    FEATURES_OF_STREAMS = FEATURE_GAPS | FEATURE_ABORT | FEATURE_ENVELOPES | FEATURE_RANGES |
                          FEATURE_MAPS | FEATURE_GROUPS | FEATURE_DIRECT_KEYS,
    FEATURES_KNOWN = FEATURES_OF_STREAMS | FEATURE_REDIRECTS,
};

#define SIZE_UNKNOWN UINT64_MAX

enum until_kind {
    UNTIL_NEVER,
    UNTIL_POSITION,
    UNTIL_TIME,
    UNTIL_KIND_COUNT,
};

/* The position or the Unix time that a receiver stops before. */
struct until {
    uint64_t value;
    uint8_t kind;
    uint8_t reserved[7];
};

enum cursor_use {
    CURSOR_NONE,
    CURSOR_OWN,
    CURSOR_OF_GROUP, /* the receiver is a member, and its hello has the group's name */
};

struct hello {
    uint8_t role;
    uint8_t transfer_mode;
    uint8_t channels;
    uint8_t lag;
    uint8_t verifies;
    uint8_t has_key;
    uint8_t from;         /* a receiver's enum starting_point, unless it has a `stream_id` */
    uint8_t keeps_cursor; /* a receiver's enum cursor_use */
    uint8_t request;      /* an operator's */
    uint8_t rails;        /* which the channels are dealt out to, in turn */
    uint8_t grows;        /* a sender's shape, with its messages, so no receiver has to match it */
    union {
        uint8_t wants_times;    /* a receiver, so each of its batches has messages of one time */
        uint8_t wants_statuses; /* an operator, with the names that it lists */
    };
    uint32_t features;
    uint64_t peer_timeout_ns;
    struct shape shape;
    union {
        uint64_t input_bytes; /* a sender's, or SIZE_UNKNOWN; pools are made no larger */
        uint64_t gaps_from;   /* a receiver's with a `stream_id`: as its first start gave it */
        uint64_t from_ns; /* one's without: with FROM_POSITION, a Unix time in its place, or 0 */
    };
    union {
        struct id ticket;   /* on a receiver's link to the sender */
        struct until until; /* on its link to the broker */
    };
    struct id instance;  /* random, and the same on all of one process's links */
    struct id stream_id; /* zero until an earlier link has told it */
    /* With a `stream_id`: a sender's oldest message still in hand, or a receiver's next. */
    struct mark mark;
    char stream[NAME_BYTES];
    char name[NAME_BYTES];
};

static inline bool hello_is_of_member(const struct hello *hello)
{
    return hello->role == PEER_RECEIVER && hello->keeps_cursor == CURSOR_OF_GROUP;
}

static inline void hello_set_mode(struct hello *hello, enum transfer_mode mode)
{
    hello->transfer_mode = (uint8_t)(mode == MODE_AUTO ? MODE_RDMA_REGISTERED : mode);
    hello->features |= mode == MODE_AUTO ? FEATURE_SMALL_INLINE : 0;
}

static inline enum transfer_mode hello_mode(const struct hello *hello)
{
    bool is_auto = (hello->features & FEATURE_SMALL_INLINE) != 0 &&
                   hello->transfer_mode == MODE_RDMA_REGISTERED;
    return is_auto ? MODE_AUTO : hello->transfer_mode;
}

struct welcome {
    uint8_t forward_strategy;
    uint8_t ack_timing;
    uint8_t persists;
    uint8_t checksums; /* the sender must make them */
    uint32_t features;
    uint64_t peer_timeout_ns;
};

struct resume_point {
    struct id stream;
    struct mark end;
    struct origin origin;
    struct span damage; /* the latest that the broker knows of */
    uint32_t has_ended;
    uint8_t has_expired; /* retention has deleted some of the origin's input */
    struct tag_rest tag_rest;
};

/* How a new input follows one that was cut short. */
enum succession {
    SUCCESSION_PLAIN, /* that is a gap if the last input has messages, and this is another */
    SUCCESSION_GAP,   /* the sender knows that bytes were lost */
    SUCCESSION_EXACT, /* it knows that none were */
    SUCCESSION_COUNT,
};

/* It may end after `origin`. */
struct begin {
    struct origin origin;
    uint16_t mode; /* the input's permission bits */
    uint8_t has_mode;
    uint8_t succession;
    struct tag_rest tag_rest;
    uint8_t reserved;
};

/* Room for an address in numbers on each rail. */
#define DIRECT_TEXT_BYTES 1280

/* It may end after `direct_addresses`. */
struct start {
    struct id stream;
    struct mark mark;
    struct shape shape;
    struct id ticket;
    uint32_t is_at_cursor; /* the mark and the bookmark are those of the receiver's cursor */
    struct content content;
    union {
        struct bookmark bookmark;
        uint64_t
            broadcasts_from; /* for a member: it is owed every broadcast from this position on */
    };
    char direct_addresses[DIRECT_TEXT_BYTES]; /* empty unless the sender's memory may be offered */
    uint64_t gaps_from; /* gaps before this position are not in what the receiver asked for */
};

/* Bytes that can be pulled: a range of the exposure that a region frame has put at `index`. */
struct locator {
    uint32_t index;
    uint32_t generation;
    uint64_t offset;
    uint64_t bytes;
};

/* As batch_step(), for a payload that locators name. */
static inline struct locator locators_step(const struct locator *locators,
                                           struct batch_cursor *cursor, uint64_t limit)
{
    struct locator piece = locators[cursor->extent];
    piece.offset += cursor->offset;
    piece.bytes = min_u64(limit, piece.bytes - cursor->offset);
    cursor->offset += piece.bytes;
    if (cursor->offset == locators[cursor->extent].bytes)
        *cursor = (struct batch_cursor){ .extent = cursor->extent + 1 };
    return piece;
}

/* It may end after `from_sender`. */
struct offer_frame {
    struct mark mark;
    uint64_t bytes;
    uint64_t born_ns; /* when its first message was read or due, in Unix time; 0 if not known */
    uint32_t count;
    uint16_t locator_count; /* 0 when the payload is inline */
    uint16_t from_sender;   /* the locators name the sender's memory, not the broker's */
    uint64_t time_ns;       /* as in struct batch; a sender's is ignored */
    uint8_t has_envelopes;
    uint8_t may_map; /* the sender does not reuse this memory while anyone has it mapped */
    uint8_t is_broadcast;
    uint8_t is_leased; /* the frame is a struct leased_offer */
    uint8_t reserved[4];
};

/* The marks on a member's link count what it has been offered, and so say nothing of the stream. */
struct leased_offer {
    struct offer_frame offer;
    uint64_t position; /* of its first message, in the stream */
};

struct region_frame {
    uint32_t index;
    uint32_t generation;
    uint64_t bytes;
    struct descriptor descriptor;
};

/* What has been pulled over a channel since the last one. */
struct tally {
    uint64_t bytes;
    uint8_t rail;
    uint8_t channel;
    uint8_t reserved[6];
};

struct end_frame {
    struct mark mark;
    uint32_t keeps_open; /* only the sender's input or the receiver's range ends here */
    uint32_t reserved;
};

/* How far a member has got with what it was offered. What it has finished is `confirmed`. */
struct member_progress {
    uint64_t started;    /* it has begun on all before this position */
    uint64_t passed;     /* and has moved on from all before this one */
    uint64_t extensions; /* how often it has asked for more time */
    uint8_t is_waiting;  /* for the message at `started` */
    uint8_t is_leaving;  /* it will start no more */
    uint8_t reserved[6];
};

/* One ack stands for all before it. */
struct ack {
    uint64_t credit;       /* offers that may have been made on this link */
    uint64_t released;     /* before this position, the outlet may reuse its buffers */
    struct mark confirmed; /* before this, all is durable or delivered */
    uint32_t end_confirmed;
    union {
        uint32_t holds_cursor; /* a receiver's: its output may yet fail, or lags behind the link */
        uint32_t has_start;    /* a broker's: `confirmed` counts even at the link's start */
    };
    union {
        struct bookmark bookmark; /* a receiver's, at `confirmed` */
        struct member_progress member;
    };
};

_Static_assert(sizeof(struct greeting) == GREETING_BYTES && sizeof(struct hello) == 256 &&
                   sizeof(struct welcome) == 16 && sizeof(struct resume_point) == 96 &&
                   sizeof(struct start) == 1408 && sizeof(struct tally) == 16 &&
                   sizeof(struct locator) == 24 && sizeof(struct offer_frame) == 64 &&
                   sizeof(struct region_frame) == 32 && sizeof(struct end_frame) == 32 &&
                   sizeof(struct ack) == 80 && sizeof(struct begin) == 40,
               "changing these changes the wire protocol");

static inline uint64_t offer_body_bytes(uint32_t locator_count, const struct batch *batch)
{
    return locator_count * sizeof(struct locator) + batch->count * sizeof(struct message) +
           (locator_count == 0 ? batch->bytes : 0);
}

/* A frame that has arrived. Its body may lie at any alignment. */
struct frame {
    uint32_t type;
    uint32_t bytes;
    const uint8_t *body;
};

static inline bool frame_is_of_flow(const struct frame *frame)
{
    return frame->type >= FRAME_OFFER && frame->type <= FRAME_ACK;
}

static inline int frame_unexpected(const struct frame *frame, struct error *err)
{
    return error_set(err, -ERROR_PROTOCOL,
                     "protocol error: a frame of type %" PRIu32 " and %" PRIu32
                     " bytes is malformed or out of place",
                     frame->type, frame->bytes);
}

static inline bool frame_read(const struct frame *frame, void *out, size_t bytes)
{
    if (frame->bytes < bytes)
        return false;
    memcpy(out, frame->body, bytes);
    return true;
}

/* For a structure that has grown from `least_bytes`. The fields that the frame lacks are zero. */
static inline bool frame_read_grown(const struct frame *frame, void *out, size_t least_bytes,
                                    size_t bytes)
{
    memset(out, 0, bytes);
    return frame->bytes >= least_bytes && frame_read(frame, out, min_u64(frame->bytes, bytes));
}

static inline bool frame_read_abort(const struct frame *frame, struct abort_reason *reason)
{
    return frame->type == FRAME_ABORT && frame_read(frame, reason, sizeof(*reason)) &&
           abort_reason_is_valid(reason) && reason->by != ABORTED_BY_NOBODY;
}

/* The free part of a control message. */
struct frame_writer {
    uint8_t *at;
    uint8_t *end;
};

/* The largest body that still fits. */
static inline size_t frame_room(const struct frame_writer *writer)
{
    size_t room = (size_t)(writer->end - writer->at);
    return room - min_u64(room, sizeof(struct frame_header));
}

/* Where the next frame's body goes, for one that is built in place and then committed. */
static inline uint8_t *frame_body(const struct frame_writer *writer)
{
    return writer->at + sizeof(struct frame_header);
}

static inline void frame_commit(struct frame_writer *writer, enum frame_type type, size_t bytes)
{
    const struct frame_header header = { type, (uint32_t)bytes };
    memcpy(writer->at, &header, sizeof(header));
    writer->at += sizeof(header) + bytes;
}

/* Returns false, and writes nothing, if the frame does not fit. */
static inline bool frame_put(struct frame_writer *writer, enum frame_type type, const void *body,
                             size_t bytes)
{
    if (frame_room(writer) < max_u64(bytes, 1))
        return false;
    memcpy(frame_body(writer), body, bytes);
    frame_commit(writer, type, bytes);
    return true;
}
