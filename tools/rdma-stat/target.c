#include "rdma-stat/target.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "host/interfaces.h"
#include "rdma-stat/nic.h"
#include "stats/json.h"

#define HUNG_AFTER_NS (8 * STATS_HEARTBEAT_NS)

static const char *const stream_rates[] = { "bytes_received",  "bytes_durable",     "bytes_sent",
                                            "bytes_delivered", "bytes_reloaded",    "bytes_dropped",
                                            "messages_sent",   "messages_received", NULL };
static const char *const traffic_rates[] = { "bytes_in", "bytes_out", "packets_in", "packets_out",
                                             NULL };

int target_open(struct target **out, const char *path, struct error *err)
{
    struct stats_view view;
    if (stats_view_open(&view, path, err) < 0)
        return error_code(err);
    *out = allocate(1, sizeof(**out));
    (*out)->view = view;
    fstat(view.fd, &(*out)->identity);
    return 0;
}

void target_close(struct target *target)
{
    for (size_t i = 0; i < COUNT_OF(target->streams); i++)
        free(target->streams[i]);
    json_decref(target->entry);
    json_decref(target->slots);
    stats_view_close(&target->view);
    free(target);
}

/* What was not there before has started since, from zero. One that has gone down has no rate. */
static void add_rates(json_t *owner, const json_t *now, const json_t *before,
                      const char *const *names, double seconds)
{
    if (seconds <= 0)
        return;
    json_t *rates = json_object();
    for (const char *const *name = names; *name != NULL; name++) {
        uint64_t value = json_find_count(now, *name);
        uint64_t earlier = json_find_count(before, *name);
        if (json_object_get(now, *name) != NULL && value >= earlier)
            json_object_set_new(rates, *name, json_real((double)(value - earlier) / seconds));
    }
    json_object_set_new(owner, "per_second", rates);
}

static json_t *earlier_item(const struct target *target, const char *list, size_t index)
{
    return json_array_get(json_object_get(target->entry, list), index);
}

/* The entry of a stream that has closed may have been given to another. */
static bool is_same_stream(const struct past_stream *past, const struct stats_stream *stream)
{
    for (enum histogram_id id = 0; past != NULL && id < HISTOGRAM_COUNT; id++)
        if (cell_get(&stream->counters.histograms[id].count) <
            cell_get(&past->histograms[id].count))
            return false;
    return past != NULL && memcmp(past->name, stream->name, NAME_BYTES) == 0;
}

static json_t *recent_latencies(const struct stats_file *file, const struct stats_stream *stream,
                                struct past_stream *past)
{
    json_t *latencies = json_object();
    for (enum histogram_id id = 0; id < HISTOGRAM_COUNT; id++) {
        if (!counter_applies(&histogram_defs[id], (enum role)file->role))
            continue;
        struct histogram gain = { 0 };
        histogram_catch_up(&past->histograms[id], &stream->counters.histograms[id], &gain);
        json_object_set_new(latencies, histogram_defs[id].name, histogram_to_json(&gain));
    }
    return latencies;
}

static json_t *sample_stream(struct target *target, size_t index, double seconds)
{
    const struct stats_file *file = target->view.file;
    const struct stats_stream *stream = &file->streams[index];
    const json_t *earlier = json_array_get(target->slots, index);
    if (stream->name[0] == '\0')
        return json_null();
    if (!is_same_stream(target->streams[index], stream)) {
        free(target->streams[index]);
        target->streams[index] = allocate(1, sizeof(struct past_stream));
        memcpy(target->streams[index]->name, stream->name, NAME_BYTES);
        earlier = NULL;
    }
    json_t *entry = stats_stream_to_json(file, stream);
    add_rates(entry, json_find(entry, "counters"), json_find(earlier, "counters"), stream_rates,
              seconds);
    json_object_set_new(entry, "recent", recent_latencies(file, stream, target->streams[index]));
    return entry;
}

