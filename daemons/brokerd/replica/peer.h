/* A peer is the replica at the other end of a link, as one that queries go to and come from. */
#pragma once

#include "brokerd/replica/responder.h"

/* A query and what comes of it. A link that closes meanwhile answers ANSWER_LATER. */
struct lookup {
    bool is_running;
    struct query query;
    struct answer answer;
    struct parcel *parcel; /* with ANSWER_FOUND; it is the asker's to drop */
};

struct peer {
    struct replica *replica;
    struct link *link;     /* NULL once it has closed */
    struct lookup *lookup; /* that is running, or NULL */
    uint64_t received_bytes;
    uint64_t heard_ns;
    struct responder responder;
};

void peer_start(struct peer *peer, struct replica *replica, struct link *link);
/* Returns false, and does nothing, while another is running. */
bool peer_ask(struct peer *peer, struct lookup *lookup, struct query query);
/* For any frame that is none of the caller's own. */
int peer_on_frame(struct peer *peer, const struct frame *frame, struct error *err);
/* Answers what has been asked. Fails if the other has left a query unanswered for too long. */
int peer_pump(struct peer *peer, struct error *err);
void peer_on_closed(struct peer *peer);

/* Call it from then on, until it returns true. */
static inline bool peer_stop(struct peer *peer)
{
    return responder_stop(&peer->responder);
}
