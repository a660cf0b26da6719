#include "brokerd/stream/listing.h"

#include "brokerd/store/catalog.h"
#include "brokerd/store/kinds.h"

static void answer_name(const char *name, void *request)
{
    struct error ignored;
    if (name_check(name, &ignored) == 0)
        request_answer(request, FRAME_NAME, name, strlen(name));
}

/* Streams of every core are named, and some twice. */
static void list_streams(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    const struct broker_context *broker = request->requests->broker;
    stats_each_open_stream(broker->setup.host->stats, answer_name, request);
    request->job_status = store_kind_for(broker->conf)->list_streams(broker, answer_name, request);
}

int listing_step(struct operator_request *request, struct error *err)
{
    const struct broker_context *broker = request->requests->broker;
    if (!request->has_begun) {
        request->has_begun = true;
        request_start_job(request, list_streams);
    }
    if (request->is_job_running)
        return REQUEST_WAITS;
    const struct catalog *catalog = broker->setup.catalog;
    if (catalog != NULL && catalog->absence.code != 0)
        link_notify(request->link, catalog->absence.text);
    if (request->job_status == 0)
        return REQUEST_IS_DONE;
    return error_system(err, request->job_status, "cannot list %s", broker->conf->broker.log_dir);
}
