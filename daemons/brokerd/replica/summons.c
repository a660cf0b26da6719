#include "brokerd/replica/summons.h"

static void on_welcome(struct link *link, const struct welcome *welcome)
{
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    return 0;
}

static void on_closed(struct link *link, const struct error *why)
{
    struct summons *summons = link->owner;
    summons->link = NULL;
    stream_wake(summons->replica->stream);
}

/* If it fails, the next client does as well. */
static void dial(struct summons *summons)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    const struct replica *replica = summons->replica;
    const struct stream_context *stream = replica->stream;
    const struct link_setup setup = { stream->core, &stream->conf->pipeline, &events, summons,
                                      .stats = stream->broker->setup.host->stats };
    struct hello hello = { .role = PEER_OPERATOR,
                           .request = REQUEST_STAT,
                           .channels = 1,
                           .shape = conf_shape(&stream->conf->sender_to_broker) };
    struct error ignored;
    unsigned rail = 0; /* any, so that a dead one does not fail every summons */
    core_random(stream->core, &rail, sizeof(rail));
    memcpy(hello.stream, stream->name, sizeof(hello.stream));
    if (directory_plan(replica->directory, replica->view.record.replicas[0], &summons->plan,
                       &ignored) == 0)
        summons->link = link_dial(&setup, &summons->plan, rail, &hello);
}

void summons_pump(struct summons *summons, bool has_primary)
{
    const struct replica *replica = summons->replica;
    const bool is_stopping = replica->stream->broker->is_stopping;
    if (summons->link != NULL && is_stopping)
        link_close(summons->link, &broker_stopped);
    if (!summons->is_needless && !has_primary && !is_stopping &&
        stream_record_find(&replica->view.record, replica->identity) > 0 &&
        (replica_is_mending(replica) || replica_report(replica).is_partial))
        dial(summons);
    summons->is_needless = true;
}
