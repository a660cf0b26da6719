#include "brokerd/feed/feeds.h"

#include <stdlib.h>

#include "brokerd/feed/memory.h"
#include "brokerd/feed/range.h"
#include "brokerd/feed/serve.h"
#include "brokerd/feed/start.h"
#include "daemon/allocate.h"

static bool holds_back(const struct queue_reader *reader, const struct batch *batch)
{
    const struct feed *feed = OWNER_OF(reader, struct feed, queue_reader);
    if (!feed->terms.holds_sender || feed->awaits_time || !link_is_open(feed->link))
        return false;
    /* One that reads only the log may be a window behind, so that its reads overlap the writes. */
    if (feed_has_started(feed) && feed->sizing.source == SOURCE_LOG)
        return batch->mark.offset >=
               feed->rebatcher.outlet.pushed.offset + feed->sizing.window_bytes;
    return feed->fetcher.claimed < batch->end.position;
}

static void on_retiring(struct queue_reader *reader, const struct live_batch *batch)
{
    struct feed *feed = OWNER_OF(reader, struct feed, queue_reader);
    if (feed_has_started(feed))
        fetcher_on_retiring(&feed->fetcher, batch);
}

static void announce(struct feed *feed)
{
    if (!feed->is_announced)
        stream_info(feed->feeds->stream, "receiver %s attached from %s, with lag = %s", feed->name,
                    link_caller(feed->link).text, lag_policy_names[feed->lag]);
    feed->is_announced = true;
}

static void count_delivered(struct feed *feed)
{
    uint64_t offset = feed_ack(feed)->confirmed.offset;
    /* What a viewer has skipped was counted ahead. */
    if (offset > feed->counted_offset) {
        counter_add_progress(feed->feeds->stream->counters, COUNTER_bytes_delivered,
                             offset - feed->counted_offset);
        feed->counted_offset = offset;
    }
}

static void note_lost_acks(const struct feed *feed, const struct link *link)
{
    const struct outlet *outlet = &feed->rebatcher.outlet;
    const struct lost_ack entry = {
        link->hello.instance,
        feed->feeds->store->status.id,
        { max_u64(outlet->released_offset, outlet->setup.start.offset), feed->counted_offset,
          outlet->sent.offset },
    };
    lost_acks_note(feed->feeds->stream->broker->setup.lost_acks, &entry);
}

/* A receiver that returns has confirmed all before its mark, whatever the broker heard. */
static void count_lost_acks(const struct feed *feed)
{
    const struct stream_context *stream = feed->feeds->stream;
    const struct hello *hello = &feed->link->hello;
    struct counted_offsets counted;
    if (id_is_zero(hello->stream_id) ||
        !lost_acks_take(stream->broker->setup.lost_acks, hello, &counted))
        return;
    uint64_t offset = min_u64(hello->mark.offset, counted.offered);
    counter_add(stream->counters, COUNTER_bytes_acknowledged,
                offset - min_u64(offset, counted.acknowledged));
    counter_add(stream->counters, COUNTER_bytes_delivered,
                offset - min_u64(offset, counted.delivered));
}

static int advance(struct feed *feed, struct error *err)
{
    const struct store *store = feed->feeds->store;
    if (store->is_broken) {
        *err = store->failure;
        return error_code(err);
    }
    stream_tell_stall(feed->feeds->stream, feed->link, &feed->told_stall);
    if (!feed_has_started(feed) && feed_start(feed, err) < 0)
        return error_code(err);
    if (!feed_has_started(feed))
        return 0;
    announce(feed);
    if (feed->may_join_queue)
        feed_join_queue(feed);
    return feed_serve(feed, err);
}

static void destroy(struct feed *feed)
{
    feed_range_destroy(feed);
    feed_return_memory(feed);
    feed->feeds->count--;
    list_remove(&feed->queue_reader.node);
    list_remove(&feed->node);
    free(feed);
}

