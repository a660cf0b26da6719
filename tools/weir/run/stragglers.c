#include "weir/run/stragglers.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "weir/common/sort.h"
#include "weir/run/period.h"
#include "weir/run/replication.h"

static const char *host_of(const struct record *record, size_t instance)
{
    return record->hosts->items[record->layout.instances[instance].host].name;
}

static json_t *stream_to_json(const struct record *record, const struct conf *conf, size_t stream,
                              uint64_t first_ns)
{
    const struct layout *layout = &record->layout;
    size_t sender = layout_sender(layout, stream);
    size_t broker = replication_broker_of(record, conf, stream);
    uint64_t start_ns = record_counter(record, sender, COUNTER_started_at_ns);
    uint64_t end_ns = record_counter(record, sender, COUNTER_finished_at_ns);
    uint64_t bytes = record_counter(record, sender, COUNTER_bytes_sent);
    json_t *receivers = json_array();
    for (size_t copy = 0; copy < layout->copies; copy++) {
        size_t receiver = layout_receiver(layout, stream, copy);
        end_ns = max_u64(end_ns, record_counter(record, receiver, COUNTER_finished_at_ns));
        json_array_append_new(receivers, json_string(host_of(record, receiver)));
    }
    uint64_t ns = max_u64(max_u64(end_ns, start_ns) - start_ns, paced_ns(conf, bytes, 1));
    return json_pack(
        "{ss ss ss so sO? so so so so sf}", "name", record_stream_name(record, conf, stream),
        "sender", host_of(record, sender), "broker", host_of(record, broker), "receivers",
        receivers, "log_dir",
        json_object_get(json_array_get(record->own_settings, broker), "broker.log_dir"), "bytes",
        json_count(bytes), "messages",
        json_count(record_counter(record, sender, COUNTER_messages_sent)), "files",
        json_count(record_counter(record, sender, COUNTER_files_sent)), "start_ns",
        start_ns != 0 ? json_count(start_ns - first_ns) : json_null(), "seconds",
        start_ns != 0 ? clock_seconds(ns) : 0.0);
}

/* The bytes a second of each of a host's streams in a role, or 0 if it has moved none. */
static double pace_of(const struct record *record, const json_t *hosts, size_t host, enum role role)
{
    const json_t *figures = json_find(json_array_get(hosts, host), role_defs[role].name);
    double stream_seconds = 0;
    for (size_t i = 0; i < record->layout.count; i++)
        if (record->layout.instances[i].host == host && record->layout.instances[i].role == role)
            stream_seconds +=
                (double)replication_streams_of(record, i) * json_find_number(figures, "seconds");
    return stream_seconds > 0 ? json_find_number(figures, "measured_bytes") / stream_seconds : 0;
}

static json_t *slowest_in_role(const struct record *record, const json_t *hosts, enum role role)
{
    double *paces = allocate(record->hosts->count, sizeof(*paces));
    double least = INFINITY;
    const char *name = NULL;
    size_t count = 0;
    for (size_t host = 0; host < record->hosts->count; host++) {
        double pace = pace_of(record, hosts, host, role);
        if (pace == 0)
            continue;
        paces[count++] = pace;
        if (pace < least) {
            least = pace;
            name = record->hosts->items[host].name;
        }
    }
    sort_numbers(paces, count);
    json_t *slowest = NULL;
    if (count > 1) {
        double others = (paces[count / 2] + paces[(count + 1) / 2]) / 2; /* their median */
        slowest = json_pack("{ss ss sf sf sf}", "host", name, "role", role_defs[role].name,
                            "bytes_per_second", least, "others_bytes_per_second", others,
                            "shortfall", 1 - least / others);
    }
    free(paces);
    return slowest;
}

json_t *stragglers_of(const struct record *record, const struct conf *conf, const json_t *hosts)
{
    json_t *streams = json_array();
    json_t *slowest = NULL;
    uint64_t first_ns = record_start_ns(record);
    uint64_t skew_ns = 0;
    for (size_t i = 0; i < record->layout.streams; i++) {
        json_t *stream = stream_to_json(record, conf, i, first_ns);
        skew_ns = max_u64(skew_ns, json_find_count(stream, "start_ns"));
        json_array_append_new(streams, stream);
    }
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        json_t *other = slowest_in_role(record, hosts, role);
        bool is_slower = slowest == NULL || json_find_number(other, "shortfall") >
                                                json_find_number(slowest, "shortfall");
        json_decref(is_slower ? slowest : other);
        slowest = is_slower ? other : slowest;
    }
    return json_pack("{so so? so}", "start_skew_ns", json_count(skew_ns), "slowest", slowest,
                     "streams", streams);
}
