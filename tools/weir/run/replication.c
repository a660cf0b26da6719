#include "weir/run/replication.h"

#include "conf/cluster.h"

/* What became of one stream. */
struct holding {
    size_t primary;
    uint64_t whole;   /* brokers that have logged all of it */
    uint64_t in_sync; /* the fewest that a batch was committed on, or UINT64_MAX with no batch */
};

static json_t *copies_on(const struct record *record, size_t broker)
{
    return json_find(record_daemon(record, broker), "copies");
}

static struct holding holding_of(const struct record *record, const struct conf *conf,
                                 size_t stream)
{
    const struct layout *layout = &record->layout;
    const char *name = record_stream_name(record, conf, stream);
    uint64_t sent = record_counter(record, layout_sender(layout, stream), COUNTER_bytes_sent);
    struct holding holding = { layout_broker(layout, stream), 0, UINT64_MAX };
    for (size_t i = 0; i < layout->brokers; i++) {
        const json_t *copy = json_object_get(copies_on(record, i), name);
        holding.whole += copy != NULL && json_find_count(copy, "bytes_durable") >= sent;
        if (json_find(copy, "in_sync") == NULL)
            continue;
        if (holding.in_sync == UINT64_MAX || json_find_count(copy, "takeovers") > 0)
            holding.primary = i;
        holding.in_sync = min_u64(holding.in_sync, json_find_count(copy, "in_sync"));
    }
    return holding;
}

size_t replication_broker_of(const struct record *record, const struct conf *conf, size_t stream)
{
    return record->layout.replicas > 0 ? holding_of(record, conf, stream).primary
                                       : layout_broker(&record->layout, stream);
}

size_t replication_streams_of(const struct record *record, size_t instance)
{
    const struct layout *layout = &record->layout;
    const char *name = NULL;
    const json_t *copy = NULL;
    size_t count = 0;
    if (instance >= layout->brokers)
        return 1;
    if (layout->replicas == 0)
        return divide_up(layout->streams - instance, layout->brokers);
    json_object_foreach(copies_on(record, instance), name, copy)
        count += json_find(copy, "in_sync") != NULL;
    return count;
}

static json_t *broker_to_json(const struct record *record, size_t broker)
{
    const char *name = NULL;
    const json_t *copy = NULL;
    uint64_t bytes = 0;
    json_object_foreach(copies_on(record, broker), name, copy)
        bytes += json_find_count(copy, "bytes_durable");
    return json_pack(
        "{ss ss ss so so so}", "name", record_own_setting(record, broker, "broker.name"), "host",
        record->hosts->items[record->layout.instances[broker].host].name, "log_dir",
        record_own_setting(record, broker, "broker.log_dir"), "primary_of",
        json_count(replication_streams_of(record, broker)), "bytes_durable", json_count(bytes),
        "cpu_ns", json_count(json_find_count(record_daemon(record, broker), "cpu_ns")));
}

json_t *replication_to_json(const struct record *record, const struct conf *conf)
{
    uint64_t whole = UINT64_MAX;
    uint64_t in_sync = UINT64_MAX;
    if (record->layout.replicas == 0)
        return json_null();
    json_t *brokers = json_array();
    for (size_t i = 0; i < record->layout.brokers; i++)
        json_array_append_new(brokers, broker_to_json(record, i));
    for (size_t i = 0; i < record->layout.streams; i++) {
        const struct holding holding = holding_of(record, conf, i);
        whole = min_u64(whole, holding.whole);
        in_sync = min_u64(in_sync, holding.in_sync);
    }
    return json_pack("{so so? so so sb ss so}", "replicas", json_count(whole), "in_sync",
                     in_sync != UINT64_MAX ? json_count(in_sync) : NULL, "takeovers",
                     json_count(record_total(record, ROLE_BROKER, COUNTER_takeovers)),
                     "bytes_replicated",
                     json_count(record_total(record, ROLE_BROKER, COUNTER_bytes_replicated)),
                     "has_own_etcd", !conf_has_etcd(conf), "prefix",
                     record_own_setting(record, 0, "cluster.prefix"), "brokers", brokers);
}

int replication_check_totals(const struct record *record, const struct conf *conf,
                             struct error *err)
{
    for (size_t i = 0; i < record->layout.streams; i++) {
        const struct holding holding = holding_of(record, conf, i);
        uint64_t least = holding.in_sync != UINT64_MAX ? holding.in_sync : 1;
        if (holding.whole < least)
            return error_set(err, -EIO,
                             "the totals of stream %s disagree: %" PRIu64
                             " replicas were in sync, and %" PRIu64 " logged all of it",
                             record_stream_name(record, conf, i), least, holding.whole);
    }
    return 0;
}
