#include "weir/run/advice.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "hop/inlet.h"

/* Beyond these, a larger batch or more bytes in flight gain little. */
#define AMPLE_BATCH_BYTES (4 * MIB)
#define AMPLE_FLIGHT_BYTES (32 * MIB)
#define SMALL_BATCH_BYTES (256 * KIB)
#define STEP_MAX 16

static const struct hop_keys {
    const char *batch;
    const char *window;
    const char *pulls;
} hop_keys[ROLE_COUNT] = {
    [ROLE_BROKER] = { "sender_to_broker.messages_per_batch",
                      "sender_to_broker.max_concurrent_batches", "broker.concurrent_rdma_pulls" },
    [ROLE_RECEIVER] = { "broker_to_receiver.messages_per_batch",
                        "broker_to_receiver.max_concurrent_batches",
                        "receiver.concurrent_rdma_pulls" },
};

static struct advice set_text(const char *setting, const char *value)
{
    struct advice advice = { .setting = setting };
    text_format(advice.value, sizeof(advice.value), "%s", value);
    text_format(advice.text, sizeof(advice.text), "%s%s%s", setting, setting[0] == '-' ? " " : "=",
                value);
    return advice;
}

static struct advice set_number(const char *setting, uint64_t value)
{
    char text[24];
    return set_text(setting, text_format(text, sizeof(text), "%" PRIu64, value));
}

/* `rate` is what the present one managed. */
static struct advice replace(const char *setting, const char *verb, double rate)
{
    struct advice advice = { .setting = setting };
    text_format(advice.text, sizeof(advice.text), "a %s that %s more than %s", setting, verb,
                format_rate((uint64_t)rate).text);
    return advice;
}

static struct advice add_senders(const struct period *period)
{
    struct advice advice =
        set_number("--senders", min_u64(2 * period->fanout.streams, SENDERS_MAX));
    text_append(advice.text, sizeof(advice.text), ", if there are cores to spare");
    return advice;
}

/* A hop is known by the role that pulls. */
static struct shape shape_of(const struct period *period, enum role puller)
{
    return conf_shape(puller == ROLE_RECEIVER ? &period->conf->broker_to_receiver
                                              : &period->conf->sender_to_broker);
}

static uint64_t window_bytes(const struct period *period, enum role puller)
{
    return shape_of(period, puller).batch_bytes * shape_of(period, puller).window;
}

/* Hop 2 follows hop 1, unless it was set to less. */
static enum role narrower_hop(const struct period *period)
{
    return window_bytes(period, ROLE_RECEIVER) < window_bytes(period, ROLE_BROKER) ? ROLE_RECEIVER
                                                                                   : ROLE_BROKER;
}

/* How many times the bytes in flight would fit in an ample amount. */
static uint64_t room_to_grow(const struct period *period, enum role puller)
{
    return AMPLE_FLIGHT_BYTES / period->fanout.streams / window_bytes(period, puller);
}

static struct advice enlarge_batches(const struct period *period, enum role puller, uint64_t factor)
{
    return set_number(
        hop_keys[puller].batch,
        min_u64(shape_of(period, puller).batch_messages * factor, BATCH_MESSAGES_MAX));
}

/* Larger batches come first, since they also spread what each batch costs over more bytes. */
static struct advice widen(const struct period *period, enum role puller)
{
    struct shape shape = shape_of(period, puller);
    uint64_t factor = min_u64(max_u64(room_to_grow(period, puller), 2), STEP_MAX);
    uint64_t batch_factor = min_u64(factor, AMPLE_BATCH_BYTES / shape.batch_bytes);
    if (shape.window == WINDOW_MAX || (shape.window > 1 && batch_factor > 1))
        return enlarge_batches(period, puller, max_u64(batch_factor, 2));
    return set_number(hop_keys[puller].window, min_u64(shape.window * factor, WINDOW_MAX));
}

struct advice advise_on_rate(const struct period *period)
{
    return set_text("sender.rate",
                    format_exact_rate(min_u64(2 * period->conf->sender.rate, INT64_MAX)).text);
}

struct advice advise_on_window(const struct period *period)
{
    return widen(period, narrower_hop(period));
}

struct advice advise_on_input(const struct period *period)
{
    return conf_generates(&period->conf->sender)
               ? add_senders(period)
               : replace("sender.input", "gives",
                         period_throughput(period) / (double)period->fanout.streams);
}

/* On a link that is full, transfers queue, and take far longer than the quickest. */
static bool is_link_full(const struct period *period, enum role puller)
{
    const struct histogram *transfers =
        sample_histogram(period->counts, puller, HISTOGRAM_transfer_latency_ns);
    return histogram_sum(transfers) >
           1.5 * (double)period->quickest_transfer_ns[puller] * (double)cell_get(&transfers->count);
}

