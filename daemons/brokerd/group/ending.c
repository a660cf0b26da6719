#include "brokerd/group/ending.h"

#include "brokerd/group/member.h"
#include "brokerd/group/parking.h"
#include "brokerd/group/saver.h"

static bool is_given_out(const struct group *group)
{
    const struct store_status *status = &group->groups->store->status;
    const struct ledger *ledger = &group->ledger;
    return status->has_ended && ledger->next.position >= status->end.position &&
           ledger->counts[RUN_WAITING] + ledger->counts[RUN_PARKING] == 0;
}

/* A program that finishes several messages at a time may be waiting for more to fill its set. */
bool group_is_at_end(const struct group *group)
{
    if (!is_given_out(group))
        return false;
    LIST_EACH(member, &group->members, struct member, node)
        if (!list_is_empty(&member->leases) && !member_is_waiting(member) &&
            !member->outlet.is_ending)
            return false;
    return true;
}

static void tell_gaps(struct member *member)
{
    const struct group *group = member->group;
    const struct gap_list *gaps = group->groups->store->status.gaps;
    for (const struct gap *gap = NULL;
         (gap = gap_list_find(gaps, member->untold_gaps_from)) != NULL &&
         gap->position <= group->ledger.next.position;) {
        link_send(member->link, FRAME_GAP, gap, sizeof(*gap));
        member->untold_gaps_from = gap->last_position + 1;
    }
}

static void tell_end(struct member *member)
{
    const struct group *group = member->group;
    const struct store_status *status = &group->groups->store->status;
    const struct aside_index *asides = group_asides(group);
    if (aside_index_next(asides,
                         (struct span){ member->join.broadcasts_from, status->end.position },
                         "") != NULL)
        return;
    const struct aside *parked = aside_index_next_of(asides, ASIDE_PARKED, 0, group->name);
    const struct group_end end = { status->end,
                                   aside_index_count(asides, ASIDE_PARKED, group->name),
                                   parked != NULL ? parked->position : 0 };
    link_send(member->link, FRAME_GROUP_END, &end, sizeof(end));
    if (status->abort != NULL)
        link_send(member->link, FRAME_ABORT, status->abort, sizeof(*status->abort));
    outlet_end(&member->outlet, false);
}

/* While any message is out, only those that hold one are told: the rest may yet be needed. */
void group_tell_members(struct group *group)
{
    bool is_over = group_is_at_end(group) && parking_is_done(group) && saver_is_done(group) &&
                   group->groups->chore.kind == CHORE_NONE &&
                   group->parking.seen_changes == group_asides(group)->changes + 1;
    LIST_EACH(member, &group->members, struct member, node) {
        if (!member_is_served(member) || member->outlet.is_ending)
            continue;
        tell_gaps(member);
        if (is_over && (group->ledger.counts[RUN_LEASED] == 0 || !list_is_empty(&member->leases)))
            tell_end(member);
    }
}
