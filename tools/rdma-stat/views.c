#include "rdma-stat/views.h"

#include <string.h>

#include "rdma-stat/table.h"

#define ROWS_PER_HEADING 20
#define BATCHES_WIDTH 48

/* A row is { "daemon", "stream", "item" }, as far as it has those. */
#define DAEMON_COLUMN                             \
    {                                             \
        "DAEMON", -7, "daemon.program", cell_text \
    }
#define STREAM_COLUMN                \
    {                                \
        "STREAM", 0, "", cell_stream \
    }

static void cell_stream(char out[CELL_BYTES], const json_t *row)
{
    const char *receiver = json_find_text(row, "daemon.facts.receiver");
    if (json_find(row, "stream") != NULL)
        text_format(out, CELL_BYTES, "%s%s%s", json_find_text(row, "stream.name"),
                    receiver[0] != '\0' ? ":" : "", receiver);
}

static bool is_follower(const json_t *stream)
{
    return json_find_count(stream, "counters.is_follower") > 0;
}

static void cell_state(char out[CELL_BYTES], const json_t *row)
{
    const char *state = json_find_text(row, "daemon.state");
    const char *stall = json_find_text(row, "stream.stall");
    bool is_running = strcmp(state, "running") == 0;
    if (is_running && !json_is_true(json_find(row, "stream.is_active")))
        state = "idle";
    else if (is_running && strcmp(stall, "none") != 0)
        state = stall;
    else if (is_running && is_follower(json_find(row, "stream")))
        state = "follower";
    text_format(out, CELL_BYTES, "%s", state);
}

/* A sender lends every idle buffer to its input, and those are not in use. */
static void cell_pool_use(char out[CELL_BYTES], const json_t *stream)
{
    double buffers = json_find_number(stream, "counters.pool_buffers");
    double idle =
        json_find_number(stream, "batches.free") + json_find_number(stream, "batches.filling");
    if (buffers > 0)
        text_format(out, CELL_BYTES, "%.0f%%", 100 * (1 - idle / buffers));
}

/* Of what the role waits for: a broker its syncs, a sender its acks, a receiver its payload. */
static void cell_p99(char out[CELL_BYTES], const json_t *recent)
{
    static const char *const paths[] = { "sync_latency_ns.p99", "ack_latency_ns.p99",
                                         "transfer_latency_ns.p99" };
    const json_t *value = NULL;
    for (size_t i = 0; value == NULL && i < COUNT_OF(paths); i++)
        value = json_find(recent, paths[i]);
    if (json_is_integer(value))
        cell_time(out, value);
}

static void cell_attached(char out[CELL_BYTES], const json_t *value)
{
    text_format(out, CELL_BYTES, "%s", json_is_true(value) ? "attached" : "away");
}

static void cell_nic(char out[CELL_BYTES], const json_t *rail)
{
    if (json_find(rail, "device") != NULL)
        text_format(out, CELL_BYTES, "%s/%" PRIu64, json_find_text(rail, "device"),
                    json_find_count(rail, "port"));
    else if (json_find(rail, "interface") != NULL)
        cell_text(out, json_find(rail, "interface"));
}

static void cell_whole_number(char out[CELL_BYTES], const json_t *value)
{
    text_format(out, CELL_BYTES, "%lld", json_integer_value(value));
}

static const struct column rate_columns[] = {
    DAEMON_COLUMN,
    STREAM_COLUMN,
    { "IN/s", 5, "stream.per_second.bytes_received", cell_size },
    { "DISK/s", 6, "stream.per_second.bytes_durable", cell_size },
    { "OUT/s", 5, "stream.per_second.bytes_sent", cell_size },
    { "RISK", 5, "stream.counters.at_risk_bytes", cell_size },
    { "LAG", 5, "stream.counters.lag_bytes", cell_size },
    { "POOL", 4, "stream", cell_pool_use },
    { "P99", 6, "stream.recent", cell_p99 },
    { "STATE", -12, "", cell_state },
    { 0 },
};

static const struct column watermark_columns[] = {
    DAEMON_COLUMN,
    STREAM_COLUMN,
    { "RECEIVED", 16, "stream.counters.received_offset", cell_whole_number },
    { "DURABLE", 16, "stream.counters.durable_offset", cell_whole_number },
    { "DELIVERED", 16, "stream.counters.delivered_offset", cell_whole_number },
    { 0 },
};

