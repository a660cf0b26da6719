/*
 * Holds a cluster to what any of its brokers has called durable. Every in-sync replica must have
 * that, and no replica may lose what it had when it was last in sync, or obey an older epoch. A
 * copy that the story has damaged or erased is excused. A log is read again only if it may have
 * changed for the worse, or more is now asked of it.
 */
#include "sim/cluster.h"

static struct sim *sim_of(const struct sim_stream *stream)
{
    return stream->logs->server->sim;
}

/* Only blocking calls take from a log. */
static bool may_have_shrunk(const struct sim_log *log)
{
    return log->is_stale || log->read_at_call != log->server->disk.call_count;
}

static const struct survivor *read_log(struct sim_log *log)
{
    const uint64_t epoch = log->survivor.record.epoch;
    log->survivor = log->is_damaged ? sim_log_catch_up(log) : sim_log_check(log);
    if (!log->is_damaged && log->survivor.exists && log->survivor.record.epoch < epoch)
        sim_fail(log->server->sim, "b%td has gone back from epoch %" PRIu64 " of %s to %" PRIu64,
                 log->server - log->server->sim->servers, epoch, log->stream->name,
                 log->survivor.record.epoch);
    log->read_at_call = log->server->disk.call_count;
    log->is_stale = false;
    return &log->survivor;
}

static bool has_all(const struct survivor *survivor, const struct sim_promise *promise)
{
    return survivor->end.position >= promise->position && survivor->has_ended >= promise->has_end;
}

/* Gives an in-sync replica of that record which breaks the promise, or NULL. */
static struct sim_log *find_breaker(struct sim_stream *stream, const struct stream_record *record)
{
    for (int i = 0; i < record->count; i++) {
        struct sim_server *server = sim_server_with(sim_of(stream), record->replicas[i]);
        struct sim_log *log = server != NULL ? sim_log_of(stream, server) : NULL;
        if (stream_record_is_in_sync(record, i) && log != NULL && !log->is_damaged &&
            !has_all(&log->survivor, &stream->promise) && !has_all(read_log(log), &stream->promise))
            return log;
    }
    return NULL;
}

static void take_record(struct sim_stream *stream, const struct stream_record *record)
{
    stream->promise.record = *record;
    stream->promise.is_stale = true;
    for (struct sim_log *log = stream->logs; log < stream->logs + SIM_SERVERS_MAX; log++)
        if (stream_record_find(record, log->server->disk.identity) < 0)
            log->held = 0;
}

static void void_promises(struct sim_stream *stream, uint64_t version)
{
    stream->promise.position = 0;
    stream->promise.has_end = false;
    stream->promise.void_before = version;
    sim_times_clear(&stream->promise.times);
    for (struct sim_log *log = stream->logs; log < stream->logs + SIM_SERVERS_MAX; log++)
        log->held = 0;
}

/* What a broker had promised while it stood alone, the cluster now does. */
static void adopt(struct sim_stream *stream, const struct stream_record *record)
{
    struct sim_log *log = sim_log_of(stream, sim_server_with(sim_of(stream), record->replicas[0]));
    stream->promise.position = log->promised;
    stream->promise.has_end = log->has_promised_end;
    log->promised = 0;
    log->has_promised_end = false;
}

/* What grows from a restored record is not the truth, unless check_in_sync() finds it as good. */
void sim_note_record(struct sim_stream *stream, const struct stream_record *record,
                     bool is_restored)
{
    struct sim_promise *promise = &stream->promise;
    bool was_true = stream_record_equal(&promise->stored, &promise->record);
    bool is_forced = record->forced_epoch != 0 && record->forced_epoch == record->epoch &&
                     record->epoch_version == record->version;
    bool is_adopted = record->is_stored && record->version == record->first_version;
    promise->stored = *record;
    promise->is_as_restored = is_restored;
    promise->is_stale = true;
    if (is_restored || !(was_true || is_forced || record->is_deleted))
        return;
    if (was_true && !stream_record_follows(record, &promise->record))
        sim_fail(sim_of(stream), "a record of %s does not follow the last", stream->name);
    if (is_forced || record->is_deleted)
        void_promises(stream, record->version);
    else if (is_adopted)
        adopt(stream, record);
    promise->is_inherited |= is_forced || is_adopted;
    take_record(stream, record);
}

