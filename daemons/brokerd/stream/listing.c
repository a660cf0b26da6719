#include "brokerd/stream/listing.h"

#include "brokerd/store/catalog.h"
#include "brokerd/store/inventory.h"
#include "brokerd/store/kinds.h"
#include "brokerd/stream/inspection.h"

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

int listing_step(struct operator_request *request, struct error *err)
{
    const struct broker_context *broker = request->requests->broker;
    if (!request->has_begun && request->link->hello.request == REQUEST_STANDING)
        return inspection_step(request, err);
    if (!request->has_begun) {
        request->has_begun = true;
        /* A summary may hold any frame that this release has. */
        request->wants_statuses =
            request->link->hello.wants_statuses &&
            (request->link->peer_features & FEATURES_OF_STREAMS) == FEATURES_OF_STREAMS;
        request_start_job(request, list_streams);
    }
    if (request->is_job_running)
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
