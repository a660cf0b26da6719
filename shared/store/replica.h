/* This is what a log that is one replica of a cluster's stream keeps in its superblock. */
#pragma once

#include "base/batch.h"
#include "base/stream_record.h"

#define EPOCHS_MAX 12

struct epoch_start {
    uint64_t epoch;
    struct mark mark; /* where its primary's log ended when it began */
};

/*
 * The latest epochs of the primary that the log was last matched with, oldest first. The log is a
 * prefix of that primary's. While it catches up, some of them start beyond its end.
 */
struct epoch_history {
    uint64_t count;
    struct epoch_start items[EPOCHS_MAX];
};

struct replica_state {
    struct stream_record record; /*   0: of version 0 in a log that has never been in a cluster */
    struct mark committed;       /* 104: at least this much was on every in-sync replica */
    uint64_t state_version;      /* 128: of the primary's superblock that this one was made like */
    uint8_t is_end_committed;    /* 136 */
    uint8_t is_partial;          /* 137: it may lack what was acknowledged, even if it is in sync */
    uint8_t is_unconfirmed; /* 138: a crash left it open, so a cut would look like a torn tail */
    uint8_t is_unsettled;   /* 139: it was a primary's, and an in-sync follower may not be level */
    uint32_t aside_count;   /* 140: at least so many lie before the superblock's durable mark */
    struct epoch_history epochs; /* 144 */
};

_Static_assert(sizeof(struct replica_state) == 536, "changing this changes the disk format");

bool replica_state_is_valid(const struct replica_state *state);

/* The newest epoch that a log with this end has reached, or 0. */
uint64_t epochs_reached(const struct epoch_history *history, struct mark end);
/* Begins an epoch at the log's end. */
void epochs_begin(struct epoch_history *history, uint64_t epoch, struct mark end);
/* Finds how far two logs are the same. Returns false if they have no epoch in common. */
bool epochs_find_common(const struct epoch_history *a, struct mark a_end,
                        const struct epoch_history *b, struct mark b_end, struct mark *common);
