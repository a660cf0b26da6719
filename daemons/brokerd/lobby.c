#include "brokerd/lobby.h"

#include <stdlib.h>

#include "base/diag.h"
#include "brokerd/feed.h"
#include "daemon/allocate.h"

#define APPLICANTS_MAX (4 * RECEIVERS_MAX)

struct applicant {
    struct list node;
    struct stream *stream;
    struct link *link;
    struct id rival; /* the link that was probed */
    uint64_t probe;
};

static void leave(struct applicant *applicant)
{
    list_remove(&applicant->node);
    free(applicant);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct applicant *applicant = link->owner;
    if (link->ending == ENDING_BY_US && why->code != -ERROR_AWAY &&
        waiters_note(&applicant->stream->broker->waiters, link))
        diag_warning("stream %s: turned away %s: %s", applicant->stream->name,
                     address_format(&link->peer).text, why->text);
    stream_wake(applicant->stream);
    leave(applicant);
}

int lobby_enter(struct stream *stream, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_closed };
    unsigned count = 0;
    LIST_EACH(other, &stream->lobby, struct applicant, node)
        count++;
    if (count == APPLICANTS_MAX)
        return error_set(err, -ERROR_AWAY, "too many peers are waiting for this stream");
    struct applicant *applicant = allocate(1, sizeof(*applicant));
    applicant->stream = stream;
    applicant->link = link;
    list_append(&stream->lobby, &applicant->node);
    link_adopt(link, &events, applicant);
    link_keep_waiting(link);
    return 0;
}

static struct link *rival_of(const struct stream *stream, const struct hello *hello)
{
    if (hello->role == PEER_SENDER)
        return stream->inflow.link;
    const struct feed *feed = feed_find(stream, hello->name);
    return feed != NULL ? feed->link : NULL;
}

static int contend(struct applicant *applicant, struct link *rival, struct error *err)
{
    const struct hello *hello = &applicant->link->hello;
    if (id_equal(rival->hello.instance, hello->instance)) {
        error_format(err, -ECONNRESET, "it has connected again");
        link_close(rival, err);
    } else if (link_is_open(rival) && !id_equal(applicant->rival, rival->greeting.link)) {
        applicant->rival = rival->greeting.link;
        applicant->probe = link_probe(rival, &applicant->stream->pump);
    } else if (link_is_open(rival) && rival->probes_answered >= applicant->probe) {
        /* A newcomer that is still comparing may yet be refused, so the earlier sender waits. */
        bool may_leave =
            !id_is_zero(hello->stream_id) && applicant->stream->inflow.phase <= INFLOW_PLACED;
        if (hello->role == PEER_SENDER)
            return error_set(err, may_leave ? -ERROR_AWAY : -ERROR_REFUSED,
                             "it already has a sender; choose another pipeline.stream");
        return error_set(err, -ERROR_REFUSED,
                         "it already has a receiver named %s; choose another receiver.name",
                         hello->name);
    }
    return 0;
}

/* Returns 1 once the link is the stream's. */
static int decide(struct applicant *applicant, struct error *err)
{
    struct stream *stream = applicant->stream;
    struct link *link = applicant->link;
    bool is_sender = link->hello.role == PEER_SENDER;
    if (stream->log == NULL && stream->failure.code != 0)
        return unlogged_refuse(stream, &link->hello, err);
    if (stream->is_broken || (is_sender && stream->failure.code != 0)) {
        *err = stream->failure;
        return error_code(err);
    }
    struct link *rival = rival_of(stream, &link->hello);
    if (rival != NULL)
        return contend(applicant, rival, err);
    return (is_sender ? inflow_attach : feed_create)(stream, link, err) < 0 ? error_code(err) : 1;
}

void lobby_pump(struct stream *stream)
{
    LIST_EACH(applicant, &stream->lobby, struct applicant, node) {
        struct error err;
        if (broker_is_stopping(stream->broker))
            broker_dismiss(applicant->link);
        if (applicant->link->state != LINK_DECIDING || !stream_is_loaded(stream))
            continue;
        int status = decide(applicant, &err);
        if (status < 0)
            link_part(applicant->link, &err);
        if (status > 0) {
            leave(applicant);
            stream_wake(stream);
        }
    }
}
