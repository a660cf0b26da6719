#include "brokerd/feed/start.h"

#include "base/units.h"
#include "brokerd/feed/memory.h"
#include "brokerd/feed/range.h"

/* Whether the stream exists, and its shape and its sender's address are not about to change. */
static bool is_steady(const struct feeds *feeds, const struct upstream *upstream)
{
    const struct store_status *status = &feeds->store->status;
    if (id_is_zero(status->id) || upstream->state == UPSTREAM_CHANGING)
        return false;
    if (!stream_passes_through(feeds->stream))
        return true;
    if (upstream->state == UPSTREAM_FLOWING)
        return upstream->direct_addresses[0] != '\0';
    return upstream->state != UPSTREAM_OPENING &&
           (status->is_readable || (status->has_ended && upstream->state == UPSTREAM_NONE));
}

static int check_agreement(const struct feed *feed, struct error *err)
{
    const struct hello *hello = &feed->link->hello;
    uint32_t senders = feed->feeds->queue->shape.message_bytes;
    if (feed->sizing.source == SOURCE_SENDER && !feed_upstream(feed).link->hello.grows &&
        hello->shape.message_bytes != senders)
        return error_set(
            err, -ERROR_CONFLICT,
            "the receiver's message_size is %s and the sender's is %s, but passthrough "
            "needs them equal; change broker_to_receiver.message_size",
            format_exact_size(hello->shape.message_bytes).text, format_exact_size(senders).text);
    if (hello->verifies && !feed->feeds->store->status.has_checksums)
        return error_set(
            err, -ERROR_CONFLICT,
            "verify_checksums is true for the receiver but false for the sender and the "
            "broker, so there are none to verify; set it alike");
    return 0;
}

static int check_kept(const struct feed *feed, uint64_t position, struct error *err)
{
    const struct store *store = feed->feeds->store;
    if (position >= store->status.first.position || feed->lag == LAG_SKIP)
        return 0;
    return store->kind->refuse_position(store, position, err);
}

static int take_seek(const struct feed *feed, struct mark *mark, struct error *err)
{
    if (feed->seek.is_running)
        return -EAGAIN;
    *mark = feed->seek.mark;
    *err = feed->seek.error;
    /* A viewer takes what retention has left. */
    if (err->code == 0 || (err->code == -ESTALE && feed->lag == LAG_SKIP))
        return 0;
    return store_judge_read_error(feed->feeds->store, err);
}

static int locate_time(struct feed *feed, struct mark *mark, struct error *err)
{
    struct store *store = feed->feeds->store;
    uint64_t time_ns = feed->link->hello.from_ns;
    feed->awaits_time =
        store->status.last_ns < time_ns && !store->status.has_ended && !feed_is_past(feed, time_ns);
    if (feed->awaits_time)
        return -EAGAIN;
    store->kind->seek_time(store, &feed->seek, time_ns);
    feed_move(feed, FEED_LOCATING);
    return take_seek(feed, mark, err);
}

/* Gives -EAGAIN while the log is being searched, or the time is yet to come. */
static int locate(struct feed *feed, struct mark *mark, struct error *err)
{
    struct store *store = feed->feeds->store;
    const struct store_status *status = &store->status;
    uint64_t position = feed->link->hello.mark.position;
    if (feed->phase == FEED_LOCATING)
        return take_seek(feed, mark, err);
    if (feed->link->hello.from_ns != 0)
        return locate_time(feed, mark, err);
    if (store_check_position(store, position, err) < 0 || check_kept(feed, position, err) < 0)
        return error_code(err);
    *mark = position == status->end.position ? status->end : status->first;
    if (position <= mark->position)
        return 0;
    store->kind->seek(store, &feed->seek, position);
    feed_move(feed, FEED_LOCATING);
    return -EAGAIN;
}

/* A mark that the receiver or its cursor gives is compared when the first batch is made. */
static int choose_mark(struct feed *feed, struct start *start, struct error *err)
{
    const struct store *store = feed->feeds->store;
    const struct hello *hello = &feed->link->hello;
    const struct cursor *cursor = feed->terms.keeps_cursor && hello->from == FROM_RESUME
                                      ? store_find_cursor(store, feed->name)
                                      : NULL;
    if (!id_is_zero(hello->stream_id)) {
        start->mark = hello->mark;
        start->gaps_from = hello->gaps_from;
        return 0;
    }
    if (cursor != NULL) {
        start->is_at_cursor = true;
        start->mark = cursor->mark;
        start->bookmark = cursor->bookmark;
        start->gaps_from = cursor->gaps_from;
        return 0;
    }
    int status = hello->from == FROM_POSITION ? locate(feed, &start->mark, err) : 0;
    if (hello->from == FROM_END)
        start->mark = store->status.end;
    else if (hello->from != FROM_POSITION && feed->terms.takes_oldest)
        start->mark = store->status.first;
    start->gaps_from = gap_list_counts_from(store->status.gaps, start->mark.position);
    return status;
}

