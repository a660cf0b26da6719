/* The parts of one stream. Only this folder sees them together. */
#pragma once

#include "brokerd/feed/feeds.h"
#include "brokerd/group/groups.h"
#include "brokerd/ingest/ingest.h"
#include "brokerd/replica/replication.h"

struct stream_parts {
    struct stream_context context;
    struct store *store;
    struct queue queue;
    struct ingest ingest;
    struct feeds feeds;
    struct groups groups;
    struct replication replication;
};

/* Makes the parts, and wires each to what it needs of the others. The context is set. */
int parts_init(struct stream_parts *parts, bool was_shown, const struct replication_events *events,
               struct error *err);
/* Whether a sender or a receiver is attached, or has left something to finish. */
bool parts_have_clients(const struct stream_parts *parts);

void parts_tell(struct stream_parts *parts, const char *news);
/* For both, they must have no peer, and the store must be prepared. A cluster deletes in its own
 * time. */
void parts_delete_stream(struct stream_parts *parts);
void parts_destroy(struct stream_parts *parts);
