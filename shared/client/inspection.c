#include "client/inspection.h"

static json_t *identity_to_json(uint64_t identity)
{
    return json_sprintf("%016" PRIx64, identity);
}

static const char *state_of(const struct replica_standing *replica)
{
    if (replica->broker[0] == '\0')
        return "gone";
    return !replica->is_up ? "down" : replica->is_in_sync ? "in_sync" : "behind";
}

/* One that is in sync has all that was acknowledged, wherever that ends. */
static json_t *lag_to_json(const struct replica_standing *replica, const uint64_t *own,
                           const uint64_t *lead)
{
    if (replica->has_end && lead != NULL)
        return json_count(*lead - min_u64(*lead, *own));
    return replica->is_in_sync && replica->is_up ? json_count(0) : json_null();
}

json_t *inspection_describe_replica(const struct replica_standing *replica, const struct mark *lead)
{
    const struct mark *end = &replica->end;
    return json_pack(
        "{ss? so sb sb ss so so so}", "broker", replica->broker[0] != '\0' ? replica->broker : NULL,
        "identity", identity_to_json(replica->identity), "is_primary", replica->is_primary,
        "is_in_sync", replica->is_in_sync, "state", state_of(replica), "end",
        replica->has_end ? json_pack("{so so}", "position", json_count(end->position), "offset",
                                     json_count(end->offset))
                         : json_null(),
        "lag_messages", lag_to_json(replica, &end->position, lead != NULL ? &lead->position : NULL),
        "lag_bytes", lag_to_json(replica, &end->offset, lead != NULL ? &lead->offset : NULL));
}

static int take_replica(json_t *answer, const struct replica_standing *replica)
{
    if (json_object_get(answer, "replicas") == NULL &&
        json_object_set_new(answer, "replicas", json_array()) < 0)
        return -1;
    json_t *replicas = json_object_get(answer, "replicas");
    const json_t *end = json_find(json_array_get(replicas, 0), "end");
    const struct mark lead = { json_find_count(end, "position"), json_find_count(end, "offset"),
                               0 };
    return json_array_append_new(
        replicas, inspection_describe_replica(replica, json_is_object(end) ? &lead : NULL));
}

static int take_broker(json_t *answer, const struct broker_standing *broker)
{
    return json_object_update_new(
        answer, json_pack("{so so so sb s{} s[]}", "identity", identity_to_json(broker->identity),
                          "wanted_replicas", json_count(broker->replicas), "min_replicas",
                          json_count(broker->min_replicas), "has_etcd", broker->has_etcd,
                          "unsettled", "brokers"));
}

static int take_peer(json_t *answer, struct peer_standing *peer)
{
    peer->host[sizeof(peer->host) - 1] = peer->addresses[sizeof(peer->addresses) - 1] = '\0';
    return json_array_append_new(json_object_get(answer, "brokers"),
                                 json_pack("{ss so so so sb sb}", "name", peer->name, "identity",
                                           identity_to_json(peer->identity), "host",
                                           json_readable(peer->host), "addresses",
                                           json_readable(peer->addresses), "is_up", peer->is_up,
                                           "is_draining", peer->is_draining));
}

static bool is_name(const char name[NAME_BYTES])
{
    struct error ignored;
    return name[NAME_BYTES - 1] == '\0' && name_check(name, &ignored) == 0;
}

bool inspection_take_frame(json_t *answer, const struct frame *frame, int *result)
{
    json_t *unsettled = json_object_get(answer, "unsettled");
    struct broker_standing broker;
    struct peer_standing peer;
    struct unsettled_stream stream;
    struct replica_standing replica;
    if (answer == NULL)
        return false;
    if (frame->type == FRAME_STANDING && frame_read(frame, &broker, sizeof(broker)))
        *result = take_broker(answer, &broker);
    else if (frame->type == FRAME_PEER && frame_read(frame, &peer, sizeof(peer)) &&
             is_name(peer.name) && unsettled != NULL)
        *result = take_peer(answer, &peer);
    else if (frame->type == FRAME_UNSETTLED && frame_read(frame, &stream, sizeof(stream)) &&
             is_name(stream.name) && unsettled != NULL)
        *result = json_object_set_new(unsettled, stream.name, json_boolean(stream.is_unrecorded));
    else if (frame->type == FRAME_REPLICA && frame_read(frame, &replica, sizeof(replica)) &&
             (replica.broker[0] == '\0' || is_name(replica.broker)))
        *result = take_replica(answer, &replica);
    else
        return false;
    return true;
}
