/* Sets a cluster up, and tells a story where its streams are and whether they are whole. */
#include "sim/cluster.h"

#include <stdio.h>

#include "cluster/keys.h"
#include "daemon/allocate.h"

#define LOOK_NS (50 * MILLISECOND)
/* Longer than cluster.replace_after is by default. */
#define PATIENCE_NS (900 * SECOND)

static void on_change(struct sim *sim, const char *key, const char *value, bool is_restored)
{
    const char *name = keys_find_name(key, KEYS_OF_STREAMS);
    struct stream_record record;
    sim_note(sim, "etcd has %s = %s", key, value != NULL ? value : "nothing");
    if (name == NULL)
        return;
    assert_true(keys_parse_record(value, &record) || value == NULL);
    sim_note_record(sim_stream_named(sim, name), &record, is_restored);
}

struct sim *sim_create_cluster(uint64_t seed, unsigned server_count, const char *format, ...)
{
    char settings[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(settings, sizeof(settings), format, arguments);
    va_end(arguments);
    struct sim *sim = sim_create(seed, "cluster.etcd=http://127.0.9.1:2379 %s", settings);
    while (sim->server_count < server_count)
        sim_add_server(sim);
    sim_etcd_create(sim);
    sim->etcd->on_change = on_change;
    sim->after_step = sim_check_cluster_promises;
    return sim;
}

void sim_destroy_cluster(struct sim *sim)
{
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++) {
        sim_times_clear(&stream->promise.times);
        for (unsigned i = 0; i < SIM_SERVERS_MAX; i++)
            sim_times_clear(&stream->logs[i].times);
    }
    sim_etcd_destroy(sim);
}

static struct sim *sim_of(const struct sim_stream *stream)
{
    return stream->logs->server->sim;
}

static void wait_a_little(struct sim *sim, uint64_t since_ns, const char *why)
{
    if (sim->now_ns - since_ns > PATIENCE_NS)
        sim_fail(sim, "it hangs: %s", why);
    sim_run_for(sim, LOOK_NS);
}

void sim_start_brokers(struct sim *sim)
{
    uint64_t since_ns = sim->now_ns;
    for (struct sim_server *server = sim->servers; server < sim->servers + sim->server_count;
         server++)
        if (!sim_is_alive(server->broker))
            sim_start_at(server, SIM_BROKER, "");
    for (const struct sim_server *server = sim->servers; server < sim->servers + sim->server_count;
         server++)
        while (server->broker->directory != NULL && !directory_is_ready(server->broker->directory))
            wait_a_little(sim, since_ns, "a broker has not registered");
    sim_run_for(sim, LOOK_NS); /* in which they greet one another */
}

void sim_add_seeds(const struct sim_server *first, struct destination *destination)
{
    const struct sim *sim = first->sim;
    destination->is_seed = true;
    destination->remote_count = destination->plan.remotes.count = 1;
    for (size_t i = 1; i < sim->server_count; i++)
        text_append(destination->others, sizeof(destination->others), "%ssim://127.0.%zu.1:7470",
                    i > 1 ? " " : "", ((size_t)(first - sim->servers) + i) % sim->server_count);
}

struct sim_server *sim_server_with(struct sim *sim, uint64_t identity)
{
    for (unsigned i = 0; i < sim->server_count && identity != 0; i++)
        if (sim->servers[i].disk.identity == identity)
            return &sim->servers[i];
    return NULL;
}

struct sim_server *sim_replica(const struct sim_stream *stream, unsigned index)
{
    const struct stream_record *record = &stream->promise.record;
    return index < record->count ? sim_server_with(sim_of(stream), record->replicas[index]) : NULL;
}

struct sim_server *sim_primary(const struct sim_stream *stream)
{
    return sim_replica(stream, 0);
}

bool sim_is_replica(const struct sim_stream *stream, const struct sim_server *server)
{
    return stream_record_find(&stream->promise.record, server->disk.identity) >= 0;
}

bool sim_is_in_sync(const struct sim_stream *stream, const struct sim_server *server)
{
    const struct stream_record *record = &stream->promise.record;
    return stream_record_is_in_sync(record, stream_record_find(record, server->disk.identity));
}

bool sim_awaits_record(const struct sim_stream *stream)
{
    const struct sim_promise *promise = &stream->promise;
    return promise->record.is_stored && !stream_record_equal(&promise->stored, &promise->record);
}

static bool read_entry(const struct sim_server *server, char *key, struct broker_entry *entry)
{
    text_format(key, AUTHORITY_KEY_BYTES, KEYS_OF_BROKERS "b%td", server - server->sim->servers);
    return keys_parse_broker(sim_etcd_get(server->sim, key), entry);
}

