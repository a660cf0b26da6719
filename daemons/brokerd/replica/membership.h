/* These are the rules for which brokers hold a stream, and which of them serves it. They do no I/O.
 */
#pragma once

#include "brokerd/cluster/directory.h"

/* What the planner of a change knows of one replica. */
struct health {
    bool is_failing; /* it would hold acks back */
    bool is_lost;    /* so another should take its place */
    bool is_gone;    /* for good */
    bool is_draining;
    bool has_caught_up;
};

/*
 * The index of the replica that clients belong at: the primary, or while that is down, the first in
 * sync that could take over. Gives -1 if there is none.
 */
int membership_route(const struct stream_view *view);

/*
 * Fills in each replica's health. `failing_ns` has, for each, since when its link has not
 * worked, or FOREVER. Returns when one of them will next count as lost, or FOREVER.
 */
uint64_t membership_judge(struct health *healths, const struct stream_view *view,
                          const uint64_t *failing_ns, const struct conf *conf, uint64_t now_ns);

/* Whether a further replica is wanted. */
bool membership_wants_spare(const struct stream_record *record, const struct health *healths,
                            const struct cluster_conf *conf);
/* Takes failing replicas out of the in-sync set, as far as cluster.min_replicas allows. */
void membership_drop_failing(struct stream_record *next, const struct stream_record *record,
                             const struct health *healths, const struct cluster_conf *conf);
/*
 * Makes the next record, with `spare` added unless it is 0. Without `may_shrink`, every in-sync
 * replica stays so. Returns false if nothing would change.
 */
bool membership_plan(struct stream_record *next, const struct stream_record *record,
                     const struct health *healths, uint64_t spare, bool may_shrink,
                     const struct cluster_conf *conf);

/*
 * Whether this broker should lead a stream that no client is using, to mend its replicas. Lowers
 * `*due_ns` to when that may change by time alone.
 */
bool membership_needs_primary(struct directory *directory, const struct stream_view *view,
                              const struct conf *conf, uint64_t now_ns, uint64_t *due_ns);
/* Whether etcd lacks the epoch in which this broker is to follow another. */
bool membership_is_epoch_missing(const struct stream_view *view, uint64_t identity);
/* Whether a copy here is of no more use, going by the record alone. */
bool membership_has_dropped(const struct stream_view *view, uint64_t identity);
