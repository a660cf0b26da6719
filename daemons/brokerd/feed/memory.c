#include "brokerd/feed/memory.h"

static uint64_t reader_cost(const struct feed *feed)
{
    const struct store *store = feed->feeds->store;
    return store->kind->reader_cost(&store->status.shape, feed->sizing.window_bytes);
}

/* One that has missed nothing and holds the sender back never will, and needs no reader. */
static int make_pools(struct feed *feed, struct error *err)
{
    bool needs_reader = !feed->terms.holds_sender || feed->fetcher.has_missed;
    uint64_t bytes = rebatcher_cost(&feed->sizing.shape) + (needs_reader ? reader_cost(feed) : 0);
    if (stream_charge(feed->feeds->stream, bytes, "the receiver", err) < 0)
        return error_code(err);
    feed->charged_bytes = bytes;
    if (rebatcher_init(&feed->rebatcher, &feed->fetcher, err) < 0 ||
        (needs_reader &&
         fetcher_open_reader(&feed->fetcher, transport_sharing(feed->link->transport), err) < 0))
        return error_code(err);
    feed->pin.own_bytes = fetcher_reader_bytes(&feed->fetcher);
    return 0;
}

int feed_take_live_memory(struct feed *feed, enum batch_source source, struct error *err)
{
    struct queue *queue = feed->feeds->queue;
    const struct feed_sizing before = feed->sizing;
    sizing_add_live(&feed->sizing, queue->shape, source, feed_upstream(feed).total_bytes);
    feed->pin.has_queue_pool = feed->sizing.buffers > 0;
    if (queue_want_buffers(queue, feed->sizing.buffers, err) < 0) {
        feed->sizing = before;
        feed->pin.has_queue_pool = false;
        pinning_release(&queue->pinning);
        return error_code(err);
    }
    fetcher_resize(&feed->fetcher);
    return 0;
}

static struct memory_need need_of_other_peers(const struct feed *feed)
{
    const struct feeds *feeds = feed->feeds;
    struct memory_need need = feeds->events->need_of_sender(feeds->owner);
    LIST_EACH(other, &feeds->list, struct feed, node) {
        if (other != feed && link_is_open(other->link)) {
            need.bytes += other->charged_bytes;
            need.pinned_bytes += pinning_cost(other->link, other->pin.own_bytes);
        }
    }
    return need;
}

/*
 * The least that a receiver needs is to read the log, once the sender has left. But a sender that
 * waits for its receivers does not finish first, so they all have to fit together.
 */
static int judge_shortage(const struct feed *feed, struct error *err)
{
    bool is_joint =
        feed_upstream(feed).link != NULL && feed->feeds->store->status.awaited_receivers > 0;
    uint64_t reader_bytes = is_joint && feed->terms.holds_sender ? 0 : reader_cost(feed);
    struct memory_need need = is_joint ? need_of_other_peers(feed) : (struct memory_need){ 0 };
    need.bytes += rebatcher_cost(&feed->sizing.shape) + reader_bytes;
    need.pinned_bytes += pinning_cost(
        feed->link, feed->pin.own_bytes > 0 ? feed->pin.own_bytes
                                            : min_u64(reader_bytes, feed->sizing.window_bytes));
    return stream_judge_shortage(
        feed->feeds->stream, need,
        is_joint ? "the receiver, with its stream's other peers," : "the receiver", err);
}

int feed_take_memory(struct feed *feed, enum batch_source source, struct error *err)
{
    feed->fetcher.has_missed |= source == SOURCE_LOG;
    if (make_pools(feed, err) < 0 || feed_take_live_memory(feed, source, err) < 0)
        return judge_shortage(feed, err);
    return 0;
}

void feed_return_memory(struct feed *feed)
{
    rebatcher_destroy(&feed->rebatcher);
    fetcher_destroy(&feed->fetcher);
    queue_unwant_buffers(feed->feeds->queue, feed->sizing.buffers);
    stream_refund(feed->feeds->stream, feed->charged_bytes);
}
