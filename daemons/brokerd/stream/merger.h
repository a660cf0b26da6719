/*
 * In a cluster, a watcher's broker hears of each stream from all of its replicas. The merger passes
 * on what the one that would serve it says, and so can turn to the next without asking again. Only
 * the stream's record says that it is deleted, since a replica may merely have dropped its copy.
 */
#pragma once

#include "brokerd/common/watchers.h"
#include "brokerd/stream/relay.h"

struct merger {
    struct operator_request *request; /* which has relays */
    struct watch out;                 /* in no table; it holds what the watcher has yet to get */
    json_t *told;                     /* by name, a struct told for each that is not finished */
    uint64_t turn;                    /* puts listings and news in order */
    bool has_listed;                  /* `out` has had all that existed at the start */
    uint64_t unreachable_count;       /* of streams with no replica that could serve them */

    uint64_t seen_changes; /* of the directory */
    uint64_t seen_losses;
    bool is_review_due;
    uint64_t review_ns; /* the earliest */
};

void merger_init(struct merger *merger, struct operator_request *request);
void merger_destroy(struct merger *merger);
/* Takes in the news of this broker's own watch, which has listed, and of the relays. */
void merger_pump(struct merger *merger, struct watch *own);