/* A viewer never pulls from the sender, since that would hold it back. */
static enum batch_source choose_source(const struct feed *feed, const struct upstream *upstream)
{
    const struct feeds *feeds = feed->feeds;
    if (stream_passes_through(feeds->stream))
        return upstream->link != NULL && feed->lag != LAG_SKIP ? SOURCE_SENDER : SOURCE_LOG;
    bool is_live = feeds->queue->is_open && !feeds->store->status.is_ending;
    return is_live ? feeds->stream->strategy.source : SOURCE_LOG;
}

void feed_join_queue(struct feed *feed)
{
    const struct upstream upstream = feed_upstream(feed);
    struct error err;
    if (upstream.state < UPSTREAM_OPENING || choose_source(feed, &upstream) != SOURCE_BUFFER)
        return;
    feed->may_join_queue = false;
    if (feed_take_live_memory(feed, SOURCE_BUFFER, &err) == 0)
        outlet_prepare(&feed->rebatcher.outlet, &feed->feeds->queue->pool);
    else
        stream_warning(feed->feeds->stream, "receiver %s goes on reading the log: %s", feed->name,
                       err.text);
}

/* For a receiver that is to pull from the sender, and may not have the sender's key. */
static int send_direct_key(struct link *receiver, const struct link *sender, struct error *err)
{
    struct key key;
    if (key_equal(&receiver->key, &sender->key))
        return 0;
    if ((receiver->peer_features & sender->peer_features & FEATURE_DIRECT_KEYS) == 0)
        return error_set(err, -ERROR_CONFLICT,
                         "the receiver's key is not the sender's, and the %s is too old for "
                         "passthrough with two keys; upgrade that, or give both the same key",
                         (sender->peer_features & FEATURE_DIRECT_KEYS) == 0 ? "sender"
                                                                            : "receiver");
    if (link_make_direct_key(sender, receiver->key.only_reads, &key, err) < 0 ||
        link_seal_key(receiver, key.bytes, err) < 0)
        return error_code(err);
    link_send(receiver, FRAME_DIRECT_KEY, key.bytes, sizeof(key.bytes));
    return 0;
}

static void send_start(struct feed *feed, const struct upstream *upstream, struct start *start)
{
    start->shape = feed->sizing.shape;
    if (feed->sizing.source == SOURCE_SENDER) {
        core_random(feed->feeds->stream->core, &feed->ticket, sizeof(feed->ticket));
        link_send(upstream->link, FRAME_ADMIT, &feed->ticket, sizeof(feed->ticket));
        start->ticket = feed->ticket;
        memcpy(start->direct_addresses, upstream->direct_addresses,
               sizeof(start->direct_addresses));
    }
    link_send(feed->link, FRAME_START, start, sizeof(*start));
}

static int begin(struct feed *feed, const struct upstream *upstream, struct start *start,
                 struct error *err)
{
    const struct feeds *feeds = feed->feeds;
    const struct hello *hello = &feed->link->hello;
    struct outlet *outlet = &feed->rebatcher.outlet;
    enum batch_source source = choose_source(feed, upstream);
    feed->sizing = sizing_make(feeds->store->status.shape, hello->shape, upstream->total_bytes);
    feed->may_join_queue = source == SOURCE_LOG && feeds->stream->strategy.source == SOURCE_BUFFER;
    feed->cursor.gaps_from = feed->untold_gaps_from = start->gaps_from;
    feed->counted_offset = start->mark.offset;
    fetcher_start_at(&feed->fetcher, start->mark.position,
                     feed->seek.address.offset > 0 ? &feed->seek.address : NULL);
    if (feed_take_memory(feed, source, err) < 0 || check_agreement(feed, err) < 0 ||
        (feed->sizing.source == SOURCE_SENDER &&
         send_direct_key(feed->link, upstream->link, err) < 0))
        return error_code(err);

    rebatcher_start(&feed->rebatcher, hello_mode(hello), start->mark);
    feed_move(feed, FEED_STARTED);
    send_start(feed, upstream, start);
    outlet_attach(outlet, feed->link, true);
    if (source != SOURCE_SENDER)
        outlet_prepare(outlet,
                       source == SOURCE_LOG ? &feed->fetcher.reader.pool : &feeds->queue->pool);
    return 0;
}

int feed_start(struct feed *feed, struct error *err)
{
    const struct store_status *status = &feed->feeds->store->status;
    const struct hello *hello = &feed->link->hello;
    const struct upstream upstream = feed_upstream(feed);
    struct start start = { .stream = status->id, .content = status->content };
    if (!feed->feeds->store->terms.serves)
        return 0;
    if (status->is_known && !id_is_zero(hello->stream_id) &&
        !id_equal(hello->stream_id, status->id))
        return error_set(err, -ESTALE,
                         "the stream that this receiver had read up to %s is gone; it was deleted "
                         "or begun anew, or the broker has another broker.log_dir",
                         format_mark(hello->mark).text);
    if (!is_steady(feed->feeds, &upstream))
        return 0;
    int result = choose_mark(feed, &start, err);
    if (result < 0)
        return result == -EAGAIN ? 0 : result;
    if (check_kept(feed, start.mark.position, err) < 0)
        return error_code(err);
    return begin(feed, &upstream, &start, err);
}
