/*
 * A stream's record says which brokers of a cluster hold it. etcd has the one that counts, and each
 * replica keeps a copy beside its log. A replica is named by the identity of its log folder, so a
 * broker that returns with an empty disk is a stranger to every record.
 */
#pragma once

#include "base/util.h"

/* Two more than cluster.replicas can be, since a replacement joins before a replica leaves. */
#define REPLICAS_MAX 7
#define REPLICAS_WANTED_MAX 5

struct stream_record {
    uint64_t version;       /*  0: grows with each change; 0 if there is no record */
    uint64_t epoch;         /*  8: grows with each primary */
    uint64_t epoch_version; /* 16: the version that began this epoch */
    uint64_t first_version; /* 24: that placed the stream; earlier ones are of a deleted namesake */
    uint64_t forced_epoch;  /* 32: the last that an operator's promotion began, or 0 */
    uint64_t replicas[REPLICAS_MAX]; /* 40: the primary is the first; unused ones are 0 */
    uint8_t count;                   /* 96 */
    uint8_t in_sync;                 /* 97: a bit for each replica; the primary's is always set */
    uint8_t is_stored; /* 98: every in-sync replica has had a log; nothing is acknowledged before */
    uint8_t is_deleted; /* 99: a tombstone, which has no replicas */
    uint8_t reserved[4];
};

_Static_assert(sizeof(struct stream_record) == 104,
               "changing this changes the wire and disk formats");

/* For one from a peer, a disk or etcd. One of version 0 is valid if it is all zeros. */
bool stream_record_is_valid(const struct stream_record *record);
bool stream_record_equal(const struct stream_record *a, const struct stream_record *b);
/*
 * Whether `newer` is `older`, or can have come from it. If neither of two follows the other, etcd
 * has lost changes, as it does when it is restored from a backup.
 */
bool stream_record_follows(const struct stream_record *newer, const struct stream_record *older);

static inline bool stream_record_is_live(const struct stream_record *record)
{
    return record->count > 0;
}

/* Gives a replica's index, or -1. */
int stream_record_find(const struct stream_record *record, uint64_t replica);

static inline bool stream_record_is_in_sync(const struct stream_record *record, int index)
{
    return index >= 0 && (record->in_sync >> index & 1) != 0;
}

static inline unsigned stream_record_count_in_sync(const struct stream_record *record)
{
    return (unsigned)__builtin_popcount(record->in_sync);
}

/* A change starts with one of these three, and goes on with those after them. */
struct stream_record stream_record_next(const struct stream_record *record);
struct stream_record stream_record_next_epoch(const struct stream_record *record);
/* The same for `record` where it has to replace `other`, which does not come from it. */
struct stream_record stream_record_after_both(const struct stream_record *record,
                                              const struct stream_record *other);

/* There must be room. */
void stream_record_add(struct stream_record *record, uint64_t replica);
void stream_record_remove(struct stream_record *record, uint64_t replica);
void stream_record_set_in_sync(struct stream_record *record, uint64_t replica, bool is_in_sync);
/* It must be a replica, and is then in sync. */
void stream_record_set_primary(struct stream_record *record, uint64_t replica);
