/* Where a receiver starts, and the memory that its feed is given. */
#include "base/diag.h"
#include "base/units.h"
#include "brokerd/feed.h"
#include "brokerd/pinning.h"
#include "brokerd/trouble.h"
#include "daemon/allocate.h"

/* Whether the stream exists, and its shape and its sender's address are not about to change. */
static bool is_steady(const struct stream *stream, const struct standing *standing)
{
    const struct inflow *inflow = &stream->inflow;
    if (id_is_zero(standing->id) || inflow->phase == INFLOW_CLEARING)
        return false;
    if (!stream_passes_through(stream))
        return true;
    if (inflow->phase == INFLOW_FLOWING)
        return inflow->source[0] != '\0';
    return stream->log != NULL ? inflow->phase != INFLOW_OPENING : standing->has_ended;
}

static int check_agreement(const struct feed *feed, struct error *err)
{
    const struct stream *stream = feed->stream;
    const struct hello *hello = &feed->link->hello;
    if (feed->plan.source == SOURCE_SENDER &&
        hello->shape.message_bytes != stream->route.shape.message_bytes)
        return error_set(
            err, -ERROR_CONFLICT,
            "the receiver's message_size is %s and the sender's is %s, but passthrough "
            "needs them equal; change broker_to_receiver.message_size",
            format_exact_size(hello->shape.message_bytes).text,
            format_exact_size(stream->route.shape.message_bytes).text);
    if (hello->verifies && stream->log == NULL && !stream->unlogged.has_checksums)
        return error_set(
            err, -ERROR_CONFLICT,
            "verify_checksums is true for the receiver but false for the sender and the "
            "broker, so there are none to verify; set it alike");
    return 0;
}

static int check_kept(const struct feed *feed, const struct standing *standing, uint64_t position,
                      struct error *err)
{
    if (position >= standing->first.position || feed->lag == LAG_SKIP)
        return 0;
    if (feed->stream->log != NULL)
        return log_check_kept(feed->stream->log, position, err);
    return error_set(err, -ESTALE,
                     "it has begun, and passthrough without persist keeps nothing for a latecomer; "
                     "start receivers first, and count them in broker.passthrough_receivers");
}

/* A viewer takes what there is. */
static bool takes_oldest(const struct feed *feed)
{
    const struct hello *hello = &feed->link->hello;
    return feed->lag == LAG_SKIP ||
           (hello->from == FROM_START && hello->mark.position == POSITION_OLDEST);
}

/* Gives -EAGAIN while the log is being searched. */
static int locate(struct feed *feed, const struct standing *standing, struct mark *mark,
                  struct error *err)
{
    struct stream *stream = feed->stream;
    uint64_t position = feed->link->hello.mark.position;
    if (feed->phase == FEED_LOCATING) {
        if (feed->seek.is_running)
            return -EAGAIN;
        *mark = feed->seek.mark;
        *err = feed->seek.error;
        return err->code != 0 ? trouble_judge_disk(err) : 0;
    }
    if (position > standing->end.position)
        return error_set(err, -ERANGE,
                         "receiver.from is %" PRIu64 ", and the stream has only %" PRIu64
                         " messages; give at most that, or \"end\"",
                         position, standing->end.position);
    if (check_kept(feed, standing, position, err) < 0)
        return error_code(err);
    *mark = position == standing->end.position ? standing->end : standing->first;
    if (position <= mark->position)
        return 0;
    log_seek_start(&feed->seek, stream->log, position, &stream->pump);
    feed_move(feed, FEED_LOCATING);
    return -EAGAIN;
}

/* A mark that the receiver or its cursor gives is compared when the first batch is cut. */
static int choose_start(struct feed *feed, const struct standing *standing, struct start *start,
                        struct error *err)
{
    const struct hello *hello = &feed->link->hello;
    const struct cursor *cursor =
        feed->keeps_cursor && hello->from == FROM_RESUME
            ? superblock_find_cursor(&feed->stream->log->superblock, feed->name)
            : NULL;
    if (!id_is_zero(hello->stream_id)) {
        start->mark = hello->mark;
    } else if (cursor != NULL) {
        start->is_at_cursor = true;
        start->mark = cursor->mark;
        start->bookmark = cursor->bookmark;
        start->gaps_from = cursor->gaps_from;
    } else if (hello->from == FROM_POSITION) {
        int status = locate(feed, standing, &start->mark, err);
        if (status < 0)
            return status;
    } else if (hello->from == FROM_END) {
        start->mark = standing->end;
    } else if (feed->stream->log != NULL && takes_oldest(feed)) {
        start->mark = standing->first;
    }
    return check_kept(feed, standing, start->mark.position, err);
}

/* A viewer never pulls from the sender, since that would hold it back. */
static enum batch_source choose_source(const struct feed *feed)
{
    const struct stream *stream = feed->stream;
    if (stream_passes_through(stream))
        return stream_sender(stream) != NULL && feed->lag != LAG_SKIP ? SOURCE_SENDER : SOURCE_LOG;
    bool is_live = route_is_open(&stream->route) && !stream->log->superblock.has_ended;
    return is_live ? stream->strategy.source : SOURCE_LOG;
}

