#include "brokerd/stream/inspection.h"

#include "hop/inspection.h"

static void answer_unsettled(struct operator_request *request, const char *name, bool is_unrecorded)
{
    struct unsettled_stream stream = { .is_unrecorded = is_unrecorded };
    struct error ignored;
    text_format(stream.name, sizeof(stream.name), "%s", name);
    if (name_check(stream.name, &ignored) == 0)
        request_answer(request, FRAME_UNSETTLED, &stream, sizeof(stream));
}

static void answer_open(const char *name, void *request)
{
    answer_unsettled(request, name, false);
}

static void answer_if_unrecorded(const char *name, const struct stream_view *view, bool has_copy,
                                 void *request)
{
    if (stream_record_is_live(&view->record) && !stream_record_equal(&view->record, &view->stored))
        answer_unsettled(request, name, true);
}

static void answer_peer(const struct broker_entry *entry, const struct broker_view *view,
                        void *request)
{
    struct peer_standing peer = { .identity = entry->identity,
                                  .is_up = view->is_up,
                                  .is_draining = view->is_draining };
    text_format(peer.name, sizeof(peer.name), "%s", view->name);
    text_format(peer.host, sizeof(peer.host), "%s", entry->host);
    text_format(peer.addresses, sizeof(peer.addresses), "%s", entry->addresses);
    request_answer(request, FRAME_PEER, &peer, sizeof(peer));
}

/* A stream may be named twice, and the later counts. */
int inspection_step(struct operator_request *request, struct error *err)
{
    const struct broker_context *broker = request->requests->broker;
    struct directory *directory = broker->setup.directory;
    struct error ignored;
    if (directory == NULL)
        return error_set(err, -ERROR_REFUSED, "this broker is in no cluster");
    const struct broker_standing standing = {
        .identity = directory_identity(directory),
        .replicas = broker->conf->cluster.replicas,
        .min_replicas = broker->conf->cluster.min_replicas,
        .has_etcd = directory_check_etcd(directory, &ignored) == 0,
    };
    request_answer(request, FRAME_STANDING, &standing, sizeof(standing));
    directory_each_broker(directory, answer_peer, request);
    stats_each_open_stream(broker->setup.host->stats, answer_open, request);
    directory_each_stream(directory, true, answer_if_unrecorded, request);
    return REQUEST_IS_DONE;
}

static bool find_end(const struct replication *replication, uint64_t identity, struct mark *end)
{
    const struct replica *replica = &replication->replica;
    if (identity == replica->identity) {
        *end = replica_report(replica).end;
        return !replica->store->is_broken;
    }
    const struct progress *follower = primary_find(&replication->primary, identity);
    if (follower == NULL || follower->phase != PROGRESS_MATCHED)
        return false;
    *end = follower->confirmed;
    return true;
}

static struct replica_standing describe(const struct stream_view *view, int index)
{
    struct replica_standing standing = {
        .identity = view->record.replicas[index],
        .is_primary = index == 0,
        .is_in_sync = stream_record_is_in_sync(&view->record, index),
        .is_up = view->replicas[index].is_up,
    };
    if (!view->replicas[index].is_gone)
        text_format(standing.broker, sizeof(standing.broker), "%s", view->replicas[index].name);
    return standing;
}

void inspection_answer_record(const struct stream_view *view, struct operator_request *request)
{
    for (int i = 0; i < view->record.count; i++) {
        const struct replica_standing standing = describe(view, i);
        request_answer(request, FRAME_REPLICA, &standing, sizeof(standing));
    }
}

void inspection_answer_replicas(const struct replication *replication,
                                struct operator_request *request)
{
    const struct stream_view *view = &replication->replica.view;
    for (int i = 0; replication_is_on(replication) && i < view->record.count; i++) {
        struct replica_standing standing = describe(view, i);
        standing.has_end = find_end(replication, standing.identity, &standing.end);
        request_answer(request, FRAME_REPLICA, &standing, sizeof(standing));
    }
}
