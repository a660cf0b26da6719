#include "weir/run/record.h"

#include <stdlib.h>

#include "daemon/allocate.h"
#include "weir/common/quota.h"

static void poll_destroy(struct poll *poll)
{
    json_decref(poll->daemons);
    json_decref(poll->quotas);
    json_decref(poll->loads);
}

void record_destroy(struct record *record)
{
    layout_destroy(&record->layout);
    json_decref(record->own_settings);
    json_decref(record->file_system);
    poll_destroy(&record->warm);
    poll_destroy(&record->latest);
    for (size_t i = 0; record->timelines != NULL && i < record->hosts->count; i++)
        timeline_destroy(&record->timelines[i]);
    free(record->timelines);
}

void record_poll(struct record *record)
{
    const struct hosts *hosts = record->hosts;
    poll_destroy(&record->latest);
    record->latest = (struct poll){ json_array(), FOREVER, json_array(), json_array() };
    while (json_array_size(record->latest.daemons) < record->layout.count)
        json_array_append_new(record->latest.daemons, json_null());
    for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        record->latest.now_ns =
            min_u64(record->latest.now_ns, json_find_count(host->reply, "now_ns"));
        json_array_append_new(record->latest.quotas,
                              json_pack("O?", json_find(host->reply, "quotas")));
        json_array_append_new(record->latest.loads,
                              json_pack("O?", json_find(host->reply, "load")));
        JSON_EACH(daemon, json_find(host->reply, "daemons"))
            json_array_set(record->latest.daemons, json_find_count(daemon, "number"), daemon);
    }
}

void record_progress(struct record *record)
{
    static const struct {
        enum series series;
        enum counter counter;
    } series_counters[ROLE_COUNT] = { [ROLE_SENDER] = { SERIES_SENT, COUNTER_bytes_sent },
                                      [ROLE_BROKER] = { SERIES_DURABLE, COUNTER_bytes_durable },
                                      [ROLE_RECEIVER] = { SERIES_DELIVERED,
                                                          COUNTER_bytes_delivered } };
    const struct hosts *hosts = record->hosts;
    struct timeline_point *points = allocate(hosts->count, sizeof(*points));
    if (record->timelines == NULL)
        record->timelines = allocate(hosts->count, sizeof(*record->timelines));
    for (size_t i = 0; i < record->layout.count; i++) {
        const struct instance *instance = &record->layout.instances[i];
        points[instance->host].bytes[series_counters[instance->role].series] +=
            record_counter(record, i, series_counters[instance->role].counter);
    }
    for (size_t i = 0; i < hosts->count; i++) {
        points[i].at_ns = json_find_count(hosts->items[i].reply, "now_ns");
        timeline_add(&record->timelines[i], points[i]);
    }
    free(points);
}

uint64_t record_counter(const struct record *record, size_t instance, enum counter counter)
{
    return json_find_count(json_find(record_daemon(record, instance), "stats.counters"),
                           counter_defs[counter].name);
}

bool record_is_running(const struct record *record)
{
    for (size_t i = record->layout.brokers; i < record->layout.count; i++)
        if (!json_is_false(json_find(record_daemon(record, i), "running")))
            return true;
    return false;
}

uint64_t record_total(const struct record *record, enum role role, enum counter counter)
{
    uint64_t total = 0;
    for (size_t i = 0; i < record->layout.count; i++)
        total += record->layout.instances[i].role == role ? record_counter(record, i, counter) : 0;
    return total;
}

const char *record_fact(const struct record *record, size_t instance, enum fact fact)
{
    return json_string_value(
        json_find(json_find(record_daemon(record, instance), "stats.facts"), fact_names[fact]));
}

const char *record_own_setting(const struct record *record, size_t instance, const char *key)
{
    return json_find_text(json_object_get(json_array_get(record->own_settings, instance), key), "");
}

