#include "brokerd/stream/stream.h"

#include <stdlib.h>

#include "brokerd/stream/operations.h"
#include "daemon/allocate.h"

#define SECONDS_BEFORE_RESTING 5

static bool is_unused(struct stream *stream)
{
    struct store *store = stream->parts.store;
    return !parts_have_clients(&stream->parts) && stream->admission.count == 0 &&
           stream->requests.count == 0 && store->status.is_loaded &&
           replication_prepare_unloading(&stream->parts.replication) &&
           store->kind->prepare_unloading(store);
}

/* A stream that was only looked at is no newer for that. */
static void close_counters(const struct stream *stream, bool is_worth_showing)
{
    const struct stream_context *context = &stream->parts.context;
    struct stats *stats = context->broker->setup.host->stats;
    stats_note_use(stats, context->counters,
                   stream->has_had_peer ? core_unix_now(context->core) : context->time_ns);
    if (is_worth_showing)
        stats_close_stream(context->counters);
    else
        stats_drop_stream(stats, context->counters);
}

static void destroy(struct stream *stream)
{
    struct stream_context *context = &stream->parts.context;
    const struct store *store = stream->parts.store;
    bool is_worth_showing = store->kind->is_worth_showing(store);
    operations_leave_summary(&stream->parts);
    announcer_close(&stream->announcer, &stream->parts);
    lag_gauges_close(&stream->lag);
    stall_watch_stop(&stream->stall);
    parts_destroy(&stream->parts);
    close_counters(stream, is_worth_showing);
    task_cancel(&context->pump);
    list_remove(&stream->node);
    broker_wake(context->broker);
    free(stream);
}

/* An idle stream settles its log and gives its buffers' pages back. The stall watch wakes it each
 * second. */
static void rest_if_idle(struct stream *stream)
{
    struct stream_context *context = &stream->parts.context;
    if (stream->stall.still_seconds < SECONDS_BEFORE_RESTING ||
        stream->stall.progress != cell_get(&context->counters->progress)) {
        stream->has_rested = false;
        return;
    }
    if (stream->has_rested)
        return;
    store_rest(stream->parts.store);
    primary_rest(&stream->parts.replication.primary);
    if ((!context->broker->setup.registers_memory && pool_rest(&stream->parts.queue.pool)) ||
        feeds_rest(&stream->parts.feeds) || groups_rest(&stream->parts.groups))
        task_yield(context->core, &context->pump);
    else
        stream->has_rested = true;
}

static enum stall stall_of_shortage(const struct error *shortage)
{
    return error_is_of_descriptors(shortage->code) ? STALL_DESCRIPTORS : STALL_DISK_FULL;
}

/* One turn. Receivers see each batch's new state before the queue may retire it. */
static void pump(struct task *task)
{
    struct stream *stream = OWNER_OF(task, struct stream, parts.context.pump);
    struct stream_parts *parts = &stream->parts;
    struct store *store = parts->store;
    store->kind->begin_turn(store);
    replication_begin_turn(&parts->replication);
    parts->context.stall = store->status.shortage != NULL
                               ? stall_of_shortage(store->status.shortage)
                               : stream->stall.current;
    queue_follow_store(&parts->queue);
    feeds_pump(&parts->feeds);
    groups_pump(&parts->groups);
    store_follow_receivers(store);
    queue_retire(&parts->queue);
    ingest_pump(&parts->ingest);
    stream->has_had_peer |= stream->admission.count > 0;
    admission_pump(&stream->admission);
    requests_pump(&stream->requests);
    bool is_over = is_unused(stream);
    replication_end_turn(&parts->replication);
    store->kind->end_turn(store);
    announcer_pump(&stream->announcer, parts);
    lag_gauges_update(&stream->lag);
    rest_if_idle(stream);
    if (!is_over)
        return;
    if (!parts->replication.wants_deletion && store_begin_removal(store))
        parts_delete_stream(parts);
    else
        destroy(stream);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    struct stream_parts *parts = &OWNER_OF(watch, struct stream, stall)->parts;
    const struct store *store = parts->store;
    stream_wake(&parts->context); /* to pass the cause on, and to see to retention */
    if (store->has_lost_writes)
        return STALL_DISK_FAILED;
    if (store->status.shortage != NULL)
        return stall_of_shortage(store->status.shortage);
    if (!store->status.is_loaded)
        return STALL_DISK;
    if (replication_stall_cause(&parts->replication) != STALL_NONE)
        return replication_stall_cause(&parts->replication);
    if (replication_follows(&parts->replication))
        return store->status.written > store->status.synced ? STALL_DISK : STALL_NONE;
    if (store->status.has_ended && parts->ingest.phase != INGEST_COMPARING)
        return STALL_RECEIVER;
    return ingest_stall_cause(&parts->ingest);
}

