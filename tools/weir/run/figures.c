#include "weir/run/figures.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "stats/json.h"
#include "weir/common/quota.h"
#include "weir/run/replication.h"

#define TIMELINE_STEP_NS (100 * MILLISECOND)
#define TIMELINE_STEPS_MAX 400
#define IDLE_TAIL_MAX_NS (10 * SECOND)

/* How each field of a role's part of the result comes from its daemon. */
struct result_field {
    const char *name;
    enum {
        FIELD_COUNTER,
        FIELD_SECONDS, /* a counter in nanoseconds */
        FIELD_HISTOGRAM,
    } kind;
    unsigned source;
};

static const struct result_field sender_fields[] = {
    { "bytes", FIELD_COUNTER, COUNTER_bytes_sent },
    { "batches", FIELD_COUNTER, COUNTER_batches_sent },
    { "batches_inlined", FIELD_COUNTER, COUNTER_batches_inlined },
    { "registrations", FIELD_COUNTER, COUNTER_registrations },
    { "ack_latency_ns", FIELD_HISTOGRAM, HISTOGRAM_ack_latency_ns },
    { 0 },
};

static const struct result_field broker_fields[] = {
    { "bytes_received", FIELD_COUNTER, COUNTER_bytes_received },
    { "bytes_durable", FIELD_COUNTER, COUNTER_bytes_durable },
    { "bytes_reloaded", FIELD_COUNTER, COUNTER_bytes_reloaded },
    { "pulls", FIELD_COUNTER, COUNTER_pulls },
    { "pulls_max", FIELD_COUNTER, COUNTER_pulls_max },
    { "registrations", FIELD_COUNTER, COUNTER_registrations },
    { "writes", FIELD_COUNTER, COUNTER_writes },
    { "syncs", FIELD_COUNTER, COUNTER_syncs },
    { "segments_recycled", FIELD_COUNTER, COUNTER_segments_recycled },
    { "transfer_seconds", FIELD_SECONDS, COUNTER_transfer_ns },
    { "write_seconds", FIELD_SECONDS, COUNTER_write_ns },
    { "sync_seconds", FIELD_SECONDS, COUNTER_sync_ns },
    { "transfer_latency_ns", FIELD_HISTOGRAM, HISTOGRAM_transfer_latency_ns },
    { "write_latency_ns", FIELD_HISTOGRAM, HISTOGRAM_write_latency_ns },
    { "sync_latency_ns", FIELD_HISTOGRAM, HISTOGRAM_sync_latency_ns },
    { 0 },
};

static const struct result_field receiver_fields[] = {
    { "bytes", FIELD_COUNTER, COUNTER_bytes_delivered },
    { "bytes_dropped", FIELD_COUNTER, COUNTER_bytes_dropped },
    { "batches", FIELD_COUNTER, COUNTER_batches_received },
    { "pulls", FIELD_COUNTER, COUNTER_pulls },
    { "pulls_max", FIELD_COUNTER, COUNTER_pulls_max },
    { "transfer_seconds", FIELD_SECONDS, COUNTER_transfer_ns },
    { "transfer_latency_ns", FIELD_HISTOGRAM, HISTOGRAM_transfer_latency_ns },
    { 0 },
};

static bool has_instance(const struct figures *figures, size_t instance)
{
    return figures->host == ALL_HOSTS ||
           figures->record->layout.instances[instance].host == figures->host;
}

/* What cannot be added up is listed for one daemon after another. */
static json_t *daemons_to_json(const struct figures *figures, enum role role)
{
    static const char *const lists[] = { "cores", "rails", "channels" };
    const struct record *record = figures->record;
    json_t *all = json_pack("{s[] s[] s[]}", lists[0], lists[1], lists[2]);
    uint64_t count = 0;
    uint64_t resident_bytes = 0;
    for (size_t i = 0; i < record->layout.count; i++) {
        if (record->layout.instances[i].role != role || !has_instance(figures, i))
            continue;
        count++;
        resident_bytes += json_find_count(record_daemon(record, i), "resident_peak_bytes");
        for (size_t k = 0; k < COUNT_OF(lists); k++)
            json_array_extend(json_find(all, lists[k]),
                              json_find(json_find(record_daemon(record, i), "stats"), lists[k]));
    }
    json_merge(all, json_pack("{so so}", "daemons", json_count(count), "resident_peak_bytes",
                              json_count(resident_bytes)));
    return all;
}

/* Counts are those of the whole run, and times those of the period. */
static json_t *role_to_json(const struct figures *figures, enum role role)
{
    static const struct result_field *const fields[] = { sender_fields, broker_fields,
                                                         receiver_fields };
    const struct period *period = &figures->period;
    json_t *instance =
        json_pack("{sf so so}", "seconds", clock_seconds(period->role_ns[role]), "measured_bytes",
                  json_count(sample_moved(period->counts, role)), "pool_bytes",
                  json_count(sample_value(figures->whole, role, COUNTER_pool_peak_bytes)));
    json_merge(instance, daemons_to_json(figures, role));
    for (const struct result_field *field = fields[role]; field->name != NULL; field++)
        json_object_set_new(
            instance, field->name,
            field->kind == FIELD_COUNTER
                ? json_count(sample_value(figures->whole, role, field->source))
            : field->kind == FIELD_SECONDS
                ? json_real(clock_seconds(sample_value(period->counts, role, field->source)))
                : histogram_to_json(sample_histogram(period->counts, role, field->source)));
    return instance;
}

