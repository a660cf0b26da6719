#include "brokerd/trouble.h"

#include "brokerd/pinning.h"

struct need {
    uint64_t bytes;
    uint64_t pinned_bytes;
};

static struct need need_of_sender(const struct stream *stream)
{
    const struct link *link = stream->inflow.link;
    const struct shape *shape = &link->hello.shape;
    if (stream->log == NULL)
        return (struct need){ route_cost(stream, *shape), pinning_cost(link, 0) };
    return (struct need){
        route_cost(stream, *shape) +
            log_cost(shape, stream->broker->conf->broker.concurrent_writes),
        pinning_cost(link, shape_pool_bytes(*shape)),
    };
}

static int judge(const struct stream *stream, struct need need, const char *what, struct error *err)
{
    const struct broker_setup *setup = &stream->broker->setup;
    if (err->code == -ERROR_SHORTAGE && budget_check_fit(setup->budget, need.bytes, what, err) == 0)
        budget_check_fit(setup->locked, need.pinned_bytes, what, err);
    return error_code(err);
}

int trouble_judge_sender(const struct stream *stream, struct error *err)
{
    return judge(stream, need_of_sender(stream), "the stream", err);
}

bool trouble_make_room(struct stream *stream)
{
    static const struct error why = {
        -ERROR_SHORTAGE, "its memory is needed for the stream's sender; raise broker.memory_limit, "
                         "or on verbs the broker's \"ulimit -l\""
    };
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        if (feed->link != NULL)
            link_part(feed->link, &why);
    if (stream->feed_count == 0)
        route_close(&stream->route);
    return stream->feed_count == 0;
}

/* Such a sender does not finish first, so it and the receivers have to fit together. */
static bool sender_waits_for_receivers(const struct stream *stream)
{
    return stream_passes_through(stream) && stream_sender(stream) != NULL &&
           (stream->log == NULL || stream->log->durable.position == 0);
}

static uint64_t reader_payload_bytes(const struct feed *feed)
{
    return feed->reader.pool.count * feed->reader.pool.layout.buffer_bytes;
}

static struct need need_of_other_peers(const struct feed *feed)
{
    struct need need = need_of_sender(feed->stream);
    LIST_EACH(other, &feed->stream->feeds, struct feed, node) {
        if (other != feed && link_is_open(other->link)) {
            need.bytes += other->charged_bytes;
            need.pinned_bytes += pinning_cost(other->link, reader_payload_bytes(other));
        }
    }
    return need;
}

/* Otherwise the least that a receiver needs is to read the log, once the sender has left. */
int trouble_judge_receiver(const struct feed *feed, const struct shape *cover, struct error *err)
{
    const struct stream *stream = feed->stream;
    const struct feed_plan *plan = &feed->plan;
    bool is_joint = sender_waits_for_receivers(stream);
    bool reads_log = stream->log != NULL && (!is_joint || feed->lag != LAG_BLOCK);
    uint64_t reader_bytes = reads_log ? log_reader_cost(cover, plan->window_bytes) : 0;
    struct need need = is_joint ? need_of_other_peers(feed) : (struct need){ 0 };
    need.bytes += pool_cost(feed_offer_layout(&plan->shape), plan->shape.window) + reader_bytes;
    need.pinned_bytes += pinning_cost(feed->link, feed->reader.pool.count > 0
                                                      ? reader_payload_bytes(feed)
                                                      : min_u64(reader_bytes, plan->window_bytes));
    return judge(stream, need,
                 is_joint ? "the receiver, with its stream's other peers," : "the receiver", err);
}

int trouble_judge_disk(struct error *err)
{
    static const int faults[] = { EIO,    EREMOTEIO, EUCLEAN,  EROFS,     EACCES, EPERM,
                                  ENODEV, ENXIO,     ENOTCONN, ETIMEDOUT, EAGAIN };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (err->code == -faults[i])
            err->code = -ERROR_AWAY;
    return error_code(err);
}