static struct advice advise_on_hop(const struct period *period, enum role puller, uint32_t pulls)
{
    const struct conf *conf = period->conf;
    uint32_t usual_pulls = inlet_pulls_max(0, 1, shape_of(period, puller));
    if (pulls != 0 && pulls <= min_u64(usual_pulls, shape_of(period, puller).window) / 2)
        return set_number(hop_keys[puller].pulls, usual_pulls);
    /* There the link is a copy, which the puller's core makes. */
    if (strcmp(conf->pipeline.network_protocol, "shm") == 0)
        return advise_on_core(period, puller);
    if (!is_link_full(period, puller))
        return widen(period, puller == ROLE_BROKER ? puller : narrower_hop(period));
    struct advice advice = { .setting = "broker.address" };
    uint64_t copies = puller == ROLE_RECEIVER ? period->fanout.copies : 1;
    text_format(advice.text, sizeof(advice.text), "another rail in %s, to carry more than %s",
                advice.setting, format_rate((uint64_t)period_throughput(period) * copies).text);
    return advice;
}

struct advice advise_on_hop_1(const struct period *period)
{
    return advise_on_hop(period, ROLE_BROKER, period->conf->broker.concurrent_rdma_pulls);
}

struct advice advise_on_hop_2(const struct period *period)
{
    return advise_on_hop(period, ROLE_RECEIVER, period->conf->receiver.concurrent_rdma_pulls);
}

struct advice advise_on_log(const struct period *period)
{
    return room_to_grow(period, ROLE_BROKER) > 2
               ? widen(period, ROLE_BROKER)
               : replace("broker.log_dir", "writes", period_throughput(period));
}

/* Followers take the sender's window, so more in flight hides their distance and their syncs. */
struct advice advise_on_followers(const struct period *period)
{
    if (room_to_grow(period, ROLE_BROKER) > 2)
        return widen(period, ROLE_BROKER);
    struct advice advice = set_number("cluster.replicas", period->conf->cluster.replicas - 1);
    text_append(
        advice.text, sizeof(advice.text),
        ", if fewer copies are safe enough, or else faster disks and links for the followers");
    return advice;
}

/* With any other strategy, only a receiver that has fallen behind reads the log. */
struct advice advise_on_reload(const struct period *period)
{
    return period->conf->broker.forward_strategy == FORWARD_RELOAD_FROM_FILE
               ? set_text("broker.forward_strategy", "reuse_after_persist")
               : set_text("receiver.lag", "block");
}

struct advice advise_on_output(const struct period *period)
{
    return strcmp(period->conf->receiver.output, "discard") == 0
               ? add_senders(period)
               : replace("receiver.output", "takes",
                         period_throughput(period) / (double)period->fanout.streams);
}

struct advice advise_on_core(const struct period *period, enum role role)
{
    enum role puller = role == ROLE_RECEIVER && shape_of(period, role).batch_bytes <
                                                    shape_of(period, ROLE_BROKER).batch_bytes
                           ? ROLE_RECEIVER
                           : ROLE_BROKER;
    uint64_t batch_bytes = shape_of(period, puller).batch_bytes;
    if (batch_bytes < SMALL_BATCH_BYTES)
        return enlarge_batches(period, puller, min_u64(AMPLE_BATCH_BYTES / batch_bytes, STEP_MAX));
    /* A sender sums for the log whether or not anyone verifies. */
    if (role != ROLE_SENDER && period->conf->pipeline.verify_checksums)
        return set_text("pipeline.verify_checksums", "false");
    return add_senders(period);
}

/* What it used, and what it would have used had it not been stopped, in whole CPUs. */
struct advice advise_on_quota(const struct period *period, const json_t *quota)
{
    double allowed = json_find_number(quota, "cpus");
    double cpus = ceil(allowed + json_find_number(quota, "throttled_ns") / (double)period->ns);
    double period_us = json_find_number(quota, "period_us");
    bool is_v1 = json_find_count(quota, "version") == 1;
    struct advice advice = { .setting = is_v1 ? "cpu.cfs_quota_us" : "cpu.max" };
    text_format(advice.value, sizeof(advice.value), "%.0f", cpus * period_us);
    if (!is_v1)
        text_append(advice.value, sizeof(advice.value), " %.0f", period_us);
    text_format(advice.text, sizeof(advice.text),
                "a quota of %.0f CPU%s, which is \"%s\" in its %s", cpus, cpus == 1 ? "" : "s",
                advice.value, advice.setting);
    return advice;
}