/* What the senders have counted. A host counts whichever of its roles has moved most. */
static json_t *volume(const struct figures *figures, const enum counter counters[ROLE_COUNT])
{
    uint64_t most = 0;
    for (enum role role = 0; role < (figures->host == ALL_HOSTS ? 1 : ROLE_COUNT); role++)
        most = max_u64(most, sample_value(figures->whole, role, counters[role]));
    return json_count(most);
}

static json_t *series(const struct figures *figures, uint64_t start_ns, uint64_t end_ns,
                      uint64_t step_ns)
{
    const struct record *record = figures->record;
    json_t *total = NULL;
    for (size_t i = 0; i < record->hosts->count; i++)
        if (figures->host == ALL_HOSTS || figures->host == i)
            total = timeline_sum(
                total, timeline_to_json(&record->timelines[i], start_ns, end_ns, step_ns));
    return total;
}

static void add_series(json_t *result, const struct figures *figures, const struct period *run)
{
    uint64_t start_ns = sample_value(run->counts, ROLE_SENDER, COUNTER_started_at_ns);
    /* At a low rate the last batch's interval may be hours, in which there is nothing to plot. */
    uint64_t end_ns = run->start_ns + min_u64(run->ns, run->elapsed_ns + IDLE_TAIL_MAX_NS);
    uint64_t step_ns =
        align_up(max_u64((end_ns - start_ns) / TIMELINE_STEPS_MAX, 1), TIMELINE_STEP_NS);
    json_merge(result,
               json_pack("{sf so so}", "warmup_seconds", clock_seconds(run->start_ns - start_ns),
                         "series", series(figures, start_ns, end_ns, SECOND), "timeline",
                         series(figures, start_ns, end_ns, step_ns)));
}

static json_t *tightest_quota(const struct figures *figures)
{
    json_t *tightest = NULL;
    for (size_t i = 0; i < figures->record->hosts->count; i++) {
        json_t *quota = figures->host == ALL_HOSTS || figures->host == i
                            ? record_quota(figures->record, i)
                            : NULL;
        bool is_tighter = quota != NULL && quota_is_tighter(quota, tightest);
        json_decref(is_tighter ? tightest : quota);
        tightest = is_tighter ? quota : tightest;
    }
    return tightest != NULL ? tightest : json_null();
}

json_t *figures_to_json(const struct figures *figures, const struct period *run)
{
    static const enum counter bytes[] = { COUNTER_bytes_sent, COUNTER_bytes_received,
                                          COUNTER_bytes_received };
    static const enum counter messages[] = { COUNTER_messages_sent, COUNTER_messages_received,
                                             COUNTER_messages_received };
    static const enum counter files[] = { COUNTER_files_sent, COUNTER_files_sent,
                                          COUNTER_files_delivered };
    const struct sample *whole = figures->whole;
    const struct period *period = &figures->period;
    json_t *result =
        json_pack("{so so so sf so sf so}", "bytes", volume(figures, bytes), "messages",
                  volume(figures, messages), "files", volume(figures, files), "seconds",
                  clock_seconds(period->ns), "measured_bytes", json_count(period->bytes),
                  "bytes_per_second", period_throughput(period), "checksum_errors",
                  json_count(sample_value(whole, ROLE_BROKER, COUNTER_checksum_errors) +
                             sample_value(whole, ROLE_RECEIVER, COUNTER_checksum_errors)));
    json_merge(result, json_pack("{so so so so}", "at_risk_peak_bytes",
                                 conf_persists(&period->conf->broker)
                                     ? json_count(sample_value(whole, ROLE_BROKER,
                                                               COUNTER_at_risk_peak_bytes))
                                     : json_null(),
                                 "cpu_seconds_per_gib", period_cpu(period), "stages_ns",
                                 period_stages(period), "latency_ns", period_latency(period)));
    for (enum role role = 0; role < ROLE_COUNT; role++)
        json_object_set_new(result, role_defs[role].name, role_to_json(figures, role));
    json_object_set_new(result, "cpu_quota", tightest_quota(figures));
    add_series(result, figures, run);
    return result;
}

static struct sample *sample_of(const struct figures *figures, const struct poll *poll)
{
    struct sample *sample = allocate(1, sizeof(*sample));
    sample->at_ns = poll->now_ns;
    JSON_EACH(daemon, poll->daemons)
        if (has_instance(figures, daemon_index))
            sample_add_daemon(sample, figures->record->layout.instances[daemon_index].role, daemon);
    return sample;
}

static uint64_t streams_carried(const struct figures *figures, enum role role)
{
    const struct layout *layout = &figures->record->layout;
    uint64_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->instances[i].role == role && has_instance(figures, i))
            count += replication_streams_of(figures->record, i);
    return count;
}

void figures_init(struct figures *figures, const struct record *record, const struct conf *conf,
                  size_t host)
{
    *figures = (struct figures){ .record = record, .host = host };
    struct period *period = &figures->period;
    struct sample *warm = sample_of(figures, &record->warm);
    figures->whole = sample_of(figures, &record->latest);
    figures->whole->roles[ROLE_SENDER].values[COUNTER_started_at_ns] = record_start_ns(record);
    period_init(period, conf, (struct fanout){ record->layout.streams, record->layout.copies },
                warm, figures->whole);
    free(warm);
    for (enum role role = 0; host != ALL_HOSTS && record->hosts->count > 1 && role < ROLE_COUNT;
         role++) {
        period_pace(period, role, streams_carried(figures, role));
        period->bytes = max_u64(period->bytes, sample_moved(period->counts, role));
        period->ns = max_u64(period->ns, period->role_ns[role]);
    }
}

void figures_destroy(struct figures *figures)
{
    period_destroy(&figures->period);
    free(figures->whole);
}
