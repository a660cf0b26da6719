#include "brokerd/stream.h"

#include <stdlib.h>

#include "base/diag.h"
#include "brokerd/feed.h"
#include "brokerd/lobby.h"
#include "brokerd/request.h"
#include "brokerd/trouble.h"
#include "daemon/allocate.h"

/* For a segment that is due, and that a cursor or damage keeps from going. */
#define OVERDUE_REST_NS (600 * SECOND)

int stream_charge(struct stream *stream, uint64_t bytes, const char *what, struct error *err)
{
    struct budget *budget = stream->broker->setup.budget;
    stream->is_over_budget = !range_fits(stream->charged_bytes, bytes, budget->limit_bytes);
    if (budget_take(budget, bytes, what, err) < 0)
        return error_code(err);
    stream->charged_bytes += bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
    return 0;
}

void stream_refund(struct stream *stream, uint64_t bytes)
{
    budget_return(stream->broker->setup.budget, bytes);
    stream->charged_bytes -= bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
}

struct welcome stream_welcome(const struct stream *stream)
{
    const struct conf *conf = stream->broker->conf;
    return (struct welcome){
        .forward_strategy = (uint8_t)conf->broker.forward_strategy,
        .ack_timing = (uint8_t)conf->broker.ack_timing,
        .persists = stream->log != NULL,
        .checksums = stream->log != NULL || conf->pipeline.verify_checksums,
    };
}

struct standing stream_standing(const struct stream *stream)
{
    const struct log *log = stream->log;
    if (log == NULL)
        return unlogged_standing(stream);
    static const struct gap_list no_gaps;
    if (!stream->has_loaded || !log->is_stored)
        return (struct standing){ .gaps = &no_gaps };
    const struct superblock *superblock = &log->superblock;
    const struct abort_reason *reason = &superblock->extension.abort;
    return (struct standing){ superblock->id,
                              superblock->shape,
                              superblock->first,
                              log->durable,
                              superblock->origin,
                              log->has_ended,
                              log_damage(log),
                              superblock_content(superblock),
                              log->has_ended && reason->by != ABORTED_BY_NOBODY ? reason : NULL,
                              &superblock->extension.gaps };
}

uint64_t stream_total_bytes(const struct stream *stream)
{
    const struct standing standing = stream_standing(stream);
    const struct link *sender = stream_sender(stream);
    if (standing.has_ended)
        return standing.end.offset;
    if (sender == NULL || sender->hello.input_bytes > SIZE_UNKNOWN - standing.origin.mark.offset)
        return SIZE_UNKNOWN;
    return standing.origin.mark.offset + sender->hello.input_bytes;
}

void stream_tell(const struct stream *stream, struct link *link, const char *news)
{
    char text[ERROR_TEXT_BYTES];
    link_notify(link, text_format(text, sizeof(text), "stream %s: the broker says: %s",
                                  stream->name, news));
}

void stream_tell_stall(const struct stream *stream, struct link *link, enum stall *told)
{
    uint32_t cause = stream->is_short_of_space
                         ? STALL_DISK_FULL
                         : (uint32_t)counter_get(stream->counters, COUNTER_stall);
    if (!link_is_open(link) || cause == *told)
        return;
    link_send(link, FRAME_STALL, &cause, sizeof(cause));
    *told = cause;
}

static void load(struct stream *stream)
{
    const struct broker *broker = stream->broker;
    const struct log_setup setup = { broker->core, &broker->conf->broker, &stream->pump,
                                     stream->counters, broker->setup.lock_file };
    if (stream->log != NULL)
        log_destroy(stream->log);
    stream->log = require_memory(log_load(&setup, &stream->folder));
    stream->has_loaded = stream->is_broken = stream->has_lost_writes = false;
    stream->failure.code = 0;
}

uint64_t stream_add_gap(struct stream *stream, struct mark mark)
{
    diag_warning("stream %s: recording a gap at %s", stream->name, format_mark(mark).text);
    stream_wake(stream);
    if (stream->log != NULL)
        return log_add_gap(stream->log, mark);
    gap_list_add(&stream->unlogged.gaps, mark);
    return 0;
}

