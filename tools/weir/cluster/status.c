#include "weir/cluster/status.h"

#include <stdlib.h>

#include "base/diag.h"
#include "client/inspection.h"
#include "daemon/allocate.h"
#include "weir/cluster/broker_calls.h"

struct survey {
    const struct census *census;
    struct broker_calls calls;
    unsigned replicas;
    unsigned min_replicas;
    json_t *unsettled; /* by name, whether any broker knows another record than etcd */
};

static void merge_unsettled(struct survey *survey, const struct broker_call *call)
{
    json_t *own = json_find(call->standing, "unsettled");
    for (void *at = json_object_iter(own); at != NULL; at = json_object_iter_next(own, at))
        if (!json_is_true(json_object_get(survey->unsettled, json_object_iter_key(at))))
            json_object_set(survey->unsettled, json_object_iter_key(at),
                            json_object_iter_value(at));
}

static void warn_of_settings(const struct survey *survey, const struct broker_call *call)
{
    uint64_t replicas = json_find_count(call->standing, "wanted_replicas");
    uint64_t least = json_find_count(call->standing, "min_replicas");
    if (replicas != survey->replicas || least != survey->min_replicas)
        diag_warning("%s has cluster.replicas = %" PRIu64 " and cluster.min_replicas = %" PRIu64
                     ", and another broker %u and %u; give all the same",
                     call->broker->name, replicas, least, survey->replicas, survey->min_replicas);
}

static void take_ends(struct replica_standing *replicas, const struct stream_record *record,
                      const json_t *answer)
{
    JSON_EACH(told, json_find(answer, "replicas")) {
        int index = stream_record_find(record, identity_parse(json_find_text(told, "identity")));
        if (index < 0 || replicas[index].has_end || !json_is_object(json_find(told, "end")))
            continue;
        replicas[index].has_end = true;
        replicas[index].end.position = json_find_count(told, "end.position");
        replicas[index].end.offset = json_find_count(told, "end.offset");
    }
}

/* One that has fallen silent is not waited for again, for each of its other streams. */
static void ask_for_ends(const struct survey *survey, const struct listed_stream *stream,
                         struct replica_standing *replicas, int index)
{
    struct broker_call *call = broker_calls_find(&survey->calls, replicas[index].identity);
    json_t *answer =
        operator_ask(&call->client, REQUEST_REPLICAS, stream->name, "", &call->failure);
    take_ends(replicas, &stream->record, answer);
    if (answer == NULL && (!call->client.was_heard || call->failure.code == -ETIMEDOUT)) {
        json_decref(call->standing);
        call->standing = NULL;
        replicas[index].is_up = false;
    }
    json_decref(answer);
}

static int find_leader(const struct replica_standing *replicas, int count)
{
    for (int i = 0; i < count; i++)
        if (replicas[i].is_up && replicas[i].is_in_sync)
            return i;
    return -1;
}

static void inspect(const struct survey *survey, const struct listed_stream *stream,
                    struct replica_standing *replicas)
{
    const struct stream_record *record = &stream->record;
    bool must_ask = json_object_get(survey->unsettled, stream->name) != NULL;
    for (int i = 0; i < record->count; i++) {
        const struct broker_call *call = broker_calls_find(&survey->calls, record->replicas[i]);
        replicas[i] = (struct replica_standing){ .identity = record->replicas[i],
                                                 .is_primary = i == 0,
                                                 .is_in_sync = stream_record_is_in_sync(record, i),
                                                 .is_up = broker_call_is_up(call) };
        if (call != NULL)
            memcpy(replicas[i].broker, call->broker->name, NAME_BYTES);
        must_ask |= replicas[i].is_up && !replicas[i].is_in_sync;
    }
    int leader = find_leader(replicas, record->count);
    if (must_ask && leader >= 0)
        ask_for_ends(survey, stream, replicas, leader);
    for (int i = 0; i < record->count; i++)
        if (replicas[i].is_up && !replicas[i].is_in_sync && !replicas[i].has_end)
            ask_for_ends(survey, stream, replicas, i);
}

