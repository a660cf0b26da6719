#include "weir/run/result.h"

#include <string.h>

#include "base/clock.h"
#include "conf/options.h"
#include "weir/agent/child.h"

#define SCHEMA 1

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
        FIELD_FACT,
    } kind;
    const char *source;
};

static const struct result_field sender_fields[] = {
    { "bytes", FIELD_COUNTER, "bytes_sent" },
    { "batches", FIELD_COUNTER, "batches_sent" },
    { "registrations", FIELD_COUNTER, "registrations" },
    { "ack_latency_ns", FIELD_HISTOGRAM, "ack_latency_ns" },
    { 0 },
};

static const struct result_field broker_fields[] = {
    { "bytes_received", FIELD_COUNTER, "bytes_received" },
    { "bytes_durable", FIELD_COUNTER, "bytes_durable" },
    { "bytes_reloaded", FIELD_COUNTER, "bytes_reloaded" },
    { "pulls", FIELD_COUNTER, "pulls" },
    { "pulls_max", FIELD_COUNTER, "pulls_max" },
    { "registrations", FIELD_COUNTER, "registrations" },
    { "writes", FIELD_COUNTER, "writes" },
    { "syncs", FIELD_COUNTER, "syncs" },
    { "segments_recycled", FIELD_COUNTER, "segments_recycled" },
    { "io_engine", FIELD_FACT, "io_engine" },
    { "transfer_seconds", FIELD_SECONDS, "transfer_ns" },
    { "write_seconds", FIELD_SECONDS, "write_ns" },
    { "sync_seconds", FIELD_SECONDS, "sync_ns" },
    { "transfer_latency_ns", FIELD_HISTOGRAM, "transfer_latency_ns" },
    { "write_latency_ns", FIELD_HISTOGRAM, "write_latency_ns" },
    { "sync_latency_ns", FIELD_HISTOGRAM, "sync_latency_ns" },
    { 0 },
};

static const struct result_field receiver_fields[] = {
    { "bytes", FIELD_COUNTER, "bytes_delivered" },
    { "batches", FIELD_COUNTER, "batches_received" },
    { "pulls", FIELD_COUNTER, "pulls" },
    { "pulls_max", FIELD_COUNTER, "pulls_max" },
    { "transfer_seconds", FIELD_SECONDS, "transfer_ns" },
    { "transfer_latency_ns", FIELD_HISTOGRAM, "transfer_latency_ns" },
    { 0 },
};

/* From the first offer until the daemon had done its part. An empty stream has no first offer. */
static double seconds_until_done(const json_t *daemons, const char *program)
{
    uint64_t start_ns = daemon_counter(daemons, "srcd", "started_at_ns");
    uint64_t end_ns = daemon_counter(daemons, program, "finished_at_ns");
    return start_ns == 0 || end_ns < start_ns ? 0 : clock_seconds(end_ns - start_ns);
}

static json_t *role_to_json(const json_t *daemons, const char *program,
                            const struct result_field *field)
{
    static const char *const kinds[] = { "counters", "counters", "histograms", "facts" };
    json_t *role =
        json_pack("{sf sO sO}", "seconds", seconds_until_done(daemons, program), "pool_bytes",
                  statistic(daemons, program, "counters", "pool_peak_bytes"), "peak_resident_bytes",
                  json_object_get(json_object_get(daemons, program), "peak_resident_bytes"));
    const json_t *stats = json_object_get(json_object_get(daemons, program), "stats");
    json_object_set(role, "cores", json_object_get(stats, "cores"));
    json_object_set(role, "rails", json_object_get(stats, "rails"));
    json_object_set(role, "channels", json_object_get(stats, "channels"));
    for (; field->name != NULL; field++) {
        json_t *value = statistic(daemons, program, kinds[field->kind], field->source);
        if (field->kind == FIELD_SECONDS)
            json_object_set_new(role, field->name,
                                json_real(clock_seconds((uint64_t)json_integer_value(value))));
        else
            json_object_set(role, field->name, value != NULL ? value : json_null());
    }
    return role;
}

static json_t *result_head(const struct conf *conf, bool ok)
{
    return json_pack("{si sb ss ss? so}", "schema", SCHEMA, "ok", ok, "version", WEIR_VERSION,
                     "transport", conf->pipeline.network_protocol, "config", conf_to_json(conf));
}

json_t *result_of_run(const struct conf *conf, const json_t *daemons, bool log_is_kept)
{
    bool persists = conf_persists(&conf->broker);
    const char *direct_io = daemon_fact(daemons, "brokerd", "direct_io");
    uint64_t bytes = daemon_counter(daemons, "srcd", "bytes_sent");
    double durable = seconds_until_done(daemons, "brokerd");
    double delivered = seconds_until_done(daemons, "sinkd");
    double seconds = durable > delivered ? durable : delivered;
    json_t *broker = role_to_json(daemons, "brokerd", broker_fields);
    json_object_set_new(broker, "direct_io",
                        direct_io == NULL ? json_null()
                                          : json_boolean(strcmp(direct_io, "true") == 0));
    json_t *result = result_head(conf, true);
    json_t *figures = json_pack(
        "{ss? ss sb sI sI sf sf sI so so so}", "device", daemon_fact(daemons, "srcd", "device"),
        "log_dir", persists ? conf->broker.log_dir : "", "log_kept", persists && log_is_kept,
        "bytes", (json_int_t)bytes, "messages",
        (json_int_t)daemon_counter(daemons, "srcd", "messages_sent"), "seconds", seconds,
        "bytes_per_second", seconds > 0 ? (double)bytes / seconds : 0.0, "checksum_errors",
        (json_int_t)daemon_counter(daemons, "brokerd", "checksum_errors") +
            (json_int_t)daemon_counter(daemons, "sinkd", "checksum_errors"),
        "sender", role_to_json(daemons, "srcd", sender_fields), "broker", broker, "receiver",
        role_to_json(daemons, "sinkd", receiver_fields));
    json_object_update(result, figures);
    json_decref(figures);
    return result;
}

json_t *result_of_failure(const struct conf *conf, struct error *why)
{
    json_t *result = result_head(conf, false);
    result = result != NULL ? result : json_pack("{si sb}", "schema", SCHEMA, "ok", false);
    json_object_set_new(result, "error", json_readable(why->text));
    return result;
}
