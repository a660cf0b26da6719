/*
 * A progress is a primary's end of its link to one follower, and all that it knows of that one. It
 * dials until the follower answers, and then keeps its log and its superblock up to date.
 */
#pragma once

#include "brokerd/replica/copy_out.h"
#include "brokerd/replica/peer.h"

enum progress_phase {
    PROGRESS_RESTING,
    PROGRESS_ASKING,
    PROGRESS_REPORTED,
    PROGRESS_MATCHING,
    PROGRESS_MATCHED,
    PROGRESS_CLOSING,
};

/* A superblock on its way to the follower. */
struct sent_state {
    struct superblock *superblock; /* NULL once all of it has gone out */
    struct state_piece next;
    uint64_t version; /* 0 once it is saved */
    uint64_t change;
    uint64_t record_version;
};

struct progress {
    struct list node;
    struct replica *replica;
    uint64_t identity;
    char name[NAME_BYTES];
    enum progress_phase phase;
    bool is_leaving; /* so it dials no more */

    struct link *link;
    struct flow flow;
    struct rail_plan plan;
    unsigned failures; /* in a row */
    unsigned silences; /* links that timed out, in a row */
    unsigned rail;     /* that the next link begins on */
    unsigned refusals; /* of those, the ones that the follower gave a reason for */
    uint64_t dial_ns;
    uint64_t failing_ns; /* since when no link has worked, or FOREVER */
    struct error failure;
    bool starts_anew;
    struct stream_record newer; /* that the follower has answered with, or of version 0 */

    /* These count from PROGRESS_REPORTED on, and are zero before. */
    struct report report;
    struct mark confirmed;
    uint64_t saved_change;
    uint64_t saved_record_version;
    struct sent_state sent;
    struct copy_out copy;
    struct peer peer;

    /* The primary's. */
    bool is_joining; /* acks wait for it, although it is not yet in sync */
    uint64_t goal_position;
    uint64_t goal_change;
    uint64_t goal_ns; /* when those were set */
};

struct progress *progress_create(struct replica *replica, uint64_t identity, const char *name);
/* It must be resting. */
void progress_destroy(struct progress *progress);

/* Dials when that is due. With `may_send`, it also sends what the follower lacks. */
void progress_pump(struct progress *progress, bool may_send, bool takes_live);
/* Ends the link, for a failure of the follower's; or with NULL, so that it is dialed again at once.
 */
void progress_drop_link(struct progress *progress, const struct error *failure);

static inline bool progress_has_reported(const struct progress *progress)
{
    return progress->phase >= PROGRESS_REPORTED && progress->phase <= PROGRESS_MATCHED;
}

static inline bool progress_is_failing(const struct progress *progress)
{
    return progress->failing_ns != FOREVER;
}
