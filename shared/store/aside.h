/*
 * An aside is a file in a stream's folder that holds one message apart from the log, so that
 * retention does not take it: a broadcast, or a message that a group has parked. A group's state is
 * kept in the same form. Each is written under another name first, so a power cut leaves it whole
 * or as it was. All that touches the disk here blocks.
 *
 *   broadcast.POSITION    parked.POSITION.GROUP    retried.POSITION.GROUP    group.GROUP
 */
#pragma once

#include "store/folder.h"

#define ASIDE_MAGIC 0x44534157 /* "WASD" */
#define ASIDE_GROUP_BYTES_MAX (132 * KIB)

enum aside_kind {
    ASIDE_BROADCAST,
    ASIDE_PARKED,
    ASIDE_RETRIED, /* parked, and to be given out again */
    ASIDE_GROUP,
    ASIDE_KIND_COUNT,
};

/* What names one. */
struct aside {
    uint64_t position; /* 0 for a group's state */
    enum aside_kind kind;
    char group[NAME_BYTES]; /* empty for a broadcast */
};

/* The file's first block. The message follows, padded to a block. */
struct aside_header {
    uint32_t magic;         /*  0 */
    uint32_t checksum;      /*  4: of the rest of the header */
    struct id stream;       /*  8 */
    uint64_t position;      /* 24 */
    uint64_t time_ns;       /* 32 */
    struct message message; /* 40 */
    uint32_t has_envelope;  /* 48 */
    uint32_t reserved[3];   /* 52 */
};

_Static_assert(sizeof(struct aside_header) == 64, "changing this changes the disk format");

struct aside aside_make(enum aside_kind kind, uint64_t position, const char *group);
/* Whether a file is an aside, or the draft of one. */
bool aside_owns_name(const char *name);

/* The batch has one message. */
int aside_write(const struct folder *folder, struct id stream, const struct aside *aside,
                const struct batch *batch, struct error *err);
/*
 * Fills a batch whose table has room for one message, and whose one extent is memory of whole
 * blocks. Gives -EBADMSG unless the file is sound and fits there.
 */
int aside_read(const struct folder *folder, struct id stream, const struct aside *aside,
               struct batch *batch, struct error *err);
/* Both are durable when they return. It is no error to remove one that is not there. */
int aside_rename(const struct folder *folder, const struct aside *aside, enum aside_kind kind,
                 struct error *err);
int aside_remove(const struct folder *folder, const struct aside *aside, struct error *err);

/*
 * Removes all drafts, the asides of messages from position `end` on, whose records were cut off,
 * and unless it `keeps_groups`, all groups' files. Gives the messages that are left, in no order.
 * The caller frees them, on an error too.
 */
int asides_recover(const struct folder *folder, uint64_t end, bool keeps_groups,
                   struct aside **asides, size_t *count, struct error *err);
/* The caller syncs the folder. */
int asides_remove_all(const struct folder *folder, struct error *err);
