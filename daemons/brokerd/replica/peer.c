#include "brokerd/replica/peer.h"

#include "base/clock.h"
#include "base/units.h"

void peer_start(struct peer *peer, struct replica *replica, struct link *link)
{
    *peer = (struct peer){ replica, .link = link };
    responder_start(&peer->responder, replica, link);
}

bool peer_ask(struct peer *peer, struct lookup *lookup, struct query query)
{
    if (peer->lookup != NULL)
        return false;
    ASSERT(!lookup->is_running && lookup->parcel == NULL);
    *lookup = (struct lookup){ .is_running = true, .query = query };
    peer->lookup = lookup;
    peer->received_bytes = 0;
    peer->heard_ns = replica_now(peer->replica);
    link_send(peer->link, FRAME_QUERY, &query, sizeof(query));
    stream_wake(peer->replica->stream);
    return true;
}

static void end_lookup(struct peer *peer)
{
    peer->lookup->is_running = false;
    peer->lookup = NULL;
    stream_wake(peer->replica->stream);
}

static bool fits_query(const struct peer *peer, const struct answer *answer)
{
    const struct shape *shape = &replica_store_status(peer->replica->store).superblock->shape;
    if (peer->lookup->query.kind == QUERY_BATCH)
        return answer->count > 0 && answer->count <= shape->batch_messages &&
               answer->bytes <= shape->batch_bytes;
    if (peer->lookup->query.kind == QUERY_ASIDE)
        return answer->count == 1 && answer->bytes <= MESSAGE_BYTES_MAX;
    return answer->count == 0 && answer->bytes % sizeof(struct aside) == 0 &&
           answer->bytes <= BATCH_BYTES_MAX;
}

static bool is_valid_list(const struct parcel *parcel)
{
    const struct aside *asides = (const void *)parcel->buffer.data;
    for (size_t i = 0; i < parcel->batch.bytes / sizeof(*asides); i++)
        if (!aside_is_valid(&asides[i]) || asides[i].kind == ASIDE_GROUP ||
            (i > 0 && asides[i].position < asides[i - 1].position))
            return false;
    return true;
}

/* A repair checks a batch's payload itself, on a helper. */
static bool is_sound(const struct lookup *lookup)
{
    const struct batch *batch = &lookup->parcel->batch;
    if (lookup->query.kind == QUERY_ASIDES)
        return is_valid_list(lookup->parcel);
    return batch_table_is_valid(batch, MESSAGE_BYTES_MAX) &&
           (lookup->query.kind == QUERY_BATCH ? batch->mark.position == lookup->query.aside.position
                                              : batch_message_is_sound(batch, 0));
}

static int end_if_whole(struct peer *peer, const struct frame *frame, struct error *err)
{
    struct lookup *lookup = peer->lookup;
    struct batch *batch = &lookup->parcel->batch;
    peer->heard_ns = replica_now(peer->replica);
    if (peer->received_bytes < batch->count * sizeof(struct message) + batch->bytes)
        return 0;
    batch->time_ns = lookup->answer.time_ns;
    batch->has_envelopes = lookup->answer.has_envelopes != 0;
    batch_set_mark(batch, lookup->answer.mark);
    if (!is_sound(lookup))
        return frame_unexpected(frame, err);
    end_lookup(peer);
    return 0;
}

static int on_answer(struct peer *peer, const struct frame *frame, struct error *err)
{
    struct lookup *lookup = peer->lookup;
    if (lookup == NULL || lookup->parcel != NULL ||
        !frame_read(frame, &lookup->answer, sizeof(lookup->answer)) ||
        lookup->answer.kind >= ANSWER_KIND_COUNT)
        return frame_unexpected(frame, err);
    if (lookup->answer.kind != ANSWER_FOUND) {
        end_lookup(peer);
        return 0;
    }
    if (!fits_query(peer, &lookup->answer))
        return frame_unexpected(frame, err);
    lookup->parcel =
        parcel_create(peer->replica->stream, lookup->answer.count, lookup->answer.bytes, err);
    return lookup->parcel == NULL ? error_code(err) : end_if_whole(peer, frame, err);
}

/* A part lies in the table or in the payload, and never in both. */
static int on_part(struct peer *peer, const struct frame *frame, struct error *err)
{
    struct parcel *parcel = peer->lookup != NULL ? peer->lookup->parcel : NULL;
    if (parcel == NULL)
        return frame_unexpected(frame, err);
    const uint64_t table_bytes = parcel->batch.count * sizeof(struct message);
    const bool is_table = peer->received_bytes < table_bytes;
    const uint64_t at = peer->received_bytes - (is_table ? 0 : table_bytes);
    if (!range_fits(at, frame->bytes, is_table ? table_bytes : parcel->batch.bytes))
        return frame_unexpected(frame, err);
    memcpy((is_table ? (uint8_t *)parcel->table : parcel->buffer.data) + at, frame->body,
           frame->bytes);
    peer->received_bytes += frame->bytes;
    return end_if_whole(peer, frame, err);
}

int peer_on_frame(struct peer *peer, const struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case FRAME_QUERY:
        return responder_on_query(&peer->responder, frame, err);
    case FRAME_ANSWER:
        return on_answer(peer, frame, err);
    case FRAME_ANSWER_PART:
        return on_part(peer, frame, err);
    default:
        return frame_unexpected(frame, err);
    }
}

int peer_pump(struct peer *peer, struct error *err)
{
    const uint64_t timeout_ns = replica_conf(peer->replica)->lag_timeout_ns;
    responder_pump(&peer->responder);
    if (peer->lookup == NULL ||
        !replica_is_past(peer->replica, clock_after(peer->heard_ns, timeout_ns)))
        return 0;
    return error_set(err, -ERROR_AWAY,
                     "a replica has left a query unanswered for %s (cluster.lag_timeout)",
                     format_duration(timeout_ns).text);
}

void peer_on_closed(struct peer *peer)
{
    peer->link = NULL;
    if (peer->lookup == NULL)
        return;
    parcel_drop(&peer->lookup->parcel);
    peer->lookup->answer.kind = ANSWER_LATER;
    end_lookup(peer);
}
