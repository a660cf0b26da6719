/* What the parts of a communicator share. */
#pragma once

#include "reactor/loop.h"
#include "transport/group.h"
#include "weir/comm/comm.h"

struct peer {
    struct comm *comm;
    struct channel *channel; /* NULL before it is made, and once it has closed */
    bool is_open;
    bool has_left;
    struct list sends;
    struct list receives;
    struct list unexpected;        /* requests of our own, for what came before its receive */
    struct comm_request *arriving; /* the message whose pieces are coming */
    struct list pulled;
};

struct comm {
    struct comm_setup setup;
    struct core *core;
    const struct transport *transport;
    struct listener *listener;
    struct keyring keyring; /* the listener's, with the setup's key */
    struct peer *peers;
    uint64_t collective_count;
    struct group *group; /* for the provider's collectives; may be NULL */
    uint64_t *stage;     /* what those read and write */
    bool is_leaving;
    struct timer heartbeat;
    ev_io stop;
    bool is_stopped;
    struct error error;
};

enum piece_kind {
    PIECE_DATA,
    PIECE_HEARTBEAT,
    PIECE_GOODBYE,
};

static inline uint32_t peer_rank(const struct peer *peer)
{
    return (uint32_t)(peer - peer->comm->peers);
}

/* One turn of a wait for a peer, which began at `since_ns`. */
int comm_turn(struct comm *comm, const struct peer *peer, uint64_t since_ns);

/* Returns once nothing can touch the memory of its pulls any more. */
void comm_close_channel(struct peer *peer);

void messages_on_piece(struct channel *channel, const uint8_t *data, size_t bytes);
void messages_on_room(struct channel *channel);
/* Returns whether there was room. */
bool messages_signal(struct peer *peer, enum piece_kind kind);
void messages_drop_unexpected(struct peer *peer);
