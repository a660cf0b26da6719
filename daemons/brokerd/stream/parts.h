/* The parts of one stream. Only this folder sees them together. */
#pragma once

#include "brokerd/feed/feeds.h"
#include "brokerd/group/groups.h"
#include "brokerd/ingest/ingest.h"

struct stream_parts {
    struct stream_context context;
    struct store *store;
    struct queue queue;
    struct ingest ingest;
    struct feeds feeds;
    struct groups groups;
};

/* Makes the parts, and wires each to what it needs of the others. The context is set. */
int parts_init(struct stream_parts *parts, bool was_shown, struct error *err);
/* For both, they must have no peer, and the store must be prepared. */
void parts_delete_stream(struct stream_parts *parts);
void parts_destroy(struct stream_parts *parts);
