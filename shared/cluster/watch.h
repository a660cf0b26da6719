/*
 * The watch lists the cluster's keys at one revision, and follows their changes from there. After
 * any break it lists again, since history may have been compacted or restored meanwhile. A quiet
 * watch looks like a dead one, so its member is now and then asked for a read, which needs a
 * quorum.
 */
#pragma once

#include "cluster/encoding.h"
#include "cluster/gateway.h"

enum watch_state {
    WATCH_RESTING,
    WATCH_LISTING,
    WATCH_OPENING, /* the list is held back until changes are known to follow it */
    WATCH_FOLLOWING,
};

struct watch {
    struct gateway *gateway;
    struct authority_watcher *watcher;
    enum watch_state state;
    unsigned member;
    struct exchange page;
    struct exchange changes;
    struct exchange probe;
    struct entries listed;
    uint64_t revision; /* of the list, and then the highest that etcd is known to have reached */
    uint64_t probed_revision; /* that, when the probe began */

    uint64_t due_ns;   /* of the next listing or probe */
    uint64_t began_ns; /* of the last listing */
    uint64_t heard_ns;
    unsigned failures; /* since it last followed */
    struct error why;  /* of the last */
    bool is_lost;
};

void watch_start(struct watch *watch, struct gateway *gateway, struct authority_watcher *watcher);
/* Does what is due, and returns when it next has something to do. */
uint64_t watch_run(struct watch *watch);
void watch_stop(struct watch *watch);