static void pump(struct feed *feed)
{
    const struct outlet *outlet = &feed->rebatcher.outlet;
    struct error err;
    count_delivered(feed);
    if (feed->link == NULL && log_reader_is_quiet(&feed->fetcher.reader) &&
        !feed->seek.is_running) {
        destroy(feed);
        return;
    }
    if (!link_is_open(feed->link))
        return;
    feed_follow_acks(feed);
    if (!feed->feeds->stream->broker->is_stopping) {
        if (advance(feed, &err) < 0)
            link_part(feed->link, &err);
    } else if (outlet->ack.released >= outlet->sent.position) {
        broker_dismiss(feed->link);
    }
}

void feeds_pump(struct feeds *feeds)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        pump(feed);
}

static void on_lost(struct feed *feed, const struct link *link, const struct error *why)
{
    struct feeds *feeds = feed->feeds;
    struct stream_context *stream = feeds->stream;
    char peer[2 * NAME_BYTES];
    struct error loss;
    if (feed_has_started(feed))
        note_lost_acks(feed, link);
    if (stream->broker->is_stopping || why->code == -ERROR_REJOIN)
        return;
    link_explain(link, why, text_format(peer, sizeof(peer), "receiver %s", feed->name), &loss);
    if (link->ending == ENDING_BY_US)
        error_format_prefix(&loss, "sent %s away", peer);
    counter_add(stream->counters, COUNTER_links_lost, 1);
    if (waiters_note(&stream->broker->waiters, link)) {
        stream_warning(stream, "%s", loss.text);
        feeds->events->tell_sender(feeds->owner, loss.text);
    }
    if (feed->phase == FEED_SERVING)
        store_on_peer_left(feeds->store, link, &loss);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct feed *feed = link->owner;
    struct feeds *feeds = feed->feeds;
    struct link *sender = feed_upstream(feed).link;
    feed->link = NULL;
    pinning_remove(&feeds->queue->pinning, &feed->pin);
    counter_subtract(feeds->stream->counters, COUNTER_links, 1);
    /* This goes out ahead of any ack that no longer waits for the receiver. */
    if (!id_is_zero(feed->ticket) && link_is_open(sender))
        link_send(sender, FRAME_DISMISS, &feed->ticket, sizeof(feed->ticket));
    count_delivered(feed);
    feed_follow_acks(feed);
    if (feed->terms.keeps_cursor && feed->phase == FEED_SERVING)
        feeds->store->kind->save_cursors(feeds->store);
    if (outlet_is_finished(&feed->rebatcher.outlet)) {
        store_on_peer_left(feeds->store, link, NULL);
        stream_info(feeds->stream, "receiver %s has all %s", feed->name,
                    feed->rebatcher.outlet.keeps_open ? "before its receiver.until" : "of it");
    } else {
        on_lost(feed, link, why);
    }
    stream_wake(feeds->stream);
}

int feeds_add(struct feeds *feeds, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_closed = on_closed };
    if (feeds->count == RECEIVERS_MAX)
        return error_set(err, -ERROR_SHORTAGE, "it already has %d receivers", RECEIVERS_MAX);
    struct feed *feed = allocate(1, sizeof(*feed));
    feed->feeds = feeds;
    feed->link = link;
    feed->lag = link->hello.lag;
    feed->terms = feeds->store->kind->terms_for(&link->hello);
    memcpy(feed->name, link->hello.name, sizeof(feed->name));
    feed->cursor = (struct feed_cursor){ .store = feeds->store, .name = feed->name };
    feed->queue_reader = (struct queue_reader){ .holds_back = holds_back, on_retiring };
    fetcher_init(&feed->fetcher, feeds->queue, &feed->sizing);
    feed_range_init(feed);
    pinning_add(&feeds->queue->pinning, &feed->pin, link);
    list_append(&feeds->queue->readers, &feed->queue_reader.node);
    list_append(&feeds->list, &feed->node);
    feeds->count++;
    link_adopt(link, &events, feed);
    link_welcome(link, store_welcome(feeds->store));
    counter_add(feeds->stream->counters, COUNTER_links, 1);
    count_lost_acks(feed);
    if (!waiters_include(&feeds->stream->broker->waiters, link))
        announce(feed);
    return 0;
}

