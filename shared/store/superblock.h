/*
 * All that a stream's folder holds beside its records: its identity, how far it reaches, its newest
 * input and its receivers' cursors. The file has two copies, SUPERBLOCK_BYTES apart, that are
 * rewritten in place one after the other. So a power cut leaves one whole, and a full disk is no
 * obstacle. Each copy has an extension, after both, that counts while a feature is required.
 */
#pragma once

#include "base/gap.h"
#include "base/name.h"
#include "base/resume.h"
#include "base/stream_limits.h"
#include "store/replica.h"

/* A superblock has the second while it requires a feature, so that a reader of the first stops. */
#define LOG_FORMAT_PLAIN 1
#define LOG_FORMAT_FEATURES 2
#define SUPERBLOCK_MAGIC 0x474f4c2d52494557 /* "WEIR-LOG" */
#define SUPERBLOCK_BYTES (32 * KIB)
#define CURSORS_MAX 254

/* What a reader may ignore, and keeps as it finds it. */
enum log_optional_feature {
    LOG_FEATURE_MODE = 1 << 0,
    LOG_FEATURE_CLOCK = 1 << 1,
    LOG_FEATURE_TIMES = 1 << 2,   /* records may have stamps */
    LOG_FEATURE_SETTLED = 1 << 3, /* only ever in the second copy; see superblock_mark_settled() */
};

/* What a reader must know. */
enum log_required_feature {
    LOG_FEATURE_GAPS = 1 << 0,
    LOG_FEATURE_ABORT = 1 << 1,
    LOG_FEATURE_ENVELOPES = 1 << 2, /* once set, it stays */
    LOG_FEATURE_GROUPS = 1 << 3,    /* groups' cursors, and asides; it stays too */
    LOG_FEATURE_LIMITS = 1 << 4,
    LOG_FEATURE_REPLICA = 1 << 5, /* it belongs to a cluster */
    LOG_REQUIRED_KNOWN = LOG_FEATURE_GAPS | LOG_FEATURE_ABORT | LOG_FEATURE_ENVELOPES |
                         LOG_FEATURE_GROUPS | LOG_FEATURE_LIMITS | LOG_FEATURE_REPLICA,
};

struct cursor {
    char name[NAME_BYTES];     /*   0 */
    struct mark mark;          /*  64: the receiver has confirmed all before it */
    struct bookmark bookmark;  /*  88 */
    uint64_t gaps_from : 63;   /* 120: the first position whose gap its output has */
    uint64_t has_finished : 1; /* the top bit: the receiver has confirmed the stream's end too */
};

#define CURSOR_GAPS_FROM_MAX INT64_MAX

/* A group's cursor is its floor. Its mark has no digest, and its bookmark has only this. */
#define GROUP_FILE_POSITION UINT64_MAX

static inline bool cursor_is_of_group(const struct cursor *cursor)
{
    return cursor->bookmark.file_position == GROUP_FILE_POSITION;
}

struct superblock_extension {
    struct abort_reason abort;    /*   0 */
    struct gap_list gaps;         /* 256 */
    struct stream_limits limits;  /* 3336 */
    struct replica_state replica; /* 3360 */
    uint8_t reserved[200];        /* 3896 */
};

/* The host's clocks at the last save, as in struct disk_clock. */
struct clock_note {
    uint64_t boot;      /*  0 */
    uint64_t booted_ns; /*  8 */
    uint64_t uptime_ns; /* 16: or 0 if the note is not being kept fresh */
    uint64_t gain_ns;   /* 24: by which the segments' times may make them look too old */
};

/* The magic and the version never move. */
struct superblock {
    uint64_t magic;        /*   0 */
    uint32_t version;      /*   8 */
    uint32_t checksum;     /*  12: of all that follows, up to the last cursor, and any extension */
    struct id id;          /*  16 */
    uint64_t salt;         /*  32: known to no peer */
    struct shape shape;    /*  40: no record is larger */
    struct mark durable;   /*  64: at least this much was, so that the loss of the tail shows */
    uint32_t has_ended;    /*  88: `durable` then holds the stream's totals */
    uint32_t cursor_count; /*  92 */
    struct mark first;     /*  96: retention has deleted all before it */
    uint64_t first_sequence; /* 120: the segment that starts there */
    struct origin origin;    /* 128 */
    struct span damage;      /* 160: the latest that is known, which may since have been repaired */
    uint32_t optional_features; /* 176 */
    uint32_t required_features; /* 180 */
    uint16_t mode;              /* 184: with LOG_FEATURE_MODE, as in struct content */
    struct tag_rest tag_rest;   /* 186: of the origin's */
    uint8_t padding[3];         /* 189 */
    struct clock_note clock;    /* 192: with LOG_FEATURE_CLOCK */
    uint64_t expired_ns;        /* 224: the latest time in what retention has deleted */
    uint64_t expired_position;  /* 232: that is the time of the message before this one */
    uint64_t last_record;       /* 240: with LOG_FEATURE_SETTLED, its offset in its segment, or 0 */
    uint8_t reserved[8];        /* 248 */
    struct cursor cursors[CURSORS_MAX];
    struct superblock_extension extension; /* zeros while no feature is required */
};

_Static_assert(sizeof(struct cursor) == 128 &&
                   offsetof(struct superblock, extension) == SUPERBLOCK_BYTES &&
                   sizeof(struct superblock_extension) == BLOCK_BYTES,
               "changing these changes the disk format");

static inline size_t superblock_bytes(const struct superblock *superblock)
{
    return offsetof(struct superblock, cursors) + superblock->cursor_count * sizeof(struct cursor);
}

static inline uint64_t superblock_extension_at(unsigned copy)
{
    return 2 * SUPERBLOCK_BYTES + copy * sizeof(struct superblock_extension);
}

/* Passes over the room for cursors that is not used. */
void superblock_copy(struct superblock *to, const struct superblock *from);
/* Sets the magic, the version, the required features and the checksum. */
void superblock_seal(struct superblock *superblock);
/* For a copy from a disk. Gives -EPROTO for an unknown version or feature, and -EBADMSG for damage.
 */
int superblock_check(const struct superblock *superblock);

/*
 * A log is settled once it is closed and all of it is durable, this superblock too. Only then is
 * the second copy written again with this mark, so whoever finds the mark has nothing to sync. The
 * next save takes it away. Both calls seal the superblock.
 */
void superblock_mark_settled(struct superblock *superblock, uint64_t last_record);
void superblock_unmark(struct superblock *superblock);

static inline bool superblock_is_of_replica(const struct superblock *superblock)
{
    return superblock->extension.replica.record.version != 0;
}

/* Takes back the stream's end, and with it all that only an end can bring about. */
void superblock_reopen(struct superblock *superblock);
/* Makes it say nothing of what lies beyond `end`, which is then the durable mark. */
void superblock_cut_back(struct superblock *superblock, struct mark end);

struct content superblock_content(const struct superblock *superblock);

const struct cursor *superblock_find_cursor(const struct superblock *superblock, const char *name);
/* Adds or replaces one. There must be room. */
void superblock_put_cursor(struct superblock *superblock, const struct cursor *cursor);
void superblock_drop_cursor(struct superblock *superblock, const char *name);