static const struct column batch_columns[] = {
    DAEMON_COLUMN,
    STREAM_COLUMN,
    { "POOL", 5, "stream.counters.pool_bytes", cell_size },
    { "BATCHES", -BATCHES_WIDTH, "item", cell_text },
    { 0 },
};

static const struct column receiver_columns[] = {
    STREAM_COLUMN,
    { "RECEIVER", -24, "item.name", cell_text },
    { "STATE", -8, "item.is_attached", cell_attached },
    { "DELIVERED", 16, "item.delivered_offset", cell_whole_number },
    { "LAG", 5, "item.lag_bytes", cell_size },
    { "MEMBERS", 7, "item.members", cell_whole_number },
    { "PARKED", 6, "item.parked_messages", cell_whole_number },
    { 0 },
};

static const struct column replica_columns[] = {
    STREAM_COLUMN,
    { "PID", 7, "daemon.pid", cell_whole_number },
    { "ROLE", -8, "item.role", cell_text },
    { "IN SYNC", 7, "item.in_sync", cell_whole_number },
    { "COPIED/s", 8, "stream.per_second.bytes_copied", cell_size },
    { "REPLICATED/s", 12, "stream.per_second.bytes_replicated", cell_size },
    { "TAKEOVERS", 9, "stream.counters.takeovers", cell_whole_number },
    { 0 },
};

static const struct column latency_columns[] = {
    DAEMON_COLUMN,
    STREAM_COLUMN,
    { "LATENCY", -10, "item.name", cell_text },
    { "COUNT", 6, "item.count", cell_count },
    { "P50", 6, "item.p50", cell_time },
    { "P95", 6, "item.p95", cell_time },
    { "P99", 6, "item.p99", cell_time },
    { "MAX", 6, "item.max", cell_time },
    { 0 },
};

static const struct column core_columns[] = {
    DAEMON_COLUMN,
    { "PID", 7, "daemon.pid", cell_whole_number },
    { "BUSY", 4, "item.busy_share", cell_share },
    { "STREAMS", 7, "item.streams", cell_count },
    { "NODE", 4, "item.numa_node", cell_count },
    { "CPU", 4, "item.cpu", cell_count },
    { "ALLOWED", 0, "item.cpus", cell_text },
    { 0 },
};

static const struct column rail_columns[] = {
    DAEMON_COLUMN,
    { "RAIL", 0, "item.address", cell_text },
    { "IN/s", 5, "item.per_second.bytes_in", cell_size },
    { "OUT/s", 5, "item.per_second.bytes_out", cell_size },
    { "ERRS", 5, "item.errors", cell_count },
    { "NIC", -12, "item", cell_nic },
    { "IN/s", 5, "item.nic.per_second.bytes_in", cell_size },
    { "OUT/s", 5, "item.nic.per_second.bytes_out", cell_size },
    { "PKT/s", 5, "item.nic.per_second.packets_out", cell_count },
    { "ERRS", 5, "item.nic.errors", cell_count },
    { 0 },
};

/* Each gives the items that get a row, for one daemon or stream. */
typedef json_t *items_fn(const json_t *owner);

static json_t *just_one(const json_t *stream)
{
    return json_pack("[n]");
}

static json_t *receivers_of(const json_t *stream)
{
    return json_incref(json_find(stream, "receivers"));
}

/* A primary counts its replicas only while it is at work. */
static json_t *replica_of(const json_t *stream)
{
    json_t *in_sync = json_find(stream, "counters.in_sync_replicas");
    if (is_follower(stream))
        return json_pack("[{ss}]", "role", "follower");
    return json_integer_value(in_sync) > 0
               ? json_pack("[{ss sO}]", "role", "primary", "in_sync", in_sync)
               : json_array();
}

static json_t *cores_of(const json_t *daemon)
{
    return json_incref(json_find(daemon, "cores"));
}

static json_t *rails_of(const json_t *daemon)
{
    return json_incref(json_find(daemon, "rails"));
}