uint64_t stream_end(struct stream *stream, const struct abort_reason *reason)
{
    stream_wake(stream);
    if (reason != NULL)
        diag_warning("stream %s: %s has aborted it: %s", stream->name, abort_reason_author(reason),
                     reason->text);
    if (stream->log != NULL)
        return reason != NULL ? log_abort(stream->log, reason) : log_end(stream->log);
    stream->unlogged.has_ended = true;
    stream->unlogged.abort = reason != NULL ? *reason : (struct abort_reason){ 0 };
    return 0;
}

void stream_delete(struct stream *stream)
{
    route_close(&stream->route);
    if (stream->log == NULL) {
        unlogged_reset(stream);
        return;
    }
    stream->has_loaded = false;
    log_delete(stream->log);
}

static void on_loaded(struct stream *stream)
{
    const struct log *log = stream->log;
    stream->has_loaded = true;
    task_defer(stream->broker->core, &stream->broker->pump);
    if (log->error.code != 0) {
        diag_error("stream %s: %s", stream->name, log->error.text);
        stream->failure = log->error;
        stream->is_broken = true;
        stream->has_lost_writes = log->is_tail_in_doubt;
        trouble_judge_disk(&stream->failure);
    } else if (stream->must_announce && log->is_stored) {
        diag_info("stream %s: recovered; it %s at %s", stream->name,
                  log->has_ended ? "has ended" : "is open", format_mark(log->durable).text);
    }
    stream->must_announce = false;
}

/* The sender may yet deliver what it holds, if the broker is restarted in time. */
static void on_log_failed(struct stream *stream)
{
    const struct error *cause = &stream->log->error;
    stream->has_lost_writes = true;
    error_format(&stream->failure, -ERROR_AWAY,
                 "%s; nothing more is stored until the broker restarts", cause->text);
    if (!broker_is_stopping(stream->broker) || stream->log->has_fault)
        diag_error("stream %s: %s", stream->name, stream->failure.text);
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        stream_tell(stream, feed->link, stream->failure.text);
}

static void watch_space(struct stream *stream)
{
    const struct error *shortage = log_shortage(stream->log);
    if (shortage != NULL && !stream->is_short_of_space)
        diag_warning("stream %s: %s; waiting for space", stream->name, shortage->text);
    else if (shortage == NULL && stream->is_short_of_space && stream->log->error.code == 0)
        diag_info("stream %s: there is space again", stream->name);
    stream->is_short_of_space = shortage != NULL;
}

static void follow_log(struct stream *stream)
{
    struct log *log = stream->log;
    if (!stream->has_loaded && log->state != LOG_CLOSED)
        return;
    if (log->has_fault)
        stream->broker->exit_status = EXIT_FAILURE;
    if (!stream->has_loaded && log->was_deleted) {
        stream->deletion = log->error;
        load(stream);
        return;
    }
    if (!stream->has_loaded)
        on_loaded(stream);
    /* A stream that could not be made has promised nothing, and so may be tried again. */
    if (log->error.code != 0 && stream->failure.code == 0 && !log->is_stored) {
        if (stream->inflow.link == NULL && stream->inflow.phase == INFLOW_IDLE)
            load(stream);
        return;
    }
    if (log->error.code != 0 && stream->failure.code == 0)
        on_log_failed(stream);
    if (broker_is_stopping(stream->broker))
        log_stop_waiting(log);
    watch_space(stream);
    retention_pump(stream);
    route_follow_log(&stream->route);
}

/* A failed sync must not be forgotten, since a later one could pass although the data is gone. */
static bool must_stay(const struct stream *stream)
{
    if (broker_is_stopping(stream->broker))
        return false;
    if (stream->log == NULL)
        return unlogged_is_waiting(&stream->unlogged);
    return stream->has_lost_writes;
}

