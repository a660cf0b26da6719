/* A member is the broker's end of one link of a group, with the messages that are leased over it.
 */
#pragma once

#include "brokerd/group/group.h"

void member_add(struct group *group, struct link *link);
/* Its link must have closed. */
void member_destroy(struct member *member);

/* Gives it its memory, and tells it so. The group's source must be open. */
int member_start(struct member *member, uint64_t total_bytes, struct error *err);
/* Acts on what it has finished, and takes its leases away once their time is up. */
void member_follow(struct member *member);
/* Has the group take a turn when that time is up. */
void member_watch_leases(struct member *member);

/* Whether it has had all that it was offered, and asks for more. */
static inline bool member_is_waiting(const struct member *member)
{
    const struct outlet *outlet = &member->outlet;
    return outlet->ack.member.is_waiting &&
           max_u64(outlet->ack.member.started, outlet->ack.confirmed.position) ==
               outlet->pushed.position;
}

static inline bool member_is_served(const struct member *member)
{
    return link_is_open(member->link) && member->has_started && member->outlet.ack.credit > 0;
}
