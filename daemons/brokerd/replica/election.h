/*
 * A new primary compares its log with those of the replicas that have answered, and the best one
 * leads. A *witness* is an in-sync replica whose log is not partial, and so has all that was
 * acknowledged, unless its files were cut behind its back. That is why the longest log wins.
 */
#pragma once

#include "brokerd/cluster/directory.h"
#include "brokerd/replica/protocol.h"

/*
 * `reports` has one for each replica of the record, or NULL. Returns the index of the one that
 * should be the primary, the first where it is as good as any; or -1 if there is no witness.
 */
int election_choose(const struct stream_record *record, const struct report *const *reports);

/*
 * Whether enough have answered for a log that was cut short to be noticed: one witness that has not
 * been through a crash, or `least` in-sync replicas. One that is gone will never answer.
 */
bool election_has_quorum(const struct stream_view *view, const struct report *const *reports,
                         unsigned least);

static inline bool report_is_whole(const struct report *report)
{
    return report->has_log && !report->is_partial;
}
