#include "rdma-stat/prometheus.h"

#include <string.h>

#include "base/clock.h"

#define METRIC_NAME_BYTES 96

struct family {
    const char *name; /* without "weir_" and "_total"; "_ns" at its end becomes "_seconds" */
    const char *type;
    const char *help;
};

struct labels {
    char text[1024];
};

static struct labels with(struct labels labels, const char *name, const char *value)
{
    text_append(labels.text, sizeof(labels.text), "%s%s=\"", labels.text[0] != '\0' ? "," : "",
                name);
    for (const char *at = value; *at != '\0'; at++)
        text_append(labels.text, sizeof(labels.text), "%s%c", strchr("\\\"\n", *at) ? "\\" : "",
                    *at == '\n' ? 'n' : *at);
    text_append(labels.text, sizeof(labels.text), "\"");
    return labels;
}

static struct labels with_number(struct labels labels, const char *name, uint64_t value)
{
    char text[24];
    return with(labels, name, text_format(text, sizeof(text), "%" PRIu64, value));
}

static bool is_in_ns(const char *name)
{
    return strcmp(name + strlen(name) - min_u64(strlen(name), 3), "_ns") == 0;
}

/*
 * A family's lines must stand together, and no series twice. So the page is first gathered as
 * { family: { "type", "help", "series": { line's start: value } } }. Takes the value.
 */
static void put(json_t *page, struct family family, const char *suffix, struct labels labels,
                json_t *value)
{
    char name[METRIC_NAME_BYTES];
    char series[METRIC_NAME_BYTES + sizeof(labels.text)];
    bool in_ns = is_in_ns(family.name);
    text_format(name, sizeof(name), "weir_%.*s%s%s", (int)strlen(family.name) - 3 * in_ns,
                family.name, in_ns ? "_seconds" : "",
                strcmp(family.type, "counter") == 0 ? "_total" : "");
    if (json_object_get(page, name) == NULL)
        json_object_set_new(
            page, name,
            json_pack("{ss ss s{}}", "type", family.type, "help", family.help, "series"));
    text_format(series, sizeof(series), "%s%s{%s}", name, suffix, labels.text);
    json_object_set_new(json_find(json_object_get(page, name), "series"), series, value);
}

/* A value that is missing gives no line. */
static void put_value(json_t *page, struct family family, struct labels labels, json_t *value)
{
    if (json_is_boolean(value))
        put(page, family, "", labels, json_integer(json_is_true(value)));
    else if (value != NULL && is_in_ns(family.name))
        put(page, family, "", labels, json_real(json_number_value(value) / (double)SECOND));
    else if (value != NULL)
        put(page, family, "", labels, json_incref(value));
}

struct field {
    const char *path;
    struct family family;
};

static void put_fields(json_t *page, const struct field *field, struct labels labels,
                       const json_t *owner)
{
    for (; field->path != NULL; field++)
        put_value(page, field->family, labels, json_find(owner, field->path));
}

static const struct field receiver_fields[] = {
    { "is_attached", { "receiver_attached", "gauge", "1 while the receiver is connected." } },
    { "delivered_offset",
      { "receiver_delivered_offset", "gauge",
        "It has confirmed the stream's bytes before this." } },
    { "lag_bytes", { "receiver_lag_bytes", "gauge", "How far it is behind the end of the log." } },
    { "members", { "group_members", "gauge", "Members of a group that are connected." } },
    { "parked_messages",
      { "group_parked_messages", "gauge", "Messages that a group has parked." } },
    { 0 },
};

static const struct field core_fields[] = {
    { "cpu_ns", { "core_cpu_ns", "counter", "CPU time of a core's thread." } },
    { "busy_ns", { "core_busy_ns", "counter", "The same, without polling that found nothing." } },
    { "streams", { "core_streams", "gauge", "Streams that a core serves." } },
    { 0 },
};

static const struct field rail_fields[] = {
    { "bytes_in", { "rail_bytes_in", "counter", "Payload and control messages that came in." } },
    { "bytes_out", { "rail_bytes_out", "counter", "Payload and control messages that went out." } },
    { "errors", { "rail_errors", "counter", "Times that a channel failed or fell silent." } },
    { "open_channels", { "rail_open_channels", "gauge", "Channels that are connected." } },
    { 0 },
};

static const struct field nic_fields[] = {
    { "bytes_in", { "nic_bytes_in", "counter", "Bytes that the NIC has received, for anyone." } },
    { "bytes_out", { "nic_bytes_out", "counter", "Bytes that the NIC has sent, for anyone." } },
    { "packets_in", { "nic_packets_in", "counter", "Packets that the NIC has received." } },
    { "packets_out", { "nic_packets_out", "counter", "Packets that the NIC has sent." } },
    { "errors", { "nic_errors", "counter", "The sum of the NIC's error counters." } },
    { 0 },
};