static bool is_on_any_disk(struct sim_stream *stream, const struct stream_record *record)
{
    for (unsigned i = 0; i < sim_of(stream)->server_count; i++)
        if (stream_record_equal(&read_log(&stream->logs[i])->record, record))
            return true;
    return false;
}

static bool is_superseded(struct sim_stream *stream)
{
    const struct sim_promise *promise = &stream->promise;
    return stream_record_follows(&promise->stored, &promise->record) ||
           (!promise->is_as_restored && !is_on_any_disk(stream, &promise->record));
}

/*
 * After a restore, brokers may go on from either record: the lost changes may be known to none of
 * them, or be written back. So etcd's counts if it keeps the promise, and the other does not, is
 * older, or was never saved.
 */
static void check_in_sync(struct sim_stream *stream)
{
    struct sim_promise *promise = &stream->promise;
    const struct sim_log *breaker = find_breaker(stream, &promise->record);
    if (!stream_record_equal(&promise->stored, &promise->record) &&
        stream_record_is_live(&promise->stored) && (breaker != NULL || is_superseded(stream)) &&
        find_breaker(stream, &promise->stored) == NULL)
        take_record(stream, &promise->stored);
    else if (breaker != NULL)
        sim_fail(sim_of(stream),
                 "position %" PRIu64
                 " of %s%s was called durable, and a power cut would leave %" PRIu64
                 " on b%td, which is in sync in version %" PRIu64,
                 promise->position, stream->name, promise->has_end ? ", with the end," : "",
                 breaker->survivor.end.position, breaker->server - sim_of(stream)->servers,
                 promise->record.version);
    for (struct sim_log *log = stream->logs; log < stream->logs + SIM_SERVERS_MAX; log++) {
        if (!sim_is_in_sync(stream, log->server))
            continue;
        log->held = promise->position;
        if (!log->is_damaged)
            sim_times_check_log(log, promise->position);
    }
    promise->is_stale = false;
}

static unsigned least_replicas(const struct sim_log *log)
{
    return log->server->broker->conf.cluster.min_replicas;
}

/* Receivers may read an adopted or promoted log before it has followers. */
static void check_count(const struct sim_log *teller, bool is_ack)
{
    struct sim_promise *promise = &teller->stream->promise;
    unsigned count = stream_record_count_in_sync(&promise->record);
    promise->is_inherited &= count < least_replicas(teller);
    if (count < least_replicas(teller) && (is_ack || !promise->is_inherited))
        sim_fail(teller->server->sim,
                 "position %" PRIu64 " of %s was called durable with %u replicas in sync",
                 promise->position, teller->stream->name, count);
}

/* A broker that has not heard of a deletion or a promotion still speaks of what was before. */
void sim_promise(struct sim_log *teller, uint64_t position, bool has_ended, bool is_ack)
{
    struct sim_promise *promise = &teller->stream->promise;
    if ((position <= promise->position && has_ended <= promise->has_end) ||
        (promise->void_before != 0 && read_log(teller)->record.version < promise->void_before))
        return;
    promise->position = max_u64(promise->position, position);
    promise->has_end |= has_ended;
    promise->is_stale = true;
    check_count(teller, is_ack);
}

/* A follower that retention has overtaken deletes its copy, and starts anew. */
static bool is_overtaken(const struct sim_log *log)
{
    const struct retention_conf *retention = &log->server->broker->conf.broker.retention;
    return !log->survivor.exists && !sim_is_in_sync(log->stream, log->server) &&
           (retention->bytes != UNLIMITED || retention->age_ns != FOREVER);
}

static void check_nothing_is_cut(struct sim_log *log)
{
    if (!may_have_shrunk(log) || log->is_damaged || log->server->disk.identity == 0)
        return;
    const struct survivor *survivor = read_log(log);
    log->stream->promise.is_stale = true;
    if (is_overtaken(log))
        log->held = 0;
    if (survivor->end.position < log->held)
        sim_fail(log->server->sim,
                 "b%td had %s to position %" PRIu64
                 ", which was called durable, and has cut it to %" PRIu64,
                 log->server - log->server->sim->servers, log->stream->name, log->held,
                 survivor->end.position);
}

void sim_check_cluster_promises(struct sim *sim)
{
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++) {
        for (unsigned i = 0; i < sim->server_count; i++) {
            if (stream->logs[i].promised != 0)
                sim_check_own_promise(&stream->logs[i]);
            check_nothing_is_cut(&stream->logs[i]);
        }
        if (stream->promise.is_stale)
            check_in_sync(stream);
    }
}
