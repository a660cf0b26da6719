#include "brokerd/stream/listing.h"

#include "brokerd/replica/membership.h"
#include "brokerd/store/catalog.h"
#include "brokerd/store/inventory.h"
#include "brokerd/store/kinds.h"
#include "brokerd/stream/inspection.h"
#include "brokerd/stream/relay.h"

static void answer_name(const char *name, void *request)
{
    struct error ignored;
    if (name_check(name, &ignored) == 0)
        request_answer(request, FRAME_NAME, name, strlen(name));
}

static void answer_summary(const void *frames, size_t bytes, void *request)
{
    request_answer_frames(request, frames, bytes);
}

/* A stream that is in memory has no summary, and the operator asks it. */
static void answer_name_and_status(const char *name, void *context)
{
    struct operator_request *request = context;
    answer_name(name, request);
    inventory_read_summary(request->requests->broker->setup.inventory, name, answer_summary,
                           request);
}

/* A cluster's records name its streams. Only the replica that would serve one gives its figures. */
static void answer_record(const char *name, const struct stream_view *view, bool has_copy,
                          void *context)
{
    static const struct stream_status unreachable = { .persists = true,
                                                      .stall = STALL_NO_PRIMARY,
                                                      .is_unreachable = true };
    struct operator_request *request = context;
    const struct broker_setup *setup = &request->requests->broker->setup;
    int route = membership_route(view);
    bool is_own =
        route >= 0 && view->record.replicas[route] == directory_identity(setup->directory);
    if (!stream_record_is_live(&view->record) || (request->is_relayed && !is_own))
        return;
    answer_name(name, request);
    size_t named_bytes = request->answer_bytes;
    if (request->wants_statuses && is_own)
        inventory_read_summary(setup->inventory, name, answer_summary, request);
    else if (request->wants_statuses && route < 0)
        request_answer(request, FRAME_STATUS, &unreachable, sizeof(unreachable));
    if (request->answer_bytes > named_bytes)
        inspection_answer_record(view, request);
}

static void list_records(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    directory_each_stream(request->requests->broker->setup.directory, true, answer_record, request);
}

/* Streams of every core are named, and some twice. */
static void list_streams(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    const struct broker_context *broker = request->requests->broker;
    stats_each_open_stream(broker->setup.host->stats, answer_name, request);
    request->job_status =
        store_kind_for(broker->conf)
            ->list_streams(broker, request->wants_statuses ? answer_name_and_status : answer_name,
                           request);
}

/* A summary may hold any frame that this release has. */
static void begin(struct operator_request *request)
{
    bool is_cluster = request->requests->broker->setup.directory != NULL;
    uint32_t needed = is_cluster ? FEATURES_KNOWN : FEATURES_OF_STREAMS;
    request->has_begun = true;
    request->wants_statuses =
        request->link->hello.wants_statuses && (request->link->peer_features & needed) == needed;
    if (request->wants_statuses && relays_are_needed(request))
        relays_start(request);
    request_start_job(request, is_cluster ? list_records : list_streams);
}

/* The operator asks for whatever a broker has failed to give. */
static bool gather(struct operator_request *request)
{
    relays_pump(request->relays);
    if (!relays_have_ended(request->relays))
        return false;
    LIST_EACH(relay, &request->relays->list, struct relay, node)
        if (relay->has_ended && relay->frame_bytes > 0)
            request_answer_frames(request, relay->frames, relay->frame_bytes);
    return true;
}

int listing_step(struct operator_request *request, struct error *err)
{
    const struct broker_context *broker = request->requests->broker;
    if (!request->has_begun && request->link->hello.request == REQUEST_STANDING)
        return inspection_step(request, err);
    if (!request->has_begun)
        begin(request);
    if (request->is_job_running || (request->relays != NULL && !gather(request)))
        return REQUEST_WAITS;
    const struct catalog *catalog = broker->setup.catalog;
    if (catalog != NULL && catalog->absence.code != 0)
        link_notify(request->link, catalog->absence.text);
    char excess[ERROR_TEXT_BYTES];
    for (unsigned i = 0; i < LOG_DIRS_MAX && request->wants_statuses; i++)
        if (inventory_explain_excess(broker, i, excess, sizeof(excess)))
            link_notify(request->link, excess);
    if (request->job_status == 0)
        return REQUEST_IS_DONE;
    return error_system(err, request->job_status, "cannot list %s", broker->conf->broker.log_dir);
}