static void put_histogram(json_t *page, const struct counter_def *def, struct labels labels,
                          const struct histogram *live)
{
    const struct family family = { def->name, "histogram", def->help };
    struct histogram still = { 0 };
    char bound[24];
    histogram_merge(&still, live);
    uint64_t count = histogram_count_below(&still, UINT64_MAX);
    for (uint64_t decade_ns = 10 * MICROSECOND; decade_ns <= 10 * SECOND; decade_ns *= 10) {
        for (uint64_t ns = decade_ns; ns <= 3 * decade_ns; ns += 2 * decade_ns)
            put(page, family, "_bucket",
                with(labels, "le", text_format(bound, sizeof(bound), "%g", clock_seconds(ns))),
                json_count(histogram_count_below(&still, ns)));
    }
    put(page, family, "_bucket", with(labels, "le", "+Inf"), json_count(count));
    put(page, family, "_sum", labels, json_real(histogram_sum(&still) / (double)SECOND));
    put(page, family, "_count", labels, json_count(count));
}

static void put_stream(json_t *page, struct labels labels, const json_t *stream)
{
    static const struct family batches = { "batches", "gauge", "Batches in each state." };
    static const struct family stalled = { "stalled", "gauge",
                                           "1 while nothing moves for this cause." };
    for (const struct counter_def *def = counter_defs; def < counter_defs + COUNTER_COUNT; def++) {
        const struct family family = { def->name, def->kind == COUNTER_TOTAL ? "counter" : "gauge",
                                       def->help };
        /* The monotonic clock means nothing on another host. */
        if (def->kind == COUNTER_TOTAL || !is_in_ns(def->name))
            put_value(page, family, labels, json_find(json_find(stream, "counters"), def->name));
    }
    const char *state = NULL;
    json_t *count = NULL;
    json_object_foreach(json_find(stream, "batches"), state, count)
        put_value(page, batches, with(labels, "state", state), count);
    const char *stall = json_find_text(stream, "stall");
    for (enum stall cause = STALL_NONE + 1; stall[0] != '\0' && cause < STALL_COUNT; cause++)
        put_value(page, stalled, with(labels, "cause", stall_defs[cause].name),
                  json_boolean(strcmp(stall, stall_defs[cause].name) == 0));
    JSON_EACH(receiver, json_find(stream, "receivers"))
        put_fields(page, receiver_fields,
                   with(labels, "receiver", json_find_text(receiver, "name")), receiver);
}

static void put_rail(json_t *page, struct labels labels, const json_t *rail)
{
    const char *device = json_find_text(rail, "device");
    struct labels nic = { "" };
    nic = device[0] != '\0'
              ? with_number(with(nic, "device", device), "port", json_find_count(rail, "port"))
              : with(nic, "device", json_find_text(rail, "interface"));
    labels = with(labels, "rail", json_find_text(rail, "address"));
    text_append(labels.text, sizeof(labels.text), ",%s", nic.text);
    put_fields(page, rail_fields, labels, rail);
    put_fields(page, nic_fields, nic, json_find(rail, "nic"));
}

static void put_daemon(json_t *page, const struct target *target)
{
    static const struct family state = { "daemon_state", "gauge",
                                         "1 for the state that it is in." };
    static const char *const states[] = { "running", "hung", "dead", "exited" };
    const struct stats_file *file = target->view.file;
    const json_t *daemon = target->entry;
    struct labels labels =
        with((struct labels){ "" }, "program", json_find_text(daemon, "program"));
    labels = with_number(labels, "pid", file->pid);
    if (json_find(daemon, "facts.receiver") != NULL)
        labels = with(labels, "receiver", json_find_text(daemon, "facts.receiver"));
    for (size_t i = 0; i < COUNT_OF(states); i++)
        put_value(page, state, with(labels, "state", states[i]),
                  json_boolean(strcmp(json_find_text(daemon, "state"), states[i]) == 0));
    JSON_EACH(stream, target->slots) {
        if (json_is_null(stream))
            continue;
        const struct labels own = with(labels, "stream", json_find_text(stream, "name"));
        put_stream(page, own, stream);
        for (enum histogram_id id = 0; id < HISTOGRAM_COUNT; id++)
            if (counter_applies(&histogram_defs[id], (enum role)file->role))
                put_histogram(page, &histogram_defs[id], own,
                              &file->streams[stream_index].counters.histograms[id]);
    }
    JSON_EACH(core, json_find(daemon, "cores"))
        put_fields(page, core_fields, with_number(labels, "core", core_index), core);
    JSON_EACH(rail, json_find(daemon, "rails"))
        put_rail(page, labels, rail);
}

void prometheus_print(const struct sampler *sampler, FILE *out)
{
    static const struct family daemons = { "daemons", "gauge", "Daemons that were found." };
    json_t *page = json_object();
    uint64_t counts[ROLE_COUNT] = { 0 };
    LIST_EACH(target, &sampler->targets, struct target, node) {
        put_daemon(page, target);
        counts[target->view.file->role % ROLE_COUNT]++;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        put(page, daemons, "", with((struct labels){ "" }, "program", role_defs[role].program),
            json_count(counts[role]));

    const char *name = NULL;
    json_t *family = NULL;
    json_object_foreach(page, name, family) {
        const char *series = NULL;
        json_t *value = NULL;
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, json_find_text(family, "help"), name,
                json_find_text(family, "type"));
        json_object_foreach(json_find(family, "series"), series, value) {
            fprintf(out, "%s ", series);
            json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
            fputc('\n', out);
        }
    }
    json_decref(page);
}