void feeds_init(struct feeds *feeds, struct queue *queue, const struct feed_events *events,
                void *owner)
{
    *feeds = (struct feeds){ queue->stream, queue->store, queue, events, .owner = owner };
    list_init(&feeds->list);
}

const struct feed *feeds_find(const struct feeds *feeds, const char *name)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        if (feed->link != NULL && strcmp(feed->name, name) == 0)
            return feed;
    return NULL;
}

static bool is_served(const struct feed *feed)
{
    return link_is_open(feed->link) && feed->phase == FEED_SERVING;
}

static bool holds_retention(const struct feed *feed)
{
    const struct broker_conf *conf = &feed->feeds->stream->conf->broker;
    bool is_awaited = feed->terms.keeps_cursor && conf->retention.wait_for_receivers != WAIT_NEVER;
    return feed->link != NULL && feed_has_started(feed) && (feed->lag == LAG_BLOCK || is_awaited);
}

void feeds_describe(const struct feeds *feeds, struct store_peers *peers)
{
    peers->has_receiver = feeds->count > 0;
    peers->all_have_finished = true;
    peers->least_confirmed.position = peers->spared_position = UINT64_MAX;
    LIST_EACH(feed, &feeds->list, struct feed, node) {
        const struct ack *ack = feed_ack(feed);
        peers->served_count += is_served(feed);
        peers->has_returning_receiver |=
            feed->link != NULL && !id_is_zero(feed->link->hello.stream_id);
        peers->some_hold_cursors |= ack->holds_cursor != 0;
        peers->all_have_finished &= ack->end_confirmed != 0;
        if (ack->confirmed.position < peers->least_confirmed.position)
            peers->least_confirmed = ack->confirmed;
        if (holds_retention(feed))
            peers->spared_position = min_u64(peers->spared_position, ack->confirmed.position);
    }
}

/* A receiver that would hold the sender back anyway is given time to register its memory. */
bool feeds_are_ready(const struct feeds *feeds, uint32_t served_count)
{
    LIST_EACH(feed, &feeds->list, struct feed, node) {
        if (is_served(feed))
            served_count++;
        else if (feed->lag == LAG_BLOCK && !feed->awaits_time && link_is_open(feed->link))
            return false;
    }
    return served_count >= feeds->store->status.awaited_receivers;
}

bool feeds_rest(struct feeds *feeds)
{
    LIST_EACH(feed, &feeds->list, struct feed, node) {
        struct log_reader *reader = &feed->fetcher.reader;
        log_reader_close_file(reader);
        if (!feeds->stream->broker->setup.registers_memory && pool_rest(&reader->pool))
            return true;
    }
    return false;
}

bool feeds_have_open_link(const struct feeds *feeds)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        if (link_is_open(feed->link))
            return true;
    return false;
}

void feeds_tell(const struct feeds *feeds, const char *news)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        stream_tell(feeds->stream, feed->link, news);
}

static void ask_to_rejoin(struct feed *feed, const char *why)
{
    struct error err;
    error_format(&err, -ERROR_REJOIN, "%s", why);
    if (feed->link != NULL && feed_has_started(feed))
        link_part(feed->link, &err);
}

bool feeds_ask_to_rejoin(struct feeds *feeds, const char *why)
{
    bool is_clear = true;
    LIST_EACH(feed, &feeds->list, struct feed, node) {
        ask_to_rejoin(feed, why);
        is_clear &= !feed_has_started(feed);
    }
    return is_clear;
}

/* A broken stream goes with its last peer, so a rejoin would find nothing. */
void feeds_on_sender_lost(struct feeds *feeds)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        if (feed->sizing.source == SOURCE_SENDER && !feeds->store->is_broken)
            ask_to_rejoin(feed, "the sender that it pulled from has gone");
}

bool feeds_send_away(struct feeds *feeds, const struct error *why)
{
    LIST_EACH(feed, &feeds->list, struct feed, node)
        if (feed->link != NULL)
            link_part(feed->link, why);
    return feeds->count == 0;
}