static int plan_loans(struct feed *feed, enum batch_source source, struct error *err)
{
    struct stream *stream = feed->stream;
    struct feed_plan *plan = &feed->plan;
    const struct feed_plan before = *plan;
    feed_plan_loans(plan, stream->route.shape, source, stream_total_bytes(stream));
    if (pinning_update(stream, plan->buffers, err) < 0 ||
        (plan->buffers > 0 && route_want_buffers(&stream->route, plan->buffers, err) < 0)) {
        *plan = before;
        return error_code(err);
    }
    feed->loans = reallocate(feed->loans, plan->loans_max, sizeof(struct broker_batch *));
    return 0;
}

void feed_join_route(struct feed *feed)
{
    struct stream *stream = feed->stream;
    struct error err;
    if (!feed->may_join_route || stream->inflow.phase < INFLOW_OPENING ||
        choose_source(feed) != SOURCE_BUFFER)
        return;
    feed->may_join_route = false;
    if (plan_loans(feed, SOURCE_BUFFER, &err) == 0) {
        outlet_prepare(&feed->outlet, &stream->route.pool);
        return;
    }
    pinning_release(stream);
    diag_warning("stream %s: receiver %s goes on reading the log: %s", stream->name, feed->name,
                 err.text);
}

/* One that has missed nothing and holds the sender back never will. */
static int make_pools(struct feed *feed, const struct shape *cover, struct error *err)
{
    struct stream *stream = feed->stream;
    const struct feed_plan *plan = &feed->plan;
    const struct pool_layout layout = feed_offer_layout(&plan->shape);
    bool needs_reader = stream->log != NULL && (feed->lag != LAG_BLOCK || feed->has_missed);
    uint64_t bytes = pool_cost(layout, plan->shape.window) +
                     (needs_reader ? log_reader_cost(cover, plan->window_bytes) : 0);
    if (stream_charge(stream, bytes, "the receiver", err) < 0)
        return error_code(err);
    feed->charged_bytes = bytes;
    pool_init(&feed->offers, stream->broker->core, layout);
    if (pool_grow(&feed->offers, plan->shape.window, err) < 0)
        return error_code(err);
    return !needs_reader
               ? 0
               : log_reader_init(&feed->reader, stream->log, plan->window_bytes,
                                 feed->link->transport->shares_memory, &stream->pump, err);
}

static void send_start(struct feed *feed, struct start *start)
{
    struct stream *stream = feed->stream;
    start->shape = feed->plan.shape;
    if (feed->plan.source == SOURCE_SENDER) {
        core_random(stream->broker->core, &feed->ticket, sizeof(feed->ticket));
        link_send(stream_sender(stream), FRAME_ADMIT, &feed->ticket, sizeof(feed->ticket));
        start->ticket = feed->ticket;
        memcpy(start->direct_addresses, stream->inflow.source, sizeof(start->direct_addresses));
    }
    link_send(feed->link, FRAME_START, start, sizeof(*start));
}

static int plan(struct feed *feed, const struct standing *standing, struct start *start,
                struct error *err)
{
    struct stream *stream = feed->stream;
    const struct hello *hello = &feed->link->hello;
    enum batch_source source = choose_source(feed);
    feed->plan = feed_plan_make(standing->shape, hello->shape, stream_total_bytes(stream));
    feed->may_join_route = source == SOURCE_LOG && stream->strategy.source == SOURCE_BUFFER;
    if (!start->is_at_cursor)
        start->gaps_from = id_is_zero(hello->stream_id)
                               ? gap_list_counts_from(standing->gaps, start->mark.position)
                               : hello->gaps_from;
    feed->gaps_from = feed->untold_gaps_from = start->gaps_from;
    feed->claimed = start->mark.position;
    feed->counted_offset = start->mark.offset;
    feed->has_missed = source == SOURCE_LOG || feed->claimed < stream->route.retired.position;
    if (make_pools(feed, &standing->shape, err) < 0 || plan_loans(feed, source, err) < 0)
        return trouble_judge_receiver(feed, &standing->shape, err);
    if (check_agreement(feed, err) < 0)
        return error_code(err);

    outlet_init(&feed->outlet, &(struct outlet_setup){
                                   .core = stream->broker->core,
                                   .events = &feed_outlet_events,
                                   .wake = &stream->pump,
                                   .counters = stream->counters,
                                   .mode = hello->transfer_mode,
                                   .extents_max = feed->plan.shape.window * BATCH_EXTENTS_MAX,
                                   .start = start->mark,
                               });
    feed_move(feed, FEED_GREETING);
    send_start(feed, start);
    outlet_attach(&feed->outlet, feed->link, true);
    if (source != SOURCE_SENDER)
        outlet_prepare(&feed->outlet,
                       source == SOURCE_LOG ? &feed->reader.pool : &stream->route.pool);
    return 0;
}

int feed_start(struct feed *feed, struct error *err)
{
    const struct stream *stream = feed->stream;
    const struct standing standing = stream_standing(stream);
    const struct hello *hello = &feed->link->hello;
    struct start start = { .stream = standing.id, .content = standing.content };
    bool is_known = !id_is_zero(standing.id) || (stream->log != NULL && stream_is_loaded(stream));
    if (is_known && !id_is_zero(hello->stream_id) && !id_equal(hello->stream_id, standing.id))
        return error_set(err, -ESTALE,
                         "the stream that this receiver had read up to %s is gone; it was deleted "
                         "or begun anew, or the broker has another broker.log_dir",
                         format_mark(hello->mark).text);
    if (!is_steady(stream, &standing))
        return 0;
    int status = choose_start(feed, &standing, &start, err);
    if (status < 0)
        return status == -EAGAIN ? 0 : status;
    return plan(feed, &standing, &start, err);
}