static void start(struct stream *stream)
{
    struct stream_parts *parts = &stream->parts;
    struct stream_context *context = &parts->context;
    stream->stall = (struct stall_watch){
        .core = context->core,
        .counters = context->counters,
        .stream = context->name,
        .cause = stall_cause,
        .detail = parts->store->hold,
    };
    stall_watch_start(&stream->stall);
    lag_gauges_init(&stream->lag, parts);
    admission_init(&stream->admission, parts);
    requests_init(&stream->requests, context->broker, &context->pump, operations_step, parts);
    list_append(&stream->streams->list, &stream->node);
}

static bool has_clients(void *owner)
{
    return parts_have_clients(owner);
}

static bool wants_stream(void *owner)
{
    const struct link *sender = ((const struct stream_parts *)owner)->ingest.link;
    return link_is_open(sender) &&
           (id_is_zero(sender->hello.stream_id) || sender->hello.mark.position == 0);
}

static void send_away(void *owner, const struct error *why, enum audience audience)
{
    struct stream *stream = OWNER_OF(owner, struct stream, parts);
    if (stream->parts.ingest.link != NULL)
        link_part(stream->parts.ingest.link, why);
    if (audience >= AUDIENCE_CLIENTS) {
        feeds_send_away(&stream->parts.feeds, why);
        groups_send_away(&stream->parts.groups, why);
    }
    if (audience == AUDIENCE_ALL) {
        admission_send_away(&stream->admission, why);
        operations_send_away(&stream->requests, why);
    }
}

static void tell(void *owner, const char *news)
{
    parts_tell(owner, news);
}

static int create(struct streams *streams, const char *name, struct stream **out, struct error *err)
{
    static const struct replication_events events = { has_clients, wants_stream, send_away, tell };
    struct broker_context *broker = streams->broker;
    bool was_shown = stats_has_stream(broker->setup.host->stats, name);
    struct counters *counters = stats_open_stream(broker->setup.host->stats, name, err);
    if (counters == NULL)
        return error_code(err);
    struct stream *stream = allocate(1, sizeof(*stream));
    struct stream_context *context = &stream->parts.context;
    stream->streams = streams;
    stream->name_hash = name_hash(name);
    *context = (struct stream_context){ broker, broker->core, broker->conf,
                                        strategy_of(&broker->conf->broker), .counters = counters };
    text_format(context->name, sizeof(context->name), "%s", name);
    task_init(&context->pump, pump);
    if (parts_init(&stream->parts, was_shown, &events, err) < 0) {
        close_counters(stream, was_shown);
        free(stream);
        return error_code(err);
    }
    start(stream);
    *out = stream;
    return 0;
}

static struct stream *find(const struct streams *streams, const char *name)
{
    LIST_EACH(stream, &streams->list, struct stream, node)
        if (strcmp(stream->parts.context.name, name) == 0)
            return stream;
    return NULL;
}

int streams_get(struct streams *streams, const char *name, struct stream **out, struct error *err)
{
    if ((*out = find(streams, name)) == NULL && create(streams, name, out, err) < 0)
        return error_code(err);
    stream_wake(&(*out)->parts.context);
    return 0;
}

void streams_wake(struct streams *streams)
{
    LIST_EACH(stream, &streams->list, struct stream, node)
        stream_wake(&stream->parts.context);
}

bool streams_include(const struct streams *streams, uint32_t name_hash)
{
    LIST_EACH(stream, &streams->list, struct stream, node)
        if (stream->name_hash == name_hash)
            return true;
    return false;
}

unsigned streams_count_starting(const struct streams *streams)
{
    unsigned count = 0;
    LIST_EACH(stream, &streams->list, struct stream, node) {
        const struct ingest *ingest = &stream->parts.ingest;
        count +=
            stream->admission.count > 0 || (ingest->link != NULL && ingest->phase < INGEST_FLOWING);
    }
    return count;
}

unsigned streams_count_loading(const struct streams *streams)
{
    unsigned count = 0;
    LIST_EACH(stream, &streams->list, struct stream, node)
        count += !stream->parts.store->status.is_loaded;
    return count;
}
