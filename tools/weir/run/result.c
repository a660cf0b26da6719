#include "weir/run/result.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "conf/options.h"
#include "stats/json.h"
#include "weir/run/verdict.h"
#include "weir/run/warnings.h"

#define TIMELINE_STEP_NS (100 * MILLISECOND)
#define TIMELINE_STEPS_MAX 400

void record_destroy(struct record *record)
{
    json_decref(record->host);
    json_decref(record->file_system);
    json_decref(record->warm);
    json_decref(record->daemons);
    timeline_destroy(&record->timeline);
}

static json_t *statistic(const json_t *daemons, const char *program, const char *kind,
                         const char *name)
{
    const json_t *stats = json_object_get(json_object_get(daemons, program), "stats");
    return json_object_get(json_object_get(stats, kind), name);
}

uint64_t daemon_counter(const json_t *daemons, const char *program, const char *name)
{
    return (uint64_t)json_integer_value(statistic(daemons, program, "counters", name));
}

const char *daemon_fact(const json_t *daemons, const char *program, const char *name)
{
    return json_string_value(statistic(daemons, program, "facts", name));
}

int result_check_totals(const struct conf *conf, const json_t *daemons, struct error *err)
{
    uint64_t sent = daemon_counter(daemons, "srcd", "bytes_sent");
    uint64_t logged = daemon_counter(daemons, "brokerd", "bytes_durable");
    uint64_t delivered = daemon_counter(daemons, "sinkd", "bytes_delivered") +
                         daemon_counter(daemons, "sinkd", "bytes_dropped");
    if (sent == delivered && logged == (conf_persists(&conf->broker) ? sent : 0) &&
        daemon_counter(daemons, "srcd", "messages_sent") ==
            daemon_counter(daemons, "sinkd", "messages_received") +
                daemon_counter(daemons, "sinkd", "messages_dropped"))
        return 0;
    return error_set(err, -EIO,
                     "the totals disagree: %" PRIu64 " bytes sent, %" PRIu64 " logged, %" PRIu64
                     " received",
                     sent, logged, delivered);
}

static json_t *option_to_json(const struct option_def *option, const struct conf *conf)
{
    if (option->type == OPTION_SWITCH)
        return json_boolean(option_number(option, conf));
    if (option->type == OPTION_CHOICE || option->type == OPTION_TEXT || option->type == OPTION_LIST)
        return json_string(option_text(option, conf));
    if (option->word != NULL && option_number(option, conf) == option->word_value)
        return json_string(option->word);
    if (option->type == OPTION_TIME)
        return json_string(conf->settings[option - options].text);
    return json_integer((json_int_t)option_number(option, conf));
}

static json_t *conf_to_json(const struct conf *conf)
{
    json_t *groups = json_object();
    for (const struct option_def *option = options; option < options + option_count; option++) {
        json_t *group = groups;
        const char *name = option->name;
        for (const char *dot = NULL; (dot = strchr(name, '.')) != NULL; name = dot + 1) {
            char word[64];
            text_format(word, sizeof(word), "%.*s", (int)(dot - name), name);
            if (json_object_get(group, word) == NULL)
                json_object_set_new(group, word, json_object());
            group = json_object_get(group, word);
        }
        json_object_set_new(group, name, option_to_json(option, conf));
    }
    return groups;
}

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

/* Counts are those of the whole run, and times those of the period. */
static json_t *role_to_json(const struct record *record, const struct sample *whole,
                            const struct period *period, enum role role)
{
    static const struct result_field *const fields[] = { sender_fields, broker_fields,
                                                         receiver_fields };
    const json_t *daemon = json_find(record->daemons, role_defs[role].program);
    json_t *part = json_pack(
        "{sf so sO sO sO sO}", "seconds", clock_seconds(period->role_ns[role]), "pool_bytes",
        json_count(sample_value(whole, role, COUNTER_pool_peak_bytes)), "peak_resident_bytes",
        json_find(daemon, "peak_resident_bytes"), "cores", json_find(daemon, "stats.cores"),
        "rails", json_find(daemon, "stats.rails"), "channels", json_find(daemon, "stats.channels"));
    for (const struct result_field *field = fields[role]; field->name != NULL; field++)
        json_object_set_new(
            part, field->name,
            field->kind == FIELD_COUNTER ? json_count(sample_value(whole, role, field->source))
            : field->kind == FIELD_SECONDS
                ? json_real(clock_seconds(sample_value(period->counts, role, field->source)))
                : histogram_to_json(sample_histogram(period->counts, role, field->source)));
    return part;
}

