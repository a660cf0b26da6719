/*
 * A follower keeps this broker's log like its primary's. It hears one primary at a time, that of
 * the newest epoch, and has closed the last one's link before it tells the next what it has.
 */
#pragma once

#include "brokerd/replica/aside_copy.h"
#include "brokerd/replica/copy_in.h"

enum follower_phase {
    FOLLOWER_OFF,
    FOLLOWER_REPORTED,
    FOLLOWER_MATCHING,
    FOLLOWER_MATCHED,
    FOLLOWER_CLOSING,
};

struct follower {
    struct replica *replica;
    enum follower_phase phase;
    struct list claims; /* of primaries that have dialed, and are not yet heard */
    uint32_t claim_count;

    struct link *link;
    uint64_t epoch;
    struct superblock *state; /* the primary's, from its first piece until it is taken; or NULL */
    struct state_piece piece; /* the last of it, with the offset of the next */
    struct replica_match match;
    uint64_t saving_version; /* of the state that was taken, until it is saved; or 0 */
    uint64_t saving_change;
    struct copy_in copy;
    struct peer peer;
    struct aside_copy asides;
    struct span damage; /* of the primary, by its last state */
    bool has_matched_log;
    bool is_mending; /* as the primary was told */
};

void follower_init(struct follower *follower, struct replica *replica);
int follower_add_link(struct follower *follower, struct link *link, struct error *err);
/* Weighs the claims, and ends the link of a primary that is one no more. The store must be loaded.
 */
void follower_judge(struct follower *follower);
/* With `may_follow`, nothing else is using the log, and a claim may be taken up. */
void follower_pump(struct follower *follower, bool may_follow);
/* Ends every link. */
void follower_dismiss(struct follower *follower, const struct error *why);

static inline bool follower_is_idle(const struct follower *follower)
{
    return follower->phase == FOLLOWER_OFF && follower->claim_count == 0;
}
