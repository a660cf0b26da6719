#include "brokerd/stream/admission.h"

#include <stdlib.h>

#include "daemon/allocate.h"

#define APPLICANTS_MAX (4 * RECEIVERS_MAX)

struct applicant {
    struct list node;
    struct admission *admission;
    struct link *link;
    struct id rival; /* the link that was probed */
    uint64_t probe;
};

static void leave(struct applicant *applicant)
{
    stream_wake(&applicant->admission->parts->context);
    applicant->admission->count--;
    list_remove(&applicant->node);
    free(applicant);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct applicant *applicant = link->owner;
    struct stream_context *stream = &applicant->admission->parts->context;
    if (link->ending == ENDING_BY_US && why->code != -ERROR_AWAY && why->code != -ERROR_REJOIN &&
        waiters_note(&stream->broker->waiters, link))
        stream_warning(stream, "turned away %s: %s", link_caller(link).text, why->text);
    leave(applicant);
}

void admission_init(struct admission *admission, struct stream_parts *parts)
{
    *admission = (struct admission){ .parts = parts };
    list_init(&admission->applicants);
}

int admission_add(struct admission *admission, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_closed };
    if (admission->count == APPLICANTS_MAX)
        return error_set(err, -ERROR_AWAY, "too many peers are waiting for this stream");
    struct applicant *applicant = allocate(1, sizeof(*applicant));
    applicant->admission = admission;
    applicant->link = link;
    list_append(&admission->applicants, &applicant->node);
    admission->count++;
    link_adopt(link, &events, applicant);
    link_keep_waiting(link);
    return 0;
}

static struct link *rival_of(const struct stream_parts *parts, const struct hello *hello)
{
    if (hello->role == PEER_SENDER)
        return parts->ingest.link;
    const struct feed *feed = feeds_find(&parts->feeds, hello->name);
    return feed != NULL ? feed->link : NULL;
}

static int contend(struct applicant *applicant, struct link *rival, struct error *err)
{
    struct stream_parts *parts = applicant->admission->parts;
    const struct hello *hello = &applicant->link->hello;
    if (id_equal(rival->hello.instance, hello->instance)) {
        error_format(err, -ECONNRESET, "it has connected again");
        link_close(rival, err);
    } else if (link_is_open(rival) && !id_equal(applicant->rival, rival->greeting.link)) {
        applicant->rival = rival->greeting.link;
        applicant->probe = link_probe(rival, &parts->context.pump);
    } else if (link_is_open(rival) && rival->probes_answered >= applicant->probe) {
        /* A newcomer that is still comparing may yet be refused, so the earlier sender waits. */
        bool may_leave = !id_is_zero(hello->stream_id) && parts->ingest.phase <= INGEST_COMPARING;
        if (hello->role == PEER_SENDER)
            return error_set(err, may_leave ? -ERROR_AWAY : -ERROR_REFUSED,
                             "it already has a sender; choose another pipeline.stream");
        return error_set(err, -ERROR_REFUSED,
                         "it already has a receiver named %s; choose another receiver.name",
                         hello->name);
    }
    return 0;
}

/* Receivers and groups take their names from one stock, since each has a cursor under it. */
static int check_name(const struct stream_parts *parts, const struct hello *hello,
                      struct error *err)
{
    const struct cursor *cursor = store_find_cursor(parts->store, hello->name);
    if (hello_is_of_member(hello) && feeds_find(&parts->feeds, hello->name) != NULL)
        return error_set(err, -ERROR_REFUSED,
                         "it already has a receiver named %s; choose another receiver.group",
                         hello->name);
    if (hello->role == PEER_RECEIVER && !hello_is_of_member(hello) &&
        (groups_find(&parts->groups, hello->name) != NULL ||
         (cursor != NULL && cursor_is_of_group(cursor))))
        return error_set(err, -ERROR_REFUSED,
                         "it already has a group named %s; choose another receiver.name, or set "
                         "receiver.group to join it",
                         hello->name);
    return 0;
}

/* Returns 1 once the link is the stream's. */
static int decide(struct applicant *applicant, struct error *err)
{
    struct stream_parts *parts = applicant->admission->parts;
    struct link *link = applicant->link;
    if (replication_check_admission(&parts->replication, &link->hello, err) < 0 ||
        parts->store->kind->admit(parts->store, &link->hello, err) < 0 ||
        check_name(parts, &link->hello, err) < 0)
        return error_code(err);
    if (hello_is_of_member(&link->hello))
        return groups_add_member(&parts->groups, link, err) < 0 ? error_code(err) : 1;
    struct link *rival = rival_of(parts, &link->hello);
    if (rival != NULL)
        return contend(applicant, rival, err);
    int status = link->hello.role == PEER_SENDER ? ingest_attach(&parts->ingest, link, err)
                                                 : feeds_add(&parts->feeds, link, err);
    return status < 0 ? status : 1;
}

void admission_pump(struct admission *admission)
{
    const struct stream_parts *parts = admission->parts;
    LIST_EACH(applicant, &admission->applicants, struct applicant, node) {
        struct error err;
        if (parts->context.broker->is_stopping)
            broker_dismiss(applicant->link);
        if (applicant->link->state != LINK_DECIDING || !parts->store->status.is_loaded ||
            replication_holds_admission(&parts->replication))
            continue;
        int status = decide(applicant, &err);
        if (status < 0)
            link_part(applicant->link, &err);
        if (status > 0)
            leave(applicant);
    }
}

void admission_send_away(struct admission *admission, const struct error *why)
{
    LIST_EACH(applicant, &admission->applicants, struct applicant, node)
        link_part(applicant->link, why);
}