/* The states that have any batches, in lines that fit. */
static json_t *batches_of(const json_t *stream)
{
    json_t *lines = json_array();
    char line[CELL_BYTES] = "";
    const char *state = NULL;
    json_t *count = NULL;
    json_object_foreach(json_find(stream, "batches"), state, count) {
        char part[64];
        if (json_integer_value(count) == 0)
            continue;
        text_format(part, sizeof(part), "%lld %s", json_integer_value(count), state);
        if (strlen(line) + strlen(", ") + strlen(part) > BATCHES_WIDTH) {
            json_array_append_new(lines, json_string(line));
            line[0] = '\0';
        }
        text_append(line, sizeof(line), "%s%s", line[0] != '\0' ? ", " : "", part);
    }
    if (line[0] != '\0')
        json_array_append_new(lines, json_string(line));
    return lines;
}

static json_t *latencies_of(const json_t *stream)
{
    json_t *items = json_array();
    const char *name = NULL;
    json_t *summary = NULL;
    json_object_foreach(json_find(stream, "recent"), name, summary) {
        if (json_find_count(summary, "count") == 0)
            continue;
        json_t *item = json_copy(summary);
        const char *suffix = strstr(name, "_latency") != NULL ? "_latency_ns" : "_ns";
        json_object_set_new(item, "name", json_stringn(name, strlen(name) - strlen(suffix)));
        json_array_append_new(items, item);
    }
    return items;
}

static void add_rows(json_t *rows, json_t *daemon, json_t *stream, items_fn *items_of)
{
    json_t *items = items_of(stream != NULL ? stream : daemon);
    JSON_EACH(item, items)
        json_array_append_new(
            rows, json_pack("{sO sO* sO}", "daemon", daemon, "stream", stream, "item", item));
    json_decref(items);
}

static bool has_moved(const json_t *stream)
{
    const char *name = NULL;
    json_t *rate = NULL;
    json_object_foreach(json_find(stream, "per_second"), name, rate)
        if (json_real_value(rate) > 0)
            return true;
    return false;
}

/* A daemon with no stream to show gets a row all the same. Returns how many were printed. */
static size_t print_rates(const json_t *daemons, bool shows_idle)
{
    json_t *rows = json_array();
    JSON_EACH(daemon, daemons) {
        size_t before = json_array_size(rows);
        JSON_EACH(stream, json_find(daemon, "streams"))
            if (shows_idle || json_is_true(json_find(stream, "is_active")) || has_moved(stream) ||
                json_find_count(stream, "counters.lag_bytes") > 0)
                add_rows(rows, daemon, stream, just_one);
        if (json_array_size(rows) == before)
            add_rows(rows, daemon, NULL, just_one);
    }
    JSON_EACH(row, rows)
        table_print_row(rate_columns, row);
    size_t count = json_array_size(rows);
    json_decref(rows);
    return count;
}

void views_print_rows(const json_t *daemons)
{
    static size_t rows_since_heading = ROWS_PER_HEADING;
    if (rows_since_heading >= ROWS_PER_HEADING) {
        table_print_heading(rate_columns);
        rows_since_heading = 0;
    }
    rows_since_heading += print_rates(daemons, false);
}

static const struct view {
    const struct column *columns;
    bool is_of_streams;
    items_fn *items_of;
} views[] = {
    { watermark_columns, true, just_one },   { receiver_columns, true, receivers_of },
    { replica_columns, true, replica_of },   { batch_columns, true, batches_of },
    { latency_columns, true, latencies_of }, { core_columns, false, cores_of },
    { rail_columns, false, rails_of },
};

static void print_view(const struct view *view, const json_t *daemons)
{
    json_t *rows = json_array();
    JSON_EACH(daemon, daemons) {
        if (!view->is_of_streams)
            add_rows(rows, daemon, NULL, view->items_of);
        else
            JSON_EACH(stream, json_find(daemon, "streams"))
                add_rows(rows, daemon, stream, view->items_of);
    }
    if (json_array_size(rows) > 0) {
        putchar('\n');
        table_print_heading(view->columns);
    }
    JSON_EACH(row, rows)
        table_print_row(view->columns, row);
    json_decref(rows);
}

void views_print_all(const json_t *daemons)
{
    table_print_heading(rate_columns);
    print_rates(daemons, true);
    for (size_t i = 0; i < COUNT_OF(views); i++)
        print_view(&views[i], daemons);
}