static bool is_unused(struct stream *stream)
{
    if (!stream_is_loaded(stream) || !list_is_empty(&stream->lobby) ||
        !list_is_empty(&stream->requests) || !list_is_empty(&stream->feeds) ||
        stream->inflow.link != NULL || stream->inflow.phase != INFLOW_IDLE || must_stay(stream))
        return false;
    if (stream->log != NULL)
        log_save_now(stream->log);
    return stream->log == NULL || log_is_idle(stream->log);
}

static void destroy(struct stream *stream)
{
    struct broker *broker = stream->broker;
    uint64_t expiry_ns = stream->log != NULL ? log_time_to_expiry(stream->log) : FOREVER;
    if (expiry_ns != FOREVER)
        rounds_plan(broker, stream->name,
                    expiry_ns > 0 ? min_u64(expiry_ns, CLOCK_NOTE_NS) : OVERDUE_REST_NS);
    bool exists = stream->log == NULL ? counter_get(stream->counters, COUNTER_pool_peak_bytes) > 0
                                      : stream->log->is_stored || stream->is_broken;
    gauges_close(stream);
    stall_watch_stop(&stream->stall);
    route_close(&stream->route);
    unlogged_reset(stream);
    if (stream->log != NULL)
        log_destroy(stream->log);
    ASSERT(stream->charged_bytes == 0);
    budget_return(broker->setup.locked, stream->pinned_bytes);
    if (exists)
        stats_close_stream(stream->counters);
    else
        stats_drop_stream(broker->setup.host->stats, stream->counters);
    task_cancel(&stream->pump);
    list_remove(&stream->node);
    task_defer(broker->core, &broker->pump);
    free(stream);
}

static void pump(struct task *task)
{
    struct stream *stream = OWNER_OF(task, struct stream, pump);
    if (stream->log != NULL)
        follow_log(stream);
    /* Receivers see each batch's new state before the route may retire it. */
    LIST_EACH(feed, &stream->feeds, struct feed, node)
        feed_pump(feed);
    route_retire(&stream->route);
    inflow_pump(stream);
    lobby_pump(stream);
    requests_pump(&stream->requests);
    if (stream->log == NULL)
        unlogged_pump(stream);
    gauges_update(stream);
    if (is_unused(stream))
        destroy(stream);
}

static enum stall stall_cause(struct stall_watch *watch)
{
    struct stream *stream = OWNER_OF(watch, struct stream, stall);
    stream_wake(stream); /* to pass the cause on, and to see to retention */
    if (stream->has_lost_writes)
        return STALL_DISK_FAILED;
    if (stream->is_short_of_space)
        return STALL_DISK_FULL;
    if (!stream_is_loaded(stream))
        return STALL_DISK;
    if (stream_standing(stream).has_ended && stream->inflow.phase != INFLOW_PLACED)
        return STALL_RECEIVER;
    return inflow_stall_cause(stream);
}

int stream_create(struct stream **out, struct broker *broker, const char *name, struct error *err)
{
    const struct broker_conf *conf = &broker->conf->broker;
    struct folder folder;
    if (folder_init(&folder, broker->setup.disk, conf->log_dir, name, err) < 0)
        return error_code(err);
    struct counters *counters = stats_open_stream(broker->setup.host->stats, name, err);
    if (counters == NULL)
        return error_code(err);
    struct stream *stream = allocate(1, sizeof(*stream));
    stream->broker = broker;
    text_format(stream->name, sizeof(stream->name), "%s", name);
    stream->name_hash = name_hash(name);
    stream->counters = counters;
    stream->folder = folder;
    stream->strategy = strategy_of(conf->forward_strategy);
    stream->stall = (struct stall_watch){
        .core = broker->core,
        .counters = counters,
        .stream = stream->name,
        .cause = stall_cause,
        .detail = stream->retention.hold,
    };
    gauges_init(&stream->gauges);
    stall_watch_start(&stream->stall);
    task_init(&stream->pump, pump);
    list_init(&stream->lobby);
    list_init(&stream->requests);
    list_init(&stream->feeds);
    list_append(&broker->streams, &stream->node);
    unlogged_init(&stream->unlogged);
    if (conf_persists(conf))
        load(stream);
    stream_wake(*out = stream);
    return 0;
}
