/* Messages go in pieces, one message after another. One that nobody waits for yet is kept. */
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/comm/internal.h"

struct piece {
    uint64_t kind;
    uint64_t tag;
    uint64_t bytes; /* of the whole message */
};

#define PIECE_BYTES_MAX (CHANNEL_MESSAGE_BYTES - sizeof(struct piece))

static bool put(struct peer *peer, struct piece piece, const uint8_t *data, uint64_t bytes)
{
    const struct transport *transport = peer->comm->transport;
    uint8_t *room =
        peer->is_open && peer->comm->error.code == 0 ? transport->claim(peer->channel) : NULL;
    if (room == NULL)
        return false;
    memcpy(room, &piece, sizeof(piece));
    if (bytes > 0)
        memcpy(room + sizeof(piece), data, bytes);
    transport->send(peer->channel, sizeof(piece) + bytes);
    return true;
}

bool messages_signal(struct peer *peer, enum piece_kind kind)
{
    return put(peer, (struct piece){ .kind = kind }, NULL, 0);
}

static void send_on(struct peer *peer)
{
    struct comm_request *request = NULL;
    while (peer->comm->error.code == 0 &&
           (request = LIST_FIRST(&peer->sends, struct comm_request, node)) != NULL) {
        uint64_t bytes = min_u64(request->bytes - request->moved, PIECE_BYTES_MAX);
        if (!put(peer, (struct piece){ PIECE_DATA, request->tag, request->bytes },
                 bytes > 0 ? request->data + request->moved : NULL, bytes))
            return;
        request->moved += bytes;
        request->is_done = request->moved == request->bytes;
        if (request->is_done)
            list_remove(&request->node);
    }
}

void messages_on_room(struct channel *channel)
{
    send_on(channel->owner);
}

static struct peer *prepare(struct comm *comm, struct comm_request *request, uint32_t peer,
                            uint64_t tag, const void *data, uint64_t bytes)
{
    ASSERT(peer < comm->setup.size && peer != comm->setup.rank);
    *request =
        (struct comm_request){ .peer = peer, .tag = tag, .data = (uint8_t *)data, .bytes = bytes };
    return comm->error.code == 0 ? &comm->peers[peer] : NULL;
}

void comm_send(struct comm *comm, struct comm_request *request, uint32_t rank, uint64_t tag,
               const void *data, uint64_t bytes)
{
    struct peer *peer = prepare(comm, request, rank, tag, data, bytes);
    if (peer == NULL)
        return;
    list_append(&peer->sends, &request->node);
    send_on(peer);
}

/* Takes it out of the list. */
static struct comm_request *match(struct peer *peer, struct list *list, uint64_t tag,
                                  uint64_t bytes)
{
    LIST_EACH(request, list, struct comm_request, node) {
        if (request->tag != tag)
            continue;
        if (request->bytes != bytes) {
            comm_fail(peer->comm, -EMSGSIZE,
                      "a message from rank %" PRIu32 " and its receive differ in size",
                      peer_rank(peer));
            break;
        }
        list_remove(&request->node);
        return request;
    }
    return NULL;
}

static void drop(struct comm_request *kept)
{
    free(kept->data);
    free(kept);
}

void comm_receive(struct comm *comm, struct comm_request *request, uint32_t rank, uint64_t tag,
                  void *data, uint64_t bytes)
{
    struct peer *peer = prepare(comm, request, rank, tag, data, bytes);
    if (peer == NULL)
        return;
    struct comm_request *kept = match(peer, &peer->unexpected, tag, bytes);
    if (kept == NULL) {
        list_append(&peer->receives, &request->node);
        return;
    }
    if (kept->moved > 0)
        memcpy(data, kept->data, kept->moved);
    request->moved = kept->moved;
    request->is_done = kept->is_done;
    if (peer->arriving == kept)
        peer->arriving = request;
    drop(kept);
}

static struct comm_request *keep(struct peer *peer, const struct piece *piece)
{
    struct comm_request *kept = allocate(1, sizeof(*kept));
    *kept = (struct comm_request){ .tag = piece->tag,
                                   .data = allocate(piece->bytes, 1),
                                   .bytes = piece->bytes };
    list_append(&peer->unexpected, &kept->node);
    return kept;
}

void messages_on_piece(struct channel *channel, const uint8_t *data, size_t bytes)
{
    struct peer *peer = channel->owner;
    struct piece piece = { .kind = PIECE_HEARTBEAT };
    memcpy(&piece, data, min_u64(bytes, sizeof(piece)));
    peer->has_left |= piece.kind == PIECE_GOODBYE;
    if (piece.kind != PIECE_DATA || peer->comm->error.code != 0)
        return;
    if (peer->arriving == NULL)
        peer->arriving = match(peer, &peer->receives, piece.tag, piece.bytes);
    if (peer->arriving == NULL)
        peer->arriving = keep(peer, &piece);
    struct comm_request *request = peer->arriving;
    bytes -= sizeof(piece);
    if (bytes > request->bytes - request->moved) {
        comm_fail(peer->comm, -EPROTO, "rank %" PRIu32 " has broken the protocol", peer_rank(peer));
        return;
    }
    if (bytes > 0)
        memcpy(request->data + request->moved, data + sizeof(piece), bytes);
    request->moved += bytes;
    request->is_done = request->moved == request->bytes;
    peer->arriving = request->is_done ? NULL : request;
}

void messages_drop_unexpected(struct peer *peer)
{
    LIST_EACH(kept, &peer->unexpected, struct comm_request, node)
        drop(kept);
}
