/*
 * A mender repairs the flaws of this broker's log, one at a time, with what other replicas supply.
 * A primary asks its followers, and a follower its primary, which first repairs the same flaw in
 * its own log. So whatever is sound on any one replica can reach them all.
 */
#pragma once

#include "brokerd/replica/peer.h"

/* A replica that could be asked. */
struct supplier {
    uint64_t identity;
    struct peer *peer; /* NULL unless its log is matched with this one */
    bool is_coming;    /* it should be so in a moment */
};

struct suppliers {
    bool is_known; /* false while this replica neither leads nor follows */
    unsigned count;
    struct supplier items[REPLICAS_MAX];
    struct span damage; /* that the one supplier of a follower has last told of */
};

struct mender {
    struct replica *replica;
    uint64_t outlook; /* a sum of what was last known of the suppliers */
    bool is_busy;
    struct flaw flaw;          /* as it was when this attempt began */
    struct log_repair *repair; /* for a flaw of records */
    struct aside_job job;      /* for one of an aside */
    bool is_writing;

    /* Sets of identities, with 0 for none. */
    uint64_t tried[REPLICAS_MAX];    /* for what is wanted now */
    uint64_t refusing[REPLICAS_MAX]; /* those of them that lack it for good */
    uint64_t lacking[REPLICAS_MAX];  /* those that lack all that has been given up so far */
    bool has_given_up;
    uint64_t next_position; /* the first after the wanted one that any of them may have */
    uint64_t asked;
    struct lookup lookup;
};

void mender_pump(struct mender *mender, const struct suppliers *suppliers);
/* Whether a reader that has met damage should try again later. */
bool mender_has_hope(const struct mender *mender);
