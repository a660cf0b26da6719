/*
 * This makes a follower's asides like its primary's, in one round for each state.
 *
 * A floor or a group's file passes over a message only once that is parked, and that must hold here
 * at every moment too. So the groups' files are fetched before the list of messages, but are
 * written, as the state is, only once all on that list are here. What the list lacks goes last.
 */
#pragma once

#include "brokerd/replica/peer.h"

enum round_phase {
    ROUND_IDLE,
    ROUND_FETCHING, /* the groups' files */
    ROUND_LISTING,
    ROUND_ADDING,
    ROUND_WRITING, /* those files, and removing all of the groups that are gone */
    ROUND_READY,   /* for the state */
    ROUND_REMOVING,
};

/* An aside to be written, or without a parcel to be removed. */
struct aside_edit {
    struct aside aside;
    struct parcel *parcel;
};

struct aside_edits {
    struct aside_edit *items;
    size_t count;
};

struct aside_copy {
    struct peer *peer;
    enum round_phase phase;
    size_t next; /* of what that phase goes through */
    uint64_t since;
    uint64_t round_version;
    uint64_t end; /* that the log must reach, since the asides may speak of all before it */

    struct lookup lookup;
    bool has_asked;
    uint64_t retry_ns;
    struct aside_job job;
    struct parcel *list;
    struct parcel *message; /* that is being added */
    struct aside_edits before_state;
    struct aside_edits after_state;
};

void aside_copy_start(struct aside_copy *copy, struct peer *peer);

/* Call each of these three every turn, until it returns 1. */

/* For a log that has no record yet: brings the asides that lie before its start. */
int aside_copy_begin_log(struct aside_copy *copy, struct error *err);
/* Does what must come before that state is taken. */
int aside_copy_prepare_state(struct aside_copy *copy, const struct superblock *state,
                             struct error *err);
/* Does the rest, once the state is saved. */
int aside_copy_finish_state(struct aside_copy *copy, struct error *err);

/* For a link that has closed. Call it until it returns true. */
bool aside_copy_stop(struct aside_copy *copy);
