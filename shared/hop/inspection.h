/* These frames tell an operator how a cluster's broker, and a stream's replicas, stand. */
#pragma once

#include "hop/frames.h"

struct broker_standing {
    uint64_t identity; /* 0 for one that stands alone */
    uint32_t replicas; /* its settings */
    uint32_t min_replicas;
    uint8_t has_etcd; /* and it is registered there */
    uint8_t reserved[7];
};

/* A broker of the cluster, as the one that is asked sees it. That one is the first. */
struct peer_standing {
    char name[NAME_BYTES];
    char host[128];
    char addresses[1024];
    uint64_t identity;
    uint8_t is_up;
    uint8_t is_draining;
    uint8_t reserved[6];
};

/* A stream of which etcd's record does not say all. */
struct unsettled_stream {
    char name[NAME_BYTES];
    uint8_t is_unrecorded; /* the broker knows another record than etcd; else it is only in use */
    uint8_t reserved[7];
};

/* One for each replica in the record, with the primary first. */
struct replica_standing {
    char broker[NAME_BYTES]; /* empty if none is registered with its identity */
    uint64_t identity;
    struct mark end; /* of what it has synced */
    uint8_t has_end; /* a broker knows its own, and a primary at work its followers' */
    uint8_t is_primary;
    uint8_t is_in_sync;
    uint8_t is_up;
    uint8_t reserved[4];
};

_Static_assert(sizeof(struct broker_standing) == 24 && sizeof(struct unsettled_stream) == 72 &&
                   sizeof(struct replica_standing) == 104 && sizeof(struct peer_standing) == 1232,
               "changing these changes the wire protocol");