static const char *judge(const struct survey *survey, const struct listed_stream *stream,
                         const struct replica_standing *replicas)
{
    unsigned sound = 0;
    for (int i = 0; i < stream->record.count; i++)
        sound += replicas[i].is_up && replicas[i].is_in_sync;
    if (json_is_true(json_object_get(survey->unsettled, stream->name)))
        return "unrecorded";
    if (sound < survey->min_replicas)
        return sound == 0 ? "no_primary" : "short";
    return sound < max_u64(survey->replicas, stream->record.count) ? "degraded" : "ok";
}

static json_t *describe_stream(const struct survey *survey, const struct listed_stream *stream)
{
    struct replica_standing replicas[REPLICAS_MAX] = { 0 };
    json_t *described = require_memory(json_array());
    inspect(survey, stream, replicas);
    int leader = find_leader(replicas, stream->record.count);
    const struct mark *lead =
        leader >= 0 && replicas[leader].has_end ? &replicas[leader].end : NULL;
    for (int i = 0; i < stream->record.count; i++)
        json_array_append_new(described, inspection_describe_replica(&replicas[i], lead));
    return require_memory(json_pack("{ss ss so so}", "name", stream->name, "state",
                                    judge(survey, stream, replicas), "epoch",
                                    json_count(stream->record.epoch), "replicas", described));
}

/* Those that etcd has lost altogether come last. */
static json_t *describe_streams(struct survey *survey)
{
    json_t *streams = require_memory(json_array());
    json_t *left = survey->unsettled;
    for (size_t i = 0; i < survey->census->stream_count; i++) {
        json_array_append_new(streams, describe_stream(survey, &survey->census->streams[i]));
        json_object_del(left, survey->census->streams[i].name);
    }
    for (void *at = json_object_iter(left); at != NULL; at = json_object_iter_next(left, at)) {
        struct listed_stream stream = { 0 };
        text_format(stream.name, sizeof(stream.name), "%s", json_object_iter_key(at));
        if (json_is_true(json_object_iter_value(at)))
            json_array_append_new(streams, describe_stream(survey, &stream));
    }
    return streams;
}

static const char *state_of_broker(const struct broker_call *call)
{
    if (!broker_call_is_up(call))
        return call->was_heard || !call->is_open ? "unknown" : "down";
    return json_is_true(json_find(call->standing, "has_etcd")) ? "up" : "no_etcd";
}

static json_t *describe_broker(const struct survey *survey, struct broker_call *call)
{
    struct broker_entry entry = call->broker->entry;
    size_t primaries = 0;
    size_t replicas = census_count_replicas(survey->census, entry.identity, &primaries);
    return require_memory(
        json_pack("{ss ss ss sb so so so so}", "name", call->broker->name, "identity",
                  identity_format(entry.identity).text, "state", state_of_broker(call),
                  "is_draining", entry.is_draining, "addresses", json_readable(entry.addresses),
                  "primaries", json_count(primaries), "replicas", json_count(replicas), "failure",
                  broker_call_is_up(call) ? json_null() : json_readable(call->failure.text)));
}

static bool are_all(const json_t *items, const char *state)
{
    JSON_EACH(item, items)
        if (strcmp(json_find_text(item, "state"), state) != 0)
            return false;
    return true;
}

json_t *status_gather(const struct conf *conf, const struct census *census)
{
    struct survey survey = { .census = census, .unsettled = require_memory(json_object()) };
    json_t *brokers = require_memory(json_array());
    broker_calls_make(&survey.calls, conf, census->brokers, census->broker_count);
    broker_calls_find_settings(&survey.calls, conf, &survey.replicas, &survey.min_replicas);
    for (size_t i = 0; i < survey.calls.count; i++) {
        if (broker_call_is_up(&survey.calls.items[i])) {
            merge_unsettled(&survey, &survey.calls.items[i]);
            warn_of_settings(&survey, &survey.calls.items[i]);
        }
    }
    json_t *streams = describe_streams(&survey);
    for (size_t i = 0; i < survey.calls.count; i++)
        json_array_append_new(brokers, describe_broker(&survey, &survey.calls.items[i]));
    broker_calls_end(&survey.calls);
    json_decref(survey.unsettled);
    return require_memory(json_pack("{ss sb so so}", "id", identity_format(census->cluster_id).text,
                                    "is_clear", are_all(brokers, "up") && are_all(streams, "ok"),
                                    "brokers", brokers, "streams", streams));
}