static json_t *result_head(const struct conf *conf, bool ok)
{
    return json_pack("{si sb ss ss? so}", "schema", RESULT_SCHEMA, "ok", ok, "version",
                     WEIR_VERSION, "transport", conf->pipeline.network_protocol, "config",
                     conf_to_json(conf));
}

static void add_means(json_t *result, const struct run_plan *plan, const struct conf *conf,
                      const struct record *record)
{
    bool persists = conf_persists(&conf->broker);
    const char *direct_io = daemon_fact(record->daemons, "brokerd", "direct_io");
    json_merge(result, json_pack("{s[O] ss? ss sb}", "hosts", record->host, "device",
                                 daemon_fact(record->daemons, "srcd", "device"), "log_dir",
                                 persists ? conf->broker.log_dir : "", "log_kept",
                                 persists && plan->keeps_log));
    json_merge(
        json_find(result, "broker"),
        json_pack("{ss? so sO?}", "io_engine", daemon_fact(record->daemons, "brokerd", "io_engine"),
                  "direct_io",
                  direct_io == NULL ? json_null() : json_boolean(strcmp(direct_io, "true") == 0),
                  "file_system", record->file_system));
}

static void add_figures(json_t *result, const struct sample *whole, const struct period *period)
{
    json_merge(
        result,
        json_pack("{so so sf so sf so}", "bytes",
                  json_count(sample_value(whole, ROLE_SENDER, COUNTER_bytes_sent)), "messages",
                  json_count(sample_value(whole, ROLE_SENDER, COUNTER_messages_sent)), "seconds",
                  clock_seconds(period->ns), "measured_bytes", json_count(period->bytes),
                  "bytes_per_second", period_throughput(period), "checksum_errors",
                  json_count(sample_value(whole, ROLE_BROKER, COUNTER_checksum_errors) +
                             sample_value(whole, ROLE_RECEIVER, COUNTER_checksum_errors))));
    json_merge(
        result,
        json_pack("{so so so so so}", "at_risk_peak_bytes",
                  conf_persists(&period->conf->broker)
                      ? json_count(sample_value(whole, ROLE_BROKER, COUNTER_at_risk_peak_bytes))
                      : json_null(),
                  "cpu_seconds_per_gib", period_cpu(period), "stages_ns", period_stages(period),
                  "verdict", verdict_of(period), "latency_ns",
                  histogram_to_full_json(
                      sample_histogram(period->counts, ROLE_RECEIVER, HISTOGRAM_end_to_end_ns))));
}

static void add_timelines(json_t *result, const struct timeline *timeline,
                          const struct period *period)
{
    uint64_t start_ns = sample_value(period->counts, ROLE_SENDER, COUNTER_started_at_ns);
    uint64_t end_ns = period->start_ns + period->ns;
    uint64_t step_ns =
        align_up(max_u64((end_ns - start_ns) / TIMELINE_STEPS_MAX, 1), TIMELINE_STEP_NS);
    json_merge(result,
               json_pack("{sf so so}", "warmup_seconds", clock_seconds(period->start_ns - start_ns),
                         "series", timeline_to_json(timeline, start_ns, end_ns, SECOND), "timeline",
                         timeline_to_json(timeline, start_ns, end_ns, step_ns)));
}

static struct sample *sample_of(const json_t *daemons)
{
    struct sample *sample = allocate(1, sizeof(*sample));
    sample->at_ns = json_find_count(daemons, "now_ns");
    for (enum role role = 0; role < ROLE_COUNT; role++)
        sample_add_daemon(sample, role, json_find(daemons, role_defs[role].program));
    return sample;
}

json_t *result_of_run(const struct run_plan *plan, const struct conf *conf,
                      const struct record *record)
{
    struct sample *warm = sample_of(record->warm);
    struct sample *whole = sample_of(record->daemons);
    struct period period;
    period_init(&period, conf, warm, whole);
    json_t *result = result_head(conf, true);
    add_figures(result, whole, &period);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        json_object_set_new(result, role_defs[role].name,
                            role_to_json(record, whole, &period, role));
    add_means(result, plan, conf, record);
    json_object_set_new(result, "warnings", warnings_about(result, &period));
    json_object_set_new(result, "requirements", plan_judge(plan, result));
    add_timelines(result, &record->timeline, &period);
    period_destroy(&period);
    free(warm);
    free(whole);
    return result;
}

json_t *result_of_failure(const struct conf *conf, struct error *why)
{
    json_t *result = result_head(conf, false);
    result = result != NULL ? result : json_pack("{si sb}", "schema", RESULT_SCHEMA, "ok", false);
    json_object_set_new(result, "error", json_readable(why->text));
    return result;
}