json_t *record_quota(const struct record *record, size_t host)
{
    json_t *quotas = quotas_between(json_array_get(record->warm.quotas, host),
                                    json_array_get(record->latest.quotas, host));
    json_t *tightest = NULL;
    bool has_daemons = false;
    for (size_t i = 0; i < record->layout.count; i++)
        has_daemons |= record->layout.instances[i].host == host;
    JSON_EACH(quota, quotas)
        if (has_daemons && quota_is_tighter(quota, tightest))
            tightest = quota;
    json_object_set_new(json_incref(tightest), "host",
                        json_string(record->hosts->items[host].name));
    json_decref(quotas);
    return tightest;
}

uint64_t record_start_ns(const struct record *record)
{
    uint64_t first_ns = 0;
    for (size_t i = 0; i < record->layout.streams; i++) {
        uint64_t ns =
            record_counter(record, layout_sender(&record->layout, i), COUNTER_started_at_ns);
        first_ns = first_ns == 0 || (ns != 0 && ns < first_ns) ? ns : first_ns;
    }
    return first_ns;
}

const char *record_stream_name(const struct record *record, const struct conf *conf, size_t stream)
{
    const json_t *own =
        json_array_get(record->own_settings, layout_sender(&record->layout, stream));
    const char *name = json_string_value(json_object_get(own, "pipeline.stream"));
    return name != NULL ? name : conf->pipeline.stream;
}

static int check_receiver(const struct record *record, const struct conf *conf, size_t instance,
                          struct error *err)
{
    size_t stream = record->layout.instances[instance].stream;
    size_t sender = layout_sender(&record->layout, stream);
    uint64_t sent = record_counter(record, sender, COUNTER_bytes_sent);
    uint64_t received = record_counter(record, instance, COUNTER_bytes_delivered) +
                        record_counter(record, instance, COUNTER_bytes_dropped);
    uint64_t messages = record_counter(record, instance, COUNTER_messages_received) +
                        record_counter(record, instance, COUNTER_messages_dropped);
    /* Messages that were under way when a link was lost are counted again on the next. */
    bool has_resumed = record_counter(record, sender, COUNTER_links_lost) > 0 ||
                       record_counter(record, instance, COUNTER_links_lost) > 0;
    if (sent == received &&
        (has_resumed || messages == record_counter(record, sender, COUNTER_messages_sent)))
        return 0;
    return error_set(
        err, -EIO, "the totals of stream %s disagree: %" PRIu64 " bytes sent, %" PRIu64 " received",
        record_stream_name(record, conf, stream), sent, received);
}

int record_check_totals(const struct record *record, const struct conf *conf, struct error *err)
{
    uint64_t sent = record_total(record, ROLE_SENDER, COUNTER_bytes_sent);
    uint64_t logged = record_total(record, ROLE_BROKER, COUNTER_bytes_durable);
    uint64_t files = record_total(record, ROLE_SENDER, COUNTER_files_sent) * record->layout.copies;
    uint64_t placed = record_total(record, ROLE_RECEIVER, COUNTER_files_delivered);
    for (size_t i = 0; i < record->layout.count; i++)
        if (record->layout.instances[i].role == ROLE_RECEIVER &&
            check_receiver(record, conf, i, err) < 0)
            return error_code(err);
    for (size_t first = layout_sender(&record->layout, 0), i = first;
         record->is_divided && i < record->layout.count; i++)
        if (record_counter(record, i, COUNTER_listing_digest) !=
            record_counter(record, first, COUNTER_listing_digest))
            return error_set(err, -EIO,
                             "the senders on %s and %s saw different files, so the output is not "
                             "whole; give them one input on a shared file system, or set "
                             "sender.distribution = per_sender",
                             record->hosts->items[record->layout.instances[first].host].name,
                             record->hosts->items[record->layout.instances[i].host].name);
    if (record->layout.replicas == 0 && logged != (conf_persists(&conf->broker) ? sent : 0))
        return error_set(err, -EIO,
                         "the totals disagree: %" PRIu64 " bytes sent, %" PRIu64 " logged", sent,
                         logged);
    if (record->unpacks && placed < files)
        return error_set(err, -EIO,
                         "%" PRIu64 " files were sent, but only %" PRIu64 " are whole; a file that "
                         "is split needs a receiver.output that all receivers share",
                         files, placed);
    return 0;
}