/* A core reports with each heartbeat, so a shorter interval repeats the share before. */
static void add_busy_share(struct target *target, size_t index, json_t *entry)
{
    const struct stats_core *core = &target->view.file->cores[index];
    const struct past_core past = target->cores[index];
    const struct past_core now = { cell_get(&core->heartbeat_ns), cell_get(&core->busy_ns) };
    target->cores[index] = now;
    if (past.heartbeat_ns == 0 || now.heartbeat_ns == 0)
        return;
    if (now.heartbeat_ns == past.heartbeat_ns)
        json_object_set(entry, "busy_share",
                        json_find(earlier_item(target, "cores", index), "busy_share"));
    else
        json_object_set_new(entry, "busy_share",
                            json_real(fmin(1, (double)(now.busy_ns - past.busy_ns) /
                                                  (double)(now.heartbeat_ns - past.heartbeat_ns))));
}

static json_t *find_interface(const json_t *rail, const json_t *earlier)
{
    char name[INTERFACE_NAME_BYTES];
    if (earlier != NULL)
        return json_incref(json_find(earlier, "interface"));
    return interface_name_of(name, json_find_text(rail, "address")) ? json_string(name) : NULL;
}

static json_t *read_nic(const json_t *rail, json_t *nics)
{
    const char *device = json_find_text(rail, "device");
    const char *interface = json_find_text(rail, "interface");
    uint64_t port = json_find_count(rail, "port");
    char key[2 * STATS_HOST_BYTES];
    text_format(key, sizeof(key), "%s %" PRIu64 " %s", device, port, interface);
    if (json_object_get(nics, key) == NULL && strchr(key, '/') == NULL)
        json_object_set_new(nics, key,
                            device[0] != '\0' ? nic_read_port(SYSFS_CLASSES, device, port)
                                              : nic_read_interface(SYSFS_CLASSES, interface));
    return json_copy(json_object_get(nics, key));
}

static void add_to_rail(json_t *rail, const json_t *earlier, double seconds, json_t *nics)
{
    add_rates(rail, rail, earlier, traffic_rates, seconds);
    json_object_set_new(rail, "interface", find_interface(rail, earlier));
    json_t *nic = read_nic(rail, nics);
    if (nic != NULL && json_find(earlier, "nic") != NULL)
        add_rates(nic, nic, json_find(earlier, "nic"), traffic_rates, seconds);
    json_object_set_new(rail, "nic", nic);
}

static const char *state_of(const struct stats_view *view)
{
    if (stats_view_is_alive(view))
        return stats_silence_ns(view->file) > HUNG_AFTER_NS ? "hung" : "running";
    /* Only one that was given --counters leaves its file when it exits. */
    return atomic_load(&view->file->is_ready) && cell_get(&view->file->cores[0].heartbeat_ns) == 0
               ? "exited"
               : "dead";
}

void target_sample(struct target *target, double seconds, json_t *nics)
{
    const struct stats_file *file = target->view.file;
    const char *state = state_of(&target->view);
    bool is_running = strcmp(state, "running") == 0;
    json_t *entry = stats_to_json(file);
    json_t *streams = json_array();
    seconds = is_running || strcmp(state, "hung") == 0 ? seconds : 0;
    json_object_set_new(entry, "state", json_string(state));
    add_rates(entry, json_find(entry, "counters"), json_find(target->entry, "counters"),
              stream_rates, seconds);
    json_t *slots = json_array();
    for (size_t i = 0; i < stats_stream_count(file); i++)
        json_array_append_new(slots, sample_stream(target, i, seconds));
    JSON_EACH(stream, slots)
        if (!json_is_null(stream))
            json_array_append(streams, stream);
    json_decref(target->slots);
    target->slots = slots;
    json_object_set_new(entry, "streams", streams);
    JSON_EACH(rail, json_find(entry, "rails"))
        add_to_rail(rail, earlier_item(target, "rails", rail_index), seconds, nics);
    if (is_running) {
        JSON_EACH(core, json_find(entry, "cores"))
            add_busy_share(target, core_index, core);
    } else { /* whatever held it up then, nobody knows what does now */
        json_object_del(entry, "stall");
        JSON_EACH(stream, streams)
            json_object_del(stream, "stall");
    }
    json_decref(target->entry);
    target->entry = entry;
}
