#include "brokerd/store/total_retention.h"

#include "base/moment.h"
#include "base/units.h"
#include "brokerd/store/pattern_cursors.h"

/* The inventory has a lock, so a stream that is being written tells it only after so much. */
#define STEP_BYTES_MAX (16 * MIB)
#define STEPS_PER_LIMIT 256

enum keeper total_retention_keeper(const struct store *store, const struct log *log)
{
    const struct retention_conf *conf = &store->stream->conf->broker.retention;
    if (log->error.code != 0 || store->deletion.code != 0)
        return KEEPER_FAULT;
    if (log->superblock.extension.limits.is_held)
        return KEEPER_HOLD;
    if (!log->has_ended)
        return KEEPER_OPEN;
    const struct store_peers peers = store_ask_peers(store);
    if (peers.has_sender || peers.has_receiver || store->terms.is_kept_for_primary)
        return KEEPER_PEER;
    if (conf->wait_for_receivers == WAIT_ALWAYS && log->superblock.cursor_count == 0)
        return KEEPER_NO_CURSOR;
    if (conf->wait_for_receivers != WAIT_NEVER &&
        pattern_cursors_are_unfinished(store->stream, log))
        return KEEPER_CURSOR;
    return log_is_awaited(log) ? KEEPER_CURSOR : KEEPER_NONE;
}

/* A stream with no times is as old as its last segment, or else as new as can be. */
static uint64_t finish_time(const struct store *store, const struct log *log)
{
    struct core *core = store->stream->core;
    if (log_latest_time(log) != 0)
        return log_latest_time(log);
    if (log->segment_count == 0)
        return core_unix_now(core);
    return core_unix_now(core) -
           (core_now(core) - log->segments[log->segment_count - 1].written_ns);
}

void total_retention_follow(struct total_retention *total, const struct store *store,
                            const struct log *log, unsigned folder)
{
    struct broker_context *broker = store->stream->broker;
    uint64_t step_bytes =
        min_u64(broker->conf->broker.retention.total_bytes / STEPS_PER_LIMIT, STEP_BYTES_MAX);
    if (!store->status.is_loaded || !log->is_stored)
        return;
    struct standing standing = { folder, total_retention_keeper(store, log), log_used_bytes(log),
                                 0 };
    uint64_t growth = standing.bytes - total->noted.bytes;
    if (total->has_noted && standing.keeper == total->noted.keeper &&
        (growth == 0 || (growth < step_bytes && log->state == LOG_OPEN)))
        return;
    standing.finished_ns = log->has_ended ? finish_time(store, log) : 0;
    total->noted = standing;
    total->has_noted = true;
    if (inventory_note(broker, store->stream->name, &standing))
        broker_wake(broker);
}

void total_retention_on_loaded(struct total_retention *total, struct store *store,
                               const struct log *log)
{
    struct inventory *inventory = store->stream->broker->setup.inventory;
    const char *name = store->stream->name;
    bool was_removing = total->removal.name[0] != '\0';
    struct removal removal = total->removal;
    *total = (struct total_retention){ 0 };
    store->removal.code = 0;
    if (was_removing && store->deletion.code != 0)
        stream_warning(store->stream, "retention has failed: %s", store->deletion.text);
    if (log->error.code != 0)
        inventory_note_fault(inventory, name);
    if (log->error.code != 0 || log->is_stored)
        return;
    inventory_forget(inventory, name);
    store->deletion.code = was_removing ? 0 : store->deletion.code;
    if (was_removing)
        inventory_add_removal(inventory, &removal);
    if (was_removing || inventory_find_removal(inventory, name, &removal))
        error_format(&store->removal, -ESTALE,
                     "broker.retention.total_bytes removed it at %s, after it had ended at %s",
                     format_time_to_second(removal.time_ns).text, format_mark(removal.end).text);
}

bool total_retention_begin_removal(struct total_retention *total, const struct store *store,
                                   const struct log *log)
{
    struct stream_context *stream = store->stream;
    const struct mark first = log->superblock.first;
    if (stream->broker->is_stopping || !log->is_stored ||
        total_retention_keeper(store, log) != KEEPER_NONE ||
        !inventory_is_leaving(stream->broker, stream->name))
        return false;
    total->removal =
        (struct removal){ .end = log->durable, .time_ns = core_unix_now(stream->core) };
    memcpy(total->removal.name, stream->name, sizeof(stream->name));
    counter_add(stream->counters, COUNTER_bytes_expired, log->durable.offset - first.offset);
    stream_info(stream,
                "retention removes it, with the %s that it takes, by broker.retention.total_bytes",
                format_size(log_used_bytes(log)).text);
    return true;
}