bool sim_set_draining(struct sim_server *server, bool is_draining)
{
    char key[AUTHORITY_KEY_BYTES];
    struct broker_entry entry;
    if (!read_entry(server, key, &entry))
        return false;
    entry.is_draining = is_draining;
    char *value = require_memory(keys_format_broker(&entry));
    sim_etcd_put(server->sim, key, value);
    free(value);
    return true;
}

bool sim_is_draining(const struct sim_server *server)
{
    char key[AUTHORITY_KEY_BYTES];
    struct broker_entry entry;
    return read_entry(server, key, &entry) && entry.is_draining;
}

static bool takes_replicas(const struct sim_server *server)
{
    return sim_is_alive(server->broker) && !sim_is_draining(server);
}

/* Retention may have left more of one than of the other. */
static const char *compare_copy(const struct survivor *copy, const struct survivor *model,
                                const struct stream_record *record)
{
    if (copy->fault != NULL || copy->is_partial)
        return "a replica is damaged or partial";
    if (!record->is_stored && copy->end.position + model->end.position == 0)
        return NULL; /* the stream has not begun, so an empty log is as good as none */
    if (copy->exists != model->exists || !mark_equal(copy->end, model->end) ||
        copy->has_ended != model->has_ended)
        return "two replicas end differently";
    if (copy->exists && !stream_record_equal(&copy->record, record))
        return "a replica has not saved the record";
    return copy->state_checksum != model->state_checksum ? "two replicas differ in their state"
                                                         : NULL;
}

static const char *compare_replicas(struct sim_stream *stream)
{
    struct survivor model = { 0 };
    bool has_model = false;
    const char *why = NULL;
    for (struct sim_log *log = stream->logs; log < stream->logs + SIM_SERVERS_MAX && why == NULL;
         log++) {
        if (!sim_is_alive(log->server->broker))
            continue;
        const struct survivor copy = sim_log_catch_up(log);
        if (log->may_stay_damaged)
            continue;
        if (!sim_is_replica(stream, log->server)) {
            why =
                copy.exists || copy.fault != NULL ? "a broker has a copy that is no replica" : NULL;
            continue;
        }
        model = has_model ? model : copy;
        has_model = true;
        why = compare_copy(&copy, &model, &stream->promise.record);
    }
    return why;
}

static const char *count_replicas(const struct sim_stream *stream)
{
    const struct sim *sim = sim_of(stream);
    unsigned able = 0;
    unsigned in_sync = 0;
    unsigned draining = 0;
    struct cluster_conf conf = { 0 };
    for (const struct sim_server *server = sim->servers; server < sim->servers + sim->server_count;
         server++) {
        if (!sim_is_alive(server->broker))
            continue;
        if (sim_is_replica(stream, server) && !sim_is_in_sync(stream, server))
            return "a replica is not in sync";
        conf = server->broker->conf.cluster;
        able += takes_replicas(server);
        in_sync += takes_replicas(server) && sim_is_in_sync(stream, server);
        draining += !takes_replicas(server) && sim_is_replica(stream, server);
    }
    if (in_sync != min_u64(able, conf.replicas))
        return "it has too few replicas, or too many";
    return draining > 0 && able >= conf.min_replicas ? "a draining broker has a replica" : NULL;
}

const char *sim_why_not_whole(struct sim_stream *stream)
{
    const struct sim_promise *promise = &stream->promise;
    if (!stream_record_equal(&promise->stored, &promise->record))
        return sim_awaits_record(stream) ? "etcd lacks its record" : NULL;
    const char *why = stream_record_is_live(&promise->record) ? count_replicas(stream) : NULL;
    return why != NULL ? why : compare_replicas(stream);
}

static const char *why_any_is_not_whole(struct sim *sim)
{
    static char text[160];
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++) {
        const char *why = sim_why_not_whole(stream);
        if (why != NULL)
            return text_format(text, sizeof(text), "%s is not whole, since %s", stream->name, why);
    }
    return NULL;
}

void sim_run_until_whole(struct sim *sim)
{
    uint64_t since_ns = sim->now_ns;
    for (const char *why = NULL; (why = why_any_is_not_whole(sim)) != NULL;) {
        wait_a_little(sim, since_ns, why);
        sim_run_for(sim, (sim->now_ns - since_ns) / 4);
    }
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++)
        for (struct sim_log *log = stream->logs; log < stream->logs + SIM_SERVERS_MAX; log++)
            log->is_damaged &= log->may_stay_damaged || !sim_is_alive(log->server->broker);
    sim_doubt_promises(sim);
}

void sim_run_until_promised(struct sim_stream *stream, uint64_t position)
{
    struct sim *sim = sim_of(stream);
    for (uint64_t end_ns = sim->now_ns + PATIENCE_NS; stream->promise.position < position;) {
        if (sim->now_ns > end_ns)
            sim_fail(sim, "it hangs: %s has not reached position %" PRIu64, stream->name, position);
        sim_step(sim);
    }
}
